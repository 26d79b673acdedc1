//! `hunch convert`.

use crate::common::{fails, hunch, isolated, succeeds, tiny_model};
use crate::synth::sums;
use hunch_checkpoint::{Checkpoint, Tensors, sha256};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, process::Command};

const REQUEST: &str = r#"{"state": "It rains.", "questions": {"wet": {"type": "noul", "instructions": "Wet?"}}}"#;
const LLAMA: &str = "smollm2-135m-instruct";

fn convert(source: &Path, recipe: &str, out: &Path) -> Command {
    let mut command = hunch();
    command.args(["convert", "--recipe", recipe, "--model"]).arg(source).arg("--out").arg(out);
    command
}

fn file(dir: &Path, name: &str, text: &str) -> PathBuf {
    fs::write(dir.join(name), text).unwrap();
    dir.join(name)
}

fn json(path: PathBuf) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Of every file, whatever the folder's list says.
fn hashes(dir: &Path) -> BTreeMap<String, String> {
    let entries = fs::read_dir(dir).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name().into_string().unwrap(), sha256::of_file(&entry.path()).unwrap())).collect()
}

fn input_scales(dir: &Path) -> BTreeMap<String, f32> {
    let stored = Tensors::open(dir).unwrap().into_stored().into_iter();
    let scales = stored.filter(|(name, _)| name.ends_with(".input_scale"));
    scales.map(|(name, scale)| (name, f32::from_le_bytes(scale.bytes[..].try_into().unwrap()))).collect()
}

#[test]
fn every_family_stays_itself_and_answers_as_it_does_when_requantized() {
    let work = tempfile::tempdir().unwrap();
    let request = file(work.path(), "request.json", REQUEST);
    let out = work.path().join("out");
    let ask = |model: &Path, flags: &[&str]| {
        let body = succeeds(hunch().arg("ask").arg(&request).arg("--model").arg(model).args(flags));
        serde_json::from_str::<Value>(&body).unwrap()["answers"]["wet"]["noul"].as_f64().unwrap()
    };
    for (like, recipe) in [
        ("d3-ultra", "nvfp4"),
        ("d3-lite", "fp8"),
        ("intern-decision-4b", "nvfp4"),
        ("h2o-lightning-4b", "fp8"),
        ("clef-flash", "nvfp4"),
        ("tern-35b-a3b", "nvfp4"),
        ("pplx-decider-flash-v1.2", "nvfp4"),
        ("pplx-decider-flash-v1.3", "fp8"),
        ("qwen3.5-4b", "fp8"),
        (LLAMA, "nvfp4"),
    ] {
        let source = tiny_model(like);
        let before = hashes(source.path());
        // Each run replaces the one before.
        succeeds(&mut convert(source.path(), recipe, &out));
        assert_eq!(hashes(source.path()), before, "{like}");
        let [was, is] = [source.path(), &out].map(|dir| Checkpoint::open(dir).unwrap());
        assert!(is.family == was.family && is.synthetic && is.model.is_quantized(), "{like}");
        assert_eq!(ask(&out, &[]), ask(source.path(), &["--requantize", recipe]), "{like}");

        let mut written = hashes(&out);
        written.remove("SHA256SUMS");
        assert_eq!(sums(&out), String::from_iter(written.iter().map(|(name, hash)| format!("{hash}  {name}\n"))));
        let is_rewritten = |name: &str| name.starts_with("model") || ["config.json", "SHA256SUMS"].contains(&name);
        for (name, hash) in before.iter().filter(|(name, _)| !is_rewritten(name)) {
            // An indexed head's tensors are checked below; their order in the file may change.
            assert!(written[name] == *hash || name == "clef_head.safetensors", "{like}: {name}");
        }
        let [kept, all] = [source.path(), &out].map(|dir| Tensors::open(dir).unwrap().into_stored());
        for (name, tensor) in kept.iter().filter(|(name, _)| !name.contains("_proj") || name.starts_with("mtp")) {
            let found = all.get(name).unwrap_or_else(|| &all[&format!("model.{name}")]);
            assert!(found.bytes[..] == tensor.bytes[..] && found.shape == tensor.shape, "{like}: {name}");
        }
    }
}

