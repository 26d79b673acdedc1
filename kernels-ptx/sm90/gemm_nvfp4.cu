// Hopper's GEMM (gemm.cuh) for NVFP4 weights.
#include <sm90/gemm.cuh>

SM90_GEMMS(nvfp4, FORMAT_NVFP4)
