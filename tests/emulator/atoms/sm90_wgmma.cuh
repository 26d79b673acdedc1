// Twin of kernels-ptx/atoms/sm90_wgmma.cuh. It reads the descriptors as the tensor core does, and is as
// careless with a sum: every term is cut 13 bits below the largest.
#pragma once

#include <array>
#include <atoms/numbers.cuh>

namespace twin {

inline void read_operand_row(float (&values)[32], uint64_t descriptor, int row) {
    static const auto decoded = [] {
        std::array<float, 256> table;
        for (int code = 0; code < 256; code++) table[code] = from_e4m3(code);
        return table;
    }();
    if (descriptor >> 62 != 1) machine::fault("only the 128-byte swizzle has a twin");
    const uint32_t start = (descriptor & 0x3FFF) * 16 + row / 8 * (descriptor >> 32 & 0x3FFF) * 16 + row % 8 * 128;
    for (int piece = 0; piece < 2; piece++) {
        const uint32_t address = start + 16 * piece;
        const unsigned char* const codes = shared_memory() + (address ^ (address >> 7 & 7) << 4);
        machine::check_shared(codes, 16, 16);
        for (int i = 0; i < 16; i++) values[16 * piece + i] = decoded[codes[i]];
    }
}

__attribute__((no_sanitize("alignment"))) inline float careless_dot(const float (&a)[32], const float (&b)[32], float sum) {
    uint32_t exponent = max(__float_as_uint(sum) & 0x7F800000, 0x20000000u);
    for (int k = 0; k < 32; k++) exponent = max(exponent, __float_as_uint(a[k] * b[k]) & 0x7F800000);
    if (exponent == 0x7F800000) return NAN;
    const float step = __uint_as_float(exponent) / 8192, steps = 1 / step;
    int32_t total = int32_t(sum * steps);
    for (int k = 0; k < 32; k++) total += int32_t(a[k] * b[k] * steps);
    return __uint_as_float(__float_as_uint(total * step) & 0xFFFFFC00);
}

struct WgmmaLane {
    float* d;
    uint64_t a, b;
    int columns, accumulate;

    __attribute__((no_sanitize("alignment"), noinline)) static void combine(WgmmaLane* const* lanes) {
        const WgmmaLane& all = *lanes[0];
        float a[16][32], b[32];
        for (int m = 0; m < 16; m++) read_operand_row(a[m], all.a, threadIdx.x / 32 % 4 * 16 + m);
        for (int n = 0; n < all.columns; n++) {
            read_operand_row(b, all.b, n);
            for (int m = 0; m < 16; m++) {
                float& sum = lanes[m % 8 * 4 + n % 8 / 2]->d[n / 8 * 4 + m / 8 * 2 + n % 2];
                sum = careless_dot(a[m], b, all.accumulate ? sum : 0);
            }
        }
    }
};

}  // namespace twin

inline void wgmma_begin() {}

template <int SUMS>
void wgmma_finish(float (&)[SUMS]) {}

template <int SUMS>
void wgmma_e4m3(float (&d)[SUMS], uint64_t a, uint64_t b, int accumulate) {
    twin::WgmmaLane mine{d, a, b, 2 * SUMS, accumulate};
    machine::meet_warp(mine);
}
