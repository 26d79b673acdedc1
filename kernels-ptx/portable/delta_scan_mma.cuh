// One chunk of DeltaNet's scan (delta_scan.cuh) on mma.sync, for a warp. `keys` and `own` are its two records.
#pragma once

#include <portable/delta_scan.cuh>

// sums += x triangle', for T or P.
INLINE void multiply_triangle(ChunkSums& sums, const ChunkSums& x, const byte* triangle) {
#pragma unroll
    for (int j = 0; j < CHUNK / 16; j++) {
        uint32_t a[4];
        uint32_t b[4];
        sums_to_operand(a, x[2 * j], x[2 * j + 1]);
#pragma unroll
        for (int i = j; i < CHUNK / 16; i++) {
            load_matrices(b, triangle + triangle_block(i, j) + 16 * lane_index());
            mma_bf16(sums[2 * i], a, b[0], b[1]);
            mma_bf16(sums[2 * i + 1], a, b[2], b[3]);
        }
    }
}

// What the incoming state recalls for each key and each query.
INLINE void recall(ChunkSums& for_keys, ChunkSums& for_queries, const State& state, const byte* keys) {
#pragma unroll
    for (int k = 0; k < WIDTH / 16; k++) {
        uint32_t a[4];
        sums_to_operand(a, state[2 * k], state[2 * k + 1]);
#pragma unroll
        for (int n = 0; n < CHUNK / 16; n++) {
            uint32_t b[4];
            load_rows_as_columns(b, keys + RECORD_K, n, k);
            mma_bf16(for_keys[2 * n], a, b[0], b[1]);
            mma_bf16(for_keys[2 * n + 1], a, b[2], b[3]);
            load_rows_as_columns(b, keys + RECORD_Q, n, k);
            mma_bf16(for_queries[2 * n], a, b[0], b[1]);
            mma_bf16(for_queries[2 * n + 1], a, b[2], b[3]);
        }
    }
}

// Stores the chunk's outputs and updates the state. `surprise` is from subtract_recalled, and `out` from recall.
INLINE void finish_chunk(const DeltaParams& p, State& state, const ChunkSums& surprise, ChunkSums& out,
                         const byte* keys, const byte* own, int slice) {
    ChunkSums update = {};
    scale_rows(out, own + RECORD_SINCE_START);
    multiply_triangle(update, surprise, own + RECORD_T);
    multiply_triangle(out, update, own + RECORD_P);
    store_outputs(p, out, own, slice);

    scale_rows(update, own + RECORD_UNTIL_END);
    decay_state(state, own);
#pragma unroll
    for (int block = 0; block < CHUNK / 16; block++) {
        uint32_t a[4];
        sums_to_operand(a, update[2 * block], update[2 * block + 1]);
#pragma unroll
        for (int n = 0; n < WIDTH / 16; n++) {
            uint32_t b[4];
            load_matrices_transposed(b, block_address(keys + RECORD_K, block, n));
            mma_bf16(state[2 * n], a, b[0], b[1]);
            mma_bf16(state[2 * n + 1], a, b[2], b[3]);
        }
    }
}
