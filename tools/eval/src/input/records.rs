//! Reads JSON values one at a time: JSON Lines, an array of them, or values spread over several lines.

use super::text::{MAX_ROW_BYTES, Text};
use anyhow::{Result, bail};
use hunch_core::json::{ParseError, Value, parse, parse_records};
use std::collections::VecDeque;
use std::io::BufRead;

pub struct Record {
    /// Where it starts, counted from 1.
    pub line: usize,
    pub value: Result<Value, ParseError>,
}

/// The first line settles it.
#[derive(Clone, Copy, PartialEq)]
enum Spacing {
    Unknown,
    /// A broken line costs only itself.
    Lines,
    /// Brackets say where a value ends. If they do not balance, nothing after it can be read.
    Spread,
}

/// Follows brackets and strings, to find where a value ends without parsing it.
#[derive(Default)]
struct Nesting {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl Nesting {
    /// False for a line break in a string, after which there is no telling what is inside one.
    fn feed(&mut self, byte: u8) -> bool {
        let is_escaped = std::mem::take(&mut self.is_escaped);
        match (self.is_in_string, byte) {
            (true, b'\n') => return false,
            (true, b'\\') => self.is_escaped = !is_escaped,
            (_, b'"') if !is_escaped => self.is_in_string ^= true,
            (false, b'{' | b'[') => self.depth += 1,
            (false, b'}' | b']') => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        true
    }

    fn is_closed(&self) -> bool {
        self.depth == 0 && !self.is_in_string
    }
}

pub struct Records<'a> {
    text: Text<'a>,
    spacing: Spacing,
    /// The line on which the array that is being read opened.
    array_line: Option<usize>,
    has_met_array: bool,
    is_after_member: bool,
    pending: VecDeque<Record>,
}

impl<'a> Records<'a> {
    pub fn new(text: Text<'a>) -> Self {
        Records {
            text,
            spacing: Spacing::Unknown,
            array_line: None,
            has_met_array: false,
            is_after_member: false,
            pending: VecDeque::new(),
        }
    }

    /// Whether any value so far stood in an array.
    pub fn has_met_array(&self) -> bool {
        self.has_met_array
    }

    /// An error means that the rest cannot be read.
    pub fn read(&mut self) -> Result<Option<Record>> {
        while self.pending.is_empty() {
            let next = self.text.skip(b" \t\n")?;
            let line = self.text.line;
            match (self.array_line, next) {
                (None, None) => return Ok(None),
                (None, Some(b'[')) if self.spacing != Spacing::Lines => {
                    self.text.consume(1);
                    self.array_line = Some(line);
                    self.has_met_array = true;
                    self.is_after_member = false;
                }
                (None, Some(_)) => self.read_lines()?,
                (Some(opened), None) => bail!("the text ends at line {line}, inside the array from line {opened}"),
                (Some(opened), Some(b']')) => {
                    self.text.consume(1);
                    self.array_line = None;
                    self.settle(if line == opened { Spacing::Lines } else { Spacing::Spread });
                }
                (Some(_), Some(b',')) if self.is_after_member => {
                    self.text.consume(1);
                    self.is_after_member = false;
                }
                (Some(_), Some(_)) if self.is_after_member => {
                    bail!("expected ',' or ']' after a row at line {line}, column {}", self.text.column)
                }
                (Some(_), Some(_)) => self.read_member()?,
            }
        }
        Ok(self.pending.pop_front())
    }

    fn settle(&mut self, spacing: Spacing) {
        if self.spacing == Spacing::Unknown {
            self.spacing = spacing;
        }
    }

    /// One line, or those up to the end of the value that it opens.
    fn read_lines(&mut self) -> Result<()> {
        let start = (self.text.line, self.text.column);
        let mut row = Vec::new();
        let mut nesting = Nesting::default();
        self.text.take_while(&mut row, |byte| byte != b'\n' && nesting.feed(byte))?;
        if self.spacing == Spacing::Unknown {
            let runs_on = parse_records(&row).is_err_and(|error| error.runs_on);
            self.settle(if runs_on { Spacing::Spread } else { Spacing::Lines });
        }
        if self.spacing == Spacing::Spread {
            self.text.take_while(&mut row, |byte| !(byte == b'\n' && nesting.is_closed()) && nesting.feed(byte))?;
            self.check_closed(&nesting, start, &row)?;
        }
        match self.parse(start, row.trim_ascii_end(), parse_records) {
            Ok(values) => {
                let record = |(line, value): (usize, Value)| Record { line: start.0 + line - 1, value: Ok(value) };
                self.pending.extend(values.into_iter().map(record));
            }
            Err(error) => self.pending.push_back(Record { line: start.0, value: Err(error) }),
        }
        Ok(())
    }

    fn read_member(&mut self) -> Result<()> {
        let start = (self.text.line, self.text.column);
        let mut row = Vec::new();
        let mut nesting = Nesting::default();
        let mut has_opened = false;
        self.text.take_while(&mut row, |byte| {
            has_opened |= !nesting.is_closed();
            !(nesting.is_closed() && (has_opened || b",]".contains(&byte))) && nesting.feed(byte)
        })?;
        self.check_closed(&nesting, start, &row)?;
        self.is_after_member = true;
        self.pending.push_back(Record { line: start.0, value: self.parse(start, &row, parse) });
        Ok(())
    }

