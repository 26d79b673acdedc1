#!/usr/bin/env bash
# Builds a tarball and a Python wheel for x86-64 and for aarch64, each with every kernel embedded, and their SHA256SUMS.
#
#   tools/deploy/release.sh [--test] [FOLDER]     into FOLDER, by default target/dist
#
# --test also serves from each wheel on the oldest glibc, and runs the other architecture's CPU tests, under qemu-user.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=tools/deploy/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

# That of RHEL 8, and older than Debian 11's and Ubuntu 20.04's.
oldest_glibc=2.28

run_tests=false
[[ ${1:-} != --test ]] || { run_tests=true && shift; }
[[ $# -le 1 && ${1:-} != -* ]] || die "cannot understand: $*" "Usage: tools/deploy/release.sh [--test] [FOLDER]"
dist=$(realpath -m "${1:-$repository_dir/target/dist}")
cd "$repository_dir"

check_platform
own=$(uname -m)
other=$([[ $own == x86_64 ]] && echo aarch64 || echo x86_64)
python3 -c 'import pip, tomllib, venv' 2>/dev/null ||
    die "a release needs Python 3.11 or later, with pip." "$(install_hint python3-pip)"
if $run_tests; then
    need_program "qemu-$other" qemu-user
    command -v micromamba >/dev/null ||
        die "--test gets glibc $oldest_glibc through micromamba." "Install it, and put it on the PATH."
fi

ensure_full_toolchain
rust=$(oldest_rust "$other")
zig_tools=$(pinned_packages python3 "$deploy_dir/zig-tools.txt")
wheel_tools=$(pinned_packages python3 "$deploy_dir/wheel-tools.txt")
build_dir=$(realpath -m "${CARGO_TARGET_DIR:-target}")
export HUNCH_KERNELS_DIR=${HUNCH_KERNELS_DIR:-$build_dir/kernels}

staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
version=$(package_version)

# cargo_for ARCHITECTURE COMMAND...: cargo, with Zig to compile the C and to link against the oldest glibc.
# The one use of C++ is nvcc's, to preprocess, and that stays the machine's own compiler.
cargo_for() {
    env PATH="$rust/bin:$PATH" CARGO_ZIGBUILD_ZIG_PATH="$zig_tools/ziglang/zig" CARGO_PROFILE_RELEASE_STRIP=symbols \
        "CXX_${own}_unknown_linux_gnu=${CXX:-c++}" "$zig_tools/bin/cargo-zigbuild" "${@:2}" --release --locked \
        --target "$1-unknown-linux-gnu.$oldest_glibc" --target-dir "$build_dir/portable"
}

binary_for() {
    echo "$build_dir/portable/$1-unknown-linux-gnu/release/hunch"
}

# Prints the tarball's path.
pack_tarball() {
    local name=hunch-$version-$1-linux
    mkdir "$staging/$name"
    cp -r "$(binary_for "$1")" LICENSE ./*.md docs "$staging/$name"
    tar --sort=name --owner=0 --group=0 --numeric-owner -C "$staging" -czf "$dist/$name.tar.gz" "$name"
    echo "$dist/$name.tar.gz"
}

declare -A wheels tarballs
for architecture in "$own" "$other"; do
    cargo_for "$architecture" zigbuild --bin hunch
    # The wheel comes first, since its audit is the tarball's too.
    wheels[$architecture]=$(PYTHONPATH=$wheel_tools python3 "$deploy_dir/pack_wheel.py" "$(binary_for "$architecture")" \
        --architecture "$architecture" --glibc "$oldest_glibc" --out "$dist")
    tarballs[$architecture]=$(pack_tarball "$architecture")
done
(cd "$dist" && sha256sum "${tarballs[@]##*/}" "${wheels[@]##*/}" | sort -k 2 | tee SHA256SUMS)
$run_tests || exit 0

# Prints the root folder of a real glibc of the oldest version, for that architecture.
oldest_sysroot() {
    local dir
    dir=$(toolchain_dir)/glibc-$oldest_glibc-$1
    install_once "$dir" conda_create --no-deps "sysroot_linux-${1#x86_}=$oldest_glibc"
    echo "$dir/$1-conda-linux-gnu/sysroot"
}

own_sysroot=$(oldest_sysroot "$own")
other_sysroot=$(oldest_sysroot "$other")
old_loader=("$own_sysroot/lib64/ld-$oldest_glibc.so" --inhibit-cache --library-path "$own_sysroot/lib64")
qemu=("$(command -v "qemu-$other")" -L "$other_sysroot")

python3 tests/release/try_wheel.py "${wheels[$own]}"
python3 tests/release/try_wheel.py "${wheels[$own]}" "${old_loader[@]}"
python3 tests/release/try_wheel.py "${wheels[$other]}" "${qemu[@]}"
echo "both wheels answered the README's request on glibc $oldest_glibc"

native=("$(binary_for "$own")")
emulated=("${qemu[@]}" "$(binary_for "$other")")
"${native[@]}" kernels --dump "$staging/own" >/dev/null
"${emulated[@]}" kernels --dump "$staging/other" >/dev/null
diff -r "$staging/own" "$staging/other"
"${emulated[@]}" synth --tiny --like d3-ultra-nvfp4 --out "$staging/model"
# In `exact`, since the default precision depends on the processor's instructions.
answer() {
    local request='{"state": "Late.", "questions": {"q": {"type": "noul", "instructions": "Late?"}}}'
    "$@" ask --device cpu --precision exact --model "$staging/model" <<<"$request" | grep -oE '"noul": 0\.[0-9]{4}'
}
ours=$(answer "${native[@]}")
theirs=$(answer "${emulated[@]}")
[[ $ours == "$theirs" ]] || die "$own answers $ours, and $other answers $theirs." "Do not release these."
echo "both binaries hold the same kernels, and give the same answer to four places"

export "CARGO_TARGET_${other^^}_UNKNOWN_LINUX_GNU_RUNNER=${qemu[*]}"
cargo_for "$other" test --package hunch-core --package hunch-cpu --package hunch-checkpoint --package hunch-server
echo "the $other build passed its tests under qemu"
