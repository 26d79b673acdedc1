#!/usr/bin/env bash
# Sets up, builds, fetches and verifies a model, serves it, and asks it one question.
set -euo pipefail

request='{"state": "The parcel came two weeks late and the box was crushed.", "questions": {"unhappy": {"type": "noul", "instructions": "Is the customer unhappy?"}, "team": {"type": "choice", "instructions": "Who should reply?", "criteria": {"shipping": "Deliveries", "billing": "Payments"}}}}'

usage() {
    cat <<'END'
Usage: ./start.sh [FLAGS]

Checks this machine, installs Rust and the CUDA compiler if they are missing (without root), builds hunch,
downloads and verifies a model, and serves it until Ctrl-C. Every flag goes on to `hunch serve`, such as:

  --model M         a catalogue name, a hub repository or a folder
                    [default: d3-ultra-nvfp4 if the GPU holds it, else d3-lite]
  --host, --port    [default: 127.0.0.1, 8015]
  --device D        auto, cpu, cuda or cuda:N
  --cache-dir DIR   where models are kept [default: ~/.cache/hunch]

docs/install.md has the details, and `target/release/hunch serve --help` every flag.
END
}

ask_once() {
    local url=$1/v1/systemone answer bypass=
    url=${url/\/\/0.0.0.0:/\/\/127.0.0.1:}
    url=${url/\/\/\[::\]:/\/\/[::1]:}
    [[ -z ${http_proxy:-}${all_proxy:-}${ALL_PROXY:-} ]] || bypass="--noproxy '*' "
    if ! answer=$(curl -sS --globoff --noproxy '*' --write-out '\n%{http_code}' "$url" -d "$request") ||
        [[ ${answer##*$'\n'} != 200 ]]; then
        echo "error: the server did not answer its first request: ${answer//$'\n'/ HTTP }" >&2
        return 1
    fi
    printf '\nIt answered a first request:\n\n%s\n\n' "${answer%$'\n'*}"
    printf "To ask again, from another terminal (Ctrl-C here stops the server):\n\ncurl %s%s -d '%s'\n" \
        "$bypass" "$url" "$request"
}

# Passes the server's output on, and acts on the two lines that say where it is and that it is ready.
watch_server() {
    local line address
    while IFS= read -r line; do
        printf '%s\n' "$line"
        case $line in
        'listening on '*) address=${line#listening on } ;;
        ready:*) ask_once "$address" || kill $$ ;;
        esac
    done
}

for flag; do
    [[ $flag != -h && $flag != --help ]] || { usage && exit; }
done

# shellcheck source=tools/deploy/setup.sh
source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/tools/deploy/setup.sh"
need_program curl curl
ensure_binary "$@"

# The server takes this process's place, so signals reach it and its exit status is the script's.
exec "$HUNCH_BIN" serve "$@" > >(watch_server)
