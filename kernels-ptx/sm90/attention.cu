// Hopper's form of attention (portable/attention.cuh), on wgmma and TMA, after FlashAttention-3 (Shah et al., 2024).
//
// One producer thread brings keys and values 80 at a time, with zeros past a segment's end. Two consumer warpgroups
// share the tensor cores. Each issues the next tile's scores and this tile's weighted sum together, and weighs those
// scores while the other's MMAs run.
#include <atoms/sm90_tma.cuh>
#include <portable/attention.cuh>
#include <sm90/common.cuh>

// Keys and values lie as the queries do, in quarters of the head. INT8 keys fill two, and their scales start the third.
constexpr int KEYS = SM90_ATTENTION_KEYS;
constexpr int QUARTER_BYTES = KEYS * 128;
constexpr int TILE_BYTES = 4 * QUARTER_BYTES;
constexpr int KEY_SCALES_AT = 2 * QUARTER_BYTES;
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

// A producer's or a consumer's place among the stages.
struct Rings {
    KeyRing keys;
    ValueRing values;

    INLINE byte* key_tile() const { return shared_memory() + KEYS_AT + keys.stage * TILE_BYTES; }
    INLINE byte* value_tile() const { return shared_memory() + VALUES_AT + values.stage * TILE_BYTES; }
};

template <int QUARTERS>
INLINE void fetch_quarters(byte* to, const TensorMap& map, int column, int row, int count, uint64_t* barrier) {
#pragma unroll
    for (int quarter = 0; quarter < QUARTERS; quarter++) {
        tma_load<KEYS>(to + quarter * QUARTER_BYTES, map, column + 64 * quarter, row, count, barrier);
    }
}

template <bool IS_INT8>
INLINE void fetch_keys(const Sm90AttentionParams& p, Rings& rings, const KeyCursor<KEYS, IS_INT8>& cursor) {
    constexpr int QUARTERS = KeyCursor<KEYS, IS_INT8>::QUARTERS;
    const int column = blockIdx.y * HEAD;
    const int count = min(cursor.visible.keys, KEYS);
    uint64_t* const full = rings.keys.full();
    rings.keys.await_empty();
    barrier_arrive_expecting(full, QUARTERS * QUARTER_BYTES + (IS_INT8 ? KEYS * KEY_SCALE_STRIDE : 0));
    fetch_quarters<QUARTERS>(rings.key_tile(), p.keys_values, column, cursor.row, count, full);
    if (IS_INT8) {
        const int scale_column = column + INT8_KEY_SCALE_AT / sizeof(bf16);
        tma_load<KEYS>(rings.key_tile() + KEY_SCALES_AT, p.key_scales, scale_column, cursor.row, count, full);
    }
    rings.keys.advance();
}

INLINE void fetch_values(const Sm90AttentionParams& p, Rings& rings, int row, int count) {
    const int column = (p.attention.key_heads + blockIdx.y) * HEAD;
    rings.values.await_empty();
    barrier_arrive_expecting(rings.values.full(), TILE_BYTES);
    fetch_quarters<4>(rings.value_tile(), p.keys_values, column, row, count, rings.values.full());
    rings.values.advance();
}

// The keys run one tile ahead of the values.
template <bool IS_INT8>
INLINE void fetch_list(const Sm90AttentionParams& p, Rings& rings, KeyCursor<KEYS, IS_INT8> cursor) {
    fetch_keys(p, rings, cursor);
    while (cursor.visible.keys > 0) {
        const int row = cursor.row;
        const int count = min(cursor.visible.keys, KEYS);
        cursor.advance(p.attention);
        if (cursor.visible.keys > 0) fetch_keys(p, rings, cursor);
        fetch_values(p, rings, row, count);
    }
}

INLINE void produce(const Sm90AttentionParams& p, KeyCursor<KEYS, false> bf16_keys) {
    prefetch_tensor_map(p.keys_values);
    await_previous_kernel();
    Rings rings;
    fetch_list(p, rings, bf16_keys);
    if (meets_int8_keys(p.attention)) fetch_list(p, rings, KeyCursor<KEYS, true>(p.attention));
}

// It is made anew for each use, so that it takes no registers in between.
INLINE WarpQueries<QUERY_QUARTER_BYTES> warp_queries(const AttentionParams& p) {
    return {p, p.tiles[blockIdx.x], shared_memory() + threadIdx.x / 32 * SIXTEEN_BYTES};
}

// One consumer warpgroup, with the sums of its 64 queries.
struct Consumer {
    const AttentionParams& p;
    const int group;
    Softmax<KEYS> softmax;
    Rings rings;
    float out[HEAD / 8][4] = {};

