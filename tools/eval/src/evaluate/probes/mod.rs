//! Asks some of the user's rows again, changed in ways that should not change the answer.
//! The report holds counts, and none of the rows' text.

mod company;
mod depth;
mod known;
mod length;
mod options;
mod padding;
mod report;
mod tally;

pub use length::MIN_TOKENS;
pub use report::Probes;

use crate::client::{Answered, Caller};
use crate::input::labelled::Case;
use anyhow::Result;
use known::Known;

/// How much the probes send.
#[derive(Clone, Copy)]
pub struct Options {
    /// The most rows that a probe asks again. The probe of depth takes a quarter as many.
    pub max_rows: usize,
    /// The longest prompt, which is at least [`MIN_TOKENS`].
    pub max_tokens: usize,
}

pub fn run(limits: Options, caller: &Caller, cases: &[Case], answered: &[Answered]) -> Result<Probes> {
    let known: Vec<Known> =
        cases.iter().zip(answered).map(|(case, answered)| Known { case, answers: &answered.answers }).collect();
    log::info!("probing the options' order and names");
    let moved = |change| options::run(caller, &known, limits.max_rows, change);
    let rotated = moved(options::Change::Rotate)?;
    let reversed = moved(options::Change::Reverse)?;
    let renamed = moved(options::Change::Rename)?;
    let alone = company::run(caller, &known, limits.max_rows)?;
    log::info!("probing states of up to {} tokens", limits.max_tokens);
    let length = length::run(caller, limits.max_tokens)?;
    let depth = depth::run(caller, &known, limits.max_rows.div_ceil(4), &length)?;
    Ok(Probes { rotated, reversed, renamed, alone, depth, length })
}
