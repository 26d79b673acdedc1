//! What is written where, and what is never written to.

use super::bulk::{ask, values};
use super::request;
use crate::common::{fails, reference_data, succeeds, tiny_model};
use serde_json::json;
use std::fs::{self, File};

#[test]
fn what_is_being_read_is_never_written_to_and_no_message_advises_deleting_it() {
    let dir = tempfile::tempdir().unwrap();
    let at = |name: &str| dir.path().join(name);
    let rows = format!("{}\n", request("Shut."));
    let questions = request("")["questions"].to_string();
    let files = [("rows.txt", &*rows), ("x.resume", &rows), ("questions.txt", &questions), ("notes.txt", "mine")];
    for (name, text) in files {
        fs::write(at(name), text).unwrap();
    }
    fs::hard_link(at("rows.txt"), at("link.txt")).unwrap();
    let appended = |name: &str| File::options().append(true).open(at(name)).unwrap();
    let run = |flags: &str| ask(dir.path(), flags);
    for (said, cause) in [
        (fails(run("rows.txt").stdout(appended("rows.txt"))), "standard output is the same file as rows.txt"),
        (fails(run("-").stdin(File::open(at("rows.txt")).unwrap()).stdout(appended("link.txt"))), "same file"),
        (fails(&mut run("rows.txt --out rows.txt")), "--out is the same file as rows.txt"),
        (fails(&mut run("rows.txt --out link.txt")), "--out is the same file as rows.txt"),
        (fails(&mut run("rows.txt --questions questions.txt --out questions.txt")), "same file as --questions"),
        (fails(&mut run("x.resume --out x")), "x.resume is not a note"),
        (fails(&mut run("rows.txt --out notes.txt")), "notes.txt exists"),
        (fails(&mut run("rows.txt --out answers.XLSX")), "does not write .xlsx"),
        (fails(&mut run("rows.txt --out answers.csv.gz")), "does not write .gz"),
    ] {
        assert!(said.contains(cause) && !said.contains("delete"), "{said}");
    }
    for (name, text) in files {
        assert_eq!(fs::read_to_string(at(name)).unwrap(), text);
    }
    assert!(!at("answers.XLSX").exists());
}

#[test]
fn a_table_has_a_levels_text_with_the_expected_score_and_marks_random_weights() {
    let model = tiny_model("d3-lite");
    let folder = model.path();
    let levels = ["P4", "P3", "P2"];
    let row = json!({"id": "T-1", "state": "Down.", "questions": {"sev": {"type": "score", "criteria": levels}}});
    fs::write(folder.join("rows.txt"), row.to_string()).unwrap();
    let [line] = values(&succeeds(&mut ask(folder, "rows.txt"))).try_into().unwrap();
    assert_eq!([&line["id"], &line["x_synthetic"]], [&json!("T-1"), &json!(true)]);

    let answer = &line["answers"]["sev"];
    let probability = |place: usize| answer["probabilities"][place.to_string()].as_f64().unwrap();
    let best = (0..3).max_by(|&a, &b| probability(a).total_cmp(&probability(b))).unwrap();
    let all = serde_json::Value::from_iter((0..3).map(|place| (levels[place], probability(place)))).to_string();
    let header = ["id", r#""sev""#, r#""sev.score""#, r#""sev.probability""#, r#""sev.probabilities""#];
    let cells = [
        r#""T-1""#.into(),
        format!("{:?}", levels[best]),
        answer["score"].to_string(),
        probability(best).to_string(),
        format!("\"{}\"", all.replace('"', "\"\"")),
        r#""random weights""#.into(),
        String::new(),
    ];
    for (name, by) in [("out.csv", ","), ("out.tsv", "\t")] {
        succeeds(&mut ask(folder, &format!("rows.txt --out {name}")));
        let expected = format!("\u{feff}{}{by}\"x_warning\"{by}\"error\"\n{}\n", header.join(by), cells.join(by));
        assert_eq!(fs::read_to_string(folder.join(name)).unwrap(), expected);
    }
}

#[test]
fn each_ignored_field_is_named_once_and_an_id_is_none() {
    let model = tiny_model("d3-lite");
    let mut row = request("Shut.");
    row["id"] = json!(7);
    row["keep_alive"] = json!("5m");
    let mut last = row.clone();
    last["questions"]["q"]["weight"] = json!(2);
    fs::write(model.path().join("rows.txt"), format!("{row}\n{row}\n{last}\n{last}")).unwrap();
    let output = ask(model.path(), "rows.txt").output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    let named: Vec<_> = said.lines().filter_map(|line| Some(line.split_once("unknown fields: ")?.1)).collect();
    assert_eq!((output.status.code(), named), (Some(0), vec!["keep_alive", "questions.*.weight"]));
}

#[test]
fn the_fields_that_were_dropped_are_read_or_refused_by_name() {
    let Some(rows) = reference_data("field/dropped-fields.jsonl") else { return };
    let model = tiny_model("d3-lite");
    let output = ask(model.path(), "--verify none").arg(rows).output().unwrap();
    let [plain, described, knowledge, choice, misnamed] =
        values(str::from_utf8(&output.stdout).unwrap()).try_into().unwrap();
    assert!([&plain, &described, &choice].iter().all(|line| line["answers"]["q"].is_object()));
    assert_ne!(plain["answers"], described["answers"]);
    assert_eq!(knowledge["detail"][0]["loc"], json!(["body", "knowledgeName"]));
    assert_eq!(misnamed["detail"][0]["loc"], json!(["body", "questions", "q", "instruction"]));
}
