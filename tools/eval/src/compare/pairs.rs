//! Matches the rows of two receipts by id and question.

use crate::receipt::{Answer, Row, Stored, Weights};
use crate::receipt::{Key, Unit, by_key};
use anyhow::{Context, Result, bail, ensure};

/// One question of one item, in both runs. Wherever two things stand in an array, A's is first.
pub struct Pair<'a> {
    pub key: Key<'a>,
    pub rows: [&'a Row; 2],
    pub set: &'a str,
    pub unit: Unit<'a>,
    pub expected: Option<usize>,
}

impl<'a> Pair<'a> {
    /// The name of the option at that index, if either receipt has it. A noul's are known without that.
    pub fn option_name(&self, index: usize) -> Option<&'a str> {
        match self.rows.iter().find_map(|row| row.options.as_ref()) {
            Some(names) => names.get(index).map(String::as_str),
            None => ["no", "yes"].get(index).copied().filter(|_| self.rows[0].kind == "noul"),
        }
    }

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
    pub fn new([a, b]: [&'a Stored; 2]) -> Result<Self> {
        if [a, b].iter().all(|receipt| receipt.rows.is_empty() && receipt.json["shapes"].is_array()) {
            return Ok(Self { pairs: Vec::new(), unpaired: Default::default() });
        }
        let a_rows = by_key(&a.rows).context("A")?;
        let mut b_rows = by_key(&b.rows).context("B")?;
        // A run on random weights keeps no labels, and that is no disagreement about them.
        let has_labels = a.weights != Weights::Random && b.weights != Weights::Random;
        let mut pairs = Vec::new();
        let mut only_a = Vec::new();
        let mut conflicts = Vec::new();
        for (key, a) in a_rows {
            let Some(b) = b_rows.remove(&key) else {
                only_a.push(key);
                continue;
            };
            conflicts.extend(conflict(a, b, has_labels).map(|what| (key, what)));
            pairs.push(Pair {
                key,
                rows: [a, b],
                set: &a.set,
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
        (a.digest != b.digest, "state, question or options"),
        (has_labels && a.expected != b.expected, "label"),
        (differ(a.group.as_ref(), b.group.as_ref()), "group"),
    ];
    differences.into_iter().find_map(|(differs, what)| differs.then_some(what))
}
