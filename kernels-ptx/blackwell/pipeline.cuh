// What Blackwell's two GEMMs share on the way in: the order of the work, a ring of stages, and the producer.
//
// A stage is `stage_steps` steps of TILES weight tiles and then of a tile's rows (portable/steps.cuh), one bulk copy
// (TMA) each. The host chooses the steps and the count of row tiles, and the ring takes as many stages as fit. Sums
// run over the steps in order, so every choice gives the same bits.
//
// Over experts, a table gives each row tile its rows and their expert (portable/experts.cu). The kernel that wrote it
// has ended before this one starts, since a quantizer comes between them.
#pragma once

#include <atoms/pipeline.cuh>
#include <portable/gemm.cuh>
#include <portable/steps.cuh>

// TILES weight tiles against some groups of rows.
struct SteppedItem {
    int first_tile;
    int first_group;
    int groups;
    int end_row;
    // The weight tiles of the experts before its own.
    int tiles_before;

    // The parameters with which its results are stored.
    INLINE GemmParams for_epilogue(GemmParams p) const {
        p.feature_scales += tiles_before * TILE_FEATURES;
        return p;
    }
};

template <int ENCODING_, int TILES_, int GROUP_ROWS_, int SHARED_BYTES>
struct Pipeline {
    static constexpr int ENCODING = ENCODING_;
    static constexpr int TILES = TILES_;
    static constexpr int GROUP_ROWS = GROUP_ROWS_;
    static constexpr int FORMAT = format_of(ENCODING);
    static constexpr int TERMS = terms_of(ENCODING);
    // One step of a weight tile, of one term of a group of rows, and of all its terms.
    static constexpr int WEIGHT_BYTES = block_bytes(FORMAT, TILE_FEATURES);
    static constexpr int TERM_BYTES = block_bytes(FORMAT, GROUP_ROWS);
    static constexpr int GROUP_BYTES = TERMS * TERM_BYTES;
    static constexpr int EXPERT_GROUPS = STEPPED_EXPERT_TILE_ROWS / GROUP_ROWS;
    static constexpr int BARRIERS_AT = SHARED_BYTES - BARRIER_BYTES;
    static constexpr int RING_BYTES = BARRIERS_AT - (FORMAT == FORMAT_NVFP4 ? TERMS * CODE_STAGING_BYTES : 0);
    static_assert(2 * MOST_STAGES * 8 + 64 <= BARRIER_BYTES, "two barriers a stage, and eight spare words");

    const GemmParams& p;
    const int all_groups;
    // One step of the longest row tile.
    const int rows_bytes;
    const int stage_bytes;
    const int ring_stages;
    // The stages of one work item.
    const int stages;
    int slot = 0;
    int parity = 0;

    INLINE explicit Pipeline(const GemmParams& p)
        : p(p),
          all_groups(divide_up(p.rows, GROUP_ROWS)),
          rows_bytes((p.expert_tiles ? EXPERT_GROUPS : divide_up(all_groups, p.row_tiles)) * GROUP_BYTES),
          stage_bytes(p.stage_steps * (TILES * WEIGHT_BYTES + rows_bytes)),
          ring_stages(min(RING_BYTES / stage_bytes, int(MOST_STAGES))),
          stages(p.inputs / step_inputs(FORMAT) / p.stage_steps) {}

    INLINE int work_items() const { return p.feature_tiles / TILES * (p.expert_tiles ? *p.used_tiles : p.row_tiles); }

    INLINE SteppedItem item(int index) const { return p.expert_tiles ? expert_item(index) : dense_item(index); }

    INLINE SteppedItem expert_item(int index) const {
        const int columns = p.feature_tiles / TILES;
        const ExpertTile rows = p.expert_tiles[index / columns];
        const int groups = divide_up(rows.end_row - rows.first_row, GROUP_ROWS);
        const int tiles_before = rows.expert * p.feature_tiles;
        return {index % columns * TILES, rows.first_row / GROUP_ROWS, groups, rows.end_row, tiles_before};
    }

    // Blocks that run together share a weight tile, and must stay together for it to cross DRAM once. So row tiles
    // differ by one group at most, and the blocks take turns at the longer ones.
    INLINE SteppedItem dense_item(int index) const {
        const int turn = gridDim.x % p.row_tiles == 0 ? index / gridDim.x : 0;
        const int row_tile = (index + turn) % p.row_tiles;
        const int first_group = p.spread_groups * row_tile / p.row_tiles;
        const int end_group = p.spread_groups * (row_tile + 1) / p.row_tiles;
        return {p.first_tile + index / p.row_tiles * TILES, first_group, end_group - first_group, p.rows, 0};
    }

