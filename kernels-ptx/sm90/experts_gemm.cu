// Hopper's grouped GEMM over routed experts, on wgmma: BF16 activations against BF16, FP8 or NVFP4 weights.
//
//   in   tiles         [experts, features / 128, inputs / 64]  portable/tiles.cuh, widened exactly in registers
//        activations   [rows, inputs]                          bf16, in the order of `shuffled_input`
//        expert_tiles  some rows of one expert each, from portable/experts.cu
//   out  bf16, stored or gated (portable/gemm.cuh)
//
// Persistent and warp-specialized. A work item is two weight tiles, one for each consumer warpgroup, against one tile
// of rows. The third warpgroup gathers those rows with cp.async. One consumer widens while the other's MMAs run. A sum
// runs over the stages in order, however many rows the tile has. Reference: cpu::experts.
#include <atoms/copy.cuh>
#include <portable/gemm.cuh>
#include <portable/tiles.cuh>
#include <sm90/common.cuh>

constexpr int CONSUMER_WARPS = 8;
constexpr int PRODUCER_REGISTERS = 40;
constexpr int CONSUMER_REGISTERS = 232;
constexpr int ROW_BYTES = 2 * GEMM_STAGE_INPUTS;
// The producers announce a stage once they have started this many more.
constexpr int STAGES_IN_FLIGHT = 2;

template <int FORMAT>
struct ExpertsGemm {
    static constexpr int WEIGHT_BYTES = PortableTile<FORMAT>::BYTES;
    static constexpr int STAGE_BYTES = 2 * WEIGHT_BYTES + SM90_EXPERT_TILE_ROWS * ROW_BYTES;
    static constexpr int STAGES = (SM90_GEMM_SHARED_BYTES - 256) / STAGE_BYTES;
    static_assert(STAGES >= STAGES_IN_FLIGHT + 2 && STAGE_BYTES % 1024 == 0, "the ring has slack, and whole swizzles");
    using Stages = Ring<STAGES, STAGES * STAGE_BYTES>;

    const GemmParams& p;

    INLINE static byte* weights(Stages ring, int group) {
        return shared_memory() + ring.stage * STAGE_BYTES + group * WEIGHT_BYTES;
    }
    INLINE static byte* activations(Stages ring) { return weights(ring, 2); }

    INLINE int stages() const { return p.inputs / GEMM_STAGE_INPUTS; }
    INLINE int columns() const { return divide_up(p.feature_tiles, 2); }
    // Of an odd count, the last is one past the expert's.
    INLINE int feature_tile(int item, int group) const { return item % columns() * 2 + group; }

    // It has no rows once the work is done. `row_tiles` is the length of the list.
    INLINE ExpertTile rows_of(int item) const {
        return item / columns() < p.row_tiles ? p.expert_tiles[item / columns()] : ExpertTile{};
    }

    INLINE void fetch_weights(Stages ring, int item, int expert, int stage) const {
        barrier_arrive_expecting(ring.full(), 2 * WEIGHT_BYTES);
#pragma unroll
        for (int group = 0; group < 2; group++) {
            const int tile = expert * p.feature_tiles + min(feature_tile(item, group), p.feature_tiles - 1);
            const byte* const from = p.tiles + size_t(tile * stages() + stage) * WEIGHT_BYTES;
            copy_bulk(weights(ring, group), from, WEIGHT_BYTES, ring.full(), weights_policy(false));
        }
    }

    // Says that this warp's rows of the oldest stage in flight have landed, which it has waited for.
    INLINE static void announce(Stages& landed) {
        fence_async_proxy();
        __syncwarp();
        if (lane_index() == 0) barrier_arrive(landed.full());
        landed.advance();
    }

    // Eight threads move one row.
    INLINE void produce() const {
        constexpr int ROUNDS = SM90_EXPERT_TILE_ROWS / 16;
        const int thread = threadIdx.x % GROUP_THREADS;
        const int place = swizzled<ROW_BYTES>(thread / 8, thread % 8);
        Stages ring;
        Stages landed;
        int in_flight = 0;
        for (int item = blockIdx.x;; item += gridDim.x) {
            const ExpertTile rows = rows_of(item);
            if (rows.end_row == 0) break;
            const int rounds = divide_up(rows.end_row - rows.first_row - thread / 8, 16);
            uint32_t sources[ROUNDS];
#pragma unroll
            for (int round = 0; round < ROUNDS; round++) {
                const int row = min(rows.first_row + 16 * round + thread / 8, rows.end_row - 1);
                sources[round] = uint32_t(p.sources ? p.sources[row] : row) * p.inputs * 2 + thread % 8 * 16;
            }
#pragma unroll 1
            for (int stage = 0; stage < stages(); stage++) {
                ring.await_empty();
                if (thread == 0) fetch_weights(ring, item, rows.expert, stage);
#pragma unroll
                for (int round = 0; round < ROUNDS; round++) {
                    byte* const to = activations(ring) + 16 * round * ROW_BYTES + place;
                    if (round < rounds) copy_async(to, p.activations + (sources[round] + stage * ROW_BYTES));
                }
                commit_copies();
                ring.advance();
                await_copies<STAGES_IN_FLIGHT>();
                if (in_flight == STAGES_IN_FLIGHT) {
                    announce(landed);
                } else {
                    in_flight++;
                }
            }
        }
        await_copies<0>();
        for (; in_flight > 0; in_flight--) announce(landed);
    }

