#!/bin/sh
# run.sh's RUSTC_WRAPPER. It leaves the integration tests' own code and the command's unit tests unoptimized, which a
# profile cannot do apart from their package: they compile five times as fast, and spend their time in the binary and
# the libraries. Cargo sets CARGO_TARGET_TMPDIR for integration tests alone. The CPU back end's tests compute.
if [ -n "${CARGO_TARGET_TMPDIR:-}" ] && [ "${CARGO_PKG_NAME:-}" != hunch-cpu ]; then
    exec "$@" -C opt-level=0
fi
case "${CARGO_BIN_NAME:-} $* " in
"hunch "*" --test "*) exec "$@" -C opt-level=0 ;;
esac
exec "$@"
