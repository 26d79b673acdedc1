// The words that tell tcgen05 what to multiply.
#pragma once

#include <portable/steps.cuh>

INLINE uint64_t describe_shared(const byte* at, uint64_t swizzle, uint64_t eight_rows_bytes) {
    return swizzle << 61 | uint64_t(1) << 46 | eight_rows_bytes >> 4 << 32 | 1 << 16 |
           (shared_address(at) >> 4 & 0x3FFF);
}

// A block of 128 rows (steps.cuh): rows of 32 bytes with the 32-byte swizzle, which needs an address that 256 divides.
INLINE uint64_t describe_codes(const byte* block) { return describe_shared(block, 6, 8 * STEP_BYTES); }

// Its scales, as 32 plain rows of 16 bytes.
INLINE uint64_t describe_scales(const byte* block) { return describe_shared(block + 128 * STEP_BYTES, 0, 8 * 16); }

// M = N = 128, both operands by rows, FP32 sums; NVFP4's scales are UE4M3.
INLINE constexpr uint32_t describe_instruction(int format) {
    const uint32_t type = format == FORMAT_FP8 ? 0 : 1;
    const uint32_t fp32_sums = format == FORMAT_NVFP4 ? 0 : 1;
    return 128 / 16 << 24 | 128 / 8 << 17 | type << 10 | type << 7 | fp32_sums << 4;
}
