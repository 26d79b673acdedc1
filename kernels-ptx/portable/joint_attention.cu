// The joint head's attention: few queries, many keys, no mask.
//
//   in   queries      [rows, query_stride]       bf16, heads of 64
//        keys_values  [keys, key_stride]         bf16, a row's keys and then its values
//   out  mixed        [rows, 64 grid.y]          f32
//
// A request's keys are cut every `split_keys` from its first, so that long ones fill the card and the bits depend on
// nothing else in the pass. `joint_attend` leaves each cut's unscaled result, and `joint_merge` adds those in order.
#include <atoms/copy.cuh>
#include <atoms/mma.cuh>
#include <portable/common.cuh>

constexpr int KEYS = 64;
constexpr int STAGES = 3;
constexpr int HALF_BYTES = KEYS * JOINT_HEAD * 2;
static_assert(JOINT_ATTENTION_SHARED_BYTES == STAGES * 2 * HALF_BYTES, "the host asks for this much");
static_assert(JOINT_HEAD == 64 && JOINT_ATTENTION_THREADS == 2 * JOINT_TILE_QUERIES,
              "a row is one swizzle, and a warp has 16 queries");
constexpr float SCORE_SCALE = LOG2_E / 8;

// Which of the partial results belongs to a query in this block's head.
INLINE int partial_index(const JointAttentionParams& p, int split, int query) {
    return (split * p.rows + query) * gridDim.y + blockIdx.y;
}

// A block owns one head of a tile's queries, 16 to a warp, and one cut of their keys.
KERNEL(joint_attend, JointAttentionParams, JOINT_ATTENTION_THREADS, 2) {
    await_previous_kernel();
    const int warp = warp_index();
    const int lane = lane_index();
    const int g = lane / 4;
    const int t = lane % 4;
    const int split = blockIdx.x % p.splits;
    const JointTile tile = p.tiles[blockIdx.x / p.splits];
    const int keys = min(tile.keys.count - split * p.split_keys, p.split_keys);
    if (keys <= 0) return;
    const bf16* const first_key =
        p.keys_values + size_t(tile.keys.first + split * p.split_keys) * p.key_stride + blockIdx.y * JOINT_HEAD;

    // Rows past the last key are zeros.
    const auto fetch = [&](int stage) {
        if (stage * KEYS < keys) {
#pragma unroll
            for (int round = 0; round < KEYS; round += JOINT_ATTENTION_THREADS / 8) {
                const int row = round + threadIdx.x / 8;
                const int piece = threadIdx.x % 8;
                const int key = stage * KEYS + row;
                const bf16* const from = first_key + size_t(min(key, keys - 1)) * p.key_stride + piece * 8;
                byte* const to = shared_memory() + stage % STAGES * 2 * HALF_BYTES + swizzled<128>(row, piece);
                copy_async(to, from, key < keys);
                copy_async(to + HALF_BYTES, from + gridDim.y * JOINT_HEAD, key < keys);
            }
        }
        commit_copies();
    };
    for (int stage = 0; stage < STAGES - 1; stage++) fetch(stage);

    uint32_t q[4][4];
#pragma unroll
    for (int i = 0; i < 16; i++) {
        const int query = tile.queries.first + min(16 * warp + g + i % 2 * 8, tile.queries.count - 1);
        const int column = blockIdx.y * JOINT_HEAD + i / 2 * 8 + 2 * t;
        q[i / 4][i % 4] = load<uint32_t>(p.queries + query * p.query_stride + column);
    }

    float mixed[8][4] = {};
    float largest[2] = {-INFINITY, -INFINITY};
    float total[2] = {};
#pragma unroll 1
    for (int stage = 0; stage * KEYS < keys; stage++) {
        await_copies<STAGES - 2>();
        __syncthreads();
        fetch(stage + STAGES - 1);
        if (16 * warp >= tile.queries.count) continue;

        const byte* const from = shared_memory() + stage % STAGES * 2 * HALF_BYTES;
        float scores[8][4] = {};
        uint32_t b[4];
#pragma unroll
        for (int i = 0; i < 16; i++) {
            const int n = i % 8;
            const int half = i / 8;
            load_matrices(b, from + swizzled<128>(8 * n + lane % 8, 4 * half + lane / 8));
            mma_bf16(scores[n], q[2 * half], b[0], b[1]);
            mma_bf16(scores[n], q[2 * half + 1], b[2], b[3]);
        }

#pragma unroll
        for (int h = 0; h < 2; h++) {
            float top = largest[h];
#pragma unroll
            for (int i = 0; i < 16; i++) {
                float& score = scores[i / 2][2 * h + i % 2];
                score = stage * KEYS + i / 2 * 8 + 2 * t + i % 2 < keys ? score * SCORE_SCALE : -INFINITY;
                top = fmaxf(top, score);
            }
            top = max_lanes<4>(top);
            const float shrink = fast_exp2(largest[h] - top);
            largest[h] = top;
            total[h] *= shrink;
#pragma unroll
            for (int i = 0; i < 16; i++) {
                float& score = scores[i / 2][2 * h + i % 2];
                score = fast_exp2(score - top);
                total[h] += score;
                mixed[i / 2][2 * h + i % 2] *= shrink;
            }
        }

#pragma unroll
        for (int k = 0; k < 4; k++) {
            uint32_t weights[4];
            sums_to_operand(weights, scores[2 * k], scores[2 * k + 1]);
#pragma unroll
            for (int n = 0; n < 8; n += 2) {
                load_matrices_transposed(b, from + HALF_BYTES + swizzled<128>(16 * k + lane % 16, n + lane / 16));
                mma_bf16(mixed[n], weights, b[0], b[1]);
                mma_bf16(mixed[n + 1], weights, b[2], b[3]);
            }
        }
    }

#pragma unroll
    for (int h = 0; h < 2; h++) {
        const int query = 16 * warp + g + 8 * h;
        const int at = partial_index(p, split, tile.queries.first + query);
        const float2 scales = {largest[h], sum_lanes<4>(total[h])};
        if (query >= tile.queries.count) continue;
        if (t == 0) store(p.partial_scales + 2 * at, scales);
#pragma unroll
        for (int n = 0; n < 8; n++) {
            store(p.partials + size_t(at) * JOINT_HEAD + 8 * n + 2 * t, float2{mixed[n][2 * h], mixed[n][2 * h + 1]});
        }
    }
}