#[test]
fn the_bytes_do_not_depend_on_the_threads_and_the_search_reports_its_gain() {
    let source = tiny_model("d3-ultra");
    let work = tempfile::tempdir().unwrap();
    let requests = file(work.path(), "requests.jsonl", REQUEST);
    let [one, five] = ["1", "5"].map(|threads| {
        let mut command = convert(source.path(), "mixed", &work.path().join(threads));
        let report = succeeds(command.args(["--search-scales", "--threads", threads, "--calibration"]).arg(&requests));
        (hashes(&work.path().join(threads)), report.split("wrote").next().unwrap().to_string())
    });
    assert_eq!(one, five);
    let percents = |start: &str| {
        let words = one.1.lines().find(|line| line.starts_with(start)).unwrap().split([' ', ',']);
        Vec::from_iter(words.filter_map(|word| word.strip_suffix('%')?.parse::<f64>().ok()))
    };
    let [max, searched, gain] = percents("the search")[..] else { panic!("{}", one.1) };
    assert!(max > 9.0 && searched < 9.0 && (gain - 100.0 * (1.0 - searched / max)).abs() < 0.2, "{}", one.1);
    assert_eq!(percents("MLP"), [searched]);

    let converted = work.path().join("1");
    let published = tiny_model("d3-ultra-nvfp4");
    let [ours, theirs] = [&*converted, published.path()].map(|dir| Tensors::open(dir).unwrap().into_stored());
    assert!(ours.keys().eq(theirs.keys()));
    // The same seed gives both the same readout.
    assert!(ours["lm_head.weight"].bytes[..] == theirs["lm_head.weight"].bytes[..]);
}

