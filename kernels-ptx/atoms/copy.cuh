// Asynchronous 16-byte copies from global to shared memory, which every card has.
#pragma once

#include <atoms/kernel.cuh>

// Writes zeros, and reads nothing, unless `wanted`.
INLINE void copy_async(void* to, const void* from, bool wanted = true) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
                 "r"(wanted ? 16 : 0)
                 : "memory");
}

INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for this thread's copies, but for its latest PENDING groups.
template <int PENDING>
INLINE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}
