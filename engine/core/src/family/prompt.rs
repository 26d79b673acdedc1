//! A request as passes, and the way back from their logits.

use super::tokens::Blocks;
use super::{AttentionMode, Family, is_asked};
use crate::answer::check_finite;
use crate::forward::Runner;
use crate::pass::Pass;
use crate::request::{Kind, Question};
use crate::schedule::Job;
use crate::{Error, Result};
use alloc::{format, vec, vec::Vec};

/// A temperature for each type of question, applied on top of the model's own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Temperatures {
    pub noul: f64,
    pub choice: f64,
    pub score: f64,
}

impl Temperatures {
    /// Leaves the model's own distribution as it is.
    pub const ONE: Self = Self { noul: 1.0, choice: 1.0, score: 1.0 };

    fn of(self, kind: &Kind) -> f64 {
        match kind {
            Kind::Noul { .. } => self.noul,
            Kind::Choice(_) => self.choice,
            Kind::Score(_) => self.score,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Prompt {
    /// Together they read one row for each question that is asked, in request order. Empty if none is.
    pub passes: Vec<Pass>,
    /// The response's `usage.input_tokens`: the rows of all the passes.
    pub input_tokens: usize,
    /// The length of the state block.
    pub state_tokens: usize,
    /// Of those, the tokens of each pass's first segment, if that is the knowledge and can be held as a pack.
    pub pack_tokens: usize,
    /// The model's own temperature for this request.
    pub temperature: f64,
    codes: usize,
}

impl Prompt {
    /// `blocks` is within the limits, so its state and all its questions fit in `max_pass_rows`.
    pub(super) fn new(family: &Family, blocks: &Blocks, max_pass_rows: usize) -> Self {
        let mask = family.attention.mask();
        let shared_tokens = if family.attention == AttentionMode::Full { 0 } else { blocks.state_tokens };
        let (shared, repeated) = blocks.opening.split_at(shared_tokens);
        let (pack, state) = shared.split_at(blocks.knowledge_tokens.min(shared_tokens));

        let mut passes: Vec<Pass> = Vec::new();
        let mut parent = None;
        for ending in &blocks.endings {
            let tokens = [repeated, ending].concat();
            if passes.last().is_none_or(|pass| pass.tokens().len() + tokens.len() > max_pass_rows) {
                let mut pass = Pass::default();
                let shared = [pack, state].into_iter().filter(|tokens| !tokens.is_empty());
                parent = shared.fold(None, |parent, tokens| Some(pass.push(tokens, parent, mask)));
                passes.push(pass);
            }
            let pass = passes.last_mut().expect("a pass is open");
            let segment = pass.push(&tokens, parent, mask);
            pass.read_last(segment);
        }
        Self {
            input_tokens: passes.iter().map(|pass| pass.tokens().len()).sum(),
            passes,
            state_tokens: blocks.state_tokens,
            pack_tokens: pack.len(),
            temperature: family.temperature.for_questions(blocks.endings.len()),
            codes: family.codes.len(),
        }
    }

    /// Hands its passes over.
    pub fn take_job(&mut self) -> Job {
        let first = self.passes.first().filter(|_| self.pack_tokens > 0);
        let pack = first.map(|pass| (pass.tokens()[..self.pack_tokens].to_vec(), pass.segments()[0].mask));
        Job { passes: core::mem::take(&mut self.passes), pack }
    }

    /// The logits of all the passes, `[reads, codes]`. One that is not finite is an error.
    pub fn run(&self, runner: &mut dyn Runner) -> Result<Vec<f32>> {
        let mut logits = Vec::new();
        for pass in &self.passes {
            logits.extend(runner.run(pass.clone())?);
        }
        check_finite(logits.iter().copied())?;
        Ok(logits)
    }

    /// Each of the request's `questions`' option logits, divided by both temperatures.
    ///
    /// `logits` is what the passes gave, one after another: `[reads, codes]`.
    pub fn option_logits(
        &self,
        questions: &[Question],
        logits: &[f32],
        temperatures: Temperatures,
    ) -> Result<Vec<Vec<f64>>> {
        let expected = questions.iter().filter(|question| is_asked(question)).count() * self.codes;
        if logits.len() != expected {
            return Err(Error(format!("the passes gave {} logits, but the request needs {expected}", logits.len())));
        }
        let mut rest = logits;
        let of_question = |question: &Question| {
            if !is_asked(question) {
                return vec![0.0];
            }
            let row;
            (row, rest) = rest.split_at(self.codes);
            let temperature = self.temperature * temperatures.of(&question.kind);
            row.iter().take(question.kind.options()).map(|&logit| f64::from(logit) / temperature).collect()
        };
        Ok(questions.iter().map(of_question).collect())
    }
}
