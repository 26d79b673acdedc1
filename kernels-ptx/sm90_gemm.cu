// Hopper's GEMM: BF16 against BF16, and for w4a8, E4M3 activations against FP8 weights or against NVFP4 weights
// expanded to E4M3 in registers.
//
//   in   tiles        [features / 128, stages]  sm90_tiles.cuh; a stage is 128 bytes of a row of activations
//        activations  plain bf16 rows, or e4m3 in stage order (common.cuh) with a scale a row
//   out  bf16, stored, gated or added
//
// Persistent. Two threads fill a ring of stages with bulk copies; two blocks launched as a pair take neighbouring
// features and share each read of the activations. Two consumer warpgroups each hold 64 features as operand A and meet
// PARTS x N rows with them. Results leave through shared memory while the next tile runs.
//
// In E4M3 the tensor core keeps only about 14 bits of a running sum, which would lose ordinary channels beside an
// outlier. So it sums a run of 1,024 inputs at a time, and the runs are totalled in FP16, which leaves the registers
// for a wide tile and has three more bits than the result. The order of a sum is the same in every variant.
#include <atoms/copy.cuh>
#include <atoms/mma.cuh>
#include <atoms/sm90_boxes.cuh>
#include <atoms/sm90_pair.cuh>

#include "gemm.cuh"
#include "sm90.cuh"
#include "sm90_tiles.cuh"

constexpr int CONSUMER_WARPS = 8, RUN_STAGES = 8;
// The widest row has 24,576 products of at most 448 x 448, and FP16 ends at 65,504.
constexpr float TOTAL_SCALE = 0x1p-17f;

template <int FORMAT, int PARTS, int N>
struct Sm90Gemm {
    static constexpr bool PLAIN = FORMAT == FORMAT_BF16;
    static constexpr int STAGE_INPUTS = SM90_GEMM_STAGE_BYTES / (PLAIN ? 2 : 1);
    static constexpr int ROWS = PARTS * N, WEIGHT_BYTES = SM90_TILE_BYTES<FORMAT>;
    static constexpr int STAGE_BYTES = WEIGHT_BYTES + ROWS * 128, RESULT_BYTES = N * 128, SCALE_BYTES = 4 * (64 + ROWS);
    static constexpr int TABLE_BYTES = FORMAT == FORMAT_NVFP4 ? 8 * TABLES : 0;
    // A small tile leaves room for a block of a row-wise kernel, and so fetches weights while that runs.
    static constexpr bool SMALL = PARTS == 1;
    static constexpr int SHARED_BYTES = SMALL ? SM90_SMALL_GEMM_SHARED_BYTES : SM90_GEMM_SHARED_BYTES;
    static constexpr int FITTING = (SHARED_BYTES - 2 * (RESULT_BYTES + SCALE_BYTES) - TABLE_BYTES - 256) / STAGE_BYTES;
    static constexpr int STAGES = FITTING < 15 ? FITTING : 15;
    // Even a stale index finds its table inside shared memory.
    static constexpr int RESULTS_AT = STAGES * STAGE_BYTES, TABLES_AT = RESULTS_AT + 2 * RESULT_BYTES;
    static constexpr int SCALES_AT = TABLES_AT + TABLE_BYTES, BARRIERS_AT = SCALES_AT + 2 * SCALE_BYTES;
    static_assert(TABLES_AT + 8 * 256 <= SHARED_BYTES || FORMAT != FORMAT_NVFP4);
    static_assert(8 * (2 * STAGES + 1 + 2 * PLAIN) <= 256);
    static_assert(STAGES >= 3 && STAGE_BYTES % 1024 == 0 && N % 16 == 0);
    // Large FP8 and BF16 stages leave a ring too short to look ahead in.
    static constexpr bool STEADY = FORMAT == FORMAT_NVFP4 || SMALL;
    using Stages = Ring<STAGES, BARRIERS_AT>;
    using Sums = float[PARTS][N / 2];

    const Sm90GemmParams& p;

    INLINE int stages() const { return p.inputs / STAGE_INPUTS; }
    INLINE int tiles() const { return p.feature_tiles * divide_up(p.end_row - p.first_row, ROWS); }
    INLINE static byte* weights_in(Stages ring) { return shared_memory() + ring.stage * STAGE_BYTES; }
    // Takes the arrivals that have no stage to give back.
    INLINE static uint64_t* spare_barrier() { return Stages{STAGES}.empty(); }
    INLINE static uint64_t* residual_barrier(int group) { return spare_barrier() + 1 + group; }
    INLINE static byte* results_of(int group) { return shared_memory() + RESULTS_AT + group * RESULT_BYTES; }

