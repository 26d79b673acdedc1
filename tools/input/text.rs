//! A file's bytes as UTF-8 whose lines end in LF, read as they come.

use anyhow::{Result, ensure};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use std::io::{self, BufRead, Cursor, Read};

/// No request can carry more, and no more of a row is held.
pub const MOST_ROW_BYTES: usize = 64 << 20;
/// Stands for what could not be decoded. UTF-8 never holds it, so the row that it is in fails, and no other.
const UNDECODABLE: u8 = 0xff;
const PIECE_BYTES: usize = 16 << 10;

pub struct Text<'a> {
    input: Box<dyn BufRead + Send + 'a>,
    /// `None` for UTF-8, whose bytes are left for the row's reader to judge.
    decoder: Option<Decoder>,
    piece: Vec<u8>,
    at: usize,
    is_after_cr: bool,
    has_ended: bool,
    /// Of the next byte, both from 1. Columns are characters.
    pub line: usize,
    pub column: usize,
}

impl<'a> Text<'a> {
    /// A byte order mark outranks `encoding`.
    pub fn new(mut input: impl BufRead + Send + 'a, encoding: Option<&'static Encoding>) -> Result<Self> {
        let mut head = Vec::new();
        let is_all = input.by_ref().take(3).read_to_end(&mut head)? < 3;
        ensure!(head != b"PK\x03", "it is a zip archive, as a workbook is. Save the sheet as CSV");
        ensure!(!head.starts_with(b"\x1f\x8b"), "it is compressed with gzip. Unpack it, or pipe it through zcat");
        let (encoding, mark_bytes) = Encoding::for_bom(&head).unwrap_or((encoding.unwrap_or(UTF_8), 0));
        let head = Cursor::new(head.split_off(mark_bytes));
        let mut text = Text {
            input: if is_all { Box::new(head) } else { Box::new(head.chain(input)) },
            decoder: (encoding != UTF_8).then(|| encoding.new_decoder_without_bom_handling()),
            piece: Vec::new(),
            at: 0,
            is_after_cr: false,
            has_ended: false,
            line: 1,
            column: 1,
        };
        ensure!(
            !text.fill_buf()?.iter().take(3).any(|&byte| byte == 0),
            "line 1 holds zero bytes, as UTF-32 does, and UTF-16 with no byte order mark. \
             Save it as UTF-8, or give --encoding utf-16le or utf-16be"
        );
        Ok(text)
    }

    /// The file's encoding, unless that is UTF-8.
    pub fn decoded_from(&self) -> Option<&'static str> {
        self.decoder.as_ref().map(|decoder| decoder.encoding().name())
    }

    pub fn peek(&mut self) -> io::Result<Option<u8>> {
        Ok(self.fill_buf()?.first().copied())
    }

    /// Moves bytes to `row` up to the first that is not wanted. A row stops growing once it is past the limit.
    pub fn take_while(&mut self, row: &mut Vec<u8>, mut is_wanted: impl FnMut(u8) -> bool) -> io::Result<()> {
        loop {
            let piece = self.fill_buf()?;
            let taken = piece.iter().take_while(|&&byte| is_wanted(byte)).count();
            if row.len() <= MOST_ROW_BYTES {
                row.extend(&piece[..taken]);
            }
            let is_done = piece.is_empty() || taken < piece.len();
            self.consume(taken);
            if is_done {
                return Ok(());
            }
        }
    }

    /// Returns the byte after those skipped.
    pub fn skip(&mut self, skipped: &[u8]) -> io::Result<Option<u8>> {
        while self.peek()?.is_some_and(|byte| skipped.contains(&byte)) {
            self.consume(1);
        }
        self.peek()
    }

    /// The rest of the line, which is left to be read again.
    pub fn peek_line(&mut self) -> io::Result<Vec<u8>> {
        let (column, mut line) = (self.column, Vec::new());
        while line.len() <= MOST_ROW_BYTES
            && let Some(byte) = self.peek()?.filter(|&byte| byte != b'\n')
        {
            line.push(byte);
            self.consume(1);
        }
        self.piece.splice(..self.at, line.iter().copied());
        (self.at, self.column) = (0, column);
        Ok(line)
    }

    fn read_piece(&mut self) -> io::Result<()> {
        let bytes = self.input.fill_buf()?;
        let bytes = &bytes[..bytes.len().min(PIECE_BYTES)];
        self.at = 0;
        self.piece.clear();
        self.has_ended = bytes.is_empty();
        let read = match &mut self.decoder {
            None => {
                self.piece.extend(bytes);
                bytes.len()
            }
            Some(decoder) => {
                self.piece.resize(PIECE_BYTES, 0);
                let (result, read, written) =
                    decoder.decode_to_utf8_without_replacement(bytes, &mut self.piece, self.has_ended);
                self.piece.truncate(written);
                self.piece.extend(matches!(result, DecoderResult::Malformed(..)).then_some(UNDECODABLE));
                read
            }
        };
        self.input.consume(read);
        self.piece.retain_mut(|byte| {
            let is_after_cr = std::mem::replace(&mut self.is_after_cr, *byte == b'\r');
            let is_kept = !(is_after_cr && *byte == b'\n');
            *byte = if *byte == b'\r' { b'\n' } else { *byte };
            is_kept
        });
        Ok(())
    }
}

impl BufRead for Text<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.at == self.piece.len() && !self.has_ended {
            self.read_piece()?;
        }
        Ok(&self.piece[self.at..])
    }

    fn consume(&mut self, bytes: usize) {
        for &byte in &self.piece[self.at..self.at + bytes] {
            match byte {
                b'\n' => (self.line, self.column) = (self.line + 1, 1),
                0x80..0xc0 => {}
                _ => self.column += 1,
            }
        }
        self.at += bytes;
    }
}

impl Read for Text<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let bytes = self.fill_buf()?.read(out)?;
        self.consume(bytes);
        Ok(bytes)
    }
}