    INLINE byte* weights(int tile) const {
        return shared_memory() + slot * stage_bytes + tile * p.stage_steps * WEIGHT_BYTES;
    }
    INLINE byte* activations() const { return weights(TILES); }
    INLINE static byte* code_staging() { return shared_memory() + RING_BYTES; }

    INLINE static uint64_t* barriers() { return reinterpret_cast<uint64_t*>(shared_memory() + BARRIERS_AT); }
    INLINE uint64_t* full() const { return barriers() + slot; }
    INLINE uint64_t* empty() const { return full() + MOST_STAGES; }
    // Eight more words, for the kernel's own use.
    INLINE static uint64_t* spare() { return barriers() + 2 * MOST_STAGES; }

    INLINE void advance() {
        if (++slot < ring_stages) return;
        slot = 0;
        parity ^= 1;
    }

    INLINE static void init(int consumers) {
        if (threadIdx.x >= MOST_STAGES) return;
        barrier_init(barriers() + threadIdx.x, 1);
        barrier_init(barriers() + MOST_STAGES + threadIdx.x, consumers);
        publish_barriers();
    }

    INLINE void fetch_weights(SteppedItem work, int stage, uint64_t policy) const {
        const int bytes = p.stage_steps * WEIGHT_BYTES;
        barrier_arrive_expecting(full(), TILES * bytes + p.stage_steps * work.groups * GROUP_BYTES);
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            const size_t index = size_t(work.tiles_before + work.first_tile + tile) * stages + stage;
            copy_bulk(weights(tile), p.tiles + index * bytes, bytes, full(), policy);
        }
    }

    // DRAM would idle through the epilogue and the small kernels, so it brings the next GEMM's first weights.
    INLINE void prefetch_next_gemm() const {
        for (int tile = blockIdx.x; tile < p.next.tiles; tile += gridDim.x) {
            const byte* const first = p.next.first + size_t(tile) * p.next.stride;
            for (int at = 0; at < p.next.bytes; at += PREFETCH_BYTES) {
                prefetch_bulk(first + at, min(int(PREFETCH_BYTES), p.next.bytes - at));
            }
        }
    }

    // One thread runs this.
    INLINE void produce() {
        const uint64_t policy = weights_policy(p.keeps_weights);
        const int step_stride = all_groups * GROUP_BYTES;

        if (int(blockIdx.x) >= work_items()) return;

        // The first weights need not wait for the kernel that makes the activations.
        int early_stages = min(ring_stages, stages);
        const SteppedItem first = item(blockIdx.x);
        for (; slot < early_stages; slot++) fetch_weights(first, slot, policy);
        slot = 0;
        await_previous_kernel();

        for (int index = blockIdx.x; index < work_items(); index += gridDim.x) {
            const SteppedItem work = item(index);
            const byte* from = p.activations + work.first_group * GROUP_BYTES;
            for (int stage = 0; stage < stages; stage++) {
                if (stage >= early_stages) {
                    barrier_wait(empty(), parity ^ 1);
                    fetch_weights(work, stage, policy);
                }
#pragma unroll 1
                for (int step = 0; step < p.stage_steps; step++) {
                    copy_bulk(activations() + step * rows_bytes, from, work.groups * GROUP_BYTES, full());
                    from += step_stride;
                }
                advance();
            }
            early_stages = 0;
        }
        prefetch_next_gemm();
    }
};

// Declares a GEMM for every encoding, with tiles of 128 and of 256 features.
#define STEPPED_GEMM(PREFIX, NAME, ENCODING, THREADS)                                 \
    KERNEL(PREFIX##_##NAME##_128, GemmParams, THREADS, 1) { PREFIX<ENCODING, 1>(p); } \
    KERNEL(PREFIX##_##NAME##_256, GemmParams, THREADS, 1) { PREFIX<ENCODING, 2>(p); }
#define STEPPED_GEMMS(PREFIX, THREADS)                  \
    STEPPED_GEMM(PREFIX, bf16, ENCODING_BF16, THREADS)  \
    STEPPED_GEMM(PREFIX, w8a8, ENCODING_E4M3, THREADS)  \
    STEPPED_GEMM(PREFIX, w4a4, ENCODING_NVFP4, THREADS) \
    STEPPED_GEMM(PREFIX, w4a8, ENCODING_NVFP4_TWICE, THREADS)
