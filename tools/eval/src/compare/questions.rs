//! Each question's accuracy in both runs, and the recall of each of its options.

use super::pairs::Pair;
use serde::Serialize;
use std::collections::BTreeMap;

/// The fewest rows with a label for its recall to be judged. With fewer, a single row moves it by a quarter or more.
pub const MIN_LABELLED: usize = 5;

/// Some labelled rows, and how many of them each run has right.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Hits {
    pub labelled: usize,
    pub right_a: usize,
    pub right_b: usize,
}

impl Hits {
    fn add(&mut self, [a, b]: [bool; 2]) {
        self.labelled += 1;
        self.right_a += usize::from(a);
        self.right_b += usize::from(b);
    }

    /// The share that each run has right.
    pub fn shares(self) -> [f64; 2] {
        [self.right_a, self.right_b].map(|right| right as f64 / self.labelled as f64)
    }

    /// B's share less A's.
    pub fn change(self) -> f64 {
        (self.right_b as f64 - self.right_a as f64) / self.labelled as f64
    }
}

#[derive(Default, Serialize)]
pub struct Question<'a> {
    #[serde(flatten)]
    pub hits: Hits,
    /// The rows of each label, for the rows that name their options.
    pub labels: BTreeMap<&'a str, Hits>,
}

impl Question<'_> {
    /// The label whose recall fell most, of those that have enough rows.
    pub fn worst_label(&self) -> Option<(&str, Hits)> {
        let judged = self.labels.iter().filter(|(_, hits)| hits.labelled >= MIN_LABELLED);
        let worst = judged.min_by(|(_, one), (_, other)| one.change().total_cmp(&other.change()));
        worst.map(|(label, hits)| (*label, *hits))
    }
}

/// A label's recall in both runs, in words.
pub fn recall_text(label: &str, hits: Hits) -> String {
    let Hits { labelled, right_a, right_b } = hits;
    format!("{label}, from {right_a} to {right_b} of {labelled}")
}

/// The questions that have a labelled row.
pub fn of<'a>(pairs: &[&Pair<'a>]) -> BTreeMap<&'a str, Question<'a>> {
    let mut questions = BTreeMap::<_, Question>::new();
    for pair in pairs {
        let Some((expected, right)) = pair.expected.zip(pair.right()) else { continue };
        let question = questions.entry(pair.key.question).or_default();
        question.hits.add(right);
        if let Some(label) = pair.option_name(expected) {
            question.labels.entry(label).or_default().add(right);
        }
    }
    questions
}
