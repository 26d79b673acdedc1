// How a row-wise kernel (rows.cu) holds its row, and stores it as the projection that comes next will read it.
#pragma once

#include <portable/steps.cuh>

// A thread's share of a row, eight neighbouring values at a time.
constexpr int VECTORS = ROW_VALUES_PER_THREAD / 8;
using Row = float[VECTORS][8];

constexpr float E4M3_MAX = 448;

INLINE int column_of(int vector) { return (vector * blockDim.x + threadIdx.x) * 8; }

// Zeros past the width.
INLINE uint4 load_vector(const bf16* row, int vector, int width) {
    return column_of(vector) < width ? load<uint4>(row + column_of(vector)) : uint4{};
}

INLINE void load_row(Row& x, const bf16* row, int width) {
#pragma unroll
    for (int v = 0; v < VECTORS; v++) unpack_eight(load_vector(row, v, width), x[v]);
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
    const float in_warp = max_lanes<32>(__uint_as_float(min(own, INFINITY_BITS)));
    return max_lanes<32>(exchange_warps(in_warp, 1));
}

INLINE uint32_t largest_of(const float (&x)[8]) {
    uint32_t largest = 0;
#pragma unroll
    for (int i = 0; i < 8; i++) largest = max(largest, magnitude(x[i]));
    return largest;
}

// Stores the row's scale, and returns what takes its values to E4M3's range.
INLINE float choose_e4m3_scale(const RowParams& p, int row, float largest) {
    largest = fmaxf(largest, 1e-30f);
    if (threadIdx.x == 0) p.encoded.row_scales[row] = largest / E4M3_MAX;
    return E4M3_MAX / largest;
}

INLINE uint2 e4m3_codes(const float (&x)[8], float inverse) {
    const auto pair = [&](int i) { return pack_e4m3(x[i] * inverse, x[i + 1] * inverse); };
    return {pair(0) | pair(2) << 16, pair(4) | pair(6) << 16};
}

// In the order of sm90/tiles.cuh. Threads two apart swap half their codes, so that each has eight that lie together.
INLINE void store_sm90_codes(const RowParams& p, int row, int vector, uint2 codes) {
    const int odd = threadIdx.x / 2 % 2;
    const uint32_t theirs = __shfl_xor_sync(ALL_LANES, odd ? codes.x : codes.y, 2);
    const uint2 together = odd ? uint2{theirs, codes.y} : uint2{codes.x, theirs};
    const int stage = vector * (blockDim.x / 16) + threadIdx.x / 16;
    const int piece = threadIdx.x / 8 % 2 * 4 + threadIdx.x % 2 * 2 + odd;
    const uint32_t at = quantized_stage_offset(stage, p.rows) + swizzled<128>(row, piece) + threadIdx.x / 4 % 2 * 8;
    if (column_of(vector) < p.width) store(p.encoded.codes + at, together);
}

INLINE void store_e4m3(const RowParams& p, int row, const Row& x, float largest) {
    const EncodedRow<ENCODING_E4M3> stepped(p.encoded, row, p.rows);
    const float inverse = choose_e4m3_scale(p, row, largest);
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
        const uint2 codes = e4m3_codes(x[v], inverse);
        if (p.encoded.encoding == ENCODING_SM90_E4M3) {
            store_sm90_codes(p, row, v, codes);
        } else if (column_of(v) < p.width) {
            store(stepped.codes(column_of(v)), codes);
        }
    }
}

// Two neighbouring threads hold a block, and eight a step.
template <int ENCODING>
INLINE void store_nvfp4(const RowParams& p, int row, Row& x, float largest) {
    const EncodedRow<ENCODING> to(p.encoded, row, p.rows);
    const float outer = outer_scale(wide_scale(magnitude(largest)));
    const float inverse_outer = 1 / outer;
    if (threadIdx.x == 0) p.encoded.row_scales[row] = outer;
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
        const int column = column_of(v);
#pragma unroll
        for (int term = 0; term < terms_of(ENCODING); term++) {
            const uint32_t own = largest_of(x[v]);
            const float scale = wide_scale(max(own, __shfl_xor_sync(ALL_LANES, own, 1)));
            const float inverse = inverse_of_wide(scale);
            uint32_t codes = 0;
#pragma unroll
            for (int k = 0; k < 8; k += 2) codes |= take_codes(x[v][k], x[v][k + 1], scale, inverse) << 4 * k;
            if (column >= p.width) continue;
            store(to.codes(column / 2, term), codes);
            if (column % 16 == 0) to.scales(column / 64, term)[column / 16 % 4] = pack_e4m3(scale * inverse_outer, 0);
        }
    }
}

INLINE void store_row(const RowParams& p, int row, Row& x) {
    const bool is_stepped_bf16 = p.encoded.codes && p.encoded.encoding == ENCODING_BF16;
    uint32_t own = 0;
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
        if (column_of(v) >= p.width) continue;
        if (p.values) store(p.values + size_t(row) * p.width + column_of(v), pack_eight(x[v]));
        if (is_stepped_bf16) {
            store(EncodedRow<ENCODING_BF16>(p.encoded, row, p.rows).codes(2 * column_of(v)), pack_eight(x[v]));
        }
        own = max(own, largest_of(x[v]));
    }
    if (!p.encoded.codes || is_stepped_bf16) return;

    const float largest = largest_in_row(own);
    if (p.encoded.encoding == ENCODING_NVFP4) {
        store_nvfp4<ENCODING_NVFP4>(p, row, x, largest);
    } else if (p.encoded.encoding == ENCODING_NVFP4_TWICE) {
        store_nvfp4<ENCODING_NVFP4_TWICE>(p, row, x, largest);
    } else {
        store_e4m3(p, row, x, largest);
    }
}
