//! Which crate may import which, as docs/architecture.md draws it.

use crate::common::succeeds;
use serde_json::Value;
use std::process::Command;

/// Each library of the workspace, with those that it may import. The binary may import them all.
const MAY_IMPORT: [(&str, &[&str]); 9] = [
    ("core", &[]),
    ("checkpoint", &["core"]),
    ("cpu", &["core"]),
    ("cuda", &["core"]),
    ("server", &["core"]),
    ("runtime", &["core", "checkpoint", "cpu", "cuda"]),
    ("hub", &["core", "checkpoint"]),
    ("eval", &["core", "checkpoint"]),
    ("convert", &["core", "checkpoint", "cpu"]),
];

/// Command lines, sockets, TLS and progress bars, none of which a program that embeds the engine should get with it.
const NOT_FOR_THE_ENGINE: [&str; 6] = ["clap", "indicatif", "mio", "rustls", "signal-hook", "ureq"];

fn cargo(arguments: &[&str]) -> String {
    succeeds(Command::new(env!("CARGO")).args(arguments).arg("--frozen").current_dir(env!("CARGO_MANIFEST_DIR")))
}

fn packages() -> Vec<Value> {
    let mut metadata: Value = serde_json::from_str(&cargo(&["metadata", "--no-deps", "--format-version=1"])).unwrap();
    serde_json::from_value(metadata["packages"].take()).unwrap()
}

/// The name of one of the workspace's libraries, less `hunch-`.
fn library(package: &Value) -> Option<&str> {
    package["name"].as_str()?.strip_prefix("hunch-")
}

#[test]
fn each_library_imports_only_what_its_row_allows() {
    let packages = packages();
    assert_eq!(packages.len(), MAY_IMPORT.len() + 1, "each library has a row, and there is one binary");
    for package in packages.iter().filter(|package| package["name"] != "hunch") {
        let row = MAY_IMPORT.iter().find(|(name, _)| Some(*name) == library(package));
        let (name, allowed) = row.unwrap_or_else(|| panic!("{} has no row", package["name"]));
        // A crate's tests may use any other, as the GPU's do the CPU.
        let imports = package["dependencies"].as_array().unwrap().iter().filter(|import| import["kind"] != "dev");
        for import in imports.filter_map(library) {
            assert!(allowed.contains(&import), "{name} imports {import}");
        }
    }
}

#[test]
fn the_engine_brings_no_command_line_socket_or_progress_bar() {
    let tree = cargo(&["tree", "--package=hunch-runtime", "--all-features", "--edges=normal", "--prefix=none"]);
    let crates: Vec<&str> = tree.lines().filter_map(|line| line.split(' ').next()).collect();
    assert!(crates.contains(&"hunch-core"), "{tree}");
    for unwanted in NOT_FOR_THE_ENGINE {
        assert!(!crates.contains(&unwanted), "the engine depends on {unwanted}");
    }
}
