//! Prompts of an exact length that mean nothing, for timing: JevBench's real lengths, or any other.

use crate::client::Client;
use crate::client::request;
use crate::input::labelled::{Asked, Case, QUESTION};
use anyhow::{Context, Result, ensure};
use hunch_core::json::Value;

/// The input tokens of JevBench's hard items under d3-ultra's template, as SparkScore's run recorded them.
const HARD_TOKENS: [usize; 111] = [
    4212, 2866, 2584, 2702, 2416, 2516, 2523, 2407, 512, 1217, 1326, 466, 564, 595, 1446, 594, 690, 665, 634, 618, 756,
    567, 587, 765, 3103, 2484, 2717, 2841, 2397, 2047, 616, 1288, 743, 1130, 1021, 905, 860, 904, 687, 745, 3806, 3690,
    3390, 3375, 3382, 3800, 3478, 687, 1023, 1058, 1014, 1225, 1188, 976, 391, 298, 422, 273, 306, 426, 2499, 2514,
    2433, 2426, 2408, 2409, 2457, 2419, 351, 253, 422, 472, 396, 321, 263, 367, 345, 269, 288, 271, 290, 307, 263, 230,
    2881, 2728, 2698, 2769, 482, 450, 446, 427, 436, 430, 451, 381, 359, 476, 438, 402, 396, 427, 456, 427, 417, 371,
    2655, 2684, 2759, 675, 2723,
];

/// The input tokens of the original tier's items, counted with d3's tokenizer.
const ORIGINAL_TOKENS: [usize; 72] = [
    177, 180, 166, 165, 168, 167, 174, 171, 178, 170, 180, 170, 219, 220, 220, 219, 221, 219, 224, 219, 219, 218, 217,
    222, 219, 220, 223, 224, 220, 222, 222, 221, 225, 224, 225, 232, 198, 200, 201, 200, 204, 203, 201, 198, 201, 197,
    201, 200, 154, 150, 151, 152, 154, 158, 158, 155, 147, 148, 163, 165, 277, 273, 278, 272, 277, 279, 273, 272, 274,
    274, 273, 272,
];

/// Each tier's lengths, in the harness's order. The easy tier's are an estimate: 48 even steps over the range of the
/// short items whose lengths were recorded.
fn jevbench_tokens() -> [(&'static str, Vec<usize>); 3] {
    let easy = (0..48).map(|index| 177 + index * (255 - 177) / 47).collect();
    [("easy", easy), ("hard", HARD_TOKENS.into()), ("original", ORIGINAL_TOKENS.into())]
}

/// Makes prompts for one server, whose template and tokenizer it learns from a single short request.
pub struct Filler {
    /// The length of a prompt whose state is one token.
    min_tokens: usize,
}

impl Filler {
    pub fn measure(client: &Client, model: &str) -> Result<Filler> {
        let reply = client.ask(&request(&item(1), model)).0?;
        ensure!(reply.status == 200, "the server refused a short request: {}", reply.complaint());
        Ok(Filler { min_tokens: reply.input_tokens().context("the server does not count input tokens")? })
    }

    /// The request whose prompt has `tokens`, for a model whose prompts `count_tokens` can measure.
    pub fn request(model: &str, tokens: usize, count_tokens: impl Fn(&Value) -> Result<usize>) -> Result<Value> {
        let filler = Filler { min_tokens: count_tokens(&request(&item(1), model))? };
        Ok(request(&filler.item(tokens), model))
    }

    /// A prompt of `tokens`, or of `min_tokens` if that is more.
    pub fn item(&self, tokens: usize) -> Case {
        item(1 + tokens.saturating_sub(self.min_tokens))
    }

    pub fn jevbench(&self) -> Vec<Case> {
        let mut items = Vec::new();
        for (tier, lengths) in jevbench_tokens() {
            let item =
                |(number, tokens)| Case { id: format!("{tier}-{number}"), set: tier.into(), ..self.item(tokens) };
            items.extend((1..).zip(lengths).map(item));
        }
        items
    }
}

/// The question is as short as can be, so that the whole prompt fits the sweep's smallest pass.
fn item(state_tokens: usize) -> Case {
    let criteria = Value::object([("false", "0".into()), ("true", "1".into())]);
    let question = Value::object([("type", "noul".into()), ("instructions", "?".into()), ("criteria", criteria)]);
    let labels = vec!["no".into(), "yes".into()];
    let questions = vec![Asked { name: QUESTION.into(), kind: "noul".into(), labels, expected: None }];
    let body = Value::object([
        ("state", Value::String(state(state_tokens))),
        ("questions", Value::object([(QUESTION, question)])),
    ]);
    Case { id: String::new(), set: String::new(), family: None, group: None, body, questions }
}

/// Short yes/no questions, by name.
pub fn questions(count: usize) -> Vec<(String, Value)> {
    let question = |number| {
        let instructions = Value::String(format!("Does the state meet condition {number}?"));
        (format!("q{number}"), Value::object([("type", "noul".into()), ("instructions", instructions)]))
    };
    (1..=count).map(question).collect()
}

/// Letters between digits. The tokenizers split at every digit, so each character is one token, and digits at both
/// ends keep them from merging with the template.
pub fn state(tokens: usize) -> String {
    seeded_state(tokens, tokens as u64)
}

pub fn seeded_state(tokens: usize, mut seed: u64) -> String {
    let character = |index: usize| {
        let is_letter = index % 2 == 1 && index + 1 < tokens;
        let alphabet: &[u8] =
            if is_letter { b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" } else { b"0123456789" };
        // Knuth's MMIX generator.
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        char::from(alphabet[(seed >> 33) as usize % alphabet.len()])
    };
    (0..tokens).map(character).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::statistics::quantile;

    #[test]
    fn the_lengths_have_the_published_total_and_tail() {
        assert_eq!(HARD_TOKENS.iter().sum::<usize>(), 147_841);
        let all: Vec<f64> =
            jevbench_tokens().into_iter().flat_map(|(_, tier)| tier).map(|tokens| tokens as f64).collect();
        assert_eq!(all.len(), 231);
        assert_eq!([0.75, 0.9, 0.95].map(|share| quantile(&all, share).unwrap().round()), [687.0, 2516.0, 2805.0]);
    }
}
