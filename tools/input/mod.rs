//! The one place that reads users' rows. docs/files.md describes the formats.

mod cells;
mod columns;
mod header;
mod label;
pub mod labelled;
mod records;
pub mod rows;
mod table;
#[cfg(test)]
mod tests;
mod text;

use encoding_rs::Encoding;
use label::ScoreLabels;
use std::path::PathBuf;

#[derive(clap::Args, Clone, Debug, Default)]
pub struct TableArgs {
    /// Read the rows as CSV, and ask each the questions in this JSON file
    #[arg(long, env = "HUNCH_QUESTIONS", value_name = "FILE")]
    pub questions: Option<PathBuf>,
    /// The column of right answers; with several questions, QUESTION=COLUMN for each [default: the question's name]
    #[arg(long, env = "HUNCH_LABEL_COLUMN", value_name = "COLUMN", requires = "questions")]
    label_column: Vec<String>,
    /// A column that the model reads. Repeat it for several [default: all but the labels, id, set and group]
    #[arg(long, env = "HUNCH_STATE_COLUMN", value_name = "COLUMN", requires = "questions")]
    state_column: Vec<String>,
    /// The column that names each row [default: id, else the row's number]
    #[arg(long, env = "HUNCH_ID_COLUMN", value_name = "COLUMN", requires = "questions")]
    id_column: Option<String>,
    /// The column that says which set a row is reported under [default: set]
    #[arg(long, env = "HUNCH_SET_COLUMN", value_name = "COLUMN", requires = "questions")]
    set_column: Option<String>,
    /// The column that ties related rows together [default: group]
    #[arg(long, env = "HUNCH_GROUP_COLUMN", value_name = "COLUMN", requires = "questions")]
    group_column: Option<String>,
    /// What separates cells: one character, or tab [default: the header's comma, semicolon, tab or bar]
    #[arg(long, env = "HUNCH_DELIMITER", value_name = "CHAR", requires = "questions", value_parser = parse_delimiter)]
    delimiter: Option<u8>,
    /// The line that names the columns, counted from 1 [default: the first below any title]
    #[arg(long, env = "HUNCH_HEADER_LINE", value_name = "N", requires = "questions")]
    header_line: Option<std::num::NonZeroUsize>,
    /// What a score's labels are, where its levels are numbers themselves
    #[arg(long, env = "HUNCH_SCORE_LABELS", value_name = "KIND", value_enum)]
    score_labels: Option<ScoreLabels>,
    /// The encoding of rows that have no byte order mark, such as windows-1252 [default: utf-8]
    #[arg(long, env = "HUNCH_ENCODING", value_name = "NAME", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,
}

fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("expected tab, or one ASCII character that is no quote or line break"),
    }
}

fn parse_encoding(text: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(text.as_bytes()).ok_or("expected a name such as windows-1252 or utf-16le")
}
