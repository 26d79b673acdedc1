#!/usr/bin/env bash
# Runs every check and test, after installing what they need into the user's cache. It needs no GPU and no root.
# With names of steps, such as `tests/run.sh format clippy`, it runs only those.
# The step `gpu` needs a card, and runs only when it is named.
set -euo pipefail
shopt -s inherit_errexit
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=tools/deploy/setup.sh
source tools/deploy/setup.sh
# shellcheck source=tests/tools.sh
source tests/tools.sh

# `build` leaves the binary that the steps in Python use.
all_steps=(format build tests cubins wheel links clients scripts aarch64 oracle readme tutorial load no_std clippy doc fuzz)
# A whole run keeps both cores busy: it runs the oracle beside the tests, and these beside the steps after them.
lint_steps=(no_std clippy doc fuzz)

target_dir=$(realpath -m "${CARGO_TARGET_DIR:-target}")
binary=$target_dir/release/hunch

step_format() {
    local clang_format kernel_files
    cargo fmt --all --check
    cargo fmt --manifest-path tests/fuzz/Cargo.toml --check
    clang_format=$(clang_format_binary)
    mapfile -t kernel_files < <(source_files '*.cu' && source_files '*.cuh' && source_files '*.h' && source_files '*.cpp')
    "$clang_format" --dry-run --Werror "${kernel_files[@]}"
}

# Every kernel for every target, and the tests. A `cargo build` would compile the dependencies a second time, without
# the features that the tests add.
step_build() {
    cargo test --release --locked --no-run
}

