// How a consumer warpgroup of Hopper's GEMM (gemm.cuh) sums one slice of a tile.
//
// In E4M3 the tensor core keeps only about 14 bits of a running sum, which would lose ordinary channels beside an
// outlier. So it sums a run of 1,024 inputs at a time, and the runs are totalled in FP16, which leaves the
// registers for a wide tile and has three more bits than the result. The second warpgroup's first run is half as long,
// so that one multiplies while the other totals. The order of a sum is the same for every tile.
#pragma once

#include <atoms/sm90_cluster.cuh>
#include <atoms/sm90_tma.cuh>
#include <sm90/gemm_tile.cuh>

// The error of a run's sum grows with the root of its length.
constexpr int RUN_STAGES = 8;
// The widest row has 24,576 products of at most 448 x 448, and FP16 ends at 65,504.
constexpr float TOTAL_SCALE = 0x1p-17f;
// A stage is four wgmma steps of this many bytes of inputs.
constexpr int WGMMA_STEP_BYTES = 32;

// The rows of a step's first wgmma. One takes at most 256, and a second takes the rest.
template <int ROWS>
constexpr int FIRST_WGMMA_ROWS = ROWS <= 256 ? ROWS : 144;

// Gives a stage back to the producers of both blocks of a pair.
INLINE void release_stage(const Sm90GemmParams& p, uint64_t* empty) {
    if (lane_index() <= p.paired) barrier_arrive_in(empty, lane_index());
}

// The main loop for BF16 and FP8 weights, which wgmma reads from shared memory.
template <typename Tile>
struct SharedWeights {
    using Stages = typename Tile::Stages;
    const int group;

    INLINE SharedWeights(Stages, int group) : group(group) {}

    template <int ROWS>
    INLINE static void multiply(float* sums, uint64_t a, uint64_t b, bool accumulate) {
        if constexpr (Tile::IS_BF16) {
            Wgmma<ROWS>::bf16_shared(sums, a, b, accumulate);
        } else {
            Wgmma<ROWS>::e4m3_shared(sums, a, b, accumulate);
        }
    }

    // Overwrites `sums` with the sums of that many stages.
    INLINE void sum_run(const Sm90GemmParams& p, typename Tile::Sums& sums, Stages& ring, int stages) {
        constexpr int FIRST = FIRST_WGMMA_ROWS<Tile::ROWS>;
        uint64_t* spent = Tile::spare_barrier();
        pin_sums<Tile::ROWS / 2>(sums);
#pragma unroll 1
        for (int stage = 0; stage < stages; stage++) {
            const uint64_t weights = describe(Tile::weights(ring) + group * GROUP_FEATURES * SM90_GEMM_STAGE_BYTES);
            const uint64_t rows = describe(Tile::activations(ring));
            ring.await_full();
            wgmma_begin();
#pragma unroll
            for (int step = 0; step < 4; step++) {
                const uint64_t a = moved(weights, step * WGMMA_STEP_BYTES);
                const uint64_t b = moved(rows, step * WGMMA_STEP_BYTES);
                const bool accumulate = stage + step > 0;
                multiply<FIRST>(sums, a, b, accumulate);
                if constexpr (FIRST < Tile::ROWS) {
                    const uint64_t rest = moved(b, FIRST * SM90_GEMM_STAGE_BYTES);
                    multiply<Tile::ROWS - FIRST>(sums + FIRST / 2, a, rest, accumulate);
                }
            }
            wgmma_commit();
            wgmma_await<1>();
            release_stage(p, spent);
            spent = ring.empty();
            ring.advance();
        }
        wgmma_await<0>();
        release_stage(p, spent);
        pin_sums<Tile::ROWS / 2>(sums);
    }
};

// The main loop for NVFP4 weights, which a warp expands to E4M3 in registers while the half stage before them runs.
template <typename Tile>
struct ExpandedWeights {
    using Stages = typename Tile::Stages;
    // Operand A of the two steps of each half of a stage.
    uint32_t a[2][2][4];
    // The lane's four table indices in the stage whose first half is in `a`.
    uint32_t indices;

    // A lane's codes of half a stage, with the tables of its two features.
    struct Packed {
        uint4 codes;
        uint2 tables[2];
    };

    INLINE ExpandedWeights(Stages ring, int) {
        ring.await_full();
        load_indices(ring);
        expand_half(load_half(ring, 0), 0);
    }

    INLINE void load_indices(Stages ring) {
        indices = load<uint32_t>(Tile::weights(ring) + SM90_TABLE_INDICES_AT + 4 * threadIdx.x);
    }

    INLINE Packed load_half(Stages ring, int half) const {
        Packed packed;
        packed.codes = load<uint4>(Tile::weights(ring) + (threadIdx.x / 32 * 2 + half) * 512 + 16 * lane_index());
#pragma unroll
        for (int feature = 0; feature < 2; feature++) {
            // One dot product picks the index's byte and multiplies it by a table's size.
            const uint32_t offset = __dp4a(indices, 8u << 8 * (2 * half + feature), 0u);
            packed.tables[feature] = load<uint2>(shared_memory() + Tile::TABLES_AT + offset);
        }
        return packed;
    }

    INLINE void expand_half(const Packed& packed, int half) {
#pragma unroll
        for (int step = 0; step < 2; step++) {
            uint32_t (&to)[4] = a[half][step];
            expand(step ? packed.codes.y : packed.codes.x, packed.tables[0], to[0], to[2]);
            expand(step ? packed.codes.w : packed.codes.z, packed.tables[1], to[1], to[3]);
            pin_operands<4>(to);
        }
    }

