// Predicated stores. From an `if`, the compiler may make a branch, which stops it from interleaving the code around.
#pragma once

#include <atoms/kernel.cuh>

INLINE void store_shared_if(bool wanted, void* to, uint8_t value) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.shared.u8 [%1], %2; }" ::"r"(int(wanted)),
                 "r"(shared_address(to)), "r"(uint32_t(value))
                 : "memory");
}

INLINE void store_shared_if(bool wanted, void* to, uint16_t value) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.shared.u16 [%1], %2; }" ::"r"(int(wanted)),
                 "r"(shared_address(to)), "h"(value)
                 : "memory");
}