    // Rows of the MMA past the tile's hold stale values, whose sums are never stored.
    template <int ROWS>
    INLINE void multiply(Stages& ring, ExpertTile rows, int tile, int group) const {
        const int warp = threadIdx.x / 32 % 4;
        float sums[2][ROWS / 2] = {};
#pragma unroll 1
        for (int stage = 0; stage < stages(); stage++) {
            ring.await_full();
            WideHalf halves[2] = {StoredHalf<FORMAT>(weights(ring, group), warp, 0).widened(),
                                  StoredHalf<FORMAT>(weights(ring, group), warp, 1).widened()};
            pin_operands<16>(halves[0].a[0][0]);
            pin_operands<16>(halves[1].a[0][0]);
            pin_sums<ROWS>(sums[0]);
            wgmma_begin();
#pragma unroll
            for (int step = 0; step < 4; step++) {
                const uint64_t b = moved(describe(activations(ring)), 32 * step);
                Wgmma<ROWS>::bf16(sums[0], halves[step / 2].a[step % 2][0], b, true);
                Wgmma<ROWS>::bf16(sums[1], halves[step / 2].a[step % 2][1], b, true);
            }
            wgmma_commit();
            wgmma_await<0>();
            if (lane_index() == 0) barrier_arrive(ring.empty());
            ring.advance();
        }
        pin_sums<ROWS>(sums[0]);
        if (tile == p.feature_tiles) return;

        GemmParams of_expert = p;
        of_expert.feature_scales += rows.expert * p.feature_tiles * TILE_FEATURES;
        of_expert.row_scales = nullptr;
        const int feature = tile * TILE_FEATURES + 32 * warp + lane_index() / 4 * 4;
        const int row = rows.first_row + lane_index() % 4 * 2;
        if (p.epilogue == EPILOGUE_GATED) {
            store_sums_as<EPILOGUE_GATED>(of_expert, sums, feature, row, rows.end_row);
        } else {
            store_sums_as<EPILOGUE_STORE>(of_expert, sums, feature, row, rows.end_row);
        }
    }

    // With the first of those sizes that holds the tile.
    template <int ROWS, int... LARGER>
    INLINE void multiply_fitting(Stages& ring, ExpertTile rows, int tile, int group) const {
        if constexpr (sizeof...(LARGER) > 0) {
            if (rows.end_row - rows.first_row > ROWS) return multiply_fitting<LARGER...>(ring, rows, tile, group);
        }
        multiply<ROWS>(ring, rows, tile, group);
    }

    INLINE void consume(int group) const {
        Stages ring;
        for (int item = blockIdx.x;; item += gridDim.x) {
            const ExpertTile rows = rows_of(item);
            if (__any_sync(ALL_LANES, rows.end_row == 0)) break;
            multiply_fitting<16, 32, 64, 96, 128, SM90_EXPERT_TILE_ROWS>(ring, rows, feature_tile(item, group), group);
        }
    }

    INLINE void run() const {
        // Each producer warp arrives for its rows, and one thread for the weights.
        Stages::init(GROUP_THREADS / 32 + 1, CONSUMER_WARPS);
        __syncthreads();
        await_previous_kernel();
        const int warp = warp_index();
        if (warp >= CONSUMER_WARPS) {
            shrink_registers<PRODUCER_REGISTERS>();
            produce();
        } else {
            grow_registers<CONSUMER_REGISTERS>();
            consume(warp / 4);
        }
    }
};

KERNEL(sm90_experts_gemm_bf16, GemmParams, SM90_GEMM_THREADS, 1) { ExpertsGemm<FORMAT_BF16>{p}.run(); }
KERNEL(sm90_experts_gemm_fp8, GemmParams, SM90_GEMM_THREADS, 1) { ExpertsGemm<FORMAT_FP8>{p}.run(); }
KERNEL(sm90_experts_gemm_nvfp4, GemmParams, SM90_GEMM_THREADS, 1) { ExpertsGemm<FORMAT_NVFP4>{p}.run(); }
