// The end of a pass: gathers the rows that are read, and turns them into logits in FP32.
#include "common.cuh"

// Block r copies row reads[r] of the residual to row pass_rows + r.
KERNEL(gather_reads, GatherParams, ITEM_WARPS * 32, 1) {
    await_previous_kernel();
    const bf16* const from = p.residual + size_t(p.reads[blockIdx.x]) * p.hidden;
    bf16* const to = p.residual + size_t(p.pass_rows + blockIdx.x) * p.hidden;
    for (int column = threadIdx.x * 8; column < p.hidden; column += blockDim.x * 8) {
        store(to + column, load<uint4>(from + column));
    }
}

// logits[row, code] = head[code] . (rms(rows[row]) * norm). One warp owns one logit.
KERNEL(readout, ReadoutParams, ITEM_WARPS * 32, 1) {
    await_previous_kernel();
    const int row = blockIdx.x, code = blockIdx.y * ITEM_WARPS + warp_index();
    if (code >= p.codes) return;
    float squares = 0, product = 0;
#pragma unroll 4
    for (int column = lane_index() * 8; column < p.hidden; column += 32 * 8) {
        float x[8], norm[8], head[8];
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
