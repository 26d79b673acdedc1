// The GEMMs of the DGX Spark and of sm_120, on block-scaled mma.sync: W4A4, W4A8 as two NVFP4 terms, W8A8 and BF16.
//
//   in   tiles, activations  in steps (portable/steps.cuh), with a scale a feature and, unless BF16, a scale a row
//   out  by epilogue (portable/gemm.cuh, blackwell/gated_codes.cuh)
//
// Persistent and warp-specialized. One thread produces; each of eight consumer warps owns 32 features of up to 144
// rows, in 144 sums a thread. With tiles of 128 features, two warps share the rows. Rows go in groups of 16, and each
// count of groups has a loop of its own, so that a short tile issues no idle MMA and no loop holds a branch.
// Bound by DRAM below about 500 rows and by the tensor cores above.
#include <atoms/sm121_mma.cuh>
#include <blackwell/gated_codes.cuh>

constexpr int CONSUMER_WARPS = 8;
constexpr int PRODUCER_REGISTERS = 40;
constexpr int CONSUMER_REGISTERS = 232;
constexpr int GROUP_ROWS = 16;
constexpr int MOST_GROUPS = SM121_WARP_ROWS / GROUP_ROWS;
static_assert(SM121_GEMM_SHARED_BYTES <= PORTABLE_SHARED_LIMIT, "sm_12x has no more shared memory");
static_assert(SM121_GEMM_THREADS == (CONSUMER_WARPS + 4) * 32, "the producer needs a warpgroup to hand registers over");

template <int ENCODING, int TILES>
using Sm121Pipeline = Pipeline<ENCODING, TILES, GROUP_ROWS, SM121_GEMM_SHARED_BYTES>;
using Sums = float[2][MOST_GROUPS * 8];

// Where a lane reads in a stage's first step: from the start of the weights, and from the start of the activations.
struct LaneOffsets {
    int weight_codes;
    int weight_scales;
    int row_codes;
    int row_scales;
};

template <int GROUPS, typename Pipe>
INLINE void multiply_step(Sums& sums, const byte* weights, const byte* rows, LaneOffsets at) {
    constexpr int FORMAT = Pipe::FORMAT;
    const auto operand = [&](int j) {
        uint32_t r[4];
        load_matrices(r, weights + at.weight_codes + j * 64 * STEP_BYTES);
        return OperandA<FORMAT>(r, FORMAT == FORMAT_NVFP4 ? load<uint32_t>(weights + at.weight_scales + 8 * j) : 0);
    };
    const OperandA<FORMAT> a[2] = {operand(0), operand(1)};
    // Term by term, so that two MMAs on one sum are far apart.
#pragma unroll
    for (int term = 0; term < Pipe::TERMS; term++) {
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            const byte* const block = rows + group * Pipe::GROUP_BYTES + term * Pipe::TERM_BYTES;
            uint32_t r[4];
            load_matrices(r, block + at.row_codes);
            const uint2 scales = FORMAT == FORMAT_NVFP4 ? load<uint2>(block + at.row_scales) : uint2{};
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const OperandB<FORMAT> b(r + 2 * half, half == 0 ? scales.x : scales.y);
                multiply_add(&sums[0][8 * group + 4 * half], a[0], b);
                multiply_add(&sums[1][8 * group + 4 * half], a[1], b);
            }
        }
    }
}

// The main loop, over all of one tile's stages.
template <int GROUPS, typename Pipe>
INLINE void multiply_tile(Pipe& pipe, Sums& sums, LaneOffsets at) {
#pragma unroll 1
    for (int stage = 0; stage < pipe.stages; stage++) {
        barrier_wait(pipe.full(), pipe.parity);
        if constexpr (GROUPS > 0) {
            const byte* weights = pipe.weights(0);
            const byte* rows = pipe.activations();
#pragma unroll 1
            for (int step = 0; step < pipe.p.stage_steps; step++) {
                multiply_step<GROUPS, Pipe>(sums, weights, rows, at);
                weights += Pipe::WEIGHT_BYTES;
                rows += pipe.rows_bytes;
            }
        }
        // TMA refills the stage through the async proxy, which an arrival alone does not order after these reads.
        fence_async_proxy();
        __syncwarp();
        if (lane_index() == 0) barrier_arrive(pipe.empty());
        pipe.advance();
    }
}

