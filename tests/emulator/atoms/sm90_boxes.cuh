// Twin of kernels-ptx/atoms/sm90_boxes.cuh. A load lands at once, and a store reads its rows as late as it may.
#pragma once

#include <atoms/sm90_pair.cuh>

#include "../boxes.h"
#include "params.h"

namespace twin {

inline int move_box(machine::Move move, const void* shared, const BoxMap& map, int column, int row, int rows,
                    int box_rows) {
    return machine::move_box(move, static_cast<unsigned char*>(const_cast<void*>(shared)),
                             reinterpret_cast<const machine::TensorMap&>(map), column, box_rows - rows, row + rows);
}

inline void defer_box(machine::Move move, const void* from, const BoxMap& map, int column, int row, int rows,
                      int box_rows) {
    machine::deferred_stores().issue([=] { move_box(move, from, map, column, row, rows, box_rows); });
}

}  // namespace twin

inline void prefetch_map(const BoxMap&) {}

template <int BOX_ROWS>
void load_box(void* to, const BoxMap& map, int column, int row, int rows, uint64_t* barrier) {
    twin::Barrier::at(barrier).update(0, -twin::move_box(machine::Move::Load, to, map, column, row, rows, BOX_ROWS));
}

template <int BOX_ROWS>
void load_box_to_pair(void* to, const BoxMap& map, int column, int row, int rows, uint64_t* barrier) {
    load_box<BOX_ROWS>(to, map, column, row, rows, barrier);
    twin::repeat_in_pair(to, BOX_ROWS * 128, barrier);
}

template <int BOX_ROWS>
void store_box(const void* from, const BoxMap& map, int column, int row, int rows) {
    twin::defer_box(machine::Move::Store, from, map, column, row, rows, BOX_ROWS);
}

template <int BOX_ROWS>
void add_box(const void* from, const BoxMap& map, int column, int row, int rows) {
    twin::defer_box(machine::Move::Add, from, map, column, row, rows, BOX_ROWS);
}

inline void commit_boxes() { machine::deferred_stores().commit(); }

template <int PENDING>
void await_boxes() {
    machine::deferred_stores().await(PENDING);
}
