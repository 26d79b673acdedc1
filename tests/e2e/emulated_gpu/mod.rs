//! The CUDA back end behind the stand-in driver of tests/emulator, which runs the kernels' sources on the CPU.

mod ampere_and_ada;
mod bench;
mod library;

use crate::common::impostor::{self, impostor, poison};
use crate::common::server::Served;
use crate::common::{fails, hunch, succeeds, tiny_model};
use serde_json::Value;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

// Name, capability, SMs, integrated, the bytes that the driver calls free, CUDA version.
// Three SMs make persistent blocks take several tiles each.
const H100: &str = "NVIDIA H100,9,0,3,0,8000000000,13000";
const FULL_H100: &str = "NVIDIA H100,9,0,132,0,1000000,13000";
const SPARK_WITH_A_FULL_PAGE_CACHE: &str = "NVIDIA GB10,12,1,48,1,1000000,13000";
const ADA: &str = "NVIDIA RTX 4080,8,9,3,0,8000000000,13000";
const AMPERE: &str = "NVIDIA A10,8,6,3,0,8000000000,13000";
const B200: &str = "NVIDIA B200,10,0,3,0,8000000000,13000";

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

/// The CPU in FP32, which is not its default on every processor.
fn reference() -> Command {
    let mut command = hunch();
    command.env("HUNCH_PRECISION", "exact");
    command
}

/// Without the target's kernels the test is skipped, which in CI is a failure.
fn is_built_for(target: &str) -> bool {
    let built = succeeds(hunch().arg("kernels")).contains(target);
    if !built {
        crate::common::skip(&format!("this build has no kernels for {target}"));
    }
    built
}

/// A tiny model with a request, and a cache, in one folder.
struct Asked(tempfile::TempDir);

impl Asked {
    fn new(like: &str) -> Self {
        let model = tiny_model(like);
        std::fs::write(model.path().join("request"), REQUEST).unwrap();
        Self(model)
    }

    fn by(&self, mut command: Command, flags: &[&str]) -> Command {
        let dir = self.0.path();
        // The emulator takes seconds to clear the default pool and to check a tower. A flag outranks these.
        command.env("HUNCH_PACK_MEMORY", "64MiB").env("HUNCH_IMAGES", "off");
        command.args(["ask", "--max-context", "1024", "--model"]).arg(dir).arg("--cache-dir").arg(dir.join("cache"));
        command.args(flags).arg(dir.join("request"));
        command
    }

    /// Two probabilities, and what was said on standard error. A busy machine must not look like a hang.
    fn answer(&self, mut command: Command, flags: &[&str]) -> ([f64; 2], String) {
        command.env("HUNCH_KERNEL_CHECK_SECONDS", "600");
        let output = self.by(command, flags).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{said}");
        let answers = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["answers"];
        ([&answers["late"]["noul"], &answers["team"]["probabilities"]["shipping"]].map(|p| p.as_f64().unwrap()), said)
    }
}

fn selftest_passes(card: &str, target: &str, flags: &[&str], paths: &[&str]) {
    if is_built_for(target) {
        let report = succeeds(on(card).args(["selftest", "--quick"]).args(flags));
        assert!(paths.iter().all(|path| report.contains(path)) && !report.contains("FAILED"), "{report}");
    }
}

#[test]
fn hoppers_kernels_match_their_references() {
    selftest_passes(
        H100,
        "sm_90a",
        &[],
        &[
            "FP8: w4a8, sm_90a-wgmma",
            "FP8: exact, sm_90a-wgmma",
            "BF16: exact, sm_90a-wgmma",
            "ok     Experts",
            "INT8 keys",
        ],
    );
}

#[test]
fn a_sparks_kernels_match_their_references() {
    let paths = ["w4a4, sm_121a-block-scaled", "w4a8, sm_121a-block-scaled", "BF16: exact, sm_121a-block-scaled"];
    selftest_passes(SPARK_WITH_A_FULL_PAGE_CACHE, "sm_121a", &[], &paths);
}

#[test]
fn hopper_stands_in_for_an_a100_in_the_start_up_check_too() {
    if is_built_for("sm_80") {
        let (_, said) = Asked::new("d3-lite").answer(on(H100), &["--kernels", "sm80-ptx"]);
        assert!(said.contains("on NVIDIA H100 as an A100") && !said.contains("FAILED"), "{said}");
    }
}

