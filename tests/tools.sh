# shellcheck shell=bash disable=SC2154
# Installs what only the checks need, into the user's cache. Sourced by run.sh, after tools/deploy/setup.sh.

conda_create() {
    micromamba create --yes --quiet --prefix "$PWD/done" --override-channels --channel conda-forge "$@" >&2
}

# Prints the folder of the oldest Rust that we support, with the standard library for aarch64.
oldest_rust() {
    local version dir target=aarch64-unknown-linux-gnu
    version=$(minimum_rust).0
    dir=$(toolchain_dir)/rust-$version-with-aarch64
    if command -v micromamba >/dev/null; then
        # Its dependencies are a second GCC, and the machine's own will do.
        install_once "$dir" conda_create --no-deps "rust=$version" "rust-std-$target=$version" \
            "rust-std-$(uname -m)-unknown-linux-gnu=$version"
    else
        install_once "$dir" install_rust "$version" --target "$target"
    fi
    echo "$dir"
}

# Prints the folder of a libclang, for bindgen.
libclang() {
    local found dir
    for found in "${LIBCLANG_PATH:-/nowhere}"/libclang[.-]* /usr/lib/llvm-*/lib/libclang.so* /usr/lib64/libclang.so*; do
        [[ ! -e $found ]] || { echo "${found%/*}" && return; }
    done
    command -v micromamba >/dev/null ||
        die "the test of the kernels' parameter structs needs libclang." "$(install_hint libclang-dev clang-devel)"
    dir=$(toolchain_dir)/libclang-20
    install_once "$dir" conda_create libclang=20
    echo "$dir/lib"
}
