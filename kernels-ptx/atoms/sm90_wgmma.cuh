// Hopper's warpgroup MMA: 64 rows of A times N rows of B over 32 bytes of inputs. B is in shared memory.
//
// Warp w of the group holds rows 16w to 16w + 15, of A as in mma.cuh; d[4n] to d[4n + 3] are laid out as there, for
// columns from 8n. An MMA's registers are not to be touched until it has been awaited.
#pragma once

#include <atoms/kernel.cuh>

// Comes between other writes to an MMA's registers and the MMA.
INLINE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Keeps the compiler from moving reads and writes of `d` past this point.
template <int SUMS>
INLINE void pin_sums(float* d) {
#pragma unroll
    for (int i = 0; i < SUMS; i++) asm volatile("" : "+f"(d[i])::"memory");
}

template <int SUMS>
INLINE void pin_sums(int* d) {
#pragma unroll
    for (int i = 0; i < SUMS; i++) asm volatile("" : "+r"(d[i])::"memory");
}

template <int WORDS>
INLINE void pin_operands(uint32_t* a) {
#pragma unroll
    for (int i = 0; i < WORDS; i++) asm volatile("" : "+r"(a[i])::"memory");
}

// Waits for all but the latest PENDING committed groups.
template <int PENDING>
INLINE void wgmma_await() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

template <int N>
struct Wgmma;

// With TRANSPOSED, B lies in memory input by input. The arguments number the operands that follow the sums.
#define WGMMA(N, A0, A1, A2, A3, B, FLAG, MODE)                                                                        \
    template <>                                                                                                        \
    struct Wgmma<N> {                                                                                                  \
        static INLINE void e4m3(float* d, const uint32_t (&a)[4], uint64_t b, int accumulate) {                        \
            asm volatile(WGMMA_START(N, FLAG, "k32.f32.e4m3.e4m3") "{%" #A0 ",%" #A1 ",%" #A2 ",%" #A3 "}, %" #B       \
                                                                   ", p, 1, 1; }"                                      \
                         : SUMS_##N                                                                                    \
                         : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(accumulate));                       \
        }                                                                                                              \
        template <bool TRANSPOSED = false>                                                                             \
        static INLINE void bf16(float* d, const uint32_t (&a)[4], uint64_t b, int accumulate) {                        \
            asm volatile(WGMMA_START(N, FLAG, "k16.f32.bf16.bf16") "{%" #A0 ",%" #A1 ",%" #A2 ",%" #A3 "}, %" #B       \
                                                                   ", p, 1, 1, %" #MODE "; }"                          \
                         : SUMS_##N                                                                                    \
                         : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(accumulate), "n"(int(TRANSPOSED))); \
        }                                                                                                              \
        static INLINE void e4m3_shared(float* d, uint64_t a, uint64_t b, int accumulate) {                             \
            asm volatile(WGMMA_START(N, A2, "k32.f32.e4m3.e4m3") "%" #A0 ", %" #A1 ", p, 1, 1; }"                      \
                         : SUMS_##N                                                                                    \
                         : "l"(a), "l"(b), "r"(accumulate));                                                           \
        }                                                                                                              \
        static INLINE void bf16_shared(float* d, uint64_t a, uint64_t b, int accumulate) {                             \
            asm volatile(WGMMA_START(N, A2, "k16.f32.bf16.bf16") "%" #A0 ", %" #A1 ", p, 1, 1, 0, 0; }"                \
                         : SUMS_##N                                                                                    \
                         : "l"(a), "l"(b), "r"(accumulate));                                                           \
        }                                                                                                              \
    };
#define WGMMA_START(N, FLAG, KIND) \
    "{ .reg .pred p; setp.ne.b32 p, %" #FLAG ", 0;\nwgmma.mma_async.sync.aligned.m64n" #N KIND " {" NAMES_##N "}, "
#define EIGHT_SUMS(i)                                                                                           \
    "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), \
        "+f"(d[i + 7])

