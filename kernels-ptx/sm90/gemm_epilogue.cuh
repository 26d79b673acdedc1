// The epilogue of Hopper's GEMM (gemm.cuh). Results are transposed into shared memory, and leave from there by TMA
// while the next tile runs.
#pragma once

#include <atoms/copy.cuh>
#include <atoms/mma.cuh>
#include <sm90/gemm_mainloop.cuh>

// One warpgroup's share of one work item.
template <typename Tile>
struct Epilogue {
    static constexpr int PIECE_ROWS = Tile::PIECE_ROWS;
    const Sm90GemmParams& p;
    const WorkItem& work;
    const int group;
    // The block's work items before this one.
    const int turn;

    INLINE static bool is_leader() { return threadIdx.x % GROUP_THREADS == 0; }
    INLINE static constexpr int rows_in(int piece) { return piece == 0 ? PIECE_ROWS : Tile::ROWS - PIECE_ROWS; }
    INLINE int first_feature() const { return work.feature_tile * TILE_FEATURES + GROUP_FEATURES * group; }

    // BF16 sums are added to the residual before they are rounded, so it comes to where they will leave from.
    INLINE bool adds_exactly() const { return Tile::IS_BF16 && p.epilogue == EPILOGUE_ADD; }

    INLINE void fetch_residual(int piece) const {
        if (!is_leader()) return;
        const BoxRows rows = rows_to_load(p, work.first_row + piece * PIECE_ROWS, rows_in(piece));
        uint64_t* const barrier = Tile::residual_barrier(group);
        await_tma_stores<0>();
        barrier_arrive_expecting(barrier, Tile::RESULT_BYTES);
        tma_load<PIECE_ROWS>(Tile::results(group), p.out, first_feature(), rows.first, rows.count, barrier);
    }

    // The scales of the warpgroup's features and then those of the rows, four to a thread.
    INLINE void fetch_scales() const {
        const int first = threadIdx.x % GROUP_THREADS * 4;
        const int row = min(work.first_row + first - GROUP_FEATURES, (p.end_row - 1) & ~3);
        const float* const from =
            first < GROUP_FEATURES ? p.feature_scales + first_feature() + first : p.row_scales + row;
        if (first < GROUP_FEATURES + Tile::ROWS) copy_async(Tile::scales(group) + 4 * first, from);
        commit_copies();
    }

    // BF16 weights have no scales, and a warp's 16 biases take their place.
    INLINE float* warp_biases() const {
        return reinterpret_cast<float*>(Tile::scales(group)) + threadIdx.x / 32 % 4 * 16;
    }

    INLINE void fetch_biases() const {
        const int first = threadIdx.x / 32 % 4 * 16 + lane_index() * 4;
        if (lane_index() < 4) copy_async(warp_biases() + lane_index() * 4, p.activation.bias + first_feature() + first);
        commit_copies();
    }

    // Comes before the main loop.
    INLINE void prefetch() const {
        if (!Tile::IS_BF16) fetch_scales();
        if (Tile::IS_BF16 && p.activation.bias) fetch_biases();
        if (adds_exactly()) fetch_residual(0);
    }

    // `feature` counts among the warp's 16.
    INLINE float feature_scale(int feature) const {
        if (Tile::IS_BF16) return 1;
        return load<float>(Tile::scales(group) + 4 * (threadIdx.x / 32 % 4 * 16 + feature)) / TOTAL_SCALE;
    }

    // The scales of the lane's two rows among the eight from `row`.
    INLINE float2 row_scales(int row) const {
        if (Tile::IS_BF16) return {1, 1};
        return load<float2>(Tile::scales(group) + 4 * (GROUP_FEATURES + row + lane_index() % 4 * 2));
    }

    // Sends a piece on its way, once every thread has written its share.
    INLINE void send(const byte* results, int piece) const {
        fence_async_proxy();
        sync_threads(1 + group, GROUP_THREADS);
        if (!is_leader()) return;
        const int row = work.first_row + piece * PIECE_ROWS;
        const int rows = min(rows_in(piece), p.end_row - row);
        if (rows <= 0 || repeats_its_pair(p, work)) return;
        if (p.epilogue == EPILOGUE_GATED) {
            tma_store<PIECE_ROWS>(results, p.out, first_feature() / 2, row, rows);
        } else if (Tile::IS_BF16 || p.epilogue == EPILOGUE_STORE) {
            tma_store<PIECE_ROWS>(results, p.out, first_feature(), row, rows);
        } else if (p.split_k && work.slice > 0) {
            tma_store<PIECE_ROWS>(results, p.addends, first_feature(), (work.slice - 1) * p.rows + row, rows);
        } else {
            // Slices are added in their order.
            if (work.slice > 0 && piece == 0) complete_tma_stores();
            tma_reduce_add<PIECE_ROWS>(results, p.out, first_feature(), row, rows);
        }
        commit_tma_stores();
    }

