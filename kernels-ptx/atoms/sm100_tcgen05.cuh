// The tensor core of sm_100, which sums into its own memory: 128 lanes x 512 columns, addressed as lane << 16 | column.
//
// A whole warp makes every call; where one thread is to issue an instruction, the elected one does. Picked by its
// index, it would get a vote loop around every instruction. Other cards get the twin, which has the same members.
#pragma once

#include <atoms/pipeline.cuh>
#include <params.h>

#if defined(__CUDA_ARCH_FAMILY_SPECIFIC__) && __CUDA_ARCH__ >= 1000 && __CUDA_ARCH__ < 1100

struct TensorCore {
    INLINE explicit TensorCore(uint32_t*) {}

    // All 512 columns. Their address arrives in `slot`.
    INLINE void allocate(uint32_t* slot) {
        asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], 512;" ::"r"(shared_address(slot))
                     : "memory");
        asm volatile("tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;");
    }

    INLINE void free(uint32_t address) {
        asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, 512;" ::"r"(address) : "memory");
    }

    INLINE void fence_before_sync() { asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory"); }
    INLINE void fence_after_sync() { asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory"); }

    // 32 rows of 16 bytes go to four columns of every quarter of the lanes.
    INLINE void copy_scales(uint32_t to, uint64_t from) {
        if (!elect_one()) return;
        asm volatile("tcgen05.cp.cta_group::1.32x128b.warpx4 [%0], %1;" ::"r"(to), "l"(from) : "memory");
    }

    // The scales' addresses are used by NVFP4 alone.
    template <int FORMAT>
    INLINE void multiply(uint32_t sums, uint64_t a, uint64_t b, uint32_t instruction, uint32_t a_scales,
                         uint32_t b_scales, bool accumulate) {
        if (!elect_one()) return;
#define TCGEN05_MMA(KIND, SCALES)                                                               \
    asm volatile(                                                                               \
        "{ .reg .pred p; setp.ne.b32 p, %6, 0;\n"                                               \
        "tcgen05.mma.cta_group::1.kind::" KIND " [%0], %1, %2, %3, " SCALES "p; }" ::"r"(sums), \
        "l"(a), "l"(b), "r"(instruction), "r"(a_scales), "r"(b_scales), "r"(int(accumulate))    \
        : "memory")
        if constexpr (FORMAT == FORMAT_NVFP4) TCGEN05_MMA("mxf4nvf4.block_scale.block16", "[%4], [%5], ");
        if constexpr (FORMAT == FORMAT_FP8) TCGEN05_MMA("f8f6f4", "");
        if constexpr (FORMAT == FORMAT_BF16) TCGEN05_MMA("f16", "");
#undef TCGEN05_MMA
    }

    // One arrival at the barrier, once everything issued so far is done.
    INLINE void commit(uint64_t* barrier) {
        if (!elect_one()) return;
        asm volatile(
            "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];" ::"r"(shared_address(barrier))
            : "memory");
    }

    // Sixteen columns of the address's lane plus the thread's. Warp w may name only lane 32 (w % 4).
    INLINE void load(float* d, uint32_t address) {
        uint32_t r[16];
        asm volatile(
            "tcgen05.ld.sync.aligned.32x32b.x16.b32 {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15}, [%16];\n"
            "tcgen05.wait::ld.sync.aligned;"
            : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]), "=r"(r[4]), "=r"(r[5]), "=r"(r[6]), "=r"(r[7]),
              "=r"(r[8]), "=r"(r[9]), "=r"(r[10]), "=r"(r[11]), "=r"(r[12]), "=r"(r[13]), "=r"(r[14]), "=r"(r[15])
            : "r"(address)
            : "memory");
#pragma unroll
        for (int i = 0; i < 16; i++) d[i] = __uint_as_float(r[i]);
    }
};

#else
#include <atoms/sm100_twin.cuh>
#endif
