//! A tokenizer that keeps the tokens of the latest knowledge texts, since a request with a held pack would
//! otherwise spend a tenth of its time on them.

use hunch_core::Result;
use hunch_core::family::{SpecialTokens, Tokenizer};
use std::sync::{Mutex, PoisonError};

/// More than a library holds.
const MOST_TEXTS: usize = 96;

pub struct Remembering<T> {
    tokenizer: T,
    /// A longer text will be refused, and so is not kept.
    most_tokens: usize,
    /// The most recently used first.
    texts: Mutex<Vec<(String, Vec<u32>)>>,
}

impl<T> Remembering<T> {
    pub fn new(tokenizer: T, most_tokens: usize) -> Self {
        Self { tokenizer, most_tokens, texts: Mutex::default() }
    }
}

impl<T: Tokenizer> Tokenizer for Remembering<T> {
    fn encode(&self, text: &str, special_tokens: SpecialTokens) -> Result<Vec<u32>> {
        self.tokenizer.encode(text, special_tokens)
    }

    fn encode_recurring(&self, text: &str) -> Result<Vec<u32>> {
        let texts = || self.texts.lock().unwrap_or_else(PoisonError::into_inner);
        let mut known = texts();
        if let Some(index) = known.iter().position(|(known, _)| known == text) {
            known[..=index].rotate_right(1);
            return Ok(known[0].1.clone());
        }
        drop(known);
        let tokens = self.tokenizer.encode_recurring(text)?;
        if tokens.len() <= self.most_tokens {
            let mut texts = texts();
            texts.retain(|(known, _)| known != text);
            texts.insert(0, (text.into(), tokens.clone()));
            texts.truncate(MOST_TEXTS);
        }
        Ok(tokens)
    }

    fn token_bytes(&self, token: u32) -> usize {
        self.tokenizer.token_bytes(token)
    }

    fn fewest_tokens(&self, text: &str, special_tokens: SpecialTokens) -> usize {
        self.tokenizer.fewest_tokens(text, special_tokens)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    struct Counting(Cell<usize>);

    impl Tokenizer for Counting {
        fn encode(&self, text: &str, _: SpecialTokens) -> Result<Vec<u32>> {
            self.0.set(self.0.get() + 1);
            Ok(text.bytes().map(u32::from).collect())
        }

        fn token_bytes(&self, _: u32) -> usize {
            1
        }
    }

    #[test]
    fn a_text_in_use_is_encoded_once_however_many_others_pass() {
        let tokenizer = Remembering::new(Counting(Cell::new(0)), 8);
        for other in 0..2 * MOST_TEXTS {
            assert_eq!(tokenizer.encode_recurring("ab").unwrap(), [97, 98]);
            tokenizer.encode_recurring(&other.to_string()).unwrap();
        }
        tokenizer.encode_recurring("over the limit").unwrap();
        assert_eq!(tokenizer.tokenizer.0.get(), 2 + 2 * MOST_TEXTS);
        let texts = tokenizer.texts.lock().unwrap();
        assert!(texts.len() == MOST_TEXTS && texts.iter().all(|(text, _)| text.len() < 8));
    }
}
