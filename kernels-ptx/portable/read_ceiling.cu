// How fast the card can read memory at best. Timings are set against it.
#include <portable/common.cuh>

// Reads `count` pieces of 16 bytes. The store never happens, but the compiler cannot know.
KERNEL(read_ceiling, CeilingParams, CEILING_THREADS, 1) {
    await_previous_kernel();
    uint32_t mixed = 0;
#pragma unroll 8
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < size_t(p.count); i += gridDim.x * blockDim.x) {
        const uint4 piece = load<uint4>(p.bytes + 16 * i);
        mixed ^= piece.x ^ piece.y ^ piece.z ^ piece.w;
    }
    if (mixed == 0x9E3779B9 && p.sink) *p.sink = 0;
}
