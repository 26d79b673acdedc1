//! ./start.sh on machines that we make up: a PATH of chosen programs, a mock driver, and mock download servers.

use crate::common::http::{Server, respond};
use crate::common::{assert_has, fails, notes, succeeds, write, write_script};
use hunch_checkpoint::sha256;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

const H100: &str = "9.0, 580.65.06, NVIDIA H100 80GB HBM3";
const SPARK: &str = "12.1, 580.95.05, NVIDIA GB10";
const T4: &str = "7.5, 580.65.06, Tesla T4";

/// Builds a `hunch` that prints how it was built and how it was called.
const CARGO: &str = r#"printf '#!/bin/sh\necho "nvcc=%s targets=%s"; printf "<%%s>" "$@"; echo\n' "$NVCC" "$HUNCH_CUDA_TARGETS" >hunch
chmod +x hunch && echo "{\"executable\":null}" && echo "{\"executable\":\"$PWD/hunch\",\"fresh\":false}""#;

/// Installs the mock cargo where rustup would put the real one.
const RUSTUP: &str = r#"#!/bin/sh
while [ $# -gt 0 ]; do case $1 in --default-host) host=$2 ;; --default-toolchain) version=$2 ;; esac; shift; done
bin=$RUSTUP_HOME/toolchains/$version-$host/bin
mkdir -p "$bin" && cp "$HOME/cargo" "$bin/" && printf '#!/bin/sh\necho rustc %s\n' "$version" >"$bin/rustc" && chmod +x "$bin/rustc"
"#;

/// Stands in for each of the compiler's wheels.
static WHEEL: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let dir = tempfile::tempdir().unwrap();
    write(&dir.path().join("nvidia/cu13/bin/nvcc"), "#!/bin/sh\necho mock nvcc\n");
    succeeds(Command::new("python3").args(["-m", "zipfile", "-c", "wheel.zip", "nvidia"]).current_dir(&dir));
    fs::read(dir.path().join("wheel.zip")).unwrap()
});

