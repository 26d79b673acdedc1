//! Matches the rows of two receipts by id and question.

use super::rows::{Key, Unit, by_key};
use crate::receipt::{Answer, Row, Stored, Weights};
use anyhow::{Context, Result, bail, ensure};

/// Wherever two things stand in an array, A's is first.
pub struct Pair<'a> {
    pub key: Key<'a>,
    pub rows: [&'a Row; 2],
    pub set: Option<&'a str>,
    pub unit: Unit<'a>,
    pub expected: Option<usize>,
}

impl Pair<'_> {
    pub fn answers(&self) -> [Option<&Answer>; 2] {
        self.rows.map(|row| row.answer.as_ref())
    }

    pub fn predicted(&self) -> [Option<usize>; 2] {
        self.answers().map(|answer| answer.map(|answer| answer.predicted))
    }

    /// `None` without a label. No answer is a wrong answer.
    pub fn right(&self) -> Option<[bool; 2]> {
        self.expected.map(|expected| self.predicted().map(|predicted| predicted == Some(expected)))
    }

    pub fn is_changed(&self) -> bool {
        let [a, b] = self.predicted();
        a != b
    }
}

pub struct Pairing<'a> {
    pub pairs: Vec<Pair<'a>>,
    /// The rows that only A has, and those that only B has.
    pub unpaired: [Vec<Key<'a>>; 2],
}

impl<'a> Pairing<'a> {
    pub fn new([a, b]: &'a [Stored; 2]) -> Result<Self> {
        let (a_rows, mut b_rows) = (by_key(&a.rows).context("A")?, by_key(&b.rows).context("B")?);
        // A run on random weights keeps no labels, and that is no disagreement about them.
        let has_labels = a.weights != Weights::Random && b.weights != Weights::Random;
        let (mut pairs, mut only_a, mut conflicts) = (Vec::new(), Vec::new(), Vec::new());
        for (key, a) in a_rows {
            let Some(b) = b_rows.remove(&key) else {
                only_a.push(key);
                continue;
            };
            conflicts.extend(conflict(a, b, has_labels).map(|what| (key, what)));
            pairs.push(Pair {
                key,
                rows: [a, b],
                set: a.set.as_deref().or(b.set.as_deref()),
                unit: Unit::of(if a.group.is_some() { a } else { b }),
                expected: a.expected.filter(|_| has_labels),
            });
        }
        if let Some((key, what)) = conflicts.first() {
            bail!(
                "the row {key} has another {what} in B than in A ({} of the {} paired rows differ).\n\
                 Run both on the same files.",
                conflicts.len(),
                pairs.len()
            );
        }
        ensure!(!pairs.is_empty(), "they have no row with the same id and question.\nRun both on the same files.");
        Ok(Self { pairs, unpaired: [only_a, b_rows.into_keys().collect()] })
    }
}

/// What shows that two rows of one name are not the same question, if anything does.
fn conflict(a: &Row, b: &Row, has_labels: bool) -> Option<&'static str> {
    fn differ<T: PartialEq>(a: Option<T>, b: Option<T>) -> bool {
        a.zip(b).is_some_and(|(a, b)| a != b)
    }
    let options = |row: &Row| row.answer.as_ref().map(|answer| answer.probabilities.len());
    let differences = [
        (a.kind != b.kind, "type"),
        (differ(options(a), options(b)), "number of options"),
        (differ(a.digest.as_ref(), b.digest.as_ref()), "state, question or options"),
        (has_labels && a.expected != b.expected, "label"),
        (differ(a.group.as_ref(), b.group.as_ref()), "group"),
    ];
    differences.into_iter().find_map(|(differs, what)| differs.then_some(what))
}
