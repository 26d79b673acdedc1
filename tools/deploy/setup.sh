# shellcheck shell=bash
# Sourced by start.sh, bench.sh, tests/run.sh and the scripts beside it. Nothing here needs root.

deploy_dir=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
repository_dir=${deploy_dir%/tools/deploy}

# What happened, then what to do.
die() {
    printf 'error: %s\n%s\n' "$1" "$2" >&2
    exit 1
}

package_version() {
    sed -n 's/^version = "\(.*\)"/\1/p' "$repository_dir/Cargo.toml"
}

# shellcheck source=tools/deploy/machine.sh
source "$deploy_dir/machine.sh"
# shellcheck source=tools/deploy/toolchain.sh
source "$deploy_dir/toolchain.sh"

# For a build with every kernel for every target, whatever the machine has and the caller's settings say.
ensure_full_toolchain() {
    check_c_compiler
    check_cxx_compiler
    [[ ${NVCC:-} != none ]] || unset NVCC
    unset HUNCH_CUDA_TARGETS
    ensure_rust
    ensure_cuda_compiler
    export PCRE2_SYS_STATIC=1
}

# Builds hunch for this machine and sets HUNCH_BIN, unless that is set already.
# Takes the command's flags, of which it reads --device.
ensure_binary() {
    [[ -z ${HUNCH_BIN:-} ]] || return 0
    local device=${HUNCH_DEVICE:-auto} previous='' flag targets=''
    for flag; do
        [[ $previous != --device ]] || device=$flag
        [[ $flag != --device=* ]] || device=${flag#*=}
        previous=$flag
    done

    check_platform
    [[ $device == cpu ]] || targets=$(gpu_targets) || exit
    if [[ -z $targets && $device == cuda* ]]; then
        die "--device $device was asked for, but this machine shows no NVIDIA GPU." \
            "In a container, pass the card in (docker run --gpus all). To use the CPU, leave --device out."
    fi
    check_c_compiler
    if [[ -n $targets && ${NVCC:-} != none ]]; then
        check_cxx_compiler
        ensure_cuda_compiler
    elif [[ -z $targets ]]; then
        echo "building for the CPU only" >&2
    fi
    ensure_rust

    # From the repository, so that cargo reads its settings and not those of the caller's folder.
    HUNCH_BIN=$(
        set -o pipefail
        cd "$repository_dir" || exit
        # The tokenizer's pattern runs on the PCRE2 that is tested, whatever Unicode version the machine's own knows.
        PCRE2_SYS_STATIC=1 NVCC=${NVCC:-none} HUNCH_CUDA_TARGETS=${HUNCH_CUDA_TARGETS:-$targets} \
            cargo build --release --locked --bin hunch --message-format json-render-diagnostics |
            sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'
    ) || die "the build failed." "cargo's messages above name the cause. A second run goes on from where this one stopped."
    export HUNCH_BIN
}
