// Hopper's form of DeltaNet's scan (portable/delta_scan.cuh), on wgmma.
//
// One warpgroup owns half a head, and one more warp brings its records. What only the outputs need is issued behind
// what the next state needs, and runs while that is converted.
#include <portable/delta_scan.cuh>
#include <sm90/common.cuh>

constexpr int VALUES_AT = DELTA_KEY_RECORD_BYTES;
constexpr int OWN_AT = VALUES_AT + HALF_BYTES;
constexpr int FETCHED_BYTES = OWN_AT + DELTA_HEAD_RECORD_BYTES;
constexpr int STAGE_BYTES = (FETCHED_BYTES + 1023) / 1024 * 1024;
constexpr int STAGES = 4;
static_assert(STAGES * (STAGE_BYTES + 16) == SM90_DELTA_SCAN_SHARED_BYTES,
              "the host asks for the stages and their barriers");
using Stages = Ring<STAGES, STAGES * STAGE_BYTES>;

template <int BLOCKS>
INLINE void to_operands(uint32_t (&a)[BLOCKS][4], const float (&x)[2 * BLOCKS][4]) {
#pragma unroll
    for (int k = 0; k < BLOCKS; k++) sums_to_operand(a[k], x[2 * k], x[2 * k + 1]);
    pin_operands<4 * BLOCKS>(a[0]);
}

// sums = state rows', for Q or K.
INLINE void start_recall(ChunkSums& sums, const uint32_t (&state)[WIDTH / 16][4], const byte* rows) {
#pragma unroll
    for (int k = 0; k < WIDTH / 16; k++)
        Wgmma<CHUNK>::bf16(sums[0], state[k], moved(describe(rows), k / 4 * HALF_BYTES + k % 4 * 32), k > 0);
    wgmma_commit();
}

// sums = x triangle', for T or P.
INLINE void start_triangle(ChunkSums& sums, const uint32_t (&x)[CHUNK / 16][4], const byte* triangle) {
#pragma unroll
    for (int j = 0; j < CHUNK / 16; j++) {
#pragma unroll
        for (int i = j; i < CHUNK / 16; i++)
            Wgmma<16>::bf16(sums[2 * i], x[j], moved(describe_cores(triangle, 256), triangle_block(i, j)), j > 0);
    }
    wgmma_commit();
}

INLINE void produce(const DeltaParams& p, const DeltaSpan& span) {
    Records records(p, span.first_chunk, 4 * blockIdx.x);
    Stages ring;
#pragma unroll 1
    for (int chunk = 0; chunk < span.chunks; chunk++, ring.advance(), records.advance(p)) {
        byte* const to = shared_memory() + ring.stage * STAGE_BYTES;
        ring.await_empty();
        barrier_arrive_expecting(ring.full(), FETCHED_BYTES);
        copy_bulk(to, records.keys, DELTA_KEY_RECORD_BYTES, ring.full());
        copy_bulk(to + VALUES_AT, records.values, HALF_BYTES, ring.full());
        copy_bulk(to + OWN_AT, records.own, DELTA_HEAD_RECORD_BYTES, ring.full());
    }
}

INLINE void consume(const DeltaParams& p, const DeltaSpan& span, int slice) {
    State state;
    load_state(p, state, span.slot_in, slice);
    Stages ring;
#pragma unroll 1
    for (int chunk = 0; chunk < span.chunks; chunk++, ring.advance()) {
        const byte* const keys = shared_memory() + ring.stage * STAGE_BYTES;
        const byte* const own = keys + OWN_AT;
        uint32_t narrow_state[WIDTH / 16][4];
        uint32_t a[CHUNK / 16][4];
        uint32_t b[CHUNK / 16][4];
        ChunkSums x;
        ChunkSums out;
        ChunkSums update;
        ChunkSums own_share;
        ChunkValues values;

        // What the incoming state recalls for each key, and for each query.
        ring.await_full();
        to_operands(narrow_state, state);
        wgmma_begin();
        start_recall(x, narrow_state, keys + RECORD_K);
        start_recall(out, narrow_state, keys + RECORD_Q);
        load_values(values, keys + VALUES_AT, slice);

        // U, the update.
        wgmma_await<1>();
        pin_sums<CHUNK / 2>(x[0]);
        subtract_recalled(x, values, own);
        to_operands(a, x);
        wgmma_begin();
        start_triangle(update, a, own + RECORD_T);
        wgmma_await<1>();
        pin_sums<CHUNK / 2>(out[0]);
        scale_rows(out, own + RECORD_SINCE_START);

        // The chunk's own share of the outputs, and the next state.
        wgmma_await<0>();
        pin_sums<CHUNK / 2>(update[0]);
        to_operands(a, update);
        wgmma_begin();
        start_triangle(own_share, a, own + RECORD_P);
        decay_state(state, own);
        pin_sums<WIDTH / 2>(state[0]);
        scale_rows(update, own + RECORD_UNTIL_END);
        to_operands(b, update);
        wgmma_begin();
#pragma unroll
        for (int k = 0; k < CHUNK / 16; k++)
            Wgmma<WIDTH>::bf16<true>(state[0], b[k], moved(describe(keys + RECORD_K, HALF_BYTES), 2048 * k), 1);
        wgmma_commit();
        wgmma_await<1>();
        pin_sums<CHUNK / 2>(own_share[0]);
#pragma unroll
        for (int i = 0; i < CHUNK / 2; i++) out[i / 4][i % 4] += own_share[i / 4][i % 4];
        store_outputs(p, out, own, slice);
        wgmma_await<0>();
        pin_sums<WIDTH / 2>(state[0]);
        if (lane_index() == 0) barrier_arrive(ring.empty());
    }
    save_state(p, state, p.spans + blockIdx.y, slice);
}

KERNEL(sm90_delta_scan, DeltaParams, SM90_DELTA_SCAN_THREADS, 1) {
    Stages::init(1, 4);
    const DeltaSpan span = p.spans[blockIdx.y];
    const int warp = warp_index();
    __syncthreads();
    await_previous_kernel();
    if (warp < 4) {
        consume(p, span, 4 * blockIdx.x + warp);
    } else if (elect_one()) {
        produce(p, span);
    }
}
