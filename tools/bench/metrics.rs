//! JevBench's rules for reading an answer, and its metrics.

use super::items::{Item, QUESTION};
use serde::Serialize;
use serde_json::Value;

/// A valid answer.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Answer {
    /// In the order of the item's labels.
    pub probabilities: Vec<f64>,
    pub predicted: usize,
}

impl Answer {
    /// `None` if the response holds no distribution over exactly the item's labels.
    pub fn read(item: &Item, response: &Value) -> Option<Answer> {
        let answer = &response["answers"][QUESTION];
        let by_label = match item.kind() {
            "noul" => answer["noul"].as_f64().map(|yes| serde_json::json!({"no": 1.0 - yes, "yes": yes}))?,
            _ => answer["probabilities"].clone(),
        };
        let probability = |label: &String| by_label[label].as_f64().filter(|p| (0.0..=1.0).contains(p));
        let mut p: Vec<f64> = item.labels.iter().map(probability).collect::<Option<_>>()?;
        let sum: f64 = p.iter().sum();
        if by_label.as_object()?.len() != p.len() || (sum - 1.0).abs() > 0.02 {
            return None;
        }
        if (sum - 1.0).abs() > 0.001 {
            p.iter_mut().for_each(|p| *p /= sum);
        }
        // A tie goes to the label that sorts first, wherever it stands.
        let predicted =
            (0..p.len()).max_by(|&a, &b| p[a].total_cmp(&p[b]).then(item.labels[b].cmp(&item.labels[a])))?;
        Some(Answer { probabilities: p, predicted })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Quality {
    pub scored: usize,
    pub right: usize,
    pub accuracy: f64,
    /// Both are over valid answers only.
    pub brier: Option<f64>,
    pub ece: Option<f64>,
}

impl Quality {
    /// From each scored item's expected label and its answer, if it got a valid one. `None` without such items.
    pub fn of(scored: &[(usize, Option<&Answer>)]) -> Option<Quality> {
        let (mut right, mut valid, mut squared_error) = (0, 0, 0.0);
        // For each tenth of confidence, the answers that were right less those that confidence promised.
        let mut surplus = [0.0; 10];
        for &(expected, answer) in scored {
            let Some(Answer { probabilities, predicted }) = answer else { continue };
            valid += 1;
            right += usize::from(*predicted == expected);
            let errors = probabilities.iter().enumerate().map(|(label, p)| p - f64::from(label == expected));
            squared_error += errors.map(|error| error * error).sum::<f64>();
            let confidence = probabilities[*predicted];
            surplus[((10.0 * confidence) as usize).min(9)] += f64::from(*predicted == expected) - confidence;
        }
        let mean = |sum: f64| (valid > 0).then(|| sum / f64::from(valid));
        (!scored.is_empty()).then(|| Quality {
            scored: scored.len(),
            right,
            accuracy: right as f64 / scored.len() as f64,
            brier: mean(squared_error),
            ece: mean(surplus.iter().map(|surplus| surplus.abs()).sum()),
        })
    }
}

/// Interpolates linearly between the two nearest values. `None` without any.
pub fn quantile(values: &[f64], share: f64) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let at = sorted.len().checked_sub(1)? as f64 * share;
    let (below, above) = (sorted[at.floor() as usize], sorted[at.ceil() as usize]);
    Some(below + (above - below) * at.fract())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn read(kind: &str, labels: [&str; 2], answer: Value) -> Option<Answer> {
        let question = hunch_core::json::Value::object([("type", kind.into())]);
        let labels = labels.map(String::from).into();
        let item =
            Item { id: "a".into(), family: None, group: None, state: "".into(), question, labels, expected: None };
        Answer::read(&item, &json!({"answers": {"decision": answer}}))
    }

    fn choice(probabilities: Value) -> Option<Answer> {
        read("choice", ["b", "a"], json!({"probabilities": probabilities}))
    }

    #[test]
    fn the_harnesss_own_vector_holds() {
        let answer = choice(json!({"a": 0.25, "b": 0.75}));
        let expected = Quality { scored: 2, right: 1, accuracy: 0.5, brier: Some(0.125), ece: Some(0.25) };
        assert_eq!(Quality::of(&[(0, answer.as_ref()), (0, None)]), Some(expected));
        assert_eq!([0.5, 0.95].map(|share| quantile(&[3.0, 1.0], share)), [Some(2.0), Some(2.9)]);
    }

    #[test]
    fn errors_cancel_within_a_bin_but_not_across_bins() {
        let answer = |p: f64| choice(json!({"b": p, "a": 1.0 - p})).unwrap();
        let (certain, likely, unsure) = (answer(1.0), answer(0.9375), answer(0.625));
        let quality = Quality::of(&[(1, Some(&certain)), (0, Some(&likely)), (0, Some(&unsure))]).unwrap();
        assert_eq!(quality.ece, Some((0.9375 + 0.375) / 3.0));
    }

    #[test]
    fn a_tie_goes_to_the_label_that_sorts_first() {
        assert_eq!(choice(json!({"b": 0.5, "a": 0.5})).unwrap().predicted, 1);
        assert_eq!(read("noul", ["no", "yes"], json!({"noul": 0.5})).unwrap().predicted, 0);
        assert_eq!(read("noul", ["no", "yes"], json!({"noul": 0.75})).unwrap().probabilities, [0.25, 0.75]);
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
            assert_eq!(choice(invalid), None);
        }
    }

    #[test]
    fn nothing_is_made_of_nothing() {
        assert_eq!((Quality::of(&[]), quantile(&[], 0.5)), (None, None));
        assert_eq!(Quality::of(&[(0, None)]).unwrap().brier, None);
    }
}
