//! Whether a question gets the same answer alone as among the others of its row.

use super::known::{Known, Probe, first, only, sample};
use super::tally::Tally;
use crate::client::Caller;
use anyhow::Result;

const MAX_QUESTIONS_A_ROW: usize = 4;

pub fn run(caller: &Caller, known: &[Known], max_rows: usize) -> Result<Probe<Tally>> {
    if caller.max_questions() == Some(1) {
        return Ok(Probe::Skipped { skipped: "with --max-questions 1 every question was asked alone" });
    }
    let is_fit = |row: &&Known| row.case.questions.len() > 1 && row.answered().next().is_some();
    let rows = sample(known.iter().filter(is_fit), max_rows);
    if rows.is_empty() {
        return Ok(Probe::Skipped { skipped: "no answered row has more than one question" });
    }
    let mut tally = Tally::default();
    for row in rows {
        // The last request of a row that was split may have held a single question.
        let count = row.case.questions.len();
        let lone = caller.max_questions().filter(|most| count % most == 1).map(|_| count - 1);
        let accompanied = row.answered().filter(|&(index, ..)| Some(index) != lone);
        for (index, _, together) in sample(accompanied, MAX_QUESTIONS_A_ROW) {
            tally.add(together, first(&caller.ask(&only(row.case, index))?));
        }
    }
    Ok(Probe::Ran(tally))
}
