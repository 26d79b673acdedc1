//! What the end-to-end tests share: the binary, a tiny model, the reference data and stand-in servers.

pub mod http;
pub mod hub;
pub mod impostor;
#[path = "../../common/mock.rs"]
pub mod mock;
#[path = "../../common/reference.rs"]
mod reference;
pub mod server;

pub use reference::{reference_data, skip};

use std::path::Path;
use std::process::{Command, Output};
use std::time::{Duration, Instant};

/// The binary under test, offline, on the CPU and deaf to the developer's own `HUNCH_*` and `HF_*` settings.
pub fn hunch() -> Command {
    isolated(Command::new(env!("CARGO_BIN_EXE_hunch")))
}

/// The same settings for a script that runs the binary.
pub fn isolated(mut command: Command) -> Command {
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.starts_with("HUNCH_") || upper.starts_with("HF_") || upper.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    // A server on a fixed port would keep its documents in the developer's own state folder.
    command.env("XDG_STATE_HOME", concat!(env!("CARGO_TARGET_TMPDIR"), "/state"));
    command.env("HUNCH_DEVICE", "cpu").env("HF_HUB_OFFLINE", "1");
    command
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn succeeds(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?} failed with {status}:\n{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

/// Runs a command that must end in an error, not a panic, and returns its standard error.
#[track_caller]
pub fn fails(command: &mut Command) -> String {
    let Output { status, stderr, .. } = command.output().unwrap();
    let stderr = String::from_utf8(stderr).unwrap();
    assert!(matches!(status.code(), Some(1 | 2)), "{command:?} ended with {status}:\n{stderr}");
    stderr
}

/// A folder that holds a tiny random checkpoint in the format of the catalogue's model `like`.
pub fn tiny_model(like: &str) -> tempfile::TempDir {
    let dir = tempfile::Builder::new().prefix("tiny-").tempdir().unwrap();
    succeeds(hunch().args(["synth", "--tiny", "--like", like, "--out"]).arg(dir.path()));
    dir
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// The standard error of a command that must succeed.
#[track_caller]
pub fn notes(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{command:?} failed:\n{stderr}");
    stderr
}

#[track_caller]
pub fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "waited a minute in vain");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn write(path: &Path, content: impl AsRef<[u8]>) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

/// Another process writes it: a child of another test could inherit our open file, which would then be too busy to run.
pub fn write_script(path: &Path, body: &str) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let script = r#"printf '#!/bin/sh\n%s\n' "$1" >"$2" && chmod +x "$2""#;
    succeeds(Command::new("sh").args(["-c", script, "-", body]).arg(path));
}

/// A process that ends with the test, however that ends.
pub struct Running(pub std::process::Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
