#!/bin/sh
# run.sh's RUSTC_WRAPPER, which spares the compiler work that a profile cannot.
# Most tests compile five times as fast unoptimized, and spend their time in the binary and the libraries.
# Cargo sets CARGO_TARGET_TMPDIR for integration tests alone.
case " $* " in
*" --test "*) ;;
# No pass waits for what Cargo.toml optimizes for size. Outside CI, a later build for serving would inherit this.
*" opt-level=s "*) if [ "${CI:-}" = true ]; then exec "$@" -C opt-level=0; else exec "$@"; fi ;;
# One unit is less work in all than sixteen, and the kernels keep the other cores busy.
*" opt-level=3 "*) exec "$@" -C codegen-units=1 ;;
*) exec "$@" ;;
esac
case "${CARGO_PKG_NAME:-} ${CARGO_TARGET_TMPDIR:+integration}" in
# These compute.
hunch-cpu* | "hunch-checkpoint " | "hunch-core ") exec "$@" -C opt-level=1 ;;
*) exec "$@" -C opt-level=0 ;;
esac
