// The part of Gated DeltaNet that needs no state, for all chunks at once (delta.cuh has the formulas).
//
//   in   projected     [rows, q | k | v | z]    bf16, before the convolution
//        gates         partial sums of b and a  f32
//   out  key_records   [chunks, key heads]      Q and K after convolution, SiLU and norm
//        head_records  [chunks, value heads]    T, P and the decays
//        values        [chunks, value heads]    V after convolution and SiLU
//
// Two blocks own one chunk of one key head. One convolves the values of its group. The other makes Q and K, whose
// products serve the whole group's T and P. A warp takes 16 rows of either at a time.
#include <atoms/copy.cuh>

#include "delta.cuh"

// After Q and K: the blocks of K K' below the diagonal in FP16, and those on it in FP32; the diagonal blocks of each
// head's inverse in FP16; each head's beta and G. The convolution's taps lie where the inverses will.
constexpr int LOWER_AT = DELTA_KEY_RECORD_BYTES, DIAGONAL_AT = LOWER_AT + 6 * 512, INVERSES_AT = DIAGONAL_AT + 4 * 1024;
constexpr int TAPS_AT = INVERSES_AT, TAP_BYTES = WIDTH * 16, GATES_AT = INVERSES_AT + DELTA_MOST_GROUP * TAP_BYTES;
static_assert(GATES_AT + DELTA_MOST_GROUP * 8 * CHUNK == DELTA_PREPARE_SHARED_BYTES);

// No entry of the inverse is over 1, and this keeps the small ones clear of FP16's underflow.
constexpr float INVERSE_SCALE = 1024;

using Block = float[2][4];

INLINE float* beta_of(int member) { return reinterpret_cast<float*>(shared_memory() + GATES_AT) + 2 * CHUNK * member; }
// In powers of two.
INLINE float* decay_of(int member) { return beta_of(member) + CHUNK; }
INLINE byte* inverse_block(int member, int block) { return shared_memory() + INVERSES_AT + (4 * member + block) * 512; }
INLINE byte* lower_block(int row_block, int column_block) {
    return shared_memory() + LOWER_AT + triangle_block(row_block - 1, column_block);
}

// Of every eight chunks, the blocks for keys come first. They take longest, and in a short pass each gets an SM.
constexpr int BUNCH = 8;
INLINE int bunch_chunks() { return min(BUNCH, int(gridDim.y / 2 - blockIdx.y / (2 * BUNCH) * BUNCH)); }
INLINE bool owns_values() { return int(blockIdx.y % (2 * BUNCH)) >= bunch_chunks(); }
INLINE int own_chunk() { return blockIdx.y - blockIdx.y / (2 * BUNCH) * BUNCH - (owns_values() ? bunch_chunks() : 0); }

// A thread convolves 8 channels of 4 rows, and so reads 7.
struct Window {
    int first_row, panel_row, rows, before[3];

    INLINE explicit Window(const DeltaChunk& chunk)
        : first_row(threadIdx.x / 16 * 4), panel_row(chunk.panel_row), rows(chunk.rows) {
#pragma unroll
        for (int r = 0; r < 3; r++) before[r] = first_row == 0 ? chunk.history[r] : name(r - 3);
    }

    INLINE int name(int r) const { return first_row + r < rows ? panel_row + first_row + r : ZERO_ROW; }

    INLINE void fetch(const DeltaParams& p, int head, uint4 (&x)[7]) const {
        const int channel = head * WIDTH + threadIdx.x % 16 * 8;
#pragma unroll
        for (int r = 0; r < 7; r++)
            x[r] = r < 3 ? load_named_row(p, before[r], channel) : load_named_row<false>(p, name(r - 3), channel);
    }

