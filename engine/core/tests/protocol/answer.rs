use hunch_core::answer::{Confidence, Scoring};
use hunch_core::json::Value;
use hunch_core::request::{Kind, Request};
use hunch_core::response::{Response, Signature, Usage};
use proptest::prelude::*;
use serde_json::json;

fn choice(options: usize) -> Kind {
    Kind::Choice((0..options).map(|index| (format!("o{index}"), Value::Null)).collect())
}

fn score(levels: usize) -> Kind {
    Kind::Score((0..levels).map(|index| Value::object([("level", index.into())])).collect())
}

fn body(kind: Kind, logits: &[f64], is_demo: bool) -> hunch_core::Result<serde_json::Value> {
    scored(Scoring::default(), kind, logits, is_demo)
}

fn scored(scoring: Scoring, kind: Kind, logits: &[f64], is_demo: bool) -> hunch_core::Result<serde_json::Value> {
    let mut request =
        Request::parse(br#"{"state": "", "questions": {"q": {"type": "noul", "instructions": "?"}}}"#, "").unwrap();
    request.questions[0].kind = kind;
    let answers = scoring.answers(&request.questions, &[logits.into()])?;
    let response = Response { request, answers, usage: Usage { input_tokens: 12, ..Usage::default() } };
    Ok(serde_json::from_slice(&response.body(Signature { model: "m", is_demo })).unwrap())
}

fn answer(kind: Kind, p: &[f64]) -> serde_json::Value {
    let logits: Vec<f64> = p.iter().map(|p| p.ln().max(-1e4)).collect();
    body(kind, &logits, false).unwrap()["answers"]["q"].take()
}

#[track_caller]
fn assert_near(value: &serde_json::Value, expected: f64) {
    assert!((value.as_f64().unwrap() - expected).abs() < 1e-12, "{value} is not {expected}");
}

#[test]
fn choices_meet_the_protocols_vectors() {
    for (p, key, confidence) in [(&[0.2, 0.7, 0.1][..], "o1", 0.55), (&[0.5, 0.5], "o0", 0.0), (&[1.0], "o0", 1.0)] {
        let answer = answer(choice(p.len()), p);
        assert_eq!(answer["choice"], key);
        assert_near(&answer["confidence"], confidence);
    }
}

#[test]
fn scores_meet_the_protocols_vectors() {
    for (p, mean, confidence) in [
        (&[0.1, 0.2, 0.6, 0.1][..], 1.7, 0.5),
        (&[0.0, 0.95, 0.05], 1.05, 0.925),
        (&[0.5, 0.0, 0.5], 1.0, 0.0),
        (&[1.0], 0.0, 1.0),
    ] {
        let answer = answer(score(p.len()), p);
        assert_near(&answer["score"], mean);
        assert_near(&answer["confidence"], confidence);
        assert_eq!(answer["legend"]["0"], json!({"level": 0}));
    }
}

#[test]
fn a_noul_is_the_probability_of_yes_and_only_a_demo_says_so() {
    let noul = || Kind::Noul(Value::Null);
    assert_near(&answer(noul(), &[0.19, 0.81])["noul"], 0.81);
    let answers = json!({"q": {"type": "noul", "noul": 0.5}});
    let usage = json!({"input_tokens": 12, "output_tokens": 0});
    assert_eq!(body(noul(), &[3.0, 3.0], false).unwrap(), json!({"model": "m", "answers": answers, "usage": usage}));
    assert_eq!(body(noul(), &[3.0, 3.0], true).unwrap()["x_demo"], true);
}

#[test]
fn broken_logits_are_an_error_and_never_an_answer() {
    for logits in [&[0.0, f64::NAN][..], &[f64::INFINITY, 0.0], &[f64::NEG_INFINITY, 0.0], &[0.0], &[0.0; 3]] {
        assert!(body(choice(2), logits, false).is_err(), "{logits:?}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_finite_logits_give_a_distribution(
        logits in prop::collection::vec(prop_oneof![9 => -30.0..30.0, 1 => -1e38..1e38], 1..=10),
    ) {
        for kind in [choice(logits.len()), score(logits.len())] {
            let answer = body(kind, &logits, false).unwrap()["answers"]["q"].take();
            let p: Vec<f64> = answer["probabilities"].as_object().unwrap().values().map(|p| p.as_f64().unwrap()).collect();
            prop_assert!(p.len() == logits.len() && (p.iter().sum::<f64>() - 1.0).abs() < 1e-12);
            prop_assert!((0.0..=1.0).contains(&answer["confidence"].as_f64().unwrap()));
            prop_assert!(answer["score"].as_f64().is_none_or(|score| (0.0..=(p.len() - 1) as f64).contains(&score)));
        }
    }
}

#[test]
fn top_confidence_is_the_largest_probability() {
    let top = Scoring { confidence: Confidence::Top, ..Scoring::default() };
    for (kind, p, expected) in
        [(choice(3), &[0.2, 0.7, 0.1][..], 0.7), (score(3), &[0.5, 0.1, 0.4], 0.5), (choice(1), &[1.0], 1.0)]
    {
        let logits: Vec<f64> = p.iter().copied().map(f64::ln).collect();
        let found = scored(top, kind, &logits, false).unwrap()["answers"]["q"]["confidence"].as_f64().unwrap();
        assert!((found - expected).abs() < 1e-12, "{found}");
    }
}

#[test]
fn the_floor_moves_only_a_noul_that_is_nearer_to_even() {
    let floored = |yes: f64| {
        let scoring = Scoring { noul_floor: 0.801, ..Scoring::default() };
        scored(scoring, Kind::Noul(Value::Null), &[(1.0 - yes).ln(), yes.ln()], false).unwrap()["answers"]["q"]["noul"]
            .as_f64()
            .unwrap()
    };
    for (yes, expected) in [(0.05, 0.05), (0.2, 0.199), (0.499, 0.199), (0.5, 0.801), (0.8, 0.801), (0.9, 0.9)] {
        assert!((floored(yes) - expected).abs() < 1e-12, "{yes}");
    }
}
