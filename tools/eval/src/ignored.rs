//! Warns of the fields of a run's requests that no model reads, once for each.

use crate::table::visible;
use std::collections::BTreeSet;

/// Rows that each have a field of their own must not flood the terminal.
const MAX_NAMES: usize = 50;

/// The names that have been warned of.
#[derive(Default)]
pub struct IgnoredFields(BTreeSet<String>);

impl IgnoredFields {
    /// The warning for those of one request's `names` that no earlier request had.
    pub fn warning<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) -> Option<String> {
        let is_new = |name: &&str| self.0.len() < MAX_NAMES && self.0.insert(name.to_string());
        let new: Vec<&str> = names.into_iter().filter(is_new).collect();
        let listed = visible(&new.join(", "));
        (!new.is_empty()).then(|| format!("the model does not read these unknown fields: {listed}"))
    }
}
