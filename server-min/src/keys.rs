//! Bearer keys.

use hunch_core::refusal::Refusal;
use std::hint::black_box;

/// A server's keys. With none, every request is let in and its `Authorization` is ignored.
#[derive(Clone)]
pub struct Keys(Vec<String>);

impl Keys {
    pub const NONE: Keys = Keys(Vec::new());

    /// Adds a key. The error never quotes the key.
    pub fn add(&mut self, key: &str) -> Result<(), &'static str> {
        if key.is_empty() {
            return Err("a key is empty");
        }
        if !key.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("a key has a space or a character that is not printable ASCII, which no client could send");
        }
        self.0.push(key.into());
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The number of the key that was sent, counted from 1; 0 on a server with no keys.
    pub(crate) fn check(&self, bearer: Option<&[u8]>) -> Result<usize, Refusal> {
        if self.is_empty() {
            return Ok(0);
        }
        let refuse = |message| Refusal::new(401, "authentication_error", message);
        let sent =
            bearer.ok_or_else(|| refuse("This server needs a key. Send one header `Authorization: Bearer KEY`."))?;
        // Every key is compared, whichever matches.
        let numbers = (1..).zip(&self.0).map(|(number, key)| number * usize::from(is_same(key.as_bytes(), sent)));
        numbers.max().filter(|&number| number > 0).ok_or_else(|| refuse("The key is not one of this server's."))
    }
}

/// Takes a time that depends on the length of `sent` alone. `key` is not empty.
fn is_same(key: &[u8], sent: &[u8]) -> bool {
    let differences = sent.iter().enumerate().map(|(at, byte)| usize::from(byte ^ key[at % key.len()]));
    differences.fold(key.len() ^ sent.len(), |all, difference| black_box(all | difference)) == 0
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn only_a_whole_key_is_let_in(known in prop::collection::vec("[ab]{1,3}", 1..4), sent in "[ab]{0,4}") {
            let mut keys = Keys::NONE;
            known.iter().for_each(|key| keys.add(key).unwrap());
            prop_assert_eq!(keys.check(Some(sent.as_bytes())).ok(), known.iter().rposition(|key| *key == sent).map(|at| at + 1));
            prop_assert_eq!(keys.check(None).unwrap_err().status, 401);
        }
    }
}
