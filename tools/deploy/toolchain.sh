# shellcheck shell=bash disable=SC2154
# Installs Rust and the pinned CUDA compiler into the user's cache. No profile or system folder is touched.
# setup.sh defines deploy_dir and repository_dir.

toolchain_dir() {
    [[ -n ${XDG_CACHE_HOME:-}${HOME:-} ]] ||
        die "there is nowhere to keep the compilers, since HOME is not set." "Set HOME or XDG_CACHE_HOME."
    echo "${XDG_CACHE_HOME:-$HOME/.cache}/hunch/toolchain"
}

# install_once TARGET COMMAND...: the command fills ./done in a scratch folder, which then becomes TARGET by a rename.
# So TARGET is whole if it exists, whether a run is killed or two run at once.
install_once() (
    local target=$1
    shift
    [[ ! -d $target ]] || return 0
    { mkdir -p "${target%/*}" && scratch=$(mktemp -d "$target.XXXXXX"); } ||
        die "cannot write to ${target%/*}." "Point XDG_CACHE_HOME at a folder that you can write to."
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch" && "$@" || exit
    mv -T "$scratch/done" "$target" 2>/dev/null || [[ -d $target ]] ||
        die "cannot move the finished download to $target." "Remove what has that name, and run this again."
)

# download URL FILE REMEDY: prints the address that answered, after any redirects.
download() {
    local progress=(--silent --show-error)
    [[ ! -t 2 || $2 != *.whl ]] || progress=(--progress-bar)
    curl --fail --location --globoff "${progress[@]}" --retry 3 --connect-timeout 60 --speed-limit 1 --speed-time 180 \
        --write-out '%{url_effective}' --output "$2" "$1" ||
        die "cannot download $(without_password "$1")." "$3"
}

without_password() {
    sed -E 's|//[^/]*@|//|' <<<"$1"
}

check_sha256() {
    local found
    found=$(sha256sum "$1") || exit
    [[ ${found%% *} == "$2" ]] ||
        die "$1 has the SHA-256 ${found%% *}, and should have $2." "Run this again. If it stays so, the server or a proxy sends another file."
}

minimum_rust() {
    sed -n 's/^rust-version = "\(.*\)"/\1/p' "$repository_dir/Cargo.toml"
}

# Puts a cargo that is new enough first on the PATH: the user's own if there is one.
ensure_rust() {
    local wanted directory dir
    wanted=$(minimum_rust)
    is_rust_at_least "$wanted" && return
    directory=${CARGO_HOME:-${HOME:-}/.cargo}/bin
    if ! PATH=$directory:$PATH is_rust_at_least "$wanted"; then
        dir=$(toolchain_dir)/rust-$wanted.0 || exit
        install_once "$dir" install_rust "$wanted.0" || exit
        directory=$dir/bin
    fi
    export PATH=$directory:$PATH
}

