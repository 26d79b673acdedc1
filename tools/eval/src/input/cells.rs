//! Splits CSV into cells. `csv_core` makes something of any quote, so each cell is checked against its spelling.

use super::grid::MAX_COLUMNS;
use super::text::MAX_ROW_BYTES;
use csv_core::{ReadFieldResult, Reader, ReaderBuilder, Terminator};
use std::io::{self, BufRead};

pub const QUOTING: &str = "A cell that holds a quote goes in quotes, with its own doubled";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    /// Text follows a closing quote, on the line where the cell began.
    StrayQuote,
    /// A quote opens a cell and nothing closes it, so the cell may have swallowed other rows.
    OpenQuote,
    TooLarge,
}

#[derive(Default)]
pub struct Cells {
    pub cells: Vec<Vec<u8>>,
    pub flaw: Option<Flaw>,
}

pub struct Splitter {
    reader: Reader,
    pub delimiter: u8,
    /// A space after the delimiter belongs to it.
    is_spaced: bool,
}

impl Splitter {
    pub fn new(delimiter: u8, is_spaced: bool) -> Self {
        let reader = ReaderBuilder::new().delimiter(delimiter).terminator(Terminator::Any(b'\n')).build();
        Splitter { reader, delimiter, is_spaced }
    }

    /// The next record, of no cells at the end. `input` must not be at an empty line.
    pub fn read(&mut self, input: &mut impl BufRead) -> io::Result<Cells> {
        let mut record = Cells::default();
        let mut cell = Vec::new();
        let mut spelling = Vec::new();
        let mut buffer = [0; 1024];
        let mut record_bytes = 0;
        loop {
            let piece = input.fill_buf()?;
            let (result, read, written) = self.reader.read_field(piece, &mut buffer);
            spelling.extend(&piece[..read]);
            cell.extend(&buffer[..written]);
            input.consume(read);
            record_bytes += read;
            if record_bytes > MAX_ROW_BYTES || record.cells.len() > MAX_COLUMNS {
                return Ok(Cells { flaw: Some(Flaw::TooLarge), ..record });
            }
            match result {
                ReadFieldResult::InputEmpty | ReadFieldResult::OutputFull => {}
                ReadFieldResult::End => return Ok(record),
                ReadFieldResult::Field { record_end } => {
                    // Less the delimiter or line break, which the text's last cell may lack.
                    spelling.truncate(spelling.len() - read.min(1));
                    if spelling.starts_with(b"\"") && spelling != quoted(&cell) {
                        let is_open = cell.contains(&b'\n') || [&spelling[..], b"\""].concat() == quoted(&cell);
                        record.flaw =
                            if is_open { Some(Flaw::OpenQuote) } else { record.flaw.or(Some(Flaw::StrayQuote)) };
                    }
                    record.cells.push(std::mem::take(&mut cell));
                    spelling.clear();
                    if record_end {
                        return Ok(record);
                    }
                    if self.is_spaced && input.fill_buf()?.starts_with(b" ") {
                        input.consume(1);
                    }
                }
            }
        }
    }
}

fn quoted(cell: &[u8]) -> Vec<u8> {
    let doubled = cell.iter().flat_map(|&byte| std::iter::repeat_n(byte, 1 + usize::from(byte == b'"')));
    [b'"'].into_iter().chain(doubled).chain([b'"']).collect()
}
