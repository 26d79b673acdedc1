//! A checkpoint's tokenizer: a given one, or a small byte-level BPE in which each option code and most words of the
//! template are one token each.

use anyhow::{Context, Result, ensure};
use hunch_checkpoint::random::preset::{Layout, Preset};
use hunch_checkpoint::{Pipeline, Tokenizer};
use hunch_core::family::{SpecialTokens, Tokenizer as _, single_token_codes, template_texts};
use hunch_core::image::IMAGE_TOKENS;
use hunch_core::request::MAX_CHOICE_OPTIONS;
use serde_json::{Map, Value, json};
use std::{collections::HashMap, path::Path};

/// The added tokens, each with whether it is special.
const ADDED_TOKENS: [(&str, bool); 5] =
    [("<|endoftext|>", true), ("<|im_start|>", true), ("<|im_end|>", true), ("<think>", false), ("</think>", false)];

/// What forms in a prompt between the template's words and the request's.
const JOINTS: [&str; 5] = ["  ", " -", ".\n", ".\n\n", "?\n\n"];

pub struct Vocabulary {
    /// `tokenizer.json`.
    pub file: Vec<u8>,
    pub tokenizer: Tokenizer,
    /// What the checkpoint calls its options, each with its token.
    pub codes: Vec<(String, u32)>,
    /// The one that every prompt starts with.
    pub first_token: u32,
}

impl Vocabulary {
    /// A `given` file that has all that the family needs keeps its text.
    pub fn new(preset: &Preset, given: Option<&Path>) -> Result<Self> {
        let (file, tokenizer) = match given {
            Some(path) => {
                let bytes =
                    std::fs::read(path).with_context(|| format!("cannot read --tokenizer {}", path.display()))?;
                read(bytes, preset).with_context(|| format!("--tokenizer {}", path.display()))?
            }
            None => read(generate(preset).to_string().into_bytes(), preset)?,
        };
        let codes = match preset.layout {
            Layout::Lightning { .. } => single_token_labels(&tokenizer),
            _ => single_token_codes(&tokenizer),
        };
        ensure!(codes.len() >= 2, "the tokenizer has no single tokens for the option codes A to Z");
        let control_token = |(token, _): &(&str, bool)| {
            tokenizer
                .added_token(token)
                .with_context(|| format!("the tokenizer has no {token}, which the prompt needs"))
        };
        let needed = if preset.is_qwen() { &ADDED_TOKENS[1..] } else { &ADDED_TOKENS[1..3] };
        let first_token = needed.iter().map(control_token).collect::<Result<Vec<_>>>()?[0];
        Ok(Self { file, tokenizer, codes, first_token })
    }
}

/// Adds the family's own tokens and those of an image, and gives Clef and pplx-decider the split pattern of their files.
fn read(bytes: Vec<u8>, preset: &Preset) -> Result<(Vec<u8>, Tokenizer)> {
    let facts = preset.layout.family().facts();
    let text = hunch_checkpoint::text::decode(&bytes)?;
    let mut file: Value = serde_json::from_str(&text).context("it is not valid JSON")?;
    let tokenizer = Tokenizer::from_json(file.clone(), Pipeline::of(facts))?;
    let needed = facts.own_tokens.iter().chain(IMAGE_TOKENS.iter().filter(|_| preset.vision.is_some()));
    let missing: Vec<_> = needed.filter(|token| tokenizer.added_token(token).is_none()).collect();
    let splits_as_qwen2 = matches!(preset.layout, Layout::Clef(_) | Layout::Decider { .. });
    if missing.is_empty() && !splits_as_qwen2 {
        return Ok((text.into_bytes(), tokenizer));
    }
    if splits_as_qwen2 {
        Pipeline::D3.apply(&mut file);
    }
    let present = file["added_tokens"].as_array().into_iter().flatten().cloned();
    let added = missing.into_iter().zip(tokenizer.ids()..).map(|(token, id)| added_token(token, true, id));
    file["added_tokens"] = present.chain(added).collect();
    Ok((file.to_string().into_bytes(), Tokenizer::from_json(file, Pipeline::of(facts))?))
}

