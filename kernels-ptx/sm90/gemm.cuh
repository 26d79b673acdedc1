// Hopper's GEMM on wgmma: BF16 against BF16 and, for w4a8, E4M3 activations against FP8 or NVFP4 weights.
//
//   in   tiles        [features / 128, stages]  tiles.cuh; a stage is 128 bytes of a row of activations
//        activations  plain bf16 rows, or e4m3 in stage order (portable/common.cuh) with a scale a row
//   out  bf16, stored, gated or added
//
// Persistent and warp-specialized. Two producer threads fill a ring of stages by TMA. Two consumer warpgroups each
// hold 64 features as operand A, and meet all of the tile's rows with them. Two blocks launched as a cluster take
// neighbouring features and share each read of the activations.
//
// A matrix with few features is summed in slices of its inputs, which are added to the residual one after another.
// In a long pass one block does that. In a short one the slices go to different blocks (split-K), and the next norm
// makes the same additions in the same order.
//
// Bound by shared memory's bandwidth and by the card's power limit. Reference: cpu::gemm.
#pragma once

#include <sm90/gemm_epilogue.cuh>
#include <sm90/gemm_producer.cuh>

template <typename Tile>
INLINE void consume(const Sm90GemmParams& p, int group) {
    typename Tile::Stages ring;
    WorkItem work = work_item<Tile>(p, 0);
    await_inputs(p.beside_previous);
    for (int turn = 0; work.stages > 0; turn++) {
        const Epilogue<Tile> epilogue{p, work, group, turn};
        epilogue.prefetch();
        typename Tile::Sums sums;
        sum_slice<Tile>(p, sums, ring, work.stages, group);
        epilogue.store(sums);
        work = work_item<Tile>(p, turn + 1);
    }
    await_tma_stores<0>();
}

template <typename Tile>
INLINE void sm90_gemm(const Sm90GemmParams& p) {
    constexpr int PRODUCERS = 2;
    constexpr int PRODUCER_REGISTERS = Tile::IS_SMALL ? 32 : 24;
    constexpr int CONSUMER_REGISTERS = Tile::IS_SMALL ? 176 : 240;

    const int readers = CONSUMER_WARPS << p.paired;
    if (threadIdx.x == 0) barrier_init(Tile::spare_barrier(), readers);
    if (Tile::IS_BF16 && threadIdx.x < 2) barrier_init(Tile::residual_barrier(threadIdx.x), 1);
    Tile::Stages::init(PRODUCERS, readers);
    if (Tile::FORMAT == FORMAT_NVFP4 && threadIdx.x < TABLES) {
        store(shared_memory() + Tile::TABLES_AT + 8 * threadIdx.x, make_table(threadIdx.x));
    }
    __syncthreads();
    if (p.paired) sync_cluster();

    const int warp = warp_index();
    if (warp >= CONSUMER_WARPS) {
        shrink_registers<PRODUCER_REGISTERS>();
        if (warp == CONSUMER_WARPS && elect_one()) produce_weights<Tile>(p);
        if (warp == CONSUMER_WARPS + 1 && elect_one()) produce_activations<Tile>(p);
    } else {
        grow_registers<CONSUMER_REGISTERS>();
        consume<Tile>(p, warp / 4);
    }
}

// A bound of 512 threads holds a small tile's block to three quarters of the registers.
#define SM90_GEMM(NAME, FORMAT, ROWS)                                                                                \
    KERNEL(sm90_gemm_##NAME##_##ROWS, Sm90GemmParams, (ROWS <= SM90_SMALL_TILE_ROWS ? 512 : SM90_GEMM_THREADS), 1) { \
        sm90_gemm<GemmTile<FORMAT, ROWS>>(p);                                                                        \
    }

// Declares a format's GEMM for every tile.
#define SM90_GEMMS(NAME, FORMAT) \
    SM90_GEMM(NAME, FORMAT, 16)  \
    SM90_GEMM(NAME, FORMAT, 32)  \
    SM90_GEMM(NAME, FORMAT, 48)  \
    SM90_GEMM(NAME, FORMAT, 64)  \
    SM90_GEMM(NAME, FORMAT, 80)  \
    SM90_GEMM(NAME, FORMAT, 96)  \
    SM90_GEMM(NAME, FORMAT, 112) \
    SM90_GEMM(NAME, FORMAT, 128) \
    SM90_GEMM(NAME, FORMAT, 144) \
    SM90_GEMM(NAME, FORMAT, 160) \
    SM90_GEMM(NAME, FORMAT, 176) \
    SM90_GEMM(NAME, FORMAT, 192) \
    SM90_GEMM(NAME, FORMAT, 208) \
    SM90_GEMM(NAME, FORMAT, 224) \
    SM90_GEMM(NAME, FORMAT, 240) \
    SM90_GEMM(NAME, FORMAT, 256) \
    SM90_GEMM(NAME, FORMAT, 272) \
    SM90_GEMM(NAME, FORMAT, 288)
