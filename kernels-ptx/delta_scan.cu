// The portable form of DeltaNet's scan (delta_scan.cuh). A block has four or eight warps; the bits are the same.
#include <atoms/copy.cuh>

#include "delta_scan.cuh"

constexpr int STAGE_BYTES = DELTA_KEY_RECORD_BYTES + DELTA_HEAD_RECORD_BYTES;
static_assert(2 * STAGE_BYTES == DELTA_SCAN_SHARED_BYTES && DELTA_SCAN_SHARED_BYTES <= PORTABLE_SHARED_LIMIT);

// sums += x triangle', for T or P.
INLINE void multiply_triangle(ChunkSums& sums, const ChunkSums& x, const byte* triangle) {
#pragma unroll
    for (int j = 0; j < CHUNK / 16; j++) {
        uint32_t a[4], b[4];
        sums_to_operand(a, x[2 * j], x[2 * j + 1]);
#pragma unroll
        for (int i = j; i < CHUNK / 16; i++) {
            load_matrices(b, triangle + triangle_block(i, j) + 16 * lane_index());
            mma_bf16(sums[2 * i], a, b[0], b[1]);
            mma_bf16(sums[2 * i + 1], a, b[2], b[3]);
        }
    }
}

template <int THREADS, int BYTES>
INLINE void copy_record(byte* to, const byte* from) {
#pragma unroll
    for (int at = 0; at < BYTES; at += 16 * THREADS) {
        if (at + 16 * THREADS <= BYTES || at + 16 * threadIdx.x < BYTES)
            copy_async(to + 16 * threadIdx.x + at, from + 16 * threadIdx.x + at);
    }
}

template <int THREADS>
INLINE void scan(const DeltaParams& p) {
    const DeltaSpan span = p.spans[blockIdx.y];
    const int slice = blockIdx.x * (THREADS / 32) + warp_index();
    Records ahead(p, span.first_chunk, slice);
    ChunkValues values;
    const auto fetch_records = [&](int chunk) {
        byte* const to = shared_memory() + chunk % 2 * STAGE_BYTES;
        copy_record<THREADS, DELTA_KEY_RECORD_BYTES>(to, ahead.keys);
        copy_record<THREADS, DELTA_HEAD_RECORD_BYTES>(to + DELTA_KEY_RECORD_BYTES, ahead.own);
        commit_copies();
    };

    await_previous_kernel();
    fetch_records(0);
    load_values(values, ahead.values, slice);
    State state;
    load_state(p, state, span.slot_in, slice);

    for (int chunk = 0; chunk < span.chunks; chunk++) {
        await_copies<0>();
        __syncthreads();
        if (chunk + 1 < span.chunks) ahead.advance(p), fetch_records(chunk + 1);
        const byte* const keys = shared_memory() + chunk % 2 * STAGE_BYTES;
        const byte* const own = keys + DELTA_KEY_RECORD_BYTES;

        // What the incoming state recalls for each key and each query.
        ChunkSums x = {}, out = {}, update = {};
#pragma unroll
        for (int k = 0; k < WIDTH / 16; k++) {
            uint32_t a[4], b[4];
            sums_to_operand(a, state[2 * k], state[2 * k + 1]);
#pragma unroll
            for (int n = 0; n < CHUNK / 16; n++) {
                load_rows_as_columns(b, keys + RECORD_K, n, k);
                mma_bf16(x[2 * n], a, b[0], b[1]);
                mma_bf16(x[2 * n + 1], a, b[2], b[3]);
                load_rows_as_columns(b, keys + RECORD_Q, n, k);
                mma_bf16(out[2 * n], a, b[0], b[1]);
                mma_bf16(out[2 * n + 1], a, b[2], b[3]);
            }
        }
        subtract_recalled(x, values, own);
        load_values(values, ahead.values, slice);
        scale_rows(out, own + RECORD_SINCE_START);
        multiply_triangle(update, x, own + RECORD_T);
        multiply_triangle(out, update, own + RECORD_P);
        store_outputs(p, out, own, slice);

        scale_rows(update, own + RECORD_UNTIL_END);
        decay_state(state, own);
#pragma unroll
        for (int block = 0; block < CHUNK / 16; block++) {
            uint32_t a[4], b[4];
            sums_to_operand(a, update[2 * block], update[2 * block + 1]);
#pragma unroll
            for (int n = 0; n < WIDTH / 16; n++) {
                load_matrices_transposed(b, block_address(keys + RECORD_K, block, n));
                mma_bf16(state[2 * n], a, b[0], b[1]);
                mma_bf16(state[2 * n + 1], a, b[2], b[3]);
            }
        }
    }
    save_state(p, state, p.spans + blockIdx.y, slice);
}

KERNEL(delta_scan_half, DeltaParams, 128, 1) { scan<128>(p); }
KERNEL(delta_scan_whole, DeltaParams, 256, 1) { scan<256>(p); }
