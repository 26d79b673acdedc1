// The part of Gated DeltaNet that needs no state, for all chunks at once (delta.cuh has the formulas).
//
//   in   projected     [rows, q | k | v | z]            bf16, before the convolution
//        gates         partial sums of b and a          f32
//   out  key_records   [chunks, key heads]              Q and K after convolution, SiLU and norm
//        head_records  [chunks, value heads]            T, P and the decays
//        values        [chunks, value heads, 64, 128]   bf16
//
// A block owns one chunk of one key head, whose products serve all the value heads of its group.
#include "delta.cuh"

// The two FP32 products take the place of Q and K in shared memory; the gates follow.
constexpr int PRODUCT_STRIDE = CHUNK + 4, PRODUCT_FLOATS = CHUNK * PRODUCT_STRIDE;
static_assert(4 * (2 * PRODUCT_FLOATS + 3 * DELTA_MOST_GROUP * CHUNK) == DELTA_PREPARE_SHARED_BYTES);
static_assert(DELTA_MOST_GROUP * CHUNK == DELTA_PREPARE_THREADS);

// A thread convolves 8 channels of 4 rows, and so reads 7.
struct Window {
    const DeltaChunk* chunk;
    int first_row, panel_row, rows;

    INLINE explicit Window(const DeltaChunk* chunk)
        : chunk(chunk), first_row(threadIdx.x / 16 * 4), panel_row(chunk->panel_row), rows(chunk->rows) {}

    INLINE int name(int r) const {
        const int row = first_row + r - 3;
        return r < 3 && row < 0 ? chunk->history[r] : row < rows ? panel_row + row : ZERO_ROW;
    }

    INLINE void convolve(const DeltaParams& p, int head, float (&y)[4][8]) const {
        float x[7][8];
#pragma unroll
        for (int r = 0; r < 7; r++) unpack_eight(load_named_row(p, name(r), head * WIDTH + threadIdx.x % 16 * 8), x[r]);
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const float4 w = load<float4>(p.conv + (head * WIDTH + threadIdx.x % 16 * 8 + i) * 4);
#pragma unroll
            for (int r = 0; r < 4; r++) {
                const float sum = fmaf(w.w, x[r + 3][i], fmaf(w.z, x[r + 2][i], fmaf(w.y, x[r + 1][i], w.x * x[r][i])));
                y[r][i] = first_row + r < rows ? silu(sum) : 0;
            }
        }
    }
};

// Writes Q, K and the group's values; Q and K go to shared memory too.
INLINE void convolve_heads(const DeltaParams& p, const Window& window, int group) {
    const auto head_of = [&](int unit) {
        return unit < 2 ? unit * p.key_heads + blockIdx.y : 2 * p.key_heads + blockIdx.y * group + unit - 2;
    };
    byte* const record = p.key_records + (size_t(blockIdx.x) * p.key_heads + blockIdx.y) * DELTA_KEY_RECORD_BYTES;
#pragma unroll 1
    for (int unit = 0; unit < 2 + group; unit++) {
        float y[4][8];
        window.convolve(p, head_of(unit), y);
#pragma unroll
        for (int r = 0; r < 4; r++) {
            const int row = window.first_row + r, piece = threadIdx.x % 16;
            if (unit < 2) {
                const float scale =
                    rsqrtf(sum_lanes<16>(sum_of_squares(y[r])) + 1e-6f) * (unit == 0 ? 0.088388348f : 1);
#pragma unroll
                for (int i = 0; i < 8; i++) y[r][i] *= scale;
                const int at = (unit == 0 ? RECORD_Q : RECORD_K) + swizzled<WIDTH_BYTES>(row, piece);
                store(shared_memory() + at, pack_eight(y[r]));
                store(record + at, pack_eight(y[r]));
            } else {
                const size_t head = size_t(blockIdx.x) * p.value_heads + blockIdx.y * group + unit - 2;
                store(p.values + (head * CHUNK + row) * WIDTH + 8 * piece, pack_eight(y[r]));
            }
        }
    }
}

