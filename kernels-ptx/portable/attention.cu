// Stores a layer's keys and values, and the portable form of attention (attention.cuh).
//
// A warp keeps its queries and their sums in registers, and meets the keys 32 at a time. The two warps that share a
// tensor core come to the block's barrier at different points of the loop, so one multiplies while the other weighs.
#include <atoms/copy.cuh>
#include <atoms/mma.cuh>
#include <portable/attention.cuh>

// A stage is keys and then values, each in quarters of the head as the queries are. Padded rows would need fewer
// addresses, but are slower to copy into.
constexpr int KEYS = 32;
constexpr int QUARTER_BYTES = KEYS * 128;
constexpr int STAGES = 3;
constexpr int STAGE_BYTES = 8 * QUARTER_BYTES;
// Sixteen keys of one quarter, which one `ldmatrix` spans.
constexpr int SIXTEEN_BYTES = 16 * 128;
static_assert(STAGES * (STAGE_BYTES + sizeof(Visible)) == ATTENTION_SHARED_BYTES, "the host asks for this much");

// One warp owns one head of one row; its first eight lanes hold the values that rotate.
KERNEL(store_keys, AttentionParams, ITEM_WARPS * 32, 1) {
    const int item = blockIdx.x * ITEM_WARPS + warp_index();
    const int lane = lane_index();
    const int row = min(item / p.key_heads, p.rows - 1);
    const int column = item % p.key_heads * HEAD + 8 * lane;
    const int keys = p.key_heads * HEAD;
    const bf16* const from = p.projected + size_t(row) * projected_stride(p) + 2 * p.query_heads * HEAD + column;
    bf16* const to = p.keys_values + size_t(p.first_row + row) * 2 * keys + column;
    const Rotary rotary(p);
    const Position position = Rotary::parts_for_lane(p.positions[p.first_row + row]);
    float weight[8];
    load_eight(p.norm + 8 * lane, weight);
    await_previous_kernel();
    if (item >= p.rows * p.key_heads) return;

    float x[8];
    unpack_eight(load<uint4>(from), x);
    const uint4 values = load<uint4>(from + keys);
    const float scale = rsqrtf(sum_lanes<32>(sum_of_squares(x)) / HEAD + p.epsilon);
#pragma unroll
    for (int i = 0; i < 8; i++) {
        x[i] = x[i] * scale * weight[i];
        const float turned = rotary.turned(x[i], i, position);
        if (lane < ATTENTION_ROTARY / 8) x[i] = turned;
    }
    store(to, pack_eight(x));
    store(to + keys, values);
}

// It waits in shared memory, since the registers are full.
INLINE Visible& visible_in(int stage) {
    return *reinterpret_cast<Visible*>(shared_memory() + STAGES * STAGE_BYTES + 8 * stage);
}

INLINE void fetch_keys(const AttentionParams& p, KeyCursor<KEYS>& ahead, int stage) {
    if (threadIdx.x == 0) visible_in(stage) = ahead.visible;
    const int key = threadIdx.x / 8;
    const int piece = threadIdx.x % 8;
    const bool wanted = key < ahead.visible.keys;
    const bf16* const from =
        p.keys_values + (size_t(ahead.row + key) * 2 * p.key_heads + blockIdx.y) * HEAD + 8 * piece;
    byte* const to = shared_memory() + stage * STAGE_BYTES + swizzled<128>(key, piece);
    ahead.advance(p);
#pragma unroll
    for (int quarter = 0; quarter < 4; quarter++) {
        copy_async(to + QUARTER_BYTES * quarter, from + 64 * quarter, wanted);
        copy_async(to + STAGE_BYTES / 2 + QUARTER_BYTES * quarter, from + p.key_heads * HEAD + 64 * quarter, wanted);
    }
    commit_copies();
}

// The queries pass through the stages after the first.
INLINE WarpQueries<SIXTEEN_BYTES> warp_queries(const AttentionParams& p) {
    return {p, p.tiles[blockIdx.x], shared_memory() + STAGE_BYTES + threadIdx.x / 32 * 4 * SIXTEEN_BYTES};
}

KERNEL(attend, AttentionParams, ATTENTION_THREADS, 1) {
    const auto queries = warp_queries(p);
    const int lane = lane_index();
    const bool late = warp_index() >= 4;
    KeyCursor<KEYS> ahead(p);
    Softmax<KEYS> softmax = queries.softmax<KEYS>();

    queries.prepare();
    fetch_keys(p, ahead, 0);
    uint32_t q[HEAD / 16][4];
#pragma unroll
    for (int k = 0; k < HEAD / 16; k++) load_matrices(q[k], queries.at(lane % 16, 2 * k + lane / 16));

    // Returns once that stage is there, and the one after it is on its way.
    const auto await_stage = [&](int stage) {
        await_copies<0>();
        sync_threads(1, ATTENTION_THREADS);
        fetch_keys(p, ahead, stage == STAGES - 1 ? 0 : stage + 1);
    };
    await_stage(0);

    // Where the lane points among 16 keys and 16 values. The shuffle keeps the compiler from working it out at each
    // load.
    const int key_offset = swizzled<128>(lane % 8 + lane / 16 * 8, lane / 8 % 2);
    const uint32_t offsets = __shfl_sync(ALL_LANES, key_offset | swizzled<128>(lane % 16, lane / 16) << 16, lane);
    float out[HEAD / 8][4] = {};
    for (int stage = 0; visible_in(stage).keys > 0;) {
        // The scores of this stage's keys.
        const int keys = stage * STAGE_BYTES + (offsets & 0xFFFF);
        float score[KEYS / 8][4] = {};
#pragma unroll
        for (int k = 0; k < HEAD / 16; k++) {
#pragma unroll
            for (int n = 0; n < KEYS / 16; n++) {
                uint32_t b[4];
                load_matrices(b, shared_memory() + (keys ^ k % 4 * 32) + k / 4 * QUARTER_BYTES + n * SIXTEEN_BYTES);
                mma_bf16(score[2 * n], q[k], b[0], b[1]);
                mma_bf16(score[2 * n + 1], q[k], b[2], b[3]);
            }
        }
        const int now = stage;
        stage = stage == STAGES - 1 ? 0 : stage + 1;
        if (late) await_stage(stage);

        // Their weights, and the weighted sum of their values.
        shrink_sums(out, softmax.weigh(score, visible_in(now), INVERSE_SQRT_HEAD));
        const int values = now * STAGE_BYTES + STAGE_BYTES / 2 + (offsets >> 16);
#pragma unroll
        for (int k = 0; k < KEYS / 16; k++) {
            uint32_t a[4];
            uint32_t b[4];
            sums_to_operand(a, score[2 * k], score[2 * k + 1]);
#pragma unroll
            for (int n = 0; n < HEAD / 16; n++) {
                load_matrices_transposed(
                    b, shared_memory() + (values ^ n % 4 * 32) + n / 4 * QUARTER_BYTES + k * SIXTEEN_BYTES);
                mma_bf16(out[2 * n], a, b[0], b[1]);
                mma_bf16(out[2 * n + 1], a, b[2], b[3]);
            }
        }
        if (!late) await_stage(stage);
    }

    await_copies<0>();
    __syncthreads();
    // Made again, so that it took no registers meanwhile.
    warp_queries(p).finish(out, softmax.inverse_total());
}
