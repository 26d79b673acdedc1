//! A crate of someone else's that depends on hunch-runtime by a git URL.

use crate::common::{hunch, succeeds, tiny_model, write};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");
const LIBRARY_CRATES: [&str; 4] = ["hunch-core", "hunch-checkpoint", "hunch-cpu", "hunch-runtime"];

/// It runs in the checkout, so that it has the same configuration as the build of these tests.
fn cargo() -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(ROOT);
    command
}

/// Makes `dir` a repository of the working tree's crates. The same sources make the same commit, which is built once.
fn publish(dir: &Path) {
    let _ = fs::remove_dir_all(dir);
    fs::create_dir_all(dir).unwrap();
    let sources = ["Cargo.toml", "build.rs", "engine", "kernels-ptx", "server-min", "tools"];
    succeeds(Command::new("cp").current_dir(ROOT).arg("-R").args(sources).arg(dir));
    for arguments in [&["init", "-q"][..], &["add", "."], &["commit", "-qm", "Snapshot"]] {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).current_dir(dir).args(arguments);
        for role in ["AUTHOR", "COMMITTER"] {
            let identity = [("NAME", "A"), ("EMAIL", "a@example.com"), ("DATE", "2026-01-01T00:00:00Z")];
            git.envs(identity.map(|(field, value)| (format!("GIT_{role}_{field}"), value)));
        }
        succeeds(&mut git);
    }
}

/// Every registry crate that the workspace names, with all the features that it asks for, as lines of a manifest.
/// With these and the same profile and lock file, cargo finds every dependency built already.
fn workspace_dependencies() -> String {
    let metadata = succeeds(cargo().args(["metadata", "--no-deps", "--format-version", "1"]));
    let metadata: Value = serde_json::from_str(&metadata).unwrap();
    let mut crates: BTreeMap<&str, (&Value, Vec<Value>)> = BTreeMap::new();
    for package in metadata["packages"].as_array().unwrap() {
        for wanted in package["dependencies"].as_array().unwrap() {
            if wanted["source"].is_null() || wanted["kind"] == "build" {
                continue;
            }
            let (_, features) = crates.entry(wanted["name"].as_str().unwrap()).or_insert((&wanted["req"], Vec::new()));
            features.extend(wanted["features"].as_array().unwrap().iter().cloned());
            if wanted["uses_default_features"] == true {
                features.push("default".into());
            }
        }
    }
    let line = |(name, (version, mut features)): (&str, (&Value, Vec<Value>))| {
        let has_defaults = features.contains(&"default".into());
        features.retain(|feature| feature != "default");
        format!(
            "{name} = {{ version = {version}, default-features = {has_defaults}, features = {} }}\n",
            json!(features)
        )
    };
    crates.into_iter().map(line).collect()
}

#[test]
fn a_crate_that_depends_on_it_by_git_url_answers_as_the_command_does() {
    let repository = Path::new(SCRATCH).join("library/repository");
    let package = Path::new(SCRATCH).join("library/outside");
    publish(&repository);
    let workspace = fs::read_to_string(Path::new(ROOT).join("Cargo.toml")).unwrap();
    let manifest = format!(
        "[package]\nname = \"outside\"\nedition = \"2024\"\n\n[workspace]\n\n[dependencies]\n\
         hunch-runtime = {{ git = \"file://{}\" }}\n{}\n{}",
        repository.display(),
        workspace_dependencies(),
        &workspace[workspace.find("[profile.").unwrap()..],
    );
    write(&package.join("Cargo.toml"), manifest);
    write(&package.join("Cargo.lock"), fs::read(Path::new(ROOT).join("Cargo.lock")).unwrap());
    write(&package.join("src/main.rs"), include_str!("../../engine/runtime/examples/decide.rs"));

    let model = tiny_model("d3-lite");
    let mut run = cargo();
    run.args(["run", "--release", "--manifest-path"]).arg(package.join("Cargo.toml"));
    run.arg("--target-dir").arg(Path::new(SCRATCH).parent().unwrap());
    for name in LIBRARY_CRATES.into_iter().chain(["outside"]) {
        run.args(["--config", &format!("profile.release.package.{name}.opt-level=0")]);
    }
    let said = succeeds(run.arg("--").arg(model.path()));

    let unhappy = json!({"type": "noul", "instructions": "Is the customer unhappy?"});
    let request = json!({"state": "The parcel came two weeks late.", "questions": {"unhappy": unhappy}});
    let file = model.path().join("request.jsonl");
    write(&file, request.to_string());
    let response = succeeds(hunch().arg("ask").arg(file).arg("--model").arg(model.path()));
    let yes = serde_json::from_str::<Value>(&response).unwrap()["answers"]["unhappy"]["noul"].as_f64().unwrap();
    assert!(said.starts_with(&format!("unhappy: yes with a probability of {yes}\nteam: ")), "{said}{response}");
}
