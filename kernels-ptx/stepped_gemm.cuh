// What Blackwell's two GEMMs share: a ring of stages, the producer that fills it, and the epilogue that quantizes.
//
// A stage is `stage_steps` steps of TILES weight tiles and then of `tile_rows` rows (steps.cuh), one bulk copy each.
// The host chooses both numbers, and the ring takes as many stages as fit. Sums run over the steps in order, so every
// choice gives the same bits.
#pragma once

#include <atoms/pipeline.cuh>

#include "gemm.cuh"
#include "steps.cuh"

template <int ENCODING_, int TILES_, int GROUP_ROWS_, int SHARED_BYTES>
struct Pipeline {
    static constexpr int ENCODING = ENCODING_, TILES = TILES_, GROUP_ROWS = GROUP_ROWS_;
    static constexpr int FORMAT = format_of(ENCODING), TERMS = terms_of(ENCODING);
    static constexpr int WEIGHT_BYTES = block_bytes(FORMAT, TILE_FEATURES),
                         TERM_BYTES = block_bytes(FORMAT, GROUP_ROWS);
    static constexpr int GROUP_BYTES = TERMS * TERM_BYTES, RING_BYTES = SHARED_BYTES - BARRIER_BYTES;
    static_assert(2 * MOST_STAGES * 8 + 64 <= BARRIER_BYTES);

    const GemmParams& p;
    const int rows_bytes, stage_bytes, ring_stages, stages, feature_tiles, row_tiles;
    int slot = 0, parity = 0;

    INLINE explicit Pipeline(const GemmParams& p)
        : p(p),
          rows_bytes(p.tile_rows / GROUP_ROWS * GROUP_BYTES),
          stage_bytes(p.stage_steps * (TILES * WEIGHT_BYTES + rows_bytes)),
          ring_stages(min(RING_BYTES / stage_bytes, int(MOST_STAGES))),
          stages(p.inputs / step_inputs(FORMAT) / p.stage_steps),
          feature_tiles(p.feature_tiles / TILES),
          row_tiles(divide_up(p.rows, p.tile_rows)) {}

    INLINE int work_items() const { return feature_tiles * row_tiles; }
    INLINE TilePlace place(int item) const { return place_tile(item, feature_tiles, row_tiles, p.band_tiles); }
    INLINE int groups_in(TilePlace place) const {
        return divide_up(min(p.tile_rows, p.rows - place.rows * p.tile_rows), GROUP_ROWS);
    }

    INLINE byte* weights(int tile) const {
        return shared_memory() + slot * stage_bytes + tile * p.stage_steps * WEIGHT_BYTES;
    }
    INLINE byte* activations() const { return weights(TILES); }

    INLINE static uint64_t* barriers() { return reinterpret_cast<uint64_t*>(shared_memory() + RING_BYTES); }
    INLINE uint64_t* full() const { return barriers() + slot; }
    INLINE uint64_t* empty() const { return full() + MOST_STAGES; }
    // Eight more words, for the kernel's own use.
    INLINE static uint64_t* spare() { return barriers() + 2 * MOST_STAGES; }

    INLINE void advance() {
        if (++slot == ring_stages) slot = 0, parity ^= 1;
    }

    INLINE static void init(int consumers) {
        if (threadIdx.x >= MOST_STAGES) return;
        barrier_init(barriers() + threadIdx.x, 1);
        barrier_init(barriers() + MOST_STAGES + threadIdx.x, consumers);
        publish_barriers();
    }

    // Weights are read once, so they are the first to leave L2.
    INLINE void fetch_weights(TilePlace place, int groups, int stage, uint64_t read_once) const {
        const int bytes = p.stage_steps * WEIGHT_BYTES;
        barrier_arrive_expecting(full(), TILES * bytes + p.stage_steps * groups * GROUP_BYTES);
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            const size_t index = size_t(p.first_tile + place.features * TILES + tile) * stages + stage;
            copy_bulk(weights(tile), p.tiles + index * bytes, bytes, full(), read_once);
        }
    }

    // One thread runs this.
    INLINE void produce() {
        const uint64_t read_once = evict_first_policy();
        const size_t step_stride = size_t(divide_up(p.rows, GROUP_ROWS)) * GROUP_BYTES;

        // The first weights need not wait for the kernel that makes the activations.
        int early = min(ring_stages, stages);
        const TilePlace first = place(blockIdx.x);
        for (; slot < early; slot++) fetch_weights(first, groups_in(first), slot, read_once);
        slot = 0;
        await_previous_kernel();

        for (int item = blockIdx.x; item < work_items(); item += gridDim.x, early = 0) {
            const TilePlace here = place(item);
            const int groups = groups_in(here);
            const byte* from = p.activations + size_t(here.rows) * rows_bytes;
            for (int stage = 0; stage < stages; stage++, advance()) {
                if (stage >= early) {
                    barrier_wait(empty(), parity ^ 1);
                    fetch_weights(here, groups, stage, read_once);
                }
#pragma unroll 1
                for (int step = 0; step < p.stage_steps; step++, from += step_stride) {
                    copy_bulk(activations() + step * rows_bytes, from, groups * GROUP_BYTES, full());
                }
            }
        }

        // DRAM would idle through the epilogue and the small kernels, so it brings the next GEMM's first weights.
        for (int tile = blockIdx.x; tile < p.next.tiles; tile += gridDim.x) {
            for (int at = 0; at < p.next.bytes; at += PREFETCH_BYTES) {
                prefetch_bulk(p.next.first + size_t(tile) * p.next.stride + at,
                              min(int(PREFETCH_BYTES), p.next.bytes - at));
            }
        }
    }
};

