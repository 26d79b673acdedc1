// DeltaNet's causal convolution and SiLU, over one head of one chunk, for a block of 256 threads.
#pragma once

#include <atoms/copy.cuh>
#include <portable/delta.cuh>

// A head's four taps for each channel, in FP32.
constexpr int TAP_BYTES = WIDTH * 16;

// Starts to copy the taps of the `head`th 128 channels into shared memory.
INLINE void fetch_taps(const DeltaParams& p, byte* taps, int head) {
    const int channel = threadIdx.x;
    if (channel < WIDTH)
        copy_async(taps + swizzled<128>(channel / 8, channel % 8), p.conv + (head * WIDTH + channel) * 4);
}

INLINE void await_taps() {
    commit_copies();
    await_copies<0>();
    __syncthreads();
}

// A thread convolves 8 channels of 4 rows, and so reads 7.
struct Window {
    using Inputs = uint4[7];
    using Outputs = float[4][8];

    // The thread's first row of the chunk.
    int first_row;
    // The chunk's first row of the panel, and its rows.
    int panel_row;
    int rows;
    // The names (params.h) of the three rows before the thread's.
    int before[3];

    INLINE explicit Window(const DeltaChunk& chunk)
        : first_row(threadIdx.x / 16 * 4), panel_row(chunk.panel_row), rows(chunk.rows) {
#pragma unroll
        for (int r = 0; r < 3; r++) before[r] = first_row == 0 ? chunk.history[r] : name(r - 3);
    }

    INLINE int name(int r) const { return first_row + r < rows ? panel_row + first_row + r : ZERO_ROW; }

    INLINE void fetch(const DeltaParams& p, int head, Inputs& x) const {
        const int channel = head * WIDTH + threadIdx.x % 16 * 8;
#pragma unroll
        for (int r = 0; r < 7; r++) {
            x[r] = r < 3 ? load_named_row(p, before[r], channel) : load_named_row<false>(p, name(r - 3), channel);
        }
    }

    // Rows past the chunk's end are left to `packed`.
    INLINE static void convolve(const Inputs& x, const byte* taps, Outputs& y) {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const float4 w = load<float4>(taps + swizzled<128>(threadIdx.x % 16, i));
            const auto at = [&](int r) {
                const uint32_t pairs[4] = {x[r].x, x[r].y, x[r].z, x[r].w};
                return i % 2 ? high_bf16(pairs[i / 2]) : low_bf16(pairs[i / 2]);
            };
#pragma unroll
            for (int r = 0; r < 4; r++) {
                y[r][i] = silu(fmaf(w.w, at(r + 3), fmaf(w.z, at(r + 2), fmaf(w.y, at(r + 1), w.x * at(r)))));
            }
        }
    }

    // Gives each row of the head the length `length`.
    INLINE static void normalize(Outputs& y, float length) {
        constexpr float EPSILON = 1e-6f;
#pragma unroll
        for (int r = 0; r < 4; r++) {
            const float scale = rsqrtf(sum_lanes<16>(sum_of_squares(y[r])) + EPSILON) * length;
#pragma unroll
            for (int i = 0; i < 8; i++) y[r][i] *= scale;
        }
    }

    // As a chunk of one head lies (delta.cuh).
    INLINE void store_rows(byte* head, const Outputs& y) const {
#pragma unroll
        for (int r = 0; r < 4; r++) {
            const uint4 packed = first_row + r < rows ? pack_eight(y[r]) : uint4{};
            store(head + piece_offset(first_row + r, threadIdx.x % 16), packed);
        }
    }
};

// Queries get the length 1 / sqrt(128), and keys 1.
constexpr float QUERY_LENGTH = 0.088388348f;
