//! Catalogued models whose hashes only the hub has, and the listing.

use crate::common::hub::{Files, User, files_of, listing_of, user_of_files};
use crate::common::server::Served;
use crate::common::{assert_has, fails, notes, succeeds, tiny_model, write};
use hunch_checkpoint::Checkpoint;
use hunch_checkpoint::catalogue::{self, ENTRIES};
use hunch_checkpoint::verify::Source;
use serde_json::{Value, json};
use std::{fs, path::Path};

const MODEL: &str = "h2o-lightning-4b-v1.2.1";
const COMMIT: &str = "542e9eff5ce7e5d69eb457fbe54abb535992ab20";
const NEEDED: [&str; 5] =
    ["config.json", "model.safetensors", "serve_config.json", "tokenizer.json", "tokenizer_config.json"];

fn is_here(user: &User) -> Vec<String> {
    let table = succeeds(&mut user.hunch(&["models"]));
    table
        .lines()
        .filter(|line| line.split_whitespace().nth(3) == Some("yes"))
        .map(|line| line[..23].trim().into())
        .collect()
}

#[test]
fn only_the_needed_files_are_fetched_and_the_hubs_hashes_check_them() {
    let mut files = files_of(tiny_model(MODEL).path());
    files.insert("adapter.safetensors".into(), b"unused".into());
    let user = user_of_files(COMMIT, files.clone());
    let dir = user.home().join(".cache/hunch/models/h2oai--h2o-lightning-4b").join(COMMIT);

    // As a release that knew no serve_config.json left it. Taken for whole, it would load as a chat model.
    files.retain(|name, _| name != "serve_config.json" && NEEDED.contains(&name.as_str()));
    write(&dir.join(".hub-listing.json"), listing_of(&files));
    files.iter().filter(|(name, _)| *name != "tokenizer.json").for_each(|(name, bytes)| write(&dir.join(name), bytes));
    assert_has(&fails(&mut user.hunch(&["verify", "--model", MODEL])), &["hunch fetch"]);

    succeeds(&mut user.hunch(&["fetch", "--model", &format!("h2oai/h2o-lightning-4b@{COMMIT}")]));
    assert_eq!(Vec::from_iter(files_of(&dir).into_keys())[1..], NEEDED);
    assert_eq!(Checkpoint::open(&dir).unwrap().family.name(), "h2o-lightning");
    assert_eq!((user.hub.asked("/resolve/").len(), is_here(&user)), (2, vec![MODEL.to_string()]));

    let requests = user.hub.asked("").len();
    succeeds(&mut user.hunch(&["fetch", "--model", MODEL]));
    assert_has(&notes(&mut user.hunch(&["verify", "--model", MODEL])), &[MODEL, COMMIT, "matches the hub's list"]);
    assert_eq!(user.hub.asked("").len(), requests);
    write(&dir.join("serve_config.json"), "{}");
    assert_has(&fails(&mut user.hunch(&["verify", "--model", MODEL])), &["serve_config.json is", "the hub's list"]);
}

#[test]
fn a_mirror_or_a_snapshot_without_the_familys_file_is_not_taken() {
    let names = NEEDED.into_iter().filter(|name| *name != "serve_config.json");
    let files: Files = names.map(|name| (name.into(), b"{}".into())).collect();
    let user = user_of_files(COMMIT, files.clone());
    let snapshot = user.home().join(".cache/huggingface/hub/models--h2oai--h2o-lightning-4b/snapshots").join(COMMIT);
    files.iter().for_each(|(name, bytes)| write(&snapshot.join(name), bytes));
    assert_has(&fails(&mut user.hunch(&["fetch", "--model", MODEL])), &["the hub has no serve_config.json", "mirror"]);
    assert_has(&fails(&mut user.hunch(&["verify", "--model", MODEL])), &["hunch fetch"]);

    write(&snapshot.join("serve_config.json"), "{}");
    let found = succeeds(user.hunch(&["fetch", "--model", MODEL]).env("HF_HUB_OFFLINE", "1"));
    assert_eq!(Path::new(found.trim()), snapshot);
}