#define NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define NAMES_32 NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_48 NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define NAMES_64 NAMES_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_72 NAMES_64 ",%32,%33,%34,%35"
#define NAMES_80 NAMES_72 ",%36,%37,%38,%39"
#define NAMES_96 NAMES_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define NAMES_112 NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define NAMES_128 NAMES_112 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES_144 NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define NAMES_160 NAMES_144 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define NAMES_176 NAMES_160 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define NAMES_192 NAMES_176 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define NAMES_208 NAMES_192 ",%96,%97,%98,%99,%100,%101,%102,%103"
#define NAMES_224 NAMES_208 ",%104,%105,%106,%107,%108,%109,%110,%111"
#define NAMES_240 NAMES_224 ",%112,%113,%114,%115,%116,%117,%118,%119"
#define NAMES_256 NAMES_240 ",%120,%121,%122,%123,%124,%125,%126,%127"

#define SUMS_16 EIGHT_SUMS(0)
#define SUMS_32 SUMS_16, EIGHT_SUMS(8)
#define SUMS_48 SUMS_32, EIGHT_SUMS(16)
#define SUMS_64 SUMS_48, EIGHT_SUMS(24)
#define SUMS_72 SUMS_64, "+f"(d[32]), "+f"(d[33]), "+f"(d[34]), "+f"(d[35])
#define SUMS_80 SUMS_64, EIGHT_SUMS(32)
#define SUMS_96 SUMS_80, EIGHT_SUMS(40)
#define SUMS_112 SUMS_96, EIGHT_SUMS(48)
#define SUMS_128 SUMS_112, EIGHT_SUMS(56)
#define SUMS_144 SUMS_128, EIGHT_SUMS(64)
#define SUMS_160 SUMS_144, EIGHT_SUMS(72)
#define SUMS_176 SUMS_160, EIGHT_SUMS(80)
#define SUMS_192 SUMS_176, EIGHT_SUMS(88)
#define SUMS_208 SUMS_192, EIGHT_SUMS(96)
#define SUMS_224 SUMS_208, EIGHT_SUMS(104)
#define SUMS_240 SUMS_224, EIGHT_SUMS(112)
#define SUMS_256 SUMS_240, EIGHT_SUMS(120)

WGMMA(16, 8, 9, 10, 11, 12, 13, 14)
WGMMA(32, 16, 17, 18, 19, 20, 21, 22)
WGMMA(48, 24, 25, 26, 27, 28, 29, 30)
WGMMA(64, 32, 33, 34, 35, 36, 37, 38)
WGMMA(72, 36, 37, 38, 39, 40, 41, 42)
WGMMA(80, 40, 41, 42, 43, 44, 45, 46)
WGMMA(96, 48, 49, 50, 51, 52, 53, 54)
WGMMA(112, 56, 57, 58, 59, 60, 61, 62)
WGMMA(128, 64, 65, 66, 67, 68, 69, 70)
WGMMA(144, 72, 73, 74, 75, 76, 77, 78)
WGMMA(160, 80, 81, 82, 83, 84, 85, 86)
WGMMA(176, 88, 89, 90, 91, 92, 93, 94)
WGMMA(192, 96, 97, 98, 99, 100, 101, 102)
WGMMA(208, 104, 105, 106, 107, 108, 109, 110)
WGMMA(224, 112, 113, 114, 115, 116, 117, 118)
WGMMA(240, 120, 121, 122, 123, 124, 125, 126)
WGMMA(256, 128, 129, 130, 131, 132, 133, 134)

#define EIGHT_INTEGERS(i)                                                                                       \
    "+r"(d[i]), "+r"(d[i + 1]), "+r"(d[i + 2]), "+r"(d[i + 3]), "+r"(d[i + 4]), "+r"(d[i + 5]), "+r"(d[i + 6]), \
        "+r"(d[i + 7])

// Signed bytes, whose sums are exact, against 80 rows of B.
INLINE void wgmma_int8_80(int* d, uint64_t a, uint64_t b, int accumulate) {
    asm volatile(WGMMA_START(80, 42, "k32.s32.s8.s8") "%40, %41, p; }"
                 : EIGHT_INTEGERS(0), EIGHT_INTEGERS(8), EIGHT_INTEGERS(16), EIGHT_INTEGERS(24), EIGHT_INTEGERS(32)
                 : "l"(a), "l"(b), "r"(accumulate));
}
