//! Puts new lines in the place of some of an output's, in a copy that then takes its name.

use super::lines::Format;
use anyhow::Result;
use hunch_checkpoint::output::Draft;
use std::fs::File;
use std::io::{self, BufReader, Seek};

pub struct Rewrite {
    draft: Draft,
    /// The output as it was, which has only whole lines.
    earlier: BufReader<File>,
    /// The number of the row whose line comes next in it.
    next_row: u64,
}

impl Rewrite {
    pub fn begin(mut draft: Draft, earlier: &File, format: &Format) -> Result<Rewrite> {
        let mut earlier = BufReader::new(earlier.try_clone()?);
        earlier.rewind()?;
        if !format.header().is_empty() {
            draft.append(&format.read_line(&mut earlier)?.0)?;
        }
        Ok(Rewrite { draft, earlier, next_row: 1 })
    }

    /// Rows must come in their order.
    pub fn replace(&mut self, format: &Format, row: u64, line: &[u8]) -> Result<()> {
        for _ in self.next_row..row {
            self.draft.append(&format.read_line(&mut self.earlier)?.0)?;
        }
        format.read_line(&mut self.earlier)?;
        self.next_row = row + 1;
        self.draft.append(line)
    }

    /// Returns the new output, open at its end.
    pub fn finish(mut self) -> Result<File> {
        io::copy(&mut self.earlier, &mut self.draft.file())?;
        self.draft.replace()
    }
}
