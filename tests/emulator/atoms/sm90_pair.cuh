// Twin of kernels-ptx/atoms/sm90_pair.cuh.
#pragma once

#include <atoms/pipeline.cuh>

using machine::sync_pair;

inline void barrier_arrive_in(uint64_t* barrier, int member) {
    static_cast<twin::Barrier*>(machine::in_member(&twin::Barrier::at(barrier), member))->update(1, 0);
}

inline void copy_bulk_to_pair(void* to, const void* from, int bytes, uint64_t* barrier) {
    const unsigned other = 1 - blockIdx.x % 2;
    copy_bulk(to, from, bytes, barrier);
    memcpy(machine::in_member(to, other), from, bytes);
    static_cast<twin::Barrier*>(machine::in_member(barrier, other))->update(0, -bytes);
}
