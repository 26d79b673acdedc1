// What both forms of gated attention share: the queries' way in, the walk over the keys, the softmax and the way out.
//
//   in   projected    [panel rows, query heads x (query 256, gate 256) | keys | values]  bf16
//        keys_values  [pages, keys | values]                                             bf16, from store_keys
//   out  mixed        [panel rows, query heads x 256]                                    bf16
//
// A block owns 128 queries that share a key head, 16 a warp. It meets the keys a tile at a time, counted from each
// segment's start: its own segment first, then each ancestor. Keys that a query must not see leave its sums
// unchanged, so its bits do not depend on its neighbours.
#pragma once

#include "common.cuh"

constexpr int HEAD = ATTENTION_HEAD;

INLINE int projected_stride(const AttentionParams& p) { return 2 * (p.query_heads + p.key_heads) * HEAD; }
INLINE int group_of(const AttentionParams& p) { return p.query_heads / p.key_heads; }

// Turns the pairs whose values lie four lanes apart. The fast sine is good only near zero, so whole turns come off
// first, with 2 pi in two parts.
INLINE float rotated(float x, int position, float frequency) {
    const float angle = position * frequency, turns = rintf(angle * 0.15915494f);
    const float rest = fmaf(turns, 1.7484555e-7f, fmaf(turns, -6.2831855f, angle));
    const float other = __shfl_xor_sync(ALL_LANES, x, 4);
    return fmaf(lane_index() % 8 < 4 ? -other : other, __sinf(rest), x * __cosf(rest));
}

// A warp's 16 queries, and their room in shared memory: four quarters of the head, each as swizzled rows of 128
// bytes. On the way in and out eight lanes move one query. Places past the span's end repeat its last query.
template <int QUARTERS_APART>
struct WarpQueries {
    const AttentionParams& p;
    const AttentionTile tile;
    byte* const room;

    INLINE int number(int place) const { return tile.first_query + threadIdx.x / 32 * 16 + place; }
    INLINE bool exists(int place) const { return number(place) < tile.rows * group_of(p); }
    INLINE int row(int place) const { return min(number(place) / group_of(p), tile.rows - 1); }
    INLINE int head(int place) const { return blockIdx.y * group_of(p) + number(place) % group_of(p); }
    INLINE byte* at(int place, int piece) const {
        return room + piece / 8 * QUARTERS_APART + swizzled<128>(place, piece % 8);
    }

    // The queries themselves, or with `part` 1 their gates.
    INLINE void fetch(uint4 (&pieces)[4][4], int part) const {
#pragma unroll
        for (int round = 0; round < 4; round++) {
            const int place = 4 * round + lane_index() / 8;
            const bf16* const from = p.projected + size_t(tile.panel_row + row(place)) * projected_stride(p) +
                                     (2 * head(place) + part) * HEAD + lane_index() % 8 * 8;
#pragma unroll
            for (int quarter = 0; quarter < 4; quarter++) pieces[round][quarter] = load<uint4>(from + 64 * quarter);
        }
    }

    // Leaves them in their room, normed and rotated.
    INLINE void prepare(int segment_position) const {
        static_assert(ATTENTION_ROTARY == 64);
        const int piece = lane_index() % 8;
        float weight[4][8], frequency[8];
#pragma unroll
        for (int quarter = 0; quarter < 4; quarter++) load_eight(p.norm + 64 * quarter + 8 * piece, weight[quarter]);
        load_eight(p.frequencies + piece % 4 * 8, frequency);
        await_previous_kernel();
        uint4 pieces[4][4];
        fetch(pieces, 0);
#pragma unroll
        for (int round = 0; round < 4; round++) {
            const int place = 4 * round + lane_index() / 8, position = segment_position + tile.offset + row(place);
            float x[4][8], squares = 0;
#pragma unroll
            for (int quarter = 0; quarter < 4; quarter++)
                unpack_eight(pieces[round][quarter], x[quarter]), squares += sum_of_squares(x[quarter]);
            const float scale = rsqrtf(sum_lanes<8>(squares) / HEAD + p.epsilon);
#pragma unroll
            for (int i = 0; i < 32; i++) x[i / 8][i % 8] *= scale * weight[i / 8][i % 8];
#pragma unroll
            for (int i = 0; i < 8; i++) x[0][i] = rotated(x[0][i], position, frequency[i]);
#pragma unroll
            for (int quarter = 0; quarter < 4; quarter++) store(at(place, 8 * quarter + piece), pack_eight(x[quarter]));
        }
        __syncwarp();
    }

