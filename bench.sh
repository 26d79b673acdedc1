#!/usr/bin/env bash
# Measures hunch on JevBench and writes a receipt under results/. Flags go on to `hunch bench`: see docs/reference/benchmark.md.
#
#   ./bench.sh                   the 231 public items, sent to the running server or to one started for the run
#   ./bench.sh --synthetic       no download: random weights of the real geometry, prompts of the real lengths
#   ./bench.sh --images          requests with a picture of five sizes, beside SparkScore's published times
#   ./bench.sh --check RECEIPT   no run: recompute a receipt's summary and verify its hashes
#
# With HUNCH_BIN and HUNCH_COMMIT set, it needs neither cargo nor git.
set -euo pipefail
root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")" && pwd)

# A binary from elsewhere need not be this checkout's, so its receipt names no commit unless told one.
if [[ -z ${HUNCH_BIN:-} ]]; then
    # shellcheck source=tools/deploy/setup.sh
    source "$root/tools/deploy/setup.sh"
    ensure_binary "$@"
    if [[ -z ${HUNCH_COMMIT:-} && -e $root/.git ]] && commit=$(git -C "$root" rev-parse HEAD 2>/dev/null); then
        git -C "$root" diff --quiet HEAD -- . ':!results' || commit+=-dirty
        export HUNCH_COMMIT=$commit
    fi
fi

# Random weights take 23 GB, which must not stay behind if the run is interrupted.
scratch=$(mktemp -d -t hunch-bench.XXXXXX)
trap 'rm -rf "$scratch"' EXIT
export TMPDIR=$scratch HUNCH_RESULTS=${HUNCH_RESULTS:-$root/results}

# On a DGX Spark, unless the flags settle the matter, both precisions are measured.
compares_setups() {
    [[ -z ${HUNCH_PRECISION:-}${HUNCH_KERNELS:-}${HUNCH_URL:-}${HUNCH_CHECK:-} && ${HUNCH_DEVICE:-} != cpu ]] &&
        [[ ! " $* " =~ \ (--(precision|kernels|url|check|help)[\ =]|--device[\ =]cpu\ |-h\ ) ]] &&
        [[ $(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null) == 12.1 ]]
}

if ! compares_setups "$@"; then
    "$HUNCH_BIN" bench "$@"
    exit
fi
export HUNCH_GEMMS=1
for precision in w4a4 w4a8; do
    HUNCH_PRECISION=$precision "$HUNCH_BIN" bench "$@"
done
