#!/usr/bin/env bash
# Runs every check and test, after installing what they need into the user's cache. It needs no GPU and no root.
# With names of steps, such as `tests/run.sh format clippy`, it runs only those.
set -euo pipefail
shopt -s inherit_errexit
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=tools/deploy/setup.sh
source tools/deploy/setup.sh
# shellcheck source=tests/tools.sh
source tests/tools.sh

# `build` leaves the binary that `cubins`, `oracle` and `readme` use.
all_steps=(format build no_std clippy tests cubins oracle readme scripts aarch64)

target_dir=$(realpath -m "${CARGO_TARGET_DIR:-target}")
binary=$target_dir/release/hunch

step_format() {
    cargo fmt --all --check
}

# Every kernel for every target, and the tests. A `cargo build` would compile the dependencies a second time, without
# the features that the tests add.
step_build() {
    cargo test --release --locked --no-run
}

step_scripts() {
    local python shell_files python_files typed_files
    python=$(tools/oracle/setup.sh)
    mapfile -t shell_files < <(source_files '*.sh')
    mapfile -t python_files < <(source_files '*.py')
    mapfile -t typed_files < <(source_files '*.py' | grep -vE '/(test_[^/]*|conftest)\.py$')
    "$python/bin/shellcheck" --external-sources .ci/run "${shell_files[@]}"
    "$python/bin/ruff" check "${python_files[@]}"
    "$python/bin/ruff" format --check "${python_files[@]}"
    "$python/bin/python" -m mypy "${typed_files[@]}"
}

# A crate with a panic handler of its own compiles only if nothing below it brings in std, which has one too.
step_no_std() {
    local core
    core=$(cargo check --release --locked --package hunch-core --message-format json-render-diagnostics |
        grep -o '[^"]*/libhunch_core-[^"]*\.rmeta')
    rustc --edition 2024 --crate-type lib --emit "metadata=$target_dir/no_std.rmeta" -L "${core%/*}" \
        --extern "hunch_core=$core" - <<'END'
#![no_std]
extern crate hunch_core;

#[panic_handler]
fn halt(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
END
}

# No Rust code depends on which kernels are embedded, so they are not compiled again here or for aarch64.
step_clippy() {
    NVCC=none cargo clippy --release --locked --all-targets -- -D warnings
}

# With the oldest Rust that we support. A check links nothing, so the dependencies' C needs no cross compiler.
step_aarch64() {
    local rust
    rust=$(oldest_rust aarch64)
    PATH=$rust/bin:$PATH NVCC=none CC_aarch64_unknown_linux_gnu=true AR_aarch64_unknown_linux_gnu=true \
        CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=cc \
        RUSTFLAGS='-D warnings' cargo check --release --locked --target aarch64-unknown-linux-gnu \
        --target-dir "$target_dir/oldest-rust"
}

step_tests() {
    cargo test --release --locked --no-fail-fast
}

step_cubins() {
    run_pytest tests/test_cubins.py
}

step_oracle() {
    run_pytest tools/oracle
}

step_readme() {
    run_pytest tests/test_readme.py
}

run_pytest() {
    local python
    python=$(tools/oracle/setup.sh)
    HUNCH_BIN=$binary "$python/bin/python" -m pytest -p no:cacheprovider "$@"
}

source_files() {
    find . \( -name target -o -name '.?*' \) -prune -o -name "$1" -print | sort
}

steps=("${@:-${all_steps[@]}}")
for step in "${steps[@]}"; do
    [[ " ${all_steps[*]} " == *" $step "* ]] || die "there is no step named $step." "The steps are: ${all_steps[*]}."
done

check_platform
ensure_full_toolchain
# For every step alike: cargo compiles bindgen again when it changes.
LIBCLANG_PATH=$(libclang)
export LIBCLANG_PATH

# The last two steps get a head start, with their downloads, in the time that the others leave a core idle.
# That only fills their caches: each runs again in its turn, and reports there.
if (($# == 0)); then
    set -m
    (tools/oracle/setup.sh && nice -n 19 tests/run.sh scripts aarch64) </dev/null >/dev/null 2>&1 &
    head_start=$!
    set +m
    trap '[[ -z $(jobs -rp) ]] || kill -- "-$head_start"' EXIT
fi

failed=()
for step in "${steps[@]}"; do
    echo "== $step"
    started=$SECONDS
    [[ $step != scripts ]] || wait
    # Not in an `if`, where the shell would go on after a command of the step fails.
    set +e
    (set -e && "step_$step")
    status=$?
    set -e
    if ((status == 0)); then outcome=passed; else outcome=FAILED && failed+=("$step"); fi
    echo "== $step $outcome in $((SECONDS - started)) s"
    [[ $step != build || $status == 0 ]] || break
done
((${#failed[@]} == 0)) || die "failed: ${failed[*]}." "To run only those: tests/run.sh ${failed[*]}"
echo "every step passed, in $SECONDS s"
