// What the two halves of chunked Gated DeltaNet (Yang, Kautz and Hatamizadeh, 2024) hand each other.
//
// For a chunk of 64 rows that enters with state S, with G the running sum of the log-decays and
// D[i][j] = exp(G_i - G_j) on and below the diagonal:
//
//   T = ((I + strictly_lower(diag(beta) K K'))^-1 * D) diag(beta)       P = Q K' * D        delta_prepare
//   U = T (V - diag(exp G) K S)           O = diag(exp G) Q S + P U                         delta_scan
//   S = exp(G_63) S + K' diag(exp(G_63 - G)) U
//
// Rows past a chunk's end are zero, with no decay.
#pragma once

#include <atoms/mma.cuh>
#include <portable/common.cuh>

constexpr int CHUNK = 64;
constexpr int WIDTH = 128;

// A chunk of one head's Q, K or V is two halves of 64 channels, each as swizzled BF16 rows of 128 bytes.
constexpr int HALF_BYTES = CHUNK * 128;
constexpr int HEAD_BYTES = 2 * HALF_BYTES;
INLINE int piece_offset(int row, int piece) { return piece / 8 * HALF_BYTES + swizzled<128>(row, piece % 8); }

// A key head's record: Q and then K.
constexpr int RECORD_Q = 0;
constexpr int RECORD_K = HEAD_BYTES;
static_assert(2 * HEAD_BYTES == DELTA_KEY_RECORD_BYTES, "the host sizes the records");

// A value head's record: T and P, then exp(G) and exp(G_63 - G) in FP32, then the chunk's first row and its rows.
constexpr int RECORD_T = 0;
constexpr int RECORD_P = 5120;
constexpr int RECORD_SINCE_START = 10240;
constexpr int RECORD_UNTIL_END = 10496;
constexpr int RECORD_PLACE = RECORD_UNTIL_END + 4 * CHUNK;
static_assert(RECORD_PLACE + 128 == DELTA_HEAD_RECORD_BYTES, "the host sizes the records");

// T and P keep their ten lower blocks of 16 x 16, in BF16, as [row / 8, column / 8, row % 8, column % 8].
INLINE int triangle_block(int row_block, int column_block) {
    return (row_block * (row_block + 1) / 2 + column_block) * 512;
}

// Rows 16 block to 16 block + 15 of Q or K as two operands B, for the 16 dimensions from 16 k.
INLINE void load_rows_as_columns(uint32_t (&b)[4], const byte* rows, int block, int k) {
    const int lane = lane_index();
    const int at = swizzled<128>(lane % 8 + lane / 16 * 8, k % 4 * 2 + lane / 8 % 2);
    load_matrices(b, rows + at + 2048 * block + k / 4 * HALF_BYTES);
}

// Where a lane points to load the same 16 x 16 values as operand A or, transposed, with the rows as the inner index.
INLINE const byte* block_address(const byte* rows, int block, int k) {
    const int lane = lane_index();
    return rows + swizzled<128>(lane % 16, k % 4 * 2 + lane / 16) + 2048 * block + k / 4 * HALF_BYTES;
}

INLINE int conv_channels(const DeltaParams& p) { return (2 * p.key_heads + p.value_heads) * WIDTH; }
INLINE int projected_stride(const DeltaParams& p) { return conv_channels(p) + p.value_heads * WIDTH; }

// A slot holds a state in FP32, and then the three rows before the convolution that it ended with.
INLINE float* slot_state(const DeltaParams& p, int slot) {
    return reinterpret_cast<float*>(
        p.pages + uint64_t(uint32_t(slot < p.first_pack_page ? slot : slot + p.layer_pages)) * uint32_t(p.page_bytes));
}

INLINE bf16* slot_rows(const DeltaParams& p, int slot) {
    return reinterpret_cast<bf16*>(slot_state(p, slot) + p.value_heads * WIDTH * WIDTH);
}

// Eight channels of a row before the convolution, named as in params.h. Most callers know that it is not a saved one.
template <bool MAY_BE_SAVED = true>
INLINE uint4 load_named_row(const DeltaParams& p, int name, int channel) {
    const bf16* row = p.projected + size_t(name) * projected_stride(p);
    if (MAY_BE_SAVED && name <= FIRST_SAVED_ROW)
        row = slot_rows(p, (FIRST_SAVED_ROW - name) >> 2) + ((FIRST_SAVED_ROW - name) & 3) * conv_channels(p);
    return name == ZERO_ROW ? uint4{} : load<uint4>(row + channel);
}
