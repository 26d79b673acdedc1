//! Whether a server gives the same bits when it is asked again.

use crate::client::{Answered, Caller};
use crate::input::labelled::Case;
use crate::receipt::Answer;
use anyhow::{Context, Result};
use serde::Serialize;
use std::fmt;

#[derive(Debug, Default, Serialize)]
pub struct Repeats {
    sent: usize,
    bit_exact: usize,
    /// Refused the second time, so neither the same nor different.
    refused: usize,
    /// The questions whose prediction changed.
    flips: usize,
    largest_change: f64,
    /// The ids of the items whose bits changed.
    differing: Vec<String>,
}

/// Sends `count` of the cases that were answered in full, evenly spread. `None` if that is none.
pub fn run(caller: &Caller, cases: &[Case], answered: &[Answered], count: usize) -> Result<Option<Repeats>> {
    let whole = |answered: &Answered| answered.answers.iter().cloned().collect::<Option<Vec<Answer>>>();
    let firsts: Vec<_> = cases.iter().zip(answered).filter_map(|(case, first)| Some((case, whole(first)?))).collect();
    let mut repeats = Repeats { sent: count.min(firsts.len()), ..Repeats::default() };
    for index in 0..repeats.sent {
        let (case, first) = &firsts[index * firsts.len() / repeats.sent];
        let Some(second) = whole(&caller.ask(case).context("the repeats stopped")?) else {
            repeats.refused += 1;
            continue;
        };
        let mut is_exact = true;
        for (first, second) in first.iter().zip(&second) {
            repeats.flips += usize::from(first.predicted != second.predicted);
            for (a, b) in first.probabilities.iter().zip(&second.probabilities) {
                is_exact &= a.to_bits() == b.to_bits();
                repeats.largest_change = repeats.largest_change.max((a - b).abs());
            }
        }
        if is_exact {
            repeats.bit_exact += 1;
        } else {
            repeats.differing.push(case.id.clone());
        }
    }
    Ok((repeats.sent > 0).then_some(repeats))
}

impl fmt::Display for Repeats {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "repeats: {} of {} bit-exact", self.bit_exact, self.sent)?;
        if !self.differing.is_empty() {
            write!(f, "; largest change of a probability {:.1e}; flips {}", self.largest_change, self.flips)?;
        }
        if self.refused > 0 {
            write!(f, "; {} refused the second time", self.refused)?;
        }
        Ok(())
    }
}
