// What both forms of gated attention share: the queries' way in, the walk over the keys and the way out.
// Both follow FlashAttention-2 (Dao, 2023): scores never leave the registers, and the softmax is online.
//
//   in   projected    [panel rows, query heads x (query 256, gate 256) | keys | values]  bf16
//        keys_values  [pages, keys | values]                                             bf16 or INT8, from store_keys
//   out  mixed        [panel rows, query heads x 256]                                    bf16
//
// A block owns 128 queries that share a key head, 16 a warp. It meets the keys a tile at a time, counted from each
// segment's start: its own segment first, then each ancestor. Keys that a query must not see leave its sums
// unchanged, so its bits do not depend on its neighbours.
//
// Far into a long segment the keys may be INT8 (int8_keys.cuh). A block meets all those in BF16 first, then rounds its
// queries to INT8 and goes through the segments again for the rest.
#pragma once

#include <portable/int8_keys.cuh>
#include <portable/softmax.cuh>

constexpr int HEAD = ATTENTION_HEAD;
constexpr float INVERSE_SQRT_HEAD = 1.0f / 16;
static_assert(HEAD == 256 && ATTENTION_ROTARY == 64, "a head is four quarters, of which the first rotates");

INLINE int projected_stride(const AttentionParams& p) { return 2 * (p.query_heads + p.key_heads) * HEAD; }
INLINE int group_of(const AttentionParams& p) { return p.query_heads / p.key_heads; }

// RoPE for the eight values that a lane holds of a head's first quarter. Their partners lie four lanes away.
struct Rotary {
    float frequency[8];

    INLINE static int first_pair() { return lane_index() % 4 * 8; }

    INLINE explicit Rotary(const AttentionParams& p) { load_eight(p.frequencies + first_pair(), frequency); }

    // The parts of a row's position, in the order in which the lane's pairs take them.
    INLINE static Position parts_for_lane(const Position& position) {
        const int first = first_pair() % 3;
        return {{position.parts[first], position.parts[(first + 1) % 3], position.parts[(first + 2) % 3]}};
    }

