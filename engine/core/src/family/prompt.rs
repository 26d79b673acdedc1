//! A request as passes, and the way back from their logits.

use super::tokens::{Blocks, Readout, Suffix};
use super::{AttentionMode, Family, Limits, Temperatures, is_one_level};
use crate::answer::Answer;
use crate::boxes::{BoxReadout, EDGES};
use crate::image::PlacedImage;
use crate::pass::{Mask, Pass};
use crate::passes::Passes;
use crate::refusal::Refusal;
use crate::request::{Kind, Question};
use crate::schedule::{Block, Job, KEPT_STATE_ROWS};
use crate::{Error, Result};
use alloc::{format, vec, vec::Vec};
use core::ops::Range;

/// A request as the model is asked it: its passes, and how their logits become its options'.
#[derive(Clone, Debug, PartialEq)]
pub struct Prompt {
    /// The passes, which read the questions that are asked, in request order. Empty if none is.
    pub passes: Passes,
    /// The response's `usage.input_tokens`: the rows of all the passes.
    pub input_tokens: usize,
    /// The length of the state block.
    pub state_tokens: usize,
    /// The tokens of each pass's first segment, if that is the knowledge and can be held as a pack.
    pub pack_tokens: usize,
    /// The tokens that come next, if they are a state that later requests may reuse.
    pub keepable_tokens: usize,
    /// The model's own temperature for this request.
    pub temperature: f64,
    /// The model's own temperature for each type of question, under this request's mask.
    pub temperatures_by_type: Temperatures,
    /// How its `box` questions are read, if it has any.
    boxes: Option<BoxReadout>,
    /// For each question that is asked and each option of its answer, where its logit is among the passes'.
    places: Vec<Vec<usize>>,
    logits: usize,
}

/// Cuts the suffixes into passes, in order. Each pass has `shared_rows` once, and `repeated_rows` before each suffix.
/// Returns them with the rows of all.
pub(super) fn spread(
    suffixes: Vec<Suffix>,
    shared_rows: usize,
    repeated_rows: usize,
    max_pass_rows: usize,
) -> (Vec<Vec<Suffix>>, usize) {
    let mut passes: Vec<Vec<Suffix>> = Vec::new();
    let mut pass_rows = 0;
    let mut all_rows = 0;
    for suffix in suffixes {
        let rows = repeated_rows + suffix.tokens.len();
        match passes.last_mut() {
            Some(pass) if pass_rows + rows <= max_pass_rows => pass.push(suffix),
            _ => {
                passes.push(vec![suffix]);
                pass_rows = shared_rows;
                all_rows += shared_rows;
            }
        }
        pass_rows += rows;
        all_rows += rows;
    }
    (passes, all_rows)
}

/// A run of the opening's tokens, with the images among them.
struct Part<'a> {
    tokens: &'a [u32],
    images: Vec<PlacedImage>,
}

impl<'a> Part<'a> {
    fn of(opening: &'a [u32], images: &[PlacedImage], rows: Range<usize>) -> Self {
        let inside = images.iter().filter(|placed| rows.contains(&placed.offset));
        let images =
            inside.map(|placed| PlacedImage { offset: placed.offset - rows.start, ..placed.clone() }).collect();
        Self { tokens: &opening[rows], images }
    }
}

/// `shared` holds the segments that every suffix continues; an empty one is left out.
fn write_pass(shared: [&Part; 2], repeated: &Part, suffixes: Vec<Suffix>, mask: Mask) -> Pass {
    let mut pass = Pass::default();
    let mut parent = None;
    for part in shared.into_iter().filter(|part| !part.tokens.is_empty()) {
        parent = Some(pass.push_with_images(part.tokens, part.images.clone(), parent, mask));
    }
    let start = repeated.tokens.len();
    for suffix in suffixes {
        let own_images =
            suffix.images.into_iter().map(|placed| PlacedImage { offset: start + placed.offset, ..placed });
        let images = repeated.images.iter().cloned().chain(own_images).collect();
        let segment = pass.push_with_images(&[repeated.tokens, &suffix.tokens].concat(), images, parent, mask);
        match suffix.readout {
            Readout::Rows(rows) => rows.into_iter().for_each(|row| pass.read(segment, start + row)),
            Readout::Edges(rows) => rows.into_iter().for_each(|row| pass.read(segment, start + row)),
            Readout::Joint(fields) => pass.read_jointly(segment, fields),
        }
    }
    pass
}

