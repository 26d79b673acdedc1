// The weights as Hopper's GEMM streams them, and how it expands NVFP4 to E4M3 in registers.
//
// A tile is 128 features x 128 inputs, 16 features to a warp. In operand A's registers lane 4g + t holds inputs 16t to
// 16t + 15 of each 64, which is one NVFP4 block, so the activations are shuffled to match: input 16t + 4q + e lies at
// byte 16q + 4t + e.
//
//   NVFP4  [warp, 64 inputs, lane, row / 8, 8 bytes], then each block's table as [warp, lane, 64 inputs, row / 8]
//   FP8    rows of 128 bytes under the 128-byte swizzle, shuffled as the activations are
//   BF16   the same, with 64 inputs in their own order
//
// A table holds the eight E4M3 magnitudes that a block's codes can stand for.
#pragma once

#include <portable/common.cuh>
#include <portable/widen.cuh>

template <int FORMAT>
constexpr int SM90_TILE_BYTES = FORMAT == FORMAT_NVFP4 ? 9216 : 16384;
constexpr int SM90_TABLE_INDICES_AT = 8192;

// Tables are numbered by the leading bits of a block's scale over its row's divisor, which is from 2^-12 to under 64.
// The first are all zeros.
constexpr int TABLE_BIAS = (127 - 14) * 8;
constexpr int TABLES = 20 * 8;

INLINE int table_index(float scale) { return max(int(__float_as_uint(scale) >> 20 & 0x7FF) - TABLE_BIAS, 0); }

INLINE uint2 make_table(int index) {
    const float s = __uint_as_float((index + TABLE_BIAS) << 20);
    return {pack_e4m3(0, 0.5f * s) | pack_e4m3(s, 1.5f * s) << 16, pack_e4m3(2 * s, 3 * s) | pack_e4m3(4 * s, 6 * s)
                                                                                                 << 16};
}

// Moves the signs of eight codes to where `expand` needs no more than a shift: those of the first four to the top of
// each byte, and the others to its middle.
INLINE uint32_t arrange_signs(uint32_t codes) {
    uint32_t arranged = codes & 0x77777777;
#pragma unroll
    for (int k = 0; k < 8; k++) arranged |= (codes >> (4 * k + 3) & 1) << (8 * (k % 4) + (k < 4 ? 7 : 3));
    return arranged;
}

INLINE void expand(uint32_t codes, uint2 table, uint32_t& first, uint32_t& second) {
    const uint32_t magnitudes = codes & 0x77777777;
    first = look_up_bytes(table, magnitudes) | (codes & 0x80808080);
    second = look_up_bytes(table, magnitudes >> 16) | (codes << 4 & 0x80808080);
}

// Stores the `block`th 16 inputs of one row of an FP8 tile.
INLINE void store_fp8_block(byte* tile, int row, int block, const uint32_t (&quarters)[4]) {
#pragma unroll
    for (int q = 0; q < 4; q++) store(tile + swizzled<128>(row, block / 4 * 4 + q) + block % 4 * 4, quarters[q]);
}
