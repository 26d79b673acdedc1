//! Whether a question gets the same answer alone as among the others of its row.

use super::tally::Tally;
use super::{Known, Outcome, Session, first, only, sample};
use anyhow::Result;

const MOST_QUESTIONS_A_ROW: usize = 4;

pub fn run(session: &Session, known: &[Known], most_rows: usize) -> Result<Outcome<Tally>> {
    if session.max_questions() == Some(1) {
        return Ok(Outcome::Skipped { skipped: "with --max-questions 1 every question was asked alone" });
    }
    let is_fit = |row: &&Known| row.case.questions.len() > 1 && row.answered().next().is_some();
    let rows = sample(known.iter().filter(is_fit), most_rows);
    if rows.is_empty() {
        return Ok(Outcome::Skipped { skipped: "no answered row has more than one question" });
    }
    let mut tally = Tally::default();
    for row in rows {
        // The last request of a row that was split may have held a single question.
        let count = row.case.questions.len();
        let lone = session.max_questions().filter(|most| count % most == 1).map(|_| count - 1);
        let accompanied = row.answered().filter(|&(index, ..)| Some(index) != lone);
        for (index, _, together) in sample(accompanied, MOST_QUESTIONS_A_ROW) {
            tally.add(together, first(&session.ask(&only(row.case, index))?));
        }
    }
    Ok(Outcome::Ran(tally))
}