    INLINE float turned(float x, int i, const Position& for_lane) const {
        const float angle = reduced_angle(for_lane.parts[i % 3] * frequency[i]);
        const float partner = __shfl_xor_sync(ALL_LANES, x, 4);
        return fmaf(lane_index() % 8 < 4 ? -partner : partner, __sinf(angle), x * __cosf(angle));
    }
};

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

    // The softmax of the lane's two queries, before any key.
    template <int KEYS>
    INLINE Softmax<KEYS> softmax() const {
        return {{tile.offset + row(lane_index() / 4), tile.offset + row(lane_index() / 4 + 8)}};
    }

    // The queries themselves, or with `part` 1 their gates.
    INLINE void fetch(uint4 (&pieces)[4][4], int part) const {
#pragma unroll
        for (int round = 0; round < 4; round++) {
            const int place = 4 * round + lane_index() / 8;
            const bf16* const in_row = p.projected + size_t(tile.panel_row + row(place)) * projected_stride(p);
            const bf16* const from = in_row + (2 * head(place) + part) * HEAD + lane_index() % 8 * 8;
#pragma unroll
            for (int quarter = 0; quarter < 4; quarter++) pieces[round][quarter] = load<uint4>(from + 64 * quarter);
        }
    }

    // Leaves them in their room, normed and rotated.
    INLINE void prepare() const {
        const int piece = lane_index() % 8;
        const Rotary rotary(p);
        float weight[4][8];
        Position positions[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            load_eight(p.norm + 64 * i + 8 * piece, weight[i]);
            positions[i] = Rotary::parts_for_lane(p.positions[tile.pass_row + row(4 * i + lane_index() / 8)]);
        }
        await_previous_kernel();

        uint4 pieces[4][4];
        fetch(pieces, 0);
#pragma unroll
        for (int round = 0; round < 4; round++) {
            float x[4][8];
            float squares = 0;
#pragma unroll
            for (int quarter = 0; quarter < 4; quarter++) {
                unpack_eight(pieces[round][quarter], x[quarter]);
                squares += sum_of_squares(x[quarter]);
            }
            const float scale = rsqrtf(sum_lanes<8>(squares) / HEAD + p.epsilon);
#pragma unroll
            for (int i = 0; i < 32; i++) x[i / 8][i % 8] *= scale * weight[i / 8][i % 8];
#pragma unroll
            for (int i = 0; i < 8; i++) x[0][i] = rotary.turned(x[0][i], i, positions[round]);
            const int place = 4 * round + lane_index() / 8;
#pragma unroll
            for (int quarter = 0; quarter < 4; quarter++) store(at(place, 8 * quarter + piece), pack_eight(x[quarter]));
        }
        __syncwarp();
    }

    // Rounds those in the room to INT8, in its first two quarters. Returns the scales of the lane's two.
    INLINE float2 narrow() const {
        constexpr int SCALE_PIECE = INT8_KEY_SCALE_AT / 16;
        const int piece = lane_index() % 8;
#pragma unroll 1
        for (int place = lane_index() / 8; place < 16; place += 4) {
            float x[4][8];
            uint2 codes[4];
#pragma unroll
            for (int quarter = 0; quarter < 4; quarter++) {
                unpack_eight(load<uint4>(at(place, 8 * quarter + piece)), x[quarter]);
            }
            const float scale = round_to_int8<8>(x, codes);
#pragma unroll
            for (int quarter = 0; quarter < 4; quarter++) {
                store(at(place, 4 * quarter + piece / 2) + piece % 2 * 8, codes[quarter]);
            }
            if (piece == 0) store(at(place, SCALE_PIECE), scale * INVERSE_SQRT_HEAD);
        }
        __syncwarp();
        const int place = lane_index() / 4;
        return {load<float>(at(place, SCALE_PIECE)), load<float>(at(place + 8, SCALE_PIECE))};
    }

    // Scales, gates and stores the sums, by way of the room.
    INLINE void finish(const float (&out)[HEAD / 8][4], float2 scale) const {
        const int lane = lane_index();
        uint4 gates[4][4];
        fetch(gates, 1);
#pragma unroll
        for (int piece = 0; piece < HEAD / 8; piece++) {
            const float (&sums)[4] = out[piece];
            store(at(lane / 4, piece) + lane % 4 * 4, pack_bf16(sums[0] * scale.x, sums[1] * scale.x));
            store(at(lane / 4 + 8, piece) + lane % 4 * 4, pack_bf16(sums[2] * scale.y, sums[3] * scale.y));
        }
        __syncwarp();

#pragma unroll
        for (int round = 0; round < 4; round++) {
            const int place = 4 * round + lane / 8;
            bf16* const to = p.mixed + (size_t(tile.panel_row + row(place)) * p.query_heads + head(place)) * HEAD;
#pragma unroll
            for (int quarter = 0; quarter < 4; quarter++) {
                float x[8];
                float gate[8];
                unpack_eight(load<uint4>(at(place, 8 * quarter + lane % 8)), x);
                unpack_eight(gates[round][quarter], gate);
#pragma unroll
                for (int i = 0; i < 8; i++) x[i] *= sigmoid(gate[i]);
                if (exists(place)) store(to + 64 * quarter + lane % 8 * 8, pack_eight(x));
            }
        }
    }
};

INLINE bool meets_int8_keys(const AttentionParams& p) { return p.tiles[blockIdx.x].int8_keys.first_run != NO_RUN; }

// Walks a block's tiles of keys in one format, through its list of runs.
template <int KEYS, bool IS_INT8>
struct KeyCursor {
    // The quarters of a head that the keys' values fill, and the MMAs that make one score.
    static constexpr int QUARTERS = IS_INT8 ? 2 : 4;
    static constexpr int STEPS = 4 * QUARTERS;

    // The page of the tile's first key.
    int row;
    int next_run;
    Visible visible;

    INLINE static const KeyList& list(const AttentionParams& p) {
        return IS_INT8 ? p.tiles[blockIdx.x].int8_keys : p.tiles[blockIdx.x].bf16_keys;
    }

    INLINE explicit KeyCursor(const AttentionParams& p) { enter(p, list(p).first_run); }

    INLINE void enter(const AttentionParams& p, int index) {
        const AttentionTile& tile = p.tiles[blockIdx.x];
        const KeyRun run = p.runs[index];
        row = run.first_row + p.layer * run.layer_rows;
        next_run = run.next;
        visible = {run.rows, NOT_CAUSAL};
        if (index == list(p).causal_run) {
            const int last_row = min((tile.first_query + ATTENTION_TILE_QUERIES - 1) / group_of(p), tile.rows - 1);
            const int first_key = list(p).causal_first_key;
            visible = {min(run.rows, tile.offset + last_row + 1 - first_key), first_key};
        }
    }

    INLINE void advance(const AttentionParams& p) {
        row += KEYS;
        visible.keys = max(visible.keys - KEYS, 0);
        visible.first_key += KEYS;
        if (visible.keys == 0 && next_run != NO_RUN) enter(p, next_run);
    }
};
