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
};

struct Warp {
    void* lanes[32];
    unsigned arrived, generation;
};

Fiber fibers[1024];
Warp warps[32];
jmp_buf host;
Kernel kernel;
const void* params;
unsigned live, at_barrier, barrier_generation;
size_t idle_switches, shared_bytes;
alignas(1024) unsigned char shared[MOST_SHARED_BYTES + 1024];

void fiber_main();

[[noreturn]] void enter(unsigned thread) {
    threadIdx.x = thread;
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

void switch_to(unsigned thread) {
    if (++idle_switches > 1'000'000) fault("the block hangs");
    while (fibers[thread].done) thread = (thread + 1) % blockDim.x;
    if (!_setjmp(fibers[threadIdx.x].resume)) enter(thread);
}

void open_barrier_if_full() {
    if (at_barrier == live) at_barrier = 0, barrier_generation++;
}

// A fiber outlives its block, and runs the same thread of the next.
void fiber_main() {
    for (;;) {
        kernel(params);
        fibers[threadIdx.x].done = true;
        live--;
        note_progress();
        open_barrier_if_full();
        if (live > 0) {
            give_way();
        } else if (!_setjmp(fibers[threadIdx.x].resume)) {
            _longjmp(host, 1);
        }
    }
}

void run_block() {
    for (unsigned thread = 0; thread < blockDim.x; thread++) fibers[thread].done = false, fibers[thread].copies = {};
    memset(shared, POISON, shared_bytes + 1024);
    live = blockDim.x;
    if (!_setjmp(host)) enter(0);
    for (size_t i = 0; i < 1024; i++) {
        if (shared[shared_bytes + i] != POISON) fault("a store past the end of shared memory");
    }
}

}  // namespace

void run_grid(Kernel to_run, const void* its_params, Index grid, unsigned threads, size_t bytes) {
    if (threads % 32 || threads > 1024 || bytes > MOST_SHARED_BYTES) fault("an impossible block");
    kernel = to_run, params = its_params, gridDim = grid, blockDim = {threads, 1}, shared_bytes = bytes;
    // Backwards, since no kernel may count on the order of its blocks.
    for (unsigned block = grid.x * grid.y; block-- > 0;) {
        blockIdx = {block % grid.x, block / grid.x};
        run_block();
    }
}

void fault(const char* what) {
    fprintf(stderr, "emulator: %s (block %u,%u, thread %u)\n", what, blockIdx.x, blockIdx.y, threadIdx.x);
    abort();
}

unsigned char* shared_memory() { return shared; }

void check_shared(const void* at, size_t bytes, size_t alignment) {
    const size_t offset = static_cast<const unsigned char*>(at) - shared;
    if (offset > shared_bytes || offset + bytes > shared_bytes) fault("an access outside shared memory");
    if (offset % alignment) fault("a misaligned access to shared memory");
}

void give_way() { switch_to((threadIdx.x + 1) % blockDim.x); }
void note_progress() { idle_switches = 0; }
CopyQueue& copies() { return fibers[threadIdx.x].copies; }

void sync_block() {
    const unsigned generation = barrier_generation;
    at_barrier++;
    note_progress();
    open_barrier_if_full();
    while (generation == barrier_generation) give_way();
}

void meet_warp(void* mine, void (*combine)(void* const*)) {
    Warp& warp = warps[threadIdx.x / 32];
    const unsigned generation = warp.generation;
    warp.lanes[threadIdx.x % 32] = mine;
    note_progress();
    if (++warp.arrived == 32) {
        combine(warp.lanes);
        warp.arrived = 0, warp.generation++;
        return;
    }
    switch_to(threadIdx.x / 32 * 32 + (threadIdx.x + 1) % 32);
    while (generation == warp.generation) give_way();
}

}  // namespace machine