step_scripts() {
    local python actionlint shell_files python_files typed_files web_files
    python=$(tests/oracle/setup.sh)
    mapfile -t shell_files < <(source_files '*.sh')
    mapfile -t python_files < <(source_files '*.py')
    mapfile -t typed_files < <(source_files '*.py' | grep -vE '/(test_[^/]*|conftest)\.py$')
    "$python/bin/shellcheck" --external-sources .ci/run "${shell_files[@]}"
    actionlint=$(actionlint_binary)
    if [[ -n $actionlint ]]; then
        "$actionlint" -shellcheck "$python/bin/shellcheck" .github/workflows/*.yml
    else
        echo "skipped: the check of the workflows needs actionlint or micromamba" >&2
        [[ ${CI:-} != true ]]
    fi
    "$python/bin/ruff" check "${python_files[@]}"
    "$python/bin/ruff" format --check "${python_files[@]}"
    "$python/bin/python" -m mypy "${typed_files[@]}"
    ensure_node
    mapfile -t web_files < <(source_files '*.js')
    tests/clients/node_modules/.bin/eslint --config tests/clients/eslint.config.js --max-warnings 0 "${web_files[@]}"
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

step_doc() {
    NVCC=none RUSTDOCFLAGS='-D warnings' cargo doc --release --locked --no-deps
}

# The targets are run by hand, but they include private sources by path, so a change elsewhere can break them.
# They get hunch's versions of the dependencies, and without their feature libFuzzer is not built.
step_fuzz() {
    cp Cargo.lock tests/fuzz
    cargo clippy --release --manifest-path tests/fuzz/Cargo.toml --no-default-features --target-dir "$target_dir" \
        -- -D warnings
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
    run_pytest tests/test_cubins.py tests/test_build.py
}

step_wheel() {
    local packages
    packages=$(test_packages "$deploy_dir/wheel-tools.txt")
    PYTHONPATH=$packages run_pytest tests/release
}

step_oracle() {
    local packages
    packages=$(test_packages)
    PYTHONPATH=$packages run_pytest tests/oracle
}

step_gpu() {
    tests/gpu.sh
}

step_links() {
    run_pytest tests/test_links.py
}

step_readme() {
    run_pytest tests/test_readme.py
}

step_tutorial() {
    local chromium
    chromium=$(chromium_binary)
    CHROMIUM=$chromium run_pytest tests/test_tutorial.py
}

step_clients() {
    local packages chromium
    ensure_node
    packages=$(test_packages)
    chromium=$(chromium_binary)
    PYTHONPATH=$packages CHROMIUM=$chromium run_pytest tests/clients
}

step_load() {
    local packages haproxy
    packages=$(test_packages)
    haproxy=$(haproxy_binary)
    PYTHONPATH=$packages PATH=$packages/bin:$PATH HAPROXY=$haproxy run_pytest tests/load
}

run_pytest() {
    local python
    python=$(tests/oracle/setup.sh)
    # The packages are installed without bytecode, and several steps import torch.
    PYTHONDONTWRITEBYTECODE='' HUNCH_BIN=$binary "$python/bin/python" -m pytest -p no:cacheprovider "$@"
}

source_files() {
    find . \( -name target -o -name node_modules -o -name '.?*' \) -prune -o -name "$1" -print | sort
}

steps=("${@:-${all_steps[@]}}")
for step in "${steps[@]}"; do
    [[ " ${all_steps[*]} gpu " == *" $step "* ]] ||
        die "there is no step named $step." "The steps are: ${all_steps[*]} gpu."
done

# The `gpu` step sets up what it needs itself, which is nothing if it is given its binaries.
if [[ ${steps[*]} != gpu ]]; then
    check_platform
    ensure_full_toolchain
    # For every step alike: cargo compiles bindgen again when it changes.
    LIBCLANG_PATH=$(libclang)
    export LIBCLANG_PATH RUSTC_WRAPPER=${RUSTC_WRAPPER-$PWD/tests/rustc.sh}
fi

is_whole_run=$(($# == 0))
logs=$(mktemp -d)

clean_up() {
    for job in $(jobs -rp); do kill -- "-$job" || true; done
    rm -rf "$logs"
}
trap clean_up EXIT

# in_background LOG COMMAND...: in a process group of its own, which ends with this script.
in_background() {
    set -m
    "${@:2}" </dev/null &>"$logs/$1" &
    set +m
}

# The downloads and two steps use the time in which the build leaves a core idle.
# That only fills their caches: each runs again in its turn, and reports there.
head_start() {
    tests/oracle/setup.sh
    renice -n 19 "$BASHPID"
    for install in test_packages chromium_binary haproxy_binary; do ("$install") || true; done
    tests/run.sh scripts aarch64
}

# Sets `status`. Never call it in an `if` or before `&&`, where the shell would go on after a command of the step fails.
run_step() {
    local started=$SECONDS outcome=passed
    echo "== $1"
    set +e
    (set -e && "step_$1")
    status=$?
    set -e
    ((status == 0)) || { outcome=FAILED && echo "$1" >>"$logs/failed"; }
    echo "== $1 $outcome in $((SECONDS - started)) s"
}

# run_early NICENESS STEPS...
run_early() {
    renice -n "$1" "$BASHPID" || true
    for step in "${@:2}"; do
        run_step "$step" &>"$logs/$step"
        touch "$logs/$step.finished"
    done
}

# report_early STEP JOB
report_early() {
    wait "$2" || true
    cat "$logs/$1" || true
    [[ -e $logs/$1.finished ]] || echo "$1" >>"$logs/failed"
}

((!is_whole_run)) || { in_background head-start head_start && head_start_id=$!; }
for step in "${steps[@]}"; do
    if ((is_whole_run)); then
        case $step in
        tests)
            in_background early run_early 0 oracle
            oracle_id=$!
            ;;
        cubins)
            in_background lints run_early 19 "${lint_steps[@]}"
            lints_id=$!
            ;;
        scripts) wait "$head_start_id" || true ;;
        oracle) report_early "$step" "$oracle_id" && continue ;;
        esac
        [[ " ${lint_steps[*]} " != *" $step "* ]] || { report_early "$step" "$lints_id" && continue; }
    fi
    run_step "$step"
    [[ $step != build || $status == 0 ]] || break
done
if [[ -e $logs/failed ]]; then
    failed=$(xargs <"$logs/failed")
    die "failed: $failed." "To run only those: tests/run.sh $failed"
fi
echo "every step passed, in $SECONDS s"
