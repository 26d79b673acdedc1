use super::*;
use crate::device::DeviceInfo;
use hunch_core::backend::Room;
use hunch_core::formats::Precision;
use hunch_core::forward::{Paused, Stepper};
use hunch_core::pass::Pass;
use std::sync::Arc;

const CODES: usize = 8;
const ASKED: usize = 7;
const NO_FALLBACK: Option<fn() -> Result<Loaded>> = None;

struct ByteTokenizer;

impl Tokenizer for ByteTokenizer {
    fn encode(&self, text: &str, _: SpecialTokens) -> hunch_core::Result<Vec<u32>> {
        Ok(text.bytes().map(u32::from).collect())
    }

    fn token_bytes(&self, _: u32) -> usize {
        1
    }
}

fn family() -> Family {
    Family::chat(('A'..).take(CODES).map(String::from).collect(), 100_000)
}

fn graded() -> Quiz {
    Quiz::graded(&family(), &ByteTokenizer, true).unwrap()
}

type Row = hunch_core::Result<[f32; CODES]>;

/// Gives the rows of logits that it was handed, one for each row read.
struct Scripted {
    rows: std::vec::IntoIter<Row>,
    _memory: Arc<()>,
}

impl Runner for Scripted {
    fn run(&mut self, pass: Pass) -> hunch_core::Result<Vec<f32>> {
        Ok(self.rows.by_ref().take(pass.outputs()).collect::<hunch_core::Result<Vec<_>>>()?.concat())
    }
}

impl Stepper for Scripted {
    fn room(&self) -> Room {
        Room { panel_rows: 64, reads: usize::MAX, forks: 0, packs: None }
    }

    fn is_sound(&self) -> bool {
        true
    }

    fn move_pages(&mut self, _: hunch_core::pack::Move) -> hunch_core::Result<()> {
        unreachable!("it has no pool")
    }

    fn start(&mut self, pass: Pass) -> hunch_core::Result<Paused> {
        Ok(Box::new(pass))
    }

    fn resume(&mut self, paused: &mut Paused) -> hunch_core::Result<Option<Vec<f32>>> {
        self.run(paused.downcast_ref::<Pass>().unwrap().clone()).map(Some)
    }
}

fn loaded(precision: Precision, rows: Vec<Row>, memory: Arc<()>) -> Loaded {
    let kernels = if precision == Precision::Exact { "portable" } else { "fast" }.into();
    let info = DeviceInfo {
        card: "Card".into(),
        driver: None,
        precision,
        way: None,
        kernels,
        weights: crate::device::Placement::Device,
        requantize: None,
        memory: None,
    };
    Loaded { runner: Box::new(Scripted { rows: rows.into_iter(), _memory: memory }), info }
}

fn fast(rows: Vec<Row>) -> Loaded {
    loaded(Precision::W4a8, rows, Arc::default())
}

fn portable(rows: Vec<Row>) -> Option<impl FnOnce() -> Result<Loaded>> {
    Some(|| Ok(loaded(Precision::Exact, rows, Arc::default())))
}

fn choosing(option: usize) -> Row {
    Ok(std::array::from_fn(|code| f32::from(code == option)))
}

/// The first `right` answers are right, and the others wrong.
fn answers(right: usize) -> Vec<Row> {
    let key = graded().items.into_iter().flat_map(|item| item.right_options).enumerate();
    key.map(|(index, &option)| choosing(if index < right { option } else { usize::from(option == 0) })).collect()
}

/// The precision that serves and its verdict, or the error; and what was logged.
fn start(
    quiz: Quiz,
    first: Loaded,
    fallback: Option<impl FnOnce() -> Result<Loaded>>,
) -> (Result<(Precision, Option<Verdict>), String>, String) {
    let mut log = Vec::new();
    let result = quiz.warm_up(first, fallback, &mut log).map_err(|error| format!("{error:#}"));
    (result.map(|(loaded, verdict)| (loaded.info.precision, verdict)), String::from_utf8(log).unwrap())
}

fn verdict(right: usize, fell_back_from: Option<&str>) -> Option<Verdict> {
    Some(Verdict { asked: ASKED, right, fell_back_from: fell_back_from.map(Into::into) })
}

