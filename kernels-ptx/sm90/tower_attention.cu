// Hopper's form of the vision tower's attention (portable/tower_attention.cu), on wgmma, after FlashAttention-3.
//
// One producer thread brings keys and values from the slabs, 128 at a time. Up to three consumer warpgroups own a group
// of queries each. Each issues the next tile's scores and this tile's weighted sum together, and weighs those scores
// while the others' MMAs run.
#include <portable/softmax.cuh>
#include <portable/tower.cuh>
#include <sm90/common.cuh>

constexpr int SLOTS = TOWER_TILE_SLOTS;
constexpr int STAGES = 3;
constexpr int PRODUCER_WARP = 4 * SM90_TOWER_GROUPS;
constexpr int PRODUCER_REGISTERS = 32;
constexpr int CONSUMER_REGISTERS = 160;

// Shared memory holds the queries, the stages of keys, those of values, and the barriers.
template <typename S>
struct Places {
    static constexpr int KEY_BYTES = 2 * S::GROUP_KEY_BYTES;
    static constexpr int VALUE_BYTES = 2 * S::GROUP_VALUE_BYTES;
    static constexpr int KEYS_AT = SM90_TOWER_GROUPS * S::GROUP_KEY_BYTES;
    static constexpr int VALUES_AT = KEYS_AT + STAGES * KEY_BYTES;
    static constexpr int BARRIERS_AT = VALUES_AT + STAGES * VALUE_BYTES;
    static_assert(BARRIERS_AT + 4 * STAGES * 8 <= SM90_TOWER_ATTENTION_SHARED_BYTES, "the host asks for enough");
    using KeyRing = Ring<STAGES, BARRIERS_AT>;
    using ValueRing = Ring<STAGES, BARRIERS_AT + 2 * STAGES * 8>;

    INLINE static byte* keys(KeyRing ring) { return shared_memory() + KEYS_AT + ring.stage * KEY_BYTES; }
    INLINE static byte* values(ValueRing ring) { return shared_memory() + VALUES_AT + ring.stage * VALUE_BYTES; }
};

// The queries come with the first keys.
template <typename S>
INLINE void produce(const TowerAttentionParams& p, const TowerTile& tile, const TowerImage& image) {
    using At = Places<S>;
    typename At::KeyRing keys;
    typename At::ValueRing values;
    for (int first_key = 0; first_key < patches_of(image); first_key += SLOTS) {
        const int slot = image.first_slot + first_key;
        const int query_bytes = first_key == 0 ? tile.groups * S::GROUP_KEY_BYTES : 0;
        keys.await_empty();
        barrier_arrive_expecting(keys.full(), At::KEY_BYTES + query_bytes);
        if (first_key == 0) {
            copy_bulk(shared_memory(), S::at(p, QUERIES, tile.head, slot + tile.first_query), query_bytes, keys.full());
        }
        copy_bulk(At::keys(keys), S::at(p, KEYS, tile.head, slot), At::KEY_BYTES, keys.full());
        keys.advance();

        values.await_empty();
        barrier_arrive_expecting(values.full(), At::VALUE_BYTES);
#pragma unroll
        for (int group = 0; group < 2; group++) {
            const byte* const from = S::at(p, VALUES, tile.head, slot + group * TOWER_GROUP_SLOTS);
            copy_bulk(At::values(values) + group * S::GROUP_VALUE_BYTES, from, S::GROUP_VALUE_BYTES, values.full());
        }
        values.advance();
    }
}

template <typename S>
INLINE void consume(const TowerAttentionParams& p, int patches, int group) {
    using At = Places<S>;
    typename At::KeyRing keys;
    typename At::ValueRing values;
    Softmax<SLOTS> softmax = {};
    float out[S::HEAD / 8][4] = {};
    float score[SLOTS / 8][4] = {};
    uint32_t weights[SLOTS / 16][4];
    Shrink shrink;
    int keys_left = patches;

    const auto start_scores = [&] {
        const uint64_t a = describe_cores(shared_memory() + group * S::GROUP_KEY_BYTES, S::KEY_STRIDE);
        const uint64_t b = describe_cores(At::keys(keys), S::KEY_STRIDE);
        keys.await_full();
        wgmma_begin();
#pragma unroll
        for (int k = 0; k < S::STEPS; k++) {
            Wgmma<SLOTS>::bf16_shared(score[0], moved(a, 2 * k * CORE_BYTES), moved(b, 2 * k * CORE_BYTES), k > 0);
        }
        wgmma_commit();
    };
    const auto start_sum = [&] {
        const uint64_t b = describe_cores(At::values(values), S::VALUE_STRIDE);
        values.await_full();
        wgmma_begin();
#pragma unroll
        for (int k = 0; k < SLOTS / 16; k++) {
            const int offset = k / 4 * S::GROUP_VALUE_BYTES + k % 4 * 2 * CORE_BYTES;
            Wgmma<S::HEAD>::bf16(out[0], weights[k], moved(b, offset), 1);
        }
        wgmma_commit();
    };
    const auto weigh = [&] {
        pin_sums<SLOTS / 2>(score[0]);
        keys.release();
        shrink = softmax.weigh(score, {keys_left, NOT_CAUSAL}, {p.score_scale, p.score_scale});
        keys_left -= SLOTS;
    };
    const auto pack_weights = [&] {
#pragma unroll
        for (int k = 0; k < SLOTS / 16; k++) sums_to_operand(weights[k], score[2 * k], score[2 * k + 1]);
        pin_operands<SLOTS / 4>(weights[0]);
        pin_sums<S::HEAD / 2>(out[0]);
    };

    start_scores();
    wgmma_await<0>();
    weigh();
    pack_weights();
    while (keys_left > 0) {
        start_scores();
        start_sum();
        wgmma_await<1>();
        weigh();
        pin_sums<SLOTS / 2>(score[0]);
        wgmma_await<0>();
        pin_sums<S::HEAD / 2>(out[0]);
        values.release();
        shrink_sums(out, shrink);
        pack_weights();
    }
    start_sum();
    wgmma_await<0>();
    pin_sums<S::HEAD / 2>(out[0]);
    const TowerTile tile = p.tiles[blockIdx.x];
    store_attended<S::HEAD>(p, tile, tile.first_query + threadIdx.x / 32 * 16, out, softmax.inverse_total());
}

template <typename S>
INLINE void attend(const TowerAttentionParams& p) {
    const TowerTile tile = p.tiles[blockIdx.x];
    const TowerImage image = p.images[tile.image];
    Places<S>::KeyRing::init(1, 4 * tile.groups);
    Places<S>::ValueRing::init(1, 4 * tile.groups);
    __syncthreads();
    await_previous_kernel();

    const int warp = warp_index();
    if (warp >= PRODUCER_WARP) {
        shrink_registers<PRODUCER_REGISTERS>();
        if (warp == PRODUCER_WARP && elect_one()) produce<S>(p, tile, image);
    } else {
        grow_registers<CONSUMER_REGISTERS>();
        if (warp / 4 < tile.groups) consume<S>(p, patches_of(image), warp / 4);
    }
}

KERNEL(sm90_tower_attend_64, TowerAttentionParams, SM90_TOWER_ATTENTION_THREADS, 1) { attend<Slab<64>>(p); }
KERNEL(sm90_tower_attend_72, TowerAttentionParams, SM90_TOWER_ATTENTION_THREADS, 1) { attend<Slab<72>>(p); }
