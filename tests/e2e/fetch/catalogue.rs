//! Catalogued models whose hashes only the hub has, and the listing.

use crate::common::hub::{Files, User, files_of, listing_of, user_of_files};
use crate::common::{assert_has, fails, notes, succeeds, tiny_model, write};
use hunch_checkpoint::Checkpoint;
use std::path::Path;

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
fn the_listing_gives_memory_by_the_flags_and_each_accuracy_its_source() {
    let user = user_of_files(COMMIT, Files::new());
    let run = |flags: &[&str]| {
        let output = user.hunch(&["models"]).args(flags).output().unwrap();
        let [table, notes] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(output.status.success() && table.lines().count() == 19, "{table}{notes}");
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
