// What the stand-in driver keeps in a tensor map: three dimensions of BF16, the first of them contiguous.
#pragma once

#include <cstdint>

namespace machine {

struct TensorMap {
    unsigned char* start;
    uint64_t sizes[3];
    uint64_t strides[2];
    uint32_t box[3];
    uint32_t swizzle_bytes;
};

enum class Move { Load, Store, Add };

// Returns the box's bytes.
int move_box(Move move, unsigned char* shared, const TensorMap& map, int column, int window_row, int window);

}  // namespace machine
