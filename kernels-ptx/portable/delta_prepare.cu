// Prepares all chunks of Gated DeltaNet at once (delta_prepare.cuh), for a card with SMs to spare beside the scan's.
//
//   in   projected     [rows, q | k | v | z]    bf16, before the convolution
//        gates         partial sums of b and a  f32
//   out  key_records   [chunks, key heads]      Q and K after convolution, SiLU and norm
//        head_records  [chunks, value heads]    T, P and the decays
//        values        [chunks, value heads]    V after convolution and SiLU
//
// Two blocks own one chunk of one key head. One convolves the values of its group. The other makes Q and K, and the
// whole group's T and P. Reference: cpu::delta.
#include <portable/delta_prepare.cuh>

// The convolution's taps lie where the inverses will.
INLINE byte* taps(int index) { return shared_memory() + INVERSES_AT + index * TAP_BYTES; }
static_assert(TAP_BYTES <= INVERSE_BYTES, "each member's taps fit");

// Of every eight chunks, the blocks for keys come first. They take longest, and in a short pass each gets an SM.
constexpr int BUNCH = 8;
INLINE int bunch_start() { return blockIdx.y / (2 * BUNCH) * BUNCH; }
INLINE int bunch_chunks() { return min(BUNCH, int(gridDim.y / 2) - bunch_start()); }
INLINE bool owns_values() { return int(blockIdx.y % (2 * BUNCH)) >= bunch_chunks(); }
INLINE int own_chunk() { return blockIdx.y - bunch_start() - (owns_values() ? bunch_chunks() : 0); }

INLINE void prepare_values(const DeltaParams& p, const Window& window, int first_head, int group) {
    const int first_channels = 2 * p.key_heads + first_head;
    for (int member = 0; member < group; member++) fetch_taps(p, taps(member), first_channels + member);
    await_taps();
    await_previous_kernel();
#pragma unroll 1
    for (int member = 0; member < group; member++) {
        Window::Inputs x;
        Window::Outputs y;
        window.fetch(p, first_channels + member, x);
        window.convolve(x, taps(member), y);
        window.store_rows(p.values + (size_t(own_chunk()) * p.value_heads + first_head + member) * HEAD_BYTES, y);
    }
}

// Q and K go to the record and to shared memory.
INLINE void prepare_keys(const DeltaParams& p, const Window& window, int key_head) {
    byte* const record = p.key_records + (size_t(own_chunk()) * p.key_heads + key_head) * DELTA_KEY_RECORD_BYTES;
#pragma unroll 1
    for (int is_key = 0; is_key < 2; is_key++) {
        Window::Inputs x;
        Window::Outputs y;
        window.fetch(p, is_key * p.key_heads + key_head, x);
        window.convolve(x, taps(is_key), y);
        window.normalize(y, is_key ? 1 : QUERY_LENGTH);
        const int at = is_key ? RECORD_K : RECORD_Q;
        window.store_rows(shared_memory() + at, y);
        window.store_rows(record + at, y);
    }
}

KERNEL(delta_prepare, DeltaParams, DELTA_PREPARE_THREADS, 3) {
    const Window window(p.chunks[own_chunk()]);
    const int key_head = blockIdx.x;
    const int group = p.value_heads / p.key_heads;
    const int first_head = key_head * group;
    if (owns_values()) return prepare_values(p, window, first_head, group);

    const int warp = warp_index();
    const DecayWeights weights(p, first_head + min(warp, group - 1));
    byte* const records = p.head_records + (size_t(own_chunk()) * p.value_heads + first_head) * DELTA_HEAD_RECORD_BYTES;
    fetch_taps(p, taps(0), key_head);
    fetch_taps(p, taps(1), p.key_heads + key_head);
    await_taps();
    await_previous_kernel();
    if (warp < group)
        prepare_gates(p, window, first_head + warp, warp, weights, records + warp * DELTA_HEAD_RECORD_BYTES);
    prepare_keys(p, window, key_head);
    __syncthreads();
    prepare_triangles(records, group);
}
