//! A table in CSV, with any delimiter.

use super::cells::{Cells, Flaw, QUOTING, Splitter};
use super::columns::Wanted;
use super::grid::{Grid, Header, Line};
use super::header::{self, Reading};
use super::options::TableOptions;
use super::row::Fault;
use super::text::{MAX_ROW_BYTES, Text};
use anyhow::{Result, anyhow, bail, ensure};
use hunch_core::json::Value;

pub struct Csv<'a> {
    text: Text<'a>,
    splitter: Splitter,
}

impl<'a> Csv<'a> {
    pub fn open(mut text: Text<'a>, options: &TableOptions, wanted: &Wanted) -> Result<(Header, Self)> {
        let (line, reading, is_certain) = header::find(&mut text, options, wanted)?;
        let Reading { delimiter, is_spaced, cells, .. } = reading;
        ensure!(cells.flaw.is_none(), "line {line}, the header: its cells cannot be told apart. {QUOTING}");
        let csv = Csv { text, splitter: Splitter::new(delimiter, is_spaced) };
        let names = csv.decode(cells.cells).map_err(|cause| anyhow!("line {line}, the header: {cause}"))?;
        Ok((Header { line: Some(line), names, is_certain }, csv))
    }

    fn decode(&self, cells: Vec<Vec<u8>>) -> Result<Vec<String>, String> {
        let decode = |(number, cell): (usize, Vec<u8>)| {
            String::from_utf8(cell).map_err(|_| {
                format!(
                    "cell {number} holds bytes that are not {}. \
                     Save the file as UTF-8, or give its --encoding, such as windows-1252",
                    self.text.encoding()
                )
            })
        };
        (1..).zip(cells).map(decode).collect()
    }
}

impl Grid for Csv<'_> {
    fn read(&mut self) -> Result<Option<Line>> {
        if self.text.skip(b"\n")?.is_none() {
            return Ok(None);
        }
        let number = self.text.line;
        let Cells { cells, flaw } = self.splitter.read(&mut self.text)?;
        let texts = match flaw {
            Some(Flaw::OpenQuote) => bail!("line {number}: a quote opens a cell and does not close it. {QUOTING}"),
            Some(Flaw::TooLarge) => {
                bail!("line {number}: the row passes {MAX_ROW_BYTES} bytes or a spreadsheet's width. {QUOTING}")
            }
            Some(Flaw::StrayQuote) => Err(format!("text follows a cell's closing quote. {QUOTING}")),
            None => self.decode(cells),
        };
        let cells = texts.map(|texts| texts.into_iter().map(Value::String).collect());
        Ok(Some(Line { number, cells: cells.map_err(Fault::Other) }))
    }

    fn delimiter(&self) -> Option<char> {
        Some(self.splitter.delimiter.into())
    }
}
