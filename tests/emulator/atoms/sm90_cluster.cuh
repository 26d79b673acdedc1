// Twin of kernels-ptx/atoms/sm90_cluster.cuh.
#pragma once

#include <atoms/pipeline.cuh>

using machine::sync_cluster;

inline void barrier_arrive_in(uint64_t* barrier, int member) {
    static_cast<twin::Barrier*>(machine::in_member(&twin::Barrier::at(barrier), member))->update(1, 0);
}

namespace twin {

// Hands the other block what has just landed here.
inline void repeat_in_pair(void* landed, int bytes, uint64_t* barrier) {
    const unsigned other = 1 - blockIdx.x % 2;
    memcpy(machine::in_member(landed, other), landed, bytes);
    static_cast<Barrier*>(machine::in_member(barrier, other))->update(0, -bytes);
}

}  // namespace twin

inline void copy_bulk_multicast(void* to, const void* from, int bytes, uint64_t* barrier) {
    copy_bulk(to, from, bytes, barrier);
    twin::repeat_in_pair(to, bytes, barrier);
}
