// The row-wise operations, each fused with the quantizer of the projection that reads it.
//
//   in   in      [rows, width]  bf16, width a multiple of 128
//   out  values  [rows, width]  bf16, and/or
//        codes   e4m3 in stage order (common.cuh), with scales [rows] f32
//
// One block owns one row and holds it in registers. The block's size depends on the width alone, so a
// row's bits do not depend on what else is in the pass. Bound by memory. Reference: Precision::round_row.
#include "common.cuh"

constexpr int VECTORS = ROW_VALUES_PER_THREAD / 8;
using Row = float[VECTORS][8];

INLINE int column_of(int vector) { return (vector * blockDim.x + threadIdx.x) * 8; }

// Zeros past the width.
INLINE void load_row(Row& x, const bf16* row, int width) {
#pragma unroll
    for (int v = 0; v < VECTORS; v++) unpack_eight(column_of(v) < width ? load<uint4>(row + column_of(v)) : uint4{}, x[v]);
}

// Gives lane w of every warp the value of warp w, and other lanes zero. Each use has its own `place`.
INLINE float exchange_warps(float value, int place) {
    float* const shared = reinterpret_cast<float*>(shared_memory()) + 32 * place;
    if (lane_index() == 0) shared[threadIdx.x / 32] = value;
    __syncthreads();
    return lane_index() < int(blockDim.x / 32) ? shared[lane_index()] : 0;
}

INLINE void store_row(const RowParams& p, const Row& x) {
    const int row = blockIdx.x;
    if (p.out.values) {
#pragma unroll
        for (int v = 0; v < VECTORS; v++) {
            if (column_of(v) < p.width) store(p.out.values + size_t(row) * p.width + column_of(v), pack_eight(x[v]));
        }
    }
    if (!p.out.codes) return;

    float largest = 1e-30f;
#pragma unroll
    for (int i = 0; i < VECTORS * 8; i++) largest = fmaxf(largest, fabsf(x[i / 8][i % 8]));
    largest = max_lanes<32>(exchange_warps(max_lanes<32>(largest), 1));
    if (threadIdx.x == 0) p.out.scales[row] = largest / 448;
    const float inverse = 448 / largest;
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
        const int column = column_of(v);
        const auto pair = [&](int i) { return pack_e4m3(x[v][i] * inverse, x[v][i + 1] * inverse); };
        const size_t at = quantized_stage_offset(column / 128, gridDim.x) + swizzled<128>(row, column / 16 % 8) + column % 16;
        if (column < p.width) store(p.out.codes + at, uint2{pair(0) | pair(2) << 16, pair(4) | pair(6) << 16});
    }
}

KERNEL(quantize, RowParams, ROW_MOST_THREADS, 1) {
    await_previous_kernel();
    Row x;
    load_row(x, p.in + size_t(blockIdx.x) * p.width, p.width);
    store_row(p, x);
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
