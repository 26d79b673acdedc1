// The mixture of experts, around its two GEMMs: routing, grouping by expert, and the weighted sum.
//
// A slot is one row's visit to one expert, numbered row * chosen + rank. Its place is its row in the GEMMs, where an
// expert's slots lie together. Their order there varies from run to run, and changes no bit: a row of a GEMM depends
// on no other, and a row's slots are summed by rank. Reference: cpu::experts.
#include <portable/tiles.cuh>

// For a warp. A lane takes one pair from each of four blocks of 16 inputs, which then lie together.
INLINE void shuffle_row(const ExpertsParams& p, int row) {
    const bf16* const from = p.normed + size_t(row) * p.hidden;
#pragma unroll 8
    for (int input = lane_index() / 8 * 64 + lane_index() % 8 * 2; input < p.hidden; input += 4 * 64) {
        const auto pair = [&](int block) { return load<uint32_t>(from + input + 16 * block); };
        store(p.shuffled + size_t(row) * p.hidden + shuffled_input(input), uint4{pair(0), pair(1), pair(2), pair(3)});
    }
}

// Block b takes ITEM_WARPS rows, a warp each.
KERNEL(route, ExpertsParams, ITEM_WARPS * 32, 1) {
    await_previous_kernel();
    float* const all_scores = reinterpret_cast<float*>(shared_memory());
    const int stride = p.experts + 1;
    const int lane = lane_index();
    for (int i = threadIdx.x; i < ITEM_WARPS * stride; i += ITEM_WARPS * 32) {
        const int expert = i / ITEM_WARPS;
        const int row = min(int(blockIdx.x) * ITEM_WARPS + i % ITEM_WARPS, p.rows - 1);
        float score = 0;
        for (int slice = 0; slice < p.score_slices; slice++)
            score += p.scores[(slice * p.score_stride + expert) * p.rows + row];
        all_scores[i % ITEM_WARPS * stride + expert] = score;
    }
    __syncthreads();
    const int row = blockIdx.x * ITEM_WARPS + warp_index();
    if (row >= p.rows) return;
    if (p.shuffled) shuffle_row(p, row);
    float* const scores = all_scores + warp_index() * stride;

    // A score that is not finite must reach the weights, whether or not it is chosen.
    float highest = 0;
    float weight = 0;
    float spoiled = 0;
    for (int expert = lane; expert < p.experts; expert += 32) spoiled += 0 * scores[expert];
    for (int rank = 0; rank < p.chosen; rank++) {
        float own = -INFINITY;
        int own_expert = 0;
        for (int expert = lane; expert < p.experts; expert += 32) {
            if (scores[expert] > own) {
                own = scores[expert];
                own_expert = expert;
            }
        }
        const float best = max_lanes<32>(own);
        const int expert = p.experts - int(max_lanes<32>(own == best ? p.experts - own_expert : 1));
        if (rank == 0) highest = best;
        if (lane == expert % 32) scores[expert] = -INFINITY;
        if (lane == rank) {
            p.places[row * p.chosen + rank] = expert;
            weight = fast_exp2(LOG2_E * (best - highest));
        }
    }
    weight /= sum_lanes<32>(weight + spoiled);
    if (lane == p.chosen) weight = sigmoid(scores[p.experts]);
    if (lane <= p.chosen) p.weights[row * (p.chosen + 1) + lane] = weight;
}

// The sum of `own` over the threads before this one. Each use has its own `warp_sums`.
INLINE int sum_before(int own, int* warp_sums) {
    int sum = own;
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
        const int earlier = __shfl_sync(ALL_LANES, sum, max(lane_index() - step, 0));
        if (lane_index() >= step) sum += earlier;
    }
    if (lane_index() == 31) warp_sums[threadIdx.x / 32] = sum;
    __syncthreads();
    for (int warp = 0; warp < int(threadIdx.x / 32); warp++) sum += warp_sums[warp];
    return sum - own;
}

// One block, with a thread for each expert. Turns `places` from experts into places, and lists the GEMMs' tiles.
KERNEL(group_slots, ExpertsParams, MOST_EXPERTS, 1) {
    int* const next = reinterpret_cast<int*>(shared_memory());
    const int expert = threadIdx.x;
    const int slots = p.rows * p.chosen;
    next[expert] = 0;
    await_previous_kernel();
    for (int tile = threadIdx.x; tile < p.most_tiles; tile += MOST_EXPERTS) p.tiles[tile] = {};
    __syncthreads();
#pragma unroll 4
    for (int slot = threadIdx.x; slot < slots; slot += MOST_EXPERTS) atomicAdd(next + p.places[slot], 1);
    __syncthreads();

    const int count = next[expert];
    const int tiles = divide_up(count, p.tile_rows);
    const int first = sum_before(divide_up(count, p.group_rows) * p.group_rows, next + MOST_EXPERTS);
    const int first_tile = sum_before(tiles, next + MOST_EXPERTS + 32);
    for (int tile = 0; tile < tiles; tile++) {
        const int start = first + tile * p.tile_rows;
        p.tiles[first_tile + tile] = {expert, start, min(start + p.tile_rows, first + count)};
    }
    if (expert == MOST_EXPERTS - 1) *p.used_tiles = first_tile + tiles;
    next[expert] = first;
    __syncthreads();
#pragma unroll 4
    for (int slot = threadIdx.x; slot < slots; slot += MOST_EXPERTS) {
        const int place = atomicAdd(next + p.places[slot], 1);
        p.places[slot] = place;
        p.sources[place] = slot / p.chosen;
    }
}

// A block a row. The shared expert's weight follows the row's others.
KERNEL(add_experts, ExpertsParams, ITEM_WARPS * 32, 1) {
    await_previous_kernel();
    const int row = blockIdx.x;
    for (int column = threadIdx.x * 8; column < p.hidden; column += ITEM_WARPS * 32 * 8) {
        bf16* const residual = p.residual + size_t(row) * p.hidden + column;
        float sum[8];
        float x[8];
        unpack_eight(load<uint4>(residual), sum);
#pragma unroll 3
        for (int rank = 0; rank <= p.chosen; rank++) {
            const bool is_shared = rank == p.chosen;
            const int place = is_shared ? row : p.places[row * p.chosen + rank];
            const bf16* const outputs = is_shared ? p.shared_outputs : p.outputs;
            const float weight = p.weights[row * (p.chosen + 1) + rank];
            unpack_eight(load<uint4>(outputs + size_t(place) * p.hidden + column), x);
#pragma unroll
            for (int i = 0; i < 8; i++) sum[i] = fmaf(weight, x[i], sum[i]);
        }
        store(residual, pack_eight(sum));
    }
}
