//! The same rows in each format, and labels wherever a row may carry them.

use super::{CLEAN, ONE, expected, read, state, table, utf16};
use crate::input::TableOptions;
use crate::input::rows::{Fault, Rows};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

/// Written by XlsxWriter. `Clean` and `Titled` hold the rows of `CLEAN`, `Kinds` has a cell of each kind,
/// `Uncalculated` is hidden, and `Empty` is empty.
const WORKBOOK: &[u8] = include_bytes!("sheets.xlsx");

#[test]
fn flat_json_and_a_workbook_read_as_the_csv_does() {
    let clean = table(ONE, CLEAN, "");
    let first = json!({"id": "a", "text": "Café, \"shut\"\r\nall day", "open": false});
    let second = json!({"open": "yes", "id": "007", "text": " 1.50 "});
    let array = json!([first, second]);
    for bytes in [format!("\n{first}\n{second}").into(), format!(" {array}").into(), utf16(&format!("{array:#}"))] {
        assert_eq!(table(ONE, bytes, ""), clean);
    }
    for flags in ["--sheet clean", "--sheet Titled", "--sheet Titled --header-line 4"] {
        assert_eq!(table(ONE, WORKBOOK, flags), clean, "{flags}");
    }
    assert_eq!(table(ONE, format!("[Export] May\n{CLEAN}"), ""), clean);
}

#[test]
fn the_only_sheet_that_has_the_named_columns_is_read() {
    let cases = table(ONE, WORKBOOK, "--state-column value").unwrap();
    assert_eq!(cases, table(ONE, WORKBOOK, "--sheet Kinds").unwrap());
}

#[test]
fn a_workbook_whose_part_has_another_checksum_is_refused() {
    let mut archive = zip::ZipArchive::new(std::io::Cursor::new(WORKBOOK)).unwrap();
    let sum = archive.by_name("xl/sharedStrings.xml").unwrap().crc32().to_le_bytes();
    let mut bytes = WORKBOOK.to_vec();
    for at in (0..WORKBOOK.len()).filter(|&at| WORKBOOK[at..].starts_with(&sum)) {
        bytes[at] ^= 1;
    }
    assert!(table(ONE, bytes, "--sheet Clean").unwrap_err().contains("checksum"));
}

#[test]
fn a_workbooks_cells_are_read_as_their_values() {
    let states: Vec<String> = table(ONE, WORKBOOK, "--sheet Kinds").unwrap().iter().map(state).collect();
    let dates = ["2026-10-03 09:12", "2026-10-03", "09:05:07", "36:00"];
    assert_eq!(states, [&["10231", "0.3", "-49.9"][..], &dates, &["TRUE", "#DIV/0!", "ab", "=1+1"]].concat());
}

