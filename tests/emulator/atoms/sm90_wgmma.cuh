// Twin of kernels-ptx/atoms/sm90_wgmma.cuh. It reads the descriptors as the tensor core does, and as late as it may.
// It is as careless with a sum of E4M3: every term is cut 13 bits below the largest.
#pragma once

#include <atoms/numbers.cuh>

namespace twin {

struct WgmmaLane {
    float* d;
    // Null if `a_descriptor` says where A is.
    const uint32_t* a;
    uint64_t a_descriptor;
    uint64_t b;
    int columns;
    int accumulate;
    bool is_e4m3;
    bool transposed;

    static void combine(WgmmaLane* const* lanes);
    void issue() const;
};

struct Int8WgmmaLane {
    int* d;
    uint64_t a;
    uint64_t b;
    int columns;
    int accumulate;

    static void combine(Int8WgmmaLane* const* lanes);
};

}  // namespace twin

inline void wgmma_begin() {}
inline void wgmma_commit() { machine::deferred_mmas().commit(); }

template <int SUMS>
void pin_sums(float*) {}
template <int SUMS>
void pin_sums(int*) {}
template <int WORDS>
void pin_operands(uint32_t*) {}

template <int PENDING>
void wgmma_await() {
    machine::deferred_mmas().await(PENDING);
}

template <int N>
struct Wgmma {
    static void e4m3(float* d, const uint32_t (&a)[4], uint64_t b, int accumulate) {
        twin::WgmmaLane{d, a, 0, b, N, accumulate, true, false}.issue();
    }

    template <bool TRANSPOSED = false>
    static void bf16(float* d, const uint32_t (&a)[4], uint64_t b, int accumulate) {
        twin::WgmmaLane{d, a, 0, b, N, accumulate, false, TRANSPOSED}.issue();
    }

    static void e4m3_shared(float* d, uint64_t a, uint64_t b, int accumulate) {
        twin::WgmmaLane{d, nullptr, a, b, N, accumulate, true, false}.issue();
    }

    static void bf16_shared(float* d, uint64_t a, uint64_t b, int accumulate) {
        twin::WgmmaLane{d, nullptr, a, b, N, accumulate, false, false}.issue();
    }
};

inline void wgmma_int8_80(int* d, uint64_t a, uint64_t b, int accumulate) {
    machine::deferred_mmas().issue(
        [mine = twin::Int8WgmmaLane{d, a, b, 80, accumulate}]() mutable { machine::meet_warp(mine); });
}