#[test]
fn the_twins_match_the_layout_tables() {
    if let Some(tables) = crate::common::reference_data("blackwell") {
        let report = succeeds(Command::new(DRIVER.join("tables")).arg(tables));
        assert!(report.contains("mma_m16n8k64_nvfp4: 128 checks") && report.contains("tcgen05 mxf4nvf4"), "{report}");
    }
}

/// Two terms use every part of the kernel that one does, and the BF16 model is checked at any precision.
#[test]
fn a_b200s_kernels_match_their_references() {
    let paths = ["FP8: w4a8, sm_90a-sm100-twin", "BF16: exact, sm_90a-sm100-twin"];
    selftest_passes(H100, "sm_90a", &["--kernels", "sm100-twin", "--precision", "w4a8"], &paths);
}

#[test]
fn a_spark_is_budgeted_by_available_memory_and_reads_mapped_weights_in_place_until_they_change() {
    if !is_built_for("sm_121a") {
        return;
    }
    let asked = Asked::new("d3-ultra-nvfp4");
    let dir = asked.0.path();
    let (copied, _) = asked.answer(on(SPARK_WITH_A_FULL_PAGE_CACHE), &["--weights", "device", "--requantize", "nvfp4"]);

    let mut command = on(SPARK_WITH_A_FULL_PAGE_CACHE);
    command.args(["serve", "--port", "0", "--weights", "mapped", "--requantize", "nvfp4", "--max-context", "1024"]);
    command.args(["--kernel-check-seconds", "600", "--pack-memory", "64MiB", "--images", "off", "--model"]).arg(dir);
    let mut served = Served::listening(command.arg("--cache-dir").arg(dir.join("cache")));
    served.wait_until_ready();
    assert_eq!(served.get("/v1/info").json["kernels"], "sm_121a-block-scaled");
    let answers = &served.post(&[], REQUEST.as_bytes()).json["answers"];
    let mapped = [&answers["late"]["noul"], &answers["team"]["probabilities"]["shipping"]];
    assert_eq!(mapped.map(|p| p.as_f64().unwrap()), copied);

    let folder = dir.join("cache/tiles").join(dir.file_name().unwrap());
    let files = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let tiles: Vec<_> = files.filter(|path| path.extension().is_none_or(|kind| kind != "lock")).collect();
    assert_eq!(tiles.len(), 1);
    std::fs::File::options().write(true).open(&tiles[0]).unwrap().write_all(&[0; 64]).unwrap();
    let failed = served.post(&[], REQUEST.as_bytes());
    assert!(failed.status == 500 && failed.text.contains(".tiles was changed while in use"), "{}", failed.text);
    assert_eq!(served.exit_code(), Some(1));
}

/// The card fails any allocation that the budget does not cover, and the arena is large enough that the card is opened
/// beside the check.
#[test]
fn the_least_budget_that_a_refusal_names_serves_the_requantized_model_of_the_cpu_until_the_card_fails() {
    if !is_built_for("sm_89") {
        return;
    }
    let model = tiny_model("d3-ultra-nvfp4");
    let serve = |card: &str, budget: &str| {
        let mut command = on(card);
        command.args(["serve", "--port", "0", "--requantize", "nvfp4", "--max-context", "150000"]);
        command.args(["--kernel-check-seconds", "600", "--memory-budget", budget, "--model"]).arg(model.path());
        command
    };
    let refusal = fails(&mut serve(ADA, "720MiB"));
    let least =
        refusal.split_once("  --memory-budget ").and_then(|(_, rest)| rest.split_once("MiB")).expect(&refusal).0;
    let least_bytes = least.parse::<u64>().unwrap() << 20;
    let card = format!("NVIDIA RTX 4080,8,9,3,0,{},13000", least_bytes - (300 << 20));
    let failure = model.path().join("failure");
    let mut served = Served::listening(serve(&card, &format!("{least}MiB")).env("EMULATED_FAILURE", &failure));
    served.wait_until_ready();

    let info = served.get("/v1/info").json;
    let bytes = |name: &str| info["memory"][format!("{name}_bytes")].as_u64().unwrap();
    assert_eq!(
        [bytes("budget"), bytes("total"), bytes("weight") + bytes("arena") + bytes("context")],
        [least_bytes; 3]
    );
    assert!(info["kernels"] == "sm_89-portable" && info["precision"] == "exact", "{info}");
    assert!(info["requantize"] == "nvfp4" && info["memory"]["panel_rows"].as_u64() < Some(4608), "{info}");

    let logits = |served: &Served| {
        let answers = &served.post(&[], REQUEST.as_bytes()).json["answers"];
        let chances = [&answers["late"]["noul"], &answers["team"]["probabilities"]["shipping"]];
        chances.map(|p| p.as_f64().unwrap()).map(|p| (p / (1.0 - p)).ln())
    };
    let gpu = logits(&served);
    let [same, stored] =
        [&["--precision", "exact", "--requantize", "nvfp4"][..], &["--precision", "exact"]].map(|flags| {
            logits(&Served::start(model.path(), flags)).iter().zip(gpu).map(|(cpu, gpu)| (cpu - gpu).abs()).sum::<f64>()
        });
    assert!(4.0 * same < stored, "{same} from the CPU's requantized model, {stored} from the stored one");

    std::fs::write(failure, "").unwrap();
    let failed = served.post(&[], REQUEST.as_bytes());
    assert!(failed.status == 500 && failed.text.contains("CUDA_ERROR_LAUNCH_FAILED"), "{}", failed.text);
    assert_eq!(served.exit_code(), Some(1));
}

