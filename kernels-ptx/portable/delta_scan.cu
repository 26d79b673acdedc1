// The portable form of DeltaNet's scan (delta_scan.cuh). A block has four or eight warps; the bits are the same.
#include <atoms/copy.cuh>
#include <portable/delta_scan_mma.cuh>

constexpr int STAGE_BYTES = DELTA_KEY_RECORD_BYTES + DELTA_HEAD_RECORD_BYTES;
static_assert(2 * STAGE_BYTES == DELTA_SCAN_SHARED_BYTES && DELTA_SCAN_SHARED_BYTES <= PORTABLE_SHARED_LIMIT,
              "two stages fit");

template <int THREADS, int BYTES>
INLINE void copy_record(byte* to, const byte* from) {
#pragma unroll
    for (int at = 0; at < BYTES; at += 16 * THREADS) {
        if (at + 16 * THREADS <= BYTES || at + 16 * threadIdx.x < BYTES)
            copy_async(to + 16 * threadIdx.x + at, from + 16 * threadIdx.x + at);
    }
}

template <int THREADS>
INLINE void scan(const DeltaParams& p) {
    const DeltaSpan span = p.spans[blockIdx.y];
    const int slice = blockIdx.x * (THREADS / 32) + warp_index();
    Records ahead(p, span.first_chunk, slice);
    ChunkValues values;
    const auto fetch_records = [&](int chunk) {
        byte* const to = shared_memory() + chunk % 2 * STAGE_BYTES;
        copy_record<THREADS, DELTA_KEY_RECORD_BYTES>(to, ahead.keys);
        copy_record<THREADS, DELTA_HEAD_RECORD_BYTES>(to + DELTA_KEY_RECORD_BYTES, ahead.own);
        commit_copies();
    };

    await_previous_kernel();
    fetch_records(0);
    load_values(values, ahead.values, slice);
    State state;
    load_state(p, state, span.slot_in, slice);

    for (int chunk = 0; chunk < span.chunks; chunk++) {
        await_copies<0>();
        __syncthreads();
        if (chunk + 1 < span.chunks) {
            ahead.advance(p);
            fetch_records(chunk + 1);
        }
        const byte* const keys = shared_memory() + chunk % 2 * STAGE_BYTES;
        const byte* const own = keys + DELTA_KEY_RECORD_BYTES;

        ChunkSums surprise = {};
        ChunkSums out = {};
        recall(surprise, out, state, keys);
        subtract_recalled(surprise, values, own);
        load_values(values, ahead.values, slice);
        finish_chunk(p, state, surprise, out, keys, own, slice);
    }
    save_state(p, state, p.spans + blockIdx.y, slice);
}

KERNEL(delta_scan_half, DeltaParams, 128, 1) { scan<128>(p); }
KERNEL(delta_scan_whole, DeltaParams, 256, 1) { scan<256>(p); }