    // Scales, gates and stores the sums, by way of the room.
    INLINE void finish(const float (&out)[HEAD / 8][4], float2 scale) const {
        const int lane = lane_index();
        uint4 gates[4][4];
        fetch(gates, 1);
#pragma unroll
        for (int i = 0; i < HEAD / 4; i++) {
            const int n = i / 2, half = i % 2;
            const float by = half ? scale.y : scale.x;
            store(at(lane / 4 + 8 * half, n) + lane % 4 * 4,
                  pack_bf16(out[n][2 * half] * by, out[n][2 * half + 1] * by));
        }
        __syncwarp();
#pragma unroll
        for (int round = 0; round < 4; round++) {
            const int place = 4 * round + lane / 8;
            bf16* const to = p.mixed + (size_t(tile.panel_row + row(place)) * p.query_heads + head(place)) * HEAD;
#pragma unroll
            for (int quarter = 0; quarter < 4; quarter++) {
                float x[8], gate[8];
                unpack_eight(load<uint4>(at(place, 8 * quarter + lane % 8)), x);
                unpack_eight(gates[round][quarter], gate);
#pragma unroll
                for (int i = 0; i < 8; i++) x[i] *= sigmoid(gate[i]);
                if (exists(place)) store(to + 64 * quarter + lane % 8 * 8, pack_eight(x));
            }
        }
    }
};

// Which of a tile's keys may be seen.
struct alignas(8) Visible {
    // From the tile's first key to the last of its segment that the block needs; zero after the last tile.
    int keys;
    // Under a causal mask, the first key's row of the segment; else so low that it hides nothing.
    int first_key;
};
constexpr int NOT_CAUSAL = -(1 << 30);

// Walks a block's tiles of keys.
template <int KEYS>
struct KeyCursor {
    int row, parent;
    Visible visible;

    INLINE KeyCursor(const AttentionParams& p, const AttentionTile& tile, const SegmentEntry& segment) {
        const int last_row = min((tile.first_query + ATTENTION_TILE_QUERIES - 1) / group_of(p), tile.rows - 1);
        row = segment.first_row + p.layer * segment.layer_rows, parent = segment.parent;
        visible.keys = segment.causal ? tile.offset + last_row + 1 : segment.rows;
        visible.first_key = segment.causal ? 0 : NOT_CAUSAL;
    }

    INLINE void advance(const AttentionParams& p) {
        row += KEYS, visible.keys = max(visible.keys - KEYS, 0), visible.first_key += KEYS;
        if (visible.keys == 0 && parent != NO_PARENT) {
            const SegmentEntry segment = p.segments[parent];
            row = segment.first_row + p.layer * segment.layer_rows, parent = segment.parent,
            visible.keys = segment.rows, visible.first_key = NOT_CAUSAL;
        }
    }
};

// The running softmax of a lane's two queries, in powers of two.
template <int KEYS>
struct Softmax {
    // Their rows of the segment.
    int own_row[2];
    float shift[2] = {-INFINITY, -INFINITY}, total[2] = {};

    // Turns scores into weights, and returns what the sums so far must shrink by. They seldom must, since the shift
    // follows the largest score only in leaps.
    INLINE float2 weigh(float (&score)[KEYS / 8][4], Visible visible) {
        constexpr float SCALE = LOG2_E / 16, LEAP = 8;
        float shrink[2];
        if (visible.keys < KEYS || visible.first_key + KEYS > own_row[0]) {
#pragma unroll
            for (int i = 0; i < KEYS / 2; i++) {
                const int seen = min(visible.keys, own_row[i / 2 % 2] + 1 - visible.first_key) - lane_index() % 4 * 2;
                if (i / 4 * 8 + i % 2 >= seen) score[i / 4][i % 4] = -INFINITY;
            }
        }
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float top = -INFINITY;
#pragma unroll
            for (int n = 0; n < KEYS / 8; n++) top = fmaxf(top, fmaxf(score[n][2 * half], score[n][2 * half + 1]));
            // Every query sees the first key of the first tile, so the shift is finite from there on.
            top = max_lanes<4>(top) * SCALE;
            top = top > shift[half] + LEAP ? top : shift[half];
            shrink[half] = fast_exp2(shift[half] - top);
            shift[half] = top;
            total[half] *= shrink[half];
#pragma unroll
            for (int i = 0; i < KEYS / 4; i++) {
                float& s = score[i / 2][2 * half + i % 2];
                s = fast_exp2(fmaf(s, SCALE, -top));
                total[half] += s;
            }
        }
        return {shrink[0], shrink[1]};
    }

    INLINE float2 inverse_total() const {
        return {fast_reciprocal(sum_lanes<4>(total[0])), fast_reciprocal(sum_lanes<4>(total[1]))};
    }
};

// Brings the sums so far to the latest weights' shift.
template <int TILES>
INLINE void shrink_sums(float (&out)[TILES][4], float2 shrink) {
    if (!__any_sync(ALL_LANES, shrink.x != 1 || shrink.y != 1)) return;
#pragma unroll
    for (int i = 0; i < 4 * TILES; i++) out[i / 4][i % 4] *= i / 2 % 2 ? shrink.y : shrink.x;
}
