// The row-wise operations, each fused with the quantizer of the projection that reads it.
//
//   in   in      [rows, width]  bf16, width a multiple of 128
//   out  values  [rows, width]  bf16, and/or
//        encoded as its GEMM reads it (steps.cuh; common.cuh for Hopper), with a scale a row
//
// One block owns one row and holds it in registers. The block's size depends on the width alone, so a
// row's bits do not depend on what else is in the pass. Bound by memory. Reference: Precision::round_row.
#include "steps.cuh"

constexpr int VECTORS = ROW_VALUES_PER_THREAD / 8;
using Row = float[VECTORS][8];

INLINE int column_of(int vector) { return (vector * blockDim.x + threadIdx.x) * 8; }

// Zeros past the width.
INLINE void load_row(Row& x, const bf16* row, int width) {
#pragma unroll
    for (int v = 0; v < VECTORS; v++)
        unpack_eight(column_of(v) < width ? load<uint4>(row + column_of(v)) : uint4{}, x[v]);
}

// Gives lane w of every warp the value of warp w, and other lanes zero. Each use has its own `place`.
INLINE float exchange_warps(float value, int place) {
    float* const shared = reinterpret_cast<float*>(shared_memory()) + 32 * place;
    if (lane_index() == 0) shared[threadIdx.x / 32] = value;
    __syncthreads();
    return lane_index() < int(blockDim.x / 32) ? shared[lane_index()] : 0;
}

// The row's largest magnitude, from each thread's. NaN counts as infinite.
INLINE float largest_in_row(uint32_t own) {
    return max_lanes<32>(exchange_warps(max_lanes<32>(__uint_as_float(min(own, 0x7F800000u))), 1));
}

INLINE uint32_t largest_of(const float (&x)[8]) {
    uint32_t largest = 0;
#pragma unroll
    for (int i = 0; i < 8; i++) largest = max(largest, magnitude(x[i]));
    return largest;
}

// Stores the row's scale, and returns what takes its values to E4M3's range.
INLINE float choose_e4m3_scale(const RowParams& p, float largest) {
    largest = fmaxf(largest, 1e-30f);
    if (threadIdx.x == 0) p.encoded.row_scales[blockIdx.x] = largest / 448;
    return 448 / largest;
}

INLINE uint2 e4m3_codes(const float (&x)[8], float inverse) {
    const auto pair = [&](int i) { return pack_e4m3(x[i] * inverse, x[i + 1] * inverse); };
    return {pair(0) | pair(2) << 16, pair(4) | pair(6) << 16};
}

// In the order of sm90_tiles.cuh. Threads two apart swap half their codes, so that each has eight that lie together.
INLINE void store_sm90_codes(const RowParams& p, int vector, uint2 codes) {
    const int odd = threadIdx.x / 2 % 2, piece = threadIdx.x / 8 % 2 * 4 + threadIdx.x % 2 * 2 + odd;
    const uint32_t theirs = __shfl_xor_sync(ALL_LANES, odd ? codes.x : codes.y, 2);
    const uint32_t at = quantized_stage_offset(vector * (blockDim.x / 16) + threadIdx.x / 16, gridDim.x) +
                        swizzled<128>(blockIdx.x, piece) + threadIdx.x / 4 % 2 * 8;
    if (column_of(vector) < p.width) store(p.encoded.codes + at, uint2{odd ? theirs : codes.x, odd ? codes.y : theirs});
}

INLINE void store_e4m3(const RowParams& p, const Row& x, float largest) {
    const EncodedRow<ENCODING_E4M3> stepped(p.encoded, blockIdx.x, gridDim.x);
    const float inverse = choose_e4m3_scale(p, largest);
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
        const uint2 codes = e4m3_codes(x[v], inverse);
        if (p.encoded.encoding == ENCODING_SM90_E4M3) {
            store_sm90_codes(p, v, codes);
        } else if (column_of(v) < p.width) {
            store(stepped.codes(column_of(v)), codes);
        }
    }
}

// Two neighbouring threads hold a block, and eight a step.
template <int ENCODING>
INLINE void store_nvfp4(const RowParams& p, Row& x, float largest) {
    const EncodedRow<ENCODING> to(p.encoded, blockIdx.x, gridDim.x);
    const float outer = outer_scale(wide_scale(magnitude(largest))), inverse_outer = 1 / outer;
    if (threadIdx.x == 0) p.encoded.row_scales[blockIdx.x] = outer;
#pragma unroll
    for (int i = 0; i < VECTORS * terms_of(ENCODING); i++) {
        const int v = i / terms_of(ENCODING), term = i % terms_of(ENCODING), column = column_of(v);
        const uint32_t own = largest_of(x[v]);
        const float scale = wide_scale(max(own, __shfl_xor_sync(ALL_LANES, own, 1))), inverse = inverse_of_wide(scale);
        uint32_t codes = 0;
#pragma unroll
        for (int k = 0; k < 8; k += 2) codes |= take_codes(x[v][k], x[v][k + 1], scale, inverse) << 4 * k;
        if (column >= p.width) continue;
        store(to.codes(column / 2, term), codes);
        if (column % 16 == 0) to.scales(column / 64, term)[column / 16 % 4] = pack_e4m3(scale * inverse_outer, 0);
    }
}

