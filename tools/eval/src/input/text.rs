//! A file's bytes as UTF-8 whose lines end in LF, read as they come.

use anyhow::{Result, ensure};
use hunch_checkpoint::text::{Decoder, Encoding};
use std::io::{self, BufRead, Cursor, Read};

/// The most bytes of a row. No request can carry more, and no more of a row is held.
pub const MAX_ROW_BYTES: usize = 64 << 20;
/// How a zip archive begins, and so a workbook.
pub const ZIP_MARK: &[u8] = b"PK\x03";
const PIECE_BYTES: usize = 16 << 10;

pub struct Text<'a> {
    input: Box<dyn BufRead + Send + 'a>,
    decoder: Decoder,
    piece: Vec<u8>,
    at: usize,
    is_after_cr: bool,
    has_ended: bool,
    /// The line of the next byte, from 1.
    pub line: usize,
    /// The column of the next byte, in characters from 1.
    pub column: usize,
}

impl<'a> Text<'a> {
    /// A byte order mark outranks `encoding`.
    pub fn new(mut input: impl BufRead + Send + 'a, encoding: Option<&'static Encoding>) -> Result<Self> {
        let mut head = Vec::new();
        let is_all = input.by_ref().take(3).read_to_end(&mut head)? < 3;
        ensure!(head != ZIP_MARK, "it is a zip archive, as a workbook is. For rows in .xlsx, give --questions");
        ensure!(head != b"\xd0\xcf\x11", "it is an .xls workbook, or has a password. Save it as plain .xlsx or CSV");
        ensure!(!head.starts_with(b"\x1f\x8b"), "it is compressed with gzip. Unpack it, or pipe it through zcat");
        let head = Cursor::new(head);
        let mut text = Text {
            input: if is_all { Box::new(head) } else { Box::new(head.chain(input)) },
            decoder: Decoder::new(encoding),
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

    /// The name of the file's encoding.
    pub fn encoding(&self) -> &'static str {
        self.decoder.encoding()
    }

    pub fn peek(&mut self) -> io::Result<Option<u8>> {
        Ok(self.fill_buf()?.first().copied())
    }

    /// Moves bytes to `row` up to the first that is not wanted. A row stops growing once it is past the limit.
    pub fn take_while(&mut self, row: &mut Vec<u8>, mut is_wanted: impl FnMut(u8) -> bool) -> io::Result<()> {
        loop {
            let piece = self.fill_buf()?;
            let taken = piece.iter().take_while(|&&byte| is_wanted(byte)).count();
            if row.len() <= MAX_ROW_BYTES {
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

    /// The rest of the line, or `most_bytes` of it, which is left to be read again.
    pub fn peek_line(&mut self, most_bytes: usize) -> io::Result<Vec<u8>> {
        let column = self.column;
        let mut line = Vec::new();
        while line.len() < most_bytes
            && let Some(byte) = self.peek()?.filter(|&byte| byte != b'\n')
        {
            line.push(byte);
            self.consume(1);
        }
        self.piece.splice(..self.at, line.iter().copied());
        self.at = 0;
        self.column = column;
        Ok(line)
    }

    fn read_piece(&mut self) -> io::Result<()> {
        let bytes = self.input.fill_buf()?;
        let bytes = &bytes[..bytes.len().min(PIECE_BYTES)];
        self.at = 0;
        self.piece.clear();
        self.has_ended = bytes.is_empty();
        self.decoder.decode(bytes, self.has_ended, &mut self.piece);
        let read = bytes.len();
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
                b'\n' => {
                    self.line += 1;
                    self.column = 1;
                }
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
