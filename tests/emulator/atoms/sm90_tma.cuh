// Twin of kernels-ptx/atoms/sm90_tma.cuh. A load lands at once, and a store reads its rows as late as it may.
#pragma once

#include <atoms/sm90_cluster.cuh>

#include "../tensor_map.h"
#include <params.h>

namespace twin {

inline int move_box(machine::Move move, const void* shared, const TensorMap& map, int column, int row, int rows,
                    int box_rows) {
    return machine::move_box(move, static_cast<unsigned char*>(const_cast<void*>(shared)),
                             reinterpret_cast<const machine::TensorMap&>(map), column, box_rows - rows, row + rows);
}

inline void defer_box(machine::Move move, const void* from, const TensorMap& map, int column, int row, int rows,
                      int box_rows) {
    machine::deferred_stores().issue([=] { move_box(move, from, map, column, row, rows, box_rows); });
}

}  // namespace twin

inline void prefetch_tensor_map(const TensorMap&) {}

template <int BOX_ROWS>
void tma_load(void* to, const TensorMap& map, int column, int row, int rows, uint64_t* barrier) {
    twin::Barrier::at(barrier).update(0, -twin::move_box(machine::Move::Load, to, map, column, row, rows, BOX_ROWS));
}

template <int BOX_ROWS>
void tma_load_multicast(void* to, const TensorMap& map, int column, int row, int rows, uint64_t* barrier) {
    tma_load<BOX_ROWS>(to, map, column, row, rows, barrier);
    twin::repeat_in_pair(to, BOX_ROWS * 128, barrier);
}

template <int BOX_ROWS>
void tma_store(const void* from, const TensorMap& map, int column, int row, int rows) {
    twin::defer_box(machine::Move::Store, from, map, column, row, rows, BOX_ROWS);
}

template <int BOX_ROWS>
void tma_reduce_add(const void* from, const TensorMap& map, int column, int row, int rows) {
    twin::defer_box(machine::Move::Add, from, map, column, row, rows, BOX_ROWS);
}

inline void commit_tma_stores() { machine::deferred_stores().commit(); }

template <int PENDING>
void await_tma_stores() {
    machine::deferred_stores().await(PENDING);
}

inline void complete_tma_stores() { machine::deferred_stores().await(0); }
