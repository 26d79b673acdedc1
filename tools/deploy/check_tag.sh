#!/usr/bin/env bash
# Fails unless the tag names Cargo.toml's version, which is the one that the release's files and the binary carry.
#
#   tools/deploy/check_tag.sh TAG
set -euo pipefail
# shellcheck source=tools/deploy/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

wanted=v$(package_version)
[[ ${1:-} == "$wanted" ]] ||
    die "the tag is '${1:-}', and by Cargo.toml's version it should be $wanted." "Change one of them, and tag again."