    // Rows past the chunk's end are left to the caller.
    INLINE static void convolve(const uint4 (&x)[7], int unit, float (&y)[4][8]) {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const float4 w =
                load<float4>(shared_memory() + TAPS_AT + unit * TAP_BYTES + swizzled<128>(threadIdx.x % 16, i));
            const auto at = [&](int r) {
                const uint32_t pair = i < 2 ? x[r].x : i < 4 ? x[r].y : i < 6 ? x[r].z : x[r].w;
                return i % 2 ? high_bf16(pair) : low_bf16(pair);
            };
#pragma unroll
            for (int r = 0; r < 4; r++)
                y[r][i] = silu(fmaf(w.w, at(r + 3), fmaf(w.z, at(r + 2), fmaf(w.y, at(r + 1), w.x * at(r)))));
        }
    }

    INLINE uint4 packed(const float (&y)[8], int r) const { return first_row + r < rows ? pack_eight(y) : uint4{}; }
    INLINE int offset(int r) const { return piece_offset(first_row + r, threadIdx.x % 16); }
};

INLINE void fetch_taps(const DeltaParams& p, int first_head, int head_step, int units) {
    for (int i = threadIdx.x; i < units * WIDTH; i += DELTA_PREPARE_THREADS) {
        const float* const from = p.conv + ((first_head + i / WIDTH * head_step) * WIDTH + i % WIDTH) * 4;
        copy_async(shared_memory() + TAPS_AT + swizzled<128>(i / 8, i % 8), from);
    }
    commit_copies();
    await_copies<0>();
    __syncthreads();
}

INLINE void prepare_values(const DeltaParams& p, const Window& window, int first_head, int group) {
    fetch_taps(p, 2 * p.key_heads + first_head, 1, group);
    await_previous_kernel();
#pragma unroll 1
    for (int member = 0; member < group; member++) {
        uint4 x[7];
        float y[4][8];
        window.fetch(p, 2 * p.key_heads + first_head + member, x);
        window.convolve(x, member, y);
        byte* const to = p.values + (size_t(own_chunk()) * p.value_heads + first_head + member) * HEAD_BYTES;
#pragma unroll
        for (int r = 0; r < 4; r++) store(to + window.offset(r), window.packed(y[r], r));
    }
}

INLINE byte* head_record(const DeltaParams& p, int head) {
    return p.head_records + (size_t(own_chunk()) * p.value_heads + head) * DELTA_HEAD_RECORD_BYTES;
}

// For one warp, with two rows to a lane.
INLINE void prepare_gates(const DeltaParams& p, const Window& window, int head, int member, float bias, float rate) {
    const int lane = lane_index();
    float b[2] = {}, a[2] = {}, decay[2];
#pragma unroll 8
    for (int slice = 0; slice < p.gate_slices; slice++) {
#pragma unroll
        for (int h = 0; h < 2; h++) {
            const int at =
                (slice * p.gate_stride + head) * p.rows + window.panel_row + min(lane + 32 * h, window.rows - 1);
            b[h] += p.gates[at], a[h] += p.gates[at + p.value_heads * p.rows];
        }
    }
#pragma unroll
    for (int h = 0; h < 2; h++) {
        a[h] += bias;
        beta_of(member)[lane + 32 * h] = lane + 32 * h < window.rows ? sigmoid(b[h]) : 0;
        decay[h] = -LOG2_E * rate * (a[h] > 20 ? a[h] : log1pf(expf(a[h])));
#pragma unroll
        for (int step = 1; step < 32; step *= 2) {
            const float earlier = __shfl_sync(ALL_LANES, decay[h], (lane - step) & 31);
            if (lane >= step) decay[h] += earlier;
        }
    }
    decay[1] += __shfl_sync(ALL_LANES, decay[0], 31);
    const float last = __shfl_sync(ALL_LANES, window.rows > 32 ? decay[1] : decay[0], (window.rows - 1) & 31);
#pragma unroll
    for (int h = 0; h < 2; h++) {
        const int row = lane + 32 * h;
        const float own = decay_of(member)[row] = row < window.rows ? decay[h] : last;
        store(head_record(p, head) + RECORD_SINCE_START + 4 * row, fast_exp2(own));
        store(head_record(p, head) + RECORD_UNTIL_END + 4 * row, fast_exp2(last - own));
    }
    if (lane == 0) store(head_record(p, head) + RECORD_PLACE, uint2{uint32_t(window.panel_row), uint32_t(window.rows)});
}

