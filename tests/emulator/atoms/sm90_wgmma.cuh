// Twin of kernels-ptx/atoms/sm90_wgmma.cuh. It reads the descriptors as the tensor core does, and is as
// careless with a sum: every term is cut 13 bits below the largest.
#pragma once

#include <atoms/numbers.cuh>

namespace twin {

struct WgmmaLane {
    float* d;
    uint64_t a, b;
    int columns, accumulate;
    static void combine(WgmmaLane* const* lanes);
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
