//! The whole server on loopback, around a model that echoes its request when the test lets it.

use hunch_core::refusal::Refusal;
use hunch_server::{Description, Server};
use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(60);

struct Echo {
    address: SocketAddr,
    /// Bodies, as each stage starts on them.
    prepared: Receiver<String>,
    answered: Receiver<String>,
    /// Ends the pass of a body that says `hold`.
    release: Sender<()>,
}

impl Echo {
    fn start(max_queue: usize) -> Echo {
        Echo::serve(Server::bind(([127, 0, 0, 1], 0).into(), max_queue).unwrap())
    }

    fn serve(server: Server) -> Echo {
        let address = server.address();
        let [(on_prepare, prepared), (on_answer, answered)] = [mpsc::channel(), mpsc::channel()];
        let [(release, released), (on_ready, ready)] = [mpsc::channel(), mpsc::channel()];
        let description = Description {
            name: "echo".into(),
            summary: "Echoes.".into(),
            release_date: "2026-01-02".into(),
            per_question_context: 100,
            per_request_context: 200,
            info: b"{\"card\": null}".into(),
        };
        let prepare = move |body: &[u8]| {
            let body = String::from_utf8(body.into()).unwrap();
            let _ = on_prepare.send(body.clone());
            if body == "refuse" { Err(Refusal::usage(400, "Refused.")) } else { Ok(body) }
        };
        let answer = move |body: String| {
            let _ = on_answer.send(body.clone());
            match body.as_str() {
                "hold" => released.recv().unwrap(),
                "fail" => return Err(hunch_core::Error("the card fell off the bus".into()).into()),
                "panic" => panic!("as the test asked"),
                _ => {}
            }
            Ok(body.into_bytes())
        };
        std::thread::spawn(move || server.serve(description, || on_ready.send(()).unwrap(), prepare, answer));
        ready.recv_timeout(PATIENCE).unwrap();
        Echo { address, prepared, answered, release }
    }

    /// A client whose request has reached the queue.
    fn queued(&self, body: &str) -> Client {
        let mut client = Client::to(self.address);
        client.send(&post(body));
        assert_eq!(self.prepared.recv_timeout(PATIENCE).unwrap(), body);
        client
    }
}

struct Client(BufReader<TcpStream>);

struct Reply {
    status: u16,
    head: String,
    body: String,
}

impl Reply {
    fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).expect(name)
    }
}

impl Client {
    fn to(address: SocketAddr) -> Client {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Client(BufReader::new(socket))
    }

    fn send(&mut self, bytes: &str) {
        self.0.get_mut().write_all(bytes.as_bytes()).unwrap();
    }

    fn reply(&mut self) -> Reply {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(self.0.read_line(&mut head).unwrap(), 0, "closed after {head:?}");
        }
        let status = head.strip_prefix("HTTP/1.1 ").unwrap()[..3].parse().unwrap();
        let mut reply = Reply { status, head, body: String::new() };
        let length = reply.header("Content-Length").parse().unwrap();
        self.0.by_ref().take(length).read_to_string(&mut reply.body).unwrap();
        reply
    }

    fn call(&mut self, request: &str) -> Reply {
        self.send(request);
        self.reply()
    }
}

fn get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\n\r\n")
}

