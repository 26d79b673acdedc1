// Twin of kernels-ptx/atoms/kernel.cuh, with the CUDA built-ins that the kernels use.
#pragma once

#include <math.h>

#include <algorithm>
#include <cstring>

#include "../machine.h"

#define KERNEL(name, Params, threads, blocks) extern "C" void name(const Params& p)
#define INLINE inline

using machine::shared_memory;
using std::max;
using std::min;

struct alignas(8) uint2 {
    uint32_t x;
    uint32_t y;
};
struct alignas(16) uint4 {
    uint32_t x;
    uint32_t y;
    uint32_t z;
    uint32_t w;
};
struct alignas(8) float2 {
    float x;
    float y;
};
struct alignas(16) float4 {
    float x;
    float y;
    float z;
    float w;
};

inline uint32_t shared_address(const void* at) { return static_cast<const unsigned char*>(at) - shared_memory(); }
inline void let_next_kernel_start() {}
inline void await_previous_kernel() {}
inline void sync_threads(int id, int threads) { machine::come_to_barrier(id, threads, true); }
inline void pass_threads(int id, int threads) { machine::come_to_barrier(id, threads, false); }
inline void __trap() { machine::fault("a trap"); }
inline void __syncthreads() { machine::sync_block(); }

inline float __uint_as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }
inline uint32_t __float_as_uint(float value) { return __builtin_bit_cast(uint32_t, value); }
// Only for shared memory: a block's threads take turns.
inline int atomicAdd(int* sum, int value) { return (*sum += value) - value; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
#define __cosf cosf
#define __sinf sinf

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector) {
    const uint64_t bytes = uint64_t(high) << 32 | low;
    uint32_t result = 0;
    for (int i = 0; i < 4; i++) result |= uint32_t(bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
    return result;
}

inline uint32_t __dp4a(uint32_t a, uint32_t b, uint32_t sum) {
    for (int i = 0; i < 32; i += 8) sum += (a >> i & 0xFF) * (b >> i & 0xFF);
    return sum;
}

template <typename T>
T __shfl_sync(uint32_t, T value, int source) {
    struct Lane {
        T given, got;
        int source;
        static void combine(Lane* const* lanes) {
            for (int lane = 0; lane < 32; lane++) lanes[lane]->got = lanes[lanes[lane]->source % 32]->given;
        }
    } mine{value, value, source};
    machine::meet_warp(mine);
    return mine.got;
}

template <typename T>
T __shfl_xor_sync(uint32_t lanes, T value, int flip) {
    return __shfl_sync(lanes, value, threadIdx.x % 32 ^ flip);
}

inline bool __any_sync(uint32_t, bool vote) {
    struct Lane {
        bool vote;
        static void combine(Lane* const* lanes) {
            const bool any = std::any_of(lanes, lanes + 32, [](Lane* lane) { return lane->vote; });
            for (int lane = 0; lane < 32; lane++) lanes[lane]->vote = any;
        }
    } mine{vote};
    machine::meet_warp(mine);
    return mine.vote;
}

inline void __syncwarp() { __any_sync(0, false); }
