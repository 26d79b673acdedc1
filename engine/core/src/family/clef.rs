//! Clef's and Tern's prompt: one sequence, and the spans of it that the joint head pools.
//!
//! Each piece is tokenized on its own, as in training. The joined text would give other tokens.

use super::tokens::{Blocks, Readout, Suffix};
use super::writer::{CLOSING, Writer, front_images};
use super::{Facts, Family, Template};
use crate::json::{Layout, Notation, Spelling, Value};
use crate::pass::Field;
use crate::refusal::Refusal;
use crate::request::{Kind, Piece, Question, Request};
use alloc::string::{String, ToString};
use alloc::{format, vec, vec::Vec};

pub(super) const CLEF: Facts = Facts {
    system: SYSTEM,
    texts: &[SYSTEM, TRUE, FALSE, SCHEMA, OPTIONS, FIELD_END, REPLY],
    has_joint_head: true,
    head_file: Some("joint_head.safetensors"),
    own_files: &["joint_head_config.json"],
    signs: &["joint_head_config.json", "joint_head.safetensors"],
    ..Facts::new("clef", blocks)
};

pub(super) const TERN: Facts = Facts {
    name: "tern",
    most_images: 0,
    head_file: Some("clef_head.safetensors"),
    own_files: &[],
    signs: &["clef_head.safetensors"],
    ..CLEF
};

const SYSTEM: &str = "Read the complete state and schema. Decide every field jointly. Each answer must be \
    exactly one of that field's allowed options.";
const TRUE: &str = "The proposition is true or the answer is yes.";
const FALSE: &str = "The proposition is false or the answer is no.";
const SCHEMA: &str = "\n\nSCHEMA FIELDS:\n";
const OPTIONS: &str = "\nALLOWED OPTIONS:\n";
const FIELD_END: &str = "END FIELD\n";
const REPLY: &str = "JOINT SCHEMA DECISIONS:";

const SORTED: Spelling = Spelling { layout: Layout::Compact, notation: Notation::Json, sorts_keys: true };

impl Family {
    /// A model with a joint head. `template` is Clef's or Tern's.
    pub fn joint(template: Template, context_tokens: usize) -> Self {
        Self::new(template, Vec::new(), context_tokens)
    }
}

fn blocks(family: &Family, request: &Request, asked: &[&Question], writer: Writer) -> Result<Blocks, Refusal> {
    let state = request.state.show_as(SORTED);
    let names = request.shown_names();
    let orders: Vec<_> = asked.iter().map(|question| order(&question.kind)).collect();
    let of_question = |index: usize| {
        let question = asked[index];
        let name = names[index];
        let kind =
            if family.template == Template::Clef { format!("TYPE: {}\n", question.kind.name()) } else { "".into() };
        let is_bare = question.instructions == Value::Null || question.instructions.as_str() == Some("");
        let mut texts = vec![String::new(); 2 + orders[index].len()];
        texts[0] = format!("\nFIELD {}\nID: {name}\n{kind}INSTRUCTION: ", index + 1);
        texts[1] = if is_bare { name.into() } else { question.instructions.show_as(SORTED).into() };
        for (text, place) in options(&question.kind).into_iter().zip(&orders[index]) {
            texts[2 + place] = text;
        }
        texts
    };
    // Each question's heading, its instructions, and its options as the prompt lists them.
    let texts: Vec<_> = (0..asked.len()).map(of_question).collect();
    writer.bound_length(request, &state, asked, &texts)?;

    let mut user = vec![Piece::Text("STATE:\n")];
    if !request.images.front.is_empty() {
        user.extend(front_images(request));
        user.push(Piece::Text("\n"));
    }
    let mut blocks = writer.open(SYSTEM, request, &state, &user)?;
    blocks.opening.extend(writer.state(&state)?);
    let state_tokens = blocks.opening.len();
    let mut tokens = writer.control(SCHEMA)?;
    let mut fields = Vec::new();
    for (question, texts) in asked.iter().zip(&texts) {
        let mut piece = |text: &str| {
            let start = state_tokens + tokens.len();
            tokens.extend(writer.question(question, text)?);
            Ok::<_, Refusal>(start..state_tokens + tokens.len())
        };
        piece(&texts[0])?;
        let mut field = Field { kind: type_row(&question.kind), question: piece(&texts[1])?, options: Vec::new() };
        piece(OPTIONS)?;
        for (number, option) in (1..).zip(&texts[2..]) {
            piece(&format!("OPTION {number}: "))?;
            field.options.push(piece(option)?);
            piece("\n")?;
        }
        piece(FIELD_END)?;
        fields.push(field);
    }
    tokens.extend(writer.control(&["\n", CLOSING, REPLY].concat())?);
    Ok(Blocks { state_tokens, suffixes: vec![Suffix::new(tokens, Readout::Joint(fields))], orders, ..blocks })
}

/// The row of the head's embedding of question types.
fn type_row(kind: &Kind) -> usize {
    match kind {
        Kind::Noul(_) => 0,
        Kind::Choice(_) => 1,
        Kind::Score(_) => 2,
        Kind::Box => unreachable!("only d3 takes a box"),
    }
}

/// Each option's place in the prompt, which lists true before false, and a choice's keys by code point.
fn order(kind: &Kind) -> Vec<usize> {
    match kind {
        Kind::Noul(_) => vec![1, 0],
        Kind::Choice(options) => {
            let mut keys: Vec<_> = options.iter().map(|(key, _)| key).collect();
            keys.sort();
            options.iter().map(|(key, _)| keys.partition_point(|other| *other < key)).collect()
        }
        Kind::Score(_) | Kind::Box => (0..kind.options()).collect(),
    }
}

/// The text of each option, in the answer's order.
fn options(kind: &Kind) -> Vec<String> {
    let text = |id: &str, description: &Value| match description {
        Value::Null => format!("{{\"option_id\":{}}}", Value::from(id)),
        _ => format!("{{\"description\":{},\"option_id\":{}}}", description.spelled(SORTED), Value::from(id)),
    };
    match kind {
        Kind::Noul(criteria) => {
            let option = |(id, otherwise): (&str, &str)| text(id, criteria.get(id).unwrap_or(&otherwise.into()));
            [("false", FALSE), ("true", TRUE)].map(option).into()
        }
        Kind::Choice(options) => options.iter().map(|(key, description)| text(key, description)).collect(),
        Kind::Box => unreachable!("only d3 takes a box"),
        Kind::Score(levels) => levels.iter().enumerate().map(|(at, level)| text(&at.to_string(), level)).collect(),
    }
}
