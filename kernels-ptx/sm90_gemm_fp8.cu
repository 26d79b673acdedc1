// Hopper's GEMM for w4a8: E4M3 activations against E4M3 weights, on wgmma.
//
//   in   tiles        [features / 128, inputs / 128]  Hopper tiles (gemm.cuh)
//        activations  e4m3 in stage order (common.cuh), with a scale a row
//   out  by epilogue (gemm.cuh)
//
// Persistent. One producer thread fills a ring of stages with bulk copies; two consumer warpgroups each own
// MMAS x 64 features of ROWS rows. The tensor core keeps only about 14 bits of a running sum, which would lose
// ordinary channels beside an outlier, so every 128 inputs the sum moves into FP32 registers; one warpgroup's
// additions hide behind the other's MMAs. The order of a sum is the same in every variant.
#include <atoms/pipeline.cuh>
#include <atoms/sm90_wgmma.cuh>

#include "gemm.cuh"

// Rows of 128 bytes with the 128-byte swizzle. Adding 2 moves on by one MMA's inputs.
INLINE uint64_t describe(const byte* rows) { return 0x4000404000010000 | (shared_address(rows) >> 4 & 0x3FFF); }

template <int MMAS, int ROWS>
struct Ring {
    static constexpr int WEIGHT_BYTES = MMAS * SM90_TILE_BYTES, STAGE_BYTES = WEIGHT_BYTES + ROWS * 128;
    static constexpr int STAGES = (SM90_GEMM_SHARED_BYTES - 256) / STAGE_BYTES;
    static_assert(STAGES >= 4 && STAGES <= 16 && STAGE_BYTES % 1024 == 0);

    int stage = 0, parity = 0;

    INLINE byte* weights() const { return shared_memory() + stage * STAGE_BYTES; }
    INLINE byte* activations() const { return weights() + WEIGHT_BYTES; }
    INLINE uint64_t* full() const {
        return reinterpret_cast<uint64_t*>(shared_memory() + STAGES * STAGE_BYTES) + stage;
    }
    INLINE uint64_t* empty() const { return full() + STAGES; }
    INLINE void advance() {
        if (++stage == STAGES) stage = 0, parity ^= 1;
    }
};

template <int MMAS, int ROWS>
INLINE void produce(const GemmParams& p, int feature_tiles, int row_tiles) {
    using Ring = Ring<MMAS, ROWS>;
    const int stages = p.inputs / SM90_GEMM_STAGE_INPUTS;
    const auto fetch_weights = [&](const Ring& ring, TilePlace place, int stage) {
        barrier_arrive_expecting(ring.full(), Ring::STAGE_BYTES);
#pragma unroll
        for (int m = 0; m < MMAS; m++) {
            const size_t tile = size_t(p.first_tile + place.features * MMAS + m) * stages + stage;
            copy_bulk(ring.weights() + m * SM90_TILE_BYTES, p.tiles + tile * SM90_TILE_BYTES, SM90_TILE_BYTES,
                      ring.full());
        }
    };

    // The first weights need not wait for the kernel that makes the activations.
    int early = min(Ring::STAGES, stages);
    const TilePlace first = place_tile(blockIdx.x, feature_tiles, row_tiles, p.band_tiles);
    for (int stage = 0; stage < early; stage++) fetch_weights(Ring{stage}, first, stage);
    await_previous_kernel();

    Ring ring;
    for (int index = blockIdx.x; index < feature_tiles * row_tiles; index += gridDim.x, early = 0) {
        const TilePlace place = place_tile(index, feature_tiles, row_tiles, p.band_tiles);
        for (int stage = 0; stage < stages; stage++, ring.advance()) {
            if (stage >= early) {
                barrier_wait(ring.empty(), ring.parity ^ 1);
                fetch_weights(ring, place, stage);
            }
            // The last tile runs past the rows, into values whose sums are never stored.
            const byte* const from = p.activations + quantized_stage_offset(stage, p.rows) + place.rows * ROWS * 128;
            copy_bulk(ring.activations(), from, ROWS * 128, ring.full());
        }
    }
}

template <int MMAS, int ROWS>
INLINE void consume(const GemmParams& p, int feature_tiles, int row_tiles, int warp) {
    const int group = warp / 4, stages = p.inputs / SM90_GEMM_STAGE_INPUTS;
    await_previous_kernel();

    Ring<MMAS, ROWS> ring;
    for (int index = blockIdx.x; index < feature_tiles * row_tiles; index += gridDim.x) {
        float sums[MMAS][ROWS / 2] = {}, partial[ROWS / 2] = {};
        for (int stage = 0; stage < stages; stage++, ring.advance()) {
            barrier_wait(ring.full(), ring.parity);
            const uint64_t b = describe(ring.activations());
#pragma unroll
            for (int j = 0; j < MMAS; j++) {
                const uint64_t a = describe(ring.weights() + (group * MMAS + j) * (SM90_TILE_BYTES / 2));
                wgmma_begin();
#pragma unroll
                for (int step = 0; step < 4; step++) wgmma_e4m3(partial, a + 2 * step, b + 2 * step, step > 0);
                wgmma_finish(partial);
                if (j == MMAS - 1 && lane_index() == 0) barrier_arrive(ring.empty());
#pragma unroll
                for (int i = 0; i < ROWS / 2; i++) sums[j][i] += partial[i];
            }
        }
        const TilePlace place = place_tile(index, feature_tiles, row_tiles, p.band_tiles);
        const int feature =
            (p.first_tile + place.features * MMAS) * TILE_FEATURES + group * (MMAS == 2 ? TILE_FEATURES : 2);
        store_sums(p, sums, feature + warp % 4 * 32 + lane_index() / 4 * 4, place.rows * ROWS + lane_index() % 4 * 2,
                   p.rows);
    }
}

template <int MMAS, int ROWS>
INLINE void sm90_gemm(const GemmParams& p) {
    constexpr int CONSUMER_WARPS = 8;
    using Ring = Ring<MMAS, ROWS>;
    if (threadIdx.x < Ring::STAGES) {
        const Ring ring{int(threadIdx.x)};
        barrier_init(ring.full(), 1);
        barrier_init(ring.empty(), CONSUMER_WARPS);
        publish_barriers();
    }
    __syncthreads();

    const int warp = warp_index(), feature_tiles = p.feature_tiles / MMAS, row_tiles = divide_up(p.rows, ROWS);
    if (warp >= CONSUMER_WARPS) {
        shrink_registers<40>();
        if (threadIdx.x == CONSUMER_WARPS * 32) produce<MMAS, ROWS>(p, feature_tiles, row_tiles);
    } else {
        grow_registers<232>();
        consume<MMAS, ROWS>(p, feature_tiles, row_tiles, warp);
    }
}

#define SM90_GEMM(FEATURES, ROWS) \
    KERNEL(sm90_gemm_##FEATURES##x##ROWS, GemmParams, SM90_GEMM_THREADS, 1) { sm90_gemm<FEATURES / 128, ROWS>(p); }

SM90_GEMM(128, 16)
SM90_GEMM(128, 32)
SM90_GEMM(128, 48)
SM90_GEMM(128, 64)
SM90_GEMM(128, 80)
SM90_GEMM(128, 96)
SM90_GEMM(128, 112)
SM90_GEMM(128, 128)
SM90_GEMM(128, 144)
SM90_GEMM(128, 160)
SM90_GEMM(128, 176)
SM90_GEMM(128, 192)
SM90_GEMM(256, 96)
SM90_GEMM(256, 112)
SM90_GEMM(256, 128)