// To the record and to shared memory.
INLINE void prepare_keys(const DeltaParams& p, const Window& window, int key_head) {
    byte* const record = p.key_records + (size_t(own_chunk()) * p.key_heads + key_head) * DELTA_KEY_RECORD_BYTES;
#pragma unroll 1
    for (int unit = 0; unit < 2; unit++) {
        uint4 x[7];
        float y[4][8];
        window.fetch(p, unit * p.key_heads + key_head, x);
        window.convolve(x, unit, y);
#pragma unroll
        for (int r = 0; r < 4; r++) {
            const float scale = rsqrtf(sum_lanes<16>(sum_of_squares(y[r])) + 1e-6f) * (unit == 0 ? 0.088388348f : 1);
#pragma unroll
            for (int i = 0; i < 8; i++) y[r][i] *= scale;
            const int at = (unit == 0 ? RECORD_Q : RECORD_K) + window.offset(r);
            store(shared_memory() + at, window.packed(y[r], r));
            store(record + at, window.packed(y[r], r));
        }
    }
}

// That block of rows of Q or K times K', up to the diagonal.
INLINE void multiply_keys(Block (&sums)[4], int left, int block) {
#pragma unroll 2
    for (int k = 0; k < WIDTH / 16; k++) {
        uint32_t a[4], b[4];
        load_matrices(a, block_address(shared_memory() + left, block, k));
#pragma unroll
        for (int n = 0; n < CHUNK / 16; n++) {
            if (n > block) continue;
            load_rows_as_columns(b, shared_memory() + RECORD_K, n, k);
            mma_bf16(sums[n][0], a, b[0], b[1]);
            mma_bf16(sums[n][1], a, b[2], b[3]);
        }
    }
}

// Stores block (i, j) of a triangle: x times D.
INLINE void store_decayed(byte* triangle, const Block& x, int i, int j, const float* decay) {
    const int lane = lane_index();
#pragma unroll
    for (int r = 0; r < 4; r++) {
        const int row = 16 * i + r / 2 * 8 + lane / 4, column = 16 * j + r % 2 * 8 + lane % 4 * 2;
        const float2 from = load<float2>(decay + column);
        const float left = row >= column ? x[r % 2][r / 2 * 2] * fast_exp2(decay[row] - from.x) : 0;
        const float right = row > column ? x[r % 2][r / 2 * 2 + 1] * fast_exp2(decay[row] - from.y) : 0;
        store(triangle + triangle_block(i, j) + 128 * r + 4 * lane, pack_bf16(left, right));
    }
}

INLINE void pack_block(uint32_t (&a)[4], const Block& x, float scale) {
#pragma unroll
    for (int r = 0; r < 4; r++) a[r] = pack_f16(x[r / 2][r % 2 * 2] * scale, x[r / 2][r % 2 * 2 + 1] * scale);
}

INLINE void share_key_products(const Block (&sums)[4], int block) {
    const int lane = lane_index();
    float* const diagonal = reinterpret_cast<float*>(shared_memory() + DIAGONAL_AT) + 256 * block;
#pragma unroll
    for (int n = 0; n < 4; n++) {
        uint32_t a[4];
        pack_block(a, sums[n], 1);
#pragma unroll
        for (int r = 0; r < 4; r++) {
            if (n < block) store(lower_block(block, n) + 128 * r + 4 * lane, a[r]);
            const float2 pair = {sums[n][r / 2][r % 2 * 2], sums[n][r / 2][r % 2 * 2 + 1]};
            if (n == block) store(diagonal + (r % 2 * 8 + lane / 4) * 16 + r / 2 * 8 + lane % 4 * 2, pair);
        }
    }
    __syncwarp();
}

