// The GEMMs of the DGX Spark and of sm_120: W4A4, W4A8 as two NVFP4 terms, W8A8 and BF16.
//
//   in   tiles, activations  in steps (steps.cuh), with a scale a feature and, unless BF16, a scale a row
//   out  by epilogue (gemm.cuh, stepped_gemm.cuh)
//
// Persistent. One thread produces; each of eight consumer warps owns 32 features of up to 144 rows, in 144 sums a
// thread. With tiles of 128 features, two warps share the rows. Rows go in groups of 16, and each count of groups has a
// loop of its own, so that a short tile issues no idle MMA and no loop holds a branch.
// Bound by DRAM below about 500 rows and by the tensor cores above.
#include <atoms/sm121_mma.cuh>

#include "stepped_gemm.cuh"

constexpr int CONSUMER_WARPS = 8, MOST_GROUPS = SM121_WARP_ROWS / 16;
static_assert(SM121_GEMM_SHARED_BYTES <= PORTABLE_SHARED_LIMIT && SM121_GEMM_THREADS == (CONSUMER_WARPS + 4) * 32);

template <int ENCODING, int TILES>
using Sm121Pipeline = Pipeline<ENCODING, TILES, 16, SM121_GEMM_SHARED_BYTES>;
using Sums = float[2][MOST_GROUPS * 8];

// One tile's stages. `codes` and `scales` are the lane's places in the stage's first block of weights.
template <int GROUPS, typename Pipe>
INLINE void multiply_tile(Pipe& pipe, Sums& sums, int codes, int scales, int rows_offset) {
    constexpr int FORMAT = Pipe::FORMAT;
    const int lane = lane_index();
    const int row_codes = rows_offset + code_offset(lane % 8 + lane / 16 * 8, lane / 8 % 2 * 16);
    const int row_scales = rows_offset + scale_offset(lane / 4, 16);
#pragma unroll 1
    for (int stage = 0; stage < pipe.stages; stage++, pipe.advance()) {
        barrier_wait(pipe.full(), pipe.parity);
        const byte *weights = pipe.weights(0), *rows = pipe.activations();
#pragma unroll 1
        for (int step = 0; GROUPS > 0 && step < pipe.p.stage_steps; step++) {
            const auto operand = [&](int j) {
                uint32_t r[4];
                load_matrices(r, weights + codes + j * 64 * STEP_BYTES);
                return OperandA<FORMAT>(r, FORMAT == FORMAT_NVFP4 ? load<uint32_t>(weights + scales + 8 * j) : 0);
            };
            const OperandA<FORMAT> a[2] = {operand(0), operand(1)};
            // Term by term, so that two MMAs on one sum are far apart.
#pragma unroll
            for (int i = 0; i < Pipe::TERMS * GROUPS; i++) {
                const int group = i < GROUPS ? i : i - GROUPS,
                          at = group * Pipe::GROUP_BYTES + (i >= GROUPS) * Pipe::TERM_BYTES;
                uint32_t r[4];
                load_matrices(r, rows + row_codes + at);
                const uint2 words = FORMAT == FORMAT_NVFP4 ? load<uint2>(rows + row_scales + at) : uint2{};
#pragma unroll
                for (int half = 0; half < 2; half++) {
                    const OperandB<FORMAT> b(r + 2 * half, half == 0 ? words.x : words.y);
                    multiply_add(&sums[0][8 * group + 4 * half], a[0], b);
                    multiply_add(&sums[1][8 * group + 4 * half], a[1], b);
                }
            }
            weights += Pipe::WEIGHT_BYTES, rows += pipe.rows_bytes;
        }
        // Every lane, so that each releases its own reads, which a race checker can follow.
        barrier_arrive(pipe.empty());
    }
}

template <int GROUPS, typename Pipe>
INLINE void multiply_groups(int groups, Pipe& pipe, Sums& sums, int codes, int scales, int rows_offset) {
    if (groups == GROUPS) {
        multiply_tile<GROUPS>(pipe, sums, codes, scales, rows_offset);
    } else if constexpr (GROUPS > 0) {
        multiply_groups<GROUPS - 1>(groups, pipe, sums, codes, scales, rows_offset);
    }
}

template <bool MULTIPLY, typename Pipe>
INLINE void consume(Pipe& pipe, int warp) {
    const GemmParams& p = pipe.p;
    const int lane = lane_index(), tile = Pipe::TILES == 2 ? warp / 4 : 0,
              tile_offset = tile * p.stage_steps * Pipe::WEIGHT_BYTES;
    const int codes = tile_offset + code_offset(warp % 4 * 16 + lane % 16, lane / 16 * 16);
    const int scales = tile_offset + scale_offset(warp % 4 * 16 + lane % 2 * 8 + lane / 4, TILE_FEATURES);
    await_previous_kernel();

    for (int item = blockIdx.x; item < pipe.work_items(); item += gridDim.x) {
        const TilePlace place = pipe.place(item);
        int first_group = 0, groups = pipe.groups_in(place);
        if (Pipe::TILES == 1) {
            const int lower = divide_up(groups, 2);
            first_group = warp < 4 ? 0 : lower, groups = warp < 4 ? lower : groups - lower;
        }
        Sums sums = {};
        multiply_groups<MULTIPLY ? MOST_GROUPS : 0>(MULTIPLY ? groups : 0, pipe, sums, codes, scales,
                                                    first_group * Pipe::GROUP_BYTES);
        if (!MULTIPLY) continue;

        const int feature =
            (p.first_tile + place.features * Pipe::TILES + tile) * TILE_FEATURES + warp % 4 * 32 + lane / 4 * 4;
        const int row = place.rows * p.tile_rows + 16 * first_group;
        store_stepped<Pipe>(p, sums, feature, row + lane % 4 * 2, min(row + 16 * groups, p.rows));
    }
}

template <int ENCODING, int TILES, bool MULTIPLY = true>
INLINE void sm121_gemm(const GemmParams& p) {
    Sm121Pipeline<ENCODING, TILES>::init(CONSUMER_WARPS * 32);
    __syncthreads();
    const int warp = warp_index();
    if (warp >= CONSUMER_WARPS) {
        shrink_registers<40>();
        if (threadIdx.x == CONSUMER_WARPS * 32) Sm121Pipeline<ENCODING, TILES>(p).produce();
    } else {
        grow_registers<232>();
        Sm121Pipeline<ENCODING, TILES> pipe(p);
        consume<MULTIPLY>(pipe, warp);
    }
}

STEPPED_GEMMS(sm121_gemm, SM121_GEMM_THREADS)

// W4A4 with its MMAs and its epilogue compiled out: how fast the pipeline alone can stream.
KERNEL(sm121_stream_128, GemmParams, SM121_GEMM_THREADS, 1) { sm121_gemm<ENCODING_NVFP4, 1, false>(p); }
KERNEL(sm121_stream_256, GemmParams, SM121_GEMM_THREADS, 1) { sm121_gemm<ENCODING_NVFP4, 2, false>(p); }
