//! The first passes of a start. For a decision model they are also a test: kernels that are wrong on this card
//! show as wrong answers to obvious questions.

mod golden;
mod questions;
#[cfg(test)]
mod tests;

pub use golden::{GoldenCheck, ask_golden};

use crate::device_info::{DeviceInfo, path_name};
use crate::event::Event;
use crate::ladder::{Attempt, Check, Failure};
use crate::prompter::Prepared;
use crate::vision::{Pictures, RecentImages};
use anyhow::{Context, Result};
use hunch_core::answer::{Answer, Scoring};
use hunch_core::family::{Family, Limits, SpecialTokens, Temperatures, Tokenizer};
use hunch_core::request::{Reader, Upload};
use serde::Serialize;

/// Lines of the long state: a few thousand tokens on a GPU; on a CPU, where a row is dear, just over one panel.
const LONG_STATE_LINES_GPU: usize = 200;
const LONG_STATE_LINES_CPU: usize = 30;

/// The requests of a warm-up.
pub struct WarmupCheck {
    items: Vec<Item>,
    is_graded: bool,
}

struct Item {
    prepared: Prepared,
    /// The place of each question's right option.
    right_options: &'static [usize],
}

/// How the device that serves did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Verdict {
    asked: usize,
    right: usize,
    /// The precision and kernels that failed first, if any did.
    pub(crate) fell_back_from: Option<String>,
}

impl WarmupCheck {
    /// One short request, whose answers only have to be finite.
    pub fn plain(family: &Family, tokenizer: &dyn Tokenizer) -> Result<Self> {
        Self::new(family, tokenizer, &[questions::review()], false)
    }

    /// Several requests, most of whose answers have to be right.
    pub fn graded(family: &Family, tokenizer: &dyn Tokenizer, on_gpu: bool) -> Result<Self> {
        let long = questions::ship_log(if on_gpu { LONG_STATE_LINES_GPU } else { LONG_STATE_LINES_CPU });
        Self::new(family, tokenizer, &[questions::pet(), questions::order(), questions::review(), long], true)
    }

    fn new(family: &Family, tokenizer: &dyn Tokenizer, items: &[questions::Item], is_graded: bool) -> Result<Self> {
        let item = |(body, right_options): &questions::Item| -> Result<Item> {
            Ok(Item { prepared: prepare(family, tokenizer, body, Vec::new(), SpecialTokens::Text)?, right_options })
        };
        let items = items.iter().map(item).collect::<Result<_>>().context("this model cannot be asked the warm-up")?;
        Ok(Self { items, is_graded })
    }

    /// Puts each request to `ask`, which answers on `device`. A graded check fails if most answers are wrong or a
    /// pass fails, and warns of fewer misses.
    pub fn run(
        &self,
        device: &DeviceInfo,
        ask: impl FnMut(Prepared) -> Result<Vec<Answer>>,
        tell: impl Fn(Event),
    ) -> Attempt<Option<Verdict>> {
        let misses = self.misses(ask);
        if !self.is_graded {
            misses.context("the warm-up pass failed")?;
            return Ok(Ok(None));
        }
        let path = path_name(device.precision, &device.kernels);
        let on = format!("On {}, {path}", device.card);
        let misses = match misses {
            Ok(misses) => misses,
            Err(error) => {
                return Ok(Err(Failure { check: Check::WarmUp, path, report: format!("{on} failed: {error}") }));
            }
        };
        let asked = self.items.iter().map(|item| item.right_options.len()).sum();
        let report = format!("{on} missed {} of {asked} obvious questions:\n{}", misses.len(), misses.join("\n"));
        if 2 * misses.len() > asked {
            return Ok(Err(Failure { check: Check::WarmUp, path, report }));
        }
        if !misses.is_empty() {
            tell(Event::warning(report));
        }
        Ok(Ok(Some(Verdict { asked, right: asked - misses.len(), fell_back_from: None })))
    }

    /// A line for each question whose right option is not strictly the likeliest.
    fn misses(&self, mut ask: impl FnMut(Prepared) -> Result<Vec<Answer>>) -> Result<Vec<String>> {
        let mut misses = Vec::new();
        for Item { prepared, right_options } in &self.items {
            let answers = ask(prepared.clone())?;
            for ((question, answer), &right) in prepared.request.questions.iter().zip(answers).zip(*right_options) {
                let probabilities = answer.probabilities();
                if probabilities.iter().filter(|&&probability| probability >= probabilities[right]).count() > 1 {
                    misses.push(format!(
                        "  {} ({} tokens of state) wants option {} of {probabilities:.3?}",
                        question.instructions.show(),
                        prepared.prompt.state_tokens,
                        right + 1
                    ));
                }
            }
        }
        Ok(misses)
    }
}

/// A request under the model's own settings alone. The user's limits may be too low for it.
fn prepare(
    family: &Family,
    tokenizer: &dyn Tokenizer,
    body: &serde_json::Value,
    uploads: Vec<Upload>,
    special_tokens: SpecialTokens,
) -> Result<Prepared> {
    let body = hunch_core::json::parse(body.to_string().as_bytes())?;
    let mut request = Reader { names: &[], images: &family.images }.system_one(body, uploads)?;
    let (mut pictures, images) = Pictures::measure(&mut request, family, 0, &RecentImages::default())?;
    pictures.decode()?;
    let prompt = family.prompt_with_images(&request, &images, tokenizer, special_tokens, Limits::new(family, None)?)?;
    Ok(Prepared { request, prompt, pictures, client: 0, temperatures: Temperatures::ONE, scoring: Scoring::default() })
}
