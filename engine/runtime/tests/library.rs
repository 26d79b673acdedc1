//! The library through its public names, on a tiny random model.

use hunch_convert::synth;
use hunch_runtime::{Answer, Device, Engine, ErrorKind, Event, Options, Request};
use std::sync::{Arc, LazyLock, Mutex};
use tempfile::TempDir;

fn tiny_model() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    synth::write(&synth::Options::tiny("d3-ultra-nvfp4", dir.path())).unwrap();
    dir
}

fn options(change: impl FnOnce(&mut Options)) -> Options {
    let mut options = Options::default();
    options.device = Device::Cpu;
    options.max_context = Some(600);
    change(&mut options);
    options
}

/// Its folder is deleted once it is loaded. What is mapped stays readable.
static ENGINE: LazyLock<Engine> = LazyLock::new(|| Engine::load(tiny_model(), options(|_| {})).unwrap());

fn late(state: &str) -> Request {
    Request::new(state).noul("late", "Is it late?")
}

#[test]
fn a_built_request_is_answered_as_its_json_is() {
    let built = late("A parcel.")
        .described_choice("team", "Who?", [("shipping", "Parcels"), ("billing", "Money")])
        .choice("size", "How big?", ["small", "large"])
        .score("hurry", "How soon?", ["Later", "Now"]);
    let json = r#"{"state": "A parcel.", "keep_alive": 1, "questions": {
        "late": {"type": "noul", "instructions": "Is it late?"},
        "team": {"type": "choice", "instructions": "Who?", "criteria": {"shipping": "Parcels", "billing": "Money"}},
        "size": {"type": "choice", "instructions": "How big?", "criteria": {"small": null, "large": null}}}}"#;
    let parsed = Request::from_json(json).unwrap().score("hurry", "How soon?", ["Later", "Now"]);
    let answers = ENGINE.decide(&built).unwrap();
    let from_json = ENGINE.decide(&parsed).unwrap();

    assert!(answers.iter().eq(from_json.iter()));
    assert_eq!(from_json.ignored_fields, ["keep_alive"]);
    assert_eq!(Vec::from_iter(answers.iter().map(|(name, _)| name)), ["late", "team", "size", "hurry"]);
    assert!(matches!(&answers["team"], Answer::Choice { probabilities, .. } if probabilities[1].0 == "billing"));
    assert_eq!(answers.get("absent"), None);
}

#[test]
fn requests_that_share_passes_or_threads_keep_their_bits_and_their_own_errors() {
    let requests = [late("One."), Request::new("No question."), late(&"7".repeat(700)), late("Two.")];
    let together = ENGINE.decide_many(&requests);
    let kinds = Vec::from_iter(together.iter().map(|result| result.as_ref().err().map(|error| error.kind())));
    assert_eq!(kinds, [None, Some(ErrorKind::InvalidRequest), Some(ErrorKind::TooLong), None]);
    let too_long = together[2].as_ref().unwrap_err().to_string();
    assert!(too_long.ends_with("or raise `max_context`."), "{too_long}");

    let alone = std::thread::scope(|scope| {
        let threads = [&requests[0], &requests[3]].map(|request| scope.spawn(move || ENGINE.decide(request).unwrap()));
        threads.map(|thread| thread.join().unwrap())
    });
    assert_ne!(alone[0], alone[1]);
    assert_eq!([&alone[0], &alone[1]], [together[0].as_ref().unwrap(), together[3].as_ref().unwrap()]);
}

#[test]
fn knowledge_is_held_from_one_call_to_the_next() {
    let request = late("A parcel.").knowledge("Two days is late.");
    let cold = ENGINE.decide(&request).unwrap();
    let warm = ENGINE.decide(&request).unwrap();
    assert!(cold.cached_tokens == 0 && warm.cached_tokens > 0 && cold["late"] == warm["late"], "{cold:?}, {warm:?}");
}

#[test]
fn a_name_that_is_given_twice_is_refused_and_not_merged() {
    for (request, cause) in [
        (late("s").noul("late", "Again?"), "body.questions: `late` is given twice."),
        (Request::new("s").choice("q", "Which?", ["a", "b", "a"]), "body.questions.q.criteria: `a` is given twice."),
    ] {
        let error = ENGINE.decide(&request).unwrap_err();
        assert_eq!((error.kind(), error.to_string().as_str()), (ErrorKind::InvalidRequest, cause));
    }
    for body in ["[]", "{"] {
        assert_eq!(Request::from_json(body).unwrap_err().kind(), ErrorKind::InvalidRequest);
    }
}

#[test]
fn a_load_that_fails_says_what_kind_of_thing_is_wrong_and_names_no_flag() {
    let model = tiny_model();
    let kind = |options| {
        let error = Engine::load(&model, options).unwrap_err();
        assert!(!error.to_string().contains(" --"), "{error}");
        error.kind()
    };
    let invalid = |option| ErrorKind::InvalidOption { option };
    assert_eq!(kind(options(|options| options.threads = Some(0))), invalid("threads"));
    assert_eq!(kind(options(|options| options.max_context = Some(0))), invalid("max_context"));
    assert_eq!(kind(options(|options| options.temperatures.score = Some(f64::NAN))), invalid("temperatures"));
    std::fs::write(model.path().join("tokenizer.json"), "{}").unwrap();
    assert_eq!(kind(options(|_| {})), ErrorKind::Damaged);
}

#[test]
fn a_load_reports_its_phases_and_warnings_and_a_changed_file_ends_the_answers() {
    let model = tiny_model();
    let events = Arc::new(Mutex::new(Vec::new()));
    let heard = events.clone();
    let listen = move |event: &Event| heard.lock().unwrap().push(event.clone());
    let engine = Engine::load(&model, options(|options| options.on_event = Some(Arc::new(listen)))).unwrap();
    let events = events.lock().unwrap();
    assert!(events.iter().any(|event| matches!(event, Event::Phase { name: "hashing", .. })), "{events:?}");
    assert!(matches!(events.last(), Some(Event::Warning { message, .. }) if message.contains("random weights")));

    let files = std::fs::read_dir(&model).unwrap().map(|entry| entry.unwrap().path());
    let weights = files.filter(|path| path.extension().is_some_and(|kind| kind == "safetensors")).min().unwrap();
    std::io::Write::write_all(&mut std::fs::File::options().append(true).open(weights).unwrap(), b"!").unwrap();
    for _ in 0..2 {
        assert_eq!(engine.decide(&late("s")).unwrap_err().kind(), ErrorKind::ModelChanged);
    }
}
