// Twin of kernels-ptx/atoms/store.cuh.
#pragma once

#include <atoms/kernel.cuh>

template <typename T>
void store_shared_if(bool wanted, void* to, T value) {
    machine::check_shared(to, sizeof value, sizeof value);
    if (wanted) memcpy(to, &value, sizeof value);
}
