// What both forms of Gated DeltaNet's sequential part share. It carries the state through a span's chunks (delta.cuh).
//
//   in   the records and values of delta_prepare; slot_in
//   out  mixed  [rows, value heads x 128]  bf16, before the gated norm
//        slot_out: what the span's continuation or children start from
//
// Value columns are independent, so a warp owns a slice of 16 and keeps their state, transposed, in FP32 registers.
// Each product's result is then operand A of the next, and warps share only the records. MMA row g + 8h is
// value column 2g + h.
#pragma once

#include <portable/delta.cuh>

using ChunkSums = float[CHUNK / 8][4];
using State = float[WIDTH / 8][4];

// A lane's pair of columns in each of its rows of a chunk.
using ChunkValues = uint32_t[CHUNK / 4];
INLINE int row_of(int i) { return i / 2 * 8 + lane_index() % 4 * 2 + i % 2; }

// Where a slice finds a chunk's records, and the half of its head's values that holds it.
struct Records {
    const byte* keys;
    const byte* own;
    const byte* values;

    INLINE Records(const DeltaParams& p, int chunk, int slice) {
        const int head = slice / 8;
        const int key_head = head / (p.value_heads / p.key_heads);
        keys = p.key_records + (size_t(chunk) * p.key_heads + key_head) * DELTA_KEY_RECORD_BYTES;
        own = p.head_records + (size_t(chunk) * p.value_heads + head) * DELTA_HEAD_RECORD_BYTES;
        values = p.values + (size_t(chunk) * p.value_heads * 2 + slice / 4) * HALF_BYTES;
    }

    INLINE void advance(const DeltaParams& p) {
        keys += p.key_heads * DELTA_KEY_RECORD_BYTES;
        own += p.value_heads * DELTA_HEAD_RECORD_BYTES;
        values += p.value_heads * HEAD_BYTES;
    }
};

INLINE void load_values(ChunkValues& values, const byte* half, int slice) {
    const int g = lane_index() / 4;
#pragma unroll
    for (int i = 0; i < CHUNK / 4; i++)
        values[i] =
            load<uint32_t>(half + swizzled<128>(row_of(i % 2), slice % 4 * 2 + g / 4) + i / 2 * 1024 + g % 4 * 4);
}

// Multiplies each row of the chunk by its factor.
INLINE void scale_rows(ChunkSums& x, const byte* factors) {
#pragma unroll
    for (int n = 0; n < CHUNK / 8; n++) {
        const float2 factor = load<float2>(factors + 32 * n + lane_index() % 4 * 8);
        x[n][0] *= factor.x;
        x[n][1] *= factor.y;
        x[n][2] *= factor.x;
        x[n][3] *= factor.y;
    }
}

// From what the incoming state recalls for each key to what the values add to that.
INLINE void subtract_recalled(ChunkSums& x, const ChunkValues& values, const byte* record) {
#pragma unroll
    for (int n = 0; n < CHUNK / 8; n++) {
        const float2 factor = load<float2>(record + RECORD_SINCE_START + 32 * n + lane_index() % 4 * 8);
#pragma unroll
        for (int r = 0; r < 4; r++) {
            const uint32_t pair = values[2 * n + r % 2];
            x[n][r] = fmaf(-x[n][r], r % 2 ? factor.y : factor.x, r / 2 ? high_bf16(pair) : low_bf16(pair));
        }
    }
}

INLINE void decay_state(State& state, const byte* record) {
    const float kept = load<float>(record + RECORD_SINCE_START + 4 * (CHUNK - 1));
#pragma unroll
    for (int i = 0; i < WIDTH / 2; i++) state[i / 4][i % 4] *= kept;
}

INLINE void store_outputs(const DeltaParams& p, const ChunkSums& out, const byte* record, int slice) {
    const int panel_row = load<int>(record + RECORD_PLACE);
    const int rows = load<int>(record + RECORD_PLACE + 4);
    const uint32_t stride = p.value_heads * WIDTH * 2;
    byte* const to =
        reinterpret_cast<byte*>(p.mixed) + size_t(panel_row + row_of(0)) * stride + 32 * slice + lane_index() / 4 * 4;
    const auto store_row = [&](int i) {
        store(to + uint64_t(i / 2 * 8 + i % 2) * stride, pack_bf16(out[i / 2][i % 2], out[i / 2][i % 2 + 2]));
    };
    // Whole chunks need no branch for each row.
    if (rows == CHUNK) {
#pragma unroll
        for (int i = 0; i < CHUNK / 4; i++) store_row(i);
    } else {
#pragma unroll
        for (int i = 0; i < CHUNK / 4; i++) {
            if (row_of(i) < rows) store_row(i);
        }
    }
}

// A slot holds the registers as they lie: [slice, register / 4, lane, 4].
INLINE float* state_in(const DeltaParams& p, int slot, int slice) {
    return slot_state(p, slot) + slice * 16 * WIDTH + 4 * lane_index();
}

INLINE void load_state(const DeltaParams& p, State& state, int slot, int slice) {
#pragma unroll
    for (int n = 0; n < WIDTH / 8; n++) {
        const float4 s = slot == NO_SLOT ? float4{} : load<float4>(state_in(p, slot, slice) + 128 * n);
        state[n][0] = s.x;
        state[n][1] = s.y;
        state[n][2] = s.z;
        state[n][3] = s.w;
    }
}

// The state, and the slice's share of the rows that the convolution will reach back to.
INLINE void save_state(const DeltaParams& p, const State& state, const DeltaSpan* span, int slice) {
    const int slot = span->slot_out;
    const int pieces = conv_channels(p) / 8;
    if (slot == NO_SLOT) return;
#pragma unroll
    for (int n = 0; n < WIDTH / 8; n++)
        store(state_in(p, slot, slice) + 128 * n, float4{state[n][0], state[n][1], state[n][2], state[n][3]});
    for (int i = 32 * slice + lane_index(); i < 3 * pieces; i += 256 * p.value_heads) {
        const uint4 values = load_named_row(p, span->tail[i / pieces], i % pieces * 8);
        store(slot_rows(p, slot) + 8 * i, values);
    }
}
