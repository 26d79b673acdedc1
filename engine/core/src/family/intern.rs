//! Intern-Decision's prompt: the questions as a schema, and a reply in which a marker stands for each answer.

use super::tokens::{Blocks, Readout, Suffix};
use super::writer::{THOUGHT, TURN_END, Writer, path};
use super::{Facts, Family, TemperatureTable, Template};
use crate::json::{Layout, Notation, Spelling, Value};
use crate::refusal::Refusal;
use crate::request::{Kind, Piece, Question, Request, is_space};
use alloc::string::{String, ToString};
use alloc::{borrow::Cow, format, vec, vec::Vec};

pub(super) const FACTS: Facts = Facts {
    system: SYSTEM,
    texts: &[SYSTEM, STATE, SCHEMA, NO, YES],
    own_tokens: &[DECISION_MARKER],
    most_images: 8,
    // The program holds the model's temperature. Any model may have a file of that name, so it is no sign.
    own_files: &["inference.py"],
    ..Facts::new("intern-decision", blocks)
};

/// The added token that only this family's tokenizer has.
pub const DECISION_MARKER: &str = "<decision>";
/// The most questions of one prompt. The model is trained on no more at once.
const GROUP_QUESTIONS: usize = 16;

const SYSTEM: &str = "You are a careful decision assistant. Use the state and decision schema in the user \
    message to make the requested decisions. For every field, choose exactly one answer symbol (e.g. A, B, C, ...) from \
    its listed options and return one valid JSON object mapping each field name to its chosen symbol. Use the field \
    names and symbols exactly as given. Do not include explanations, Markdown, or extra text.";
const STATE: &str = "Return one answer for every field using the supplied answer symbols.\n\n## State\n";
/// What the groups share ends here: no token spans a letter and the line feed after it.
const SCHEMA: &str = "\n## Decision schema";
const NO: &str = "The answer is no (negative, or disagree with the claim).";
const YES: &str = "The answer is yes (affirmative, or align with the claim).";

const INDENTED: Spelling = Spelling { layout: Layout::Indented(2), notation: Notation::Json, sorts_keys: false };
const PYTHON: Spelling = Spelling { layout: Layout::Spaced, notation: Notation::Python, sorts_keys: false };

impl Family {
    /// An Intern-Decision model, with the temperature that its program names.
    pub fn intern(temperature: f64, context_tokens: usize) -> Self {
        let codes = ('A'..='Z').chain('a'..='z').chain('0'..='9').map(String::from).collect();
        Self {
            temperature: TemperatureTable::constant(temperature),
            ..Self::new(Template::Intern, codes, context_tokens)
        }
    }
}

/// Each group of questions gets the prompt that a request of those alone would.
fn blocks(family: &Family, request: &Request, asked: &[&Question], writer: Writer) -> Result<Blocks, Refusal> {
    writer.bound_indented_length(request.state.members(), 0, asked)?;
    let state = request.state.spelled(INDENTED).to_string();
    let names = request.shown_names();
    let mut lines: Vec<_> =
        asked.iter().zip(&names).map(|(question, name)| lines(name, question, &family.codes)).collect();
    for last in lines.chunks_mut(GROUP_QUESTIONS).filter_map(<[_]>::last_mut) {
        last.truncate(last.trim_end_matches(is_space).len());
    }
    writer.bound_length(request, &state, asked, &lines.iter().map(|text| vec![text]).collect::<Vec<_>>())?;

    let marker = writer.control(DECISION_MARKER)?;
    let unmarked = |tokens: &[u32], path: &[Value]| {
        if !tokens.iter().any(|token| marker.contains(token)) {
            return Ok(());
        }
        let message = "With special tokens parsed, this model would take `<decision>` for the place of an answer.";
        Err(Refusal::invalid(path, "value_error", message))
    };
    let text = |question: &Question, text: &str| {
        writer.question(question, text).and_then(|tokens| unmarked(&tokens, &path(question)).map(|()| tokens))
    };
    let captions: Vec<_> = (1..=request.images.front.len()).map(|number| format!("Picture {number}: ")).collect();
    let mut user = Vec::new();
    for (caption, &file) in captions.iter().zip(&request.images.front) {
        user.extend([Piece::Text(caption), Piece::Image(file)]);
    }
    user.extend([STATE, &state, SCHEMA].map(Piece::Text));
    let mut blocks = writer.open(SYSTEM, request, &state, &user)?;
    unmarked(&blocks.opening, &["state".into()])?;

    let groups = asked.chunks(GROUP_QUESTIONS).zip(names.chunks(GROUP_QUESTIONS)).zip(lines.chunks(GROUP_QUESTIONS));
    for ((questions, names), lines) in groups {
        // A token can span two questions' lines. They are tried apart only to find the one at fault.
        let mut tokens = text(questions[0], &lines.concat()).or_else(|refusal| {
            questions.iter().zip(lines).try_for_each(|(question, lines)| text(question, lines).map(drop))?;
            Err(refusal)
        })?;
        tokens.extend(writer.control(THOUGHT)?);
        let mut rows = Vec::new();
        for (question, &name) in questions.iter().zip(names) {
            let before = if rows.is_empty() { "\n\n{" } else { "\"," };
            tokens.extend(text(question, &format!("{before}\n    {}: \"", Value::from(name)))?);
            rows.push(tokens.len() - 1);
            tokens.extend(&marker);
        }
        tokens.extend(writer.control(&["\"\n}", TURN_END].concat())?);
        blocks.suffixes.push(Suffix::new(tokens, Readout::Rows(rows)));
    }
    blocks.orders = asked.iter().map(|question| (0..question.kind.options()).collect()).collect();
    Ok(blocks)
}

/// A question's lines of the schema, each with the line feed before it.
fn lines(name: &str, question: &Question, symbols: &[String]) -> String {
    let instructions = if question.has_instructions { shown(&question.instructions) } else { "".into() };
    let mut text = format!("\n{name}: {instructions}");
    for (symbol, (value, description)) in symbols.iter().zip(options(&question.kind)) {
        text.extend(["\n    ", symbol, " = ", &value, ": ", &description]);
    }
    text
}

fn options(kind: &Kind) -> Vec<(Cow<'_, str>, Cow<'_, str>)> {
    match kind {
        Kind::Noul(criteria) => {
            let option = |(name, key, otherwise): (&'static str, &str, &'static str)| {
                (name.into(), criteria.get(key).map_or(otherwise.into(), shown))
            };
            [("no", "false", NO), ("yes", "true", YES)].map(option).into()
        }
        Kind::Choice(options) => options.iter().map(|(key, description)| (key.into(), shown(description))).collect(),
        Kind::Box => unreachable!("only d3 takes a box"),
        Kind::Score(levels) => {
            levels.iter().enumerate().map(|(at, level)| (at.to_string().into(), shown(level))).collect()
        }
    }
}

fn shown(value: &Value) -> Cow<'_, str> {
    value.show_as(PYTHON)
}