#[test]
fn a_field_that_the_first_row_lacks_is_a_column_of_a_file_and_a_fault_in_a_pipe() {
    let rows = "{\"a\": 1.50, \"open\": 1}\n{\"a\": [2], \"b\": \"x\"}";
    let states: Vec<String> = table(ONE, rows, "").unwrap().iter().map(state).collect();
    assert_eq!(states, [r#"{"a": "1.50", "b": ""}"#, r#"{"a": "[2]", "b": "x"}"#]);

    let questions = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&questions, ONE).unwrap();
    let options = TableOptions { questions: Some(questions.path().into()), ..TableOptions::default() };
    let mut piped = Rows::stream(rows.as_bytes(), &options).unwrap();
    assert!(piped.read().unwrap().unwrap().content.is_ok());
    let second = piped.read().unwrap().unwrap().content;
    assert!(matches!(second, Err(Fault::Other(cause)) if cause.contains("lacks the field \"b\"")));
}

#[test]
fn what_could_be_read_in_two_ways_is_refused() {
    for (bytes, flags, message) in [
        (WORKBOOK, "", "any of the sheets [\"Clean\", \"Titled\", \"Kinds\"]. Give --sheet"),
        (WORKBOOK, "--state-column text", "Give --sheet"),
        (WORKBOOK, "--state-column note", "none of the sheets"),
        (WORKBOOK, "--sheet May", "no sheet is named \"May\""),
        (WORKBOOK, "--sheet Empty", "it holds no header"),
        (WORKBOOK, "--sheet Uncalculated", "line 2: cell 2 is a formula that was never calculated"),
        (&WORKBOOK[..2000], "", "no sound .xlsx workbook"),
        (b"\xd0\xcf\x11\xe0", "", "an .xls workbook"),
        (CLEAN.as_bytes(), "--sheet Clean", "--sheet is for a workbook"),
        (br#"{"count": 1, "tickets": [{"text": "a"}]}"#, "", "those under \"tickets\""),
        (br#"{"text": {"0": "a"}, "open": {"0": true}}"#, "", "orient=\"records\""),
        (br#"{"state": "s", "questions": {"q": {"type": "noul"}}}"#, "", "has its own questions"),
        (br#"[{"text": "a", "open": 1}, 7]"#, "", "line 1: a row must be an object"),
        (b"[]", "", "it holds no rows"),
    ] {
        let error = table(ONE, bytes, flags).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
    assert!(read(WORKBOOK, "").unwrap_err().contains("give --questions"));
}

#[test]
fn an_unnamed_first_column_is_the_id() {
    for (text, flags, id) in [
        (",text,open\n5,Ajar,True", "", "5"),
        ("\"\",\"text\",\"open\"\n\"door\",\"Ajar\",TRUE", "", "door"),
        (",text\n5,Ajar", "--unlabelled open", "5"),
        (",id,text,open\n5,a,Ajar,yes", "", "a"),
        (",text,open\n,Ajar,yes", "", "rows-1"),
    ] {
        let [case] = &table(ONE, text, flags).unwrap()[..] else { panic!("{text}") };
        assert_eq!((&*case.id, &*state(case)), (id, "Ajar"));
    }
}

#[test]
fn labels_beside_a_request_or_in_its_questions_are_scored_and_never_sent() {
    let plain = json!({"state": "s", "questions": {"a": {"type": "noul"}, "b": {"type": "noul"}}});
    let mut beside = plain.clone();
    beside["expected"] = json!({"b": true});
    beside["set"] = json!("rows");
    beside["id"] = json!("rows-1");
    let mut within = plain.clone();
    within["questions"]["b"]["label"] = json!("yes");
    for row in [&beside, &within, &json!({"id": "rows-1", "body": within})] {
        let [case] = &read(row.to_string(), "").unwrap()[..] else { panic!("{row}") };
        assert_eq!((&*case.id, expected(case)), ("rows-1", vec![None, Some(1)]));
        assert_eq!(case.body.to_string().replace(' ', ""), plain.to_string());
    }
    within["expected"] = json!({"b": false});
    assert!(read(within.to_string(), "").unwrap_err().contains("Keep one of the two"));
    assert!(read(plain.to_string(), "").unwrap_err().contains("no question has a `label`"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_texts_are_the_same_rows_in_json_as_in_csv(texts in prop::collection::vec(["([\",\r\n{=0]|.){0,6}"; 2], 1..4)) {
        let quoted = |text: &String| format!("\"{}\"", text.replace('"', "\"\""));
        let lines: String = texts.iter().map(|[a, b]| format!("\nno,{},{}", quoted(a), quoted(b))).collect();
        let objects: Vec<_> = texts.iter().map(|[a, b]| json!({"open": "no", "a": a, "b": b})).collect();
        let from_csv = table(ONE, format!("open,a,b{lines}"), "").unwrap();
        prop_assert_eq!(table(ONE, json!(objects).to_string(), "").unwrap(), from_csv);
    }

    #[test]
    fn a_damaged_workbook_gives_its_rows_or_an_error(at in 0..WORKBOOK.len(), bit in 0..8u8) {
        let mut bytes = WORKBOOK.to_vec();
        bytes[at] ^= 1 << bit;
        if let Ok(cases) = table(ONE, bytes, "--sheet Clean") {
            prop_assert_eq!(cases, table(ONE, CLEAN, "").unwrap());
        }
    }
}
