// Gated attention over segments, with the head norms and RoPE fused in.
//
//   in   projected    [panel rows, query heads x (query 256, gate 256) | keys | values]  bf16
//   out  keys_values  [pass rows, keys | values]                                         bf16, from store_keys
//        mixed        [panel rows, query heads x 256]                                    bf16, from attend
//
// A block of `attend` owns 128 queries that share a key head, 16 a warp, and keeps them and their sums in
// registers. It meets the keys 32 at a time, counted from each segment's start: its own segment first, then
// each ancestor. Keys that a query must not see leave its sums unchanged, so its bits do not depend on its neighbours.
#include <atoms/copy.cuh>
#include <atoms/mma.cuh>

#include "common.cuh"

// Rows are padded, not swizzled, so that eight never share a bank and one register addresses them all.
constexpr int HEAD = ATTENTION_HEAD, ROW_BYTES = 2 * HEAD + 16, KEYS = 32, STAGES = 3,
              STAGE_BYTES = 2 * KEYS * ROW_BYTES;
static_assert(STAGES * STAGE_BYTES == ATTENTION_SHARED_BYTES && ATTENTION_SHARED_BYTES <= PORTABLE_SHARED_LIMIT);

INLINE int projected_stride(const AttentionParams& p) { return 2 * (p.query_heads + p.key_heads) * HEAD; }

// The fast sine is good only near zero, so whole turns come off first, with 2 pi in two parts.
INLINE float2 cosine_and_sine(int position, float frequency) {
    const float angle = position * frequency, turns = rintf(angle * 0.15915494f);
    const float rest = fmaf(turns, 1.7484555e-7f, fmaf(turns, -6.2831855f, angle));
    return {__cosf(rest), __sinf(rest)};
}

// One warp owns one head of one row; lanes 0-3 hold the first values of the rotating pairs, lanes 4-7 the second.
KERNEL(store_keys, AttentionParams, ITEM_WARPS * 32, 1) {
    await_previous_kernel();
    const int item = blockIdx.x * ITEM_WARPS + warp_index(), lane = lane_index();
    const int row = item / p.key_heads, column = item % p.key_heads * HEAD + 8 * lane, keys = p.key_heads * HEAD;
    if (row >= p.rows) return;
    const bf16* const from = p.projected + size_t(row) * projected_stride(p) + 2 * p.query_heads * HEAD + column;
    bf16* const to = p.keys_values + size_t(p.first_row + row) * 2 * keys + column;

    float x[8], weight[8], frequency[8];
    unpack_eight(load<uint4>(from), x);
    const uint4 values = load<uint4>(from + keys);
    load_eight(p.norm + 8 * lane, weight);
    load_eight(p.frequencies + lane % 4 * 8, frequency);
    const int position = p.positions[p.first_row + row];
    const float scale = rsqrtf(sum_lanes<32>(sum_of_squares(x)) / HEAD + p.epsilon);
#pragma unroll
    for (int i = 0; i < 8; i++) {
        x[i] = x[i] * scale * weight[i];
        const float other = __shfl_xor_sync(ALL_LANES, x[i], 4);
        const float2 turn = cosine_and_sine(position, frequency[i]);
        if (lane < ATTENTION_ROTARY / 8) x[i] = fmaf(lane < 4 ? -other : other, turn.y, x[i] * turn.x);
    }
    store(to, pack_eight(x));
    store(to + keys, values);
}

// Which of a stage's keys may be seen. It waits in the first row's padding, since the registers are full.
struct alignas(8) Visible {
    // From the stage's first key to the last of its segment that the block needs; zero after the last stage.
    int keys;
    // Under a causal mask, the first key's row of the segment; else so low that it hides nothing.
    int first_key;

    INLINE static Visible& of(int stage) {
        return *reinterpret_cast<Visible*>(shared_memory() + stage * STAGE_BYTES + 2 * HEAD);
    }
};
constexpr int NOT_CAUSAL = -(1 << 30);

// Walks a block's tiles of keys.
struct KeyCursor {
    int row, parent;
    Visible visible;

