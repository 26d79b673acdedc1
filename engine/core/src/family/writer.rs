//! The ChatML turns that every family's prompt is made of.
//!
//! Control tokens are encoded apart from the request's text. A tokenizer cuts at them first, so the tokens are those of
//! the whole prompt.

use super::tokens::Blocks;
use super::{Limits, SpecialTokens, Tokenizer};
use crate::Error;
use crate::image::{IMAGE_TOKENS, Image, PlacedImage};
use crate::json::Value;
use crate::refusal::Refusal;
use crate::request::{Piece, Question, Request};
use alloc::{format, string::String, sync::Arc, vec::Vec};

pub(super) const SYSTEM_ROLE: &str = "system\n";
pub(super) const USER_ROLE: &str = "user\n";
pub(super) const TURN_END: &str = "<|im_end|>\n";
/// The text from the end of the user's turn to the end of an empty thought.
pub(super) const THOUGHT: &str = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>";
pub(super) const CLOSING: &str = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";
const TURN_START: &str = "<|im_start|>";

/// Turns a prompt's texts into tokens, and blames a failure on the part of the request that it came from.
#[derive(Clone, Copy)]
pub(super) struct Writer<'a> {
    pub tokenizer: &'a dyn Tokenizer,
    pub special_tokens: SpecialTokens,
    pub limits: Limits,
    /// An image for each of the request's files.
    pub images: &'a [Arc<Image>],
    /// The request is only counted, so it is tokenized even if it is far too long.
    pub is_counting: bool,
}

fn unspellable(path: &[Value], error: Error) -> Refusal {
    Refusal::invalid(path, "value_error", &error.0)
}

pub(super) fn path(question: &Question) -> [Value; 2] {
    ["questions".into(), question.name.as_str().into()]
}

/// The images that go before a request's state.
pub(super) fn front_images(request: &Request) -> Vec<Piece<'static>> {
    request.images.front.iter().copied().map(Piece::Image).collect()
}

impl Writer<'_> {
    /// Encodes the template's own text, whose added tokens are parsed. No text of a request goes through it.
    pub fn control(self, text: &str) -> Result<Vec<u32>, Refusal> {
        Ok(self.tokenizer.encode(text, SpecialTokens::Parse)?)
    }

    pub fn state(self, text: &str) -> Result<Vec<u32>, Refusal> {
        self.tokenizer.encode(text, self.special_tokens).map_err(|error| unspellable(&["state".into()], error))
    }

    pub fn question(self, question: &Question, text: &str) -> Result<Vec<u32>, Refusal> {
        self.tokenizer.encode(text, self.special_tokens).map_err(|error| unspellable(&path(question), error))
    }

    /// Appends texts and images to `tokens`, and returns where the images are. Texts that meet are encoded as one.
    ///
    /// An image is known by its place, and never by its tokens, which a text could spell too.
    pub fn append(
        self,
        tokens: &mut Vec<u32>,
        pieces: &[Piece],
        encode: impl Fn(&str) -> Result<Vec<u32>, Refusal>,
    ) -> Result<Vec<PlacedImage>, Refusal> {
        let mut placed = Vec::new();
        let mut text = String::new();
        for piece in pieces {
            match *piece {
                Piece::Text(more) => text += more,
                Piece::Image(file) => {
                    tokens.extend(encode(&core::mem::take(&mut text))?);
                    let [start, pad, end] = self.control(&IMAGE_TOKENS.concat())?[..] else {
                        return Err(Error("the tokenizer lacks the added tokens of an image".into()).into());
                    };
                    let image = self.images[file].clone();
                    tokens.push(start);
                    let offset = tokens.len();
                    tokens.resize(offset + image.rows(), pad);
                    tokens.push(end);
                    placed.push(PlacedImage { offset, image });
                }
            }
        }
        tokens.extend(encode(&text)?);
        Ok(placed)
    }

    /// The system turn, without the token that ends it. With nothing to say there is no turn.
    pub fn system_turn(self, system: &str, knowledge: Option<&str>) -> Result<Vec<u32>, Refusal> {
        let text = match (system, knowledge) {
            ("", None) => return Ok(Vec::new()),
            (_, None) => self.tokenizer.encode(&[SYSTEM_ROLE, system].concat(), SpecialTokens::Text),
            ("", Some(text)) => self.tokenizer.encode_recurring(&[SYSTEM_ROLE, text].concat()),
            (_, Some(text)) => self.tokenizer.encode_recurring(&format!("{SYSTEM_ROLE}{system}\n\n{text}")),
        };
        let text = text.map_err(|error| unspellable(&["knowledge".into()], error))?;
        Ok([self.control(TURN_START)?, text].concat())
    }

    /// The system turn and the start of the user's, all of it the state block. `user` holds `state`, and the
    /// front images.
    pub fn open(self, system: &str, request: &Request, state: &str, user: &[Piece]) -> Result<Blocks, Refusal> {
        let mut opening = self.system_turn(system, request.knowledge.as_deref())?;
        let system_tokens = opening.len();
        let knowledge_tokens = if request.knowledge.is_some() { system_tokens } else { 0 };
        opening.extend(self.control(&[if opening.is_empty() { "" } else { TURN_END }, TURN_START].concat())?);
        let images = self.append(&mut opening, &[&[Piece::Text(USER_ROLE)], user].concat(), |text| self.state(text))?;
        let state_tokens = opening.len();
        Ok(Blocks {
            opening,
            images,
            state_tokens,
            knowledge_tokens,
            system_tokens,
            state_text: state.into(),
            ..Blocks::default()
        })
    }
}
