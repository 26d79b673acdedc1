# shellcheck shell=bash
# Checks of what only the machine's owner can install. They all run before the first download.

# The first driver that loads what CUDA 13.0 compiles, and the last host compilers that it accepts.
oldest_driver=580
newest_gcc=15
newest_clang=20

# How to install a package, given its name on Debian and, if that differs, on Fedora.
install_hint() {
    echo "Install it (Debian, Ubuntu: sudo apt install $1; Fedora, RHEL: sudo dnf install ${2:-$1}) and run this again."
}

need_program() {
    command -v "$1" >/dev/null || die "$1 is not installed." "$(install_hint "$2")"
}

check_platform() {
    local platform
    platform=$(uname -sm)
    [[ $platform == 'Linux x86_64' || $platform == 'Linux aarch64' ]] ||
        die "this is $platform, and the scripts support Linux on x86-64 and aarch64." \
            "Use such a machine, or try \`cargo build --release\` by hand."
}

# The bus shows a card even where no driver does. Tests point HUNCH_TEST_PCI_DEVICES at a bus of their own.
bus_has_gpu() {
    local device
    for device in "${HUNCH_TEST_PCI_DEVICES:-/sys/bus/pci/devices}"/*; do
        [[ -r $device/vendor && $(<"$device/vendor") == 0x10de && $(<"$device/class") == 0x03* ]] && return 0
    done
    return 1
}

card_table() {
    grep -v '^#' "${repository_dir:?}/kernels-ptx/cards.txt"
}

# Prints the kernel target for a compute capability, if there is one.
target_of() {
    local pattern target
    while read -r pattern target _; do
        # shellcheck disable=SC2053 # The table's capabilities are patterns.
        [[ $1 != $pattern ]] || { echo "$target" && return; }
    done < <(card_table)
}

supported_cards() {
    local cards all=''
    while read -r _ _ _ cards; do all+=${all:+, }$cards; done < <(card_table)
    echo "$all"
}

# Prints the kernel targets of this machine's cards, with commas between, and nothing if it has no card.
# Stops where there is a card that cannot be used: leaving it idle is the user's choice to make.
gpu_targets() {
    local or_cpu='Or run with --device cpu.' cards name capability driver target targets='' unsupported=''
    if ! command -v nvidia-smi >/dev/null; then
        bus_has_gpu || return 0
        die "this machine has an NVIDIA GPU, but no driver for it (nvidia-smi is missing)." \
            "Install driver $oldest_driver or later; in a container, pass the card in (docker run --gpus all). $or_cpu"
    fi
    if ! cards=$(nvidia-smi --query-gpu=compute_cap,driver_version,name --format=csv,noheader 2>&1); then
        if bus_has_gpu; then
            die "this machine has an NVIDIA GPU, but nvidia-smi says: $cards" \
                "Install driver $oldest_driver or later, and reboot if you just did. $or_cpu"
        fi
        echo "no GPU found; nvidia-smi says: $cards" >&2
        return 0
    fi
    while IFS=', ' read -r capability driver name; do
        # Warnings come as lines of their own.
        [[ $driver =~ ^([0-9]+)\. ]] || continue
        ((BASH_REMATCH[1] >= oldest_driver)) ||
            die "the NVIDIA driver is $driver, and CUDA 13 needs $oldest_driver or later." "Update the driver. $or_cpu"
        target=$(target_of "$capability")
        if [[ -z $target ]]; then
            unsupported+="${unsupported:+, }$name (compute capability $capability)"
            continue
        fi
        echo "found $name, driver $driver" >&2
        [[ $targets == *$target* ]] || targets+=${targets:+,}$target
    done <<<"$cards"
    [[ -n $targets ]] || die "hunch has no kernels for ${unsupported:-what nvidia-smi lists: $cards}." \
        "It runs on: $(supported_cards). $or_cpu"
    [[ -z $unsupported ]] || echo "warning: hunch has no kernels for $unsupported" >&2
    echo "$targets"
}

# Whether a compiler (a command, perhaps with flags) builds a program from this source in this language.
compiles() {
    local compiler scratch status=0
    read -ra compiler <<<"$1"
    scratch=$(mktemp) || exit
    "${compiler[@]}" -x "$2" - -o "$scratch" <<<"$3" || status=1
    rm -f "$scratch"
    return $status
}

# Rust links with it, and the TLS and regular-expression libraries have parts in C.
check_c_compiler() {
    compiles "${CC:-cc}" c $'#include <stdio.h>\nint main(void) { return 0; }' ||
        die "there is no working C compiler (tried ${CC:-cc})." "$(install_hint build-essential gcc-c++)"
}

# nvcc preprocesses with it.
check_cxx_compiler() {
    local compiler clang gcc
    compiles "${CXX:-c++} -std=c++17" c++ $'#include <cmath>\nint main() { return 0; }' ||
        die "the CUDA compiler needs a C++17 compiler, and ${CXX:-c++} does not work." "$(install_hint g++ gcc-c++)"
    # Another nvcc has its own limits.
    [[ -z ${NVCC:-} ]] || return 0
    read -ra compiler <<<"${CXX:-c++}"
    read -r clang gcc < <("${compiler[@]}" -x c++ -E -P - <<<'__clang_major__ __GNUC__' | grep .)
    if [[ $clang == __* ]]; then ((gcc <= newest_gcc)); else ((clang <= newest_clang)); fi ||
        die "${CXX:-c++} is too new for CUDA 13.0, which takes GCC up to $newest_gcc and Clang up to $newest_clang." \
            "Install an older one and name it, as in: CXX=g++-14 ./start.sh"
}
