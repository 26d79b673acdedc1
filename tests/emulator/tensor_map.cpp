#include "tensor_map.h"

#include <atoms/numbers.cuh>

int machine::move_box(Move move, unsigned char* shared, const TensorMap& map, int column, int window_row, int window) {
    const uint32_t row_bytes = 2 * map.box[0];
    if (row_bytes != map.swizzle_bytes || map.box[2] != 1) fault("only boxes of whole swizzled rows have a twin");
    if (column < 0 || window_row < 0 || window < 0) fault("a box starts before its tensor");
    if (uint64_t(window_row) >= map.sizes[1]) fault("a box has no row");
    check_shared(shared, map.box[1] * row_bytes, 8 * row_bytes);
    for (uint32_t at = 0; at < map.box[1] * row_bytes; at += 16) {
        const uint64_t x = column + at % row_bytes / 2;
        const uint64_t y = window_row + at / row_bytes;
        const auto here = reinterpret_cast<uint16_t*>(shared + (at ^ (at >> 7 & (row_bytes / 16 - 1)) << 4));
        const auto there =
            reinterpret_cast<uint16_t*>(map.start + 2 * x + y * map.strides[0] + window * map.strides[1]);
        if (x >= map.sizes[0] || y >= map.sizes[1] || uint64_t(window) >= map.sizes[2]) {
            if (move == Move::Load) memset(here, 0, 16);
            continue;
        }
        check_global(there, 16);
        if (move == Move::Load) memcpy(here, there, 16);
        if (move == Move::Store) memcpy(there, here, 16);
        for (int i = 0; i < 8 && move == Move::Add; i++)
            there[i] = twin::to_bf16(twin::from_bf16(there[i]) + twin::from_bf16(here[i]));
    }
    return map.box[1] * row_bytes;
}
