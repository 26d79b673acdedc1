// The vision tower's row-wise kernels: patches and their positions, LayerNorm, and the merger's GELU.
//
// Each computes in FP32 and rounds once to BF16. All are bound by memory. Reference: cpu::tower.
#include <atoms/copy.cuh>
#include <portable/tower.cuh>

constexpr int PATCH_PIXELS = TOWER_PATCH * TOWER_PATCH;

// The two entries of the position table's axis that a patch lies between, and the second one's share.
struct Between {
    int low;
    int high;
    float share;

    INLINE Between(int index, int count, int side) {
        const float place = float(index * (side - 1)) / (count - 1);
        low = int(place);
        high = min(low + 1, side - 1);
        share = place - low;
    }
};

// One block owns one patch. It leaves the patch as [channel, time, y, x], and its position's embedding in the residual.
// The pixels are centred, which BF16 holds exactly, and their projection divides by 127.5.
KERNEL(tower_patches, TowerPatchParams, PATCH_PIXELS, 1) {
    await_previous_kernel();
    const int row = blockIdx.x;
    int index = p.image_count - 1;
    while (p.images[index].first_row > row) index--;
    const TowerImage image = p.images[index];
    const PatchPlace place = place_of_patch(image, row - image.first_row);

    const int y = place.row * TOWER_PATCH + threadIdx.x / TOWER_PATCH;
    const int x = place.column * TOWER_PATCH + threadIdx.x % TOWER_PATCH;
    const size_t pixel = size_t(image.first_row) * PATCH_PIXELS + size_t(y) * image.width * TOWER_PATCH + x;
#pragma unroll
    for (int channel = 0; channel < 3; channel++) {
        const bf16 value = pack_bf16(p.pixels[3 * pixel + channel] - 127.5f, 0);
        bf16* const to = p.patches + (size_t(row) * 3 + channel) * 2 * PATCH_PIXELS + threadIdx.x;
        to[0] = value;
        to[PATCH_PIXELS] = value;
    }

    const Between down(place.row, image.height, p.side);
    const Between across(place.column, image.width, p.side);
    for (int column = threadIdx.x; column < p.width; column += PATCH_PIXELS) {
        const auto along = [&](int table_row) {
            const float* const from = p.position_table + table_row * p.side * p.width + column;
            return from[across.low * p.width] * (1 - across.share) + from[across.high * p.width] * across.share;
        };
        const float position = along(down.low) * (1 - down.share) + along(down.high) * down.share;
        p.residual[size_t(row) * p.pitch + column] = pack_bf16(position, 0);
    }
}

// One warp owns one row. The weights and biases come from DRAM while the kernel before ends.
KERNEL(tower_layer_norm, TowerRowParams, ITEM_WARPS * 32, 3) {
    constexpr int ROUND_VALUES = 32 * 8;
    constexpr int ROUNDS = TOWER_MOST_WIDTH / ROUND_VALUES;
    static_assert(2 * TOWER_MOST_WIDTH * sizeof(float) == TOWER_NORM_SHARED_BYTES, "the host asks for this much");
    float* const weights = reinterpret_cast<float*>(shared_memory());
    float* const biases = weights + TOWER_MOST_WIDTH;
    for (int at = 4 * threadIdx.x; at < p.width; at += 4 * ITEM_WARPS * 32) {
        copy_async(weights + at, p.weight + at);
        copy_async(biases + at, p.bias + at);
    }
    commit_copies();
    await_previous_kernel();
    const int row = blockIdx.x * ITEM_WARPS + warp_index();
    const bf16* const from = p.in + size_t(min(row, p.rows - 1)) * p.pitch;
    const auto column = [](int round) { return round * ROUND_VALUES + lane_index() * 8; };

    float x[ROUNDS][8] = {};
#pragma unroll
    for (int round = 0; round < ROUNDS; round++) {
        if (column(round) < p.width) unpack_eight(load<uint4>(from + column(round)), x[round]);
    }
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 8 * ROUNDS; i++) sum += x[i / 8][i % 8];
    const float mean = sum_lanes<32>(sum) / p.width;

    float squares = 0;
#pragma unroll
    for (int round = 0; round < ROUNDS; round++) {
#pragma unroll
        for (int i = 0; i < 8; i++) x[round][i] -= mean;
        if (column(round) < p.width) squares += sum_of_squares(x[round]);
    }
    const float scale = rsqrtf(sum_lanes<32>(squares) / p.width + p.epsilon);

    await_copies<0>();
    __syncthreads();
    if (row >= p.rows) return;
#pragma unroll
    for (int round = 0; round < ROUNDS; round++) {
        if (column(round) >= p.width) break;
        float weight[8];
        float bias[8];
        load_eight(weights + column(round), weight);
        load_eight(biases + column(round), bias);
#pragma unroll
        for (int i = 0; i < 8; i++) x[round][i] = fmaf(x[round][i] * scale, weight[i], bias[i]);
        store(p.out + size_t(row) * p.pitch + column(round), pack_eight(x[round]));
    }
}

// GELU's exact form, in place. One warp owns one row.
KERNEL(tower_gelu, TowerRowParams, ITEM_WARPS * 32, 1) {
    await_previous_kernel();
    const int row = blockIdx.x * ITEM_WARPS + warp_index();
    if (row >= p.rows) return;
    for (int column = lane_index() * 8; column < p.width; column += 32 * 8) {
        bf16* const at = p.out + size_t(row) * p.pitch + column;
        float x[8];
        unpack_eight(load<uint4>(at), x);
#pragma unroll
        for (int i = 0; i < 8; i++) x[i] = gelu(x[i]);
        store(at, pack_eight(x));
    }
}
