#!/usr/bin/env bash
# The `gpu` step of run.sh: every check that needs a card. With names of checks, it runs only those.
#
#   HUNCH_BIN           the binary; by default it is built
#   HUNCH_PLANTED_BIN   one with the faults of tests/planted; by default it is built if the other is
#   PYTHON              a Python with torch for CUDA, transformers and numpy; by default python3
#   GPU_RESULTS         a folder that keeps each check's output and figures
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=tools/deploy/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../tools/deploy/setup.sh"

# All but `planted` run side by side. Its deadlines need the card to itself.
all_checks=(planted selftest portable sm121_twin sm100_twin sm80_ptx sm89_ptx sanitizer agreement layers)
hopper_checks=(planted sm121_twin sm100_twin sm80_ptx sm89_ptx)
python=${PYTHON:-python3}

check_planted() {
    "$repository_dir/tests/planted/run.sh" "$HUNCH_PLANTED_BIN"
}

check_selftest() {
    "$HUNCH_BIN" selftest --device cuda
}

check_portable() {
    "$HUNCH_BIN" selftest --device cuda --quick --kernels portable
}

check_sm121_twin() {
    "$HUNCH_BIN" selftest --device cuda --quick --kernels sm121-twin
}

check_sm100_twin() {
    "$HUNCH_BIN" selftest --device cuda --quick --kernels sm100-twin
}

check_sm80_ptx() {
    "$HUNCH_BIN" selftest --device cuda --quick --kernels sm80-ptx
}

check_sm89_ptx() {
    "$HUNCH_BIN" selftest --device cuda --quick --kernels sm89-ptx
}

check_sanitizer() {
    compute-sanitizer --error-exitcode 1 "$HUNCH_BIN" selftest --device cuda --quick
}

check_agreement() {
    "$python" "$repository_dir/tests/oracle/gpu_agreement.py" --hunch "$HUNCH_BIN" --out "$results/agreement.json"
}

check_layers() {
    "$HUNCH_BIN" synth --like d3-ultra-nvfp4 --out "$work_dir/model"
    "$python" "$repository_dir/tests/oracle/layer_error.py" "$work_dir/model" --hunch "$HUNCH_BIN" \
        --out "$results/layer-error.json"
}

# is_among WORD WORDS...
is_among() {
    [[ " ${*:2} " == *" $1 "* ]]
}

# Prints the check's outcome, and its output if it fails.
run_check() {
    local started=$SECONDS
    set +e
    (set -e && "check_$1") &>"$results/$1.log"
    local status=$?
    set -e
    if ((status == 0)); then
        echo "$1 passed in $((SECONDS - started)) s"
        touch "$work_dir/$1.passed"
    else
        printf '%s\n%s\n' "$1 FAILED in $((SECONDS - started)) s:" "$(grep -v '^ *ok ' "$results/$1.log" | tail -n 40)"
    fi
}

# A second binary, in a folder of its own so that the sound one is not replaced.
build_planted() {
    local HUNCH_BIN=''
    export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/planted NVCC_PREPEND_FLAGS=-Itests/planted
    ensure_binary --device cuda >&2
    echo "$HUNCH_BIN"
}

clean_up() {
    for job in $(jobs -rp); do kill -- "-$job" || true; done
    rm -rf "$work_dir"
}

for check; do
    is_among "$check" "${all_checks[@]}" || die "there is no check named $check." "The checks are: ${all_checks[*]}."
done
capability=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader | sed -n 1p) ||
    die "these checks need an NVIDIA card, and nvidia-smi shows none." "The other steps of tests/run.sh need no card."

checks=()
for check in "${@:-${all_checks[@]}}"; do
    if [[ $capability != 9.0 ]] && is_among "$check" "${hopper_checks[@]}"; then
        echo "$check does not apply: it runs on Hopper alone"
    elif [[ $check == planted && -n ${HUNCH_BIN:-} && -z ${HUNCH_PLANTED_BIN:-} ]]; then
        [[ ${CI:-} != true ]] || die "HUNCH_PLANTED_BIN is not set, and CI skips nothing." "See tests/planted/run.sh."
        echo "planted is skipped: HUNCH_BIN is given without HUNCH_PLANTED_BIN"
    else
        checks+=("$check")
    fi
done
if is_among layers "${checks[@]}"; then
    "$python" -c 'import torch; assert torch.cuda.is_available()' ||
        die "layers needs torch with CUDA, which $python lacks." "Set PYTHON to one that has it, and transformers."
fi
if is_among planted "${checks[@]}" && [[ -z ${HUNCH_PLANTED_BIN:-} ]]; then
    HUNCH_PLANTED_BIN=$(build_planted)
fi
[[ $capability != 9.0 ]] || export HUNCH_CUDA_TARGETS=sm_90a,sm_80,sm_89
ensure_binary --device cuda

work_dir=$(mktemp -d)
trap clean_up EXIT
results=${GPU_RESULTS:-$work_dir}
mkdir -p "$results"
# Each check gets a process group of its own, which ends with this script.
set -m
for check in "${checks[@]}"; do
    if [[ $check == planted ]]; then
        wait
        run_check "$check" </dev/null
    else
        run_check "$check" </dev/null &
    fi
done
set +m
wait

failed=()
for check in "${checks[@]}"; do
    [[ -e $work_dir/$check.passed ]] || failed+=("$check")
done
((${#failed[@]} == 0)) || die "failed on the card: ${failed[*]}." "To run only those: tests/gpu.sh ${failed[*]}"