// A lane finds one column of one head's diagonal block of the inverse times diag(beta), by substitution in FP32.
INLINE void invert_diagonal(int block, int member) {
    const float* const key_key = reinterpret_cast<const float*>(shared_memory() + DIAGONAL_AT) + 256 * block;
    const float* const beta = beta_of(member) + 16 * block;
    const int j = lane_index() % 16;
    const float own = beta[j] * INVERSE_SCALE;
    float x[16];
#pragma unroll
    for (int i = 0; i < 16; i++) {
        float sum = 0;
#pragma unroll
        for (int m = 0; m < i; m++) sum = fmaf(key_key[16 * i + m], x[m], sum);
        x[i] = i == j ? own : -beta[i] * sum;
    }
#pragma unroll
    for (int h = 0; h < 2; h++) {
        const float* const y = x + 8 * h;
        store(inverse_block(member, block) + j / 8 * 256 + 128 * h + j % 8 * 16,
              uint4{pack_f16(y[0], y[1]), pack_f16(y[2], y[3]), pack_f16(y[4], y[5]), pack_f16(y[6], y[7])});
    }
}

// With Y the inverse times diag(beta), block Y_ij = (I_ij - the sum over m > j of Y_im (K K')_mj) Y_jj.
// FP16 has three more bits than the BF16 that T ends in.
INLINE void solve_rows(byte* triangle, int i, int member) {
    const int lane = lane_index();
    uint32_t y[4][4], a[4], b[4];
#pragma unroll
    for (int j = 3; j >= 0; j--) {
        if (j > i) continue;
        Block rest = {}, block = {};
        rest[0][0] = rest[1][2] = j == i && lane / 4 == lane % 4 * 2 ? -INVERSE_SCALE : 0;
        rest[0][1] = rest[1][3] = j == i && lane / 4 == lane % 4 * 2 + 1 ? -INVERSE_SCALE : 0;
#pragma unroll
        for (int m = 3; m > j; m--) {
            if (m > i) continue;
            load_matrices_transposed(b, lower_block(m, j) + 16 * lane);
            mma_f16(rest[0], y[m], b[0], b[1]);
            mma_f16(rest[1], y[m], b[2], b[3]);
        }
        pack_block(a, rest, -1);
        load_matrices(b, inverse_block(member, j) + 16 * lane);
        mma_f16(block[0], a, b[0], b[1]);
        mma_f16(block[1], a, b[2], b[3]);
        pack_block(y[j], block, 1 / INVERSE_SCALE);
#pragma unroll
        for (int r = 0; r < 8; r++) block[r / 4][r % 4] *= 1 / (INVERSE_SCALE * INVERSE_SCALE);
        store_decayed(triangle, block, i, j, decay_of(member));
    }
}

KERNEL(delta_prepare, DeltaParams, DELTA_PREPARE_THREADS, 3) {
    const Window window(p.chunks[own_chunk()]);
    const int group = p.value_heads / p.key_heads, first_head = blockIdx.x * group;
    if (owns_values()) return prepare_values(p, window, first_head, group);

    const int warp = warp_index(), gated_head = first_head + min(warp, group - 1);
    const float bias = p.dt_bias[gated_head], rate = p.decay_rate[gated_head];
    fetch_taps(p, blockIdx.x, p.key_heads, 2);
    await_previous_kernel();
    if (warp < group) prepare_gates(p, window, gated_head, warp, bias, rate);
    prepare_keys(p, window, blockIdx.x);
    __syncthreads();

    // The longest rows of K K' share a tensor core with the shortest of Q K'.
    const int block = warp < 4 ? warp : 7 - warp;
    Block sums[4] = {};
    multiply_keys(sums, warp < 4 ? RECORD_K : RECORD_Q, block);
    if (warp < 4) {
        share_key_products(sums, block);
#pragma unroll 1
        for (int member = lane_index() / 16; member < group; member += 2) invert_diagonal(block, member);
    } else {
#pragma unroll 1
        for (int member = 0; member < group; member++) {
            byte* const triangle = head_record(p, first_head + member) + RECORD_P;
#pragma unroll
            for (int j = 0; j < 4; j++) {
                if (j <= block) store_decayed(triangle, sums[j], block, j, decay_of(member));
            }
        }
    }
    __syncthreads();

    // T's rows, the longest first. The warps that got the shortest take more.
#pragma unroll 1
    for (int task = warp; task < 4 * group; task = task < 8 ? 15 - warp : 16)
        solve_rows(head_record(p, first_head + task % group) + RECORD_T, 3 - task / group, task % group);
}
