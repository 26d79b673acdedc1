// The twins' arithmetic, apart from the kernels so that it is compiled for speed.
#include <array>
#include <atoms/mma.cuh>
#include <atoms/sm90_wgmma.cuh>

namespace twin {
namespace {

const auto E4M3 = [] {
    std::array<float, 256> values;
    for (int code = 0; code < 256; code++) values[code] = from_e4m3(code);
    return values;
}();

// A register holds EACH values.
template <int EACH>
void multiply(MmaLane<EACH>* const* lanes) {
    const auto value = [](uint32_t word, int e) {
        return EACH == 2 ? from_bf16(word >> 16 * e) : E4M3[word >> 8 * e & 255];
    };
    float a[8 * EACH][16], b[8][8 * EACH], d[8][16] = {};
    for (int lane = 0; lane < 32; lane++) {
        const int g = lane / 4, k = lane % 4 * EACH;
        for (int e = 0; e < EACH; e++) {
            for (int r = 0; r < 4; r++) a[k + r / 2 * 4 * EACH + e][g + r % 2 * 8] = value(lanes[lane]->a[r], e);
            for (int r = 0; r < 2; r++) b[g][k + r * 4 * EACH + e] = value(lanes[lane]->b[r], e);
        }
    }
    for (int k = 0; k < 8 * EACH; k++) {
        for (int n = 0; n < 8; n++) {
            for (int m = 0; m < 16; m++) d[n][m] += a[k][m] * b[n][k];
        }
    }
    for (int lane = 0; lane < 32; lane++) {
        for (int r = 0; r < 4; r++) lanes[lane]->d[r] += d[lane % 4 * 2 + r % 2][lane / 4 + r / 2 * 8];
    }
}

void read_operand_row(float (&values)[32], uint64_t descriptor, int row) {
    if (descriptor >> 62 != 1) machine::fault("only the 128-byte swizzle has a twin");
    const uint32_t start = (descriptor & 0x3FFF) * 16 + row / 8 * (descriptor >> 32 & 0x3FFF) * 16 + row % 8 * 128;
    for (int piece = 0; piece < 2; piece++) {
        const uint32_t address = start + 16 * piece;
        const unsigned char* const codes = shared_memory() + (address ^ (address >> 7 & 7) << 4);
        machine::check_shared(codes, 16, 16);
        for (int i = 0; i < 16; i++) values[16 * piece + i] = E4M3[codes[i]];
    }
}

float careless_dot(const float (&a)[32], const float (&b)[32], float sum) {
    uint32_t exponent = max(__float_as_uint(sum) & 0x7F800000, 0x20000000u);
    for (int k = 0; k < 32; k++) exponent = max(exponent, __float_as_uint(a[k] * b[k]) & 0x7F800000);
    if (exponent == 0x7F800000) return NAN;
    const float step = __uint_as_float(exponent) / 8192, steps = 1 / step;
    int32_t total = int32_t(sum * steps);
    for (int k = 0; k < 32; k++) total += int32_t(a[k] * b[k] * steps);
    return __uint_as_float(__float_as_uint(total * step) & 0xFFFFFC00);
}

}  // namespace

template <int EACH>
void MmaLane<EACH>::combine(MmaLane* const* lanes) {
    multiply(lanes);
}
template struct MmaLane<2>;
template struct MmaLane<4>;

template <bool TRANSPOSED>
void LoadLane<TRANSPOSED>::combine(LoadLane* const* lanes) {
    for (int lane = 0; lane < 32; lane++) machine::check_shared(lanes[lane]->row, 16, 16);
    for (int lane = 0; lane < 32; lane++) {
        for (int i = 0; i < 4; i++) {
            const auto value = [&](int along) {
                return uint32_t(TRANSPOSED ? lanes[8 * i + along]->row[lane / 4] : lanes[8 * i + lane / 4]->row[along]);
            };
            lanes[lane]->r[i] = value(lane % 4 * 2) | value(lane % 4 * 2 + 1) << 16;
        }
    }
}
template struct LoadLane<false>;
template struct LoadLane<true>;

void WgmmaLane::combine(WgmmaLane* const* lanes) {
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

}  // namespace twin
