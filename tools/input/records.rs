//! Reads JSON values from a file: JSON Lines, an array of them, or values spread over several lines.

use hunch_core::json::{ParseError, Value, parse_records};
use std::collections::VecDeque;
use std::io::{self, BufRead};

pub struct Record {
    /// Where it starts, counted from 1.
    pub line: usize,
    pub value: Result<Value, ParseError>,
}

/// JSON Lines are read as they come, and a broken line costs only itself. If the first line ends inside a value,
/// lines mean nothing, and the input is read as a whole.
pub struct Records<R> {
    input: R,
    lines_read: usize,
    has_begun: bool,
    pending: VecDeque<Record>,
}

impl<R: BufRead> Records<R> {
    pub fn new(input: R) -> Self {
        Records { input, lines_read: 0, has_begun: false, pending: VecDeque::new() }
    }

    /// False at the end of the input.
    fn read_line(&mut self) -> io::Result<bool> {
        let mut text = Vec::new();
        if self.input.read_until(b'\n', &mut text)? == 0 {
            return Ok(false);
        }
        let mut parsed = parse_records(text.trim_ascii_end());
        if !self.has_begun && parsed.as_ref().is_err_and(|error| error.runs_on) {
            self.input.read_to_end(&mut text)?;
            parsed = parse_records(&text);
        }
        let before = self.lines_read;
        match parsed {
            Ok(values) => {
                self.pending
                    .extend(values.into_iter().map(|(line, value)| Record { line: before + line, value: Ok(value) }));
            }
            Err(error) => {
                let value = Err(ParseError { line: before + error.line, ..error });
                self.pending.push_back(Record { line: before + 1, value });
            }
        }
        self.lines_read += 1;
        self.has_begun |= !self.pending.is_empty();
        Ok(true)
    }
}

impl<R: BufRead> Iterator for Records<R> {
    type Item = io::Result<Record>;

    fn next(&mut self) -> Option<io::Result<Record>> {
        while self.pending.is_empty() {
            match self.read_line() {
                Ok(true) => {}
                Ok(false) => return None,
                Err(error) => return Some(Err(error)),
            }
        }
        self.pending.pop_front().map(Ok)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    fn read(text: impl AsRef<[u8]>) -> Vec<String> {
        let describe = |Record { line, value }| match value {
            Ok(value) => format!("{line}: {value}"),
            Err(error) => format!("{line}: broken at {}:{}", error.line, error.column),
        };
        Records::new(text.as_ref()).map(Result::unwrap).map(describe).collect()
    }

    #[test]
    fn a_broken_line_costs_only_itself() {
        assert_eq!(read("\u{feff}\n{}\r\n\r\n{\"a\": \n{\"b\": 1}"), ["2: {}", "4: broken at 4:6", "5: {\"b\": 1}"]);
        assert_eq!(read("id,state\n{}"), ["1: broken at 1:1", "2: {}"]);
    }

    #[test]
    fn a_value_over_several_lines_is_read_whole() {
        assert_eq!(read("\n{\n\"a\": [\n{}\n]\n}\n{\n}\n"), ["2: {\"a\": [{}]}", "7: {}"]);
        assert_eq!(read("\n{\n\"a\": 1,\n}\n"), ["2: broken at 4:1"]);
    }

    #[test]
    fn utf_16_is_one_error_and_not_one_a_line() {
        assert_eq!(read(b"\xff\xfe{\0}\0\n\0{\0}\0\n\0"), ["1: broken at 1:1"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn every_layout_gives_the_same_values(texts: Vec<Vec<char>>, newline in "\n|\r\n|\r|\n\n| \t\n") {
            let values: Vec<_> = texts.iter().map(|text| serde_json::json!({"a": [String::from_iter(text)]})).collect();
            let joined = |spell: fn(&serde_json::Value) -> String| values.iter().map(spell).collect::<Vec<_>>().join("\n");
            let array = serde_json::json!(values);
            for layout in [joined(|v| format!("{v}")), joined(|v| format!("{v:#}")), format!("{array}"), format!("{array:#}")] {
                let text = layout.replace('\n', &newline);
                let read = Records::new(text.as_bytes()).map(|record| record.unwrap().value.unwrap().to_string());
                let read: Vec<serde_json::Value> = read.map(|text| serde_json::from_str(&text).unwrap()).collect();
                prop_assert_eq!(&read, &values);
            }
        }
    }
}
