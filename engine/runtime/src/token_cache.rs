//! A tokenizer that keeps the tokens of the latest knowledge texts, since a request with a held pack would
//! otherwise spend a tenth of its time on them.

use hunch_core::Result;
use hunch_core::family::{SpecialTokens, Tokenizer};
use std::sync::{Mutex, PoisonError};

/// The most texts that are kept, which is more than a server has documents.
const MAX_TEXTS: usize = 96;

/// A tokenizer, with the tokens of the texts that recur.
pub struct TokenCache<T> {
    tokenizer: T,
    /// The most tokens of a text that is kept. A longer one will be refused.
    most_tokens: usize,
    /// The texts, the most recently used first.
    texts: Mutex<Vec<Text>>,
}

struct Text {
    client: usize,
    text: String,
    tokens: Vec<u32>,
}

/// The tokenizer of one client, whose time tells nothing of another's texts.
pub struct OfClient<'a, T> {
    cache: &'a TokenCache<T>,
    client: usize,
}

impl<T> TokenCache<T> {
    pub fn new(tokenizer: T, most_tokens: usize) -> Self {
        Self { tokenizer, most_tokens, texts: Mutex::default() }
    }

    pub fn of(&self, client: usize) -> OfClient<'_, T> {
        OfClient { cache: self, client }
    }
}

impl<T: Tokenizer> Tokenizer for OfClient<'_, T> {
    fn encode(&self, text: &str, special_tokens: SpecialTokens) -> Result<Vec<u32>> {
        self.cache.tokenizer.encode(text, special_tokens)
    }

    fn encode_recurring(&self, text: &str) -> Result<Vec<u32>> {
        let texts = || self.cache.texts.lock().unwrap_or_else(PoisonError::into_inner);
        let is_it = |known: &Text| known.client == self.client && known.text == text;
        let mut known = texts();
        if let Some(index) = known.iter().position(is_it) {
            known[..=index].rotate_right(1);
            return Ok(known[0].tokens.clone());
        }
        drop(known);
        let tokens = self.cache.tokenizer.encode_recurring(text)?;
        if tokens.len() <= self.cache.most_tokens {
            let mut texts = texts();
            texts.retain(|known| !is_it(known));
            texts.insert(0, Text { client: self.client, text: text.into(), tokens: tokens.clone() });
            texts.truncate(MAX_TEXTS);
        }
        Ok(tokens)
    }

    fn token_bytes(&self, token: u32) -> usize {
        self.cache.tokenizer.token_bytes(token)
    }

    fn fewest_tokens(&self, text: &str, special_tokens: SpecialTokens) -> usize {
        self.cache.tokenizer.fewest_tokens(text, special_tokens)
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
    fn a_text_in_use_is_encoded_once_for_each_client_however_many_others_pass() {
        let cache = TokenCache::new(Counting(Cell::new(0)), 8);
        let tokenizer = cache.of(1);
        for other in 0..2 * MAX_TEXTS {
            assert_eq!(tokenizer.encode_recurring("ab").unwrap(), [97, 98]);
            tokenizer.encode_recurring(&other.to_string()).unwrap();
        }
        tokenizer.encode_recurring("over the limit").unwrap();
        cache.of(2).encode_recurring("ab").unwrap();
        assert_eq!(cache.tokenizer.0.get(), 3 + 2 * MAX_TEXTS);
        let texts = cache.texts.lock().unwrap();
        assert!(texts.len() == MAX_TEXTS && texts.iter().all(|known| known.text.len() < 8));
    }
}
