//! A small byte-level BPE tokenizer in which each option code and each word of the prompt's template is one token.

use hunch_checkpoint::{Pipeline, Tokenizer};
use hunch_core::family::template_texts;
use hunch_core::request::MAX_CHOICE_OPTIONS;
use serde_json::{Map, Value, json};
use std::collections::HashMap;

/// Each with whether it is special.
const ADDED_TOKENS: [(&str, bool); 5] =
    [("<|endoftext|>", true), ("<|im_start|>", true), ("<|im_end|>", true), ("<think>", false), ("</think>", false)];

/// What forms in a prompt between the template's words and the request's.
const JOINTS: [&str; 5] = ["  ", " -", ".\n", ".\n\n", "?\n\n"];

/// The contents of a `tokenizer.json`.
pub fn generate() -> Value {
    let pairs = |firsts: Vec<char>, seconds: std::ops::RangeInclusive<char>| {
        firsts.into_iter().flat_map(move |first| seconds.clone().map(move |second| format!("{first}{second}")))
    };
    let mut merges = Merges::default();
    pairs(('A'..='Z').collect(), 'A'..='Z').take(MAX_CHOICE_OPTIONS - 26).for_each(|code| merges.learn(&code));
    template_texts().into_iter().flat_map(words).chain(JOINTS).for_each(|word| merges.learn(word));
    // Other English then takes about two letters a token.
    pairs(('a'..='z').chain([' ']).collect(), 'a'..='z').for_each(|pair| merges.learn(&pair));

    let bytes = (0..=u8::MAX).map(|byte| Tokenizer::spell(byte).to_string());
    let tokens = bytes.chain(merges.in_order.iter().map(|pair| pair.concat()));
    let vocabulary: Map<_, _> = tokens.zip(0u32..).map(|(token, id)| (token, id.into())).collect();
    let added = ADDED_TOKENS.iter().zip(vocabulary.len()..).map(|((content, special), id)| {
        json!({"id": id, "content": content, "special": special,
               "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
    });
    let mut file = json!({
        "version": "1.0",
        "added_tokens": added.collect::<Vec<_>>(),
        "decoder": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges.in_order},
    });
    Pipeline::D3.apply(&mut file);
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
