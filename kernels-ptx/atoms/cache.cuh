// Tells L2 what is about to be read, and what will never be. Both take the address of a line of 128 bytes.
#pragma once

#include <atoms/kernel.cuh>

constexpr int LINE_BYTES = 128;

INLINE void prefetch_line(const void* line) { asm volatile("prefetch.global.L2 [%0];" ::"l"(line)); }

// The line's bytes become undefined, and L2 drops them without writing them back to DRAM.
INLINE void discard_line(void* line) { asm volatile("discard.global.L2 [%0], 128;" ::"l"(line) : "memory"); }
