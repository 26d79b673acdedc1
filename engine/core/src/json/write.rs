//! A [`Value`] in the spelling of Python's `json.dumps(value, ensure_ascii=False)`.

use super::Value;
use alloc::format;
use core::fmt::{Display, Error, Formatter, Result};

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let separator = |index| if index == 0 { "" } else { ", " };
        match self {
            Value::Null => f.write_str("null"),
            Value::Bool(value) => write!(f, "{value}"),
            Value::Number(literal) if literal.contains(['.', 'e', 'E']) => {
                write_float(f, literal.parse().map_err(|_| Error)?)
            }
            Value::Number(literal) => f.write_str(if literal == "-0" { "0" } else { literal }),
            Value::String(text) => write_string(f, text),
            Value::Array(items) => {
                f.write_str("[")?;
                for (index, item) in items.iter().enumerate() {
                    write!(f, "{}{item}", separator(index))?;
                }
                f.write_str("]")
            }
            Value::Object(fields) => {
                f.write_str("{")?;
                for (index, (key, value)) in fields.iter().enumerate() {
                    f.write_str(separator(index))?;
                    write_string(f, key)?;
                    write!(f, ": {value}")?;
                }
                f.write_str("}")
            }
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

fn write_string(f: &mut Formatter<'_>, mut text: &str) -> Result {
    f.write_str("\"")?;
    while let Some(at) = text.bytes().position(|byte| byte < b' ' || byte == b'"' || byte == b'\\') {
        f.write_str(&text[..at])?;
        match text.as_bytes()[at] {
            b'"' => f.write_str("\\\""),
            b'\\' => f.write_str("\\\\"),
            b'\n' => f.write_str("\\n"),
            b'\r' => f.write_str("\\r"),
            b'\t' => f.write_str("\\t"),
            0x08 => f.write_str("\\b"),
            0x0c => f.write_str("\\f"),
            control => write!(f, "\\u{control:04x}"),
        }?;
        text = &text[at + 1..];
    }
    write!(f, "{text}\"")
}
