#!/usr/bin/env bash
# On a Hopper card: shows that a wrong result, a trap and a stall each trip the start-up check, and that the
# fallback then answers exactly as the portable kernels do. The binary is built with the faults in atoms/:
#
#   NVCC_PREPEND_FLAGS=-Itests/planted cargo build --release --target-dir target/planted
#   tests/planted/run.sh target/planted/release/hunch
set -euo pipefail
hunch=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
request='{"state": "The parcel came late.", "questions": {"late": {"type": "noul", "instructions": "Was it late?"}}}'

# The fault, the model and kernels that meet it, and what the warning must say.
check() {
    local model=$scratch/$1 got wanted
    "$hunch" synth --tiny --like "$2" --out "$model" >/dev/null
    got=$("$hunch" ask --model "$model" --kernels "$3" --kernel-check-seconds 5 <<<"$request" 2>"$scratch/said")
    wanted=$("$hunch" ask --model "$model" --kernels portable <<<"$request" 2>/dev/null)
    cat "$scratch/said"
    grep -q 'THE KERNEL CHECK FAILED' "$scratch/said"
    grep -q "$4" "$scratch/said"
    [[ $got == *'"noul"'* && $got == "$wanted" ]]
    echo "$1: caught, and the fallback answers $got"
}

check wrong d3-ultra-nvfp4 sm121-twin 'FAILED Project'
check trap d3-lite sm121-twin CUDA_ERROR_LAUNCH_FAILED
check stall d3-ultra-nvfp4 auto 'did not finish'
