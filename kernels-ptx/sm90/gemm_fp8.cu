// Hopper's GEMM (gemm.cuh) for FP8 weights.
#include <sm90/gemm.cuh>

SM90_GEMMS(fp8, FORMAT_FP8)
