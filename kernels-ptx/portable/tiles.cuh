// The weights as the portable GEMM streams them, and how it widens them to BF16 in registers, exactly.
#pragma once

#include <portable/common.cuh>
#include <portable/widen.cuh>

// A portable tile is 128 features x 64 inputs. Lane 4g + t of a warp owns inputs 16t to 16t + 15 of its four features,
// and multiplies them in four steps of two MMAs. Its words lie in the order of their use, as 16-byte pieces
// [warp, piece, lane]. NVFP4's are scattered (widen.cuh), and its unsigned scales follow as [warp, lane, feature].
template <int FORMAT>
struct PortableTile {
    static constexpr int PIECES = FORMAT == FORMAT_BF16 ? 8 : FORMAT == FORMAT_FP8 ? 4 : 2;
    static constexpr int VALUE_BYTES = PIECES * 4 * 32 * 16;
    static constexpr int BYTES = VALUE_BYTES + (FORMAT == FORMAT_NVFP4 ? 512 : 0);

    // Which of a lane's words is word `k` of its feature `f`. In BF16, a piece is an MMA's operand A as it stands.
    static INLINE constexpr int word(int f, int k) {
        return FORMAT == FORMAT_BF16 ? k / 2 * 8 + f / 2 * 4 + k % 2 * 2 + f % 2 : 4 * k + f;
    }

    static INLINE int piece_offset(int warp, int piece, int lane) { return ((warp * PIECES + piece) * 32 + lane) * 16; }
    static INLINE int scales_offset(int warp, int lane) { return VALUE_BYTES + (warp * 32 + lane) * 4; }
};

// Widening NVFP4 in registers leaves the weights this much too small; the feature's scale makes up for it.
constexpr float NVFP4_WIDENING_LOSS = 256;

// Operand A of the two MMAs at each of two steps.
struct WideHalf {
    uint32_t a[2][2][4];
};

// A lane's weights for the first or the last two steps of a tile, as they are stored.
template <int FORMAT>
struct StoredHalf {
    using Tile = PortableTile<FORMAT>;
    uint32_t words[Tile::PIECES * 2];
    // NVFP4's in BF16: those of features 0 and 2, and those of 1 and 3.
    uint32_t scales[2];

    INLINE StoredHalf(const byte* tile, int warp, int half) {
        read_words(tile, warp, half);
        if constexpr (FORMAT == FORMAT_NVFP4) {
            const uint32_t codes = load<uint32_t>(tile + Tile::scales_offset(warp, lane_index()));
#pragma unroll
            for (int odd = 0; odd < 2; odd++) {
                const uint32_t fields = (odd ? codes >> 4 : codes << 4) & 0x07F007F0;
                // An E2M1 code reads 2^126 too small, and 2^118 is as much of that as a scale can take on.
                scales[odd] = multiply_bf16(multiply_bf16(fields, power_of_two_pair(120)), power_of_two_pair(118));
            }
        }
    }

    // Both halves have the same scales.
    INLINE void read_words(const byte* tile, int warp, int half) {
#pragma unroll
        for (int piece = 0; piece < Tile::PIECES / 2; piece++) {
            const uint4 v = load<uint4>(tile + Tile::piece_offset(warp, half * Tile::PIECES / 2 + piece, lane_index()));
            words[4 * piece] = v.x;
            words[4 * piece + 1] = v.y;
            words[4 * piece + 2] = v.z;
            words[4 * piece + 3] = v.w;
        }
    }

    // The `i`th of the four pairs of feature `f`, in BF16.
    INLINE uint32_t pair(int f, int i) const {
        if constexpr (FORMAT == FORMAT_BF16) {
            return words[Tile::word(f, i)];
        } else if constexpr (FORMAT == FORMAT_FP8) {
            return widen_e4m3_pair(words[Tile::word(f, i / 2)], i % 2 * 2, i % 2 * 2 + 1);
        } else {
            return multiply_bf16(gather_e2m1_pair(words[Tile::word(f, 0)], i), repeat_half(scales[f % 2], f / 2));
        }
    }

    INLINE WideHalf widened() const {
        WideHalf wide;
#pragma unroll
        for (int step = 0; step < 2; step++) {
#pragma unroll
            for (int f = 0; f < 4; f++) {
                wide.a[step][f / 2][f % 2] = pair(f, 2 * step);
                wide.a[step][f / 2][f % 2 + 2] = pair(f, 2 * step + 1);
            }
        }
        return wide;
    }
};

// A wgmma takes its other operand straight from shared memory, so to meet these tiles the activations must be
// shuffled: this is where each input lies. In every 64, the pairs of four lanes alternate.
INLINE int shuffled_input(int input) { return (input & ~62) | (input % 16 / 2 * 4 + input / 16 % 4) * 2; }