    // silu(g) = h + h tanh(h) for h = g / 2. That takes one special function where the exact form takes two, and its
    // error is far below that of the E4M3 which the result becomes.
    INLINE static float gated(float half_gate, float up) {
        if (Tile::IS_BF16) return silu(2 * half_gate) * up;
        return fmaf(half_gate, fast_tanh(half_gate), half_gate) * up;
    }

    // Gate and up are a lane's two features. Their products take half the room, so both pieces can be on their way.
    INLINE void store_gated(const typename Tile::Sums& sums) const {
        constexpr int ROW_BYTES = GROUP_FEATURES;
        const int lane = lane_index();
        // Under the 64-byte swizzle.
        const int place = lane % 16 * ROW_BYTES + (threadIdx.x / 32 % 4 ^ lane / 2 % 4) * 16;
        await_results_gone(group);
        const float gate_scale = feature_scale(lane / 4 * 2) / 2;
        const float up_scale = feature_scale(lane / 4 * 2 + 1);
#pragma unroll
        for (int piece = 0; piece < Tile::PIECES; piece++) {
#pragma unroll
            for (int row = piece * PIECE_ROWS; row < piece * PIECE_ROWS + rows_in(piece); row += 16) {
                uint32_t packed[2];
#pragma unroll
                for (int h = 0; h < 2; h++) {
                    const float* const s = sums + row / 2 + 4 * h;
                    const float2 scale = row_scales(row + 8 * h);
                    packed[h] = pack_bf16(gated(s[0] * gate_scale * scale.x, s[2] * up_scale * scale.x),
                                          gated(s[1] * gate_scale * scale.y, s[3] * up_scale * scale.y));
                }
                store_matrices_transposed(Tile::results(group) + row * ROW_BYTES + place, packed);
            }
            send(Tile::results(group) + piece * PIECE_ROWS * ROW_BYTES, piece);
        }
    }

    INLINE void store_plain(const typename Tile::Sums& sums) const {
        constexpr int ROW_BYTES = 2 * GROUP_FEATURES;
        const int lane = lane_index();
        const int place = swizzled<ROW_BYTES>(lane / 16 * 8 + lane % 8, threadIdx.x / 32 % 4 * 2 + lane / 8 % 2);
#pragma unroll
        for (int piece = 0; piece < Tile::PIECES; piece++) {
            if (adds_exactly()) {
                if (piece > 0) fetch_residual(piece);
                barrier_wait(Tile::residual_barrier(group), (turn * Tile::PIECES + piece) % 2);
            } else {
                await_results_gone(group);
            }
            const float feature_scales[2] = {feature_scale(lane / 4), feature_scale(lane / 4 + 8)};
#pragma unroll
            for (int inside = 0; inside < rows_in(piece); inside += 16) {
                const int row = piece * PIECE_ROWS + inside;
                byte* const to = Tile::results(group) + inside * ROW_BYTES + place;
                uint32_t residual[4] = {};
                uint32_t packed[4];
                if (adds_exactly()) load_matrices_transposed(residual, to);
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    const float2 scale = row_scales(row + i / 2 * 8);
                    float low = sums[row / 2 + 2 * i] * feature_scales[i % 2] * scale.x;
                    float high = sums[row / 2 + 2 * i + 1] * feature_scales[i % 2] * scale.y;
                    if (Tile::IS_BF16) {
                        low += low_bf16(residual[i]);
                        high += high_bf16(residual[i]);
                    }
                    packed[i] = pack_bf16(low, high);
                }
                store_matrices_transposed(to, packed);
            }
            send(Tile::results(group), piece);
        }
    }

    INLINE void store(typename Tile::Sums& sums) const {
        await_copies<0>();
        if (Tile::IS_BF16 && p.activation.bias) {
            __syncwarp();
            activate(p.activation, sums, {warp_biases()[lane_index() / 4], warp_biases()[lane_index() / 4 + 8]});
        }
        if (p.epilogue == EPILOGUE_GATED) {
            store_gated(sums);
        } else {
            store_plain(sums);
        }
    }
};