fn real(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn wheel_names() -> Vec<String> {
    fs::read_to_string(real("tools/deploy/cuda-wheels.sha256")).unwrap().lines().map(|line| line[66..].into()).collect()
}

/// rustup's server and a package index in one. Indexes write their links in several ways.
fn downloads() -> Server {
    Server::new(|request, stream| {
        let body = match request.path.as_str() {
            path if path.starts_with("/dist/") && path.ends_with("/rustup-init") => RUSTUP.into(),
            path if path.ends_with("/rustup-init.sha256") => {
                format!("{} *./rustup-init\n", sha256::of_bytes(RUSTUP.as_bytes())).into()
            }
            path if path.starts_with("/files/") && path.ends_with(".whl?a=1&b=2") => WHEEL.clone(),
            path if path.starts_with("/simple/nvidia-") => {
                let host = request.header("host").unwrap();
                let bases = [format!("http://{host}"), format!("//{host}"), String::new(), "../..".into()];
                let names = wheel_names().into_iter().zip(bases.iter().cycle());
                let names = names.filter(|(name, _)| path.contains(&name.split('-').next().unwrap().replace('_', "-")));
                let link = |(name, base)| format!("<a href=\"{base}/files/{name}?a=1&amp;b=2#sha256=0\">{name}</a>");
                names.map(link).collect::<String>().into()
            }
            _ => return respond(stream, 404, "", b""),
        };
        respond(stream, 200, "", &body);
    })
}

/// A fresh machine with C and C++ compilers, but no Rust, Python or CUDA, and a clone in a folder with a space.
struct Machine {
    home: tempfile::TempDir,
    downloads: Server,
}

impl Machine {
    fn new(architecture: &str) -> Machine {
        let machine = Machine { home: tempfile::tempdir().unwrap(), downloads: downloads() };
        fs::create_dir_all(machine.path("my clone/tools")).unwrap();
        succeeds(Command::new("cp").args([real("start.sh"), real("Cargo.toml"), machine.path("my clone")]));
        succeeds(Command::new("cp").arg("-r").args([real("tools/deploy"), machine.path("my clone/tools")]));
        write(&machine.path("my clone/kernels-ptx/cards.txt"), fs::read(real("kernels-ptx/cards.txt")).unwrap());
        machine.pin_wheels(&sha256::of_bytes(&WHEEL));
        write_script(&machine.path("cargo"), CARGO);
        machine.mock("uname", &format!("case $1 in -sm) echo Linux {architecture} ;; *) echo {architecture} ;; esac"));
        let programs = "as bash c++ cat cc chmod cp curl cut dirname find grep ld mkdir mktemp mv readlink rm sed \
                        sha256sum sort tail unzip";
        for name in programs.split(' ') {
            let path = std::env::var_os("PATH").unwrap();
            let found = std::env::split_paths(&path).map(|dir| dir.join(name)).find(|program| program.is_file());
            machine.link(name, &found.unwrap_or_else(|| panic!("these tests need {name}")));
        }
        machine
    }

    fn with_cards(architecture: &str, cards: &str) -> Machine {
        let machine = Machine::new(architecture);
        machine.put_on_bus("0x10de", "0x030200");
        machine.mock("nvidia-smi", &format!("echo '{cards}'"));
        machine
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.home.path().join(relative)
    }

    fn link(&self, name: &str, program: &Path) {
        std::os::unix::fs::symlink(program, self.path("bin").join(name)).unwrap();
    }

    fn remove(&self, name: &str) {
        fs::remove_file(self.path("bin").join(name)).ok();
    }

    fn mock(&self, name: &str, body: &str) {
        self.remove(name);
        write_script(&self.path("bin").join(name), body);
    }

    fn put_on_bus(&self, vendor: &str, class: &str) {
        write(&self.path("pci/0000:01:00.0/vendor"), format!("{vendor}\n"));
        write(&self.path("pci/0000:01:00.0/class"), format!("{class}\n"));
    }

    fn pin_wheels(&self, sha256: &str) {
        let pins: String = wheel_names().iter().map(|name| format!("{sha256}  {name}\n")).collect();
        write(&self.path("my clone/tools/deploy/cuda-wheels.sha256"), pins);
    }

    fn start(&self) -> Command {
        let mut command = Command::new(self.path("my clone/start.sh"));
        command.env_clear().current_dir(&self.home).env("HOME", self.home.path()).env("PATH", self.path("bin"));
        command.env("HUNCH_TEST_PCI_DEVICES", self.path("pci")).env("RUSTUP_UPDATE_ROOT", self.downloads.url());
        command.env("PIP_INDEX_URL", format!("{}/simple/", self.downloads.url()));
        command
    }

    fn toolchains(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path(".cache/hunch/toolchain")).into_iter().flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    fn nvcc(&self) -> PathBuf {
        self.path(".cache/hunch/toolchain/cuda-13.0.88/nvidia/cu13/bin/nvcc")
    }
}

#[test]
fn a_fresh_machine_with_a_gpu_gets_both_compilers_once() {
    for (architecture, card, target) in [("x86_64", H100, "sm_90a"), ("aarch64", SPARK, "sm_121a")] {
        let machine = Machine::with_cards(architecture, card);
        let expected = format!("nvcc={} targets={target}\n<serve><--model><my model>\n", machine.nvcc().display());
        for _ in 0..2 {
            assert_eq!(succeeds(machine.start().args(["--model", "my model"])), expected);
            assert_eq!(machine.downloads.asked(&format!("_{architecture}.whl")).len(), 5);
            assert_eq!(machine.downloads.asked(&format!("/dist/{architecture}-unknown-linux-gnu/")).len(), 2);
            assert_eq!(machine.downloads.asked("").len(), 12);
        }
        assert_eq!(succeeds(&mut Command::new(machine.nvcc())), "mock nvcc\n");
        assert_eq!(machine.toolchains(), ["cuda-13.0.88", "rust-1.94.0"]);
    }
}

#[test]
fn each_kind_of_card_gets_its_kernels_and_an_old_one_a_warning() {
    let cards = [
        "12.0, 590.1, RTX 5090",
        T4,
        "8.6, 590.1, A10",
        "10.0, 590.1, B200",
        "10.3, 590.1, B300",
        "WARNING: infoROM is corrupted",
    ];
    let machine = Machine::with_cards("x86_64", &cards.join("\n"));
    assert_has(&succeeds(machine.start().env("NVCC", "mine")), &["nvcc=mine targets=sm_120f,sm_80,sm_100f\n"]);
    assert_has(&notes(machine.start().env("NVCC", "mine")), &["warning: hunch has no kernels for Tesla T4"]);
    assert!(machine.downloads.asked("nvidia").is_empty());
}

#[test]
fn an_ampere_or_ada_card_gets_its_kernels_with_no_warning() {
    for (capability, name, target) in [
        ("8.0", "NVIDIA A100-SXM4-40GB", "sm_80"),
        ("8.6", "NVIDIA GeForce RTX 3060", "sm_80"),
        ("8.9", "NVIDIA L4", "sm_89"),
    ] {
        let machine = Machine::with_cards("x86_64", &format!("{capability}, 580.65.06, {name}"));
        assert_has(&succeeds(machine.start().env("NVCC", "mine")), &[&format!("targets={target}\n")]);
        assert_eq!(notes(machine.start().env("NVCC", "mine")), format!("found {name}, driver 580.65.06\n"));
    }
}

#[test]
fn what_only_the_owner_can_mend_stops_the_script_before_any_download() {
    type Spoil = fn(&Machine);
    let cases: [(Spoil, &[&str]); 10] = [
        (
            |m| m.mock("nvidia-smi", "echo 9.0, 570.86.15, H100"),
            &["driver is 570.86.15", "580 or later", "--device cpu"],
        ),
        (
            |m| m.mock("nvidia-smi", &format!("echo {T4}")),
            &["Tesla T4 (compute capability 7.5)", "RTX 30", "--device cpu"],
        ),
        (|m| m.mock("nvidia-smi", "echo Driver/library version mismatch; exit 18"), &["version mismatch", "reboot"]),
        (|m| m.remove("nvidia-smi"), &["has an NVIDIA GPU, but no driver", "--gpus all", "--device cpu"]),
        (|m| m.remove("c++"), &["needs a C++17 compiler", "apt install g++"]),
        (|m| m.mock("c++", "echo __clang_major__ 16"), &["too new for CUDA 13.0", "CXX=g++-14"]),
        (|m| m.remove("cc"), &["no working C compiler", "apt install build-essential"]),
        (|m| m.remove("curl"), &["curl is not installed", "apt install curl"]),
        (|m| m.remove("unzip"), &["unzip is not installed"]),
        (|m| m.mock("uname", "echo Darwin arm64"), &["this is Darwin arm64"]),
    ];
    for (spoil, parts) in cases {
        let machine = Machine::with_cards("x86_64", H100);
        spoil(&machine);
        assert_has(&fails(&mut machine.start()), parts);
        assert!(machine.downloads.asked("").is_empty() && machine.toolchains().is_empty(), "{parts:?}");
    }
}

#[test]
fn the_cpu_build_is_for_machines_with_no_gpu_and_for_those_who_ask() {
    let machine = Machine::new("x86_64");
    machine.remove("c++");
    // A network card of NVIDIA's is no GPU.
    machine.put_on_bus("0x10de", "0x020000");
    assert_eq!(succeeds(&mut machine.start()), "nvcc=none targets=\n<serve>\n");
    assert_has(&fails(machine.start().args(["--device", "cuda:0"])), &["shows no NVIDIA GPU"]);
    machine.mock("nvidia-smi", "echo No devices were found; exit 6");
    assert_has(&notes(&mut machine.start()), &["No devices were found", "building for the CPU only"]);

    machine.put_on_bus("0x10de", "0x030000");
    fails(machine.start().env("HUNCH_DEVICE", "cpu").args(["--device", "auto"]));
    succeeds(machine.start().env("HUNCH_DEVICE", "cpu"));
    succeeds(machine.start().args(["--device", "cpu"]));
    succeeds(machine.start().arg("--device=cpu"));
    assert_eq!(machine.toolchains(), ["rust-1.94.0"]);
}

#[test]
fn the_users_own_rust_is_taken_if_it_is_new_enough() {
    for (dir, version, is_taken) in [
        ("bin", "1.94.0", true),
        ("bin", "1.100.0-nightly", true),
        (".cargo/bin", "1.95.0", true),
        ("bin", "1.93.1", false),
    ] {
        let machine = Machine::new("x86_64");
        write_script(&machine.path(dir).join("rustc"), &format!("echo 'rustc {version} (0 2026-01-01)'"));
        write_script(&machine.path(dir).join("cargo"), if is_taken { CARGO } else { "exit 1" });
        assert_has(&succeeds(&mut machine.start()), &["<serve>"]);
        assert_eq!(machine.downloads.asked("").is_empty(), is_taken, "{version}");
    }
}

#[test]
fn a_wheel_with_another_hash_or_a_failed_download_installs_nothing() {
    let machine = Machine::with_cards("x86_64", H100);
    let lost = format!("http://ann:secret@127.0.0.1:{}/lost", machine.downloads.port);
    let error = fails(machine.start().env("PIP_INDEX_URL", &lost));
    assert_has(&error, &["cannot download http://127.0.0.1", "/lost/nvidia-cuda-cccl/", "PIP_INDEX_URL"]);
    assert!(!error.contains("secret"));
    assert_has(&fails(machine.start().env("NVCC", "mine").env("RUSTUP_UPDATE_ROOT", &lost)), &["install Rust 1.94.0"]);

    machine.pin_wheels(&"0".repeat(64));
    assert_has(&fails(&mut machine.start()), &["nvidia_cuda_cccl-13.0.85", "and should have 0000"]);
    assert!(machine.toolchains().is_empty());
}

#[test]
fn pips_settings_name_the_index_and_python_can_stand_in_for_unzip() {
    let machine = Machine::with_cards("x86_64", H100);
    machine.remove("unzip");
    let python = succeeds(Command::new("python3").args(["-c", "import sys; print(sys.executable)"]));
    machine.link("python3", Path::new(python.trim()));
    write(
        &machine.path(".config/pip/pip.conf"),
        format!("[global]\r\nindex-url = {}/simple\r\n", machine.downloads.url()),
    );
    // Should the file go unread, the default index is asked through this proxy and so is never reached.
    succeeds(machine.start().env_remove("PIP_INDEX_URL").env("https_proxy", machine.downloads.url()));
    assert_eq!(succeeds(&mut Command::new(machine.nvcc())), "mock nvcc\n");
}

#[test]
fn two_installs_at_once_leave_one_whole_toolchain() {
    let machine = Machine::with_cards("x86_64", H100);
    let script = "set -eu; source 'my clone/tools/deploy/setup.sh'; ensure_cuda_compiler; ensure_rust; $NVCC; rustc";
    let install = |()| {
        let mut bash = Command::new(machine.path("bin/bash"));
        let start = machine.start();
        bash.env_clear().envs(start.get_envs().filter_map(|(name, value)| Some((name, value?))));
        bash.current_dir(&machine.home)
            .args(["-c", script])
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    for output in [(); 2].map(install).map(|child| child.wait_with_output().unwrap()) {
        assert_eq!(output.stdout, b"mock nvcc\nrustc 1.94.0\n", "{output:?}");
    }
    assert_eq!(machine.toolchains(), ["cuda-13.0.88", "rust-1.94.0"]);
}

#[test]
fn a_failed_build_stops_the_script_and_help_needs_none() {
    let machine = Machine::new("x86_64");
    assert_has(&succeeds(machine.start().arg("--help")), &["Usage: ./start.sh"]);
    assert!(machine.downloads.asked("").is_empty());
    write_script(&machine.path("cargo"), "echo 'no space left' >&2; exit 101");
    assert_has(&fails(&mut machine.start()), &["no space left", "the build failed"]);
}
