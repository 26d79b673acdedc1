// The epilogue that leaves SiLU(gate) * up as NVFP4 codes with wide scales, which narrow_scales.cu finishes.
//
// A warp's 32 features make one block of 16 codes, which is a quarter of a 32-byte sector. So the four warps of a
// weight tile, a team, gather their blocks in shared memory, and store whole sectors from there.
#pragma once

#include <atoms/store.cuh>
#include <blackwell/pipeline.cuh>

template <typename Pipe>
INLINE bool leaves_codes(const GemmParams& p) {
    return Pipe::FORMAT == FORMAT_NVFP4 && p.epilogue == EPILOGUE_GATED_CODES;
}

// ROWS rows of one weight tile's results, which are one step of the next GEMM's activations.
template <typename Pipe, int ROWS>
struct GatedCodes {
    static constexpr int TEAM_THREADS = 128;
    // Each term has its rows' codes, and then their wide scales.
    static constexpr int SCALES_AT = ROWS * STEP_BYTES;
    static constexpr int TERM_BYTES = SCALES_AT + ROWS * WIDE_SCALE_BYTES;
    static_assert(TERM_BYTES <= CODE_STAGING_BYTES && 2 * ROWS <= TEAM_THREADS, "a team stores a term at once");

    const GemmParams& p;
    const int team;
    const int tile;
    const int first_row;
    const int end_row;

    INLINE byte* staging(int term) const { return Pipe::code_staging() + (team * Pipe::TERMS + term) * TERM_BYTES; }

    // Comes before `code`, so that the rows before these have left.
    INLINE void begin() const { sync_threads(1 + team, TEAM_THREADS); }

    // Codes COUNT of the lane's rows, from its `first`th. They come in pairs, eight rows apart, from row `lane_row`
    // of these ROWS. `feature` is the lane's first in the tile.
    template <int COUNT, int MMAS, int SUMS>
    INLINE void code(const float (&sums)[MMAS][SUMS], int first, int feature, int lane_row) const {
        float2 feature_scale[MMAS];
        float row_scale[COUNT];
#pragma unroll
        for (int j = 0; j < MMAS; j++) {
            feature_scale[j] = load<float2>(p.feature_scales + tile * TILE_FEATURES + feature + 2 * j);
        }
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            const int row = first_row + lane_row + i / 2 * 8 + i % 2;
            row_scale[i] = row < end_row ? p.row_scales[row] : 0;
        }
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            const int sum = (first + i) / 2 * 4 + i % 2;
            float y[2];
#pragma unroll
            for (int j = 0; j < MMAS; j++) {
                const float gate = sums[j][sum] * feature_scale[j].x * row_scale[i];
                y[j] = silu(gate) * (sums[j][sum + 2] * feature_scale[j].y * row_scale[i]);
            }
            if (MMAS == 1) y[1] = __shfl_xor_sync(ALL_LANES, y[0], 2);
            code_pair(y, feature, lane_row, i / 2 * 8 + i % 2);
        }
    }

    // Two neighbouring results of the row that lies `further` past `lane_row`, in the same four rows of a swizzle.
    INLINE void code_pair(float (&y)[2], int feature, int lane_row, int further) const {
        const int code_at = code_offset(lane_row, feature / 4) + further * STEP_BYTES;
        const int scale_at = SCALES_AT + (lane_row + further) * WIDE_SCALE_BYTES + feature / 32 * 2;
#pragma unroll
        for (int term = 0; term < Pipe::TERMS; term++) {
            uint32_t largest = max(magnitude(y[0]), magnitude(y[1]));
#pragma unroll
            for (int lanes = 4; lanes < 32; lanes *= 2) {
                largest = max(largest, __shfl_xor_sync(ALL_LANES, largest, lanes));
            }
            const float scale = wide_scale(largest);
            const uint32_t codes = take_codes(y[0], y[1], scale, inverse_of_wide(scale));
            store_shared_if(feature % 4 == 0, staging(term) + code_at, uint8_t(codes));
            store_shared_if(feature % 32 == 0, staging(term) + scale_at, uint16_t(__float_as_uint(scale) >> 16));
        }
    }

    // A thread stores half a row's codes, and some the scales of two rows.
    INLINE void flush() const {
        sync_threads(1 + team, TEAM_THREADS);
        const int thread = threadIdx.x % TEAM_THREADS;
        const int rows = min(ROWS, end_row - first_row);
        const int half = thread % 2 * 16;
        const EncodedRow<Pipe::ENCODING> to(p.gated, first_row + thread / 2, p.rows);
#pragma unroll
        for (int term = 0; term < Pipe::TERMS; term++) {
            if (thread / 2 < rows) {
                store(to.codes(tile * STEP_BYTES + half, term),
                      load<uint4>(staging(term) + code_offset(thread / 2, half)));
            }
            if (2 * thread < rows) {
                const int at = wide_scales_index(tile, term, Pipe::TERMS, first_row + 2 * thread, p.rows);
                store(p.wide_scales + at, load<uint4>(staging(term) + SCALES_AT + 16 * thread));
            }
        }
    }
};
