//! What the end-to-end tests share: the binary, a tiny model and the reference data.
#![allow(dead_code, reason = "each test binary uses its own part")]

pub mod mock;
mod reference;
pub mod server;

#[allow(unused_imports, reason = "each test binary uses its own part")]
pub use reference::{reference_data, skip};

use std::process::{Command, Output};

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