    INLINE void advance(const SegmentEntry* segments) {
        row += KEYS, visible.keys = max(visible.keys - KEYS, 0), visible.first_key += KEYS;
        if (visible.keys == 0 && parent != NO_PARENT) {
            const SegmentEntry segment = segments[parent];
            row = segment.first_row, parent = segment.parent, visible.keys = segment.rows,
            visible.first_key = NOT_CAUSAL;
        }
    }
};

// One of a lane's two queries, normed and rotated, into its half of operand A.
INLINE void load_query(const AttentionParams& p, uint32_t (&q)[HEAD / 16][4], int half, const bf16* from,
                       int position) {
    const int t = lane_index() % 4;
    float2 x[HEAD / 8];
    float squares = 0;
#pragma unroll
    for (int n = 0; n < HEAD / 8; n++) {
        const uint32_t pair = load<uint32_t>(from + 8 * n + 2 * t);
        x[n] = {low_bf16(pair), high_bf16(pair)};
        squares = fmaf(x[n].x, x[n].x, fmaf(x[n].y, x[n].y, squares));
    }
    const float scale = rsqrtf(sum_lanes<4>(squares) / HEAD + p.epsilon);
#pragma unroll
    for (int n = 0; n < HEAD / 8; n++) {
        const float2 weight = load<float2>(p.norm + 8 * n + 2 * t);
        x[n] = {x[n].x * scale * weight.x, x[n].y * scale * weight.y};
    }
    constexpr int APART = ATTENTION_ROTARY / 16;
#pragma unroll
    for (int n = 0; n < APART; n++) {
        const float2 frequency = load<float2>(p.frequencies + 8 * n + 2 * t), a = x[n], b = x[n + APART];
        const float2 even = cosine_and_sine(position, frequency.x), odd = cosine_and_sine(position, frequency.y);
        x[n] = {fmaf(-b.x, even.y, a.x * even.x), fmaf(-b.y, odd.y, a.y * odd.x)};
        x[n + APART] = {fmaf(a.x, even.y, b.x * even.x), fmaf(a.y, odd.y, b.y * odd.x)};
    }
#pragma unroll
    for (int n = 0; n < HEAD / 8; n++) q[n / 2][n % 2 * 2 + half] = pack_bf16(x[n].x, x[n].y);
}