    // The tile of features and the first row.
    INLINE TilePlace place(int index) const {
        const TilePlace at = place_tile(index >> p.paired, p.feature_tiles >> p.paired,
                                        divide_up(p.end_row - p.first_row, ROWS), p.band_tiles);
        return {p.first_tile + (at.features << p.paired) + (index & p.paired), p.first_row + at.rows * ROWS};
    }

    // Weights need not wait for the kernel that makes the activations.
    INLINE void fetch_weights() const {
        const uint64_t policy = evict_first_policy();
        Stages ring;
        for (int index = blockIdx.x; index < tiles(); index += gridDim.x) {
            const byte* from = p.tiles + size_t(place(index).features) * stages() * WEIGHT_BYTES;
#pragma unroll 1
            for (int stage = 0; stage < stages(); stage++, ring.advance(), from += WEIGHT_BYTES) {
                ring.await_empty();
                barrier_arrive_expecting(ring.full(), WEIGHT_BYTES);
                copy_bulk(weights_in(ring), from, WEIGHT_BYTES, ring.full(), policy);
            }
        }
        // The consumers look one stage past the last, and use nothing of it.
        ring.await_empty();
        barrier_arrive(ring.full()), barrier_arrive(ring.full());
    }

    struct BoxRows {
        int row, rows;
    };

    // A box needs a row, so one that lies past the end reads the last. Its sums are never stored.
    INLINE BoxRows box_rows(int row, int most) const {
        row = min(row, p.end_row - 1);
        return {row, min(p.end_row - row, most)};
    }

    // Of a pair, each block fetches half of the rows for both.
    INLINE void fetch_stage(Stages ring, int first_row, int stage) const {
        constexpr int HALF = ROWS / 2;
        const int own = blockIdx.x & p.paired;
        byte* const to = weights_in(ring) + WEIGHT_BYTES + own * HALF * 128;
        const int row = first_row + own * HALF;
        if constexpr (PLAIN) {
            const int column = stage * STAGE_INPUTS;
            const BoxRows first = box_rows(row, HALF), second = box_rows(row + HALF, HALF);
            if (p.paired) return load_box_to_pair<HALF>(to, p.plain, column, first.row, first.rows, ring.full());
            load_box<HALF>(to, p.plain, column, first.row, first.rows, ring.full());
            load_box<HALF>(to + HALF * 128, p.plain, column, second.row, second.rows, ring.full());
        } else {
            // The last tile runs past the rows, into values whose sums are never stored.
            const byte* const from = p.activations + (quantized_stage_offset(stage, p.rows) + row * 128);
            p.paired ? copy_bulk_to_pair(to, from, HALF * 128, ring.full())
                     : copy_bulk(to, from, ROWS * 128, ring.full());
        }
    }

    INLINE void fetch_activations() const {
        prefetch_map(p.out);
        if (PLAIN) prefetch_map(p.plain);
        await_inputs(p.beside_previous);
        Stages ring;
        for (int index = blockIdx.x; index < tiles(); index += gridDim.x) {
            const int first_row = place(index).rows;
#pragma unroll 1
            for (int stage = 0; stage < stages(); stage++, ring.advance()) {
                ring.await_empty();
                barrier_arrive_expecting(ring.full(), ROWS * 128);
                fetch_stage(ring, first_row, stage);
            }
        }
        // The other block must be done with this one's barriers before it ends.
        for (int stage = 0; stage < STAGES * p.paired; stage++, ring.advance()) ring.await_empty();
        outlast_previous(p.beside_previous);
    }

    // A lane's weights for two MMAs. Only NVFP4 needs work; the others stay in shared memory until they are wanted.
    struct Half {
        const byte* from;
        uint4 codes;
        uint2 tables[2];

        INLINE Half(Stages ring, int half) {
            constexpr int BYTES = FORMAT == FORMAT_NVFP4 ? 512 : 1024;
            from = weights_in(ring) + (threadIdx.x / 32 * 2 + half) * BYTES + 16 * lane_index();
            if (FORMAT != FORMAT_NVFP4) return;
            const uint32_t indices =
                load<uint16_t>(weights_in(ring) + SM90_TABLE_INDICES_AT + 4 * threadIdx.x + 2 * half);
#pragma unroll
            for (int h = 0; h < 2; h++)
                tables[h] = load<uint2>(shared_memory() + TABLES_AT + __dp4a(indices, 8u << 8 * h, 0u));
            codes = load<uint4>(from);
        }

