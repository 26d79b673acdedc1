//! Compiles `kernels-ptx/*.cu` to PTX and cubin for every card, and lists the images for embedding.
//!
//! `NVCC` names the compiler, or is `none` for a CPU-only build; `HUNCH_CUDA_TARGETS` narrows the targets.
//! Builds that name the same `HUNCH_KERNELS_DIR`, one at a time, share the images in it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs, thread};

const TARGETS: [&str; 4] = ["sm_90a", "sm_100f", "sm_120f", "sm_121a"];
const FLAGS: [&str; 3] = ["-std=c++17", "-O3", "-fmad=false"];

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

/// Returns its banner.
fn check_release(nvcc: &Path) -> String {
    let banner = run(Command::new(nvcc).arg("--version"));
    let major = banner.split_once("release ").and_then(|(_, rest)| rest.split('.').next()?.parse::<u32>().ok());
    assert!(
        major >= Some(13),
        "{} is older than CUDA 13.0. Use ./start.sh, which gets a compiler, or set NVCC to one, or to `none` for a \
         CPU-only build.\n{banner}",
        nvcc.display()
    );
    banner
}

/// A file named for an architecture is built for that one, and for Hopper, which runs Blackwell's over twins.
fn serves(file: &str, target: &str) -> bool {
    match file.split('_').next() {
        _ if target == "sm_90a" => true,
        Some("sm90") => false,
        Some("sm100") => target == "sm_100f",
        Some("sm121") => target.starts_with("sm_12"),
        _ => true,
    }
}

/// Of everything that any kernel is compiled with: the compiler, its flags and the headers.
fn fingerprint(banner: &str) -> DefaultHasher {
    let mut hasher = DefaultHasher::new();
    (banner, FLAGS, variable("NVCC_PREPEND_FLAGS"), variable("NVCC_APPEND_FLAGS")).hash(&mut hasher);
    for header in [sources("kernels-ptx"), sources("kernels-ptx/atoms")].concat() {
        if header.extension().is_some_and(|kind| kind != "cu") {
            fs::read(header).expect("a header can be read").hash(&mut hasher);
        }
    }
    hasher
}

fn sources(folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).expect("kernels-ptx is in the package");
    let mut paths: Vec<_> = entries.map(|entry| entry.expect("kernels-ptx can be listed").path()).collect();
    paths.sort();
    paths
}

/// Does nothing if `out` has the images of these very sources.
fn compile(nvcc: &Path, host_compiler: &Path, file: &str, target: &str, out: &Path, mut hasher: DefaultHasher) {
    let (source, stamp) = (format!("kernels-ptx/{file}.cu"), out.join(format!("{file}.{target}.stamp")));
    fs::read(&source).expect("a kernel can be read").hash(&mut hasher);
    if fs::read(&stamp).is_ok_and(|stamp| stamp == hasher.finish().to_le_bytes()) {
        return;
    }
    let _ = fs::remove_file(&stamp);
    let (ptx, cubin) = (out.join(format!("{file}.{target}.ptx")), out.join(format!("{file}.{target}.cubin")));
    let nvcc = || {
        let mut command = Command::new(nvcc);
        command.arg("-ccbin").arg(host_compiler).args(FLAGS).arg(format!("-arch={target}"));
        command
    };
    run(nvcc().args(["-Ikernels-ptx", "--ptx", &source, "-o"]).arg(&ptx));
    let said = run(nvcc().arg("--cubin").arg(&ptx).arg("-o").arg(&cubin));
    // The assembler only remarks on it when it drops a register hand-over or serializes the MMAs.
    said.lines().for_each(|line| println!("cargo::warning={file}.cu for {target}: {line}"));
    fs::write(stamp, hasher.finish().to_le_bytes()).expect("the images' folder is writable");
}

fn main() {
    println!("cargo::rerun-if-changed=kernels-ptx");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let images =
        variable("HUNCH_KERNELS_DIR").map_or(out.clone(), |dir| std::path::absolute(dir).expect("it is a path"));
    let mut jobs = Vec::new();
    if let Some(nvcc) = find_nvcc() {
        let fingerprint = fingerprint(&check_release(&nvcc));
        fs::create_dir_all(&images).expect("HUNCH_KERNELS_DIR can be made");
        let wanted = variable("HUNCH_CUDA_TARGETS").unwrap_or_else(|| TARGETS.join(","));
        for target in wanted.split(',') {
            assert!(TARGETS.contains(&target), "HUNCH_CUDA_TARGETS names {target:?}, which is not one of {TARGETS:?}");
            for path in sources("kernels-ptx") {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                let file = name.strip_suffix(".cu").filter(|file| serves(file, target));
                jobs.extend(file.map(|file| (file.to_owned(), target.to_owned())));
            }
        }
        // The GEMMs take longest, so they start first.
        jobs.sort_by_key(|(file, _)| !file.contains("gemm"));

        // nvcc only preprocesses with it, so the build machine's own compiler serves a cross-build too.
        let host = env::var("HOST").expect("cargo sets HOST");
        let host_compiler = cc::Build::new().cpp(true).target(&host).cargo_metadata(false).get_compiler();
        let queue = Mutex::new(jobs.iter());
        let next = || queue.lock().expect("taking a job cannot panic").next();
        thread::scope(|scope| {
            for _ in 0..env::var("NUM_JOBS").ok().and_then(|jobs| jobs.parse().ok()).unwrap_or(1) {
                scope.spawn(|| {
                    while let Some((file, target)) = next() {
                        compile(&nvcc, host_compiler.path(), file, target, &images, fingerprint.clone());
                    }
                });
            }
        });
    }

    let entry = |(file, target): &(String, String)| {
        let bytes = |kind: &str| format!("include_bytes!({:?})", images.join(format!("{file}.{target}.{kind}")));
        format!("Image {{ target: {target:?}, file: {file:?}, cubin: {}, ptx: {} }},\n", bytes("cubin"), bytes("ptx"))
    };
    let list = format!("&[\n{}]\n", jobs.iter().map(entry).collect::<String>());
    fs::write(out.join("images.rs"), list).expect("OUT_DIR is writable");
}
