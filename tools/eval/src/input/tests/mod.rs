//! Whole files through the labelled reader.

mod formats;

use super::labelled::{self, Case};
use super::{ScoreLabels, TableOptions};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

const ONE: &str = r#"{"open": {"type": "noul", "instructions": "Is it open?"}}"#;
const THREE: &str = r#"{"open": {"type": "noul", "instructions": "Is it open?"},
    "who": {"type": "choice", "criteria": {"Cook": null, "cleaner": null}},
    "soon": {"type": "score", "criteria": ["later", "now"]}}"#;
const CLEAN: &str = "id,text,open\na,\"Café, \"\"shut\"\"\nall day\",no\n007, 1.50 ,yes\n";

/// The options that these flags stand for.
fn options(flags: &str) -> TableOptions {
    let mut options = TableOptions::default();
    for &[flag, value] in flags.split_whitespace().collect::<Vec<_>>().as_chunks().0 {
        match flag {
            "--questions" => options.questions = Some(value.into()),
            "--label-column" => options.label_column.push(value.into()),
            "--unlabelled" => options.unlabelled.push(value.into()),
            "--state-column" => options.state_column.push(value.into()),
            "--id-column" => options.id_column = Some(value.into()),
            "--sheet" => options.sheet = Some(value.into()),
            "--header-line" => options.header_line = value.parse().ok(),
            "--encoding" => options.encoding = encoding_rs::Encoding::for_label(value.as_bytes()),
            "--score-labels" => options.score_labels.push(match value {
                "index" => (None, ScoreLabels::Index),
                "from-1" => (None, ScoreLabels::FromOne),
                "text" => (None, ScoreLabels::Text),
                "rank=from-1" => (Some("rank".into()), ScoreLabels::FromOne),
                _ => panic!("{value}"),
            }),
            _ => panic!("{flag}"),
        }
    }
    options
}

fn read(bytes: impl AsRef<[u8]>, flags: &str) -> Result<Vec<Case>, String> {
    let table = options(flags);
    let mut cases = Vec::new();
    let read = labelled::read("folder/rows.txt", bytes.as_ref(), &table, &mut cases);
    read.map(|()| cases).map_err(|error| format!("{error:#}"))
}

fn table(questions: &str, bytes: impl AsRef<[u8]>, flags: &str) -> Result<Vec<Case>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, questions).unwrap();
    read(bytes, &format!("--questions {} {flags}", file.path().display()))
}

fn state(case: &Case) -> String {
    case.body.get("state").unwrap().show().into()
}