    fn check_closed(&self, nesting: &Nesting, start: (usize, usize), row: &[u8]) -> Result<()> {
        if nesting.is_closed() {
            return Ok(());
        }
        let parsed = self.parse(start, &row[..row.len().min(MAX_ROW_BYTES)], parse_records);
        let cause = parsed.err().map(|error| format!(": {error}")).unwrap_or_default();
        bail!("the JSON that starts at line {} is never closed{cause}", start.0)
    }

    /// Places an error in the file, for a row that starts at `line` and `column`.
    fn parse<T>(
        &self,
        (line, column): (usize, usize),
        row: &[u8],
        parse: fn(&[u8]) -> Result<T, ParseError>,
    ) -> Result<T, ParseError> {
        if row.len() > MAX_ROW_BYTES {
            let cause = format!("it passes the limit of {MAX_ROW_BYTES} bytes");
            return Err(ParseError { cause, line, column, runs_on: false, is_too_large: true });
        }
        parse(row).map_err(|mut error| {
            if str::from_utf8(row).is_err() {
                error.cause = format!("expected {} but found other bytes", self.text.encoding());
            }
            let column = error.column + if error.line == 1 { column - 1 } else { 0 };
            ParseError { line: line + error.line - 1, column, ..error }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use std::io::{BufReader, Read};

    fn read(text: impl AsRef<[u8]>) -> Vec<String> {
        let mut records = Records::new(Text::new(text.as_ref(), None).unwrap());
        let mut read = Vec::new();
        loop {
            read.push(match records.read() {
                Ok(Some(Record { line, value: Ok(value) })) => format!("{line}: {value}"),
                Ok(Some(Record { line, value: Err(at) })) => format!("{line}: broken at {}:{}", at.line, at.column),
                Ok(None) => return read,
                Err(error) => return [read, vec![error.to_string()]].concat(),
            });
        }
    }

    #[test]
    fn a_broken_line_costs_only_itself() {
        assert_eq!(read("\u{feff}\n{}\r\n\r\n{\"a\": \n{\"b\": 1}"), ["2: {}", "4: broken at 4:6", "5: {\"b\": 1}"]);
        assert_eq!(read("id,state\n{}"), ["1: broken at 1:1", "2: {}"]);
        assert_eq!(read("{}\n{}} {\n\u{feff}[{}]"), ["1: {}", "2: broken at 2:3", "3: {}"]);
    }

    #[test]
    fn a_value_over_several_lines_is_read_whole() {
        assert_eq!(read("\n{\n\"a\": [\n{}\n]\n}\n{\n}\n"), ["2: {\"a\": [{}]}", "7: {}"]);
        assert_eq!(read("\n{\n\"a\": 1,\n}\n{\n}"), ["2: broken at 4:1", "5: {}"]);
    }

    #[test]
    fn a_broken_member_costs_only_itself_unless_its_end_cannot_be_found() {
        assert_eq!(read("[{}, {\"é\": x}, 7,\n{}]"), ["1: {}", "1: broken at 1:12", "1: 7", "2: {}"]);
        assert_eq!(read("[{},\n{}"), ["1: {}", "2: {}", "the text ends at line 2, inside the array from line 1"]);
        assert_eq!(read("[{}\n{}]"), ["1: {}", "expected ',' or ']' after a row at line 2, column 1"]);
        for text in ["[{},\n{\"a\": {},\n{}", "[{},\n{\"a},\n{}]", "{\n} {\"a\": 1,\n{\n}"] {
            assert!(read(text).last().unwrap().contains("is never closed: expected"), "{:?}", read(text));
        }
    }

    #[test]
    fn an_endless_array_gives_its_first_rows() {
        let endless = BufReader::new(b"[{}, {}, ".chain(std::io::repeat(b' ')));
        let mut records = Records::new(Text::new(endless, None).unwrap());
        for _ in 0..2 {
            assert_eq!(records.read().unwrap().unwrap().value, Ok(Value::object([])));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn every_layout_gives_the_same_values(
            texts in prop::collection::vec("([\\]\\[{}\",\\\\\r\n]|.){0,8}", 0..5),
            newline in "\n|\r\n|\r|\n\n| \t\n",
            is_utf16: bool,
            piece_bytes in 1..40usize,
        ) {
            let values: Vec<_> = texts.iter().map(|text| serde_json::json!({"a": [text]})).collect();
            let joined = |spell: fn(&serde_json::Value) -> String| values.iter().map(spell).collect::<Vec<_>>().join("\n");
            let array = serde_json::json!(values);
            for layout in [joined(|v| format!("{v}")), joined(|v| format!("{v:#}")), format!("{array}"), format!("{array:#}")] {
                let text = format!("\u{feff}{}", layout.replace('\n', &newline));
                let bytes: Vec<u8> = if is_utf16 { text.encode_utf16().flat_map(u16::to_be_bytes).collect() } else { text.into() };
                let mut records = Records::new(Text::new(BufReader::with_capacity(piece_bytes, &bytes[..]), None).unwrap());
                let read = std::iter::from_fn(|| records.read().unwrap()).map(|record| record.value.unwrap().to_string());
                let read: Vec<serde_json::Value> = read.map(|text| serde_json::from_str(&text).unwrap()).collect();
                prop_assert_eq!(&read, &values);
            }
        }

        #[test]
        fn any_text_is_read_to_an_end(text in "[\\]\\[{}\",:\\\\\n1 é]{0,24}") {
            prop_assert!(read(&text).len() <= text.len() + 1);
        }
    }
}
