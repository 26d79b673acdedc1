# shellcheck shell=bash disable=SC2154
# Installs what only the checks need, into the user's cache. Sourced by run.sh, after tools/deploy/setup.sh.

# Prints the folder of a libclang, for bindgen.
libclang() {
    local found dir
    for found in "${LIBCLANG_PATH:-/nowhere}"/libclang[.-]* /usr/lib/llvm-*/lib/libclang.so* /usr/lib64/libclang.so*; do
        [[ ! -e $found ]] || { echo "${found%/*}" && return; }
    done
    command -v micromamba >/dev/null ||
        die "the test of the kernels' parameter structs needs libclang." "$(install_hint libclang-dev clang-devel)"
    dir=$(toolchain_dir)/libclang-20
    install_once "$dir" conda_create libclang=20
    echo "$dir/lib"
}

# test_packages [PINS]: prints a folder for PYTHONPATH. The oracle's environment gives the interpreter and pytest.
test_packages() {
    local python
    python=$("$repository_dir/tests/oracle/setup.sh")/bin/python
    pinned_packages "$python" "${1:-$repository_dir/tests/requirements.txt}"
}

# Other versions lay some lines out differently.
clang_format_binary() {
    local dir python version=20.1.8
    python=$("$repository_dir/tests/oracle/setup.sh")/bin/python
    dir=$(toolchain_dir)/clang-format-$version
    install_once "$dir" "$python" -m pip install --quiet --no-compile --disable-pip-version-check \
        --root-user-action ignore --only-binary :all: --target "done" "clang-format==$version" >&2
    echo "$dir/clang_format/data/bin/clang-format"
}

# Prints nothing on a machine that has neither actionlint nor micromamba.
actionlint_binary() {
    local dir version=1.7.12
    if command -v micromamba >/dev/null; then
        dir=$(toolchain_dir)/actionlint-$version
        install_once "$dir" conda_create --no-deps "actionlint=$version"
        echo "$dir/bin/actionlint"
    else
        command -v actionlint || true
    fi
}

# Puts Node 20 or later on the PATH, and links tests/clients/node_modules to the pinned packages.
ensure_node() {
    local dir clients=$repository_dir/tests/clients
    if ! { command -v npm && node --eval 'process.exit(+(parseInt(process.versions.node) < 20))'; } &>/dev/null; then
        command -v micromamba >/dev/null ||
            die "the tests need Node 20 or later, with npm." "Install it, or micromamba, and put it on the PATH."
        dir=$(toolchain_dir)/node-22
        install_once "$dir" conda_create nodejs=22
        export PATH=$dir/bin:$PATH
    fi
    dir=$(pinned_dir npm "$clients/package-lock.json")
    install_once "$dir" install_node_packages "$clients"
    ln -sfT "$dir/node_modules" "$clients/node_modules"
}

install_node_packages() {
    mkdir "done" && cp "$1"/package{,-lock}.json "done" &&
        (cd "done" && npm ci --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel error >&2)
}

chromium_binary() {
    command -v "${CHROMIUM:-chromium-headless-shell}" || command -v chromium || command -v google-chrome ||
        debian_program chromium-headless-shell /usr/lib/chromium/chromium-headless-shell
}

haproxy_binary() {
    command -v "${HAPROXY:-haproxy}" || debian_program haproxy /usr/sbin/haproxy
}

# debian_program PACKAGE PATH: unpacks it with the libraries that the machine lacks, and prints a launcher.
debian_program() {
    local dir
    dir=$(toolchain_dir)/$1
    install_once "$dir" debian_unpack "$@"
    echo "$dir/run"
}

# apt checks the signatures and works out what is missing, with lists of its own, so it needs no root.
debian_unpack() {
    local deb libraries
    command -v apt-get >/dev/null || die "the tests need $1." "Install it, and put it on the PATH."
    mkdir -p lists/partial archives/partial "done"
    cat >apt.conf <<END
Dir::State::Lists "$PWD/lists"; Dir::Cache "$PWD"; Debug::NoLocking true; APT::Sandbox::User "$(id -un)";
Acquire::Languages none; Acquire::GzipIndexes false; Dir::Cache::pkgcache pkgcache.bin;
#clear APT::Update;
#clear Acquire::IndexTargets::deb::DEP-11;
END
    # A source that cannot be reached matters only if the package then cannot be had.
    apt-get --config-file apt.conf -qq update >&2 || true
    apt-get --config-file apt.conf -qq install --download-only --reinstall --no-install-recommends "$1" >&2 ||
        die "apt cannot download $1." "Install it yourself, and put it on the PATH."
    for deb in archives/*.deb; do dpkg-deb --extract "$deb" "done" || exit; done
    libraries=$(uname -m)-linux-gnu
    cat >done/run <<END
#!/bin/sh
here=\${0%/*}
LD_LIBRARY_PATH=\$here/usr/lib/$libraries:\$here/lib/$libraries:\$here/usr/lib/$libraries/pulseaudio exec "\$here$2" "\$@"
END
    chmod +x done/run
}
