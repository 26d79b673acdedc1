//! Images through a whole engine, on a tiny model.

use super::{RECENT_ROWS, RecentImages};
use crate::picture::png_of;
use crate::prompter::Prepared;
use crate::{Answer, Answers, Device, Engine, Options, Request};
use hunch_convert::synth;
use hunch_core::image::{Image, ImageKey};
use std::sync::Arc;
use std::time::Duration;
use tempfile::TempDir;

/// An engine, and the folder that must last as long.
fn engine(change: impl FnOnce(&mut Options)) -> (Engine, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    synth::write(&synth::Options::tiny("d3-turbo", dir.path())).unwrap();
    let mut options = Options { device: Device::Cpu, threads: Some(1), verify: false, ..Options::default() };
    change(&mut options);
    (Engine::load(dir.path(), options).unwrap(), dir)
}

fn picture(width: usize, height: usize, shade: u8) -> Vec<u8> {
    png_of(width, height, |x, y| [shade, (3 * x) as u8, (5 * y) as u8])
}

fn about(file: Vec<u8>) -> Request {
    Request::new("A parcel.").image(file).noul("damaged", "Is it damaged?")
}

fn prepared(engine: &Engine, request: &Request, client: usize) -> Prepared {
    let mut prepared =
        engine.prompter().measure(request.checked(engine.prompter().reader(&[])).unwrap(), client).unwrap();
    prepared.pictures.decode().unwrap();
    prepared
}

fn only(answers: Answers) -> Answer {
    answers.iter().next().unwrap().1.clone()
}

#[test]
fn answers_have_the_same_bits_alone_merged_and_from_recent_rows_and_no_two_pictures_share_any() {
    let requests = [1, 200].map(|shade| about(picture(64, 48, shade)));
    let (first, _folder) = engine(|_| {});
    let alone = requests.each_ref().map(|request| only(first.decide(request).unwrap()));
    assert_ne!(alone[0], alone[1]);
    assert_eq!(requests.each_ref().map(|request| only(first.decide(request).unwrap())), alone);
    let stats = first.session().image_stats();
    assert_eq!((stats.passes, stats.encoded, stats.reused), (2, 2, 2));

    let (second, _folder) = engine(|_| {});
    let text = Request::new("A parcel.").noul("damaged", "Is it damaged?");
    let merged = second.decide_many(&[requests[0].clone(), text, requests[1].clone(), requests[0].clone()]);
    let merged: Vec<_> = merged.into_iter().map(|answers| only(answers.unwrap())).collect();
    assert_eq!([&merged[0], &merged[2], &merged[3]], [&alone[0], &alone[1], &alone[0]]);
    assert!(!alone.contains(&merged[1]));
    let stats = second.session().image_stats();
    assert_eq!((stats.passes, stats.encoded), (1, 2));
}

#[test]
fn a_client_never_gets_the_rows_that_another_had_made() {
    let (engine, _folder) = engine(|_| {});
    let request = about(picture(64, 48, 1));
    for (client, encoded) in [(1, 1), (2, 2), (1, 2)] {
        let prepared = prepared(&engine, &request, client);
        let mut session = engine.session();
        session.answer(prepared).unwrap();
        assert_eq!(session.image_stats().encoded, encoded);
    }
}

#[test]
fn a_large_picture_pauses_for_a_text_and_an_abandoned_one_leaves_nothing_behind() {
    let (engine, _folder) = engine(|_| {});
    let large = prepared(&engine, &about(picture(832, 832, 1)), 0);
    let text = prepared(&engine, &Request::new("A parcel.").noul("late", "Is it late?"), 0);
    let mut session = engine.session();
    session.submit(0, large);
    assert!(session.step().unwrap().is_empty());
    session.submit(1, text);
    let ended = std::iter::repeat_with(|| session.step().unwrap()).flatten().next().unwrap();
    assert_eq!((ended.0, session.image_stats().recent_rows), (1, 0));
    session.abandon(0);
    assert!(session.is_idle());
}

#[test]
fn requests_wait_for_the_tower_while_the_rows_of_others_fill_the_room() {
    // A request may have 600 rows, and each picture has 70.
    let (engine, _folder) = engine(|options| options.max_context = Some(300));
    let requests: Vec<_> = (0..10).map(|shade| about(picture(64, 48, shade))).collect();
    assert!(engine.decide_many(&requests).iter().all(Result::is_ok));
    let stats = engine.session().image_stats();
    assert_eq!((stats.passes, stats.encoded), (2, 10));

    let error = engine.decide(&about(picture(640, 480, 1))).unwrap_err().to_string();
    assert!(error.contains("The longest is the images together, with 300"), "{error}");
}

#[test]
fn the_forecast_counts_the_tower_and_the_requests_that_wait_for_it() {
    let (engine, _folder) = engine(|_| {});
    let [known, first, second, third] = [0, 1, 2, 3].map(|shade| about(picture(832, 832, shade)));
    engine.decide(&known).unwrap();
    let [known, first, second, third] = [known, first, second, third].map(|request| prepared(&engine, &request, 0));
    let mut session = engine.session();
    let idle = session.forecast(&third);
    assert!(idle.wait.is_zero() && idle.alone > session.forecast(&known).alone, "{idle:?}");

    session.submit(1, first);
    assert_eq!((session.forecast(&third).wait, session.running_time(1)), (idle.alone, None));
    session.step().unwrap();
    session.submit(2, second);
    assert!(session.running_time(1).is_some() && session.running_time(2).is_none());
    assert!(session.forecast(&third).wait < 2 * idle.alone && session.forecast(&third).wait > Duration::ZERO);
}

#[test]
fn a_box_is_inside_the_image_and_follows_the_picture() {
    let (engine, _folder) = engine(|_| {});
    let find =
        |shade| only(engine.decide(&Request::new("").image(picture(64, 48, shade)).find_box("it", "It")).unwrap());
    let Answer::Box { top, bottom, left, right, confidence } = find(1) else { panic!("the answer is no box") };
    assert!([0.0, top, bottom, 1.0].is_sorted() && [0.0, left, right, 1.0].is_sorted() && confidence <= 1.0);
    assert_ne!(find(1), find(200));
}

#[test]
fn the_options_turn_images_off_or_change_their_size() {
    let request = about(picture(640, 480, 1));
    let (off, _folder) = engine(|options| options.images = false);
    let error = off.decide(&request).unwrap_err().to_string();
    assert!(error.ends_with("It was started with `images` off."), "{error}");

    let (engine, _folder) = engine(|options| options.max_image_pixels = Some(65_536));
    let tokens = |request| engine.decide(&request).unwrap().input_tokens;
    assert_eq!(tokens(request) + 70, tokens(about(picture(64, 48, 1))) + 6 * 9);
}

#[test]
fn recent_images_stay_within_their_rows_and_one_that_is_held_is_not_dropped() {
    let image = |key| Arc::new(Image { key: ImageKey([key; 32]), height: RECENT_ROWS / 2, width: 1, values: None });
    let recent = RecentImages::default();
    let kept = || Vec::from_iter((0..4).filter(|&key| recent.find(ImageKey([key; 32])).is_some()));
    let held = image(0);
    recent.keep(&held);
    recent.keep(&image(1));
    let also_held = image(2);
    recent.keep(&also_held);
    recent.keep(&image(3));
    assert_eq!((kept(), recent.rows()), (vec![0, 2], RECENT_ROWS));
    drop((held, also_held));
    recent.keep(&image(3));
    assert_eq!(kept(), [2, 3]);
}