    // Starts one half of a stage, and waits for the half before it.
    INLINE void multiply_half(typename Tile::Sums& sums, Stages ring, int half, bool accumulate) const {
        constexpr int FIRST = FIRST_WGMMA_ROWS<Tile::ROWS>;
        const uint64_t rows = describe(Tile::activations(ring));
        wgmma_begin();
#pragma unroll
        for (int step = 0; step < 2; step++) {
            const uint64_t b = moved(rows, (2 * half + step) * WGMMA_STEP_BYTES);
            Wgmma<FIRST>::e4m3(sums, a[half][step], b, accumulate || step > 0);
            if constexpr (FIRST < Tile::ROWS) {
                const uint64_t rest = moved(b, FIRST * SM90_GEMM_STAGE_BYTES);
                Wgmma<Tile::ROWS - FIRST>::e4m3(sums + FIRST / 2, a[half][step], rest, accumulate || step > 0);
            }
        }
        wgmma_commit();
        wgmma_await<1>();
    }

    // Overwrites `sums` with the sums of that many stages, and leaves the next stage's first half expanded.
    INLINE void sum_run(const Sm90GemmParams& p, typename Tile::Sums& sums, Stages& ring, int stages) {
        uint64_t* spent = Tile::spare_barrier();
        pin_sums<Tile::ROWS / 2>(sums);
#pragma unroll 1
        for (int stage = 0; stage < stages; stage++) {
            const Stages now = ring;
            ring.advance();
            const Packed second = load_half(now, 1);
            const bool next_is_full = barrier_is_past(ring.full(), ring.parity);
            multiply_half(sums, now, 0, stage > 0);
            release_stage(p, spent);
            if (!next_is_full) ring.await_full();
            load_indices(ring);
            expand_half(second, 1);
            const Packed next = load_half(ring, 0);
            multiply_half(sums, now, 1, true);
            expand_half(next, 0);
            spent = now.empty();
        }
        wgmma_await<0>();
        release_stage(p, spent);
        pin_sums<Tile::ROWS / 2>(sums);
    }
};

// Waits until the warpgroup's last results have left its buffer.
INLINE void await_results_gone(int group) {
    if (threadIdx.x % GROUP_THREADS == 0) await_tma_stores<0>();
    sync_threads(1 + group, GROUP_THREADS);
}

// The FP16 totals of the runs so far, a word of 16 bytes for each 16 rows. A large tile has no registers for those of
// its first piece, and parks them where its results will go.
template <typename Tile>
struct Totals {
    static constexpr int WORDS = Tile::ROWS / 16;
    static constexpr int PARKED = Tile::IS_SMALL ? 0 : Tile::PIECE_ROWS / 16;
    const int group;
    uint4 held[WORDS - PARKED] = {};
    bool is_empty = true;

    INLINE uint4& word(int index) {
        uint4* const parked = reinterpret_cast<uint4*>(Tile::results(group)) + threadIdx.x % GROUP_THREADS;
        return index < PARKED ? parked[index * GROUP_THREADS] : held[index - PARKED];
    }

    INLINE uint4 read(int index) { return index < PARKED && is_empty ? uint4{} : word(index); }

    INLINE static uint32_t plus(uint32_t pair, const float* sums) {
        return add_f16(pair, pack_f16(sums[0] * TOTAL_SCALE, sums[1] * TOTAL_SCALE));
    }

    INLINE void add(const typename Tile::Sums& sums) {
        if (PARKED > 0 && is_empty) await_results_gone(group);
#pragma unroll
        for (int index = 0; index < WORDS; index++) {
            const uint4 was = read(index);
            const float* const s = sums + 8 * index;
            word(index) = {plus(was.x, s), plus(was.y, s + 2), plus(was.z, s + 4), plus(was.w, s + 6)};
        }
        is_empty = false;
    }

    // The last run stays in FP32.
    INLINE void add_to(typename Tile::Sums& sums) {
#pragma unroll
        for (int index = 0; index < WORDS; index++) {
            const uint4 was = read(index);
            const uint32_t pairs[4] = {was.x, was.y, was.z, was.w};
#pragma unroll
            for (int i = 0; i < 4; i++) {
                float* const s = sums + 8 * index + 2 * i;
                const float2 total = unpack_f16(pairs[i]);
                s[0] = fmaf(s[0], TOTAL_SCALE, total.x);
                s[1] = fmaf(s[1], TOTAL_SCALE, total.y);
            }
        }
    }
};

template <typename Tile, typename Weights>
INLINE void sum_in_runs(const Sm90GemmParams& p, typename Tile::Sums& sums, typename Tile::Stages& ring, int stages,
                        int group) {
    Weights weights(ring, group);
    Totals<Tile> totals{group};
    int run = group == 1 && stages > RUN_STAGES ? RUN_STAGES / 2 : min(stages, RUN_STAGES);
#pragma unroll 1
    for (;;) {
        weights.sum_run(p, sums, ring, run);
        stages -= run;
        if (stages == 0) break;
        totals.add(sums);
        run = min(stages, RUN_STAGES);
    }
    totals.add_to(sums);
}

// Leaves the sums of that many stages. Unless the weights are BF16, they are TOTAL_SCALE times their true size.
template <typename Tile>
INLINE void sum_slice(const Sm90GemmParams& p, typename Tile::Sums& sums, typename Tile::Stages& ring, int stages,
                      int group) {
    if constexpr (Tile::IS_BF16) {
        SharedWeights<Tile>(ring, group).sum_run(p, sums, ring, stages);
    } else if constexpr (Tile::FORMAT == FORMAT_FP8) {
        sum_in_runs<Tile, SharedWeights<Tile>>(p, sums, ring, stages, group);
    } else {
        sum_in_runs<Tile, ExpandedWeights<Tile>>(p, sums, ring, stages, group);
    }
}
