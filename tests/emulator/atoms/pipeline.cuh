// Twin of kernels-ptx/atoms/pipeline.cuh. A bulk copy lands at once, so one issued too early spoils a stage in use.
#pragma once

#include <atoms/kernel.cuh>

namespace twin {

struct Barrier {
    int32_t bytes;
    uint16_t expected : 15;
    uint16_t parity : 1;
    uint16_t pending;

    static Barrier& at(uint64_t* word) { return machine::check_shared(word, 8, 8), *reinterpret_cast<Barrier*>(word); }

    void update(int arrivals, int more_bytes) {
        if (arrivals > pending) machine::fault("one arrival too many at a barrier");
        pending -= arrivals;
        bytes += more_bytes;
        if (pending == 0 && bytes == 0) {
            pending = expected;
            parity ^= 1;
        }
        machine::note_progress();
    }
};

}  // namespace twin

inline void barrier_init(uint64_t* barrier, int arrivals) {
    twin::Barrier::at(barrier) = {0, uint16_t(arrivals), 0, uint16_t(arrivals)};
}
inline void fence_async_proxy() {}
inline void publish_barriers() {}
inline void barrier_arrive(uint64_t* barrier) { twin::Barrier::at(barrier).update(1, 0); }
inline void barrier_arrive_expecting(uint64_t* barrier, int bytes) { twin::Barrier::at(barrier).update(1, bytes); }

inline bool barrier_is_past(uint64_t* barrier, int parity) { return twin::Barrier::at(barrier).parity != parity; }

inline void barrier_wait(uint64_t* barrier, int parity) {
    while (twin::Barrier::at(barrier).parity == parity) machine::give_way();
}

inline uint64_t weights_policy(bool) { return 0; }

inline void prefetch_bulk(const void* from, int bytes) {
    machine::check_global(from, bytes);
    if (bytes % 16 || reinterpret_cast<uintptr_t>(from) % 16) machine::fault("a misaligned prefetch");
}

inline void copy_bulk(void* to, const void* from, int bytes, uint64_t* barrier, uint64_t = 0) {
    machine::check_shared(to, bytes, 16);
    machine::check_global(from, bytes);
    if (bytes % 16 || reinterpret_cast<uintptr_t>(from) % 16) machine::fault("a misaligned bulk copy");
    memcpy(to, from, bytes);
    twin::Barrier::at(barrier).update(0, -bytes);
}

template <int REGISTERS>
void shrink_registers() {}
template <int REGISTERS>
void grow_registers() {}

inline bool elect_one() { return threadIdx.x % 32 == 0; }