    // Meets all the keys of one format, once each warp has left its queries in their room.
    template <bool IS_INT8>
    INLINE void meet_keys(KeyCursor<KEYS, IS_INT8> cursor, float2 query_scales) {
        static_assert(KEYS == 80, "the atom for INT8 has one size");
        int sums[KEYS / 8][4] = {};
        float score[KEYS / 8][4] = {};
        Shrink shrink;
        uint32_t weights[KEYS / 16][4];
        const auto start_scores = [&] {
            const uint64_t queries = describe(shared_memory() + group * (QUERY_QUARTER_BYTES / 2));
            const uint64_t keys = describe(rings.key_tile());
            rings.keys.await_full();
            wgmma_begin();
#pragma unroll
            for (int k = 0; k < cursor.STEPS; k++) {
                const uint64_t a = moved(queries, k / 4 * QUERY_QUARTER_BYTES + k % 4 * 32);
                const uint64_t b = moved(keys, k / 4 * QUARTER_BYTES + k % 4 * 32);
                if constexpr (IS_INT8) {
                    wgmma_int8_80(sums[0], a, b, k > 0);
                } else {
                    Wgmma<KEYS>::bf16_shared(score[0], a, b, k > 0);
                }
            }
            wgmma_commit();
        };
        const auto start_sum = [&] {
            const uint64_t b = describe(rings.value_tile(), QUARTER_BYTES);
            rings.values.await_full();
            wgmma_begin();
#pragma unroll
            for (int k = 0; k < KEYS / 16; k++) {
                Wgmma<HEAD>::bf16<true>(out[0], weights[k], moved(b, k * SIXTEEN_BYTES), 1);
            }
            wgmma_commit();
        };
        const auto weigh = [&] {
            if constexpr (IS_INT8) {
                pin_sums<KEYS / 2>(sums[0]);
                scale_by_keys(score, sums, rings.key_tile() + KEY_SCALES_AT);
                __syncwarp();
            }
            pin_sums<KEYS / 2>(score[0]);
            rings.keys.release();
            shrink = softmax.weigh(score, cursor.visible, query_scales);
            cursor.advance(p);
            pin_sums<KEYS / 2>(score[0]);
        };
        const auto end_sum = [&] {
            wgmma_await<0>();
            pin_sums<HEAD / 2>(out[0]);
            rings.values.release();
        };
        const auto pack_weights = [&] {
#pragma unroll
            for (int k = 0; k < KEYS / 16; k++) sums_to_operand(weights[k], score[2 * k], score[2 * k + 1]);
            pin_operands<KEYS / 4>(weights[0]);
            pin_sums<HEAD / 2>(out[0]);
        };

        fence_async_proxy();
        sync_threads(1 + group, GROUP_THREADS);
        start_scores();
        wgmma_await<0>();
        weigh();
        // The keys in BF16 come first, and find no sums to shrink.
        if (IS_INT8) shrink_sums(out, shrink);
        pack_weights();
        while (cursor.visible.keys > 0) {
            start_scores();
            start_sum();
            wgmma_await<1>();
            weigh();
            end_sum();
            shrink_sums(out, shrink);
            pack_weights();
        }
        start_sum();
        end_sum();
    }
};

INLINE void consume(const AttentionParams& p, KeyCursor<KEYS, false> bf16_keys, int group) {
    const Softmax<KEYS> softmax = warp_queries(p).softmax<KEYS>();
    warp_queries(p).prepare();
    Consumer consumer{p, group, softmax};
    consumer.meet_keys(bf16_keys, {INVERSE_SQRT_HEAD, INVERSE_SQRT_HEAD});
    if (__any_sync(ALL_LANES, meets_int8_keys(p))) {
        const float2 query_scales = warp_queries(p).narrow();
        consumer.meet_keys(KeyCursor<KEYS, true>(p), query_scales);
    }
    warp_queries(p).finish(consumer.out, consumer.softmax.inverse_total());
}

KERNEL(sm90_attend, Sm90AttentionParams, SM90_ATTENTION_THREADS, 1) {
    KeyRing::init(1, CONSUMER_WARPS);
    ValueRing::init(1, CONSUMER_WARPS);
    const KeyCursor<KEYS, false> bf16_keys(p.attention);
    __syncthreads();

    const int warp = warp_index();
    if (warp >= CONSUMER_WARPS) {
        shrink_registers<PRODUCER_REGISTERS>();
        if (warp == CONSUMER_WARPS && elect_one()) produce(p, bf16_keys);
    } else {
        grow_registers<CONSUMER_REGISTERS>();
        consume(p.attention, bf16_keys, warp / 4);
    }
}
