//! The first passes of a start. For a decision model they are also a test: kernels that are wrong on this card
//! show as wrong answers to obvious questions.

mod questions;
#[cfg(test)]
mod tests;

use crate::device::{Loaded, path_name, warn, warn_of_fallback};
use anyhow::{Context, Result, bail};
use hunch_core::family::{Family, Limits, Prompt, SpecialTokens, Temperatures, Tokenizer};
use hunch_core::forward::Runner;
use hunch_core::request::Request;
use serde::Serialize;
use std::io::Write;

/// Lines of the long state: a few thousand tokens on a GPU; on a CPU, where a row is dear, just over one panel.
const LONG_STATE_LINES_GPU: usize = 200;
const LONG_STATE_LINES_CPU: usize = 30;

/// No pass of a quiz is longer, even at a token a byte. A card is given room for it before the tokenizer is built.
pub const MOST_PASS_ROWS: usize = 12_288;

pub struct Quiz {
    items: Vec<Item>,
    is_graded: bool,
}

struct Item {
    request: Request,
    prompt: Prompt,
    right_options: &'static [usize],
}

/// How the device that serves did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Verdict {
    asked: usize,
    right: usize,
    /// The precision and kernels that failed first, if any did.
    fell_back_from: Option<String>,
}

impl Quiz {
    /// One short request, whose answers only have to be finite.
    pub fn plain(family: &Family, tokenizer: &dyn Tokenizer) -> Result<Self> {
        Self::new(family, tokenizer, &[questions::review()], false)
    }

    pub fn graded(family: &Family, tokenizer: &dyn Tokenizer, on_gpu: bool) -> Result<Self> {
        let long = questions::ship_log(if on_gpu { LONG_STATE_LINES_GPU } else { LONG_STATE_LINES_CPU });
        Self::new(family, tokenizer, &[questions::pet(), questions::order(), questions::review(), long], true)
    }

    fn new(family: &Family, tokenizer: &dyn Tokenizer, items: &[questions::Item], is_graded: bool) -> Result<Self> {
        // The user's own limits may be too low for these questions.
        let limits = Limits::new(family, None)?;
        let item = |(body, right_options): &questions::Item| -> Result<Item> {
            let request = Request::parse(body.to_string().as_bytes(), "")?;
            let prompt = family.prompt(&request, tokenizer, SpecialTokens::Text, limits)?;
            Ok(Item { request, prompt, right_options })
        };
        let items = items.iter().map(item).collect::<Result<_>>().context("this model cannot be asked the warm-up")?;
        Ok(Self { items, is_graded })
    }

    /// Returns what should serve: `first`, or what `fallback` loads if `first` fails a graded quiz.
    pub fn warm_up(
        &self,
        mut first: Loaded,
        fallback: Option<impl FnOnce() -> Result<Loaded>>,
        log: &mut impl Write,
    ) -> Result<(Loaded, Option<Verdict>)> {
        if !self.is_graded {
            self.misses(&mut *first.runner).context("the warm-up pass failed")?;
            return Ok((first, None));
        }
        let mut report = match self.grade(&mut first, log) {
            Ok(verdict) => return Ok((first, Some(verdict))),
            Err(report) => report,
        };
        if let Some(fallback) = fallback {
            warn_of_fallback(log, "WARM-UP", &report);
            let fell_back_from = Some(path(&first));
            // The card may not hold both.
            drop(first);
            match fallback().map(|mut second| (self.grade(&mut second, log), second)) {
                Ok((Ok(verdict), second)) => return Ok((second, Some(Verdict { fell_back_from, ..verdict }))),
                Ok((Err(second_report), _)) => report += &format!("\n{second_report}"),
                Err(error) => report += &format!("\nPortable exact could not be loaded: {error:#}"),
            }
        }
        bail!(
            "the model fails its warm-up check, so its answers cannot be trusted.\n{report}\n\
             Run `hunch verify` on the model and `hunch selftest` on a GPU, and report their output with these lines. \
             --skip-warmup-check starts regardless."
        )
    }

    /// The error is a report: most answers were wrong, or a pass failed.
    fn grade(&self, loaded: &mut Loaded, log: &mut impl Write) -> Result<Verdict, String> {
        let on = format!("On {}, {}", loaded.info.card, path(loaded));
        let misses = self.misses(&mut *loaded.runner).map_err(|error| format!("{on} failed: {error}"))?;
        let asked = self.items.iter().map(|item| item.right_options.len()).sum();
        let report = format!("{on} missed {} of {asked} obvious questions:\n{}", misses.len(), misses.join("\n"));
        if 2 * misses.len() > asked {
            return Err(report);
        }
        if !misses.is_empty() {
            warn(log, &report);
        }
        Ok(Verdict { asked, right: asked - misses.len(), fell_back_from: None })
    }

    /// A line for each question whose right option is not strictly the likeliest.
    fn misses(&self, runner: &mut dyn Runner) -> hunch_core::Result<Vec<String>> {
        let mut misses = Vec::new();
        for Item { request, prompt, right_options } in &self.items {
            let logits = prompt.option_logits(&request.questions, &prompt.run(runner)?, Temperatures::ONE)?;
            for ((question, logits), &right) in request.questions.iter().zip(logits).zip(*right_options) {
                if logits.iter().filter(|&&logit| logit >= logits[right]).count() > 1 {
                    let (asked, state) = (question.instructions.show(), prompt.state_tokens);
                    misses.push(format!(
                        "  {asked} ({state} tokens of state) wants option {} of {logits:.2?}",
                        right + 1
                    ));
                }
            }
        }
        Ok(misses)
    }
}

fn path(loaded: &Loaded) -> String {
    path_name(loaded.info.precision, &loaded.info.kernels)
}
