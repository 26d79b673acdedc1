//! The model's thread: what it is spared, what its work may hold, and what happens when it hangs.

use crate::{Client, Echo, PATIENCE, bind, get, post, post_with};
use hunch_server::{Keys, Options};
use std::time::Duration;

#[test]
fn nothing_that_may_need_a_file_is_prepared_on_the_models_thread() {
    let mut client = Client::to(Echo::start(1).address);
    assert_eq!(client.call(&post("?")).body, "the model's");
    for request in [post("? knowledge_name"), "DELETE /v1/knowledge/%3F HTTP/1.1\r\n\r\n".into()] {
        assert_eq!(client.call(&request).body, "a worker");
    }
}

#[test]
fn prepared_work_counts_against_the_buffer_limit() {
    let echo = Echo::start(8);
    let mut first = echo.queued("hold, heavy");
    assert_eq!(Client::to(echo.address).call(&post("heavy")).status, 529);
    echo.release.send(()).unwrap();
    assert_eq!(first.reply().status, 200);
    echo.wait_for_metric("hunch_buffered_bytes", |bytes| bytes == 0.0);
}

#[test]
fn only_a_single_step_that_is_overdue_ends_the_server() {
    let limit = Duration::from_millis(300);
    let echo = Echo::with_step_limit(bind(Options::DEFAULT), limit);
    let health = || Client::to(echo.address).call(&get("/health")).status;
    std::thread::sleep(2 * limit);
    let mut long = echo.queued("hold");
    std::thread::sleep(2 * limit);
    echo.release.send(()).unwrap();
    assert_eq!([long.reply().status, health()], [200, 200]);

    let mut hung = echo.queued("hang");
    let mut waiting = Client::to(echo.address);
    for reply in [waiting.call(&post("waiting")), hung.reply()] {
        assert!(reply.status == 500 && reply.body.contains("has not ended in 0.3 s"), "{}", reply.body);
    }
    assert_eq!(health(), 503);
    while !echo.stopper.has_ended() {
        std::thread::sleep(Duration::from_millis(10));
    }
    echo.release.send(()).unwrap();
    assert!(echo.ended.recv_timeout(PATIENCE).unwrap().unwrap_err().to_string().contains("has not ended"));
}

#[test]
fn images_are_decoded_off_the_models_thread_and_inside_the_buffer_limit() {
    let echo = Echo::start(8);
    let call = |body| Client::to(echo.address).call(&post(body));
    assert_eq!(call("pixels 999000000").body, "decoded by a worker");
    assert_eq!(echo.submitted.recv_timeout(PATIENCE).unwrap(), "decoded by a worker");
    assert_eq!([call("pixels 13").status, call("pixels 14").status], [500, 422]);
    let mut first = echo.queued("hold, heavy");
    assert_eq!(call("pixels 200000000").status, 529);
    echo.release.send(()).unwrap();
    assert_eq!(first.reply().status, 200);
    echo.wait_for_metric("hunch_buffered_bytes", |bytes| bytes == 0.0);
}

#[test]
fn the_model_is_given_the_files_of_a_multipart_body_and_the_number_of_the_key() {
    let mut keys = Keys::NONE;
    for key in ["first", "second"] {
        keys.add(key).unwrap();
    }
    let echo = Echo::serve(bind(Options { keys, ..Options::DEFAULT }));
    let part = |name, content| format!("--Xy\r\nContent-Disposition: form-data; name={name}\r\n\r\n{content}\r\n");
    let body = part("photo", "bytes") + &part("request", "who") + "--Xy--";
    let headers = "Authorization: Bearer second\r\nContent-Type: multipart/form-data; boundary=Xy";
    assert_eq!(Client::to(echo.address).call(&post_with(headers, &body)).body, r#"2 ["photo"]"#);
}

#[test]
fn work_that_would_wait_too_long_is_refused_with_the_time_until_it_would_not() {
    let echo = Echo::start(8);
    let mut client = Client::to(echo.address);
    assert_eq!([client.call(&post("wait 0")).status, client.call(&post("wait 60")).status], [200, 200]);
    let refused = client.call(&post("wait 90"));
    assert!(refused.status == 529 && refused.body.contains("about 90.0 s, and it can wait 60.0 s"), "{}", refused.body);
    assert_eq!((refused.header("Retry-After"), refused.head.matches("Retry-After").count()), ("30", 1));
    echo.wait_for_metric("hunch_queue_requests", |requests| requests == 0.0);
}

#[test]
fn a_header_that_neither_allows_reuse_nor_denies_it_is_refused() {
    let echo = Echo::start(8);
    let status = |value| Client::to(echo.address).call(&post_with(&format!("X-Hunch-Reuse: {value}"), "x")).status;
    assert_eq!(["on", "OFF", "no", ""].map(status), [200, 200, 400, 400]);
}
