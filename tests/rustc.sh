#!/bin/sh
# run.sh's RUSTC_WRAPPER. It optimizes the tests' own code less, which a profile cannot do apart from their package.
# Most compile five times as fast unoptimized, and spend their time in the binary and the libraries.
# Cargo sets CARGO_TARGET_TMPDIR for integration tests alone.
case " $* " in
*" --test "*) ;;
*) exec "$@" ;;
esac
case "${CARGO_PKG_NAME:-} ${CARGO_TARGET_TMPDIR:+integration}" in
# These compute.
hunch-cpu*) exec "$@" ;;
"hunch-checkpoint " | "hunch-core ") exec "$@" -C opt-level=1 ;;
*) exec "$@" -C opt-level=0 ;;
esac
