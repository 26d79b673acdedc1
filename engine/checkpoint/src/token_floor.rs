//! A count of a text's tokens that is never too high, in one sweep over its bytes.
//!
//! If each byte is worth one over the length of its token, a text's bytes add up to its tokens. A byte's token is the
//! byte alone or holds one of its neighbours too, so it is no longer than the vocabulary's longest with either pair.

use hunch_core::family::SpecialTokens;

/// The worth of a byte that is a token alone.
const WHOLE: u16 = 1 << 15;
/// A parsed added token is cut out before the text is normalized, so a combining mark after it stays apart, where the
/// sweep sees a composed character. That is at most 7 bytes counted wrongly for each such token.
const PARSED_MARGIN: usize = 8;

pub(crate) struct TokenFloor {
    /// The worth of each pair of bytes: `WHOLE` over the length of the longest token that holds it, rounded down.
    worth: Vec<u16>,
    is_nfc: bool,
    /// Every added token is ASCII and takes no whitespace with it.
    are_added_tokens_plain: bool,
}

impl TokenFloor {
    pub fn new(tokens: impl Iterator<Item = Vec<u8>>, is_nfc: bool, are_added_tokens_plain: bool) -> Self {
        let mut worth = vec![WHOLE; 1 << 16];
        for token in tokens {
            for pair in token.windows(2) {
                let least = &mut worth[index(pair)];
                *least = (*least).min((usize::from(WHOLE) / token.len()) as u16);
            }
        }
        Self { worth, is_nfc, are_added_tokens_plain }
    }

    /// The first and the last byte count for nothing: their tokens may reach into the text around this one.
    pub fn count(&self, text: &str, special_tokens: SpecialTokens) -> usize {
        let text =
            if self.is_nfc { icu_normalizer::ComposingNormalizer::new_nfc().normalize(text) } else { text.into() };
        let of_middle = |bytes: &[u8]| usize::from(self.worth[index(bytes)].min(self.worth[index(&bytes[1..])]));
        let tokens = text.as_bytes().windows(3).map(of_middle).sum::<usize>() / usize::from(WHOLE);
        match special_tokens {
            SpecialTokens::Text => tokens,
            SpecialTokens::Parse if self.are_added_tokens_plain => tokens / PARSED_MARGIN,
            SpecialTokens::Parse => 0,
        }
    }
}

fn index(pair: &[u8]) -> usize {
    usize::from(u16::from_le_bytes([pair[0], pair[1]]))
}

#[cfg(test)]
mod tests {
    use crate::{Pipeline, Tokenizer};
    use hunch_core::family::{SpecialTokens, Tokenizer as _};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};
    use std::sync::LazyLock;

    /// Every byte, runs of up to 64 spaces and of up to 8 `K`, `é` as one token, and one added token.
    static TOKENIZER: LazyLock<Tokenizer> = LazyLock::new(|| {
        let doubling = |unit: &'static str, times| (0..times).map(move |n| [(); 2].map(|()| unit.repeat(1 << n)));
        let merges: Vec<_> = doubling("Ġ", 6).chain(doubling("K", 3)).chain([["Ã".into(), "©".into()]]).collect();
        let tokens = (0..=255).map(|byte| Tokenizer::spell(byte).into()).chain(merges.iter().map(|pair| pair.concat()));
        let vocab: Value = tokens.zip(0..).collect();
        let added = json!([{"id": 266, "content": "<end>", "special": true, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false}]);
        let file = json!({"model": {"type": "BPE", "vocab": vocab, "merges": merges}, "added_tokens": added});
        Tokenizer::from_json(file, Pipeline::D3).unwrap()
    });

    #[test]
    fn the_count_is_close_for_dense_and_for_sparse_text() {
        assert_eq!(TOKENIZER.fewest_tokens(&"7".repeat(1002), SpecialTokens::Text), 1000);
        assert_eq!(TOKENIZER.fewest_tokens(&" ".repeat(6402), SpecialTokens::Text), 100);
        // The Kelvin sign has three bytes, and is normalized to K.
        assert_eq!(TOKENIZER.fewest_tokens(&"\u{212a}".repeat(802), SpecialTokens::Text), 100);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_count_is_never_too_high(
            runs in prop::collection::vec(("( |K|\u{212a}|e\u{301}|\u{338}|<end>|<end>\u{338}|\u{1100}\u{1161}|\n|7|.)", 1..130usize), 0..5),
            is_parsed: bool,
        ) {
            let text: String = runs.iter().map(|(unit, times)| unit.repeat(*times)).collect();
            let mode = if is_parsed { SpecialTokens::Parse } else { SpecialTokens::Text };
            let tokens = TOKENIZER.encode(&text, mode).unwrap().len();
            prop_assert!(TOKENIZER.fewest_tokens(&text, mode) <= tokens);
        }
    }
}