is_rust_at_least() {
    local version
    command -v cargo >/dev/null && version=$(rustc --version 2>/dev/null) || return
    version=${version#rustc }
    printf '%s\n' "$1" "${version%%[ -]*}" | sort --check=quiet --version-sort
}

# install_rust VERSION [RUSTUP FLAGS]
# rustup fetches and checks the toolchain. Only the toolchain is kept, so the user's cargo settings stay in force.
install_rust() {
    local host remedy="Check the network and https_proxy, or install Rust $1 or later yourself." url
    need_program curl curl
    host=$(uname -m)-unknown-linux-gnu
    url=${RUSTUP_UPDATE_ROOT:-https://static.rust-lang.org/rustup}/dist/$host/rustup-init
    echo "installing Rust $1 in $(toolchain_dir)" >&2
    download "$url" rustup-init "$remedy" >/dev/null
    download "$url.sha256" rustup-init.sha256 "$remedy" >/dev/null
    check_sha256 rustup-init "$(cut -d ' ' -f 1 rustup-init.sha256)"
    chmod +x rustup-init
    RUSTUP_HOME=$PWD/rustup CARGO_HOME=$PWD/cargo RUSTUP_INIT_SKIP_PATH_CHECK=yes ./rustup-init -y --quiet \
        --no-modify-path --profile minimal --default-host "$host" --default-toolchain "$@" >/dev/null </dev/null ||
        die "rustup could not install Rust $1." "$remedy"
    mv "rustup/toolchains/$1-$host" "done"
}

# Sets NVCC to the pinned compiler, unless it names one already.
ensure_cuda_compiler() {
    if [[ -z ${NVCC:-} ]]; then
        NVCC=$(toolchain_dir)/cuda-13.0.88 || exit
        install_once "$NVCC" install_cuda_compiler || exit
        NVCC+=/nvidia/cu13/bin/nvcc
    fi
    export NVCC
}

# NVIDIA publishes the compiler as Python wheels, which are zip files: neither Python nor pip is needed.
install_cuda_compiler() {
    local unpack index sha256 wheel url
    need_program curl curl
    if command -v unzip >/dev/null; then
        unpack=(unzip -q -o)
    elif command -v python3 >/dev/null; then
        unpack=(python3 -c 'import sys, zipfile; zipfile.ZipFile(sys.argv[1]).extractall()')
    else
        need_program unzip unzip
    fi
    index=$(package_index)
    echo "installing the CUDA compiler (100 MB) in $(toolchain_dir)" >&2
    mkdir "done"
    while read -r sha256 wheel; do
        [[ $wheel == *_$(uname -m).whl ]] || continue
        url=$(wheel_url "${index%/}" "$wheel") || exit
        download "$url" "$wheel" "$index_remedy" >/dev/null
        check_sha256 "$wheel" "$sha256"
        (cd "done" && "${unpack[@]}" "../$wheel" </dev/null) || die "cannot unpack $wheel." "Check for free space on the disk."
    done <"$deploy_dir/cuda-wheels.sha256"
    # Python's zipfile drops the modes.
    find "done" -path '*/bin/*' -type f -exec chmod +x {} +
}

index_remedy='Check the network, https_proxy and PIP_INDEX_URL, or set NVCC to a CUDA 13 compiler of your own.'

# The index that pip or uv is set to use.
package_index() {
    local index=${PIP_INDEX_URL:-${UV_DEFAULT_INDEX:-${UV_INDEX_URL:-}}} file
    for file in "${PIP_CONFIG_FILE:-}" "${XDG_CONFIG_HOME:-${HOME:-}/.config}/pip/pip.conf" "${HOME:-}/.pip/pip.conf" \
        /etc/pip.conf /etc/xdg/pip/pip.conf; do
        [[ -z $index && -r $file ]] || continue
        index=$(sed -nE 's/^index[-_]url[[:space:]]*[=:][[:space:]]*([^[:space:]]+).*/\1/p' "$file" | tail -n 1)
    done
    echo "${index:-https://pypi.org/simple}"
}

# wheel_url INDEX WHEEL: the link to a wheel on its project's page (PEP 503), which may be relative.
wheel_url() {
    local project=${2%%-*} page link
    page=$(download "$1/${project//_/-}/" page.html "$index_remedy") || exit
    link=$(grep -oE "href=[\"'][^\"'#]*" page.html | grep -F "$2" | sed -n '1 { s/^href=.//; s/&amp;/\&/g; p }')
    case $link in
    '') die "the package index $(without_password "$1") does not list $2." "$index_remedy" ;;
    http://* | https://*) echo "$link" ;;
    //*) echo "${page%%//*}$link" ;;
    /*) echo "$(cut -d / -f 1-3 <<<"$page")$link" ;;
    *) echo "${page%/*}/$link" ;;
    esac
}

# pinned_dir NAME FILE: the folder for what that file pins.
pinned_dir() {
    echo "$(toolchain_dir)/$1-$(sha256sum <"$2" | cut -c 1-12)"
}

# pinned_packages PYTHON PINS: installs just what that file of requirements lists, and prints a folder for PYTHONPATH.
pinned_packages() {
    local dir
    dir=$(pinned_dir "pip-$("$1" -c 'import sys; print(sys.implementation.cache_tag)')" "$2")
    install_once "$dir" "$1" -m pip install --quiet --no-compile --disable-pip-version-check \
        --root-user-action ignore --no-deps --ignore-requires-python --target "done" --requirement "$2" >&2
    echo "$dir"
}

conda_create() {
    micromamba create --yes --quiet --prefix "$PWD/done" --override-channels --channel conda-forge "$@" >&2
}

# Prints the folder of the oldest Rust that we support, with the standard library for that architecture.
oldest_rust() {
    local version dir target=$1-unknown-linux-gnu
    version=$(minimum_rust).0
    dir=$(toolchain_dir)/rust-$version-with-$1
    if command -v micromamba >/dev/null; then
        # Its dependencies are a second GCC, and the machine's own will do.
        install_once "$dir" conda_create --no-deps "rust=$version" "rust-std-$target=$version" \
            "rust-std-$(uname -m)-unknown-linux-gnu=$version"
    else
        install_once "$dir" install_rust "$version" --target "$target"
    fi
    echo "$dir"
}
