// Twin of kernels-ptx/atoms/copy.cuh. A copy spoils its target at once and fills it as late as it may.
#pragma once

#include <atoms/kernel.cuh>

inline void copy_async(void* to, const void* from, bool wanted = true) {
    machine::check_shared(to, 16, 16);
    if (reinterpret_cast<uintptr_t>(from) % 16) machine::fault("a misaligned copy");
    memset(to, 0xFF, 16);
    machine::copies().pending.push_back({to, wanted ? from : nullptr, machine::copies().committed});
}

inline void commit_copies() { machine::copies().committed++; }

template <int PENDING>
void await_copies() {
    auto& [pending, committed] = machine::copies();
    auto copy = pending.begin();
    for (; copy != pending.end() && copy->group + PENDING < committed; ++copy) {
        copy->from ? memcpy(copy->to, copy->from, 16) : memset(copy->to, 0, 16);
    }
    pending.erase(pending.begin(), copy);
}
