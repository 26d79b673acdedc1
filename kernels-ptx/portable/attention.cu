// Stores a layer's keys and values, and the portable form of attention (attention.cuh).
//
// A warp keeps its queries and their sums in registers, and meets the keys 32 at a time. The two warps that share a
// tensor core come to the block's barrier at different points of the loop, so one multiplies while the other weighs.
#include <atoms/copy.cuh>
#include <atoms/mma.cuh>
#include <portable/attention.cuh>

// A stage is keys and then values, each in quarters of the head as the queries are. Padded rows would need fewer
// addresses, but are slower to copy into. INT8 keys fill two quarters, and their scales start the third.
constexpr int KEYS = 32;
constexpr int QUARTER_BYTES = KEYS * 128;
constexpr int KEY_SCALES_AT = 2 * QUARTER_BYTES;
constexpr int STAGES = 3;
constexpr int STAGE_BYTES = 8 * QUARTER_BYTES;
// Sixteen keys of one quarter, which one `ldmatrix` spans.
constexpr int SIXTEEN_BYTES = 16 * 128;
static_assert(STAGES * (STAGE_BYTES + sizeof(Visible)) == ATTENTION_SHARED_BYTES, "the host asks for this much");

// Ampere and Ada compute only in `exact`, and have no register to spare for a loop that they never run.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
constexpr bool MAY_HAVE_INT8_KEYS = false;
#else
constexpr bool MAY_HAVE_INT8_KEYS = true;
#endif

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
    const bool is_int8 = p.has_int8_keys[p.first_row + row];
    float weight[8];
    load_eight(p.norm + 8 * lane, weight);
    await_previous_kernel();
    if (item >= p.rows * p.key_heads) return;

    float key[1][8];
    float (&x)[8] = key[0];
    unpack_eight(load<uint4>(from), x);
    const uint4 values = load<uint4>(from + keys);
    const float scale = rsqrtf(sum_lanes<32>(sum_of_squares(x)) / HEAD + p.epsilon);
#pragma unroll
    for (int i = 0; i < 8; i++) {
        x[i] = x[i] * scale * weight[i];
        const float turned = rotary.turned(x[i], i, position);
        if (lane < ATTENTION_ROTARY / 8) x[i] = turned;
    }
    store(to + keys, values);
    if (!is_int8) return store(to, pack_eight(x));

    uint2 codes[1];
    const float key_scale = round_to_int8<32>(key, codes);
    byte* const head = reinterpret_cast<byte*>(to - 8 * lane);
    store(head + 8 * lane, codes[0]);
    // The scale is followed by zeros, to fill a sector.
    if (lane < 8) store(head + INT8_KEY_SCALE_AT + 4 * lane, lane == 0 ? key_scale : 0);
}

// It waits in shared memory, since the registers are full.
INLINE Visible& visible_in(int stage) {
    return *reinterpret_cast<Visible*>(shared_memory() + STAGES * STAGE_BYTES + 8 * stage);
}

template <bool IS_INT8>
INLINE void fetch_keys(const AttentionParams& p, KeyCursor<KEYS, IS_INT8>& ahead, int stage) {
    if (threadIdx.x == 0) visible_in(stage) = ahead.visible;
    const int key = threadIdx.x / 8;
    const int piece = threadIdx.x % 8;
    const bool wanted = key < ahead.visible.keys;
    const bf16* const from =
        p.keys_values + (size_t(ahead.row + key) * 2 * p.key_heads + blockIdx.y) * HEAD + 8 * piece;
    byte* const first = shared_memory() + stage * STAGE_BYTES;
    byte* const to = first + swizzled<128>(key, piece);
    ahead.advance(p);
#pragma unroll
    for (int quarter = 0; quarter < 4; quarter++) {
        if (quarter < ahead.QUARTERS) copy_async(to + QUARTER_BYTES * quarter, from + 64 * quarter, wanted);
        copy_async(to + STAGE_BYTES / 2 + QUARTER_BYTES * quarter, from + p.key_heads * HEAD + 64 * quarter, wanted);
    }
    if (IS_INT8 && piece == 0) {
        copy_async(first + KEY_SCALES_AT + key * KEY_SCALE_STRIDE, from + INT8_KEY_SCALE_AT / sizeof(bf16), wanted);
    }
    commit_copies();
}

// The queries pass through the stages after the first.
INLINE WarpQueries<SIXTEEN_BYTES> warp_queries(const AttentionParams& p) {
    return {p, p.tiles[blockIdx.x], shared_memory() + STAGE_BYTES + warp_index() * 4 * SIXTEEN_BYTES};
}