#[test]
fn the_key_names_the_options_that_the_states_give() {
    let named = |item: &Item| {
        let options =
            item.request.questions.iter().zip(item.right_options).map(|(question, &right)| match &question.kind {
                hunch_core::request::Kind::Choice(options) => options[right].0.clone(),
                hunch_core::request::Kind::Score(levels) => levels[right].show().into(),
                hunch_core::request::Kind::Noul { .. } => (right == 1).to_string(),
            });
        options.filter(|option| item.request.state.show().contains(option)).count()
    };
    assert_eq!(graded().items.iter().map(named).sum::<usize>(), ASKED);
}

#[test]
fn no_pass_is_longer_than_a_card_is_given_room_for() {
    let longest = graded().items.iter().flat_map(|item| &item.prompt.passes).map(|pass| pass.tokens().len()).max();
    assert!((MOST_PASS_ROWS * 3 / 4..=MOST_PASS_ROWS).contains(&longest.unwrap()), "{longest:?}");
}

#[test]
fn a_fast_path_that_answers_is_kept_in_silence() {
    let unreachable = Some(|| -> Result<Loaded> { panic!("the fallback was loaded") });
    let outcome = start(graded(), fast(answers(ASKED)), unreachable);
    assert_eq!(outcome, (Ok((Precision::W4a8, verdict(ASKED, None))), String::new()));
}

#[test]
fn a_minority_of_misses_is_only_a_warning() {
    let (result, log) = start(graded(), fast(answers(4)), portable(answers(ASKED)));
    assert_eq!(result, Ok((Precision::W4a8, verdict(4, None))));
    assert!(log.contains("missed 3 of 7") && log.contains("the ship's cargo"), "{log}");
}

#[test]
fn wrong_constant_tied_or_broken_answers_fall_back_loudly() {
    let mut one_nan = answers(ASKED);
    one_nan[ASKED - 1].as_mut().unwrap()[0] = f32::NAN;
    let mut cases = vec![
        (answers(3), "missed 4 of 7"),
        (vec![Ok([0.0; CODES]); ASKED], "missed 7 of 7"),
        (one_nan, "not finite"),
        (vec![Err(hunch_core::Error("launch failed".into()))], "launch failed"),
    ];
    cases.extend((0..CODES).map(|option| (vec![choosing(option); ASKED], "missed")));
    for (rows, cause) in cases {
        let (result, log) = start(graded(), fast(rows), portable(answers(ASKED)));
        assert_eq!(result, Ok((Precision::Exact, verdict(ASKED, Some("w4a8 with fast kernels")))));
        assert!(log.contains("FAILED") && log.contains(cause) && log.contains("Falling back"), "{log}");
    }
}

#[test]
fn the_first_runner_is_freed_before_the_second_is_loaded() {
    let memory = Arc::new(());
    let first = loaded(Precision::W4a8, answers(0), memory.clone());
    let fallback = || {
        assert_eq!(Arc::strong_count(&memory), 1);
        Ok(loaded(Precision::Exact, answers(ASKED), memory.clone()))
    };
    assert_eq!(start(graded(), first, Some(fallback)).0.unwrap().0, Precision::Exact);
}

#[test]
fn with_no_path_that_answers_the_start_ends_in_a_report() {
    let first = "On Card, w4a8 with fast kernels missed 6 of 7";
    let no_memory = Some(|| -> Result<Loaded> { bail!("out of memory") });
    for (result, second) in [
        (start(graded(), fast(answers(1)), portable(answers(2))).0, "exact with portable kernels missed 5 of 7"),
        (start(graded(), fast(answers(1)), no_memory).0, "could not be loaded: out of memory"),
        (start(graded(), fast(answers(1)), NO_FALLBACK).0, "Where does Ana live?"),
    ] {
        let report = result.unwrap_err();
        assert!(
            report.contains(first) && report.contains(second) && report.contains("--skip-warmup-check"),
            "{report}"
        );
    }
}

#[test]
fn a_plain_warm_up_takes_any_finite_answer() {
    let plain = || Quiz::plain(&family(), &ByteTokenizer).unwrap();
    assert_eq!(start(plain(), fast(vec![choosing(0)]), NO_FALLBACK), (Ok((Precision::W4a8, None)), String::new()));
    let (result, _) = start(plain(), fast(vec![Ok([f32::INFINITY; CODES])]), portable(answers(ASKED)));
    assert!(result.unwrap_err().contains("not finite"));
}
