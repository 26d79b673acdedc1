// The two threads that fill the ring of Hopper's GEMM (gemm.cuh). One could not issue a small tile's copies in time.
#pragma once

#include <atoms/sm90_cluster.cuh>
#include <atoms/sm90_tma.cuh>
#include <sm90/gemm_tile.cuh>

// Weights need not wait for the kernel that makes the activations.
template <typename Tile>
INLINE void produce_weights(const Sm90GemmParams& p) {
    const uint64_t policy = weights_policy(p.keeps_weights);
    typename Tile::Stages ring;
    for (int turn = 0;; turn++) {
        const WorkItem work = work_item<Tile>(p, turn);
        if (work.stages == 0) break;
        const size_t first = size_t(work.feature_tile) * (p.inputs / Tile::STAGE_INPUTS) + work.first_stage;
        const byte* from = p.tiles + first * Tile::WEIGHT_BYTES;
#pragma unroll 1
        for (int stage = 0; stage < work.stages; stage++) {
            ring.await_empty();
            barrier_arrive_expecting(ring.full(), Tile::WEIGHT_BYTES);
            copy_bulk(Tile::weights(ring), from, Tile::WEIGHT_BYTES, ring.full(), policy);
            from += Tile::WEIGHT_BYTES;
            ring.advance();
        }
    }
    // NVFP4's consumers look one stage past the last, and use nothing of it. This arrives for both producers.
    ring.await_empty();
    barrier_arrive(ring.full());
    barrier_arrive(ring.full());
}

// Each block of a pair fetches half of the rows, and multicasts them to both.
template <typename Tile>
INLINE void fetch_activations(const Sm90GemmParams& p, typename Tile::Stages ring, int first_row, int stage) {
    constexpr int HALF_ROWS = Tile::ROWS / 2;
    constexpr int HALF_BYTES = HALF_ROWS * SM90_GEMM_STAGE_BYTES;
    const int member = blockIdx.x & p.paired;
    const int row = first_row + member * HALF_ROWS;
    byte* const to = Tile::activations(ring) + member * HALF_BYTES;
    if constexpr (Tile::IS_BF16) {
        const int column = stage * Tile::STAGE_INPUTS;
        const BoxRows own = rows_to_load(p, row, HALF_ROWS);
        if (p.paired) {
            tma_load_multicast<HALF_ROWS>(to, p.plain, column, own.first, own.count, ring.full());
        } else {
            const BoxRows rest = rows_to_load(p, row + HALF_ROWS, HALF_ROWS);
            tma_load<HALF_ROWS>(to, p.plain, column, own.first, own.count, ring.full());
            tma_load<HALF_ROWS>(to + HALF_BYTES, p.plain, column, rest.first, rest.count, ring.full());
        }
    } else {
        // The last tile runs past the rows, into values whose sums are never stored.
        const byte* const from = p.activations + (quantized_stage_offset(stage, p.rows) + row * SM90_GEMM_STAGE_BYTES);
        if (p.paired) {
            copy_bulk_multicast(to, from, HALF_BYTES, ring.full());
        } else {
            copy_bulk(to, from, 2 * HALF_BYTES, ring.full());
        }
    }
}

template <typename Tile>
INLINE void produce_activations(const Sm90GemmParams& p) {
    prefetch_tensor_map(p.out);
    if (Tile::IS_BF16) prefetch_tensor_map(p.plain);
    if (p.split_k) prefetch_tensor_map(p.addends);
    typename Tile::Stages ring;
    WorkItem work = work_item<Tile>(p, 0);
    await_inputs(p.beside_previous);
    for (int turn = 1; work.stages > 0; turn++) {
#pragma unroll 1
        for (int stage = work.first_stage; stage < work.first_stage + work.stages; stage++) {
            ring.await_empty();
            barrier_arrive_expecting(ring.full(), Tile::ROWS * SM90_GEMM_STAGE_BYTES);
            fetch_activations<Tile>(p, ring, work.first_row, stage);
            ring.advance();
        }
        work = work_item<Tile>(p, turn);
    }
    // The other block of a pair must be done with this one's barriers before it ends.
    for (int stage = 0; stage < Tile::STAGES * p.paired; stage++) {
        ring.await_empty();
        ring.advance();
    }
    outlast_previous(p.beside_previous);
}
