//! H2O-Lightning's prompt: a record and one question, under a mask that the request may choose.

use super::tokens::{Blocks, Suffix};
use super::writer::{THOUGHT, Writer, front_images};
use super::{AttentionMode, Facts, Family, SpecialTokens, Temperatures};
use crate::json::{Layout, Notation, Spelling, Value};
use crate::refusal::Refusal;
use crate::request::{Kind, Piece, Question, Request, is_space};
use alloc::string::{String, ToString};
use alloc::{borrow::Cow, format, vec, vec::Vec};

pub(super) const FACTS: Facts = Facts {
    masks: &[(AttentionMode::Full, "bidirectional"), (AttentionMode::Causal, "causal")],
    takes_requested_mask: true,
    has_d3_pipeline: true,
    // The program marks the releases that read a long state whole.
    own_files: &["serve_config.json", "selector_v2.py"],
    signs: &["serve_config.json", "h2o_lightning_shim.py"],
    ..Facts::new("h2o-lightning", blocks)
};

const RECORD: &str = "record: ";
/// What the questions share ends here: a space follows, and no token spans a colon and a space.
const QUESTION: &str = "\nquestion:";
const TRUE: &str = "the statement holds";
const FALSE: &str = "it does not";

const COMPACT: Spelling = Spelling { layout: Layout::Compact, notation: Notation::Json, sorts_keys: false };
const INDENTED: Spelling = Spelling { layout: Layout::Indented(1), notation: Notation::AsciiJson, sorts_keys: false };

/// What a release's `serve_config.json` sets, beside the labels and the default mask.
#[derive(Clone, Debug, PartialEq)]
pub struct Lightning {
    /// The text of the system turn.
    pub system: String,
    /// The start of the reply, after which the label is read.
    pub prefill: String,
    /// The instructions of a question that has none.
    pub default_instructions: String,
    /// The most tokens of a state. Past it the vendor would cut the state.
    pub max_state_tokens: Option<usize>,
    /// The model's own temperatures under the causal mask.
    pub causal: Temperatures,
    /// Its temperatures under the two-way mask. `None` for a release that was not trained under it.
    pub two_way: Option<Temperatures>,
    /// Its one temperature for a request with images, under the causal mask.
    pub causal_with_images: f64,
    /// Its one temperature for a request with images, under the two-way mask.
    pub two_way_with_images: f64,
}

/// What a release has where its `serve_config.json` is silent.
impl Default for Lightning {
    fn default() -> Self {
        Self {
            system: String::new(),
            prefill: "Answer:".into(),
            default_instructions: "Answer the question below.".into(),
            max_state_tokens: Some(32_000),
            causal: Temperatures::ONE,
            two_way: None,
            causal_with_images: 1.0,
            two_way_with_images: 1.0,
        }
    }
}

fn blocks(family: &Family, request: &Request, asked: &[&Question], writer: Writer) -> Result<Blocks, Refusal> {
    let release = family.lightning().expect("only its own template is of this family");
    let requested_attention = release.requested_attention(request)?;
    request.refuse_bare_images(&family.images)?;
    Ok(Blocks { requested_attention, ..release.blocks(&family.codes, request, asked, writer)? })
}

impl Lightning {
    pub(super) fn system(&self) -> &str {
        self.system.trim_matches(is_space)
    }

    /// The model's own temperatures under a mask. `None` for one that this release does not have.
    pub(super) fn temperatures(&self, attention: AttentionMode) -> Option<Temperatures> {
        match attention {
            AttentionMode::Causal => Some(self.causal),
            AttentionMode::Full => self.two_way,
            AttentionMode::PrefixBidirectional => None,
        }
    }

    /// What takes the place of [`Self::temperatures`] in a request with images.
    pub(super) fn image_temperatures(&self, attention: AttentionMode) -> Temperatures {
        let all = if attention == AttentionMode::Causal { self.causal_with_images } else { self.two_way_with_images };
        Temperatures { noul: all, choice: all, score: all }
    }

    /// The mask that the request asks for, if it asks.
    fn requested_attention(&self, request: &Request) -> Result<Option<AttentionMode>, Refusal> {
        if request.attention_mode == Value::Null {
            return Ok(None);
        }
        let mode = request.attention_mode.as_str().and_then(AttentionMode::parse);
        let known = if self.two_way.is_some() { "`causal` or `bidirectional`" } else { "`causal`, its only mask" };
        let message = format!("For this model `attention_mode` must be {known}.");
        let refusal = || Refusal::invalid(&["attention_mode".into()], "value_error", &message);
        mode.filter(|&mode| self.temperatures(mode).is_some()).map(Some).ok_or_else(refusal)
    }

    fn blocks(
        &self,
        labels: &[String],
        request: &Request,
        asked: &[&Question],
        writer: Writer,
    ) -> Result<Blocks, Refusal> {
        writer.bound_indented_length(0, asked.iter().map(|question| question.instructions.members()).sum(), asked)?;
        let state = request.state.show_as(COMPACT);
        let texts: Vec<_> = asked.iter().map(|question| vec![self.question_text(question, labels)]).collect();
        writer.bound_length(request, &state, asked, &texts)?;

        let user = [&front_images(request)[..], &[RECORD, &state, QUESTION].map(Piece::Text)].concat();
        let mut blocks = writer.open(self.system(), request, &state, &user)?;
        blocks.max_state_tokens = self.max_state_tokens;
        let prefill = writer.tokenizer.encode(&["\n\n", &self.prefill].concat(), SpecialTokens::Text)?;
        let closing = [writer.control(THOUGHT)?, prefill].concat();
        for (question, text) in asked.iter().zip(texts.iter().flatten()) {
            blocks.suffixes.push(Suffix::of_one_question([&writer.question(question, text)?[..], &closing].concat()));
            let is_noul = matches!(question.kind, Kind::Noul(_));
            blocks.orders.push(if is_noul { vec![1, 0] } else { (0..question.kind.options()).collect() });
        }
        Ok(blocks)
    }

    /// The rest of the user's turn.
    fn question_text(&self, question: &Question, labels: &[String]) -> String {
        let given = if question.has_instructions { question.instructions.show_as(INDENTED) } else { "".into() };
        let instructions = Some(given.trim_start_matches(is_space)).filter(|text| !text.is_empty());
        let mut text = format!(" {}\noptions:", instructions.unwrap_or(&self.default_instructions));
        for (label, (name, description)) in labels.iter().zip(options(&question.kind)) {
            text.extend(["\n", label, ") ", &name, ": ", &description]);
        }
        text.truncate(text.trim_end_matches(is_space).len());
        text
    }
}

fn options(kind: &Kind) -> Vec<(Cow<'_, str>, Cow<'_, str>)> {
    match kind {
        Kind::Noul(criteria) => {
            let option = |(name, otherwise): (&'static str, &'static str)| {
                let given = criteria.get(name).filter(|value| **value != Value::Null && value.as_str() != Some(""));
                (name.into(), given.map_or(otherwise.into(), Value::show))
            };
            [("true", TRUE), ("false", FALSE)].map(option).into()
        }
        Kind::Choice(options) => (options.iter())
            .map(|(key, description)| {
                (key.into(), if *description == Value::Null { key.into() } else { description.show() })
            })
            .collect(),
        Kind::Box => unreachable!("only d3 takes a box"),
        Kind::Score(levels) => {
            levels.iter().enumerate().map(|(at, level)| (at.to_string().into(), level.show())).collect()
        }
    }
}
