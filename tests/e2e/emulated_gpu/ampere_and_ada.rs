//! Ampere and Ada cards of every size: their kernels, the model that each is given, and what is said of the others.

use super::{is_built_for, on};
use crate::common::{assert_has, fails, succeeds};
use std::process::Command;

const LARGE: &str = "d3-ultra-nvfp4";
const SMALL: &str = "d3-lite";

// Each has about what such a card leaves free beside the driver and a context. The 24 GB one with least is the L4.
const RTX_3070: &str = "RTX 3070,8,6,46,0,7900000000,13000";
const RTX_4070: &str = "RTX 4070,8,9,46,0,12100000000,13000";
const RTX_4080: &str = "RTX 4080,8,9,76,0,16100000000,13000";
const L4: &str = "NVIDIA L4,8,9,58,0,23100000000,13000";
const A100_40GB: &str = "NVIDIA A100,8,0,108,0,41700000000,13000";
const L40S: &str = "NVIDIA L40S,8,9,142,0,47000000000,13000";
const A100_80GB: &str = "NVIDIA A100,8,0,108,0,84400000000,13000";

fn is_built() -> bool {
    is_built_for("sm_80") && is_built_for("sm_89")
}

/// A command of a user who has no model yet, and no network.
fn fresh(card: &str, home: &tempfile::TempDir, arguments: &[&str]) -> Command {
    let mut command = on(card);
    command.env("HOME", home.path()).env_remove("XDG_CACHE_HOME").env_remove("HUGGINGFACE_HUB_CACHE");
    command.env("TMPDIR", home.path()).current_dir(home).args(arguments);
    command
}

/// What the column FITS of `hunch models` says of a model.
fn fits<'a>(table: &'a str, model: &str) -> &'a str {
    let column = table.find("FITS").unwrap();
    let row = table.lines().find(|row| row.split(' ').next() == Some(model)).unwrap();
    row[column..].split(' ').next().unwrap()
}

/// A trap ends it early: a whole one takes the emulator long, and the start-up check passes on these cards in `mod.rs`.
#[test]
fn the_selftest_runs_each_cards_own_kernels() {
    if !is_built() {
        return;
    }
    for (card, target) in [(RTX_3070, "sm_80"), (L4, "sm_89"), (A100_40GB, "sm_80")] {
        let output = on(card).env("EMULATED_FAULT", "trap:rms_norm").args(["selftest", "--quick"]).output().unwrap();
        let report = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_has(&report, &[&format!("exact, {target}-portable kernels"), "CUDA_ERROR_LAUNCH_FAILED"]);
        assert_eq!(output.status.code(), Some(1));
    }
}

#[test]
fn each_size_of_card_is_given_a_model_that_fits_it() {
    if !is_built() {
        return;
    }
    let home = tempfile::tempdir().unwrap();
    for (card, default, large_fits) in [
        (RTX_3070, SMALL, "no"),
        (RTX_4070, SMALL, "no"),
        (RTX_4080, SMALL, "--requantize=nvfp4"),
        (L4, LARGE, "yes"),
        (A100_40GB, LARGE, "yes"),
        (L40S, LARGE, "yes"),
        (A100_80GB, LARGE, "yes"),
    ] {
        let said = fails(&mut fresh(card, &home, &["serve", "--port", "0"]));
        assert_has(&said, &[&format!("no model named: taking {default} for a GPU"), "HF_HUB_OFFLINE"]);
        let table = succeeds(&mut fresh(card, &home, &["models"]));
        assert_eq!([fits(&table, default), fits(&table, LARGE)], ["yes", large_fits], "{card}");
    }
}

#[test]
fn the_default_is_planned_at_the_context_that_is_asked_for() {
    if !is_built() {
        return;
    }
    let home = tempfile::tempdir().unwrap();
    let said = |card| fails(&mut fresh(card, &home, &["serve", "--port", "0", "--max-context", "250000"]));
    assert_has(&said(L4), &["taking d3-lite for a GPU with 23 GB, where d3-ultra-nvfp4 does not fit at this context"]);
    assert_has(&said(A100_40GB), &["taking d3-ultra-nvfp4 for a GPU with 41 GB\n"]);
}

#[test]
fn random_weights_that_would_not_fit_are_refused_before_they_are_written() {
    if !is_built() {
        return;
    }
    let home = tempfile::tempdir().unwrap();
    for (card, remedy) in [(RTX_4080, "It fits with --requantize nvfp4."), (RTX_3070, "hunch synth --like d3-lite")] {
        let error = fails(&mut fresh(card, &home, &["bench", "--synthetic", "--results", "."]));
        assert_has(&error, &["d3-ultra-nvfp4 does not fit the", remedy]);
        assert!(!error.contains("writing random weights"), "{error}");
    }
}
