#!/usr/bin/env bash
# Builds a tarball for x86-64 and one for aarch64, each with every kernel embedded, and their SHA256SUMS.
#
#   tools/deploy/release.sh [--test] [FOLDER]     into FOLDER, by default target/dist
#
# --test also runs the other architecture's CPU tests, and its packed binary, under qemu-user.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=tools/deploy/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

run_tests=false
[[ ${1:-} != --test ]] || { run_tests=true && shift; }
[[ $# -le 1 && ${1:-} != -* ]] || die "cannot understand: $*" "Usage: tools/deploy/release.sh [--test] [FOLDER]"
dist=$(realpath -m "${1:-$repository_dir/target/dist}")
cd "$repository_dir"

check_platform
own=$(uname -m)
other=$([[ $own == x86_64 ]] && echo aarch64 || echo x86_64)
command -v "$other-linux-gnu-gcc" >/dev/null ||
    die "there is no C compiler for $other." "On Debian or Ubuntu, install gcc-${other/_/-}-linux-gnu and its libc6-dev."
! $run_tests || command -v "qemu-$other" >/dev/null || die "--test needs qemu-$other." "Install qemu-user."
ensure_full_toolchain

# The machine's own Rust builds for it; the oldest that we support has the other's standard library.
cross_rust=$(oldest_rust "$other")
build_dir=$(realpath -m "${CARGO_TARGET_DIR:-target}")
export HUNCH_KERNELS_DIR=${HUNCH_KERNELS_DIR:-$build_dir/kernels}
qemu=("qemu-$other" -L "/usr/$other-linux-gnu")

cross_cargo() {
    local triple=${other^^}_UNKNOWN_LINUX_GNU
    env PATH="$cross_rust/bin:$PATH" "CARGO_TARGET_${own^^}_UNKNOWN_LINUX_GNU_LINKER=cc" \
        "CARGO_TARGET_${triple}_LINKER=$other-linux-gnu-gcc" "CARGO_TARGET_${triple}_RUNNER=${qemu[*]}" \
        cargo "$@" --release --locked --target "$other-unknown-linux-gnu" --target-dir "$build_dir/cross"
}

staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)

# The architecture, its binary, and its strip.
pack() {
    local name=hunch-$version-$1-linux
    mkdir -p "$staging/$name" "$dist"
    "$3" -o "$staging/$name/hunch" "$2"
    cp -r LICENSE ./*.md docs "$staging/$name"
    tar --sort=name --owner=0 --group=0 --numeric-owner -C "$staging" -czf "$dist/$name.tar.gz" "$name"
}

cargo build --release --locked --bin hunch
pack "$own" "$build_dir/release/hunch" strip
cross_cargo build --bin hunch
pack "$other" "$build_dir/cross/$other-unknown-linux-gnu/release/hunch" "$other-linux-gnu-strip"
(cd "$dist" && sha256sum "hunch-$version"-*-linux.tar.gz | tee SHA256SUMS)
$run_tests || exit 0

cross_cargo test --package hunch-core --package hunch-cpu --package hunch-checkpoint --package hunch-server

# Both binaries hold the same kernels, and give the same answer to four places.
native=("$staging/hunch-$version-$own-linux/hunch")
emulated=("${qemu[@]}" "$staging/hunch-$version-$other-linux/hunch")
"${native[@]}" kernels --dump "$staging/own" >/dev/null
"${emulated[@]}" kernels --dump "$staging/other" >/dev/null
diff -r "$staging/own" "$staging/other"
"${emulated[@]}" synth --tiny --like d3-ultra-nvfp4 --out "$staging/model"
answer() {
    "$@" ask --device cpu --model "$staging/model" <<<'{"state": "Late.", "questions": {"q": {"type": "noul", "instructions": "Late?"}}}' |
        grep -oE '"noul": 0\.[0-9]{4}'
}
ours=$(answer "${native[@]}")
theirs=$(answer "${emulated[@]}")
[[ $ours == "$theirs" ]] || die "$own answers $ours, and $other answers $theirs." "Do not release these."
echo "the $other build passed its tests under qemu"
