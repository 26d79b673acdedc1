//! Warns of a row whose id an earlier row has: their answers could not be told apart by it.

use hunch_core::json::Value;
use std::collections::HashSet;
use std::hash::BuildHasher;

const MAX_WARNINGS: usize = 10;

#[derive(Default)]
pub struct Ids {
    /// A hash of each id, so that a row costs a few bytes however long its id is.
    seen: HashSet<u64>,
    repeated: usize,
}

impl Ids {
    /// `name` is the file's.
    pub fn note(&mut self, name: &str, line: usize, id: Option<&Value>) {
        let Some(id) = id else { return };
        if self.seen.insert(self.seen.hasher().hash_one(id.show())) {
            return;
        }
        self.repeated += 1;
        if self.repeated <= MAX_WARNINGS {
            log::warn!("{name}, line {line}: the id {:?} is that of an earlier row too", id.show());
        } else if self.repeated == MAX_WARNINGS + 1 {
            log::warn!("{name}: more ids are repeated. --id-column chooses another column");
        }
    }
}