KERNEL(attend, AttentionParams, ATTENTION_THREADS, 1) {
    const AttentionTile tile = p.tiles[blockIdx.x];
    const SegmentEntry segment = p.segments[tile.segment];
    const int warp = warp_index(), lane = lane_index(), t = lane % 4;
    const int group = p.query_heads / p.key_heads, last_query = tile.rows * group - 1;
    const int last_row = tile.offset + min(tile.first_query + ATTENTION_TILE_QUERIES - 1, last_query) / group;
    KeyCursor ahead = {segment.first_row, segment.parent, {segment.rows, NOT_CAUSAL}};
    if (segment.causal) ahead.visible.keys = last_row + 1, ahead.visible.first_key = 0;

    const auto fetch = [&](int stage) {
        if (threadIdx.x == 0) Visible::of(stage) = ahead.visible;
        if (ahead.visible.keys > 0) {
#pragma unroll
            for (int round = 0; round < KEYS; round += ATTENTION_THREADS / 32) {
                const int key = round + warp;
                const bool wanted = key < ahead.visible.keys;
                const size_t row = ahead.row + (wanted ? key : 0);
                const bf16* const from = p.keys_values + (row * 2 * p.key_heads + blockIdx.y) * HEAD + 8 * lane;
                byte* const to = shared_memory() + stage * STAGE_BYTES + key * ROW_BYTES + 16 * lane;
                copy_async(to, from, wanted);
                copy_async(to + STAGE_BYTES / 2, from + p.key_heads * HEAD, wanted);
            }
            ahead.advance(p.segments);
        }
        commit_copies();
    };

    await_previous_kernel();
    for (int stage = 0; stage < STAGES - 1; stage++) fetch(stage);

    // Lanes past the span's end repeat its last query and store nothing.
    const int first_query = tile.first_query + 16 * warp;
    uint32_t q[HEAD / 16][4];
    int own_row[2];
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const int query = min(first_query + lane / 4 + 8 * half, last_query), head = blockIdx.y * group + query % group;
        const bf16* const from =
            p.projected + size_t(tile.panel_row + query / group) * projected_stride(p) + 2 * head * HEAD;
        own_row[half] = tile.offset + query / group;
        load_query(p, q, half, from, segment.position + own_row[half]);
    }

    constexpr float SCALE = LOG2_E / 16;
    float out[HEAD / 8][4] = {}, largest[2] = {-INFINITY, -INFINITY}, total[2] = {};
    for (int stage = 0;; stage = stage == STAGES - 1 ? 0 : stage + 1) {
        await_copies<STAGES - 2>();
        __syncthreads();
        if (Visible::of(stage).keys == 0) break;
        fetch(stage == 0 ? STAGES - 1 : stage - 1);
        if (first_query > last_query) continue;
        const byte* const keys = shared_memory() + stage * STAGE_BYTES;

        float score[KEYS / 8][4] = {};
#pragma unroll
        for (int k = 0; k < HEAD / 16; k++) {
#pragma unroll
            for (int n = 0; n < KEYS / 16; n++) {
                uint32_t b[4];
                load_matrices(b, keys + (16 * n + lane % 8 + lane / 16 * 8) * ROW_BYTES + 32 * k + lane / 8 % 2 * 16);
                mma_bf16(score[2 * n], q[k], b[0], b[1]);
                mma_bf16(score[2 * n + 1], q[k], b[2], b[3]);
            }
        }

        float shrink[2];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int visible = min(Visible::of(stage).keys, own_row[half] + 1 - Visible::of(stage).first_key) - 2 * t;
            float top = -INFINITY;
#pragma unroll
            for (int i = 0; i < KEYS / 4; i++) {
                float& s = score[i / 2][2 * half + i % 2];
                if (i / 2 * 8 + i % 2 >= visible) s = -INFINITY;
                top = fmaxf(top, s);
            }
            // Every query sees the first key of the first tile, so this is finite.
            top = fmaxf(largest[half], max_lanes<4>(top) * SCALE);
            shrink[half] = fast_exp2(largest[half] - top);
            largest[half] = top;
            total[half] *= shrink[half];
#pragma unroll
            for (int i = 0; i < KEYS / 4; i++) {
                float& s = score[i / 2][2 * half + i % 2];
                s = fast_exp2(fmaf(s, SCALE, -top));
                total[half] += s;
            }
        }
        if (__any_sync(ALL_LANES, shrink[0] != 1 || shrink[1] != 1)) {
#pragma unroll
            for (int i = 0; i < HEAD / 2; i++) out[i / 4][i % 4] *= shrink[i / 2 % 2];
        }

#pragma unroll
        for (int k = 0; k < KEYS / 16; k++) {
            uint32_t a[4], b[4];
            sums_to_operand(a, score[2 * k], score[2 * k + 1]);
#pragma unroll
            for (int n = 0; n < HEAD / 16; n++) {
                load_matrices_transposed(b, keys + (KEYS + 16 * k + lane % 16) * ROW_BYTES + 32 * n + lane / 16 * 16);
                mma_bf16(out[2 * n], a, b[0], b[1]);
                mma_bf16(out[2 * n + 1], a, b[2], b[3]);
            }
        }
    }

    // Read again, so that it took no registers meanwhile.
    const AttentionTile again = p.tiles[blockIdx.x];
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const float scale = 1 / sum_lanes<4>(total[half]);
        const int query = again.first_query + 16 * warp + lane / 4 + 8 * half, row = own_row[half] - again.offset;
        if (query >= again.rows * group) continue;
        const int head = blockIdx.y * group + query - row * group;
        const bf16* const gates =
            p.projected + size_t(again.panel_row + row) * projected_stride(p) + (2 * head + 1) * HEAD;
        uint32_t gate[HEAD / 8];
#pragma unroll
        for (int n = 0; n < HEAD / 8; n++) gate[n] = load<uint32_t>(gates + 8 * n + 2 * t);
        bf16* const to = p.mixed + (size_t(again.panel_row + row) * p.query_heads + head) * HEAD + 2 * t;
#pragma unroll
        for (int n = 0; n < HEAD / 8; n++) {
            store(to + 8 * n, pack_bf16(out[n][2 * half] * scale * sigmoid(low_bf16(gate[n])),
                                        out[n][2 * half + 1] * scale * sigmoid(high_bf16(gate[n]))));
        }
    }
}
