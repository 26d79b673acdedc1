// A stand-in for libcuda with one card, whose kernels are the real sources compiled for the CPU over the twins
// in atoms/. It checks indexing, layouts and barriers; it says nothing of the inline PTX or of speed.
//
// EMULATED_CARD is "name,major,minor,multiprocessors,integrated,free bytes,CUDA version".
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>

#include "tensor_map.h"
#include "machine.h"

namespace {

enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    NOT_FOUND = 500,
    LAUNCH_FAILED = 719,
    NOT_SUPPORTED = 801
};
constexpr size_t GUARD_BYTES = 1 << 20;

struct {
    char name[64];
    int major;
    int minor;
    int multiprocessors;
    int integrated;
    size_t free_bytes;
    int version;
} card;

std::map<char*, size_t> allocations;
size_t allocated;
// After a trap, the process never gets to use the card again.
int sticky_error;

using Clock = std::chrono::steady_clock;

struct LaunchAttribute {
    unsigned id;
    unsigned padding;
    unsigned value[16];
};
constexpr unsigned CLUSTER_DIMENSION = 4;

struct LaunchConfig {
    unsigned grid[3];
    unsigned block[3];
    unsigned shared_bytes;
    void* stream;
    LaunchAttribute* attributes;
    unsigned attribute_count;
};

// An A100 has more than the other Ampere cards, and is held to their limit, since it runs the same kernels.
size_t shared_limit() { return card.major == 8 || card.major == 12 ? 101376 : 232448; }
size_t round_up(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }

// A range whose registration was refused is never unregistered. Once it is unmapped, its addresses can come back.
void add_allocation(char* start, size_t bytes) {
    allocations.erase(allocations.lower_bound(start), allocations.lower_bound(start + bytes));
    allocations[start] = bytes;
}

}  // namespace

void machine::check_global(const void* at, size_t bytes) {
    char* const start = static_cast<char*>(const_cast<void*>(at));
    auto holder = allocations.upper_bound(start);
    if (holder == allocations.begin() || (--holder, start + bytes > holder->first + holder->second)) {
        fault("an access outside device memory");
    }
}

extern "C" {

int cuInit(unsigned) {
    const char* const text = getenv("EMULATED_CARD");
    const int fields = !text ? 0
                             : sscanf(text, "%63[^,],%d,%d,%d,%d,%zu,%d", card.name, &card.major, &card.minor,
                                      &card.multiprocessors, &card.integrated, &card.free_bytes, &card.version);
    return fields == 7 ? SUCCESS : NO_DEVICE;
}

int cuDriverGetVersion(int* version) { return *version = card.version, SUCCESS; }
int cuDeviceGetCount(int* count) { return *count = 1, SUCCESS; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, ordinal == 0 ? SUCCESS : INVALID_VALUE; }
int cuDeviceGetName(char* name, int bytes, int) { return snprintf(name, bytes, "%s", card.name), SUCCESS; }

int cuDeviceGetAttribute(int* value, int attribute, int) {
    // A small L2 makes even small GEMMs work in bands.
    const std::map<int, int> known = {
        {16, card.multiprocessors}, {18, card.integrated},  {38, 128 << 10}, {75, card.major},
        {76, card.minor},           {100, card.integrated}, {20, 0}};
    return known.count(attribute) ? (*value = known.at(attribute), SUCCESS) : INVALID_VALUE;
}

// An integrated card gives more than it calls free, as the page cache makes way.
int cuMemGetInfo_v2(size_t* free, size_t* total) {
    *total = card.free_bytes;
    *free = card.free_bytes > allocated ? card.free_bytes - allocated : 0;
    return SUCCESS;
}

// Ends at a page that cannot be touched, so an overrun stops the process.
int cuMemAlloc_v2(char** address, size_t wanted) {
    if (!card.integrated && allocated + wanted > card.free_bytes) return OUT_OF_MEMORY;
    const size_t bytes = round_up(wanted, 16);
    const size_t pages = round_up(bytes, GUARD_BYTES);
    char* const start =
        static_cast<char*>(mmap(nullptr, pages + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (start == MAP_FAILED || mprotect(start + GUARD_BYTES, pages, PROT_READ | PROT_WRITE)) return OUT_OF_MEMORY;
    *address = start + GUARD_BYTES + pages - bytes;
    add_allocation(*address, bytes);
    allocated += bytes;
    return SUCCESS;
}

int cuMemFree_v2(char* address) {
    const size_t bytes = allocations.at(address);
    const size_t pages = round_up(bytes, GUARD_BYTES);
    munmap(address + bytes - pages - GUARD_BYTES, pages + 2 * GUARD_BYTES);
    allocations.erase(address);
    allocated -= bytes;
    return SUCCESS;
}

// An integrated card refuses, as a Spark has been seen to, and reads the range all the same.
int cuMemHostRegister_v2(char* start, size_t bytes, unsigned) {
    add_allocation(start, bytes);
    return card.integrated ? NOT_SUPPORTED : SUCCESS;
}
int cuMemHostUnregister(char* start) { return allocations.erase(start) ? SUCCESS : INVALID_VALUE; }
int cuMemHostGetDevicePointer_v2(void** address, void* start, unsigned) { return *address = start, SUCCESS; }

int cuMemHostAlloc(void** address, size_t bytes, unsigned) {
    return (*address = malloc(bytes)) ? SUCCESS : OUT_OF_MEMORY;
}
int cuMemFreeHost(void* address) { return free(address), SUCCESS; }

int cuMemsetD8Async(void* to, unsigned char value, size_t bytes, void*) {
    return machine::check_global(to, bytes), memset(to, value, bytes), SUCCESS;
}
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, void*) {
    return machine::check_global(to, bytes), memcpy(to, from, bytes), SUCCESS;
}
// EMULATED_LOST_COPIES drops every copy within the card, which is how a pack is moved.
int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, void*) {
    if (getenv("EMULATED_LOST_COPIES")) return SUCCESS;
    return machine::check_global(to, bytes), machine::check_global(from, bytes), memcpy(to, from, bytes), SUCCESS;
}
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, void*) {
    return machine::check_global(from, bytes), memcpy(to, from, bytes), SUCCESS;
}

