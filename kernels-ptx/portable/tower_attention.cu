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

// One head of one group of slots, on its way to the slabs.
template <typename S>
struct GroupWriter {
    static constexpr int HALF = S::HEAD / 2;
    const TowerAttentionParams& p;
    const TowerImage image;
    const int head;
    const int first_slot;

    INLINE int patch(int slot) const { return first_slot + slot - image.first_slot; }

    // Zeros after the image's last patch.
    template <typename T>
    INLINE T read(SlabPart part, int slot, int value) const {
        if (patch(slot) >= patches_of(image)) return T{};
        const bf16* const row = p.projected + size_t(image.first_row + patch(slot)) * p.stride;
        return load<T>(row + (part * p.heads + head) * S::HEAD + value);
    }

    INLINE byte* place(SlabPart part, int slot, int value) const {
        return S::at(p, part, head, first_slot + slot / 8 * 8) + value / 8 * CORE_BYTES + slot % 8 * 16 + value % 8 * 2;
    }

    // Turns four pairs of a query and of a key. The first half of the pairs turn by the row, the rest by the column.
    INLINE void rotate(int slot, int first_pair) const {
        const PatchPlace at = place_of_patch(image, patch(slot));
        float sine[4];
        float cosine[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int pair = first_pair + i;
            const float angle =
                reduced_angle((pair < HALF / 2 ? at.row : at.column) * p.frequencies[pair % (HALF / 2)]);
            sine[i] = __sinf(angle);
            cosine[i] = __cosf(angle);
        }
        const uint2 given[2][2] = {
            {read<uint2>(QUERIES, slot, first_pair), read<uint2>(QUERIES, slot, first_pair + HALF)},
            {read<uint2>(KEYS, slot, first_pair), read<uint2>(KEYS, slot, first_pair + HALF)}};
#pragma unroll
        for (int part = QUERIES; part <= KEYS; part++) {
            float x[8];
            float turned[8];
            unpack_eight({given[part][0].x, given[part][0].y, given[part][1].x, given[part][1].y}, x);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                turned[i] = fmaf(x[i], cosine[i], -x[4 + i] * sine[i]);
                turned[4 + i] = fmaf(x[4 + i], cosine[i], x[i] * sine[i]);
            }
            const uint4 packed = pack_eight(turned);
            store(place(SlabPart(part), slot, first_pair), uint2{packed.x, packed.y});
            store(place(SlabPart(part), slot, first_pair + HALF), uint2{packed.z, packed.w});
        }
    }

    // Two neighbouring values of eight slots.
    INLINE void transpose(int slot, int value) const {
        uint32_t pairs[8];
#pragma unroll
        for (int i = 0; i < 8; i++) pairs[i] = read<uint32_t>(VALUES, slot + i, value);
        byte* const core = S::at(p, VALUES, head, first_slot) + value / 8 * S::VALUE_STRIDE + slot / 8 * CORE_BYTES;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const auto joined = [&](int i) { return __byte_perm(pairs[i], pairs[i + 1], half == 0 ? 0x5410 : 0x7632); };
            store(core + (value % 8 + half) * 16, uint4{joined(0), joined(2), joined(4), joined(6)});
        }
    }
};

// Block (x, y) owns group x of the slots, for head y.
template <typename S>
INLINE void write_slabs(const TowerAttentionParams& p) {
    constexpr int QUADS = S::HEAD / 8;
    await_previous_kernel();
    const int first_slot = blockIdx.x * TOWER_GROUP_SLOTS;
    int index = p.image_count - 1;
    while (p.images[index].first_slot > first_slot) index--;
    const GroupWriter<S> writer{p, p.images[index], int(blockIdx.y), first_slot};

    for (int item = threadIdx.x; item < TOWER_GROUP_SLOTS * QUADS; item += blockDim.x) {
        writer.rotate(item / (8 * QUADS) * 8 + item % 8, item / 8 % QUADS * 4);
    }
    for (int item = threadIdx.x; item < TOWER_GROUP_SLOTS / 8 * (S::HEAD / 2); item += blockDim.x) {
        writer.transpose(item / (S::HEAD / 2) * 8, item % (S::HEAD / 2) * 2);
    }
    if (S::HEAD % 16 != 0 && threadIdx.x < 2 * TOWER_GROUP_SLOTS) {
        const SlabPart part = SlabPart(threadIdx.x / TOWER_GROUP_SLOTS);
        store(writer.place(part, threadIdx.x % TOWER_GROUP_SLOTS, S::HEAD), uint4{});
    }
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
            shrink_sums(out[m], softmax[m].weigh(score[m], visible, p.score_scale));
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

KERNEL(tower_slabs_64, TowerAttentionParams, ITEM_WARPS * 32, 1) { write_slabs<Slab<64>>(p); }
KERNEL(tower_slabs_72, TowerAttentionParams, ITEM_WARPS * 32, 1) { write_slabs<Slab<72>>(p); }
KERNEL(tower_attend_64, TowerAttentionParams, TOWER_ATTENTION_THREADS, 2) { attend<Slab<64>>(p); }
KERNEL(tower_attend_72, TowerAttentionParams, TOWER_ATTENTION_THREADS, 2) { attend<Slab<72>>(p); }