impl Prompt {
    /// `blocks` is within the limits on tokens, so each of its prompts fits in a pass.
    pub(super) fn new(
        family: &Family,
        asked: &[&Question],
        attention: AttentionMode,
        blocks: Blocks,
        limits: Limits,
    ) -> core::result::Result<Self, Refusal> {
        let shared_tokens = if family.shares_state(attention) { blocks.state_tokens } else { 0 };
        let pack_tokens = blocks.knowledge_tokens.min(shared_tokens);
        let pack = Part::of(&blocks.opening, &blocks.images, 0..pack_tokens);
        let state = Part::of(&blocks.opening, &blocks.images, pack_tokens..shared_tokens);
        let repeated = Part::of(&blocks.opening, &blocks.images, shared_tokens..blocks.opening.len());
        let (groups, rows) = spread(blocks.suffixes, shared_tokens, repeated.tokens.len(), limits.max_pass_rows);
        limits.check_rows(rows)?;

        let mut passes = Passes::starting_with(blocks.opening.clone());
        for suffixes in groups {
            passes.push(write_pass([&pack, &state], &repeated, suffixes, attention.mask()));
        }

        let state_rows = attention.state_mask().map_or(0, |_| blocks.state_tokens - pack_tokens);
        let keepable_tokens = if state_rows >= KEPT_STATE_ROWS { state_rows } else { 0 };

        let mut places = blocks.orders;
        let mut logits = 0;
        for (order, question) in places.iter_mut().zip(asked) {
            for place in order.iter_mut() {
                *place += logits;
            }
            let rows_read = if question.kind == Kind::Box { EDGES } else { 1 };
            logits += if family.facts().has_joint_head { order.len() } else { rows_read * family.codes.len() };
        }
        let box_questions = asked.iter().filter(|question| question.kind == Kind::Box).count();
        let boxes = family.images.as_ref().ok().filter(|_| box_questions > 0).and_then(|rules| rules.boxes.clone());
        let temperatures_by_type = match family.lightning() {
            Some(release) if !blocks.images.is_empty() => release.image_temperatures(attention),
            _ => family.temperatures_by_type(attention),
        };
        Ok(Self {
            input_tokens: rows,
            passes,
            state_tokens: blocks.state_tokens,
            pack_tokens,
            keepable_tokens,
            temperature: family.temperature.for_questions(places.len() - box_questions),
            temperatures_by_type,
            boxes,
            places,
            logits,
        })
    }

    /// About how much memory it and its job hold until it is answered.
    pub fn held_bytes(&self) -> usize {
        let places: usize = self.places.iter().map(|places| size_of_val(places) + size_of_val(&places[..])).sum();
        self.passes.held_bytes() + (self.pack_tokens + self.keepable_tokens) * size_of::<u32>() + places
    }

    /// Hands its passes over, as a job of that client.
    pub fn take_job(&mut self, client: usize) -> Job {
        let passes = core::mem::take(&mut self.passes);
        let first = if self.pack_tokens + self.keepable_tokens > 0 { passes.first() } else { None };
        let block = |segment, rows| first.as_ref().filter(|_| rows > 0).map(|pass| Block::of(pass, segment, rows));
        let knowledge = block(0, self.pack_tokens);
        let state = block(usize::from(knowledge.is_some()), self.keepable_tokens);
        Job { passes, knowledge, state, client }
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
        let is_any_left_out = self.places.len() < questions.len();
        let mut places = self.places.iter();
        let of_question = |question: &Question| {
            if is_any_left_out && is_one_level(question) {
                return vec![0.0];
            }
            let temperature = match (&question.kind, &self.boxes) {
                (Kind::Box, Some(boxes)) => boxes.temperature,
                (kind, _) => self.temperature * self.temperatures_by_type.of(kind) * temperatures.of(kind),
            };
            places.next().into_iter().flatten().map(|&place| f64::from(logits[place]) / temperature).collect()
        };
        Ok(questions.iter().map(of_question).collect())
    }

    /// Turns the raw confidence of each box into the one that the model's makers report.
    pub fn calibrate_boxes(&self, answers: &mut [Answer]) {
        for answer in answers {
            if let (Answer::Box { confidence, .. }, Some(boxes)) = (answer, &self.boxes) {
                *confidence = boxes.calibrated(*confidence);
            }
        }
    }
}