fn expected(case: &Case) -> Vec<Option<usize>> {
    case.questions.iter().map(|asked| asked.expected).collect()
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn score_with(field: &str, value: serde_json::Value) -> String {
    let question = json!({"criteria": ["low", "high"], "instructions": "How?", "type": "score"});
    let mut item = json!({"id": "a", "state": "s", "question": question, "labels": ["0", "1"], "expected": 1});
    item[field] = value;
    item.to_string()
}

fn wrapped(expected: &str) -> String {
    let row =
        format!(r#"{{"id": 1, "set": "x", "body": {{"state": "s", "questions": {THREE}}}, "expected": {expected}}}"#);
    row.replace('\n', "")
}

#[test]
fn an_items_request_keeps_the_files_order_and_leaves_out_null_criteria() {
    let text = r#"{"id": 1, "state": {"z": 1, "a": 2}, "labels": ["b", "a"], "expected": "a", "question":
        {"criteria": {"a": null, "b": "B"}, "type": "choice", "hint": "a"}}
        {"id": 2, "state": "", "labels": ["no", "yes"], "expected": null, "question":
        {"criteria": null, "instructions": "Is it?", "type": "noul"}}"#;
    let [choice, noul] = &read(text, "").unwrap()[..] else { panic!() };
    let question = r#"{"criteria": {"a": null, "b": "B"}, "type": "choice"}"#;
    let request = format!(r#"{{"state": {{"z": 1, "a": 2}}, "questions": {{"decision": {question}}}}}"#);
    assert_eq!((choice.body.to_string(), &*choice.set), (request, "rows"));
    assert!(noul.body.to_string().ends_with(r#"{"instructions": "Is it?", "type": "noul"}}}"#));
    assert_eq!([expected(choice), expected(noul)], [[Some(1)], [None]]);
}

#[test]
fn an_excluded_item_is_not_scored() {
    let with = |reason| expected(&read(score_with("provenance", json!({"exclude_reason": reason})), "").unwrap()[0]);
    assert_eq!([with(json!("ambiguous")), with(json!(null))], [[None], [Some(1)]]);
}

#[test]
fn a_request_of_several_questions_is_labelled_by_name() {
    let case = &read(wrapped(r#"{"soon": "Now", "open": false}"#), "").unwrap()[0];
    assert_eq!((&*case.id, &*case.set, expected(case)), ("1", "x", vec![Some(0), None, Some(1)]));
    assert_eq!((&*case.questions[1].kind, case.questions[1].labels.join(" ")), ("choice", "Cook cleaner".into()));
}

#[test]
fn a_fault_in_json_names_its_line_and_cause() {
    let first = score_with("id", json!("first"));
    for (second, message) in [
        ("{\"id\": 1".into(), "starts at line 2 is not JSON: expected ',' or '}'"),
        ("{\"id\": 1}".into(), "line 2: a labelled row is an object with"),
        (score_with("id", json!(null)), "line 2: `id` must be a string"),
        (score_with("question", json!("How?")), "line 2: `question` must be an object"),
        (score_with("expected", json!("high")), "line 2: `expected` is \"high\""),
        (score_with("labels", json!(["1", "2"])), "line 2: the labels are [\"1\", \"2\"]"),
        (wrapped(r#"{"opne": true}"#), "line 2: `expected` names \"opne\""),
        (wrapped("null").replace("state", "sate"), "line 2: `body` must be a request, with a `state`"),
        (wrapped("true"), "line 2: `expected` must be an object"),
        (wrapped(r#"{"soon": 2}"#), "line 2: the label of \"soon\": 2 is"),
        (first.clone(), "line 2: the id \"first\" is that of an earlier item"),
    ] {
        let error = read(format!("{first}\n{second}"), "").unwrap_err();
        assert!(error.contains(message), "{error}");
    }
    assert_eq!(read("\n", "").unwrap_err(), "it holds no items");
    assert!(read(CLEAN, "").unwrap_err().ends_with("For CSV, give --questions"));
}

#[test]
fn a_table_as_people_save_it_reads_as_the_clean_one() {
    let clean = table(ONE, CLEAN, "").unwrap();
    let read: Vec<_> = clean.iter().map(|case| (&*case.id, state(case), expected(case)[0])).collect();
    assert_eq!(read, [("a", "Café, \"shut\"\nall day".into(), Some(0)), ("007", " 1.50 ".into(), Some(1))]);
    let separated = |by: &str| CLEAN.replace(',', by).replace(&format!("Café{by}"), "Café,");
    for bytes in [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into(),
        CLEAN.replace('\n', "\r").trim_end().into(),
        utf16(&separated("\t")),
        separated(", ").into(),
        format!("Shops, May\n,,\n{CLEAN}").into(),
        format!("sep=;\n{}", separated(";")).into(),
        format!("Shops\n\n{}", CLEAN.replace("no\n", "no\n\n , ,\n")).into(),
        format!("\"Shops, 5\"\" signs\",,\nMay\n{CLEAN}").into(),
        CLEAN.replace("id,text,open", " ID ,\"The\ntext\",Open,").replace("no\n", "FALSE,\n").into(),
        CLEAN.replace("open", "label").replace("no\n", "0\n").replace("yes", " Yes").into(),
    ] {
        assert_eq!(table(ONE, &bytes, "").as_ref(), Ok(&clean), "{}", String::from_utf8_lossy(&bytes));
    }
    let (legacy, ..) = encoding_rs::WINDOWS_1252.encode(CLEAN);
    assert_eq!(table(ONE, legacy, "--encoding windows-1252").as_ref(), Ok(&clean));
    for flags in ["--label-column open", "--header-line 2"] {
        assert_eq!(table(ONE, format!("Shops, May, all\n{CLEAN}"), flags).as_ref(), Ok(&clean));
    }
}

#[test]
fn looking_below_a_header_of_unknown_names_loses_nothing() {
    let options = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&options, ONE).unwrap();
    let options = TableOptions { questions: Some(options.path().into()), ..TableOptions::default() };
    let input = std::io::BufReader::with_capacity(2, &b"a,b\n\n,\nlong one,\"x\ny\"\n1,2"[..]);
    let mut rows = super::rows::Rows::stream(input, &options).unwrap();
    let read = std::iter::from_fn(|| rows.read().unwrap())
        .map(|row| format!("{} {}", row.line, row.content.ok().unwrap().body.take("state")));
    assert_eq!(read.collect::<Vec<_>>(), [r#"4 {"a": "long one", "b": "x\ny"}"#, r#"6 {"a": "1", "b": "2"}"#]);
}

#[test]
fn labels_and_ids_never_reach_the_state() {
    let text = "key,id,subject,gold,who,soon,label,set,group,note\nk,i,Door,1,COOK,,l,s,g,Ajar\n";
    let flags = "--id-column key --label-column open=gold";
    let case = &table(THREE, text, flags).unwrap()[0];
    assert_eq!(state(case), r#"{"subject": "Door", "note": "Ajar"}"#);
    assert_eq!((&*case.id, &*case.set, case.group.as_deref()), ("k", "s", Some("g")));
    assert_eq!(expected(case), [Some(1), Some(0), None]);
    assert_eq!(state(&table(THREE, text, &format!("{flags} --state-column note")).unwrap()[0]), "Ajar");
    for column in ["key", "gold"] {
        let error = table(THREE, text, &format!("{flags} --state-column {column}")).unwrap_err();
        assert!(error.contains("must not read it"), "{error}");
    }
}

#[test]
fn a_table_that_is_broken_or_ambiguous_names_its_line_and_cause() {
    let lone_surrogate = [utf16("id,text,open\na,b,no\nc,"), vec![0, 0xd8, b',', 0, b'y', 0]].concat();
    for (bytes, flags, message) in [
        (&b"id,text,open\na,Caf\xe9,no"[..], "", "line 2: cell 2 holds bytes that are not UTF-8"),
        (&lone_surrogate, "", "line 3: cell 2 holds bytes that are not UTF-16LE"),
        (&utf16(CLEAN)[2..], "", "line 1 holds zero bytes"),
        (b"id,text,open\na,\"b,no\nc,\"d\",no", "", "line 2: a quote opens a cell"),
        (b"id,open,text\na,no,\"b", "", "line 2: a quote opens a cell"),
        (b"id,text,open\na,\"b\" c,no", "", "line 2: text follows a cell's closing quote"),
        (b"id,text,open\na,b,c,no", "", "line 2: ',' splits it into 4"),
        (b"id,text,open\n\na,b", "", "line 3: ',' splits it into 2"),
        (b"id,text,open\n,b,no", "", "line 2: its id is blank"),
        (b"id,text,open\na,b,no\nid,text,open", "", "line 3: it repeats the header"),
        (b"id,text,open\na,b,maybe", "", "line 2: the label of \"open\": \"maybe\" is none"),
        (b"text,,open\nb,0,no", "", "line 2: cell 2 is under no name"),
        (b",id,text,open\nlost,a,b,no", "", "line 2: cell 1 is under no name"),
        (b"text,Text,open\na,b,no", "", "line 1, the header: columns 1 and 2 are both named"),
        (b"text,label,open\na,no,no", "", "could hold the labels"),
        (b"a,b;open\n1,2;no", "", "line 1: ',' or ';' could separate"),
        (b"text\nshut, sadly\n", "", "line 1 could be a title above line 2"),
        (b"Shops, May\ntext,open\nshut,no", "", "line 1 or line 2 could be the header"),
        (b"text\nshut\n", "", "line 1 could be a title, or the header"),
        (b"text,gold\nshut,no", "", "Give --label-column open=COLUMN"),
        (b"Shops\ntext,gold\n", "--label-column glod", "The cells of line 2 are [\"text\", \"gold\"]"),
    ] {
        let error = table(ONE, bytes, flags).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
    assert!(table(THREE, CLEAN, "--label-column open").unwrap_err().contains("must be QUESTION=COLUMN"));
    assert!(table(r#"{"q": {"type": "bool"}}"#, CLEAN, "").unwrap_err().contains("`type` must be"));
}

#[test]
fn levels_that_are_numbers_are_not_taken_for_places_unasked() {
    let stars = r#"{"stars": {"type": "score", "criteria": ["1", "2", "3"]}}"#;
    let label = |flags| table(stars, "text,stars\na,2\n", flags).map(|cases| expected(&cases[0])[0]);
    assert!(label("").unwrap_err().contains("line 2: the label of \"stars\": \"2\" could be"));
    assert_eq!((label("--score-labels text"), label("--score-labels index")), (Ok(Some(1)), Ok(Some(2))));
}

#[test]
fn a_question_with_no_label_column_stops_the_run_unless_it_is_excused() {
    let text = "text,is_open,who,soon\nAjar,yes,cook,now\n";
    let error = table(THREE, text, "").unwrap_err();
    assert!(error.contains("--label-column open=COLUMN, or --unlabelled open"), "{error}");
    let case = &table(THREE, text, "--label-column open=is_open").unwrap()[0];
    assert_eq!((state(case), expected(case)), ("Ajar".into(), vec![Some(1), Some(0), Some(1)]));
    assert_eq!(expected(&table(THREE, text, "--unlabelled open").unwrap()[0]), [None, Some(0), Some(1)]);
    assert!(table(THREE, text, "--unlabelled opne").unwrap_err().contains("none of the questions"));
}

#[test]
fn numbers_are_places_from_0_only_where_a_0_or_a_flag_says_so() {
    let question = json!({"type": "score", "criteria": ["low", "mid", "high"]});
    let questions = json!({"rank": question}).to_string();
    let places = |cases: Vec<Case>| cases.iter().map(|case| expected(case)[0].unwrap()).collect::<Vec<_>>();
    let in_table = |labels: &str, flags: &str| {
        let rows: String = labels.split(' ').map(|label| format!("\nx,{label}")).collect();
        table(&questions, format!("text,rank{rows}"), flags).map(places)
    };
    for labels in ["1", "1 2", "2.0 high", "1 2 3"] {
        assert!(in_table(labels, "").unwrap_err().contains("--score-labels from-1"), "{labels}");
    }
    assert_eq!(in_table("2 0", ""), Ok(vec![2, 0]));
    assert_eq!(in_table("1 2 low", "--score-labels index"), Ok(vec![1, 2, 0]));
    assert_eq!(in_table("1 3.0 Mid", "--score-labels rank=from-1 --score-labels text"), Ok(vec![0, 2, 1]));
    assert!(in_table("0 1", "--score-labels from-1").unwrap_err().contains("is not the place, from 1"));

    let row = |label| json!({"id": label, "body": {"state": "", "questions": {"rank": question}}, "expected": label});
    let rows = format!("{}\n{}", row(1), row(2));
    assert!(read(&rows, "").unwrap_err().contains("--score-labels from-1"));
    assert_eq!(read(&rows, "--score-labels from-1").map(places), Ok(vec![0, 1]));
}

#[test]
fn a_wide_table_takes_time_in_proportion_to_its_columns() {
    let seconds = |columns: usize| {
        let names: String = (0..columns).map(|column| format!("column {column},")).collect();
        let text = format!("{names}open\n{}yes\n", "cell,".repeat(columns));
        let once = |_| {
            let started = std::time::Instant::now();
            assert_eq!(state(&table(ONE, &text, "").unwrap()[0]).matches("cell").count(), columns);
            started.elapsed().as_secs_f64()
        };
        (0..3).map(once).fold(f64::MAX, f64::min)
    };
    // Forty times the columns take at most 40 times as long if it is linear, and 1,600 times if it is quadratic.
    let narrow = seconds(250);
    let wide = seconds(10_000);
    assert!(wide < 200.0 * narrow, "{narrow} s and {wide} s");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_cell_comes_back_as_it_was_written(
        texts in prop::collection::vec("([\",;\t|\n =0]|[^\r]){0,8}(x{1100})?", 1..5),
        delimiter in "[,;\t|]",
        newline in "\n|\r\n|\r",
        is_utf16: bool,
    ) {
        let cell = |text: &String| match text.contains(['"', '\n']) || text.contains(&delimiter) {
            true => format!("\"{}\"", text.replace('"', "\"\"")),
            false => text.clone(),
        };
        let rows: String = texts.iter().map(|text| format!("\nyes{delimiter}{}", cell(text))).collect();
        let text = format!("open{delimiter}text{rows}").replace('\n', &newline);
        let cases = table(ONE, if is_utf16 { utf16(&text) } else { text.into() }, "").unwrap();
        prop_assert_eq!(cases.iter().map(state).collect::<Vec<_>>(), texts);
    }

    #[test]
    fn any_text_gives_rows_or_names_a_line(rows in "([\",\n]|a|,yes\n){1,12}") {
        match table(ONE, format!("text,open\n{rows}"), "") {
            Ok(cases) => prop_assert!(cases.len() <= rows.lines().count()),
            Err(error) => prop_assert!(error.starts_with("line ") || error == "it holds no items", "{}", error),
        }
    }
}
