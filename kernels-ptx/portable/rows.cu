// The row-wise operations, each fused with the quantizer of the projection that reads it.
//
//   in   in      [rows, width]  bf16, width a multiple of 128
//   out  values  [rows, width]  bf16, and/or
//        encoded as its GEMM reads it (steps.cuh; common.cuh for Hopper), with a scale a row
//
// One block owns one row and holds it in registers. The block's size depends on the width alone, so a
// row's bits do not depend on what else is in the pass. Bound by memory. Reference: Precision::round_row.
#include <portable/discard.cuh>
#include <portable/row_encoding.cuh>

INLINE bf16* input_row(const RowParams& p) { return p.in + size_t(blockIdx.x) * p.width; }

// Rounds each sum to BF16, as TMA's reduction does.
INLINE uint32_t add_bf16_pairs(uint32_t a, uint32_t b) {
    return pack_bf16(low_bf16(a) + low_bf16(b), high_bf16(a) + high_bf16(b));
}

// Loads a row of the residual, after making the additions that a split-K GEMM has left.
INLINE void load_residual(const RowParams& p, Row& x) {
    constexpr int MOST_ADDENDS = SM90_MOST_SLICES - 1;
    if (p.addend_count == 0) return load_row(x, input_row(p), p.width);
    uint4 sums[VECTORS];
    uint4 addends[MOST_ADDENDS][VECTORS];
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
        sums[v] = load_vector(input_row(p), v, p.width);
#pragma unroll
        for (int i = 0; i < MOST_ADDENDS; i++) {
            const bf16* const row = p.addends + (size_t(i) * p.rows + blockIdx.x) * p.width;
            addends[i][v] = load_vector(row, v, i < p.addend_count ? p.width : 0);
        }
    }
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
        uint4& sum = sums[v];
#pragma unroll
        for (int i = 0; i < MOST_ADDENDS; i++) {
            if (i >= p.addend_count) break;
            const uint4 more = addends[i][v];
            sum = {add_bf16_pairs(sum.x, more.x), add_bf16_pairs(sum.y, more.y), add_bf16_pairs(sum.z, more.z),
                   add_bf16_pairs(sum.w, more.w)};
        }
        if (column_of(v) < p.width) store(input_row(p) + column_of(v), sum);
        unpack_eight(sum, x[v]);
    }
}

// Only the additions, for rows that no norm reads next.
KERNEL(settle_residual, RowParams, ROW_MOST_THREADS, 1) {
    await_previous_kernel();
    Row x;
    load_residual(p, x);
}

KERNEL(quantize, RowParams, ROW_MOST_THREADS, 1) {
    await_previous_kernel();
    const int to = p.places ? p.places[blockIdx.x] : blockIdx.x;
    const int from = p.slots_a_row > 0 ? blockIdx.x / p.slots_a_row : to;
    Row x;
    load_row(x, p.in + size_t(from) * p.width, p.width);
    store_row(p, to, x);
    discard_dead_ranges(p);
}

// The same for Hopper, whose MLP rows are wide. They stay packed, so that an SM has several in flight.
KERNEL(quantize_sm90, RowParams, ROW_MOST_THREADS / 2, 2) {
    await_previous_kernel();
    uint4 packed[2 * VECTORS];
#pragma unroll
    for (int v = 0; v < 2 * VECTORS; v++) packed[v] = load_vector(input_row(p), v, p.width);
    uint32_t own = 0;
#pragma unroll
    for (const uint4& x : packed) own = larger_bf16(own, larger_bf16(larger_bf16(x.x, x.y), larger_bf16(x.z, x.w)));
    const float largest = largest_in_row(max(magnitude(low_bf16(own)), magnitude(high_bf16(own))));
    const float inverse = choose_e4m3_scale(p, blockIdx.x, largest);
#pragma unroll
    for (int v = 0; v < 2 * VECTORS; v++) {
        float x[8];
        unpack_eight(packed[v], x);
        store_sm90_codes(p, blockIdx.x, v, e4m3_codes(x, inverse));
    }
    discard_dead_ranges(p);
}

// rms(in) * weight.
KERNEL(rms_norm, RowParams, ROW_MOST_THREADS, 1) {
    await_previous_kernel();
    Row x;
    load_residual(p, x);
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
    const float inverse_rms = rsqrtf(squares / p.width + p.epsilon);
    if (p.inverse_rms && threadIdx.x == 0) p.inverse_rms[blockIdx.x] = inverse_rms;
#pragma unroll
    for (int i = 0; i < VECTORS * 8; i++) x[i / 8][i % 8] *= inverse_rms;
    store_row(p, blockIdx.x, x);
    discard_dead_ranges(p);
}

// DeltaNet's output: rms(in) * weight * silu(gate) over each head of 128, which is 16 lanes. May work in place.
KERNEL(gated_norm, RowParams, ROW_MOST_THREADS, 1) {
    constexpr int HEAD = 128;
    float weight[8];
    load_eight(p.weight + threadIdx.x % (HEAD / 8) * 8, weight);
    await_previous_kernel();
    Row x;
    Row gate;
    load_row(x, input_row(p), p.width);
    load_row(gate, p.gate + size_t(blockIdx.x) * p.gate_stride, p.width);
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
        const float inverse_rms = rsqrtf(sum_lanes<HEAD / 8>(sum_of_squares(x[v])) / HEAD + p.epsilon);
#pragma unroll
        for (int i = 0; i < 8; i++) x[v][i] = x[v][i] * inverse_rms * weight[i] * silu(gate[v][i]);
    }
    store_row(p, blockIdx.x, x);
    discard_dead_ranges(p);
}
