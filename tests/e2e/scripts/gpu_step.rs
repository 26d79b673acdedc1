//! `tests/run.sh gpu`, with programs that only note how they were called.

use crate::common::{assert_has, fails, isolated, succeeds, write_script};
use std::fs;
use std::path::Path;
use std::process::Command;

/// The programs fail when their arguments hold `failing`.
fn step(dir: &Path, capability: &str, failing: &str) -> Command {
    let program = format!("echo \"${{0##*/}} $*\" >>{}/calls; case $* in *{failing}*) exit 1; esac", dir.display());
    for name in ["hunch", "python3", "compute-sanitizer"] {
        write_script(&dir.join("bin").join(name), &program);
    }
    write_script(&dir.join("bin/nvidia-smi"), &format!("echo {capability}"));
    let mut command = isolated(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/run.sh")));
    command.arg("gpu").env_remove("CI").env_remove("PYTHON").env_remove("XDG_CACHE_HOME").env("HOME", dir.join("home"));
    command.env("PATH", format!("{}/bin:/usr/bin:/bin", dir.display())).env("HUNCH_BIN", dir.join("bin/hunch"));
    command
}

#[test]
fn given_a_binary_it_runs_every_check_and_installs_nothing() {
    let dir = tempfile::tempdir().unwrap();
    assert_has(&succeeds(&mut step(dir.path(), "9.0", "nothing")), &["planted is skipped", "== gpu passed"]);
    let calls = fs::read_to_string(dir.path().join("calls")).unwrap();
    assert_has(&calls, &["hunch selftest --device cuda\n", "--kernels portable", "sm121-twin", "sm100-twin"]);
    assert_has(&calls, &["compute-sanitizer --error-exitcode 1", "gpu_agreement.py", "layer_error.py"]);
    assert!(!dir.path().join("home").exists());
    assert_has(&fails(step(dir.path(), "9.0", "nothing").env("CI", "true")), &["CI skips nothing"]);
}

#[test]
fn a_check_that_fails_is_named_and_the_twins_are_for_hopper() {
    let dir = tempfile::tempdir().unwrap();
    assert_has(&fails(&mut step(dir.path(), "9.0", "twin")), &["failed on the card: sm121_twin sm100_twin."]);
    assert_has(&fails(&mut step(dir.path(), "9.0", "synth")), &["failed on the card: layers."]);
    assert_has(&succeeds(&mut step(dir.path(), "12.1", "twin")), &["sm121_twin does not apply"]);
}