INLINE void store_row(const RowParams& p, Row& x) {
    const bool stepped_bf16 = p.encoded.codes && p.encoded.encoding == ENCODING_BF16;
    uint32_t own = 0;
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
        if (column_of(v) >= p.width) continue;
        if (p.values) store(p.values + size_t(blockIdx.x) * p.width + column_of(v), pack_eight(x[v]));
        if (stepped_bf16)
            store(EncodedRow<ENCODING_BF16>(p.encoded, blockIdx.x, gridDim.x).codes(2 * column_of(v)),
                  pack_eight(x[v]));
        own = max(own, largest_of(x[v]));
    }
    if (!p.encoded.codes || stepped_bf16) return;

    const float largest = largest_in_row(own);
    if (p.encoded.encoding == ENCODING_NVFP4) return store_nvfp4<ENCODING_NVFP4>(p, x, largest);
    if (p.encoded.encoding == ENCODING_NVFP4_TWICE) return store_nvfp4<ENCODING_NVFP4_TWICE>(p, x, largest);
    store_e4m3(p, x, largest);
}

// A thread owns the four scales of one step, in each term.
template <int ENCODING>
INLINE void narrow_row(const RowParams& p) {
    constexpr int TERMS = terms_of(ENCODING);
    const int step = threadIdx.x, steps = p.width / 64;
    uint2 wide[TERMS] = {};
#pragma unroll
    for (int term = 0; term < TERMS; term++) {
        if (step < steps) wide[term] = load<uint2>(p.in + ((size_t(blockIdx.x) * TERMS + term) * steps + step) * 4);
    }
    const uint2 first = wide[0];
    const float outer = outer_scale(largest_in_row(max(max(first.x << 16, first.x), max(first.y << 16, first.y))));
    if (threadIdx.x == 0) p.encoded.row_scales[blockIdx.x] = outer;
    const auto narrow = [inverse = 1 / outer](uint32_t pair) {
        return pack_e4m3(low_bf16(pair) * inverse, high_bf16(pair) * inverse);
    };
    const EncodedRow<ENCODING> to(p.encoded, blockIdx.x, gridDim.x);
#pragma unroll
    for (int term = 0; term < TERMS; term++) {
        if (step < steps) store(to.scales(step, term), narrow(wide[term].x) | narrow(wide[term].y) << 16);
    }
}

// Finishes what a GEMM's EPILOGUE_GATED_CODES began. `in` is its wide scales.
KERNEL(narrow_scales, RowParams, ROW_MOST_THREADS, 1) {
    await_previous_kernel();
    p.encoded.encoding == ENCODING_NVFP4 ? narrow_row<ENCODING_NVFP4>(p) : narrow_row<ENCODING_NVFP4_TWICE>(p);
}

KERNEL(quantize, RowParams, ROW_MOST_THREADS, 1) {
    await_previous_kernel();
    Row x;
    load_row(x, p.in + size_t(blockIdx.x) * p.width, p.width);
    store_row(p, x);
}

// The same for Hopper, whose MLP rows are wide. They stay packed, so that an SM has several in flight.
KERNEL(quantize_sm90, RowParams, ROW_MOST_THREADS / 2, 2) {
    await_previous_kernel();
    uint4 packed[2 * VECTORS];
    uint32_t own = 0;
    const bf16* const row = p.in + size_t(blockIdx.x) * p.width;
#pragma unroll
    for (int v = 0; v < 2 * VECTORS; v++)
        packed[v] = column_of(v) < p.width ? load<uint4>(row + column_of(v)) : uint4{};
#pragma unroll
    for (const uint4& x : packed) own = larger_bf16(own, larger_bf16(larger_bf16(x.x, x.y), larger_bf16(x.z, x.w)));
    const float inverse =
        choose_e4m3_scale(p, largest_in_row(max(magnitude(low_bf16(own)), magnitude(high_bf16(own)))));
#pragma unroll
    for (int v = 0; v < 2 * VECTORS; v++) {
        float x[8];
        unpack_eight(packed[v], x);
        store_sm90_codes(p, v, e4m3_codes(x, inverse));
    }
}

// rms(in) * weight.
KERNEL(rms_norm, RowParams, ROW_MOST_THREADS, 1) {
    await_previous_kernel();
    Row x;
    load_row(x, p.in + size_t(blockIdx.x) * p.width, p.width);
    float squares = 0;
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
        float weight[8] = {};
        if (column_of(v) < p.width) load_eight(p.weight + column_of(v), weight);
        squares += sum_of_squares(x[v]);
#pragma unroll
        for (int i = 0; i < 8; i++) x[v][i] *= weight[i];
    }
    squares = sum_lanes<32>(exchange_warps(sum_lanes<32>(squares), 0));
    const float scale = rsqrtf(squares / p.width + p.epsilon);
#pragma unroll
    for (int i = 0; i < VECTORS * 8; i++) x[i / 8][i % 8] *= scale;
    store_row(p, x);
}

// DeltaNet's output: rms(in) * weight * silu(gate) over each head of 128, which is 16 lanes. May work in place.
KERNEL(gated_norm, RowParams, ROW_MOST_THREADS, 1) {
    float weight[8];
    load_eight(p.weight + threadIdx.x % 16 * 8, weight);
    await_previous_kernel();
    Row x, gate;
    load_row(x, p.in + size_t(blockIdx.x) * p.width, p.width);
    load_row(gate, p.gate + size_t(blockIdx.x) * p.gate_stride, p.width);
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
        const float scale = rsqrtf(sum_lanes<16>(sum_of_squares(x[v])) / 128 + p.epsilon);
#pragma unroll
        for (int i = 0; i < 8; i++) x[v][i] = x[v][i] * scale * weight[i] * silu(gate[v][i]);
    }
    store_row(p, x);
}
