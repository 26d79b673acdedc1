// The ends of a pass: gathers the tokens' rows or the rows that are read, and turns those into logits in FP32.
#include <portable/common.cuh>

// Block r copies row rows[r] to row r. A checkpoint aligns its tensors to no more than 4 bytes.
KERNEL(gather_rows, GatherParams, ITEM_WARPS * 32, 1) {
    const bf16* const from = p.from + size_t(p.rows[blockIdx.x]) * p.hidden;
    bf16* const to = p.to + size_t(blockIdx.x) * p.hidden;
    await_previous_kernel();
    // All of a batch is asked for before any is stored, since it may have to cross PCIe.
    constexpr int BATCH = 12;
    constexpr int STEP = ITEM_WARPS * 32 * 2;
    for (int column = threadIdx.x * 2; column < p.hidden; column += BATCH * STEP) {
        uint32_t values[BATCH] = {};
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            if (column + i * STEP < p.hidden) values[i] = load<uint32_t>(from + column + i * STEP);
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            if (column + i * STEP < p.hidden) store(to + column + i * STEP, values[i]);
        }
    }
}

// logits[row, code] = head[code] . (rms(rows[row]) * norm). One warp owns one logit.
KERNEL(readout, ReadoutParams, ITEM_WARPS * 32, 1) {
    await_previous_kernel();
    const int row = blockIdx.x;
    const int code = blockIdx.y * ITEM_WARPS + warp_index();
    if (code >= p.codes) return;
    float squares = 0;
    float product = 0;
#pragma unroll 4
    for (int column = lane_index() * 8; column < p.hidden; column += 32 * 8) {
        float x[8];
        float norm[8];
        float head[8];
        unpack_eight(load<uint4>(p.rows + size_t(row) * p.hidden + column), x);
        load_eight(p.norm + column, norm);
        load_eight(p.head + size_t(code) * p.hidden + column, head);
        squares += sum_of_squares(x);
#pragma unroll
        for (int i = 0; i < 8; i++) product = fmaf(x[i] * norm[i], head[i], product);
    }
    const float logit = sum_lanes<32>(product) * rsqrtf(sum_lanes<32>(squares) / p.hidden + p.epsilon);
    if (lane_index() == 0) p.logits[size_t(row) * p.codes + code] = logit;
}
