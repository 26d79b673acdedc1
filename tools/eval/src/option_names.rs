//! Which options a receipt names.
//!
//! Options that several items share belong to a form, as a question's name does. Those of a single item may be that
//! item's own text, which a receipt does not hold unasked.

use crate::input::labelled::{Asked, Case};
use hunch_core::json::Value;
use std::collections::{BTreeSet, HashMap};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum OptionNames {
    All,
    /// Those that two or more items offer, in any order.
    #[default]
    Shared,
    /// Only a noul's no and yes.
    None,
}

/// The text of each of a score's levels. Where some have the same, each gets its place too.
pub fn level_names(levels: &[Value]) -> Vec<String> {
    let texts: Vec<String> = levels.iter().map(|level| level.show().into()).collect();
    if BTreeSet::from_iter(&texts).len() == texts.len() {
        return texts;
    }
    texts.iter().enumerate().map(|(place, text)| format!("{text} ({place})")).collect()
}

/// The name of each of the question's labels, in their order.
fn names(case: &Case, asked: &Asked) -> Vec<String> {
    let criteria = case.body.get("questions").and_then(|questions| questions.get(&asked.name)?.get("criteria"));
    let levels = match criteria {
        Some(Value::Array(levels)) if asked.kind == "score" => level_names(levels),
        _ => Vec::new(),
    };
    let name = |label: &String| label.parse().ok().and_then(|place: usize| levels.get(place)).unwrap_or(label).clone();
    asked.labels.iter().map(name).collect()
}

pub struct Namer {
    which: OptionNames,
    /// The count of items that offer each set of options.
    items: HashMap<BTreeSet<String>, usize>,
}

impl Namer {
    pub fn new(cases: &[Case], which: OptionNames) -> Namer {
        let mut items = HashMap::new();
        for case in cases {
            let offered = case.questions.iter().map(|asked| BTreeSet::from_iter(names(case, asked)));
            for options in BTreeSet::from_iter(offered) {
                *items.entry(options).or_default() += 1;
            }
        }
        Namer { which, items }
    }

    /// The names of the options of a question of one of the cases, if a receipt may hold them.
    pub fn names(&self, case: &Case, asked: &Asked) -> Option<Vec<String>> {
        let names = names(case, asked);
        let is_named = match self.which {
            _ if asked.kind == "noul" => true,
            OptionNames::All => true,
            OptionNames::Shared => self.items[&BTreeSet::from_iter(names.iter().cloned())] > 1,
            OptionNames::None => false,
        };
        is_named.then_some(names)
    }
}