// EMULATED_FAULT is "wrong", "trap" or "stall", a colon, and how the names of the faulty kernels start.
int cuModuleGetFunction(machine::Kernel* kernel, void*, const char* name) {
    Dl_info self;
    dladdr(reinterpret_cast<void*>(&cuInit), &self);
    *kernel = reinterpret_cast<machine::Kernel>(dlsym(dlopen(self.dli_fname, RTLD_NOW), name));
    const char *const fault = getenv("EMULATED_FAULT"), *const colon = fault ? strchr(fault, ':') : nullptr;
    if (colon && strncmp(name, colon + 1, strlen(colon + 1)) == 0) {
        if (*fault == 'w') *kernel = [](const void*) {};
        if (*fault == 't') *kernel = [](const void*) { sticky_error = LAUNCH_FAILED; };
        if (*fault == 's') *kernel = [](const void*) { sleep(120); };
    }
    return *kernel ? SUCCESS : NOT_FOUND;
}

int cuFuncSetAttribute(void*, int, int value) { return size_t(value) <= shared_limit() ? SUCCESS : INVALID_VALUE; }

int cuLaunchKernelEx(const LaunchConfig* config, machine::Kernel kernel, void** params, void**) {
    if (!config->grid[0] || !config->grid[1] || config->grid[1] > 65535 || config->shared_bytes > shared_limit()) {
        return INVALID_VALUE;
    }
    // Clusters and programmatic dependent launch came with Hopper.
    if (card.major < 9 && config->attribute_count > 0) return NOT_SUPPORTED;
    // The card fails for good once the file that EMULATED_FAILURE names exists.
    const char* const failure = getenv("EMULATED_FAILURE");
    if (failure && access(failure, F_OK) == 0) return sticky_error = LAUNCH_FAILED, SUCCESS;
    unsigned together = 1;
    for (unsigned i = 0; i < config->attribute_count; i++) {
        if (config->attributes[i].id == CLUSTER_DIMENSION) together = config->attributes[i].value[0];
    }
    machine::run_grid(kernel, params[0], {config->grid[0], config->grid[1]}, config->block[0], config->shared_bytes,
                      together);
    return SUCCESS;
}

int cuTensorMapEncodeTiled(machine::TensorMap* map, int type, unsigned rank, unsigned char* start,
                           const uint64_t* sizes, const uint64_t* strides, const uint32_t* box, const uint32_t*, int,
                           int swizzle, int, int) {
    constexpr int BF16 = 9;
    if (type != BF16 || rank != 3 || (uintptr_t(start) | strides[0] | strides[1]) % 16 || box[1] > 256)
        return INVALID_VALUE;
    *map = {start, {sizes[0], sizes[1], sizes[2]}, {strides[0], strides[1]}, {box[0], box[1], box[2]}, 16u << swizzle};
    return SUCCESS;
}

int cuEventCreate(Clock::time_point** event, unsigned) { return *event = new Clock::time_point, SUCCESS; }
int cuEventRecord(Clock::time_point* event, void*) { return *event = Clock::now(), SUCCESS; }
int cuEventDestroy_v2(Clock::time_point* event) { return delete event, SUCCESS; }
int cuEventElapsedTime_v2(float* ms, const Clock::time_point* start, const Clock::time_point* end) {
    return *ms = std::chrono::duration<float, std::milli>(*end - *start).count(), SUCCESS;
}

// Work is done as it is queued, so these have nothing to do.
int cuDevicePrimaryCtxRetain(void**, int) { return SUCCESS; }
int cuDevicePrimaryCtxRelease_v2(int) { return SUCCESS; }
int cuCtxSetCurrent(void*) { return sticky_error; }
int cuStreamCreate(void**, unsigned) { return SUCCESS; }
int cuStreamSynchronize(void*) { return SUCCESS; }
int cuStreamDestroy_v2(void*) { return SUCCESS; }
int cuEventSynchronize(void*) { return SUCCESS; }
int cuProfilerStart() { return SUCCESS; }
int cuProfilerStop() { return SUCCESS; }
int cuModuleLoadData(void**, const void*) { return SUCCESS; }
int cuModuleUnload(void*) { return SUCCESS; }
}
