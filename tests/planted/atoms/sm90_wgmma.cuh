// The real atoms with a stall. It ends in a trap after half a minute, so that a failed test leaves the card free.
#pragma once

#include_next <atoms/sm90_wgmma.cuh>

INLINE void stall() {
    for (int milliseconds = 0; milliseconds < 30000; milliseconds++) __nanosleep(1000000);
    __trap();
}
#define wgmma_begin() (threadIdx.x == 0 ? stall() : void(), wgmma_begin())
