#!/usr/bin/env bash
# Makes the Python environment of the oracle, the tests and the linters, and prints its folder.
# Serving never needs it.
set -euo pipefail

torch_version=2.10.0
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/hunch/toolchain/python
wanted=$(cat "$here/setup.sh" "$here/requirements.txt" | sha256sum)

mkdir -p "$(dirname "$prefix")"
exec 9>"$prefix.lock"
flock 9

if [[ $(cat "$prefix/.complete" 2>/dev/null) != "$wanted" ]]; then
    rm -rf "$prefix"
    if command -v micromamba >/dev/null; then
        micromamba create --yes --quiet --no-pyc --prefix "$prefix" --override-channels --channel conda-forge \
            python=3.12 pip numpy "pytorch=$torch_version=cpu*" >&2
    else
        echo "micromamba is not installed, so torch comes from pip, with several gigabytes of CUDA libraries." >&2
        python3 -m venv "$prefix"
        "$prefix/bin/python" -m pip install --quiet "torch==$torch_version" >&2
    fi
    "$prefix/bin/python" -m pip install --quiet --no-compile --disable-pip-version-check --root-user-action ignore \
        --requirement "$here/requirements.txt" >&2
    echo "$wanted" >"$prefix/.complete"
fi
echo "$prefix"
