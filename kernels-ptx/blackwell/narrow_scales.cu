// Finishes what a GEMM's EPILOGUE_GATED_CODES began: finds each row's outer scale, and brings its wide scales to E4M3.
//
//   in   in       [steps, terms, rows rounded up to 16, 4]  bf16, the wide scales
//   out  encoded  the blocks' scales (portable/steps.cuh), and a scale a row
//
// A block owns 16 rows, whose scales lie together in every step, and a thread owns one of them in every 32nd step.
// Bound by latency. Reference: Precision::round_row.
#include <portable/discard.cuh>
#include <portable/steps.cuh>

constexpr int STEP_LANES = NARROW_THREADS / NARROW_ROWS;
constexpr int WARPS = NARROW_THREADS / 32;
static_assert(WARPS * NARROW_ROWS * 4 <= NARROW_SHARED_BYTES, "each warp leaves a word for each row");

// The largest of a row's scales, from each of its threads'.
INLINE uint32_t largest_in_row(uint32_t own) {
    uint32_t* const shared = reinterpret_cast<uint32_t*>(shared_memory()) + threadIdx.x % NARROW_ROWS;
    own = max(own, __shfl_xor_sync(ALL_LANES, own, NARROW_ROWS));
    if (lane_index() < NARROW_ROWS) shared[threadIdx.x / 32 * NARROW_ROWS] = own;
    __syncthreads();
#pragma unroll
    for (int warp = 0; warp < WARPS; warp++) own = max(own, shared[warp * NARROW_ROWS]);
    return own;
}

template <int ENCODING>
INLINE void narrow_rows(const RowParams& p) {
    constexpr int TERMS = terms_of(ENCODING);
    const int row = blockIdx.x * NARROW_ROWS + threadIdx.x % NARROW_ROWS;
    const int steps = row < p.rows ? p.width / step_inputs(FORMAT_NVFP4) : 0;
    const auto wide_scales = [&](int step, int term) {
        return load<uint2>(p.in + wide_scales_index(step, term, TERMS, row, p.rows));
    };

    // The first term has the largest. Scales are positive, so a word's high half decides how it compares.
    uint32_t own = 0;
#pragma unroll 9
    for (int step = threadIdx.x / NARROW_ROWS; step < steps; step += STEP_LANES) {
        const uint2 wide = wide_scales(step, 0);
        own = max(own, max(max(wide.x << 16, wide.x), max(wide.y << 16, wide.y)));
    }
    const float outer = outer_scale(__uint_as_float(min(largest_in_row(own), INFINITY_BITS)));
    if (threadIdx.x < NARROW_ROWS && row < p.rows) p.encoded.row_scales[row] = outer;

    const auto narrow = [inverse = 1 / outer](uint32_t pair) {
        return pack_e4m3(low_bf16(pair) * inverse, high_bf16(pair) * inverse);
    };
    const EncodedRow<ENCODING> to(p.encoded, row, p.rows);
#pragma unroll 3
    for (int step = threadIdx.x / NARROW_ROWS; step < steps; step += STEP_LANES) {
#pragma unroll
        for (int term = 0; term < TERMS; term++) {
            const uint2 wide = wide_scales(step, term);
            store(to.scales(step, term), narrow(wide.x) | narrow(wide.y) << 16);
        }
    }
}

KERNEL(narrow_scales, RowParams, NARROW_THREADS, 1) {
    await_previous_kernel();
    if (p.encoded.encoding == ENCODING_NVFP4) {
        narrow_rows<ENCODING_NVFP4>(p);
    } else {
        narrow_rows<ENCODING_NVFP4_TWICE>(p);
    }
    discard_dead_ranges(p);
}