#[test]
fn a_refusal_does_not_wait_for_the_hashing() {
    if is_built_for("sm_90a") {
        let asked = Asked::new("d3-ultra-nvfp4");
        // Opening a pipe that nobody writes to takes for ever.
        succeeds(Command::new("mkfifo").arg(asked.0.path().join("endless.safetensors")));
        let error = fails(&mut asked.by(on(H100), &["--memory-budget", "0.5GiB"]));
        assert!(error.contains("needs 710 MiB on NVIDIA H100, but the memory budget is 512 MiB"), "{error}");
    }
}

#[test]
fn a_wrong_result_a_trap_and_a_stall_each_end_in_the_portable_kernels() {
    if !is_built_for("sm_121a") {
        return;
    }
    let asked = Asked::new("d3-ultra-nvfp4");
    let faulty = |fault: &str| {
        let mut command = on(SPARK_WITH_A_FULL_PAGE_CACHE);
        command.env("EMULATED_FAULT", fault);
        command
    };
    for (fault, named) in
        [("wrong:sm121_gemm_w8a8", "FAILED Project "), ("trap:sm121_gemm", "CUDA_ERROR_LAUNCH_FAILED")]
    {
        // The least budget holds the fallback and its check too.
        let answer = asked.answer(faulty(fault), &["--memory-budget", "800MiB"]);
        assert!(answer.1.contains("KERNEL CHECK FAILED") && answer.1.contains(named), "{}", answer.1);
        // The GPU rounds to BF16 between operations, so equal answers would mean that it was not used.
        let (gpu, (cpu, _)) = (answer.0, asked.answer(reference(), &[]));
        assert!(gpu != cpu && gpu.iter().zip(cpu).all(|(gpu, cpu)| (gpu - cpu).abs() < 0.02), "{gpu:?}, {cpu:?}");
    }

    // The emulator is too slow to pass within a short deadline, so here the fallback stalls too, and the start ends.
    let error = fails(&mut asked.by(faulty("stall:rms_norm"), &["--kernel-check-seconds", "1"]));
    for kernels in ["w4a4 with sm_121a-block-scaled", "exact with sm_121a-portable"] {
        assert!(error.contains(&format!("{kernels} kernels did not finish in 1s")), "{error}");
    }
}

#[test]
fn a_card_that_cannot_move_a_pack_does_not_start() {
    if is_built_for("sm_90a") {
        let mut command = on(H100);
        command.env("EMULATED_LOST_COPIES", "1");
        let flags = ["--kernels", "portable", "--kernel-check-seconds", "600"];
        let error = fails(&mut Asked::new("d3-lite").by(command, &flags));
        assert!(error.contains("FAILED same bits from held packs") && error.contains("cannot be trusted"), "{error}");
    }
}

