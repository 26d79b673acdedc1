// Runs a block's threads, or a pair of blocks', on one CPU thread, as fibers that give way wherever a GPU thread would
// wait.
//
// A warp runs until it needs another warp, so one gets as far ahead of the rest as the kernel lets it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

struct Index {
    unsigned x;
    unsigned y;
};
extern Index threadIdx, blockIdx, blockDim, gridDim;

namespace machine {

using Kernel = void (*)(const void* params);
void run_grid(Kernel kernel, const void* params, Index grid, unsigned threads, size_t shared_bytes,
              unsigned together = 1);

[[noreturn]] void fault(const char* what);

unsigned char* shared_memory();
// The same place in that member of the pair, which must not have ended.
void* in_member(void* at, unsigned member);
void check_shared(const void* at, size_t bytes, size_t alignment);
void check_global(const void* at, size_t bytes);

// Lets other warps run. A block whose threads only ever do this is reported as hung.
void give_way();
void note_progress();
void sync_block();
void sync_cluster();
void come_to_barrier(int id, unsigned threads, bool waits);

// Every lane leaves `mine`; the last to come calls `combine` with all 32.
void meet_warp(void* mine, void (*combine)(void* const* lanes));

template <typename Lane>
void meet_warp(Lane& mine) {
    meet_warp(&mine, [](void* const* lanes) { Lane::combine(reinterpret_cast<Lane* const*>(lanes)); });
}

// This thread's cp.async copies, which land only when it waits for them.
struct Copy {
    void* to;
    const void* from;
    unsigned group;
};
struct CopyQueue {
    std::vector<Copy> pending;
    unsigned committed;
};
CopyQueue& copies();

// Work that a thread has issued, done only when the thread waits for it.
struct Deferred {
    std::vector<std::vector<std::function<void()>>> groups{1};

    void issue(std::function<void()> work) { groups.back().push_back(std::move(work)); }
    void commit() { groups.emplace_back(); }
    void await(size_t pending);
};
Deferred& deferred_mmas();
Deferred& deferred_stores();

}  // namespace machine
