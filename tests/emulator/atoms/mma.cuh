// Twin of kernels-ptx/atoms/mma.cuh.
#pragma once

#include <atoms/numbers.cuh>

namespace twin {

struct MmaLane {
    float* d;
    const uint32_t* a;
    uint32_t b[2];

    __attribute__((no_sanitize("alignment"), noinline)) static void combine(MmaLane* const* lanes) {
        float a[16][16], b[16][8], d[16][8] = {};
        for (int lane = 0; lane < 32; lane++) {
            const int g = lane / 4, t = lane % 4;
            for (int e = 0; e < 2; e++) {
                for (int r = 0; r < 4; r++) a[g + r % 2 * 8][2 * t + r / 2 * 8 + e] = from_bf16(lanes[lane]->a[r] >> 16 * e);
                for (int r = 0; r < 2; r++) b[2 * t + 8 * r + e][g] = from_bf16(lanes[lane]->b[r] >> 16 * e);
            }
        }
        for (int m = 0; m < 16; m++) {
            for (int k = 0; k < 16; k++) {
                for (int n = 0; n < 8; n++) d[m][n] += a[m][k] * b[k][n];
            }
        }
        for (int lane = 0; lane < 32; lane++) {
            for (int r = 0; r < 4; r++) lanes[lane]->d[r] += d[lane / 4 + r / 2 * 8][lane % 4 * 2 + r % 2];
        }
    }
};

template <bool TRANSPOSED>
struct LoadLane {
    uint32_t* r;
    const uint16_t* row;

    __attribute__((no_sanitize("alignment"), noinline)) static void combine(LoadLane* const* lanes) {
        for (int lane = 0; lane < 32; lane++) {
            machine::check_shared(lanes[lane]->row, 16, 16);
            for (int i = 0; i < 4; i++) {
                const auto value = [&](int along) {
                    return uint32_t(TRANSPOSED ? lanes[8 * i + along]->row[lane / 4] : lanes[8 * i + lane / 4]->row[along]);
                };
                lanes[lane]->r[i] = value(lane % 4 * 2) | value(lane % 4 * 2 + 1) << 16;
            }
        }
    }
};

}  // namespace twin

inline void mma_bf16(float* d, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    twin::MmaLane mine{d, a, {b0, b1}};
    machine::meet_warp(mine);
}

inline void load_matrices(uint32_t (&r)[4], const void* row) {
    twin::LoadLane<false> mine{r, static_cast<const uint16_t*>(row)};
    machine::meet_warp(mine);
}

inline void load_matrices_transposed(uint32_t (&r)[4], const void* row) {
    twin::LoadLane<true> mine{r, static_cast<const uint16_t*>(row)};
    machine::meet_warp(mine);
}
