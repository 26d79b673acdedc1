// How fast the card can issue warpgroup MMAs at best. Timings are set against it.
#include <sm90/common.cuh>

// Each warpgroup issues `count` times CEILING_MMAS of 128 columns, on operands that it reads from `bytes` once.
template <int FORMAT>
INLINE void issue_mmas(const CeilingParams& p) {
    await_previous_kernel();
    // No exponent is at its largest, so that nothing is NaN.
    const auto codes = [&](int i) { return load<uint32_t>(p.bytes + 4 * i) & 0xBBBBBBBB; };
    for (int i = threadIdx.x; i < SM90_CEILING_SHARED_BYTES / 4; i += CEILING_THREADS)
        store(shared_memory() + 4 * i, codes(i));
    uint32_t a[4][4];
#pragma unroll
    for (int i = 0; i < 16; i++) a[i / 4][i % 4] = codes(i * GROUP_THREADS + threadIdx.x);
    fence_async_proxy();
    __syncthreads();

    float sums[64] = {};
    float total = 0;
#pragma unroll 1
    for (int round = 0; round < p.count; round++) {
        wgmma_begin();
#pragma unroll
        for (int i = 0; i < CEILING_MMAS; i++) {
            const uint64_t b = moved(describe(shared_memory()), i % 4 * 32);
            if constexpr (FORMAT == FORMAT_FP8) {
                Wgmma<128>::e4m3(sums, a[i % 4], b, 1);
            } else {
                Wgmma<128>::bf16(sums, a[i % 4], b, 1);
            }
        }
        wgmma_commit();
        wgmma_await<0>();
        pin_sums<64>(sums);
    }
#pragma unroll
    for (const float sum : sums) total += sum;
    if (p.sink) *p.sink = total;
}

KERNEL(sm90_mma_ceiling_bf16, CeilingParams, CEILING_THREADS, 1) { issue_mmas<FORMAT_BF16>(p); }
KERNEL(sm90_mma_ceiling_fp8, CeilingParams, CEILING_THREADS, 1) { issue_mmas<FORMAT_FP8>(p); }
