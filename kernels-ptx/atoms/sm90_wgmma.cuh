// Hopper's warpgroup MMA on E4M3: 64 rows of A times N rows of B over 32 inputs, both from shared memory.
//
// Warp w of the group holds rows 16w to 16w + 15; d[4n] to d[4n + 3] are laid out as in mma.cuh, for columns from 8n.
#pragma once

#include <atoms/kernel.cuh>

INLINE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// Waits for every MMA issued so far, and keeps the compiler from reading `d` any earlier.
template <int SUMS>
INLINE void wgmma_finish(float (&d)[SUMS]) {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
    for (int i = 0; i < SUMS; i++) asm volatile("" : "+f"(d[i])::"memory");
}

// The descriptors and the flag are listed as outputs only so that they are %0 to %2 at every width.
#define WGMMA_E4M3(N)                                                                   \
    INLINE void wgmma_e4m3(float (&d)[N / 2], uint64_t a, uint64_t b, int accumulate) { \
        asm volatile(                                                                   \
            "{ .reg .pred p; setp.ne.b32 p, %2, 0;\n"                                   \
            "wgmma.mma_async.sync.aligned.m64n" #N "k32.f32.e4m3.e4m3 {" NAMES_##N      \
            "}, "                                                                       \
            "%0, %1, p, 1, 1; }"                                                        \
            : "+l"(a), "+l"(b), "+r"(accumulate), SUMS_##N);                            \
    }
#define EIGHT_SUMS(i)                                                                                           \
    "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), \
        "+f"(d[i + 7])

#define NAMES_16 "%3,%4,%5,%6,%7,%8,%9,%10"
#define NAMES_32 NAMES_16 ",%11,%12,%13,%14,%15,%16,%17,%18"
#define NAMES_48 NAMES_32 ",%19,%20,%21,%22,%23,%24,%25,%26"
#define NAMES_64 NAMES_48 ",%27,%28,%29,%30,%31,%32,%33,%34"
#define NAMES_80 NAMES_64 ",%35,%36,%37,%38,%39,%40,%41,%42"
#define NAMES_96 NAMES_80 ",%43,%44,%45,%46,%47,%48,%49,%50"
#define NAMES_112 NAMES_96 ",%51,%52,%53,%54,%55,%56,%57,%58"
#define NAMES_128 NAMES_112 ",%59,%60,%61,%62,%63,%64,%65,%66"
#define NAMES_144 NAMES_128 ",%67,%68,%69,%70,%71,%72,%73,%74"
#define NAMES_160 NAMES_144 ",%75,%76,%77,%78,%79,%80,%81,%82"
#define NAMES_176 NAMES_160 ",%83,%84,%85,%86,%87,%88,%89,%90"
#define NAMES_192 NAMES_176 ",%91,%92,%93,%94,%95,%96,%97,%98"

#define SUMS_16 EIGHT_SUMS(0)
#define SUMS_32 SUMS_16, EIGHT_SUMS(8)
#define SUMS_48 SUMS_32, EIGHT_SUMS(16)
#define SUMS_64 SUMS_48, EIGHT_SUMS(24)
#define SUMS_80 SUMS_64, EIGHT_SUMS(32)
#define SUMS_96 SUMS_80, EIGHT_SUMS(40)
#define SUMS_112 SUMS_96, EIGHT_SUMS(48)
#define SUMS_128 SUMS_112, EIGHT_SUMS(56)
#define SUMS_144 SUMS_128, EIGHT_SUMS(64)
#define SUMS_160 SUMS_144, EIGHT_SUMS(72)
#define SUMS_176 SUMS_160, EIGHT_SUMS(80)
#define SUMS_192 SUMS_176, EIGHT_SUMS(88)

WGMMA_E4M3(16)
WGMMA_E4M3(32)
WGMMA_E4M3(48)
WGMMA_E4M3(64)
WGMMA_E4M3(80)
WGMMA_E4M3(96)
WGMMA_E4M3(112)
WGMMA_E4M3(128)
WGMMA_E4M3(144)
WGMMA_E4M3(160)
WGMMA_E4M3(176)
WGMMA_E4M3(192)
