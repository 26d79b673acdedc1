// Rearranges a checkpoint's rows into the tiles that the GEMMs stream (gemm.cuh), once, at load.
//
//   in   values, block_scales  some rows of a tensor, as stored
//   out  tiles; feature_scales [features] f32
//
// One warp owns one row. The GEMMs' widening would turn a NaN code into a number, so a row that
// holds one gets a NaN scale instead.
#include <portable/gemm.cuh>
#include <portable/steps.cuh>
#include <portable/tiles.cuh>
#include <sm90/tiles.cuh>

INLINE bool holds_nan(uint32_t codes) { return ((codes & 0x7F7F7F7F) + 0x01010101) & 0x80808080; }

// The warp's row of the tensor, and where it goes.
struct Row {
    int index;
    int feature;
    // Its blocks of 16 inputs.
    int blocks;
    int tile;
    // Its place in the tile, as gemm.cuh has it: the warp, the group of lanes, and which of the lane's four features.
    int w;
    int g;
    int f;

    INLINE explicit Row(const TileWeightsParams& p) {
        index = blockIdx.x * ITEM_WARPS + warp_index();
        feature = p.first_feature + index * p.feature_step;
        if (p.shuffles_products) feature = 2 * shuffled_input(feature / 2) + feature % 2;
        blocks = p.inputs / 16;
        tile = feature / TILE_FEATURES;
        w = feature / 32 % 4;
        g = feature / 4 % 8;
        f = feature % 4;
    }

    INLINE int in_tile(const TileWeightsParams& p) const {
        return p.in_order ? feature % TILE_FEATURES : f / 2 * 64 + w * 16 + f % 2 * 8 + g;
    }

    INLINE void store_scale(const TileWeightsParams& p, float scale, bool nan) const {
        const bool any_nan = max_lanes<32>(nan) > 0;
        if (lane_index() == 0) p.feature_scales[feature] = any_nan ? __uint_as_float(0x7FC00000) : scale;
    }
};

template <int FORMAT>
INLINE void tile_portable_row(const TileWeightsParams& p, const Row& row) {
    using Tile = PortableTile<FORMAT>;
    bool nan = false;
    for (int block = lane_index(); block < row.blocks; block += 32) {
        const size_t from = size_t(row.index) * row.blocks + block;
        const int lane = 4 * row.g + block % 4;
        byte* const tile = p.tiles + (size_t(row.tile) * (row.blocks / 4) + block / 4) * Tile::BYTES;
        // A negative scale hands its sign to its codes.
        const uint32_t scale = FORMAT == FORMAT_NVFP4 ? p.block_scales[from] : 0;
        const uint32_t signs = scale & 0x80 ? 0x88888888 : 0;
#pragma unroll
        for (int k = 0; k < Tile::PIECES; k++) {
            const uint32_t stored = load<uint32_t>(p.values + (from * Tile::PIECES + k) * 4);
            const int word = Tile::word(row.f, k);
            nan |= FORMAT == FORMAT_FP8 && holds_nan(stored);
            store(tile + Tile::piece_offset(row.w, word / 4, lane) + word % 4 * 4,
                  FORMAT == FORMAT_NVFP4 ? scatter_e2m1(stored ^ signs) : stored);
        }
        if (FORMAT == FORMAT_NVFP4) {
            nan |= holds_nan(scale);
            tile[Tile::scales_offset(row.w, lane) + row.f] = scale & 0x7F;
        }
    }
    row.store_scale(p, FORMAT == FORMAT_NVFP4 ? p.scale * NVFP4_WIDENING_LOSS : p.scale, nan);
}

KERNEL(tile_portable, TileWeightsParams, ITEM_WARPS * 32, 1) {
    await_previous_kernel();
    const Row row(p);
    if (row.index >= p.rows) return;
    if (p.format == FORMAT_BF16) tile_portable_row<FORMAT_BF16>(p, row);
    if (p.format == FORMAT_FP8) tile_portable_row<FORMAT_FP8>(p, row);
    if (p.format == FORMAT_NVFP4) tile_portable_row<FORMAT_NVFP4>(p, row);
}

// The power of two that brings the largest of an FP8 row's codes near the top of E4M3. The tensor's one scale can leave
// a row so small that its sums would underflow the GEMM's FP16 totals.
INLINE float fp8_gain(const TileWeightsParams& p, const Row& row) {
    const byte* const codes = p.values + size_t(row.index) * p.inputs;
    uint32_t largest = 0;
    for (int at = 4 * lane_index(); at < p.inputs; at += 4 * 32) {
        const uint32_t four = load<uint32_t>(codes + at);
#pragma unroll
        for (int i = 0; i < 4; i++) largest = max(largest, four >> 8 * i & 0x7F);
    }
    // Eight codes are a doubling, and 0x7E is 448.
    return 1 << max(0x7E - int(max_lanes<32>(largest)), 0) / 8;
}

