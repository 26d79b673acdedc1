//! Whether a row's state is still found in a long text, and whether the answer needed it at all.

use super::known::{Known, Probe, field_mut, first, only, sample};
use super::length::Ladder;
use super::padding;
use super::tally::Tally;
use crate::client::Caller;
use anyhow::Result;
use hunch_core::json::Value;
use serde::Serialize;

const PERCENTS: [usize; 5] = [0, 25, 50, 75, 100];

#[derive(Serialize)]
pub struct Depths {
    /// The length that each prompt is padded to.
    pub tokens: usize,
    /// The padding with no evidence in it. Its flips are the questions that need their evidence.
    pub control: Tally,
    pub depths: Vec<Depth>,
}

#[derive(Serialize)]
pub struct Depth {
    /// How much of the padding comes before the evidence.
    pub percent: usize,
    #[serde(flatten)]
    pub tally: Tally,
    /// The flips among the questions that need their evidence.
    pub lost: usize,
}

pub fn run(caller: &Caller, known: &[Known], max_rows: usize, ladder: &Ladder) -> Result<Probe<Depths>> {
    let Some(longest) = ladder.longest_answered() else {
        return Ok(Probe::Skipped { skipped: "the server answered no question about padding" });
    };
    // A little short of what was seen to be answered, since a row's tokens may be an estimate.
    let scale = ladder.scale;
    let tokens = ladder.scale.tokens(longest.state_bytes) * 49 / 50;
    let depths = PERCENTS.map(|percent| Depth { percent, tally: Tally::default(), lost: 0 }).into();
    let mut found = Depths { tokens, control: Tally::default(), depths };

    let is_fit = |row: &&Known| {
        let state = row.case.body.get("state").filter(|state| !state.is_falsy());
        state.is_some_and(|state| 2 * state.show().len() <= longest.state_bytes) && questions(**row).next().is_some()
    };
    for (turn, &row) in sample(known.iter().filter(is_fit), max_rows).into_iter().enumerate() {
        let index = questions(row).cycle().nth(turn).expect("the row has a question");
        let case = only(row.case, index);
        let evidence = case.body.get("state").map(Value::show).unwrap_or_default();
        let ask = |state: String| {
            let mut case = case.clone();
            *field_mut(&mut case.body, "state").expect("the row has a state") = Value::String(state);
            caller.ask(&case)
        };
        // Asked afresh, alone and as text, so that the padding is all that differs.
        let bare = ask(evidence.to_string())?;
        let Some(before) = first(&bare) else { continue };
        let counted = bare.input_tokens.filter(|_| ladder.is_counted);
        let own_tokens = counted.unwrap_or_else(|| scale.tokens(case.body.to_string().len()));
        if 2 * own_tokens > tokens {
            continue;
        }
        log::info!("probing row {:?} at {} depths of {tokens} tokens", case.id, PERCENTS.len());
        let lines = padding::lines(scale.bytes(own_tokens, tokens));
        let needs_evidence = found.control.add(before, first(&ask(lines.concat())?));
        for depth in &mut found.depths {
            let after = ask(padding::around(&evidence, &lines, depth.percent))?;
            depth.lost += usize::from(depth.tally.add(before, first(&after)) && needs_evidence);
        }
    }
    if found.control.tried == 0 {
        let skipped = "no row tried has an answer, a state, and at most half the length of the longest prompt answered";
        return Ok(Probe::Skipped { skipped });
    }
    Ok(Probe::Ran(found))
}

/// The indices of those that were answered and have more than one answer to give.
fn questions(row: Known<'_>) -> impl Iterator<Item = usize> + Clone {
    row.answered().filter(|(_, asked, _)| asked.labels.len() > 1).map(|(index, ..)| index)
}