/// Hopper's own kernels pass their check and fail the warm-up. Only the fallback runs the faulty attention.
#[test]
fn the_warm_ups_fallback_is_checked_too() {
    if is_built_for("sm_90a") {
        let cache = impostor();
        poison(&cache.path().join(impostor::IN_CACHE), "<|im_start|>");
        let mut command = on(H100);
        command.env("EMULATED_FAULT", "wrong:attend").env("HUNCH_KERNEL_CHECK_SECONDS", "600");
        command.args(["serve", "--port", "0", "--verify", "none", "--model", impostor::MODEL, "--cache-dir"]);
        let error = fails(command.arg(cache.path()));
        assert!(error.contains("WARM-UP CHECK FAILED") && !error.contains("KERNEL CHECK FAILED"), "{error}");
        assert!(error.contains("portable kernels failed") && error.contains("FAILED Attend"), "{error}");
    }
}

#[test]
fn a_joint_head_is_checked_before_its_model_loads() {
    if is_built_for("sm_80") {
        let (asked, mut command) = (Asked::new("clef-flash"), on(AMPERE));
        command.env("EMULATED_FAULT", "wrong:joint_score");
        let error = fails(&mut asked.by(command, &["--kernel-check-seconds", "600"]));
        assert!(error.contains("FAILED JointLogits") && error.contains("cannot be trusted"), "{error}");
    }
}

#[test]
fn a_card_that_cannot_serve_stops_the_start_with_the_remedy() {
    if !is_built_for("sm_90a") {
        return;
    }
    let asked = Asked::new("d3-ultra-nvfp4");
    for (card, flags, said) in [
        (FULL_H100, &["--kernels", "portable"][..], "but 0 MiB is available"),
        (
            "NVIDIA A10,8,6,72,0,8000000000,13000",
            &["--precision", "w4a8"],
            "sm_80-portable kernels on NVIDIA A10 do not",
        ),
        ("Tesla T4,7,5,40,0,8000000000,13000", &[], "Tesla T4 has compute capability 7.5"),
        ("NVIDIA H100,9,0,132,0,8000000000,12080", &[], "Install driver 580"),
        (H100, &["--precision", "w4a4"], "on NVIDIA H100 do not compute w4a4"),
        (
            H100,
            &["--kernels", "portable", "--precision", "w4a8"],
            "only exact. The CPU can simulate it.\nChange --precision",
        ),
        (B200, &["--kernels", "sm121-twin"], "built for Hopper alone"),
        (H100, &["--device", "cuda:1"], "cards found is 1"),
    ] {
        let error = fails(&mut asked.by(on(card), flags));
        assert!(error.contains(said) && !error.contains("cannot be trusted"), "{error}");
    }
    let llama = tiny_model("smollm2-135m-instruct");
    let error = fails(on(H100).args(["serve", "--port", "0", "--model"]).arg(llama.path()));
    assert!(error.contains("Llama runs on the CPU only") && error.contains("--device cpu"), "{error}");
}

#[test]
fn a_card_reads_an_image_as_the_cpu_does_or_says_that_it_has_no_room_for_the_tower() {
    if !is_built_for("sm_90a") {
        return;
    }
    let asked = Asked::new("d3-edge");
    let photo = asked.0.path().join("photo.png");
    std::fs::write(&photo, crate::images::picture(20)).unwrap();
    let request = REQUEST.replacen('{', &format!("{{\"photo\": {photo:?}, "), 1);
    std::fs::write(asked.0.path().join("request"), request).unwrap();
    let flags = ["--images", "on", "--image-column", "photo"];
    let (wanted, _) = asked.answer(reference(), &flags);
    let (found, said) = asked.answer(on(H100), &flags);
    assert!(said.contains(", vision tower ") && !said.contains("FAILED"), "{said}");
    assert!(found.iter().zip(wanted).all(|(found, wanted)| (found - wanted).abs() < 0.02), "{found:?}, {wanted:?}");

    let mut short_of_memory = asked.by(on(H100), &flags);
    short_of_memory.args([
        "--kernel-check-seconds",
        "600",
        "--memory-budget",
        "768MiB",
        "--max-image-pixels",
        "16777216",
    ]);
    let said = fails(&mut short_of_memory);
    assert!(said.contains("warning: the model reads text only") && said.contains("line 1: body.images"), "{said}");
}
