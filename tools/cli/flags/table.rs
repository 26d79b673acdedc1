//! The flags that say how a file of rows is read, which `ask`, `eval`, `bench` and `convert` share.

use hunch_checkpoint::text::Encoding;
use hunch_eval::input::{ScoreLabels, TableOptions};
use std::path::PathBuf;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Reading rows")]
pub struct TableArgs {
    /// Read the rows as a table (CSV, xlsx or flat JSON), and ask each the questions in this JSON file
    #[arg(long, env = "HUNCH_QUESTIONS", value_name = "FILE")]
    pub questions: Option<PathBuf>,
    /// The column of right answers; with several questions, QUESTION=COLUMN for each [default: the question's name]
    #[arg(long, env = "HUNCH_LABEL_COLUMN", value_name = "COLUMN", requires = "questions")]
    label_column: Vec<String>,
    /// A question that has no column of right answers, so that it is asked and not scored. Repeat it for several
    #[arg(long, env = "HUNCH_UNLABELLED", value_name = "QUESTION", requires = "questions")]
    unlabelled: Vec<String>,
    /// A column that the model reads. Repeat it for several [default: all but the labels, id, set and group]
    #[arg(long, env = "HUNCH_STATE_COLUMN", value_name = "COLUMN", requires = "questions")]
    state_column: Vec<String>,
    /// A column, or a field of JSON rows, with the path of an image, from the file's folder. Repeat it for several
    #[arg(long, env = "HUNCH_IMAGE_COLUMN", value_name = "COLUMN")]
    image_column: Vec<String>,
    /// The column that names each row [default: id, else an unnamed first column, else the row's number]
    #[arg(long, env = "HUNCH_ID_COLUMN", value_name = "COLUMN", requires = "questions")]
    id_column: Option<String>,
    /// The column that says which set a row is reported under [default: set]
    #[arg(long, env = "HUNCH_SET_COLUMN", value_name = "COLUMN", requires = "questions")]
    set_column: Option<String>,
    /// The column that ties related rows together [default: group]
    #[arg(long, env = "HUNCH_GROUP_COLUMN", value_name = "COLUMN", requires = "questions")]
    group_column: Option<String>,
    /// The sheet of a workbook [default: the only one that is filled, or that has the columns named]
    #[arg(long, env = "HUNCH_SHEET", value_name = "NAME", requires = "questions")]
    sheet: Option<String>,
    /// What separates cells: one character, or tab [default: the header's comma, semicolon, tab or bar]
    #[arg(long, env = "HUNCH_DELIMITER", value_name = "CHAR", requires = "questions", value_parser = parse_delimiter)]
    delimiter: Option<u8>,
    /// The line that names the columns, counted from 1 [default: the first below any title]
    #[arg(long, env = "HUNCH_HEADER_LINE", value_name = "N", requires = "questions")]
    header_line: Option<std::num::NonZeroUsize>,
    /// What a score's labels are: index (a level's place from 0), from-1 or text; QUESTION=KIND for one question
    #[arg(long, env = "HUNCH_SCORE_LABELS", value_name = "KIND", value_parser = parse_score_labels)]
    score_labels: Vec<(Option<String>, ScoreLabels)>,
    /// The encoding of rows that have no byte order mark, such as windows-1252 [default: utf-8]
    #[arg(long, env = "HUNCH_ENCODING", value_name = "NAME", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,
}

impl TableArgs {
    pub fn options(&self) -> TableOptions {
        let flags = self.clone();
        TableOptions {
            questions: flags.questions,
            label_column: flags.label_column,
            unlabelled: flags.unlabelled,
            state_column: flags.state_column,
            image_column: flags.image_column,
            folder: PathBuf::new(),
            id_column: flags.id_column,
            set_column: flags.set_column,
            group_column: flags.group_column,
            sheet: flags.sheet,
            delimiter: flags.delimiter,
            header_line: flags.header_line,
            score_labels: flags.score_labels,
            encoding: flags.encoding,
        }
    }
}

fn parse_score_labels(text: &str) -> Result<(Option<String>, ScoreLabels), &'static str> {
    let (question, kind) = text.rsplit_once('=').map_or((None, text), |(question, kind)| (Some(question.into()), kind));
    match kind {
        "index" => Ok((question, ScoreLabels::Index)),
        "from-1" => Ok((question, ScoreLabels::FromOne)),
        "text" => Ok((question, ScoreLabels::Text)),
        _ => Err("expected index, from-1 or text, alone or after QUESTION="),
    }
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
