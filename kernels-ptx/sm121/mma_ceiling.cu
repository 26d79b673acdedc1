// How fast the card can issue each MMA of gemm.cu at best. Timings are set against it.
#include <atoms/sm121_mma.cuh>
#include <portable/common.cuh>

// Each warp issues `count` times CEILING_MMAS, on operands that it reads from `bytes` once.
template <int FORMAT>
INLINE void issue_mmas(const CeilingParams& p) {
    await_previous_kernel();
    // Four of each operand. No exponent is at its largest, so that nothing is NaN.
    uint32_t codes[24];
#pragma unroll
    for (int i = 0; i < 24; i++) codes[i] = load<uint32_t>(p.bytes + 4 * (i * 32 + lane_index())) & 0xBBBBBBBB;
    float sums[CEILING_MMAS][4] = {};
    float total = 0;
#pragma unroll 1
    for (int round = 0; round < p.count; round++) {
        // No two products are alike, so that the compiler can share none of them.
#pragma unroll
        for (int i = 16; i < 24; i++) codes[i] ^= 1;
#pragma unroll
        for (int i = 0; i < CEILING_MMAS; i++) {
            const OperandA<FORMAT> a(codes + i / 4 * 4, 0x38383838);
            multiply_add(sums[i], a, OperandB<FORMAT>(codes + 16 + i % 4 * 2, 0x38383838));
        }
    }
#pragma unroll
    for (int i = 0; i < CEILING_MMAS * 4; i++) total += sums[i / 4][i % 4];
    if (p.sink) *p.sink = total;
}

KERNEL(mma_ceiling_bf16, CeilingParams, CEILING_THREADS, 1) { issue_mmas<FORMAT_BF16>(p); }
KERNEL(mma_ceiling_fp8, CeilingParams, CEILING_THREADS, 1) { issue_mmas<FORMAT_FP8>(p); }
KERNEL(mma_ceiling_nvfp4, CeilingParams, CEILING_THREADS, 1) { issue_mmas<FORMAT_NVFP4>(p); }