        INLINE void unpack(uint32_t (&a)[4], int step) const {
            if constexpr (FORMAT != FORMAT_NVFP4) {
                const uint4 w = load<uint4>(from + 512 * step);
                a[0] = w.x, a[1] = w.y, a[2] = w.z, a[3] = w.w;
            } else {
                expand(step ? codes.y : codes.x, tables[0], a[0], a[2]);
                expand(step ? codes.w : codes.z, tables[1], a[1], a[3]);
            }
            pin_operands<4>(a);
        }
    };

    INLINE static void start_mmas(Sums& sums, const uint32_t (&a)[4], Stages ring, int step) {
        const uint64_t b = describe(weights_in(ring) + WEIGHT_BYTES);
        // One instruction can take 256 rows.
        constexpr int WIDE = PLAIN && ROWS == 256 ? ROWS : N;
#pragma unroll
        for (int part = 0; part < ROWS / WIDE; part++) {
            const uint64_t rows = moved(b, part * N * 128 + 32 * step);
            PLAIN ? Wgmma<WIDE>::bf16(sums[part], a, rows, 1) : Wgmma<N>::e4m3(sums[part], a, rows, 1);
        }
    }

    INLINE void release(uint64_t* empty) const {
        if (lane_index() <= p.paired) barrier_arrive_in(empty, lane_index());
    }

    // Adds that many stages, and gives each back at once. The other warpgroup's MMAs fill the gaps.
    INLINE void sum_in_turns(Sums& sums, Stages& ring, int stages) const {
#pragma unroll 1
        for (int stage = 0; stage < stages; stage++, ring.advance()) {
            uint32_t a[4][4];
            ring.await_full();
#pragma unroll
            for (int step = 0; step < 4; step++) Half(ring, step / 2).unpack(a[step], step % 2);
            pin_sums<ROWS / 2>(sums[0]);
            wgmma_begin();
#pragma unroll
            for (int step = 0; step < 4; step++) start_mmas(sums, a[step], ring, step);
            wgmma_commit();
            wgmma_await<0>();
            release(ring.empty());
        }
    }

    // The same with no gaps. A warp stays at an MMA until the one before has run, so each MMA's weights are unpacked
    // in that time, and read half a stage earlier. `first` is the run's first half stage, and then the next run's.
    INLINE void sum_steadily(Sums& sums, Half& first, Stages& ring, int stages) const {
        uint32_t a[4][4];
        uint64_t* spent = spare_barrier();
        pin_sums<ROWS / 2>(sums[0]);
#pragma unroll 1
        for (int left = stages; left > 0; left--) {
            const Stages now = ring;
            const auto sum_half = [&](const Half& weights, int half) {
#pragma unroll
                for (int step = 2 * half; step < 2 * half + 2; step++) {
                    weights.unpack(a[step], step % 2);
                    wgmma_begin();
                    start_mmas(sums, a[step], now, step);
                }
                wgmma_commit();
                wgmma_await<1>();
            };
            ring.advance();
            const bool next_is_there = barrier_is_past(ring.full(), ring.parity);
            const Half second(now, 1);
            sum_half(first, 0);
            release(spent);
            if (!next_is_there) ring.await_full();
            first = Half(ring, 0);
            sum_half(second, 1);
            spent = now.empty();
        }
        wgmma_await<0>();
        release(spent);
    }

    INLINE void sum_run(Sums& sums, Half& first, Stages& ring, int stages) const {
        STEADY ? sum_steadily(sums, first, ring, stages) : sum_in_turns(sums, ring, stages);
        pin_sums<ROWS / 2>(sums[0]);
    }