fn post_with(header: &str, body: &str) -> String {
    format!("POST /v1/systemone HTTP/1.1\r\n{header}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

fn post(body: &str) -> String {
    post_with("Host: localhost", body)
}

#[test]
fn every_route_is_503_until_the_model_is_ready() {
    let server = Server::bind(([127, 0, 0, 1], 0).into(), 7).unwrap();
    let mut client = Client::to(server.address());
    for request in [get("/health"), get("/v1/models"), get("/v1/limits"), get("/v1/info"), post("early")] {
        let reply = client.call(&request);
        assert_eq!((reply.status, reply.header("Retry-After")), (503, "1"));
    }
    let _echo = Echo::serve(server);
    assert_eq!(client.call(&get("/health?deep=1")).body, r#"{"status":"ok"}"#);
    assert_eq!(client.call(&get("/v1/info")).body, r#"{"card": null}"#);
    let models = client.call(&get("/v1/models")).body;
    assert!(models.contains(r#"[{"name": "echo", "description": "Echoes.", "release_date": "2026-01-02"}, "#));
    let limits = client.call(&get("/v1/limits")).body;
    assert!(limits.ends_with(r#"_context": 100, "per_request_context": 200, "max_concurrent_requests": 7}"#));
}

#[test]
fn refusals_and_faults_leave_the_connection_usable_and_every_response_has_its_own_id() {
    let mut client = Client::to(Echo::start(1).address);
    let mut ids = HashSet::new();
    for (request, status, expected) in [
        (get("/v1/nothing"), 404, r#"{"detail": "Not Found"}"#),
        (get("/v1/systemone"), 405, "Method Not Allowed"),
        (post_with("Content-Type: multipart/form-data; boundary=x", "--x"), 422, "unsupported"),
        (post_with("Content-Encoding: BR", "x"), 415, "identity, gzip and zstd"),
        (post_with("Content-Encoding: GZip", "plain text here"), 400, "not the gzip data"),
        (post("refuse"), 400, "Refused."),
        (post("fail"), 500, "the card fell off the bus"),
        (post("panic"), 500, "engine_fault"),
        (post("fine"), 200, "fine"),
    ] {
        let reply = client.call(&request);
        assert!(reply.status == status && reply.body.contains(expected), "{request}: {}{}", reply.head, reply.body);
        assert!(ids.insert(reply.header("x-typesafe-request-id").to_owned()));
    }
}

#[test]
fn a_running_pass_blocks_neither_the_loop_nor_refusals_and_a_full_queue_gives_529() {
    let echo = Echo::start(2);
    let mut running = echo.queued("hold");
    assert_eq!(echo.queued("refuse").reply().status, 400);
    let mut waiting = echo.queued("second");
    let mut late = Client::to(echo.address);
    let busy = late.call(&post("third"));
    assert_eq!((busy.status, busy.header("Retry-After")), (529, "1"));
    assert_eq!(late.call(&get("/health")).status, 200);
    echo.release.send(()).unwrap();
    assert_eq!((running.reply().body, waiting.reply().body), ("hold".into(), "second".into()));
    assert!(late.call(&post("third")).header("Server-Timing").contains(", backend;dur="));
}

#[test]
fn work_is_dropped_for_a_client_that_left_but_not_for_one_that_only_stopped_sending() {
    let echo = Echo::start(8);
    let mut running = echo.queued("hold");
    drop(echo.queued("gone"));
    let mut half_closed = echo.queued("half closed");
    half_closed.0.get_ref().shutdown(Shutdown::Write).unwrap();
    // Each round trip is a turn of the loop: one sees the close, the next the reset.
    for _ in 0..10 {
        Client::to(echo.address).call(&get("/health"));
    }
    echo.release.send(()).unwrap();
    assert_eq!((running.reply().body, half_closed.reply().body), ("hold".into(), "half closed".into()));
    assert_eq!(echo.answered.try_iter().collect::<Vec<_>>(), ["hold", "half closed"]);
    assert_eq!(half_closed.0.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_client_that_sends_all_of_a_body_too_large_still_reads_the_413() {
    let reply = Client::to(Echo::start(1).address).call(&post(&" ".repeat(40 << 20)));
    assert_eq!((reply.status, reply.header("Connection")), (413, "close"));
}

#[test]
fn a_response_larger_than_the_socket_buffers_arrives_whole() {
    let body = "0123456789".repeat(2 << 20);
    assert!(Client::to(Echo::start(1).address).call(&post(&body)).body == body);
}

#[test]
fn pipelining_clients_get_their_own_answers_in_order() {
    let address = Echo::start(32).address;
    std::thread::scope(|scope| {
        for name in 0..32 {
            scope.spawn(move || {
                let mut client = Client::to(address);
                let bodies = || (0..50).map(|index| format!("{name}.{index}"));
                client.send(&bodies().map(|body| post(&body) + &get("/health")).collect::<String>());
                for body in bodies() {
                    assert_eq!((client.reply().body, client.reply().status), (body, 200));
                }
            });
        }
    });
}
