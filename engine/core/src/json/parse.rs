//! Bytes to a [`Value`].

use super::Value;
use alloc::{format, string::String, vec::Vec};
use core::fmt;

/// Bounds the recursion. A request has its own, lower limit.
const MAX_DEPTH: usize = 128;
/// A value takes some 30 times the two bytes that can spell it. This is twice the tokens of the longest request that
/// any model reads.
const MAX_VALUES: usize = 1 << 20;

/// Why a text is not JSON, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseError {
    pub cause: String,
    /// The line of the fault. Lines and columns count from 1, and columns are characters.
    pub line: usize,
    pub column: usize,
    /// The fault is not confined to this text: it stops inside a value, or is in another encoding.
    pub runs_on: bool,
    /// The text may be JSON, but it has too many values.
    pub is_too_large: bool,
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at line {}, column {}", self.cause, self.line, self.column)
    }
}

impl core::error::Error for ParseError {}

/// Reads one JSON value from UTF-8. A byte order mark is skipped and a lone surrogate escape becomes U+FFFD.
pub fn parse(bytes: &[u8]) -> Result<Value, ParseError> {
    let mut parser = Parser::new(bytes)?;
    let value = parser.value(0)?;
    match parser.next_token() {
        None => Ok(value),
        Some(_) => Err(parser.expected("nothing after the value")),
    }
}

/// Reads values that follow one another, each with the line that it starts on. An array stands for its elements.
pub fn parse_records(bytes: &[u8]) -> Result<Vec<(usize, Value)>, ParseError> {
    let mut parser = Parser::new(bytes)?;
    let mut line = 1;
    let mut counted = 0;
    let mut record = |parser: &mut Parser| {
        parser.next_token();
        line += parser.text[counted..parser.at].matches('\n').count();
        (counted, parser.values) = (parser.at, 0);
        Ok((line, parser.value(0)?))
    };
    let mut records = Vec::new();
    while let Some(first) = parser.next_token() {
        match first {
            b'[' => records.extend(parser.members("]", &mut record)?),
            _ => records.push(record(&mut parser)?),
        }
    }
    Ok(records)
}

/// An estimate, on the high side, of the memory that the value of `bytes` holds.
pub fn parsed_bytes(bytes: &[u8]) -> usize {
    let values = bytes.iter().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count();
    bytes.len() + 128 * values.min(MAX_VALUES)
}

fn error_at(bytes: &[u8], at: usize, cause: String) -> ParseError {
    let lines = || bytes[..at].rsplit(|&byte| byte == b'\n');
    let characters = lines().next().unwrap_or_default().iter().filter(|&&byte| byte & 0xc0 != 0x80).count();
    ParseError { cause, line: lines().count(), column: characters + 1, runs_on: at == bytes.len(), is_too_large: false }
}

struct Parser<'a> {
    text: &'a str,
    /// The next byte to read, which is always on a character boundary.
    at: usize,
    values: usize,
}