// Replaces Q and K in shared memory by K K' and Q K'. Four warps take 16 rows each of one product.
INLINE void multiply_keys() {
    const int warp = warp_index(), block = warp % 4, lane = lane_index();
    float sums[CHUNK / 8][4] = {};
#pragma unroll
    for (int k = 0; k < WIDTH / 16; k++) {
        uint32_t a[4], b[4];
        load_matrices(a, block_address(shared_memory() + (warp < 4 ? RECORD_K : RECORD_Q), block, k));
#pragma unroll
        for (int n = 0; n < CHUNK / 16; n++) {
            if (n > block) continue;
            load_rows_as_columns(b, shared_memory() + RECORD_K, n, k);
            mma_bf16(sums[2 * n], a, b[0], b[1]);
            mma_bf16(sums[2 * n + 1], a, b[2], b[3]);
        }
    }
    __syncthreads();
    float* const to =
        reinterpret_cast<float*>(shared_memory()) + (16 * warp + lane / 4) * PRODUCT_STRIDE + lane % 4 * 2;
#pragma unroll
    for (int n = 0; n < CHUNK / 8; n++) {
        store(to + 8 * n, float2{sums[n][0], sums[n][1]});
        store(to + 8 * n + 8 * PRODUCT_STRIDE, float2{sums[n][2], sums[n][3]});
    }
}

// Column j of T, by forward substitution in FP32, and of P. `decay` is G in powers of two.
INLINE void solve_column(byte* record, int j, const float* beta, const float* decay) {
    const float* const key_key = reinterpret_cast<const float*>(shared_memory());
    const float* const query_key = key_key + PRODUCT_FLOATS;
    const float own_beta = beta[j], own_decay = decay[j];
    float x[CHUNK];
#pragma unroll
    for (int eighth = 0; eighth < CHUNK / 8; eighth++) {
#pragma unroll
        for (int r = 0; r < 8; r++) {
            const int i = 8 * eighth + r;
            float sum[4] = {};
#pragma unroll
            for (int m = 0; m < CHUNK; m += 4) {
                if (m >= i) continue;
                const float4 a = load<float4>(key_key + i * PRODUCT_STRIDE + m);
                sum[0] = fmaf(a.x, x[m], sum[0]);
                if (m + 1 < i) sum[1] = fmaf(a.y, x[m + 1], sum[1]);
                if (m + 2 < i) sum[2] = fmaf(a.z, x[m + 2], sum[2]);
                if (m + 3 < i) sum[3] = fmaf(a.w, x[m + 3], sum[3]);
            }
            x[i] = i == j ? 1 : -beta[i] * (sum[0] + sum[1] + (sum[2] + sum[3]));
        }
        // Blocks above the diagonal are not kept.
        if (eighth / 2 < j / 16) continue;
        float t[8], p[8];
#pragma unroll
        for (int r = 0; r < 8; r++) {
            const int i = 8 * eighth + r;
            const float between = i >= j ? fast_exp2(decay[i] - own_decay) : 0;
            t[r] = x[i] * between * own_beta;
            p[r] = query_key[i * PRODUCT_STRIDE + j] * between;
        }
        const int at = triangle_block(eighth / 2, j / 16) + eighth % 2 * 256 + j % 16 * 16;
        store(record + RECORD_T + at, pack_eight(t));
        store(record + RECORD_P + at, pack_eight(p));
    }
    store(record + RECORD_SINCE_START + 4 * j, fast_exp2(own_decay));
    store(record + RECORD_UNTIL_END + 4 * j, fast_exp2(decay[CHUNK - 1] - own_decay));
}

KERNEL(delta_prepare, DeltaParams, DELTA_PREPARE_THREADS, 2) {
    const Window window(p.chunks + blockIdx.x);
    // Apart from the convolution and the products, a thread stands for one row of one value head.
    const int group = p.value_heads / p.key_heads, member = threadIdx.x / CHUNK, row = threadIdx.x % CHUNK;
    const int head = blockIdx.y * group + member;
    float* const beta = reinterpret_cast<float*>(shared_memory()) + 2 * PRODUCT_FLOATS + 3 * member * CHUNK;
    float *const step_decay = beta + CHUNK, *const decay = beta + 2 * CHUNK;
    await_previous_kernel();

    beta[row] = step_decay[row] = 0;
    if (member < group && row < window.rows) {
        float b = 0, a = 0;
#pragma unroll 8
        for (int slice = 0; slice < p.gate_slices; slice++) {
            const float* const gates = p.gates + (size_t(slice) * p.rows + window.panel_row + row) * p.gate_stride;
            b += gates[head], a += gates[p.value_heads + head];
        }
        a += p.dt_bias[head];
        beta[row] = sigmoid(b);
        step_decay[row] = -LOG2_E * p.decay_rate[head] * (a > 20 ? a : log1pf(expf(a)));
    }
    convolve_heads(p, window, group);
    __syncthreads();

    float running = 0;
#pragma unroll
    for (int i = 0; i < CHUNK; i++) running += i <= row ? step_decay[i] : 0;
    decay[row] = running;
    multiply_keys();
    __syncthreads();

    if (member < group) {
        solve_column(p.head_records + (size_t(blockIdx.x) * p.value_heads + head) * DELTA_HEAD_RECORD_BYTES, row, beta,
                     decay);
    }
}