template <int GROUPS, typename Pipe>
INLINE void multiply_groups(int groups, Pipe& pipe, Sums& sums, LaneOffsets at) {
    if (groups == GROUPS) {
        multiply_tile<GROUPS>(pipe, sums, at);
    } else if constexpr (GROUPS > 0) {
        multiply_groups<GROUPS - 1>(groups, pipe, sums, at);
    }
}

// `team` is the warp's half of the block, and the rows are that half's.
template <typename Pipe>
INLINE void store_tile(const GemmParams& p, const Sums& sums, int team, int tile, int first_row, int end_row) {
    const int feature = threadIdx.x / 32 % 4 * 32 + lane_index() / 4 * 4;
    const int lane_row = lane_index() % 4 * 2;
    if (!leaves_codes<Pipe>(p))
        return store_sums(p, sums, tile * TILE_FEATURES + feature, first_row + lane_row, end_row);

    constexpr int BATCH_ROWS = 48;
    using Codes = GatedCodes<Pipe, BATCH_ROWS>;
    static_assert(2 * Codes::TERM_BYTES <= CODE_STAGING_BYTES, "both teams have room");
#pragma unroll
    for (int row = 0; row < SM121_WARP_ROWS; row += BATCH_ROWS) {
        if (first_row + row >= end_row) break;
        const Codes codes{p, team, tile, first_row + row, end_row};
        codes.begin();
        codes.template code<BATCH_ROWS / 4>(sums, row / 4, feature, lane_row);
        codes.flush();
    }
}

template <bool MULTIPLY, typename Pipe>
INLINE void consume(Pipe& pipe, int warp) {
    const GemmParams& p = pipe.p;
    const int lane = lane_index();
    const int team = warp / 4;
    const int tile = Pipe::TILES == 2 ? team : 0;
    const int tile_at = tile * p.stage_steps * Pipe::WEIGHT_BYTES;
    const int weight_codes = tile_at + code_offset(warp % 4 * 16 + lane % 16, lane / 16 * 16);
    const int weight_scales = tile_at + scale_offset(warp % 4 * 16 + lane % 2 * 8 + lane / 4, TILE_FEATURES);
    await_previous_kernel();

    for (int index = blockIdx.x; index < pipe.work_items(); index += gridDim.x) {
        const SteppedItem work = pipe.item(index);
        int skipped_groups = 0;
        int groups = work.groups;
        if (Pipe::TILES == 1) {
            const int first_teams = divide_up(work.groups, 2);
            skipped_groups = team * first_teams;
            groups = team == 0 ? first_teams : work.groups - first_teams;
        }
        const int rows_at = skipped_groups * Pipe::GROUP_BYTES;
        const LaneOffsets at{weight_codes, weight_scales,
                             rows_at + code_offset(lane % 8 + lane / 16 * 8, lane / 8 % 2 * 16),
                             rows_at + scale_offset(lane / 4, GROUP_ROWS)};
        Sums sums = {};
        if constexpr (MULTIPLY) {
            multiply_groups<MOST_GROUPS>(groups, pipe, sums, at);
            const int first_row = (work.first_group + skipped_groups) * GROUP_ROWS;
            const int end_row = min(first_row + groups * GROUP_ROWS, work.end_row);
            store_tile<Pipe>(work.for_epilogue(p), sums, team, work.first_tile + tile, first_row, end_row);
        } else {
            multiply_tile<0>(pipe, sums, at);
        }
    }
}

template <int ENCODING, int TILES, bool MULTIPLY = true>
INLINE void sm121_gemm(const GemmParams& p) {
    Sm121Pipeline<ENCODING, TILES>::init(CONSUMER_WARPS);
    __syncthreads();
    const int warp = warp_index();
    if (warp >= CONSUMER_WARPS) {
        shrink_registers<PRODUCER_REGISTERS>();
        if (warp == CONSUMER_WARPS && elect_one()) Sm121Pipeline<ENCODING, TILES>(p).produce();
    } else {
        grow_registers<CONSUMER_REGISTERS>();
        Sm121Pipeline<ENCODING, TILES> pipe(p);
        consume<MULTIPLY>(pipe, warp);
    }
}

STEPPED_GEMMS(sm121_gemm, SM121_GEMM_THREADS)

// W4A4 with its MMAs and its epilogue compiled out: how fast the pipeline alone can stream.
KERNEL(sm121_stream_128, GemmParams, SM121_GEMM_THREADS, 1) { sm121_gemm<ENCODING_NVFP4, 1, false>(p); }
KERNEL(sm121_stream_256, GemmParams, SM121_GEMM_THREADS, 1) { sm121_gemm<ENCODING_NVFP4, 2, false>(p); }
