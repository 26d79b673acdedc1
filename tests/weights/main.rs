//! Downloads, caches, verification and the start script, against servers of our own on loopback.

mod caches;
mod catalogue;
#[path = "../common/mod.rs"]
mod common;
mod defaults;
mod downloads;
mod http;
mod hub;
mod setup;
mod start;
mod verification;

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// The standard error of a command that must succeed.
#[track_caller]
fn notes(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{command:?} failed:\n{stderr}");
    stderr
}

#[track_caller]
fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "waited a minute in vain");
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn write(path: &Path, content: impl AsRef<[u8]>) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

/// Another process writes it: a child of another test could inherit our open file, which would then be too busy to run.
fn write_script(path: &Path, body: &str) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let script = r#"printf '#!/bin/sh\n%s\n' "$1" >"$2" && chmod +x "$2""#;
    common::succeeds(Command::new("sh").args(["-c", script, "-", body]).arg(path));
}

/// A process that ends with the test, however that ends.
struct Running(std::process::Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
