// Hopper's form of attention (portable/attention.cuh), on wgmma and TMA, after FlashAttention-3 (Shah et al., 2024).
//
// One producer thread brings keys and values 80 at a time, with zeros past a segment's end. Two consumer warpgroups
// share the tensor cores. Each issues the next tile's scores and this tile's weighted sum together, and weighs those
// scores while the other's MMAs run.
#include <atoms/sm90_tma.cuh>
#include <portable/attention.cuh>
#include <sm90/common.cuh>

// Keys and values lie as the queries do, in quarters of the head.
constexpr int KEYS = SM90_ATTENTION_KEYS;
constexpr int QUARTER_BYTES = KEYS * 128;
constexpr int TILE_BYTES = 4 * QUARTER_BYTES;
constexpr int QUERY_QUARTER_BYTES = ATTENTION_TILE_QUERIES * 128;
// Sixteen rows of one quarter: a warp's queries, or the values of one MMA.
constexpr int SIXTEEN_BYTES = 16 * 128;
constexpr int CONSUMER_WARPS = 8;
constexpr int PRODUCER_REGISTERS = 24;
constexpr int CONSUMER_REGISTERS = 240;

// Shared memory holds the queries, two tiles of keys, two of values, and the barriers.
constexpr int KEYS_AT = 4 * QUERY_QUARTER_BYTES;
constexpr int VALUES_AT = KEYS_AT + 2 * TILE_BYTES;
constexpr int BARRIERS_AT = VALUES_AT + 2 * TILE_BYTES;
static_assert(BARRIERS_AT + 64 <= SM90_ATTENTION_SHARED_BYTES, "the host asks for enough");
using KeyRing = Ring<2, BARRIERS_AT>;
using ValueRing = Ring<2, BARRIERS_AT + 32>;

template <typename Stages>
INLINE void fetch_tile(const TensorMap& map, Stages& ring, int at, int column, int row, int keys) {
    ring.await_empty();
    barrier_arrive_expecting(ring.full(), TILE_BYTES);
#pragma unroll
    for (int quarter = 0; quarter < 4; quarter++) {
        byte* const to = shared_memory() + at + ring.stage * TILE_BYTES + quarter * QUARTER_BYTES;
        tma_load<KEYS>(to, map, column + 64 * quarter, row, min(keys, KEYS), ring.full());
    }
    ring.advance();
}

// The keys run one tile ahead of the values.
INLINE void produce(const AttentionParams& p, const TensorMap& map, KeyCursor<KEYS> cursor) {
    prefetch_tensor_map(map);
    await_previous_kernel();
    KeyRing keys;
    ValueRing values;
    fetch_tile(map, keys, KEYS_AT, blockIdx.y * HEAD, cursor.row, cursor.visible.keys);
    while (cursor.visible.keys > 0) {
        const int row = cursor.row;
        const int count = cursor.visible.keys;
        cursor.advance(p);
        if (cursor.visible.keys > 0) fetch_tile(map, keys, KEYS_AT, blockIdx.y * HEAD, cursor.row, cursor.visible.keys);
        fetch_tile(map, values, VALUES_AT, (p.key_heads + blockIdx.y) * HEAD, row, count);
    }
}

INLINE WarpQueries<QUERY_QUARTER_BYTES> warp_queries(const AttentionParams& p) {
    return {p, p.tiles[blockIdx.x], shared_memory() + threadIdx.x / 32 * SIXTEEN_BYTES};
}

INLINE void consume(const AttentionParams& p, KeyCursor<KEYS> cursor, int group) {
    const auto queries = warp_queries(p);
    Softmax<KEYS> softmax = queries.softmax<KEYS>();
    queries.prepare();
    fence_async_proxy();
    sync_threads(1 + group, GROUP_THREADS);

    KeyRing keys;
    ValueRing values;
    float out[HEAD / 8][4] = {};
    float score[KEYS / 8][4] = {};
    float2 shrink;
    uint32_t weights[KEYS / 16][4];
    const auto start_scores = [&] {
        const uint64_t a = describe(shared_memory() + group * (QUERY_QUARTER_BYTES / 2));
        const uint64_t b = describe(shared_memory() + KEYS_AT + keys.stage * TILE_BYTES);
        wgmma_begin();
#pragma unroll
        for (int k = 0; k < HEAD / 16; k++) {
            Wgmma<KEYS>::bf16_shared(score[0], moved(a, k / 4 * QUERY_QUARTER_BYTES + k % 4 * 32),
                                     moved(b, k / 4 * QUARTER_BYTES + k % 4 * 32), k > 0);
        }
        wgmma_commit();
    };
    const auto start_sum = [&] {
        const uint64_t b = describe(shared_memory() + VALUES_AT + values.stage * TILE_BYTES, QUARTER_BYTES);
        values.await_full();
        wgmma_begin();
#pragma unroll
        for (int k = 0; k < KEYS / 16; k++) Wgmma<HEAD>::bf16<true>(out[0], weights[k], moved(b, k * SIXTEEN_BYTES), 1);
        wgmma_commit();
    };
    const auto weigh = [&] {
        pin_sums<KEYS / 2>(score[0]);
        keys.release();
        shrink = softmax.weigh(score, cursor.visible, INVERSE_SQRT_HEAD);
        cursor.advance(p);
    };
    const auto pack_weights = [&] {
#pragma unroll
        for (int k = 0; k < KEYS / 16; k++) sums_to_operand(weights[k], score[2 * k], score[2 * k + 1]);
        pin_operands<KEYS / 4>(weights[0]);
        pin_sums<HEAD / 2>(out[0]);
    };

    keys.await_full();
    start_scores();
    wgmma_await<0>();
    weigh();
    pack_weights();
    while (cursor.visible.keys > 0) {
        keys.await_full();
        start_scores();
        start_sum();
        wgmma_await<1>();
        weigh();
        pin_sums<KEYS / 2>(score[0]);
        wgmma_await<0>();
        pin_sums<HEAD / 2>(out[0]);
        values.release();
        shrink_sums(out, shrink);
        pack_weights();
    }
    start_sum();
    wgmma_await<0>();
    pin_sums<HEAD / 2>(out[0]);
    // Made again, so that it took no registers meanwhile.
    warp_queries(p).finish(out, softmax.inverse_total());
}

KERNEL(sm90_attend, Sm90AttentionParams, SM90_ATTENTION_THREADS, 1) {
    KeyRing::init(1, CONSUMER_WARPS);
    ValueRing::init(1, CONSUMER_WARPS);
    const KeyCursor<KEYS> cursor(p.attention);
    __syncthreads();

    const int warp = warp_index();
    if (warp >= CONSUMER_WARPS) {
        shrink_registers<PRODUCER_REGISTERS>();
        if (warp == CONSUMER_WARPS && elect_one()) produce(p.attention, p.keys_values, cursor);
    } else {
        grow_registers<CONSUMER_REGISTERS>();
        consume(p.attention, cursor, warp / 4);
    }
}