impl<'a> Parser<'a> {
    fn new(bytes: &'a [u8]) -> Result<Self, ParseError> {
        let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
        if matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, 1..=127, ..] | [1..=127, 0, ..]) {
            let cause = "expected UTF-8 but found what looks like UTF-16".into();
            return Err(ParseError { cause, line: 1, column: 1, runs_on: true, is_too_large: false });
        }
        let text = core::str::from_utf8(bytes).map_err(|error| {
            let at = error.valid_up_to();
            error_at(bytes, at, format!("expected UTF-8 but found the byte 0x{:02x}", bytes[at]))
        })?;
        Ok(Parser { text, at: 0, values: 0 })
    }

    fn error(&self, cause: String) -> ParseError {
        error_at(self.text.as_bytes(), self.at, cause)
    }

    fn expected(&self, what: &str) -> ParseError {
        self.error(match self.text[self.at..].chars().next() {
            Some(found) => format!("expected {what} but found {found:?}"),
            None => format!("expected {what} but the text ends"),
        })
    }

    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    fn eat(&mut self, word: &str) -> bool {
        let found = self.text[self.at..].starts_with(word);
        self.at += if found { word.len() } else { 0 };
        found
    }

    fn skip_while(&mut self, wanted: impl Fn(u8) -> bool) -> usize {
        let skipped = self.text.as_bytes()[self.at..].iter().take_while(|&&byte| wanted(byte)).count();
        self.at += skipped;
        skipped
    }

    fn next_token(&mut self) -> Option<u8> {
        self.skip_while(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r'));
        self.peek()
    }

    fn eat_token(&mut self, word: &str) -> bool {
        self.next_token();
        self.eat(word)
    }

    fn value(&mut self, depth: usize) -> Result<Value, ParseError> {
        let first = self.next_token();
        self.values += 1;
        if self.values > MAX_VALUES {
            let error = self.error(format!("it passes the limit of {MAX_VALUES} JSON values"));
            return Err(ParseError { is_too_large: true, ..error });
        }
        if ["NaN", "Infinity", "-Infinity"].iter().any(|word| self.text[self.at..].starts_with(word)) {
            return Err(self.error("expected a finite number but found NaN or Infinity".into()));
        }
        match first {
            Some(b'[' | b'{') if depth == MAX_DEPTH => Err(self.error("values are nested too deeply".into())),
            Some(b'[') => self.members("]", |parser| parser.value(depth + 1)).map(Value::Array),
            Some(b'{') => Ok(Value::Object(merge_repeats(self.members("}", |parser| parser.field(depth + 1))?))),
            Some(b'"') => self.string().map(Value::String),
            Some(b'-' | b'0'..=b'9') => self.number(),
            _ if self.eat("null") => Ok(Value::Null),
            _ if self.eat("true") => Ok(Value::Bool(true)),
            _ if self.eat("false") => Ok(Value::Bool(false)),
            _ => Err(self.expected("a value")),
        }
    }

    /// Reads from an opening bracket to its `close`.
    fn members<T>(
        &mut self,
        close: &str,
        mut member: impl FnMut(&mut Self) -> Result<T, ParseError>,
    ) -> Result<Vec<T>, ParseError> {
        self.at += 1;
        let mut members = Vec::new();
        while !self.eat_token(close) {
            if !members.is_empty() && !self.eat(",") {
                return Err(self.expected(&format!("',' or '{close}'")));
            }
            members.push(member(self)?);
        }
        Ok(members)
    }

    fn field(&mut self, depth: usize) -> Result<(String, Value), ParseError> {
        if self.next_token() != Some(b'"') {
            return Err(self.expected("a key in double quotes"));
        }
        let key = self.string()?;
        if !self.eat_token(":") {
            return Err(self.expected("':'"));
        }
        Ok((key, self.value(depth)?))
    }

    fn digits(&mut self) -> Result<(), ParseError> {
        if self.skip_while(|byte| byte.is_ascii_digit()) == 0 { Err(self.expected("a digit")) } else { Ok(()) }
    }

    fn number(&mut self) -> Result<Value, ParseError> {
        let start = self.at;
        self.eat("-");
        if !self.eat("0") {
            self.digits()?;
        }
        let integer_end = self.at;
        if self.eat(".") {
            self.digits()?;
        }
        if self.eat("e") || self.eat("E") {
            let _signed = self.eat("+") || self.eat("-");
            self.digits()?;
        }
        let literal = &self.text[start..self.at];
        if self.at > integer_end && !literal.parse().is_ok_and(f64::is_finite) {
            self.at = start;
            return Err(self.error("a number is too large to be finite".into()));
        }
        Ok(Value::Number(literal.into()))
    }

    fn string(&mut self) -> Result<String, ParseError> {
        self.at += 1;
        let mut string = String::new();
        loop {
            let start = self.at;
            self.skip_while(|byte| byte >= b' ' && byte != b'"' && byte != b'\\');
            string.push_str(&self.text[start..self.at]);
            if self.eat("\"") {
                return Ok(string);
            } else if self.eat("\\") {
                string.push(self.escape()?);
            } else if let Some(byte) = self.peek() {
                return Err(self.error(format!("a string holds an unescaped {:?}", char::from(byte))));
            } else {
                return Err(self.expected("the string's closing quote"));
            }
        }
    }

    /// Reads an escape, from after its backslash.
    fn escape(&mut self) -> Result<char, ParseError> {
        let character = match self.peek() {
            Some(byte @ (b'"' | b'\\' | b'/')) => char::from(byte),
            Some(b'b') => '\u{8}',
            Some(b'f') => '\u{c}',
            Some(b'n') => '\n',
            Some(b'r') => '\r',
            Some(b't') => '\t',
            Some(b'u') => return self.code_point(),
            _ => return Err(self.expected("one of \" \\ / b f n r t u after a backslash")),
        };
        self.at += 1;
        Ok(character)
    }

    /// Reads from the `u` of an escape, taking the next escape too if the two are a surrogate pair.
    fn code_point(&mut self) -> Result<char, ParseError> {
        self.at += 1;
        let mut code = self.code_unit()?;
        let after_first = self.at;
        if (0xd800..0xdc00).contains(&code) && self.eat("\\u") {
            match self.code_unit()? {
                low @ 0xdc00..0xe000 => code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00),
                _ => self.at = after_first,
            }
        }
        Ok(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER))
    }

    fn code_unit(&mut self) -> Result<u32, ParseError> {
        (0..4).try_fold(0, |code, _| {
            let digit = self.peek().and_then(|byte| char::from(byte).to_digit(16));
            let digit = digit.ok_or_else(|| self.expected("four hex digits after \\u"))?;
            self.at += 1;
            Ok(code * 16 + digit)
        })
    }
}

/// Leaves each key in its first place with its last value. Sorting keeps a huge object from costing n².
fn merge_repeats(mut fields: Vec<(String, Value)>) -> Vec<(String, Value)> {
    let mut by_key: Vec<usize> = (0..fields.len()).collect();
    by_key.sort_by_key(|&index| &fields[index].0);
    let mut kept = alloc::vec![true; fields.len()];
    for pair in by_key.windows(2).rev() {
        let earlier = pair[0];
        let later = pair[1];
        if fields[earlier].0 == fields[later].0 {
            fields.swap(earlier, later);
            kept[later] = false;
        }
    }
    let mut kept = kept.into_iter();
    fields.retain(|_| kept.next() == Some(true));
    fields
}
