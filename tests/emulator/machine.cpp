#include "machine.h"

#include <setjmp.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

Index threadIdx, blockIdx, blockDim, gridDim;

namespace machine {
namespace {

constexpr size_t STACK_BYTES = 128 << 10, MOST_SHARED_BYTES = 232448;
constexpr unsigned char POISON = 0xFF;  // NaN in every float format.

struct Fiber {
    jmp_buf resume;
    bool started, done;
    CopyQueue copies;
    Deferred mmas, stores;
};

struct Warp {
    void* lanes[32];
    unsigned arrived, generation;
};

struct Barrier {
    unsigned arrived, generation;

    void open_at(unsigned threads) {
        if (arrived == threads) arrived = 0, generation++;
    }

    void come(unsigned threads, bool waits) {
        const unsigned mine = generation;
        arrived++;
        note_progress();
        open_at(threads);
        while (waits && mine == generation) give_way();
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
jmp_buf host;
Kernel kernel;
const void* params;
unsigned members, first_block, current;
size_t idle_switches, shared_bytes;

void fiber_main();

[[noreturn]] void enter(unsigned thread) {
    const unsigned member = thread >= blockDim.x;
    current = thread, block = blocks + member;
    threadIdx.x = thread - member * blockDim.x, blockIdx.x = first_block + member;
    Fiber& fiber = fibers[thread];
    if (fiber.started) _longjmp(fiber.resume, 1);
    fiber.started = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {malloc(STACK_BYTES), 0, STACK_BYTES};
    makecontext(&context, fiber_main, 0);
    setcontext(&context);
    abort();
}

unsigned after(unsigned thread) { return thread + 1 == members * blockDim.x ? 0 : thread + 1; }

void switch_to(unsigned thread) {
    if (++idle_switches > 1'000'000) fault("the block hangs");
    while (fibers[thread].done) thread = after(thread);
    if (!_setjmp(fibers[current].resume)) enter(thread);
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
        } else if (!_setjmp(fiber.resume)) {
            _longjmp(host, 1);
        }
    }
}

void run_blocks() {
    for (unsigned thread = 0; thread < members * blockDim.x; thread++)
        fibers[thread].done = false, fibers[thread].copies = {};
    for (unsigned member = 0; member < members; member++) {
        memset(blocks[member].shared, POISON, shared_bytes + 1024);
        blocks[member].live = blockDim.x;
    }
    if (!_setjmp(host)) enter(0);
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
    kernel = to_run, params = its_params, gridDim = grid, blockDim = {threads, 1}, shared_bytes = bytes;
    members = together;
    // Backwards, since no kernel may count on the order of its blocks.
    for (unsigned end = grid.x * grid.y; end > 0; end -= members) {
        first_block = (end - members) % grid.x, blockIdx.y = (end - members) / grid.x;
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

void give_way() { switch_to(after(current)); }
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
void sync_pair() { pair_barrier.come(2 * blockDim.x, true); }
void come_to_barrier(int id, unsigned threads, bool waits) { block->barriers[id].come(threads, waits); }

void meet_warp(void* mine, void (*combine)(void* const*)) {
    Warp& warp = warps[current / 32];
    const unsigned generation = warp.generation;
    warp.lanes[threadIdx.x % 32] = mine;
    note_progress();
    if (++warp.arrived == 32) {
        combine(warp.lanes);
        warp.arrived = 0, warp.generation++;
        return;
    }
    switch_to(current / 32 * 32 + (current + 1) % 32);
    while (generation == warp.generation) give_way();
}

}  // namespace machine
