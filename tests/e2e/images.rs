//! Images in the commands that read files, on tiny random models.

use crate::bench::{Bench, column};
use crate::common::{assert_has, fails, hunch, succeeds, tiny_model, write};
use serde_json::{Value, json};
use std::path::Path;
use std::process::Command;

/// A PNG of one grey.
pub fn picture(shade: u8) -> Vec<u8> {
    let mut file = Vec::new();
    png::Encoder::new(&mut file, 8, 6).write_header().unwrap().write_image_data(&[shade; 48]).unwrap();
    file
}

/// A folder with two pictures, a table that names them, and its questions.
fn parcels() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    write(&dir.path().join("photos/dark.png"), picture(20));
    write(&dir.path().join("photos/light.png"), picture(230));
    write(&dir.path().join("questions.json"), r#"{"label": {"type": "noul", "instructions": "Is it dark?"}}"#);
    write(&dir.path().join("parcels.csv"), "Photo,label\nphotos/dark.png,yes\nphotos/light.png,no\n");
    dir
}

/// A command on the table, run from another folder.
fn on_the_table(command: &str, model: &Path, dir: &Path) -> Command {
    let mut hunch = hunch();
    hunch.args([command, "--image-column", "photo", "--model"]).arg(model).arg(dir.join("parcels.csv"));
    hunch.arg("--questions").arg(dir.join("questions.json"));
    hunch
}

fn yeses(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["answers"]["label"]["noul"].take()).collect()
}

#[test]
fn ask_and_eval_read_the_files_that_a_column_or_a_field_names() {
    let model = tiny_model("d3-lite");
    let dir = parcels();
    let from_table = yeses(&succeeds(&mut on_the_table("ask", model.path(), dir.path())));
    assert!(from_table[0].is_f64() && from_table[0] != from_table[1], "{from_table:?}");

    let questions = json!({"label": {"type": "noul", "instructions": "Is it dark?"}});
    let bare = json!({"state": "", "questions": questions, "photo": "photos/dark.png"});
    let wrapped = json!({"body": {"state": "", "questions": questions}, "photo": ["photos/light.png"]});
    write(&dir.path().join("parcels.jsonl"), format!("{bare}\n{wrapped}\n"));
    let mut ask = hunch();
    ask.args(["ask", "--image-column", "photo", "--model"]).arg(model.path()).arg(dir.path().join("parcels.jsonl"));
    assert_eq!(yeses(&succeeds(&mut ask)), from_table);

    let receipt = dir.path().join("receipt.json");
    succeeds(on_the_table("eval", model.path(), dir.path()).arg("--out").arg(&receipt));
    let receipt = std::fs::read_to_string(receipt).unwrap();
    assert_has(&receipt, &[&from_table[0].to_string()[..7], &from_table[1].to_string()[..7]]);
}

#[test]
fn a_missing_file_or_one_that_is_no_image_costs_ask_its_row_and_stops_eval() {
    let model = tiny_model("d3-lite");
    let dir = parcels();
    let many = "photos/dark.png,yes\n".repeat(20);
    write(&dir.path().join("parcels.csv"), format!("photo,label\nphotos/gone.png,no\nquestions.json,no\n{many}"));
    let said = fails(&mut on_the_table("ask", model.path(), dir.path()));
    assert_has(&said, &["line 2: The row cannot", "gone.png", "questions.json\": it is not a PNG", "2 of 22 requests"]);
    assert_has(&fails(&mut on_the_table("eval", model.path(), dir.path())), &["line 2: cannot read the image"]);
}

#[test]
fn a_table_of_answers_has_a_box_and_is_not_resumed_once_a_picture_has_changed() {
    let model = tiny_model("d3-turbo");
    let dir = parcels();
    write(&dir.path().join("questions.json"), r#"{"label": {"type": "box", "instructions": "The label"}}"#);
    let out = dir.path().join("answers.csv");
    let mut ask = on_the_table("ask", model.path(), dir.path());
    succeeds(ask.arg("--out").arg(&out));
    assert_has(&std::fs::read_to_string(&out).unwrap(), &[r#""2","{""top"":0."#]);
    write(&dir.path().join("photos/dark.png"), picture(21));
    assert_has(&fails(&mut ask), &["holds answers to other questions or columns"]);
}

#[test]
fn a_converted_model_keeps_its_tower() {
    let model = tiny_model("d3-lite");
    let dir = parcels();
    let converted = dir.path().join("converted");
    succeeds(hunch().args(["convert", "--recipe", "fp8", "--model"]).arg(model.path()).arg("--out").arg(&converted));
    let requantized = succeeds(on_the_table("ask", model.path(), dir.path()).args(["--requantize", "fp8"]));
    assert_eq!(yeses(&succeeds(&mut on_the_table("ask", &converted, dir.path()))), yeses(&requantized));
}

#[test]
fn bench_times_five_sizes_with_one_question_and_with_five() {
    let bench = Bench::new();
    let output = succeeds(&mut bench.command(&["--synthetic", "--tiny", "--images", "--max-image-pixels", "65536"]));
    let (receipt, _) = bench.receipt(&output);
    let points = &receipt["images"];
    assert_eq!(column(points, "width"), [224, 224, 512, 512, 1024, 1024, 1280, 1280, 1600, 1600]);
    assert_eq!(column(points, "questions"), [1, 5].repeat(5));
    assert_has(&output, &["SparkScore on a Spark", "1600x900", "899"]);
    assert!(points.as_array().unwrap().iter().all(|point| point["median_ms"].as_f64() > point["pass_ms"].as_f64()));
}