// A block owns one head of a tile's queries. The weights add up to one, so the values' bias can join here.
KERNEL(joint_merge, JointAttentionParams, ITEM_WARPS * 32, 1) {
    await_previous_kernel();
    const JointTile tile = p.tiles[blockIdx.x];
    const int splits = divide_up(tile.keys.count, p.split_keys);
    const int inside = 2 * lane_index();
    const int column = blockIdx.y * JOINT_HEAD + inside;
    const int end = tile.queries.first + tile.queries.count;
    const float2 bias = p.value_bias ? load<float2>(p.value_bias + column) : float2{0, 0};
    for (int query = tile.queries.first + warp_index(); query < end; query += ITEM_WARPS) {
        float top = -INFINITY;
        float total = 0;
        for (int split = lane_index(); split < splits; split += 32) {
            top = fmaxf(top, p.partial_scales[2 * partial_index(p, split, query)]);
        }
        top = max_lanes<32>(top);
        float2 sum = {0, 0};
#pragma unroll 4
        for (int split = 0; split < splits; split++) {
            const int at = partial_index(p, split, query);
            const float2 scales = load<float2>(p.partial_scales + 2 * at);
            const float2 part = load<float2>(p.partials + size_t(at) * JOINT_HEAD + inside);
            const float weight = fast_exp2(scales.x - top);
            total += weight * scales.y;
            sum.x += weight * part.x;
            sum.y += weight * part.y;
        }
        const float inverse = fast_reciprocal(total);
        store(p.mixed + query * gridDim.y * JOINT_HEAD + column,
              float2{sum.x * inverse + bias.x, sum.y * inverse + bias.y});
    }
}