    // Leaves the tile's sums, times TOTAL_SCALE. The totals of earlier runs are FP16 pairs: the last part's in
    // registers, and the first of two where the results will go.
    INLINE void sum_in_runs(Sums& sums, Half& first, Stages& ring, int group) const {
        uint4 held[N / 16] = {};
        const auto total = [&](int part, int block) -> uint4& {
            uint4* const parked = reinterpret_cast<uint4*>(results_of(group)) + threadIdx.x % GROUP_THREADS;
            return part < PARTS - 1 ? parked[block * GROUP_THREADS] : held[block];
        };
        int done = 0;
#pragma unroll 1
        for (;; done += RUN_STAGES) {
            const int run = min(stages() - done, RUN_STAGES);
            const bool is_last = done + run == stages();
            sum_run(sums, first, ring, run);
            if (is_last) break;
            if (PARTS > 1 && done == 0) await_results_gone(group);
#pragma unroll
            for (int i = 0; i < ROWS / 16; i++) {
                const int part = i / (N / 16), block = i % (N / 16);
                const uint4 was = part == PARTS - 1 || done > 0 ? total(part, block) : uint4{};
                const auto plus = [s = sums[part] + 8 * block](uint32_t pair, int at) {
                    return add_f16(pair, pack_f16(s[at] * TOTAL_SCALE, s[at + 1] * TOTAL_SCALE));
                };
                total(part, block) = {plus(was.x, 0), plus(was.y, 2), plus(was.z, 4), plus(was.w, 6)};
#pragma unroll
                for (int at = 0; at < 8; at++) sums[part][8 * block + at] = 0;
            }
        }
#pragma unroll
        for (int i = 0; i < ROWS / 16; i++) {
            const int part = i / (N / 16), block = i % (N / 16);
            const uint4 was = part == PARTS - 1 || done > 0 ? total(part, block) : uint4{};
            const auto add = [s = sums[part] + 8 * block](uint32_t pair, int at) {
                s[at] = fmaf(s[at], TOTAL_SCALE, unpack_f16(pair).x);
                s[at + 1] = fmaf(s[at + 1], TOTAL_SCALE, unpack_f16(pair).y);
            };
            add(was.x, 0), add(was.y, 2), add(was.z, 4), add(was.w, 6);
        }
    }

    INLINE static void await_results_gone(int group) {
        if (threadIdx.x % GROUP_THREADS == 0) await_boxes<0>();
        sync_threads(1 + group, GROUP_THREADS);
    }

    // BF16 sums are added to the residual before they are rounded, so it comes to where they will leave from.
    INLINE bool adds_exactly() const { return PLAIN && p.epilogue == EPILOGUE_ADD; }

    INLINE void fetch_residual(TilePlace at, int part, int group) const {
        if (threadIdx.x % GROUP_THREADS != 0) return;
        const auto [row, rows] = box_rows(at.rows + part * N, N);
        await_boxes<0>();
        barrier_arrive_expecting(residual_barrier(group), RESULT_BYTES);
        load_box<N>(results_of(group), p.out, at.features * TILE_FEATURES + 64 * group, row, rows,
                    residual_barrier(group));
    }

    // Gate and up are a lane's two features. Their products take half the room, so both parts can be on their way.
    // `turn` counts the block's tiles.
    template <bool GATED>
    INLINE void store_tile(const Sums& sums, TilePlace at, int group, int turn) const {
        const int warp = threadIdx.x / 32 % 4, lane = lane_index();
        const float* const scales = reinterpret_cast<const float*>(shared_memory() + SCALES_AT + group * SCALE_BYTES);
        await_copies<0>();
#pragma unroll
        for (int part = 0; part < PARTS; part++) {
            byte* const results = results_of(group) + (GATED ? part * N * 64 : 0);
            if (!GATED && adds_exactly()) {
                if (part > 0) fetch_residual(at, part, group);
                barrier_wait(residual_barrier(group), (turn * PARTS + part) % 2);
            } else if (!GATED || part == 0) {
                await_results_gone(group);
            }
            const auto scale = [&](int feature) { return PLAIN ? 1 : scales[16 * warp + feature] / TOTAL_SCALE; };
            const float first = scale(lane / 4 * (GATED ? 2 : 1)),
                        second = scale(GATED ? lane / 4 * 2 + 1 : lane / 4 + 8);
#pragma unroll
            for (int block = 0; block < N / 16; block++) {
                const int place = GATED ? lane % 16 * 64 + (warp ^ lane / 2 % 4) * 16
                                        : swizzled<128>(lane / 16 * 8 + lane % 8, 2 * warp + lane / 8 % 2);
                byte* const to = results + block * (GATED ? 1024 : 2048) + place;
                uint32_t packed[GATED ? 2 : 4], was[4] = {};
                if (!GATED && adds_exactly()) load_matrices_transposed(was, to);
#pragma unroll
                for (int h = 0; h < 2; h++) {
                    const float* const s = sums[part] + 8 * block + 4 * h;
                    const float2 row =
                        PLAIN ? float2{1, 1} : load<float2>(scales + 64 + part * N + 16 * block + 8 * h + lane % 4 * 2);
                    const float y[4] = {s[0] * first * row.x, s[1] * first * row.y, s[2] * second * row.x,
                                        s[3] * second * row.y};
                    const auto pair = [&](int i) {
                        return PLAIN ? pack_bf16(y[2 * i] + low_bf16(was[2 * h + i]),
                                                 y[2 * i + 1] + high_bf16(was[2 * h + i]))
                                     : pack_bf16(y[2 * i], y[2 * i + 1]);
                    };
                    if constexpr (GATED) {
                        packed[h] = pack_bf16(silu(y[0]) * y[2], silu(y[1]) * y[3]);
                    } else {
                        packed[2 * h] = pair(0), packed[2 * h + 1] = pair(1);
                    }
                }
                store_matrices_transposed(to, packed);
            }
            publish_shared();
            sync_threads(1 + group, GROUP_THREADS);
            if (threadIdx.x % GROUP_THREADS != 0) continue;
            const int column = at.features * TILE_FEATURES + 64 * group, row = at.rows + part * N;
            const int rows = min(N, p.end_row - row);
            const bool adds = !PLAIN && p.epilogue == EPILOGUE_ADD;
            if (rows > 0 && adds) add_box<N>(results, p.out, column, row, rows);
            if (rows > 0 && !adds) store_box<N>(results, p.out, column >> GATED, row, rows);
            commit_boxes();
        }
    }

