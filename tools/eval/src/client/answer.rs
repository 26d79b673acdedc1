//! JevBench's rules for reading an answer.

use crate::input::labelled::Asked;
use crate::receipt::Answer;
use serde_json::Value;

/// The distribution over exactly the question's labels, or why the response holds none.
pub fn read(asked: &Asked, response: &Value) -> Result<Answer, &'static str> {
    match &response["answers"][&asked.name] {
        Value::Null => Err("no answer in the response"),
        answer if answer["type"] == "refusal" => Err("declined by the model"),
        answer => distribution(asked, answer).ok_or("no distribution over the labels"),
    }
}

fn distribution(Asked { kind, labels, .. }: &Asked, answer: &Value) -> Option<Answer> {
    let by_label = match &**kind {
        "noul" => answer["noul"].as_f64().map(|yes| serde_json::json!({"no": 1.0 - yes, "yes": yes}))?,
        _ => answer["probabilities"].clone(),
    };
    let probability = |label: &String| by_label[label].as_f64().filter(|p| (0.0..=1.0).contains(p));
    let mut p: Vec<f64> = labels.iter().map(probability).collect::<Option<_>>()?;
    let sum: f64 = p.iter().sum();
    if by_label.as_object()?.len() != p.len() || (sum - 1.0).abs() > 0.02 {
        return None;
    }
    if (sum - 1.0).abs() > 0.001 {
        for p in p.iter_mut() {
            *p /= sum;
        }
    }
    // A tie goes to the label that sorts first, wherever it stands.
    let predicted = (0..p.len()).max_by(|&a, &b| p[a].total_cmp(&p[b]).then(labels[b].cmp(&labels[a])))?;
    Some(Answer { probabilities: p, predicted })
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn answer(kind: &str, labels: [&str; 2], answer: Value) -> Result<Answer, &'static str> {
        let asked =
            Asked { name: "q".into(), kind: kind.into(), labels: labels.map(String::from).into(), expected: None };
        read(&asked, &json!({"answers": {"q": answer}}))
    }

    fn choice(probabilities: Value) -> Result<Answer, &'static str> {
        answer("choice", ["b", "a"], json!({"probabilities": probabilities}))
    }

    #[test]
    fn a_tie_goes_to_the_label_that_sorts_first() {
        assert_eq!(choice(json!({"b": 0.5, "a": 0.5})).unwrap().predicted, 1);
        assert_eq!(answer("noul", ["no", "yes"], json!({"noul": 0.5})).unwrap().predicted, 0);
        assert_eq!(answer("noul", ["no", "yes"], json!({"noul": 0.75})).unwrap().probabilities, [0.25, 0.75]);
    }

    #[test]
    fn only_a_distribution_over_the_labels_is_valid() {
        assert_eq!(choice(json!({"a": 0.505, "b": 0.505})).unwrap().probabilities, [0.5, 0.5]);
        for invalid in [
            json!({"a": 0.52, "b": 0.52}),
            json!({"a": 1.0}),
            json!({"a": 0.5, "b": 0.5, "c": 0.0}),
            json!({"a": 1.5, "b": -0.5}),
            json!({"a": 1.0, "b": null}),
            json!([0.5, 0.5]),
        ] {
            assert_eq!(choice(invalid), Err("no distribution over the labels"));
        }
        assert_eq!(answer("noul", ["no", "yes"], json!({"type": "refusal"})), Err("declined by the model"));
        assert_eq!(answer("noul", ["no", "yes"], Value::Null), Err("no answer in the response"));
    }
}
