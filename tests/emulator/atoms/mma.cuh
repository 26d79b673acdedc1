// Twin of kernels-ptx/atoms/mma.cuh.
#pragma once

#include <atoms/numbers.cuh>

namespace twin {

template <int EACH>
struct MmaLane {
    float* d;
    const uint32_t* a;
    uint32_t b[2];
    bool is_f16 = false;
    static void combine(MmaLane* const* lanes);
};

struct Int8Lane {
    int* d;
    const uint32_t* a;
    uint32_t b[2];
    static void combine(Int8Lane* const* lanes);
};

template <bool TRANSPOSED>
struct LoadLane {
    uint32_t* r;
    const uint16_t* row;
    static void combine(LoadLane* const* lanes);
};

struct StoreLane {
    const uint32_t* r;
    uint16_t* row;
    int matrices;
    static void combine(StoreLane* const* lanes);
};

}  // namespace twin

inline void mma_bf16(float* d, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    twin::MmaLane<2> mine{d, a, {b0, b1}};
    machine::meet_warp(mine);
}

inline void mma_f16(float* d, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    twin::MmaLane<2> mine{d, a, {b0, b1}, true};
    machine::meet_warp(mine);
}

inline void mma_e4m3(float* d, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    twin::MmaLane<4> mine{d, a, {b0, b1}};
    machine::meet_warp(mine);
}

inline void mma_int8(int* d, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    twin::Int8Lane mine{d, a, {b0, b1}};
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

template <int MATRICES>
void store_matrices_transposed(void* row, const uint32_t (&r)[MATRICES]) {
    twin::StoreLane mine{r, static_cast<uint16_t*>(row), MATRICES};
    machine::meet_warp(mine);
}
