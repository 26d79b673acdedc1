// Hopper's GEMM (gemm.cuh) for BF16 weights.
#include <sm90/gemm.cuh>

SM90_GEMMS(bf16, FORMAT_BF16)
