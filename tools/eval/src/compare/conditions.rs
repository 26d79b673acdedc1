//! What shaped two runs' answers besides the model and the row: knowledge, masks, sibling questions and splitting.

use super::pairs::Pair;
use crate::receipt::Key;
use crate::receipt::{self, Context, Row, Stored};
use std::collections::BTreeMap;

/// The questions of one item, as a run sent them.
struct Item<'a> {
    /// The name and digest of each of the request's questions, in order.
    questions: Vec<(&'a str, &'a str)>,
    /// The most in one request, if the item took several.
    split_at: Option<usize>,
}

fn items(receipt: &Stored) -> BTreeMap<&str, Item<'_>> {
    let cap = receipt.json["max_questions"].as_u64().map(|cap| cap as usize);
    let mut items = BTreeMap::new();
    for rows in receipt::by_item(&receipt.rows) {
        let questions = rows.iter().map(|row| (Key::of(row).question, row.digest.as_str())).collect();
        items.insert(rows[0].id.as_str(), Item { questions, split_at: cap.filter(|&cap| cap < rows.len()) });
    }
    items
}

/// A sentence for each condition that differs between the runs, or that cannot be checked.
pub fn differences(receipts: [&Stored; 2], pairs: &[&Pair]) -> Vec<String> {
    let [a_items, b_items] = receipts.map(items);
    let is_item_different =
        |pair: &Pair, differ: fn(&Item, &Item) -> bool| differ(&a_items[pair.key.id], &b_items[pair.key.id]);
    let is_context_different = |pair: &Pair, field: fn(&Context) -> &Option<String>| {
        let [a, b] = pair.rows.map(|row: &Row| row.context.as_ref().map(field));
        a.zip(b).is_some_and(|(a, b)| a != b)
    };
    let mut notes = Vec::new();
    let mut note = |what: &str, applies: &dyn Fn(&Pair) -> bool| {
        let found: Vec<_> = pairs.iter().filter(|pair| applies(pair)).collect();
        if let Some(first) = found.first() {
            notes.push(format!("{what} in {} of {} paired rows, such as {}.", found.len(), pairs.len(), first.key));
        }
    };
    note("The knowledge differs", &|pair| is_context_different(pair, |context| &context.knowledge));
    note("The mask that the request asks for differs", &|pair| {
        is_context_different(pair, |context| &context.attention_mode)
    });
    note("The sibling questions, or their order, differ", &|pair| {
        is_item_different(pair, |a, b| a.questions != b.questions)
    });
    note("The splitting into requests (--max-questions) differs", &|pair| {
        is_item_different(pair, |a, b| a.split_at != b.split_at)
    });
    note("A receipt of an earlier release does not record the knowledge or the mask, so they are unchecked", &|pair| {
        pair.rows.iter().any(|row| row.context.is_none())
    });
    if let [Some(a), Some(b)] = receipts.map(|receipt| receipt.server["attention_mode"].as_str())
        && a != b
    {
        notes.push(format!("The servers' masks differ: the incumbent's is {a}, and the candidate's is {b}."));
    }
    notes
}