#[test]
fn a_deciders_source_and_span_adapter_are_neither_fetched_nor_loaded() {
    const UNREAD: [&str; 5] = [
        "locate-span/adapter_config.json",
        "locate-span/adapter_model.safetensors",
        "locate-span/head.safetensors",
        "source/config.json",
        "release-manifest.json",
    ];
    // v1.3's hashes are pinned, so random weights can only stand for it at another commit.
    let v1_2 = catalogue::find("pplx-decider-flash-v1.2").unwrap();
    for (like, model, commit) in [
        (v1_2.name, v1_2.repository, v1_2.revision),
        ("pplx-decider-flash-v1.3", "pplx-decider-flash-v1.3@main", COMMIT),
    ] {
        let clone = tiny_model(like);
        let mut files = files_of(clone.path());
        for name in UNREAD {
            files.insert(name.into(), b"unreadable".into());
            write(&clone.path().join(name), "unreadable");
        }
        let user = user_of_files(commit, files);
        let dir = succeeds(&mut user.hunch(&["fetch", "--model", model]));
        assert!(UNREAD.iter().all(|name| user.hub.asked(name).is_empty()));
        assert_has(&notes(&mut user.hunch(&["verify", "--model", model])), &[&format!("{like} at {commit} matches")]);
        succeeds(user.hunch(&["verify", "--model"]).arg(clone.path()));
        for dir in [Path::new(dir.trim()), clone.path()] {
            assert_eq!(Checkpoint::open(dir).unwrap().family.name(), "pplx-decider");
        }
    }
}

#[test]
fn the_makers_nvfp4_gets_neither_the_name_nor_the_temperatures_of_enntitys() {
    let entry = catalogue::find("vllm-sr/d3-ultra-NVFP4").unwrap();
    let mut files = files_of(tiny_model(entry.name).path());
    files.remove("SHA256SUMS");
    let hashes: Value = files.iter().map(|(name, bytes)| (name, hunch_checkpoint::sha256::of_bytes(bytes))).collect();
    files.insert("MODEL_MANIFEST.json".into(), json!({"files_sha256": hashes}).to_string().into());

    let user = user_of_files(entry.revision, files.clone());
    succeeds(&mut user.hunch(&["fetch", "--model", "vllm-sr/d3-ultra-NVFP4"]));
    let cache = user.home().join(".cache/hunch");
    let flags = ["--skip-warmup-check", "--images", "off", "--cache-dir", cache.to_str().unwrap()];
    let info = Served::start(Path::new(entry.repository), &flags).get("/v1/info").json;
    assert_eq!((&info["model"], &info["verified_against"]), (&json!("d3-ultra-nvfp4-vllm-sr"), &json!("hub")));
    assert_eq!(["noul", "choice", "score"].map(|kind| info["temperatures"][kind].as_f64()), [Some(1.0); 3]);
    assert!(info["golden_check"]["largest_difference"].is_f64() && info["golden_check"]["limit"].is_null());

    // A clone's folder has the name of the repository.
    let clone = user.home().join("d3-ultra-NVFP4");
    files.iter().for_each(|(name, bytes)| write(&clone.join(name), bytes));
    let source = Source::of_folder(&clone).unwrap();
    assert_eq!((source.name.as_str(), source.entry), ("vllm-sr/d3-ultra-nvfp4", None));
    assert_eq!(source.verify(None).unwrap().against.to_string(), "MODEL_MANIFEST.json");
    assert!(fs::read_to_string(clone.join("config.json")).unwrap().contains("nvfp4-pack-quantized"));
}

#[test]
fn the_listing_gives_memory_by_the_flags_and_each_accuracy_its_source() {
    let user = user_of_files(COMMIT, Files::new());
    let run = |flags: &[&str]| {
        let output = user.hunch(&["models"]).args(flags).output().unwrap();
        let [table, notes] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(output.status.success() && table.lines().count() == 1 + ENTRIES.len(), "{table}{notes}");
        (table.lines().find(|line| line.starts_with("intern-decision-4b")).unwrap().to_owned(), notes)
    };
    let gigabytes = |row: &str| row.split_whitespace().nth(5).unwrap().parse::<f64>().unwrap();
    let (row, notes) = run(&[]);
    assert_has(&row, &["9.1 GB  no", "internlm/Intern-Decision-4B@0e5e6aa7", "201/231 [4]"]);
    assert_has(&notes, &["an estimate for the CPU", "[4] JevBench's public items, by the makers", "the hub's hashes"]);
    // 4.2 billion weights in BF16, and 65,536 rows of 2,560 residual and 2,048 key and value channels in FP32.
    assert_eq!(gigabytes(&row), 9.6);
    assert_eq!(gigabytes(&run(&["--requantize", "fp8", "--max-context", "16384"]).0), 5.5);

    let (row, notes) = run(&["--device", "cuda:99"]);
    assert!(row.contains(" ?  ? ") && notes.contains("what fits is not known"), "{row}\n{notes}");
}
