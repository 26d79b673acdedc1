// What the vision tower's kernels share: where a patch lies, and the slabs that its attention reads.
//
// A slab holds one head's queries, keys or values for every slot. It is made of core matrices, eight rows of 16 bytes
// in 128 contiguous bytes, which `ldmatrix` and `wgmma` both read with no swizzle and no bank conflict:
//
//   queries, keys  [slot / 8, value / 8, slot % 8, value % 8]                     padded with zeros to 16 values
//   values         [slot / 64][value / 8, slot % 64 / 8, value % 8, slot % 8]     transposed
//
// The slots after an image's last patch hold zeros.
#pragma once

#include <portable/common.cuh>

constexpr int CORE_BYTES = 128;

enum SlabPart { QUERIES, KEYS, VALUES };

template <int HEAD_>
struct Slab {
    static constexpr int HEAD = HEAD_;
    static_assert(HEAD % 8 == 0, "a head is whole core matrices, and its halves are whole quads");
    // The MMAs of 16 values that make one score.
    static constexpr int STEPS = (HEAD + 15) / 16;
    static constexpr int SLOT_BYTES = STEPS * 32;
    // From one core matrix to the one eight rows on.
    static constexpr int KEY_STRIDE = 8 * SLOT_BYTES;
    static constexpr int VALUE_STRIDE = TOWER_GROUP_SLOTS / 8 * CORE_BYTES;
    static constexpr int GROUP_KEY_BYTES = TOWER_GROUP_SLOTS * SLOT_BYTES;
    static constexpr int GROUP_VALUE_BYTES = HEAD / 8 * VALUE_STRIDE;

    // `slot` starts a group, or for queries and keys a core matrix.
    INLINE static byte* at(const TowerAttentionParams& p, SlabPart part, int head, int slot) {
        return p.slabs + (size_t(part * p.heads + head) * p.slots + slot) * SLOT_BYTES;
    }
};

INLINE int patches_of(const TowerImage& image) { return image.height * image.width; }

struct PatchPlace {
    int row;
    int column;
};

// Where a patch lies in its image. Each four in a row of the pass are a square, which becomes one token.
INLINE PatchPlace place_of_patch(const TowerImage& image, int patch) {
    const int token = patch / 4;
    const int tokens_across = image.width / 2;
    return {token / tokens_across * 2 + patch % 4 / 2, token % tokens_across * 2 + patch % 2};
}

// Stores a warp's 16 queries' results, as an MMA leaves them. `first_query` counts in the image.
template <int HEAD>
INLINE void store_attended(const TowerAttentionParams& p, const TowerTile& tile, int first_query,
                           const float (&out)[HEAD / 8][4], float2 scale) {
    const TowerImage image = p.images[tile.image];
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const int query = first_query + 8 * half + lane_index() / 4;
        if (query >= patches_of(image)) continue;
        const float by = half == 0 ? scale.x : scale.y;
        bf16* const to = p.mixed + size_t(image.first_row + query) * p.pitch + tile.head * HEAD;
#pragma unroll
        for (int n = 0; n < HEAD / 8; n++) {
            store(to + 8 * n + lane_index() % 4 * 2, pack_bf16(out[n][2 * half] * by, out[n][2 * half + 1] * by));
        }
    }
}
