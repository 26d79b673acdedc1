# shellcheck shell=bash disable=SC2154
# Installs what only the checks need, into the user's cache. Sourced by run.sh, after tools/deploy/setup.sh.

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
