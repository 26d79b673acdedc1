// Gated DeltaNet's preparation and scan in one kernel, for a card with about one SM for each value head.
//
//   in   projected  [rows, q | k | v | z]      bf16, before the convolution
//        gates      partial sums of b and a    f32; slot_in
//   out  mixed      [rows, value heads x 128]  bf16, before the gated norm; slot_out
//
// A block owns one value head of one span, and its records never leave shared memory. Each head of a group makes Q and
// K again, which on a DGX Spark costs less than the records' trip through DRAM. The arithmetic is that of
// delta_prepare.cu and delta_scan.cu, and so are the bits. Reference: cpu::delta.
#include <atoms/cache.cuh>
#include <portable/delta_prepare.cuh>
#include <portable/delta_scan_mma.cuh>

// The head is a group of one, so the taps of Q, K and V stay where the other members' inverses would go.
constexpr int TAPS_AT = INVERSES_AT + INVERSE_BYTES;
constexpr int RECORD_AT = DELTA_PREPARE_SHARED_BYTES;
constexpr int VALUES_AT = RECORD_AT + DELTA_HEAD_RECORD_BYTES;
static_assert(TAPS_AT + 3 * TAP_BYTES <= GATES_AT, "the taps end before the gates");
static_assert(VALUES_AT + HEAD_BYTES == DELTA_FUSED_SHARED_BYTES, "params.h has the size");

// The head's queries, keys and values among the convolution's channels, in heads.
INLINE int channels_of(const DeltaParams& p, int part) {
    const int head = blockIdx.x;
    return part * p.key_heads + (part == 2 ? head : head / (p.value_heads / p.key_heads));
}

// A thread takes one of the two lines of one row of each part.
INLINE void prefetch_chunk(const DeltaParams& p, const DeltaChunk& chunk) {
    const int row = threadIdx.x / 2;
    if (row >= chunk.rows) return;
    const bf16* const from = p.projected + size_t(chunk.panel_row + row) * projected_stride(p) + threadIdx.x % 2 * 64;
#pragma unroll
    for (int part = 0; part < 3; part++) prefetch_line(from + channels_of(p, part) * WIDTH);
}

// Leaves the chunk's records and values in shared memory.
INLINE void prepare_chunk(const DeltaParams& p, const Window& window, DecayWeights weights) {
    constexpr int DESTINATIONS[3] = {RECORD_Q, RECORD_K, VALUES_AT};
    Window::Inputs x[3];
#pragma unroll
    for (int part = 0; part < 3; part++) window.fetch(p, channels_of(p, part), x[part]);
    // The chunk before it has been scanned.
    __syncthreads();
    if (warp_index() == 0) prepare_gates(p, window, blockIdx.x, 0, weights, shared_memory() + RECORD_AT);
#pragma unroll
    for (int part = 0; part < 3; part++) {
        Window::Outputs y;
        window.convolve(x[part], shared_memory() + TAPS_AT + part * TAP_BYTES, y);
        if (part < 2) window.normalize(y, part == 0 ? QUERY_LENGTH : 1);
        window.store_rows(shared_memory() + DESTINATIONS[part], y);
    }
    __syncthreads();
    prepare_triangles(shared_memory() + RECORD_AT, 1);
    __syncthreads();
}

KERNEL(delta_fused, DeltaParams, DELTA_PREPARE_THREADS, 1) {
    const DeltaSpan span = p.spans[blockIdx.y];
    const int warp = warp_index();
    const int slice = blockIdx.x * (DELTA_PREPARE_THREADS / 32) + warp;
    const DecayWeights weights(p, blockIdx.x);
#pragma unroll
    for (int part = 0; part < 3; part++)
        fetch_taps(p, shared_memory() + TAPS_AT + part * TAP_BYTES, channels_of(p, part));
    await_taps();
    await_previous_kernel();
    State state;
    load_state(p, state, span.slot_in, slice);

#pragma unroll 1
    for (int chunk = 0; chunk < span.chunks; chunk++) {
        const DeltaChunk* const entry = p.chunks + span.first_chunk + chunk;
        if (chunk + 1 < span.chunks) prefetch_chunk(p, entry[1]);
        prepare_chunk(p, Window(*entry), weights);

        const byte* const record = shared_memory() + RECORD_AT;
        ChunkSums surprise = {};
        ChunkSums out = {};
        ChunkValues values;
        recall(surprise, out, state, shared_memory());
        load_values(values, shared_memory() + VALUES_AT + warp / 4 * HALF_BYTES, slice);
        subtract_recalled(surprise, values, record);
        finish_chunk(p, state, surprise, out, shared_memory(), record, slice);
    }
    save_state(p, state, p.spans + blockIdx.y, slice);
}
