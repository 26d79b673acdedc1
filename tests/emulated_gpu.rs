//! The CUDA back end behind the stand-in driver of tests/emulator, which runs the kernels' sources on the CPU.

mod common;

use common::{fails, hunch, succeeds, tiny_model};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

// Name, capability, SMs, integrated, the bytes that the driver calls free, CUDA version.
// Three SMs make persistent blocks take several tiles each.
const H100: &str = "NVIDIA H100,9,0,3,0,8000000000,13000";
const FULL_H100: &str = "NVIDIA H100,9,0,132,0,1000000,13000";
const SPARK_WITH_A_FULL_PAGE_CACHE: &str = "NVIDIA GB10,12,1,48,1,1000000,13000";

const REQUEST: &str = r#"{"state": "The parcel came late.", "questions": {
    "late": {"type": "noul", "instructions": "Was it late?"},
    "team": {"type": "choice", "instructions": "Who replies?", "criteria": {"shipping": null, "billing": null}}}}"#;

static DRIVER: LazyLock<PathBuf> = LazyLock::new(|| {
    let out = Path::new(env!("CARGO_TARGET_TMPDIR")).join("emulator");
    std::fs::create_dir_all(&out).unwrap();
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/emulator");
    succeeds(Command::new("make").args(["-s", "-j2", "-C"]).arg(sources).arg(format!("OUT={}", out.display())));
    out
});

fn on(card: &str) -> Command {
    let mut command = hunch();
    command.env_remove("HUNCH_DEVICE").env("LD_LIBRARY_PATH", &*DRIVER).env("EMULATED_CARD", card);
    command
}

/// Without the target's kernels the test is skipped, which in CI is a failure.
fn is_built_for(target: &str) -> bool {
    let built = succeeds(hunch().arg("kernels")).contains(target);
    if !built {
        common::skip(&format!("this build has no kernels for {target}"));
    }
    built
}

/// The command, made to ask a tiny d3-ultra one request; and the folder to keep until it has run.
fn asking(mut command: Command) -> (Command, tempfile::TempDir) {
    let model = tiny_model("d3-ultra-nvfp4");
    std::fs::write(model.path().join("request"), REQUEST).unwrap();
    command.args(["ask", "--max-context", "1024", "--model"]).arg(model.path()).arg(model.path().join("request"));
    (command, model)
}

#[test]
fn every_kernel_matches_its_reference() {
    if is_built_for("sm_90a") {
        let report = succeeds(on(H100).args(["selftest", "--quick"]));
        assert!(
            report.contains("FP8, w4a8") && report.contains("FP8, exact") && !report.contains("FAILED"),
            "{report}"
        );
    }
}

#[test]
fn the_selftest_names_a_broken_kernel() {
    if is_built_for("sm_90a") {
        let mut command = on(H100);
        let output = command.env("EMULATED_FAULT", "attend").args(["selftest", "--quick", "--kernels", "portable"]);
        let output = output.output().unwrap();
        let report = String::from_utf8(output.stdout).unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(report.contains("FAILED Attend") && report.contains("ok     Delta"), "{report}");
    }
}

#[test]
fn a_spark_is_budgeted_by_available_memory_and_answers_as_the_cpu_does() {
    if is_built_for("sm_121a") {
        let probabilities = |command: Command| {
            let (mut command, _model) = asking(command);
            let response: Value = serde_json::from_str(&succeeds(&mut command)).unwrap();
            let answers = &response["answers"];
            [&answers["late"]["noul"], &answers["team"]["probabilities"]["shipping"]].map(|p| p.as_f64().unwrap())
        };
        let (gpu, cpu) = (probabilities(on(SPARK_WITH_A_FULL_PAGE_CACHE)), probabilities(hunch()));
        // The GPU rounds to BF16 between operations, so equal answers would mean that it was not used.
        assert!(gpu != cpu && gpu.iter().zip(cpu).all(|(gpu, cpu)| (gpu - cpu).abs() < 0.02), "{gpu:?}, {cpu:?}");
    }
}

#[test]
fn a_card_that_cannot_serve_stops_the_start_with_the_remedy() {
    if !is_built_for("sm_90a") {
        return;
    }
    for (card, flags, said) in [
        (FULL_H100, &[][..], "0.0 GiB is available"),
        ("NVIDIA A100,8,0,108,0,8000000000,13000", &[], "NVIDIA A100 has compute capability 8.0"),
        ("NVIDIA H100,9,0,132,0,8000000000,12080", &[], "Install driver 580"),
        (H100, &["--precision", "w4a4"], "no w4a4 kernels for NVIDIA H100"),
        (H100, &["--kernels", "portable", "--precision", "w4a8"], "only --precision exact"),
        (H100, &["--device", "cuda:1"], "cards found is 1"),
    ] {
        let (mut command, _model) = asking(on(card));
        let error = fails(command.args(flags));
        assert!(error.contains(said), "{error}");
    }
    let llama = tiny_model("smollm2-135m-instruct");
    let error = fails(on(H100).args(["serve", "--port", "0", "--model"]).arg(llama.path()));
    assert!(error.contains("Llama runs on the CPU only") && error.contains("--device cpu"), "{error}");
}

#[test]
fn a_gpu_is_used_or_the_build_says_why_not() {
    let (mut command, _model) = asking(on(H100));
    let output = command.output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    let has_kernels = !succeeds(hunch().arg("kernels")).contains("no GPU kernels");
    let wanted = if has_kernels { "on NVIDIA H100" } else { "warning: NVIDIA H100 is left unused" };
    assert!(output.status.success() && said.contains(wanted), "{said}");
}