#[test]
fn input_scales_come_from_rows_or_a_reference_and_are_declared_only_where_they_exist() {
    let source = tiny_model(LLAMA);
    let work = tempfile::tempdir().unwrap();
    let source = source.path();
    let at = |name: &str| work.path().join(name);
    let declared = |name: &str| {
        let group = json(at(name).join("config.json"))["quantization_config"]["config_groups"]["group_0"].take();
        let algorithm = json(at(name).join("hf_quant_config.json"))["quantization"]["quant_algo"].take();
        (algorithm, group.get("input_activations").is_some(), input_scales(&at(name)).len())
    };
    for (recipe, algorithm) in [("nvfp4", "W4A16_NVFP4"), ("fp8", "FP8"), ("mixed", "MIXED_PRECISION")] {
        let warnings = convert(source, recipe, &at("bare")).output().unwrap().stderr;
        assert!(String::from_utf8(warnings).unwrap().contains("warning: with neither --reference nor --calibration"));
        assert_eq!(declared("bare"), (json!(algorithm), false, 0));
    }
    let error = fails(convert(source, "fp8", &at("none")).arg("--reference").arg(at("bare")));
    assert!(error.contains("it has no layers.0.self_attn.q_proj.input_scale") && !at("none").exists(), "{error}");
    let error = fails(convert(source, "fp8", &at("none")).arg("--reference").arg(tiny_model("d3-ultra-nvfp4").path()));
    assert!(error.contains("it has no layers.0.self_attn.q_proj.weight"), "{error}");

    let row = format!(r#"{{"id": "a", "body": {REQUEST}, "expected": {{"wet": "yes"}}}}"#);
    let requests = file(work.path(), "requests.jsonl", REQUEST);
    let rows = file(work.path(), "rows.jsonl", &row);
    succeeds(convert(source, "fp8", &at("fp8")).arg("--calibration").arg(&requests));
    succeeds(convert(source, "fp8", &at("again")).arg("--calibration").arg(&rows));
    assert_eq!((declared("fp8"), sums(&at("fp8"))), ((json!("FP8"), true, 28), sums(&at("again"))));

    let measured = input_scales(&at("fp8"));
    succeeds(convert(source, "mixed", &at("mixed")).arg("--reference").arg(at("fp8")));
    let of_mixers = measured.clone().into_iter().filter(|(name, _)| name.contains("self_attn"));
    assert_eq!(input_scales(&at("mixed")), of_mixers.collect());
    succeeds(convert(source, "nvfp4", &at("nvfp4")).arg("--reference").arg(at("fp8")));
    assert_eq!(declared("nvfp4"), (json!("NVFP4"), true, 28));
    assert!(input_scales(&at("nvfp4")).iter().all(|(name, scale)| (6.0 * scale / measured[name] - 1.0).abs() < 1e-6));

    let broken = file(work.path(), "broken.jsonl", &format!("{REQUEST}\n{}", REQUEST.replace("noul", "maybe")));
    assert!(
        fails(convert(source, "fp8", &at("none")).arg("--calibration").arg(broken)).contains("broken.jsonl, line 2")
    );
}

#[test]
fn a_source_that_cannot_be_converted_is_refused_by_name_and_nothing_is_written() {
    let work = tempfile::tempdir().unwrap();
    let out = work.path().join("out");
    let error = fails(&mut convert(tiny_model("d3-ultra-nvfp4").path(), "nvfp4", &out));
    assert!(error.contains("is quantized already: it has the tensor model.language_model.layers.0."), "{error}");

    let source = tiny_model(LLAMA);
    assert!(fails(convert(source.path(), "fp8", &out).arg("--search-scales")).contains("the recipe fp8 has none"));
    let path = source.path().join("model.safetensors");
    let whole = fs::read(&path).unwrap();
    let data = 8 + u64::from_le_bytes(whole[..8].try_into().unwrap()) as usize;
    let header: Value = serde_json::from_slice(&whole[8..data]).unwrap();
    for (name, bits) in [("model.layers.2.mlp.up_proj.weight", 0x7FC0u16), ("model.embed_tokens.weight", 0xFF80)] {
        let mut damaged = whole.clone();
        let end = data + header[name]["data_offsets"][1].as_u64().unwrap() as usize;
        damaged[end - 2..end].copy_from_slice(&bits.to_le_bytes());
        fs::write(&path, damaged).unwrap();
        assert!(fails(&mut convert(source.path(), "nvfp4", &out)).contains("model.safetensors is wrong"));
        let error = fails(convert(source.path(), "nvfp4", &out).args(["--verify", "none"]));
        assert!(error.contains(&format!("{name} holds a value that is not finite")), "{error}");
    }
    assert!(!out.exists());
}

#[test]
fn only_its_own_folders_are_replaced_and_an_interrupted_one_does_not_load() {
    let source = tiny_model(LLAMA);
    let other = tiny_model(LLAMA);
    let work = tempfile::tempdir().unwrap();
    let source = source.path();
    let out = work.path().join("out");
    file(source, "LICENSE", "terms");
    file(source, "pytorch_model.bin", "the weights again");
    let before = [source, other.path()].map(hashes);
    for foreign in [source, other.path()] {
        assert!(fails(&mut convert(source, "fp8", foreign)).contains("`hunch convert` did not write it"));
    }
    assert!(fails(&mut convert(source, "fp8", &source.join("inner/out"))).contains("which is only read"));
    std::os::unix::fs::symlink(source.join("new"), work.path().join("link")).unwrap();
    let roundabout = source.with_file_name("absent/..").join(source.file_name().unwrap()).join("out");
    for inside in [roundabout, work.path().join("link"), work.path().join("absent/../link/out")] {
        assert!(fails(&mut convert(source, "fp8", &inside)).contains("which is only read"));
    }
    fs::remove_file(work.path().join("link")).unwrap();
    assert_eq!([source, other.path()].map(hashes), before);

    // The limit on a file's size kills it in the middle of the weights or, with the signal ignored, fails a write.
    let limited = |trap: &str| {
        let script =
            format!(r#"{trap} ulimit -c 0; ulimit -f 1000; exec "$0" convert --recipe fp8 --model "$1" --out "$2""#);
        let mut command = isolated(Command::new("sh"));
        command.args(["-c", &script, env!("CARGO_BIN_EXE_hunch")]).arg(source).arg(&out);
        command
    };
    assert_eq!(limited("").output().unwrap().status.code(), None);
    assert!(out.join("model-00001-of-00001.safetensors").exists());
    assert!(format!("{:#}", Checkpoint::open(&out).err().unwrap()).contains("config.json is missing"));
    assert!(fails(&mut limited("trap '' XFSZ;")).contains("model-00001-of-00001.safetensors"));
    assert!(hashes(&out).is_empty());

    let said = String::from_utf8(convert(source, "fp8", &out).output().unwrap().stderr).unwrap();
    assert!(said.contains("not copied") && said.contains("pytorch_model.bin"), "{said}");
    assert!(out.join("LICENSE").exists() && !out.join("pytorch_model.bin").exists());
    let before = hashes(&out);
    // Neither a kill nor a failed write costs the earlier result, and what the kill left is cleared.
    assert_eq!(limited("").output().unwrap().status.code(), None);
    assert_eq!(hashes(&out), before);
    assert!(fails(&mut limited("trap '' XFSZ;")).contains("is left as it was"));
    assert_eq!((hashes(&out), fs::read_dir(&work).unwrap().count()), (before.clone(), 1));
    assert!(fails(convert(source, "fp8", Path::new(".")).current_dir(&out)).contains("is the working folder"));
    succeeds(&mut convert(source, "fp8", &out));
    assert_eq!(fs::read_dir(&work).unwrap().count(), 1);

    assert!(fails(convert(source, "fp8", &out).arg("--reference").arg(&out)).contains("which is only read"));
    assert!(fails(hunch().args(["synth", "--tiny", "--like", LLAMA, "--out"]).arg(&out)).contains("did not write it"));
    file(&out, "notes.txt", "mine");
    assert!(fails(&mut convert(source, "nvfp4", &out)).contains("holds notes.txt"));
    fs::remove_file(out.join("notes.txt")).unwrap();
    assert_eq!(hashes(&out), before);
}
