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

// A kernel starts while the one before it still runs. Until this returns it may read only weights and
// tables. Every block calls it, so that a kernel's end implies the end of all before it.
INLINE void await_previous_kernel() {
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
}
