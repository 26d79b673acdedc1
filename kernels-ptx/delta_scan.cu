// The sequential part of Gated DeltaNet: carries the state through a span's chunks (delta.cuh has the formulas).
//
//   in   the records and values of delta_prepare; states[slot_in]
//   out  mixed  [rows, value heads x 128]  bf16, before the gated norm
//        states[slot_out], saved_rows[slot_out]: what the span's continuation or children start from
//
// Value columns are independent, so a warp owns 16 of one head and keeps their state, transposed, in FP32
// registers. Each product's result is then operand A of the next, and warps share only the records. MMA row
// g + 8h is value column 2g + h. A block has four or eight warps; the bits are the same.
#include <atoms/copy.cuh>

#include "delta.cuh"

constexpr int STAGE_BYTES = DELTA_KEY_RECORD_BYTES + DELTA_HEAD_RECORD_BYTES;
static_assert(2 * STAGE_BYTES == DELTA_SCAN_SHARED_BYTES && DELTA_SCAN_SHARED_BYTES <= PORTABLE_SHARED_LIMIT);

using ChunkSums = float[CHUNK / 8][4];

// sums += x triangle', for T or P.
INLINE void multiply_triangle(ChunkSums& sums, const ChunkSums& x, const byte* triangle) {
#pragma unroll
    for (int j = 0; j < CHUNK / 16; j++) {
        uint32_t a[4], b[4];
        sums_to_operand(a, x[2 * j], x[2 * j + 1]);
#pragma unroll
        for (int i = j; i < CHUNK / 16; i++) {
            load_matrices_transposed(b, triangle + triangle_block(i, j) + 16 * lane_index());
            mma_bf16(sums[2 * i], a, b[0], b[1]);
            mma_bf16(sums[2 * i + 1], a, b[2], b[3]);
        }
    }
}

// Multiplies each row of the chunk by its factor.
INLINE void scale_rows(ChunkSums& x, const byte* factors) {
#pragma unroll
    for (int n = 0; n < CHUNK / 8; n++) {
        const float2 factor = load<float2>(factors + 32 * n + lane_index() % 4 * 8);
        x[n][0] *= factor.x, x[n][1] *= factor.y, x[n][2] *= factor.x, x[n][3] *= factor.y;
    }
}

INLINE void save_tail(const DeltaParams& p, const DeltaSpan* span) {
    const int pieces = conv_channels(p) / 8;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < 3 * pieces; i += gridDim.x * blockDim.x) {
        const uint4 values = load_named_row(p, span->tail[i / pieces], i % pieces * 8);
        store(p.saved_rows + (size_t(span->slot_out) * 3 * pieces + i) * 8, values);
    }
}

KERNEL(delta_scan, DeltaParams, 256, 1) {
    const DeltaSpan span = p.spans[blockIdx.y];
    const int slice = blockIdx.x * (blockDim.x / 32) + warp_index(), lane = lane_index(), t = lane % 4;
    const int head = slice / 8, column = slice % 8 * 16 + lane / 4 * 2, key_head = head / (p.value_heads / p.key_heads);
    const int chunks = divide_up(span.rows, CHUNK);

    const auto fetch = [&](int chunk) {
        if (chunk < chunks) {
            const size_t index = span.first_chunk + chunk;
            byte* const to = shared_memory() + chunk % 2 * STAGE_BYTES;
            const byte* const keys = p.key_records + (index * p.key_heads + key_head) * DELTA_KEY_RECORD_BYTES;
            const byte* const own = p.head_records + (index * p.value_heads + head) * DELTA_HEAD_RECORD_BYTES;
#pragma unroll 8
            for (int at = threadIdx.x * 16; at < DELTA_KEY_RECORD_BYTES; at += blockDim.x * 16)
                copy_async(to + at, keys + at);
            for (int at = threadIdx.x * 16; at < DELTA_HEAD_RECORD_BYTES; at += blockDim.x * 16) {
                copy_async(to + DELTA_KEY_RECORD_BYTES + at, own + at);
            }
        }
        commit_copies();
    };
    // A slot holds the registers as they lie: [slice, register / 4, lane, 4].
    const auto state_in = [&](int slot, int n) {
        return p.states + (((size_t(slot) * p.value_heads * 8 + slice) * (WIDTH / 8) + n) * 32 + lane) * 4;
    };

    await_previous_kernel();
    fetch(0);
    float state[WIDTH / 8][4];
#pragma unroll
    for (int n = 0; n < WIDTH / 8; n++) {
        const float4 s = span.slot_in == NO_SLOT ? float4{} : load<float4>(state_in(span.slot_in, n));
        state[n][0] = s.x, state[n][1] = s.y, state[n][2] = s.z, state[n][3] = s.w;
    }
    if (span.slot_out != NO_SLOT) save_tail(p, p.spans + blockIdx.y);

    for (int chunk = 0; chunk < chunks; chunk++) {
        uint32_t values[CHUNK / 4];
        const bf16* const from =
            p.values + (size_t(span.first_chunk + chunk) * p.value_heads + head) * CHUNK * WIDTH + column;
#pragma unroll
        for (int i = 0; i < CHUNK / 4; i++) values[i] = load<uint32_t>(from + (i / 2 * 8 + 2 * t + i % 2) * WIDTH);
        await_copies<0>();
        __syncthreads();
        fetch(chunk + 1);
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
        scale_rows(x, own + RECORD_SINCE_START);
        scale_rows(out, own + RECORD_SINCE_START);

#pragma unroll
        for (int i = 0; i < CHUNK / 4; i++) {
            x[i / 2][i % 2] = low_bf16(values[i]) - x[i / 2][i % 2];
            x[i / 2][i % 2 + 2] = high_bf16(values[i]) - x[i / 2][i % 2 + 2];
        }
        multiply_triangle(update, x, own + RECORD_T);
        multiply_triangle(out, update, own + RECORD_P);
#pragma unroll
        for (int i = 0; i < CHUNK / 4; i++) {
            const int row = chunk * CHUNK + i / 2 * 8 + 2 * t + i % 2;
            bf16* const to = p.mixed + (size_t(span.panel_row + row) * p.value_heads + head) * WIDTH + column;
            if (row < span.rows) store(to, pack_bf16(out[i / 2][i % 2], out[i / 2][i % 2 + 2]));
        }
        if (chunk + 1 == chunks && span.slot_out == NO_SLOT) return;

        scale_rows(update, own + RECORD_UNTIL_END);
        const float kept = load<float>(own + RECORD_SINCE_START + 4 * (CHUNK - 1));
#pragma unroll
        for (int i = 0; i < WIDTH / 2; i++) state[i / 4][i % 4] *= kept;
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

#pragma unroll
    for (int n = 0; n < WIDTH / 8; n++) {
        store(state_in(span.slot_out, n), float4{state[n][0], state[n][1], state[n][2], state[n][3]});
    }
}
