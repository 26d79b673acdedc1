// The vision tower's attention, in which a patch sees all of its own image: the kernel that rotates the queries and
// keys and lays out the slabs (tower.cuh), and the portable form of the attention itself, after FlashAttention-2.
//
//   in   projected  [rows, stride]         bf16
//   out  mixed      [rows, heads x head]   bf16
//
// Keys are met in order from the image's first, so a patch's bits do not depend on the other images of the pass.
// Bound by the tensor cores and by the exponentials alike. Reference: cpu::tower.
#include <atoms/copy.cuh>
#include <atoms/mma.cuh>
#include <portable/softmax.cuh>
#include <portable/tower.cuh>

// One head of one group of slots, on its way to the slabs. It waits in shared memory as [part, slot, value].
template <typename S>
struct GroupWriter {
    static constexpr int THREADS = ITEM_WARPS * 32;
    static constexpr int HALF = S::HEAD / 2;
    static constexpr int PIECES = S::HEAD / 8;
    // An odd count of pieces keeps eight slots in different banks.
    static constexpr int ROW_BYTES = (PIECES | 1) * 16;
    static_assert(3 * TOWER_GROUP_SLOTS * ROW_BYTES <= TOWER_SLABS_SHARED_BYTES, "the host asks for enough");
    static_assert(THREADS == 4 * TOWER_GROUP_SLOTS, "four threads share a slot, and a warp has eight slots");
    const TowerAttentionParams& p;
    const TowerImage image;
    const int head;
    const int first_slot;

    INLINE int patch(int slot) const { return first_slot + slot - image.first_slot; }

    INLINE static byte* staged(int part, int slot, int value) {
        return shared_memory() + (part * TOWER_GROUP_SLOTS + slot) * ROW_BYTES + 2 * value;
    }

    // A warp fetches its own slots. Those after the image's last patch get zeros.
    INLINE void fetch() const {
#pragma unroll
        for (int item = lane_index(); item < 8 * PIECES; item += 32) {
            const int slot = threadIdx.x / 32 * 8 + item / PIECES;
            const int value = item % PIECES * 8;
            const bf16* const row = p.projected + size_t(image.first_row + patch(slot)) * p.stride;
#pragma unroll
            for (int part = QUERIES; part <= VALUES; part++) {
                const bf16* const from = row + (part * p.heads + head) * S::HEAD + value;
                copy_async(staged(part, slot, value), from, patch(slot) < patches_of(image));
            }
        }
        commit_copies();
    }

    // A lane turns every fourth pair of one slot. The first half of the pairs turn by the row, the rest by the column.
    struct Turns {
        float sine[HALF / 4];
        float cosine[HALF / 4];
    };

    INLINE Turns turns() const {
        const PatchPlace at = place_of_patch(image, patch(threadIdx.x / 4));
        Turns turns;
#pragma unroll
        for (int i = 0; i < HALF / 4; i++) {
            const int pair = 4 * i + threadIdx.x % 4;
            const float angle =
                reduced_angle((pair < HALF / 2 ? at.row : at.column) * p.frequencies[pair % (HALF / 2)]);
            turns.sine[i] = __sinf(angle);
            turns.cosine[i] = __cosf(angle);
        }
        return turns;
    }

    INLINE static void rotate(SlabPart part, const Turns& turns) {
        bf16* const values = reinterpret_cast<bf16*>(staged(part, threadIdx.x / 4, threadIdx.x % 4));
#pragma unroll
        for (int i = 0; i < HALF / 4; i++) {
            const float x = low_bf16(values[4 * i]);
            const float y = low_bf16(values[HALF + 4 * i]);
            const uint32_t turned =
                pack_bf16(fmaf(x, turns.cosine[i], -y * turns.sine[i]), fmaf(y, turns.cosine[i], x * turns.sine[i]));
            values[4 * i] = turned;
            values[HALF + 4 * i] = turned >> 16;
        }
    }

    // The warp's slots of queries or keys, with their padding.
    INLINE void store_cores(SlabPart part) const {
        const int warp_slot = threadIdx.x / 32 * 8;
#pragma unroll
        for (int item = lane_index(); item < S::KEY_STRIDE / 16; item += 32) {
            const uint4 piece =
                item / 8 < PIECES ? load<uint4>(staged(part, warp_slot + item % 8, item / 8 * 8)) : uint4{};
            store(S::at(p, part, head, first_slot + warp_slot) + 16 * item, piece);
        }
    }

    INLINE void store_values() const {
        const int lane = lane_index();
        const int warp = threadIdx.x / 32;
        byte* const to = S::at(p, VALUES, head, first_slot) + warp * CORE_BYTES + 4 * lane;
#pragma unroll
        for (int first = 0; first < PIECES; first += 4) {
            uint32_t cores[4];
            load_matrices_transposed(cores, staged(VALUES, 8 * warp + lane % 8, min(first + lane / 8, PIECES - 1) * 8));
#pragma unroll
            for (int i = 0; i < 4; i++) {
                if (first + i < PIECES) store(to + (first + i) * S::VALUE_STRIDE, cores[i]);
            }
        }
    }
};

// Block (x, y) owns group y of the slots, for head x.
template <typename S>
INLINE void write_slabs(const TowerAttentionParams& p) {
    const int first_slot = blockIdx.y * TOWER_GROUP_SLOTS;
    int index = p.image_count - 1;
    while (p.images[index].first_slot > first_slot) index--;
    const GroupWriter<S> writer{p, p.images[index], int(blockIdx.x), first_slot};
    await_previous_kernel();

    writer.fetch();
    const auto turns = writer.turns();
    await_copies<0>();
    __syncwarp();
    writer.store_values();
    writer.rotate(QUERIES, turns);
    writer.rotate(KEYS, turns);
    __syncwarp();
    writer.store_cores(QUERIES);
    writer.store_cores(KEYS);
}

