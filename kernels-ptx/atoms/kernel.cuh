// How a kernel is declared, finds its shared memory and overlaps its neighbours in the stream.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define KERNEL(name, Params, threads, blocks) \
    extern "C" __global__ void __launch_bounds__(threads, blocks) name(const __grid_constant__ Params p)
#define INLINE __device__ __forceinline__

INLINE unsigned char* shared_memory() {
    extern __shared__ __align__(1024) unsigned char dynamic_shared[];
    return dynamic_shared;
}

INLINE uint32_t shared_address(const void* pointer) { return uint32_t(__cvta_generic_to_shared(pointer)); }

// Programmatic dependent launch (PDL) came with Hopper. Before it, a kernel starts when the one before has ended.
INLINE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// A kernel starts while the one before it still runs. Until this returns it may read only weights and
// tables. Some block must call it, so that a kernel's end implies the end of all before it.
INLINE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    let_next_kernel_start();
}

// Barrier `id`, from 1 to 15, opens when that many threads have come to it. They come a warp at a time.
INLINE void sync_threads(int id, int threads) { asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory"); }

// Counts for the barrier without waiting at it.
INLINE void pass_threads(int id, int threads) { asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory"); }
