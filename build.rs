//! Compiles `kernels-ptx/*.cu` to PTX and cubin for every card, and lists the images for embedding.
//!
//! `NVCC` names the compiler, or is `none` for a CPU-only build; `HUNCH_CUDA_TARGETS` narrows the targets.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs, thread};

const TARGETS: [&str; 4] = ["sm_90a", "sm_100f", "sm_120f", "sm_121a"];

fn variable(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn find_nvcc() -> Option<PathBuf> {
    match variable("NVCC").as_deref() {
        Some("none") => None,
        Some(path) => Some(path.into()),
        None => {
            let path = env::var_os("PATH").unwrap_or_default();
            let folders = env::split_paths(&path).chain(["/usr/local/cuda/bin".into()]);
            let found = folders.map(|folder| folder.join("nvcc")).find(|nvcc| nvcc.is_file());
            if found.is_none() {
                println!(
                    "cargo::warning=no nvcc was found, so this build runs on the CPU only; set NVCC or use ./start.sh"
                );
            }
            found
        }
    }
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?} failed:\n{said}");
    said
}

fn check_release(nvcc: &Path) {
    let banner = run(Command::new(nvcc).arg("--version"));
    let major = banner.split_once("release ").and_then(|(_, rest)| rest.split('.').next()?.parse::<u32>().ok());
    assert!(
        major >= Some(13),
        "{} is older than CUDA 13.0. Use ./start.sh, which gets a compiler, or set NVCC to one, or to `none` for a \
         CPU-only build.\n{banner}",
        nvcc.display()
    );
}

/// A file named for an architecture is built for that one alone.
fn serves(file: &str, target: &str) -> bool {
    !file.starts_with("sm90_") || target == "sm_90a"
}

fn compile(nvcc: &Path, host_compiler: &Path, file: &str, target: &str, out: &Path) {
    let (ptx, cubin) = (out.join(format!("{file}.{target}.ptx")), out.join(format!("{file}.{target}.cubin")));
    let nvcc = || {
        let mut command = Command::new(nvcc);
        command.arg("-ccbin").arg(host_compiler).args(["-std=c++17", "-O3", "-fmad=false", &format!("-arch={target}")]);
        command
    };
    run(nvcc().args(["-Ikernels-ptx", "--ptx", &format!("kernels-ptx/{file}.cu"), "-o"]).arg(&ptx));
    let said = run(nvcc().arg("--cubin").arg(&ptx).arg("-o").arg(&cubin));
    // The assembler only remarks on it when it drops a register hand-over or serializes the MMAs.
    said.lines().for_each(|line| println!("cargo::warning={file}.cu for {target}: {line}"));
}

fn main() {
    println!("cargo::rerun-if-changed=kernels-ptx");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let mut jobs = Vec::new();
    if let Some(nvcc) = find_nvcc() {
        check_release(&nvcc);
        let wanted = variable("HUNCH_CUDA_TARGETS").unwrap_or_else(|| TARGETS.join(","));
        for target in wanted.split(',') {
            assert!(TARGETS.contains(&target), "HUNCH_CUDA_TARGETS names {target:?}, which is not one of {TARGETS:?}");
            for entry in fs::read_dir("kernels-ptx").expect("kernels-ptx is in the package") {
                let name = entry.expect("kernels-ptx can be listed").file_name().to_string_lossy().into_owned();
                let file = name.strip_suffix(".cu").filter(|file| serves(file, target));
                jobs.extend(file.map(|file| (file.to_owned(), target.to_owned())));
            }
        }
        jobs.sort();

        // nvcc only preprocesses with it, so the build machine's own compiler serves a cross-build too.
        let host = env::var("HOST").expect("cargo sets HOST");
        let host_compiler = cc::Build::new().cpp(true).target(&host).cargo_metadata(false).get_compiler();
        let queue = Mutex::new(jobs.iter());
        let next = || queue.lock().expect("taking a job cannot panic").next();
        thread::scope(|scope| {
            for _ in 0..env::var("NUM_JOBS").ok().and_then(|jobs| jobs.parse().ok()).unwrap_or(1) {
                scope.spawn(|| {
                    while let Some((file, target)) = next() {
                        compile(&nvcc, host_compiler.path(), file, target, &out);
                    }
                });
            }
        });
    }

    let entry = |(file, target): &(String, String)| {
        let bytes = |kind: &str| format!("include_bytes!({:?})", out.join(format!("{file}.{target}.{kind}")));
        format!("Image {{ target: {target:?}, file: {file:?}, cubin: {}, ptx: {} }},\n", bytes("cubin"), bytes("ptx"))
    };
    let list = format!("&[\n{}]\n", jobs.iter().map(entry).collect::<String>());
    fs::write(out.join("images.rs"), list).expect("OUT_DIR is writable");
}
