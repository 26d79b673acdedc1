// The weights as the portable GEMM streams them, and how it widens them to BF16 in registers, exactly.
#pragma once

#include <portable/common.cuh>
#include <portable/widen.cuh>

// A portable tile is 128 features x 64 inputs. Lane 4g + t of a warp owns inputs 16t to 16t + 15 of its
// four features, as 16-byte pieces in the order [warp, piece, lane]; NVFP4's scales follow as [warp, lane, 4].
template <int FORMAT>
struct PortableTile {
    static constexpr int PIECES = FORMAT == FORMAT_BF16 ? 8 : FORMAT == FORMAT_FP8 ? 4 : 2;
    static constexpr int VALUE_BYTES = PIECES * 4 * 32 * 16;
    static constexpr int BYTES = VALUE_BYTES + (FORMAT == FORMAT_NVFP4 ? 512 : 0);
};

// Widening NVFP4 in registers leaves the weights this much too small; the feature's scale makes up for it.
constexpr float NVFP4_WIDENING_LOSS = 256;

// The lane's 16 weights of each of its four features, as BF16 pairs.
template <int FORMAT>
INLINE void widen_weights(uint32_t (&w)[4][8], const byte* tile, int warp) {
    using Tile = PortableTile<FORMAT>;
    uint32_t words[Tile::PIECES * 4];
#pragma unroll
    for (int piece = 0; piece < Tile::PIECES; piece++) {
        const uint4 v = load<uint4>(tile + ((warp * Tile::PIECES + piece) * 32 + lane_index()) * 16);
        words[4 * piece] = v.x;
        words[4 * piece + 1] = v.y;
        words[4 * piece + 2] = v.z;
        words[4 * piece + 3] = v.w;
    }
#pragma unroll
    for (int f = 0; f < 4; f++) {
        if constexpr (FORMAT == FORMAT_BF16) {
#pragma unroll
            for (int i = 0; i < 8; i++) w[f][i] = words[8 * f + i];
        } else if constexpr (FORMAT == FORMAT_FP8) {
#pragma unroll
            for (int i = 0; i < 8; i++)
                w[f][i] = widen_e4m3_pair(__byte_perm(words[4 * f + i / 2], 0, i % 2 ? 0x3424 : 0x1404));
        } else {
            // An E2M1 code reads 2^126 too small, and 2^118 is as much of that as a scale can take on.
            const uint32_t scales = load<uint32_t>(tile + Tile::VALUE_BYTES + (warp * 32 + lane_index()) * 4);
            const uint32_t scale = multiply_bf16(widen_scale(scales, f), power_of_two_pair(118));
#pragma unroll
            for (int i = 0; i < 8; i++) w[f][i] = multiply_bf16(spread_e2m1_pair(words[2 * f + i / 4], i % 4), scale);
        }
    }
}

// A wgmma takes its other operand straight from shared memory, so to meet these tiles the activations must be
// shuffled: this is where each input lies. In every 64, the pairs of four lanes alternate.
INLINE int shuffled_input(int input) { return (input & ~62) | (input % 16 / 2 * 4 + input / 16 % 4) * 2; }
