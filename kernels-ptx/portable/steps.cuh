// Both operands of Blackwell's GEMMs, stored as the very bytes that the tensor cores read from shared memory.
//
// A step is the 32 bytes of inputs that one MMA takes. A block is one step of a group of rows: the rows' 32 bytes
// each, with the halves swapped where bit 2 of the row is set, and for NVFP4 a word of four scales a row.
//
//   weights      [features / 128, steps]          blocks of 128 features
//   activations  [steps, groups of rows, terms]   blocks of 16 rows on sm_12x, of 128 on sm_100
#pragma once

#include <atoms/fp4.cuh>
#include <portable/common.cuh>
#include <portable/widen.cuh>

constexpr int STEP_BYTES = 32;

INLINE constexpr int format_of(int encoding) {
    return encoding == ENCODING_BF16 ? FORMAT_BF16 : encoding == ENCODING_E4M3 ? FORMAT_FP8 : FORMAT_NVFP4;
}
INLINE constexpr int terms_of(int encoding) { return encoding == ENCODING_NVFP4_TWICE ? 2 : 1; }
INLINE constexpr int step_inputs(int format) { return format == FORMAT_BF16 ? 16 : format == FORMAT_FP8 ? 32 : 64; }
INLINE constexpr int block_bytes(int format, int rows) {
    return rows * (STEP_BYTES + (format == FORMAT_NVFP4 ? 4 : 0));
}

INLINE int code_offset(int row, int k) { return row * STEP_BYTES + (k ^ (row & 4) << 2); }

// Among 128 rows, the order that tcgen05 copies scales in; among 16, the order that gives a lane both of its words.
INLINE int scale_offset(int row, int group_rows) {
    return group_rows * STEP_BYTES + (group_rows == 128 ? row % 32 * 16 + row / 32 * 4 : row % 8 * 8 + row / 8 * 4);
}

// Finds one row's bytes in activations of `rows` rows.
template <int ENCODING>
struct EncodedRow {
    byte* first_block;
    size_t step_stride;
    int row;
    int group_rows;

    INLINE EncodedRow(const Encoded& to, int row_of_all, int rows) : group_rows(to.group_rows) {
        const int shift = group_rows == 128 ? 7 : 4;
        const int group_bytes = terms_of(ENCODING) * block();
        first_block = to.codes + size_t(row_of_all >> shift) * group_bytes;
        step_stride = size_t((rows + group_rows - 1) >> shift) * group_bytes;
        row = row_of_all & (group_rows - 1);
    }

    INLINE int block() const { return block_bytes(format_of(ENCODING), group_rows); }

    // `k` counts the row's bytes.
    INLINE byte* codes(int k, int term = 0) const {
        return first_block + k / STEP_BYTES * step_stride + term * block() + code_offset(row, k % STEP_BYTES);
    }

    INLINE byte* scales(int step, int term) const {
        return first_block + step * step_stride + term * block() + scale_offset(row, group_rows);
    }
};

// NVFP4 activations. A block of 16 is coded against a wide scale, which has E4M3's mantissa and any exponent. A power
// of two for the row then brings the scales into E4M3's range. So a GEMM can code its results before it has seen the
// whole row. A second term codes what the first left over. Reference: Precision::round_row.

constexpr uint32_t INFINITY_BITS = 0x7F800000;
// The four wide scales of one step of a row, in BF16.
constexpr int WIDE_SCALE_BYTES = 8;

// Wide scales wait for the rest of their row as [steps, terms, rows rounded up to 16, 4].
INLINE int wide_scales_index(int step, int term, int terms, int row, int rows) {
    return ((step * terms + term) * ((rows + 15) & ~15) + row) * 4;
}

// Magnitudes compare as integers, where NaN is the largest. E2M1 has no NaN, so it must reach the row's scale.
INLINE uint32_t magnitude(float x) { return __float_as_uint(x) & 0x7FFFFFFF; }

INLINE float wide_scale(uint32_t largest) {
    const uint32_t bits = __float_as_uint(fmaxf(__uint_as_float(min(largest, INFINITY_BITS)) * (1.0f / 6), 0x1p-100f));
    return __uint_as_float((bits + 0x7FFFF + (bits >> 20 & 1)) & 0xFFF00000);
}

// 1 / scale to 12 bits. None of the eight mantissas is near a tie, so an approximate reciprocal rounds as the true one.
INLINE float inverse_of_wide(float scale) {
    return __uint_as_float((__float_as_uint(fast_reciprocal(scale)) + 0x400) & ~0x7FFu);
}

// Puts the largest of the row's wide scales in [128, 256). Infinite if that is.
INLINE float outer_scale(float largest) { return __uint_as_float(__float_as_uint(largest) & INFINITY_BITS) / 128; }

// Returns two codes, and leaves what they miss.
INLINE uint32_t take_codes(float& low, float& high, float scale, float inverse) {
    const uint32_t codes = pack_e2m1(low * inverse, high * inverse);
    low -= from_e2m1(codes) * scale;
    high -= from_e2m1(codes >> 4) * scale;
    return codes;
}
