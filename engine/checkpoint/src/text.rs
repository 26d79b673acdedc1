//! The one place where the bytes of a user's file become text: UTF-8, or what its byte order mark says.

use anyhow::{Result, anyhow};
use encoding_rs::{DecoderResult, UTF_8};
use std::path::Path;

pub use encoding_rs::Encoding;

/// Stands for bytes that could not be decoded. UTF-8 never holds it, so the part that it is in fails, and no other.
const UNDECODABLE: u8 = 0xff;

/// Turns a file into UTF-8 a piece at a time.
pub struct Decoder(encoding_rs::Decoder);

impl Decoder {
    /// A byte order mark outranks `encoding`, and is dropped.
    pub fn new(encoding: Option<&'static Encoding>) -> Decoder {
        Decoder(encoding.unwrap_or(UTF_8).new_decoder())
    }

    /// The name of the file's encoding, once its first bytes have been decoded.
    pub fn encoding(&self) -> &'static str {
        self.0.encoding().name()
    }

    /// Appends a piece to `out`, which is left invalid as UTF-8 at each place where the piece is damaged.
    pub fn decode(&mut self, mut piece: &[u8], is_last: bool, out: &mut Vec<u8>) {
        let mut buffer = [0; 4096];
        loop {
            let (result, read, written) = self.0.decode_to_utf8_without_replacement(piece, &mut buffer, is_last);
            out.extend_from_slice(&buffer[..written]);
            piece = &piece[read..];
            match result {
                DecoderResult::InputEmpty => return,
                DecoderResult::OutputFull => {}
                DecoderResult::Malformed(..) => out.push(UNDECODABLE),
            }
        }
    }
}

/// The text of a whole file's bytes. The error names the first damaged line.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let mut decoder = Decoder::new(None);
    let mut decoded = Vec::with_capacity(bytes.len());
    decoder.decode(bytes, true, &mut decoded);
    String::from_utf8(decoded).map_err(|error| {
        let sound = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = 1 + sound.iter().filter(|&&byte| byte == b'\n').count();
        anyhow!("line {line} is not {}. Save the file as UTF-8", decoder.encoding())
    })
}

/// The text of the file at `path`. No error names the file.
pub fn read(path: &Path) -> Result<String> {
    decode(&std::fs::read(path)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn damage_is_named_by_its_line_and_never_replaced() {
        assert_eq!(decode(b"a\nCaf\xe9").unwrap_err().to_string(), "line 2 is not UTF-8. Save the file as UTF-8");
        for cut_short in [&b"\xff\xfea\0b"[..], b"\xff\xfe\0\xd8"] {
            assert!(decode(cut_short).unwrap_err().to_string().starts_with("line 1 is not UTF-16LE"));
        }
    }

    proptest! {
        #![proptest_config(crate::tests::seeded())]

        #[test]
        fn a_marked_text_comes_back_whole_however_it_is_cut(text in "(.|\n|\u{feff}){0,9}(é{3000})?", piece_bytes in 1..9usize) {
            let marked = format!("\u{feff}{text}");
            let wide = |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect();
            for bytes in [marked.clone().into_bytes(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)] {
                prop_assert_eq!(&decode(&bytes).unwrap(), &text);
                let mut decoder = Decoder::new(None);
                let mut decoded = Vec::new();
                for piece in bytes.chunks(piece_bytes).chain([&[][..]]) {
                    decoder.decode(piece, piece.is_empty(), &mut decoded);
                }
                prop_assert_eq!(decoded, text.as_bytes());
            }
        }
    }
}
