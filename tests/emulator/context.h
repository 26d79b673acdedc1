// A stack, and the place where its fiber stopped. Most of the emulator's work is going from one to the next.
#pragma once

#include <setjmp.h>
#include <ucontext.h>

#include <cstdlib>

// AVX-512 and APX have more registers than the switch names, so the Makefile builds machine.cpp without them.
#if defined(__x86_64__) && !defined(__AVX512F__) && !defined(__APX_F__)
#define SWITCHES_IN_PLACE
#endif

class Context {
   public:
    bool has_stack() const { return stack; }

    // The first switch to it calls `main`, which must not return. `bytes` is a multiple of 16.
    void start(void (*main)(), size_t bytes) {
        stack = static_cast<char*>(malloc(bytes));
        first = main;
        stack_bytes = bytes;
#ifdef SWITCHES_IN_PLACE
        // Aligned as after a call.
        saved = {stack + bytes - 8, nullptr, reinterpret_cast<void*>(main)};
#endif
    }

#ifdef SWITCHES_IN_PLACE
    // It makes no call, so the processor still predicts the returns of a fiber that stopped where this one does.
    // The compiler is told that every other register is lost, and keeps what it needs on the stack.
    [[gnu::always_inline]] void switch_to(Context& next) {
        void *from = &saved, *to = &next.saved;
        asm volatile(
            "lea 1f(%%rip), %%rax; mov %%rsp, (%0); mov %%rbp, 8(%0); mov %%rax, 16(%0);"
            "mov (%1), %%rsp; mov 8(%1), %%rbp; jmp *16(%1); 1:"
            : "+D"(from), "+S"(to)
            :
            : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0", "xmm1", "xmm2",
              "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14",
              "xmm15", "cc", "memory");
    }

   private:
    struct {
        void *stack_pointer, *frame_pointer, *resume_at;
    } saved;
#else
    void switch_to(Context& next) {
        if (_setjmp(saved)) return;
        if (!next.first) _longjmp(next.saved, 1);
        ucontext_t context;
        getcontext(&context);
        context.uc_stack = {next.stack, 0, next.stack_bytes};
        makecontext(&context, next.first, 0);
        next.first = nullptr;
        setcontext(&context);
    }

   private:
    jmp_buf saved;
#endif
    char* stack;
    size_t stack_bytes;
    void (*first)();
};
