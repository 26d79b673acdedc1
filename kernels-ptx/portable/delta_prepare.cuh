// The part of Gated DeltaNet that needs no state: a chunk's gates, T and P (delta.cuh has the formulas).
//
// A block of eight warps has a key head's Q and K at the start of its shared memory. Their products serve a group of
// value heads, its members. The triangular inverse goes in blocks of 16 x 16, on tensor cores but for the diagonal.
#pragma once

#include <portable/delta_convolution.cuh>

// After Q and K: the blocks of K K' below the diagonal in FP16, and those on it in FP32; the diagonal blocks of each
// member's inverse in FP16; each member's beta and G.
constexpr int LOWER_AT = DELTA_KEY_RECORD_BYTES;
constexpr int DIAGONAL_AT = LOWER_AT + 6 * 512;
constexpr int INVERSES_AT = DIAGONAL_AT + 4 * 1024;
constexpr int INVERSE_BYTES = 4 * 512;
constexpr int GATES_AT = INVERSES_AT + DELTA_MOST_GROUP * INVERSE_BYTES;
static_assert(GATES_AT + DELTA_MOST_GROUP * 8 * CHUNK == DELTA_PREPARE_SHARED_BYTES, "params.h has the size");

// No entry of the inverse is over 1, and this keeps the small ones clear of FP16's underflow.
constexpr float INVERSE_SCALE = 1024;

using Block = float[2][4];

INLINE float* beta_of(int member) { return reinterpret_cast<float*>(shared_memory() + GATES_AT) + 2 * CHUNK * member; }
// In powers of two.
INLINE float* decay_of(int member) { return beta_of(member) + CHUNK; }
INLINE byte* inverse_block(int member, int block) {
    return shared_memory() + INVERSES_AT + member * INVERSE_BYTES + block * 512;
}
INLINE byte* lower_block(int row_block, int column_block) {
    return shared_memory() + LOWER_AT + triangle_block(row_block - 1, column_block);
}

// What makes a value head's decay from its gate a.
struct DecayWeights {
    float bias;
    float rate;

    INLINE DecayWeights(const DeltaParams& p, int head) : bias(p.dt_bias[head]), rate(p.decay_rate[head]) {}

    // In powers of two. Past 20, softplus is its argument to FP32's precision.
    INLINE float log_decay(float a) const {
        a += bias;
        return -LOG2_E * rate * (a > 20 ? a : log1pf(expf(a)));
    }
};

// For one warp, with two rows to a lane. Leaves beta and G in shared memory, and the rest in the head's record.
INLINE void prepare_gates(const DeltaParams& p, const Window& window, int head, int member, DecayWeights weights,
                          byte* record) {
    const int lane = lane_index();
    const auto panel_row = [&](int h) { return window.panel_row + min(lane + 32 * h, window.rows - 1); };
    const float inverse_rms[2] = {p.inverse_rms[panel_row(0)], p.inverse_rms[panel_row(1)]};
    float b[2] = {};
    float a[2] = {};
#pragma unroll 8
    for (int slice = 0; slice < p.gate_slices; slice++) {
#pragma unroll
        for (int h = 0; h < 2; h++) {
            const int at = (slice * p.gate_stride + head) * p.rows + panel_row(h);
            b[h] += p.gates[at];
            a[h] += p.gates[at + p.value_heads * p.rows];
        }
    }

    // G, by a prefix sum over each half of the rows.
    float decay[2];
#pragma unroll
    for (int h = 0; h < 2; h++) {
        beta_of(member)[lane + 32 * h] = lane + 32 * h < window.rows ? sigmoid(b[h] * inverse_rms[h]) : 0;
        decay[h] = weights.log_decay(a[h] * inverse_rms[h]);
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
        const float own = row < window.rows ? decay[h] : last;
        decay_of(member)[row] = own;
        store(record + RECORD_SINCE_START + 4 * row, fast_exp2(own));
        store(record + RECORD_UNTIL_END + 4 * row, fast_exp2(last - own));
    }
    if (lane == 0) store(record + RECORD_PLACE, uint2{uint32_t(window.panel_row), uint32_t(window.rows)});
}

// That block of rows of Q or K times K', up to the diagonal.
INLINE void multiply_keys(Block (&sums)[4], int left, int block) {
#pragma unroll 2
    for (int k = 0; k < WIDTH / 16; k++) {
        uint32_t a[4];
        uint32_t b[4];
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
        const int row = 16 * i + r / 2 * 8 + lane / 4;
        const int column = 16 * j + r % 2 * 8 + lane % 4 * 2;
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
    uint32_t y[4][4];
    uint32_t a[4];
    uint32_t b[4];
#pragma unroll
    for (int j = 3; j >= 0; j--) {
        if (j > i) continue;
        Block rest = {};
        Block block = {};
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

// For the whole block, once Q, K and the gates are in shared memory. Writes T and P to `group` records in a row.
INLINE void prepare_triangles(byte* records, int group) {
    constexpr int WARPS = DELTA_PREPARE_THREADS / 32;
    const auto record = [&](int member) { return records + member * DELTA_HEAD_RECORD_BYTES; };
    const int warp = warp_index();

    // The longest rows of K K' share a tensor core with the shortest of Q K'.
    const bool inverts = warp < 4;
    const int block = inverts ? warp : WARPS - 1 - warp;
    Block sums[4] = {};
    multiply_keys(sums, inverts ? RECORD_K : RECORD_Q, block);
    if (inverts) {
        share_key_products(sums, block);
#pragma unroll 1
        for (int member = lane_index() / 16; member < group; member += 2) invert_diagonal(block, member);
    } else {
#pragma unroll 1
        for (int member = 0; member < group; member++) {
#pragma unroll
            for (int j = 0; j < 4; j++) {
                if (j <= block) store_decayed(record(member) + RECORD_P, sums[j], block, j, decay_of(member));
            }
        }
    }
    __syncthreads();

    // T's blocks of rows, the longest first. The second round runs backwards, so the warps with the shortest take more.
#pragma unroll 1
    for (int round = 0; round < 2; round++) {
        const int task = round == 0 ? warp : 2 * WARPS - 1 - warp;
        if (task >= 4 * group) break;
        const int member = task % group;
        solve_rows(record(member) + RECORD_T, 3 - task / group, member);
    }
}