fn added_token(content: &str, special: bool, id: usize) -> Value {
    json!({"id": id, "content": content, "special": special,
           "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
}

/// Labels of the kinds that H2O-Lightning has, in its order: Latin letters, Greek letters, pieces of words.
fn labels() -> impl Iterator<Item = String> {
    let pieces = ('a'..='z').flat_map(|first| ('a'..='z').map(move |second| format!("{first}{second}")));
    ('A'..='Z').chain('a'..='z').chain('α'..='ψ').filter(|letter| *letter != 'ς').map(String::from).chain(pieces)
}

fn single_token_labels(tokenizer: &Tokenizer) -> Vec<(String, u32)> {
    let with_token = |label: String| match tokenizer.encode(&format!(" {label}"), SpecialTokens::Text).as_deref() {
        Ok(&[token]) => Some((label, token)),
        _ => None,
    };
    labels().filter_map(with_token).take(MAX_CHOICE_OPTIONS).collect()
}

/// The contents of a `tokenizer.json`.
fn generate(preset: &Preset) -> Value {
    let pairs = |firsts: Vec<char>, seconds: std::ops::RangeInclusive<char>| {
        firsts.into_iter().flat_map(move |first| seconds.clone().map(move |second| format!("{first}{second}")))
    };
    let mut merges = Merges::default();
    for code in pairs(('A'..='Z').collect(), 'A'..='Z').take(MAX_CHOICE_OPTIONS - 26) {
        merges.learn(&code);
    }
    template_texts(preset.layout.family())
        .into_iter()
        .flat_map(words)
        .chain(JOINTS)
        .for_each(|word| merges.learn(word));
    // Other English then takes about two letters a token.
    for pair in pairs(('a'..='z').chain([' ']).collect(), 'a'..='z') {
        merges.learn(&pair);
    }
    if matches!(preset.layout, Layout::Lightning { .. }) {
        for label in labels().take(MAX_CHOICE_OPTIONS) {
            merges.learn(&format!(" {label}"));
        }
    }

    let bytes = (0..=u8::MAX).map(|byte| Tokenizer::spell(byte).to_string());
    let tokens = bytes.chain(merges.in_order.iter().map(|pair| pair.concat()));
    let vocabulary: Map<_, _> = tokens.zip(0u32..).map(|(token, id)| (token, id.into())).collect();
    let added =
        ADDED_TOKENS.iter().zip(vocabulary.len()..).map(|(&(token, special), id)| added_token(token, special, id));
    let mut file = json!({
        "version": "1.0",
        "added_tokens": added.collect::<Vec<_>>(),
        "decoder": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges.in_order},
    });
    Pipeline::D3.apply(&mut file);
    if preset.is_qwen() && !matches!(preset.layout, Layout::D3 { .. }) {
        // Qwen3.5's own pattern, which takes combining marks for letters.
        let pattern = &mut file["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"];
        let with_marks = |text: &str| text.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}");
        *pattern = pattern.as_str().map(with_marks).into();
    }
    file
}

/// Runs of letters and runs of anything else, each with the space before it.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let joined = |a: &u8, b: &u8| *b != b' ' && (*a == b' ' || a.is_ascii_alphabetic() == b.is_ascii_alphabetic());
    text.as_bytes().chunk_by(joined).filter_map(|word| str::from_utf8(word).ok())
}

#[derive(Default)]
struct Merges {
    in_order: Vec<[String; 2]>,
    ranks: HashMap<[String; 2], usize>,
}

impl Merges {
    /// Encodes `word`, and adds a merge whenever that stops short of one token. A new merge ranks
    /// last, so it cannot split a word that was learnt before.
    fn learn(&mut self, word: &str) {
        let mut pieces: Vec<String> = word.bytes().map(|byte| Tokenizer::spell(byte).into()).collect();
        while pieces.len() > 1 {
            let ranked = pieces.windows(2).zip(0..).filter_map(|(pair, at)| Some((*self.ranks.get(pair)?, at)));
            let at = ranked.min().map(|(_, at)| at).unwrap_or_else(|| {
                let pair = [pieces[0].clone(), pieces[1].clone()];
                self.ranks.insert(pair.clone(), self.in_order.len());
                self.in_order.push(pair);
                0
            });
            let right = pieces.remove(at + 1);
            pieces[at] += &right;
        }
    }
}