// SiLU(gate) * up as NVFP4 codes with wide scales, which `narrow_scales` finishes. A warp's 32 features are one block.
template <typename Pipe, int MMAS, int SUMS>
INLINE void store_gated_codes(const GemmParams& p, const float (&sums)[MMAS][SUMS], int feature, int first_row,
                              int end_row) {
    // A lane's rows are multiples of 8 apart, or one more, and never cross a group but at a multiple of its size.
    byte* const codes = EncodedRow<Pipe::ENCODING>(p.gated, first_row, p.rows).codes(feature / 4);
    const int blocks = p.out_stride / 16, rows = end_row - first_row;
    const int coded_rows = feature % 4 == 0 ? rows : 0, scaled_rows = feature % 32 == 0 ? rows : 0;
    bf16* const wide_scales = p.wide_scales + size_t(first_row) * Pipe::TERMS * blocks + feature / 32;
    float2 feature_scale[MMAS];
#pragma unroll
    for (int j = 0; j < MMAS; j++) feature_scale[j] = load<float2>(p.feature_scales + feature + 2 * j);

    constexpr int BATCH = SUMS % 24 == 0 ? 12 : 16;
#pragma unroll
    for (int batch = 0; batch < SUMS / 2; batch += BATCH) {
        float row_scale[BATCH];
#pragma unroll
        for (int b = 0; b < BATCH; b++) {
            const int row = (batch + b) / 2 * 8 + b % 2;
            row_scale[b] = row < rows ? p.row_scales[first_row + row] : 0;
        }
#pragma unroll
        for (int b = 0; b < BATCH; b++) {
            const int row = (batch + b) / 2 * 8 + b % 2, sum = (batch + b) / 2 * 4 + b % 2;
            float y[2];
#pragma unroll
            for (int j = 0; j < MMAS; j++) {
                const float gate = sums[j][sum] * feature_scale[j].x * row_scale[b];
                y[j] = silu(gate) * (sums[j][sum + 2] * feature_scale[j].y * row_scale[b]);
            }
            if (MMAS == 1) y[1] = __shfl_xor_sync(ALL_LANES, y[0], 2);
#pragma unroll
            for (int term = 0; term < Pipe::TERMS; term++) {
                uint32_t largest = max(magnitude(y[0]), magnitude(y[1]));
#pragma unroll
                for (int lanes = 4; lanes < 32; lanes *= 2)
                    largest = max(largest, __shfl_xor_sync(ALL_LANES, largest, lanes));
                const float scale = wide_scale(largest);
                const uint32_t pair = take_codes(y[0], y[1], scale, inverse_of_wide(scale));
                const int at = row / Pipe::GROUP_ROWS * Pipe::GROUP_BYTES + term * Pipe::TERM_BYTES +
                               row % Pipe::GROUP_ROWS * STEP_BYTES;
                if (row < coded_rows) codes[at] = pair;
                if (row < scaled_rows) wide_scales[(row * Pipe::TERMS + term) * blocks] = __float_as_uint(scale) >> 16;
            }
        }
    }
}

template <typename Pipe, int MMAS, int SUMS>
INLINE void store_stepped(const GemmParams& p, const float (&sums)[MMAS][SUMS], int feature, int first_row,
                          int end_row) {
    if constexpr (Pipe::FORMAT == FORMAT_NVFP4) {
        if (p.epilogue == EPILOGUE_GATED_CODES) return store_gated_codes<Pipe>(p, sums, feature, first_row, end_row);
    }
    store_sums(p, sums, feature, first_row, end_row);
}

// Declares a GEMM for every encoding, with tiles of 128 and of 256 features.
#define STEPPED_GEMM(PREFIX, NAME, ENCODING, THREADS)                                 \
    KERNEL(PREFIX##_##NAME##_128, GemmParams, THREADS, 1) { PREFIX<ENCODING, 1>(p); } \
    KERNEL(PREFIX##_##NAME##_256, GemmParams, THREADS, 1) { PREFIX<ENCODING, 2>(p); }
#define STEPPED_GEMMS(PREFIX, THREADS)                  \
    STEPPED_GEMM(PREFIX, bf16, ENCODING_BF16, THREADS)  \
    STEPPED_GEMM(PREFIX, w8a8, ENCODING_E4M3, THREADS)  \
    STEPPED_GEMM(PREFIX, w4a4, ENCODING_NVFP4, THREADS) \
    STEPPED_GEMM(PREFIX, w4a8, ENCODING_NVFP4_TWICE, THREADS)
