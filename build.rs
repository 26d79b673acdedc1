//! Compiles `kernels-ptx/*/*.cu` to PTX and cubin for every card, and lists the images for embedding.
//!
//! `NVCC` names the compiler, or is `none` for a CPU-only build; `HUNCH_CUDA_TARGETS` narrows the targets.
//! Builds that name the same `HUNCH_KERNELS_DIR`, one at a time, share the images in it.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs, thread};

const CARDS: &str = include_str!("kernels-ptx/cards.txt");
/// With `_GNU_SOURCE`, glibc 2.42 and later declare an `rsqrt` that clashes with CUDA's.
const FLAGS: [&str; 5] = ["-std=c++17", "-O3", "-fmad=false", "-U_GNU_SOURCE", "-D_DEFAULT_SOURCE"];
const KERNELS: &str = "kernels-ptx";

/// One source file, for one target.
struct Job {
    source: PathBuf,
    /// The file's stem, after its folder's name unless that is `portable`.
    name: String,
    target: String,
}

fn variable(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn find_nvcc() -> Option<PathBuf> {
    match variable("NVCC").as_deref() {
        Some("none") => None,
        Some(path) => Some(path.into()),
        None => search_for_nvcc(),
    }
}

fn search_for_nvcc() -> Option<PathBuf> {
    let on_path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let folders = on_path.iter().map(PathBuf::as_path).chain([Path::new("/usr/local/cuda/bin")]);
    let found = folders.map(|folder| folder.join("nvcc")).find(|nvcc| nvcc.is_file());
    if found.is_none() {
        println!("cargo::warning=no nvcc was found, so this build runs on the CPU only; set NVCC or use ./start.sh");
        // The next build looks again if one may have been installed. A missing folder would make every build do so.
        println!("cargo::rerun-if-env-changed=PATH");
        let places = on_path.iter().map(PathBuf::as_path).chain([Path::new("/usr/local")]);
        for folder in places.filter(|folder| folder.is_absolute() && folder.is_dir()) {
            println!("cargo::rerun-if-changed={}", folder.display());
        }
    }
    found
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

/// Each target of the table of cards, with its own folder of kernels.
fn targets() -> BTreeMap<&'static str, &'static str> {
    let rows = CARDS.lines().filter(|line| !line.starts_with('#'));
    rows.map(|row| row.split_whitespace().collect()).map(|words: Vec<_>| (words[1], words[2])).collect()
}

/// Hopper builds every folder, since it runs Blackwell's over twins.
fn is_built(folder: &str, own_folder: &str) -> bool {
    match folder {
        _ if own_folder == "sm90" => true,
        "portable" => true,
        "blackwell" => matches!(own_folder, "sm100" | "sm121"),
        _ => folder == own_folder,
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).expect("kernels-ptx is in the package");
    let mut paths: Vec<_> = entries.map(|entry| entry.expect("kernels-ptx can be listed").path()).collect();
    paths.sort();
    paths
}

fn jobs_for(target: &str) -> Vec<Job> {
    let targets = targets();
    let Some(own_folder) = targets.get(target) else {
        panic!("HUNCH_CUDA_TARGETS names {target:?}, which is not one of {:?}", targets.keys());
    };
    let stem = |path: &Path| path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let mut jobs = Vec::new();
    for folder in entries(KERNELS.as_ref()) {
        let architecture = stem(&folder);
        if !folder.is_dir() || !is_built(&architecture, own_folder) {
            continue;
        }
        for source in entries(&folder).into_iter().filter(|path| path.extension() == Some("cu".as_ref())) {
            let prefix = if architecture == "portable" { String::new() } else { format!("{architecture}_") };
            jobs.push(Job { name: prefix + &stem(&source), source, target: target.into() });
        }
    }
    jobs
}

/// Adds a file and every header of ours that it includes, at any depth. Includes name paths from `kernels-ptx`.
fn gather(file: PathBuf, texts: &mut BTreeMap<PathBuf, String>) {
    if texts.contains_key(&file) || !file.is_file() {
        return;
    }
    let text = fs::read_to_string(&file).expect("a kernel's source can be read");
    texts.insert(file, text.clone());
    for header in text.lines().filter_map(|line| line.strip_prefix("#include ")) {
        gather(Path::new(KERNELS).join(header.trim_matches(['<', '>', '"'])), texts);
    }
}

/// Does nothing if `out` has the images of these very sources. `hasher` has the compiler and its flags.
fn compile(nvcc: &Path, host_compiler: &Path, job: &Job, out: &Path, mut hasher: DefaultHasher) {
    let Job { source, name, target } = job;
    let [stamp, ptx, cubin] = ["stamp", "ptx", "cubin"].map(|kind| out.join(format!("{name}.{target}.{kind}")));
    let mut texts = BTreeMap::new();
    gather(source.clone(), &mut texts);
    texts.hash(&mut hasher);
    if fs::read(&stamp).is_ok_and(|stamp| stamp == hasher.finish().to_le_bytes()) {
        return;
    }
    let _ = fs::remove_file(&stamp);
    let nvcc = || {
        let mut command = Command::new(nvcc);
        command.arg("-ccbin").arg(host_compiler).args(FLAGS).arg(format!("-arch={target}"));
        command
    };
    run(nvcc().args(["-I", KERNELS, "--ptx"]).arg(source).arg("-o").arg(&ptx));
    let said = run(nvcc().arg("--cubin").arg(&ptx).arg("-o").arg(&cubin));
    // The assembler only remarks on it when it drops a register hand-over or serializes the MMAs.
    said.lines().for_each(|line| println!("cargo::warning={name} for {target}: {line}"));
    fs::write(stamp, hasher.finish().to_le_bytes()).expect("the images' folder is writable");
}

fn compile_all(nvcc: &Path, images: &Path) -> Vec<Job> {
    let mut hasher = DefaultHasher::new();
    (check_release(nvcc), FLAGS, variable("NVCC_PREPEND_FLAGS"), variable("NVCC_APPEND_FLAGS")).hash(&mut hasher);
    fs::create_dir_all(images).expect("HUNCH_KERNELS_DIR can be made");
    let mut jobs: Vec<_> = match variable("HUNCH_CUDA_TARGETS") {
        Some(named) => named.split(',').flat_map(jobs_for).collect(),
        None => targets().into_keys().flat_map(jobs_for).collect(),
    };
    // The GEMMs take longest, so they start first.
    jobs.sort_by_key(|job| !job.name.contains("gemm"));

    // nvcc only preprocesses with it, so the build machine's own compiler serves a cross-build too.
    let host = env::var("HOST").expect("cargo sets HOST");
    let host_compiler = cc::Build::new().cpp(true).target(&host).cargo_metadata(false).get_compiler();
    let queue = Mutex::new(jobs.iter());
    let next = || queue.lock().expect("taking a job cannot panic").next();
    thread::scope(|scope| {
        for _ in 0..env::var("NUM_JOBS").ok().and_then(|jobs| jobs.parse().ok()).unwrap_or(1) {
            scope.spawn(|| {
                while let Some(job) = next() {
                    compile(nvcc, host_compiler.path(), job, images, hasher.clone());
                }
            });
        }
    });
    jobs
}

fn main() {
    // This is hunch-runtime's build script, whose folder is two below the root.
    env::set_current_dir("../..").expect("the package is in its repository");
    println!("cargo::rerun-if-changed=../../{KERNELS}");
    if env::var_os("CARGO_FEATURE_CUDA").is_none() {
        return;
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let images =
        variable("HUNCH_KERNELS_DIR").map_or(out.clone(), |dir| std::path::absolute(dir).expect("it is a path"));
    let jobs = find_nvcc().map_or(Vec::new(), |nvcc| compile_all(&nvcc, &images));

    let entry = |Job { name, target, .. }: &Job| {
        let bytes = |kind: &str| format!("include_bytes!({:?})", images.join(format!("{name}.{target}.{kind}")));
        format!("Image {{ target: {target:?}, file: {name:?}, cubin: {}, ptx: {} }},\n", bytes("cubin"), bytes("ptx"))
    };
    let list = format!("&[\n{}]\n", jobs.iter().map(entry).collect::<String>());
    fs::write(out.join("images.rs"), list).expect("OUT_DIR is writable");
}
