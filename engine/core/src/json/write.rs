//! A [`Value`] in the spellings of Python's `json.dumps`, and in that of its `repr`.

use super::Value;
use alloc::{format, vec::Vec};
use core::fmt::{Display, Error, Formatter, Result};

/// The default is `json.dumps(value, ensure_ascii=False)`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Spelling {
    pub layout: Layout,
    pub notation: Notation,
    pub sorts_keys: bool,
}

/// Where written JSON has spaces and line breaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Layout {
    /// One line, with a space after each comma and colon.
    #[default]
    Spaced,
    Compact,
    /// A line an item, and this many spaces a level.
    Indented(usize),
}

/// Whose spelling of strings and constants a value is written in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Notation {
    #[default]
    Json,
    AsciiJson,
    Python,
}

struct Spelled<'a> {
    value: &'a Value,
    spelling: Spelling,
    level: usize,
}

impl Value {
    pub(crate) fn spelled(&self, spelling: Spelling) -> impl Display {
        Spelled { value: self, spelling, level: 0 }
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        self.spelled(Spelling::default()).fmt(f)
    }
}

impl Display for Spelled<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let is_python = self.spelling.notation == Notation::Python;
        match self.value {
            Value::Null => f.write_str(if is_python { "None" } else { "null" }),
            Value::Bool(value) if is_python => f.write_str(if *value { "True" } else { "False" }),
            Value::Bool(value) => write!(f, "{value}"),
            Value::Number(literal) if literal.contains(['.', 'e', 'E']) => {
                write_float(f, literal.parse().map_err(|_| Error)?)
            }
            Value::Number(literal) => f.write_str(if literal == "-0" { "0" } else { literal }),
            Value::String(text) => self.string(f, text),
            Value::Array(items) => self.members(f, ["[", "]"], items.iter().map(|item| (None, item))),
            Value::Object(fields) => {
                let mut fields: Vec<_> = fields.iter().map(|(key, value)| (Some(key.as_str()), value)).collect();
                if self.spelling.sorts_keys {
                    fields.sort_by_key(|(key, _)| *key);
                }
                self.members(f, ["{", "}"], fields.into_iter())
            }
        }
    }
}

impl Spelled<'_> {
    fn members<'a>(
        &self,
        f: &mut Formatter<'_>,
        [open, close]: [&str; 2],
        members: impl ExactSizeIterator<Item = (Option<&'a str>, &'a Value)>,
    ) -> Result {
        let layout = self.spelling.layout;
        let is_empty = members.len() == 0;
        let new_line = |f: &mut Formatter<'_>, level: usize| match layout {
            Layout::Indented(spaces) if !is_empty => write!(f, "\n{:1$}", "", spaces * level),
            _ => Ok(()),
        };
        f.write_str(open)?;
        for (index, (key, value)) in members.enumerate() {
            if index > 0 {
                f.write_str(if layout == Layout::Spaced { ", " } else { "," })?;
            }
            new_line(f, self.level + 1)?;
            if let Some(key) = key {
                self.string(f, key)?;
                f.write_str(if layout == Layout::Compact { ":" } else { ": " })?;
            }
            Spelled { value, spelling: self.spelling, level: self.level + 1 }.fmt(f)?;
        }
        new_line(f, self.level)?;
        f.write_str(close)
    }

    fn string(&self, f: &mut Formatter<'_>, text: &str) -> Result {
        match self.spelling.notation {
            Notation::Json => write_string(f, text, u8::MAX),
            Notation::AsciiJson => write_string(f, text, b'~'),
            Notation::Python => write_python_string(f, text),
        }
    }
}

fn write_float(f: &mut Formatter<'_>, value: f64) -> Result {
    let shortest = format!("{value:e}");
    let decimals = shortest.bytes().take_while(|&byte| byte != b'e').filter(u8::is_ascii_digit).count() - 1;
    // Between two shortest spellings that are equally near, Rust takes the upper and Python the even one.
    let even = format!("{value:.decimals$e}");
    let scientific = if even.parse() == Ok(value) { even } else { shortest };
    let (mantissa, exponent) = scientific.split_once('e').ok_or(Error)?;
    let exponent: i32 = exponent.parse().map_err(|_| Error)?;
    if !(-4..16).contains(&exponent) {
        return write!(f, "{mantissa}e{exponent:+03}");
    }
    let sign = if value.is_sign_negative() { "-" } else { "" };
    let digits = mantissa.replace(['-', '.'], "");
    match usize::try_from(exponent) {
        Err(_) => write!(f, "{sign}0.{}{digits}", "0".repeat((-1 - exponent) as usize)),
        Ok(last) if last < decimals => write!(f, "{sign}{}.{}", &digits[..=last], &digits[last + 1..]),
        Ok(last) => write!(f, "{sign}{digits}{}.0", "0".repeat(last - decimals)),
    }
}

fn write_string(f: &mut Formatter<'_>, mut text: &str, last_plain: u8) -> Result {
    f.write_str("\"")?;
    while let Some(at) = text.bytes().position(|byte| byte < b' ' || byte > last_plain || byte == b'"' || byte == b'\\')
    {
        f.write_str(&text[..at])?;
        let mut rest = text[at..].chars();
        match rest.next().ok_or(Error)? {
            '"' => f.write_str("\\\""),
            '\\' => f.write_str("\\\\"),
            '\n' => f.write_str("\\n"),
            '\r' => f.write_str("\\r"),
            '\t' => f.write_str("\\t"),
            '\x08' => f.write_str("\\b"),
            '\x0c' => f.write_str("\\f"),
            other => other.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| write!(f, "\\u{unit:04x}")),
        }?;
        text = rest.as_str();
    }
    write!(f, "{text}\"")
}

fn write_python_string(f: &mut Formatter<'_>, text: &str) -> Result {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    write!(f, "{quote}")?;
    for character in text.chars() {
        match (character, u32::from(character)) {
            ('\\' | '\n' | '\r' | '\t', _) => write!(f, "{}", character.escape_default()),
            _ if character == quote => write!(f, "\\{quote}"),
            _ if is_printable(character) => write!(f, "{character}"),
            (_, code @ ..0x100) => write!(f, "\\x{code:02x}"),
            (_, code @ ..0x1_0000) => write!(f, "\\u{code:04x}"),
            (_, code) => write!(f, "\\U{code:08x}"),
        }?;
    }
    write!(f, "{quote}")
}

/// Rust's debug form escapes the same Unicode categories as Python, and a combining mark only at a text's start.
fn is_printable(character: char) -> bool {
    if character.is_ascii() {
        return !character.is_ascii_control();
    }
    format!(" {character}").escape_debug().count() == 2
}
