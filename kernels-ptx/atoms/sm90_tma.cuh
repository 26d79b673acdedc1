// Tensor copies by TMA, which move a box of BF16 rows between a matrix in global memory and swizzled shared memory.
//
// The map (engine/cuda/src/driver/tensor_map.rs) sees the matrix through a sliding window of one box's rows, so that a
// box can be cut short at any row: the rows past `rows` fall outside the window, and read as zeros or are not written.
// A box has at least one row: an empty load faults unless the window's start, before the matrix, happens to be mapped.
#pragma once

#include <atoms/kernel.cuh>
#include <params.h>

INLINE void prefetch_tensor_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// The barrier counts the whole box's bytes.
template <int BOX_ROWS>
INLINE void tma_load(void* to, const TensorMap& map, int column, int row, int rows, uint64_t* barrier) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];" ::
            "r"(shared_address(to)),
        "l"(&map), "r"(column), "r"(BOX_ROWS - rows), "r"(row + rows), "r"(shared_address(barrier))
        : "memory");
}

// The same into both blocks of a pair (sm90_cluster.cuh), counting at both barriers.
template <int BOX_ROWS>
INLINE void tma_load_multicast(void* to, const TensorMap& map, int column, int row, int rows, uint64_t* barrier) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
        "[%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(shared_address(to)),
        "l"(&map), "r"(column), "r"(BOX_ROWS - rows), "r"(row + rows), "r"(shared_address(barrier)), "h"(uint16_t(3))
        : "memory");
}

template <int BOX_ROWS>
INLINE void tma_store(const void* from, const TensorMap& map, int column, int row, int rows) {
    asm volatile(
        "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%1, {%2, %3, %4}], [%0];" ::"r"(shared_address(from)),
        "l"(&map), "r"(column), "r"(BOX_ROWS - rows), "r"(row + rows)
        : "memory");
}

// Adds to what is there, rounding to nearest.
template <int BOX_ROWS>
INLINE void tma_reduce_add(const void* from, const TensorMap& map, int column, int row, int rows) {
    asm volatile("cp.reduce.async.bulk.tensor.3d.global.shared::cta.add.bulk_group [%1, {%2, %3, %4}], [%0];" ::"r"(
                     shared_address(from)),
                 "l"(&map), "r"(column), "r"(BOX_ROWS - rows), "r"(row + rows)
                 : "memory");
}

INLINE void commit_tma_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until this thread's stores, but for its latest PENDING groups, have left shared memory.
template <int PENDING>
INLINE void await_tma_stores() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// Waits until all of this thread's stores have reached global memory. Stores are in no order among themselves.
INLINE void complete_tma_stores() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }
