// Twin of kernels-ptx/atoms/cache.cuh. A discarded line turns to NaN, so that a later read of it shows.
#pragma once

#include <atoms/kernel.cuh>

constexpr int LINE_BYTES = 128;

inline void prefetch_line(const void* line) { machine::check_global(line, 1); }

inline void discard_line(void* line) {
    machine::check_global(line, LINE_BYTES);
    if (reinterpret_cast<uintptr_t>(line) % LINE_BYTES) machine::fault("a misaligned discard");
    memset(line, 0xFF, LINE_BYTES);
}
