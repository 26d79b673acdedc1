//! A request as passes, and the way back from their logits.

use super::tokens::{Blocks, Readout};
use super::{AttentionMode, Calibration, Family, Temperatures, is_one_level};
use crate::answer::check_finite;
use crate::forward::Runner;
use crate::pass::Pass;
use crate::request::Question;
use crate::schedule::Job;
use crate::{Error, Result};
use alloc::{format, vec, vec::Vec};

#[derive(Clone, Debug, PartialEq)]
pub struct Prompt {
    /// Together they read the questions that are asked, in request order. Empty if none is.
    pub passes: Vec<Pass>,
    /// The response's `usage.input_tokens`: the rows of all the passes.
    pub input_tokens: usize,
    /// The length of the state block.
    pub state_tokens: usize,
    /// Of those, the tokens of each pass's first segment, if that is the knowledge and can be held as a pack.
    pub pack_tokens: usize,
    /// The model's own temperature for this request.
    pub temperature: f64,
    /// The model's own under this request's mask.
    pub calibration: Calibration,
    /// For each question that is asked and each option of its answer, where its logit is among the passes'.
    places: Vec<Vec<usize>>,
    logits: usize,
}

impl Prompt {
    /// `blocks` is within the limits, so each of its prompts fits in `max_pass_rows`.
    pub(super) fn new(family: &Family, attention: AttentionMode, blocks: Blocks, max_pass_rows: usize) -> Self {
        let mask = attention.mask();
        let shared_tokens = if family.shares_state(attention) { blocks.state_tokens } else { 0 };
        let (shared, repeated) = blocks.opening.split_at(shared_tokens);
        let (pack, state) = shared.split_at(blocks.knowledge_tokens.min(shared_tokens));

        let mut passes: Vec<Pass> = Vec::new();
        let mut parent = None;
        for ending in blocks.endings {
            let tokens = [repeated, &ending.tokens].concat();
            if passes.last().is_none_or(|pass| pass.tokens().len() + tokens.len() > max_pass_rows) {
                let mut pass = Pass::default();
                let shared = [pack, state].into_iter().filter(|tokens| !tokens.is_empty());
                parent = shared.fold(None, |parent, tokens| Some(pass.push(tokens, parent, mask)));
                passes.push(pass);
            }
            let pass = passes.last_mut().expect("a pass is open");
            let segment = pass.push(&tokens, parent, mask);
            match ending.readout {
                Readout::Rows(rows) => rows.into_iter().for_each(|row| pass.read(segment, repeated.len() + row)),
                Readout::Joint(fields) => pass.read_jointly(segment, fields),
            }
        }

        let (mut places, mut logits) = (blocks.orders, 0);
        for order in &mut places {
            order.iter_mut().for_each(|place| *place += logits);
            logits += if family.is_joint() { order.len() } else { family.codes.len() };
        }
        Self {
            input_tokens: passes.iter().map(|pass| pass.tokens().len()).sum(),
            passes,
            state_tokens: blocks.state_tokens,
            pack_tokens: pack.len(),
            temperature: family.temperature.for_questions(places.len()),
            calibration: family.calibration(attention),
            places,
            logits,
        }
    }

    /// Hands its passes over.
    pub fn take_job(&mut self) -> Job {
        let first = self.passes.first().filter(|_| self.pack_tokens > 0);
        let pack = first.map(|pass| (pass.tokens()[..self.pack_tokens].to_vec(), pass.segments()[0].mask));
        Job { passes: core::mem::take(&mut self.passes), pack }
    }

    /// The logits of all the passes. One that is not finite is an error.
    pub fn run(&self, runner: &mut dyn Runner) -> Result<Vec<f32>> {
        let mut logits = Vec::new();
        for pass in &self.passes {
            logits.extend(runner.run(pass.clone())?);
        }
        check_finite(logits.iter().copied())?;
        Ok(logits)
    }

    /// Each of the request's `questions`' option logits in the answer's order, divided by the model's own temperatures
    /// and by these. `logits` is what the passes gave, one after another.
    pub fn option_logits(
        &self,
        questions: &[Question],
        logits: &[f32],
        temperatures: Temperatures,
    ) -> Result<Vec<Vec<f64>>> {
        if logits.len() != self.logits {
            return Err(Error(format!(
                "the passes gave {} logits, but the request needs {}",
                logits.len(),
                self.logits
            )));
        }
        let (is_any_left_out, mut places) = (self.places.len() < questions.len(), self.places.iter());
        let of_question = |question: &Question| {
            if is_any_left_out && is_one_level(question) {
                return vec![0.0];
            }
            let temperature =
                self.temperature * self.calibration.temperatures.of(&question.kind) * temperatures.of(&question.kind);
            places.next().into_iter().flatten().map(|&place| f64::from(logits[place]) / temperature).collect()
        };
        Ok(questions.iter().map(of_question).collect())
    }
}
