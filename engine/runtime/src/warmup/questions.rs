//! Questions that any working decision model answers, and a broken one seldom does.
//!
//! Most have five or six options, and the right one moves about, so neither chance nor a constant answer passes.

use serde_json::{Value, json};

/// A request, and the index of each question's right option.
pub type Item = (Value, &'static [usize]);

fn choice(instructions: &str, options: &[&str]) -> Value {
    let criteria: serde_json::Map<_, _> = options.iter().map(|&option| (option.into(), Value::Null)).collect();
    json!({"type": "choice", "instructions": instructions, "criteria": criteria})
}

pub fn pet() -> Item {
    let questions = json!({
        "animal": choice("Which animal does Ana have?", &["horse", "goldfish", "parrot", "dog", "snake", "rabbit"]),
        "city": choice("Where does Ana live?", &["Tokyo", "Cairo", "Lima", "Oslo", "Paris", "Sydney"]),
    });
    (json!({"state": "Ana lives in Paris with her dog.", "questions": questions}), &[3, 4])
}

pub fn order() -> Item {
    let state = json!({"item": "bicycle", "colour": "red", "paid": true});
    let questions = json!({
        "item": choice("What was ordered?", &["lamp", "piano", "bicycle", "kettle", "sofa", "book"]),
        "colour": choice("What colour is the item?", &["red", "green", "blue", "white", "black", "yellow"]),
        "paid": {"type": "noul", "instructions": "Has the order been paid?"},
    });
    (json!({"state": state, "questions": questions}), &[2, 0, 1])
}

pub fn review() -> Item {
    let levels = ["one star", "two stars", "three stars", "four stars", "five stars"];
    let stars = json!({"type": "score", "instructions": "How many stars does the review give?", "criteria": levels});
    (json!({"state": "Review: I give this hotel three stars.", "questions": {"stars": stars}}), &[2])
}

/// The fact comes first, so it has to survive `lines` of about 20 tokens each.
pub fn ship_log(lines: usize) -> Item {
    let weather = ["calm", "foggy", "windy", "clear", "rainy"];
    let days = (1..=lines).map(|day| {
        format!("Day {day}: the weather was {} and we sailed {} miles.\n", weather[day % 5], 40 + day * 7 % 53)
    });
    let state = format!("Log of a ship whose only cargo is bananas.\n{}", days.collect::<String>());
    let cargo = choice("What is the ship's cargo?", &["coal", "timber", "cars", "wool", "steel", "bananas"]);
    (json!({"state": state, "questions": {"cargo": cargo}}), &[5])
}