// The queries against a stage's keys, among which the lane points at `keys`.
template <int STEPS, typename Sum>
INLINE void multiply_keys(Sum (&sums)[KEYS / 8][4], const uint32_t (&q)[STEPS][4], int keys) {
#pragma unroll
    for (int k = 0; k < STEPS; k++) {
#pragma unroll
        for (int n = 0; n < KEYS / 16; n++) {
            uint32_t b[4];
            load_matrices(b, shared_memory() + (keys ^ k % 4 * 32) + k / 4 * QUARTER_BYTES + n * SIXTEEN_BYTES);
            if constexpr (STEPS == HEAD / 16) {
                mma_bf16(sums[2 * n], q[k], b[0], b[1]);
                mma_bf16(sums[2 * n + 1], q[k], b[2], b[3]);
            } else {
                mma_int8(sums[2 * n], q[k], b[0], b[1]);
                mma_int8(sums[2 * n + 1], q[k], b[2], b[3]);
            }
        }
    }
}

// Adds a stage's values, among which the lane points at `values`.
INLINE void add_values(float (&out)[HEAD / 8][4], const float (&weights)[KEYS / 8][4], int values) {
#pragma unroll
    for (int k = 0; k < KEYS / 16; k++) {
        uint32_t a[4];
        uint32_t b[4];
        sums_to_operand(a, weights[2 * k], weights[2 * k + 1]);
#pragma unroll
        for (int n = 0; n < HEAD / 16; n++) {
            load_matrices_transposed(
                b, shared_memory() + (values ^ n % 4 * 32) + n / 4 * QUARTER_BYTES + k * SIXTEEN_BYTES);
            mma_bf16(out[2 * n], a, b[0], b[1]);
            mma_bf16(out[2 * n + 1], a, b[2], b[3]);
        }
    }
}

// Takes the queries from their room into `q`, and meets all the keys of one format. All the stages are then free.
template <bool IS_INT8, int STEPS>
INLINE void meet_keys(const AttentionParams& p, KeyCursor<KEYS, IS_INT8> ahead, uint32_t (&q)[STEPS][4],
                      float2 query_scales, Softmax<KEYS>& softmax, float (&out)[HEAD / 8][4]) {
    const int lane = lane_index();
    const bool late = warp_index() >= 4;
    fetch_keys(p, ahead, 0);
#pragma unroll
    for (int k = 0; k < STEPS; k++) load_matrices(q[k], warp_queries(p).at(lane % 16, 2 * k + lane / 16));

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
    for (int stage = 0; visible_in(stage).keys > 0;) {
        const int now = stage;
        const int keys = now * STAGE_BYTES + (offsets & 0xFFFF);
        float score[KEYS / 8][4] = {};
        if constexpr (IS_INT8) {
            int sums[KEYS / 8][4] = {};
            multiply_keys(sums, q, keys);
            scale_by_keys(score, sums, shared_memory() + now * STAGE_BYTES + KEY_SCALES_AT);
        } else {
            multiply_keys(score, q, keys);
        }
        stage = stage == STAGES - 1 ? 0 : stage + 1;
        if (late) await_stage(stage);

        shrink_sums(out, softmax.weigh(score, visible_in(now), query_scales));
        add_values(out, score, now * STAGE_BYTES + STAGE_BYTES / 2 + (offsets >> 16));
        if (!late) await_stage(stage);
    }
    await_copies<0>();
    __syncthreads();
}

// Puts the queries back into their room, from the registers that the MMAs read.
INLINE void return_queries(const WarpQueries<SIXTEEN_BYTES>& queries, const uint32_t (&q)[HEAD / 16][4]) {
    const int lane = lane_index();
#pragma unroll
    for (int k = 0; k < HEAD / 16; k++) {
#pragma unroll
        for (int r = 0; r < 4; r++) store(queries.at(r % 2 * 8 + lane / 4, 2 * k + r / 2) + lane % 4 * 4, q[k][r]);
    }
    __syncwarp();
}

// `warp_queries` is made anew for each use, so that it takes no registers in between.
KERNEL(attend, AttentionParams, ATTENTION_THREADS, 1) {
    const KeyCursor<KEYS, false> bf16_keys(p);
    Softmax<KEYS> softmax = warp_queries(p).softmax<KEYS>();
    warp_queries(p).prepare();

    uint32_t q[bf16_keys.STEPS][4];
    float out[HEAD / 8][4] = {};
    meet_keys(p, bf16_keys, q, {INVERSE_SQRT_HEAD, INVERSE_SQRT_HEAD}, softmax, out);
    if (MAY_HAVE_INT8_KEYS && meets_int8_keys(p)) {
        return_queries(warp_queries(p), q);
        const float2 query_scales = warp_queries(p).narrow();
        const KeyCursor<KEYS, true> int8_keys(p);
        uint32_t codes[int8_keys.STEPS][4];
        meet_keys(p, int8_keys, codes, query_scales, softmax, out);
    }
    warp_queries(p).finish(out, softmax.inverse_total());
}