// Four codes times a power of two, which is exact. NaN stays NaN.
INLINE uint32_t amplified(uint32_t codes, float gain) {
    const auto pair = [&](int i) {
        return pack_e4m3(from_e4m3(codes >> i) * gain, from_e4m3(codes >> (i + 8)) * gain);
    };
    return gain == 1 ? codes : pair(0) | pair(16) << 16;
}

// NVFP4 keeps its codes, and a negative scale hands them its sign. Reference: formats::widen_nvfp4.
KERNEL(tile_sm90, TileWeightsParams, ITEM_WARPS * 32, 1) {
    await_previous_kernel();
    const Row row(p);
    if (row.index >= p.rows) return;
    const size_t first = size_t(row.index) * row.blocks;
    const size_t first_tile = size_t(row.tile) * (row.blocks / 8);
    // Gate and up go to one lane.
    const int inside = row.feature % 16;
    const int warp = row.feature % TILE_FEATURES / 16;
    const int g = p.feature_step == 2 ? inside / 2 : inside % 8;
    const int h = p.feature_step == 2 ? inside % 2 : inside / 8;

    const float gain = p.format == FORMAT_FP8 ? fp8_gain(p, row) : 1;
    float divisor = 1 / gain;
    float largest = 0;
    if (p.format == FORMAT_NVFP4) {
        for (int block = lane_index(); block < row.blocks; block += 32) {
            largest = fmaxf(largest, p.block_scales[first + block] & 0x7F);
        }
        largest = max_lanes<32>(largest);
        divisor = __uint_as_float((int(largest) / 8 + 127 - 12) << 23);
    }

    for (int block = lane_index(); block < row.blocks; block += 32) {
        const int half = block / 4 % 2;
        const int lane = 4 * g + block % 4;
        if (p.format == FORMAT_NVFP4) {
            byte* const tile = p.tiles + (first_tile + block / 8) * SM90_TILE_BYTES<FORMAT_NVFP4>;
            const uint2 codes = load<uint2>(p.values + (first + block) * 8);
            const uint32_t scale = p.block_scales[first + block];
            const uint32_t signs = scale & 0x80 ? 0x88888888 : 0;
            store(tile + (warp * 2 + half) * 512 + 16 * lane + 8 * h,
                  uint2{arrange_signs(codes.x ^ signs), arrange_signs(codes.y ^ signs)});
            tile[SM90_TABLE_INDICES_AT + (warp * 32 + lane) * 4 + 2 * half + h] =
                table_index(from_e4m3(scale) / divisor);
        } else if (p.format == FORMAT_BF16) {
            byte* const tile = p.tiles + (2 * first_tile + block / 4) * SM90_TILE_BYTES<FORMAT_BF16>;
#pragma unroll
            for (int side = 0; side < 2; side++) {
                const uint4 values = load<uint4>(p.values + (first + block) * 32 + 16 * side);
                store(tile + swizzled<128>(16 * warp + 8 * h + g, block % 4 * 2 + side), values);
            }
        } else {
            byte* const tile = p.tiles + (first_tile + block / 8) * SM90_TILE_BYTES<FORMAT_FP8>;
            const uint4 codes = load<uint4>(p.values + (first + block) * 16);
            const uint32_t quarters[4] = {amplified(codes.x, gain), amplified(codes.y, gain), amplified(codes.z, gain),
                                          amplified(codes.w, gain)};
            store_fp8_block(tile, 16 * warp + 8 * h + g, block % 8, quarters);
        }
    }
    row.store_scale(p, p.scale * divisor, largest == 0x7F);
}

// Blackwell's steps hold the checkpoint's own codes. Its scales have no sign, so a negative one hands it to its codes.
KERNEL(tile_steps, TileWeightsParams, ITEM_WARPS * 32, 1) {
    await_previous_kernel();
    const Row row(p);
    if (row.index >= p.rows) return;
    const int steps = p.inputs / step_inputs(p.format);
    bool nan = false;
    for (int half = lane_index(); half < 2 * steps; half += 32) {
        const size_t from = size_t(row.index) * 2 * steps + half;
        byte* const block = p.tiles + (size_t(row.tile) * steps + half / 2) * block_bytes(p.format, TILE_FEATURES);
        uint4 codes = load<uint4>(p.values + 16 * from);
        if (p.format == FORMAT_NVFP4) {
            const uint32_t scales = load<uint16_t>(p.block_scales + 2 * from);
            const uint32_t first = scales & 0x80 ? 0x88888888 : 0;
            const uint32_t second = scales & 0x8000 ? 0x88888888 : 0;
            codes = {codes.x ^ first, codes.y ^ first, codes.z ^ second, codes.w ^ second};
            nan |= holds_nan(scales);
            store(block + scale_offset(row.in_tile(p), TILE_FEATURES) + half % 2 * 2, uint16_t(scales & 0x7F7F));
        }
        store(block + code_offset(row.in_tile(p), half % 2 * 16), codes);
    }
    row.store_scale(p, p.scale, nan);
}
