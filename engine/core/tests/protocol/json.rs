use hunch_core::json::{Value, parse, parse_records};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use std::io::Write;
use std::process::{Command, Stdio};

fn respelled(text: &str) -> String {
    parse(text.as_bytes()).unwrap().to_string()
}

#[test]
fn numbers_are_spelled_as_python_spells_them() {
    for (literal, python) in [
        ("1.0", "1.0"),
        ("1e2", "100.0"),
        ("1.50", "1.5"),
        ("1E-5", "1e-05"),
        ("0.0001", "0.0001"),
        ("1e15", "1000000000000000.0"),
        ("1e16", "1e+16"),
        ("-0.0", "-0.0"),
        ("-0", "0"),
        ("1e-999", "0.0"),
        ("5e-324", "5e-324"),
        ("1.7976931348623157e308", "1.7976931348623157e+308"),
        ("123456789012345678901234567890", "123456789012345678901234567890"),
        // Halfway between two shortest spellings.
        ("1125899906842624.25", "1125899906842624.2"),
    ] {
        assert_eq!(respelled(literal), python);
    }
}

#[test]
fn strings_escape_only_what_python_escapes() {
    assert_eq!(
        respelled(r#""\"\\\/\b\f\n\r\t\u001F\u007f\u00e9\ud83d\udd27""#),
        "\"\\\"\\\\/\\b\\f\\n\\r\\t\\u001f\x7fé🔧\""
    );
}

#[test]
fn a_lone_surrogate_becomes_the_replacement_character() {
    assert_eq!(
        respelled(r#""\ud83c|\udd27|\ud83d\u0041|\ud83d\ud83d\udd27""#),
        "\"\u{fffd}|\u{fffd}|\u{fffd}A|\u{fffd}🔧\""
    );
}

#[test]
fn a_repeated_key_keeps_its_first_place_and_its_last_value() {
    assert_eq!(respelled(r#"{"b":1,"a":2,"b":3,"c":4,"\u0062":5}"#), r#"{"b": 5, "a": 2, "c": 4}"#);
}

#[test]
fn a_byte_order_mark_is_skipped() {
    assert_eq!(respelled("\u{feff}[ ]"), "[]");
}

#[test]
fn an_error_says_what_and_where() {
    let deep = "[".repeat(100_000);
    for (text, message) in [
        (&b""[..], "expected a value but the text ends at line 1, column 1"),
        ("{\n \"é\": 1,}".as_bytes(), "expected a key in double quotes but found '}' at line 2, column 9"),
        (b"{'a': 1}", "expected a key in double quotes but found '\\'' at line 1, column 2"),
        (b"[01]", "expected ',' or ']' but found '1' at line 1, column 3"),
        (b"[NaN]", "expected a finite number but found NaN or Infinity at line 1, column 2"),
        (b"[1e999]", "a number is too large to be finite at line 1, column 2"),
        (b"\"a\nb\"", "a string holds an unescaped '\\n' at line 1, column 3"),
        (b"\"caf\xe9\"", "expected UTF-8 but found the byte 0xe9 at line 1, column 5"),
        (b"\xff\xfe{\0}\0", "expected UTF-8 but found what looks like UTF-16 at line 1, column 1"),
        (b"{} {}", "expected nothing after the value but found '{' at line 1, column 4"),
        (deep.as_bytes(), "values are nested too deeply at line 1, column 129"),
    ] {
        assert_eq!(parse(text).unwrap_err().to_string(), message);
    }
}

#[test]
fn records_know_their_lines() {
    let records = parse_records(b"\n{\"a\":\n[1]} {}\r\n[\n 2,\n 3]\n").unwrap();
    let records: Vec<_> = records.iter().map(|(line, value)| format!("{line}: {value}")).collect();
    assert_eq!(records, ["2: {\"a\": [1]}", "3: {}", "5: 2", "6: 3"]);
    assert!(parse_records(b"{}\n{\"a\": [").unwrap_err().runs_on);
    assert!(!parse_records(b"{}\n{\"a\": ]").unwrap_err().runs_on);
}

/// Valid JSON on one line, in every spelling that a number, a string or a repeated key can have.
pub fn documents() -> impl Strategy<Value = String> {
    let bits = any::<u64>().prop_map(f64::from_bits).prop_filter("finite", |value| value.is_finite());
    let leaf = prop_oneof![
        "null|true|false",
        r"-?(0|[1-9][0-9]{0,24})(\.[0-9]{1,20})?([eE][-+]?[0-9]{1,2})?",
        bits.prop_map(|value| format!("{value:e}")),
        // Short binary fractions are where two shortest spellings tie.
        (0..1u64 << 53, 0..12).prop_map(|(whole, shift)| format!("{:.12}", whole as f64 / f64::from(1 << shift))),
        any::<Vec<char>>().prop_map(|text| serde_json::to_string(&String::from_iter(text)).unwrap()),
        r#""(\\u00[0-9a-fA-F]{2}|\\ud83d\\udd[0-9A-F]{2}|\\[/bfnrt]|[a-z]){0,6}""#,
    ];
    leaf.prop_recursive(4, 24, 6, |inner| {
        let field = ("[a-c]?", inner.clone()).prop_map(|(key, value)| format!("\"{key}\" :\t{value}"));
        prop_oneof![
            prop::collection::vec(inner, 0..6).prop_map(|items| format!("[{}]", items.join(","))),
            prop::collection::vec(field, 0..6).prop_map(|fields| format!("{{ {} }}", fields.join(" , "))),
        ]
    })
}

#[test]
fn python_writes_the_same_bytes() {
    let script = "import json, sys\n\
        for line in sys.stdin.buffer.readlines():\n\
        \tsys.stdout.buffer.write(json.dumps(json.loads(line), ensure_ascii=False).encode() + b'\\n')";
    let Ok(mut python) =
        Command::new("python3").args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()
    else {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "python3 is absent, and CI skips nothing");
        return std::io::stderr().write_all(b"skipped: python3 is absent\n").unwrap();
    };
    let strategy = documents();
    let mut runner = TestRunner::new(crate::seeded());
    let documents: Vec<String> = (0..5000).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect();
    python.stdin.take().unwrap().write_all(documents.join("\n").as_bytes()).unwrap();
    let output = String::from_utf8(python.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(output.lines().count(), documents.len());
    for (document, python) in documents.iter().zip(output.lines()) {
        assert_eq!(respelled(document), python, "{document}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_string_survives_writing_and_reading(text: Vec<char>) {
        let value = Value::String(String::from_iter(text));
        prop_assert_eq!(parse(value.to_string().as_bytes()).unwrap(), value);
    }

    #[test]
    fn damaged_text_is_accepted_only_if_serde_json_accepts_it(
        document in documents(),
        at: prop::sample::Index,
        byte in prop_oneof![any::<u8>(), prop::sample::select(b"\"\\{}[],:-+.e0 ".to_vec())],
    ) {
        let mut bytes = document.into_bytes();
        *at.get_mut(&mut bytes) = byte;
        // Unlike serde_json, we take lone surrogates.
        prop_assume!(!bytes.windows(3).any(|window| window.eq_ignore_ascii_case(b"\\ud")));
        prop_assert_eq!(parse(&bytes).is_ok(), serde_json::from_slice::<serde_json::Value>(&bytes).is_ok());
    }
}