    // The group's 64 features' scales, and then the rows'.
    INLINE void fetch_scales(TilePlace at, int group) const {
        const int first = threadIdx.x % GROUP_THREADS * 4, row = at.rows + first - 64;
        const float* const from = first < 64 ? p.feature_scales + at.features * TILE_FEATURES + 64 * group + first
                                             : p.row_scales + min(row, (p.end_row - 1) & ~3);
        if (first < 64 + ROWS) copy_async(shared_memory() + SCALES_AT + group * SCALE_BYTES + 4 * first, from);
        commit_copies();
    }

    INLINE void consume(int group) const {
        await_inputs(p.beside_previous);
        Stages ring;
        for (int index = blockIdx.x, turn = 0; index < tiles(); index += gridDim.x, turn++) {
            const TilePlace at = place(index);
            if (!PLAIN) fetch_scales(at, group);
            if (adds_exactly()) fetch_residual(at, 0, group);
            Sums sums = {};
            ring.await_full();
            Half first(ring, 0);
            PLAIN ? sum_run(sums, first, ring, stages()) : sum_in_runs(sums, first, ring, group);
            p.epilogue == EPILOGUE_GATED ? store_tile<true>(sums, at, group, turn)
                                         : store_tile<false>(sums, at, group, turn);
        }
        await_boxes<0>();
    }

    INLINE void run() const {
        if (threadIdx.x == 0) barrier_init(spare_barrier(), CONSUMER_WARPS << p.paired);
        if (PLAIN && threadIdx.x < 2) barrier_init(residual_barrier(threadIdx.x), 1);
        Stages::init(2, CONSUMER_WARPS << p.paired);
        if (TABLE_BYTES && threadIdx.x < TABLES)
            store(shared_memory() + TABLES_AT + 8 * threadIdx.x, make_table(threadIdx.x));
        __syncthreads();
        if (p.paired) sync_pair();

        const int warp = warp_index();
        if (warp >= CONSUMER_WARPS) {
            shrink_registers<SMALL ? 32 : 24>();
            // One thread could not issue a small tile's copies fast enough.
            if (warp == CONSUMER_WARPS && elect_one()) fetch_weights();
            if (warp == CONSUMER_WARPS + 1 && elect_one()) fetch_activations();
        } else {
            grow_registers<SMALL ? 176 : 240>();
            consume(warp / 4);
        }
    }
};

// A bound of 512 threads holds a small tile's block to three quarters of the registers.
#define SM90_GEMM(NAME, FORMAT, PARTS, N) \
    KERNEL(NAME, Sm90GemmParams, (PARTS == 1 ? 512 : SM90_GEMM_THREADS), 1) { Sm90Gemm<FORMAT, PARTS, N>{p}.run(); }
#define SM90_GEMMS(PARTS, N)                                       \
    SM90_GEMM(sm90_gemm_bf16_##PARTS##x##N, FORMAT_BF16, PARTS, N) \
    SM90_GEMM(sm90_gemm_fp8_##PARTS##x##N, FORMAT_FP8, PARTS, N)   \
    SM90_GEMM(sm90_gemm_nvfp4_##PARTS##x##N, FORMAT_NVFP4, PARTS, N)

SM90_GEMMS(1, 16)
SM90_GEMMS(1, 32)
SM90_GEMMS(1, 48)
SM90_GEMMS(1, 64)
SM90_GEMMS(1, 80)
SM90_GEMMS(1, 96)
SM90_GEMMS(1, 112)
SM90_GEMMS(1, 128)
SM90_GEMMS(1, 144)
SM90_GEMMS(2, 80)
SM90_GEMMS(2, 96)
SM90_GEMMS(2, 112)
SM90_GEMMS(2, 128)
SM90_GEMMS(2, 144)
