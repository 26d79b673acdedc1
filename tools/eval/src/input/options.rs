//! How a file of rows is read.

use hunch_checkpoint::text::Encoding;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

/// What the user says of a file. Each field is the flag of the same name, which errors quote.
#[derive(Clone, Debug, Default)]
pub struct TableOptions {
    /// The questions to ask of each row of a table. Without them the rows are JSON.
    pub questions: Option<PathBuf>,
    /// The columns of right answers, each as `COLUMN` or `QUESTION=COLUMN`.
    pub label_column: Vec<String>,
    /// The questions that are asked and not scored.
    pub unlabelled: Vec<String>,
    /// The columns that the model reads. With none, it reads all that have no other use.
    pub state_column: Vec<String>,
    /// The columns, or the fields of rows in JSON, that hold the paths of images.
    pub image_column: Vec<String>,
    /// The folder that relative paths start from. It is no flag: see [`Self::for_file`].
    pub folder: PathBuf,
    pub id_column: Option<String>,
    pub set_column: Option<String>,
    pub group_column: Option<String>,
    pub sheet: Option<String>,
    pub delimiter: Option<u8>,
    pub header_line: Option<NonZeroUsize>,
    /// What the labels of a score are, for the question named or else for all.
    pub score_labels: Vec<(Option<String>, ScoreLabels)>,
    /// The encoding of a file that has no byte order mark.
    pub encoding: Option<&'static Encoding>,
}

impl TableOptions {
    /// The same options for the rows in this file, whose paths start from its folder.
    pub fn for_file(&self, path: &Path) -> Self {
        Self { folder: path.parent().unwrap_or(path).into(), ..self.clone() }
    }

    pub(super) fn score_labels_of(&self, question: &str) -> Option<ScoreLabels> {
        let given = |name: Option<&str>| self.score_labels.iter().rfind(|(own, _)| own.as_deref() == name);
        given(Some(question)).or(given(None)).map(|&(_, kind)| kind)
    }
}

/// What the label of a score stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ScoreLabels {
    /// A level's place, counted from 0.
    Index,
    /// A level's place, counted from 1.
    FromOne,
    /// A level's own text.
    Text,
}