template <int BYTES>
INLINE void copy_together(byte* to, const byte* from) {
#pragma unroll
    for (int round = 0; round < BYTES; round += TOWER_ATTENTION_THREADS * 16) {
        const int at = round + threadIdx.x * 16;
        if (at < BYTES) copy_async(to + at, from + at);
    }
}

// A block owns two groups of queries, and a warp two MMAs' worth, so that each key that it loads is used twice.
template <typename S>
INLINE void attend(const TowerAttentionParams& p) {
    constexpr int SLOTS = TOWER_GROUP_SLOTS;
    constexpr int STAGE_BYTES = S::GROUP_KEY_BYTES + S::GROUP_VALUE_BYTES;
    static_assert(2 * STAGE_BYTES <= TOWER_ATTENTION_SHARED_BYTES, "the host asks for two stages");
    await_previous_kernel();
    const TowerTile tile = p.tiles[blockIdx.x];
    const TowerImage image = p.images[tile.image];
    const int lane = lane_index();
    const int first_query = tile.first_query + warp_index() * 32;

    const auto stage_of = [](int first_key) { return shared_memory() + first_key / SLOTS % 2 * STAGE_BYTES; };
    const auto fetch = [&](int first_key) {
        const int slot = image.first_slot + first_key;
        copy_together<S::GROUP_KEY_BYTES>(stage_of(first_key), S::at(p, KEYS, tile.head, slot));
        copy_together<S::GROUP_VALUE_BYTES>(stage_of(first_key) + S::GROUP_KEY_BYTES,
                                            S::at(p, VALUES, tile.head, slot));
        commit_copies();
    };
    fetch(0);

    uint32_t queries[2][S::STEPS][4];
    const byte* const own = S::at(p, QUERIES, tile.head, image.first_slot + first_query) + 4 * lane;
#pragma unroll
    for (int i = 0; i < 2 * S::STEPS * 4; i++) {
        const int m = i / (S::STEPS * 4);
        const int k = i / 4 % S::STEPS;
        const int r = i % 4;
        queries[m][k][r] = load<uint32_t>(own + (2 * m + r % 2) * S::KEY_STRIDE + (2 * k + r / 2) * CORE_BYTES);
    }

    Softmax<SLOTS> softmax[2] = {};
    float out[2][S::HEAD / 8][4] = {};
    for (int first_key = 0; first_key < patches_of(image); first_key += SLOTS) {
        await_copies<0>();
        __syncthreads();
        if (first_key + SLOTS < patches_of(image)) fetch(first_key + SLOTS);

        // The scores of this group of keys.
        const byte* const keys = stage_of(first_key) + lane / 16 * S::KEY_STRIDE + lane % 16 * 16;
        float score[2][SLOTS / 8][4] = {};
#pragma unroll
        for (int k = 0; k < S::STEPS; k++) {
#pragma unroll
            for (int n = 0; n < SLOTS / 8; n += 2) {
                uint32_t b[4];
                load_matrices(b, keys + n * S::KEY_STRIDE + 2 * k * CORE_BYTES);
#pragma unroll
                for (int m = 0; m < 2; m++) {
                    mma_bf16(score[m][n], queries[m][k], b[0], b[1]);
                    mma_bf16(score[m][n + 1], queries[m][k], b[2], b[3]);
                }
            }
        }

        // Their weights.
        const Visible visible{patches_of(image) - first_key, NOT_CAUSAL};
        uint32_t weights[2][SLOTS / 16][4];
#pragma unroll
        for (int m = 0; m < 2; m++) {
            shrink_sums(out[m], softmax[m].weigh(score[m], visible, {p.score_scale, p.score_scale}));
#pragma unroll
            for (int k = 0; k < SLOTS / 16; k++) sums_to_operand(weights[m][k], score[m][2 * k], score[m][2 * k + 1]);
        }

        // The weighted sum of their values.
        const byte* const values = stage_of(first_key) + S::GROUP_KEY_BYTES + lane * 16;
#pragma unroll
        for (int k = 0; k < SLOTS / 16; k += 2) {
#pragma unroll
            for (int n = 0; n < S::HEAD / 8; n++) {
                uint32_t b[4];
                load_matrices(b, values + n * S::VALUE_STRIDE + 2 * k * CORE_BYTES);
#pragma unroll
                for (int m = 0; m < 2; m++) mma_bf16(out[m][n], weights[m][k], b[0], b[1]);
#pragma unroll
                for (int m = 0; m < 2; m++) mma_bf16(out[m][n], weights[m][k + 1], b[2], b[3]);
            }
        }
    }

#pragma unroll
    for (int m = 0; m < 2; m++)
        store_attended<S::HEAD>(p, tile, first_query + 16 * m, out[m], softmax[m].inverse_total());
}

KERNEL(tower_slabs_64, TowerAttentionParams, ITEM_WARPS * 32, 5) { write_slabs<Slab<64>>(p); }
KERNEL(tower_slabs_72, TowerAttentionParams, ITEM_WARPS * 32, 5) { write_slabs<Slab<72>>(p); }
KERNEL(tower_attend_64, TowerAttentionParams, TOWER_ATTENTION_THREADS, 2) { attend<Slab<64>>(p); }
KERNEL(tower_attend_72, TowerAttentionParams, TOWER_ATTENTION_THREADS, 2) { attend<Slab<72>>(p); }
