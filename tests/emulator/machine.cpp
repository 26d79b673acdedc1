#include "machine.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "context.h"

Index threadIdx, blockIdx, blockDim, gridDim;

namespace machine {
namespace {

constexpr size_t STACK_BYTES = 128 << 10;
constexpr size_t MOST_SHARED_BYTES = 232448;
constexpr unsigned char POISON = 0xFF;  // NaN in every float format.

struct Fiber {
    Context context;
    bool done;
    // While this still holds `awaited`, the fiber would only give way again.
    const unsigned* generation;
    unsigned awaited;
    CopyQueue copies;
    Deferred mmas, stores;
};

struct Warp {
    void* lanes[32];
    unsigned arrived;
    unsigned generation;
};

void await_next(const unsigned& generation, unsigned mine);

struct Barrier {
    unsigned arrived;
    unsigned generation;

    void open_at(unsigned threads) {
        if (arrived == threads) {
            arrived = 0;
            generation++;
        }
    }

    void come(unsigned threads, bool waits) {
        const unsigned mine = generation;
        arrived++;
        note_progress();
        open_at(threads);
        if (waits) await_next(generation, mine);
    }
};

struct Block {
    alignas(1024) unsigned char shared[MOST_SHARED_BYTES + 1024];
    Barrier barriers[16];
    unsigned live;
};

Fiber fibers[1024];
Warp warps[32];
Block blocks[2], *block = blocks;
Barrier pair_barrier;
Context host;
Kernel kernel;
const void* params;
unsigned members;
unsigned first_block;
unsigned current;
size_t idle_switches;
size_t shared_bytes;

unsigned after(unsigned thread) { return thread + 1 == members * blockDim.x ? 0 : thread + 1; }

bool is_stuck(const Fiber& fiber) { return fiber.done || (fiber.generation && *fiber.generation == fiber.awaited); }

// Runs the first thread from that one on that can.
inline void switch_to(unsigned thread, Context& leaving) {
    for (;; thread = after(thread)) {
        if (++idle_switches > 1'000'000) fault("the block hangs");
        if (!is_stuck(fibers[thread])) break;
    }
    const unsigned member = thread >= blockDim.x;
    current = thread;
    block = blocks + member;
    threadIdx.x = thread - member * blockDim.x;
    blockIdx.x = first_block + member;
    leaving.switch_to(fibers[thread].context);
}

// Starts with thread `next`, and returns when the generation is no longer `mine`.
inline void await_next(const unsigned& generation, unsigned mine, unsigned next) {
    Fiber& fiber = fibers[current];
    fiber.generation = &generation;
    fiber.awaited = mine;
    switch_to(next, fiber.context);
    fiber.generation = nullptr;
}

void await_next(const unsigned& generation, unsigned mine) {
    if (generation == mine) await_next(generation, mine, after(current));
}

// A fiber outlives its block, and runs a thread of the next.
void fiber_main() {
    for (;;) {
        kernel(params);
        Fiber& fiber = fibers[current];
        for (Deferred* work : {&fiber.mmas, &fiber.stores}) {
            if (work->groups.size() > 1 || !work->groups[0].empty()) fault("a thread ended with work under way");
        }
        fiber.done = true;
        note_progress();
        block->barriers[0].open_at(--block->live);
        if (blocks[0].live + blocks[1].live > 0) {
            give_way();
        } else {
            fiber.context.switch_to(host);
        }
    }
}

void run_blocks() {
    for (unsigned thread = 0; thread < members * blockDim.x; thread++) {
        Fiber& fiber = fibers[thread];
        // Stacks that all start at one offset in a page would all want the same few lines of the cache.
        if (!fiber.context.has_stack()) fiber.context.start(fiber_main, STACK_BYTES + thread * 320 % 4096);
        fiber.done = false;
        fiber.copies.pending.clear();
        fiber.copies.committed = 0;
    }
    for (unsigned member = 0; member < members; member++) {
        memset(blocks[member].shared, POISON, shared_bytes + 1024);
        blocks[member].live = blockDim.x;
    }
    note_progress();
    switch_to(0, host);
    for (unsigned member = 0; member < members; member++) {
        for (size_t i = 0; i < 1024; i++) {
            if (blocks[member].shared[shared_bytes + i] != POISON) fault("a store past the end of shared memory");
        }
        for (const Barrier& barrier : blocks[member].barriers) {
            if (barrier.arrived) fault("a block ended with threads counted at a barrier");
        }
    }
}

}  // namespace

void run_grid(Kernel to_run, const void* its_params, Index grid, unsigned threads, size_t bytes, unsigned together) {
    if (threads % 32 || threads * together > 1024 || bytes > MOST_SHARED_BYTES || together > 2 || grid.x % together) {
        fault("an impossible block");
    }
    kernel = to_run;
    params = its_params;
    gridDim = grid;
    blockDim = {threads, 1};
    shared_bytes = bytes;
    members = together;
    // Backwards, since no kernel may count on the order of its blocks.
    for (unsigned end = grid.x * grid.y; end > 0; end -= members) {
        first_block = (end - members) % grid.x;
        blockIdx.y = (end - members) / grid.x;
        run_blocks();
    }
}

void fault(const char* what) {
    fprintf(stderr, "emulator: %s (block %u,%u, thread %u)\n", what, blockIdx.x, blockIdx.y, threadIdx.x);
    abort();
}

unsigned char* shared_memory() { return block->shared; }

void* in_member(void* at, unsigned member) {
    if (member >= members || blocks[member].live == 0) fault("an access to a block that is not there");
    return blocks[member].shared + (static_cast<unsigned char*>(at) - block->shared);
}

void check_shared(const void* at, size_t bytes, size_t alignment) {
    const size_t offset = static_cast<const unsigned char*>(at) - block->shared;
    if (offset > shared_bytes || offset + bytes > shared_bytes) fault("an access outside shared memory");
    if (offset % alignment) fault("a misaligned access to shared memory");
}

void give_way() { switch_to(after(current), fibers[current].context); }
void note_progress() { idle_switches = 0; }
CopyQueue& copies() { return fibers[current].copies; }
Deferred& deferred_mmas() { return fibers[current].mmas; }
Deferred& deferred_stores() { return fibers[current].stores; }

void Deferred::await(size_t pending) {
    for (; groups.size() > pending + 1; groups.erase(groups.begin())) {
        for (const auto& work : groups.front()) work();
    }
}

void sync_block() { block->barriers[0].come(block->live, true); }
void sync_cluster() { pair_barrier.come(2 * blockDim.x, true); }
void come_to_barrier(int id, unsigned threads, bool waits) { block->barriers[id].come(threads, waits); }

void meet_warp(void* mine, void (*combine)(void* const*)) {
    Warp& warp = warps[current / 32];
    const unsigned generation = warp.generation;
    warp.lanes[threadIdx.x % 32] = mine;
    note_progress();
    if (++warp.arrived == 32) {
        combine(warp.lanes);
        warp.arrived = 0;
        warp.generation++;
        return;
    }
    await_next(warp.generation, generation, current / 32 * 32 + (current + 1) % 32);
}

}  // namespace machine
