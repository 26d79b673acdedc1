// Two blocks launched as a cluster, 2i and 2i + 1. Both name a place in shared memory by their own pointer to it.
#pragma once

#include <atoms/kernel.cuh>

// For every thread of both.
INLINE void sync_cluster() {
    asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
    asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
}

// `member` is 0 or 1; a block that was launched alone is 0.
INLINE void barrier_arrive_in(uint64_t* barrier, int member) {
    asm volatile(
        "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;\n"
        "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(shared_address(barrier)),
        "r"(member)
        : "memory");
}

// One read fills that place in both blocks, and counts at both barriers.
INLINE void copy_bulk_multicast(void* to, const void* from, int bytes, uint64_t* barrier) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], "
        "%4;" ::"r"(shared_address(to)),
        "l"(from), "r"(bytes), "r"(shared_address(barrier)), "h"(uint16_t(3))
        : "memory");
}
