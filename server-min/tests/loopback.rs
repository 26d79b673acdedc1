//! The whole server on loopback, around a model that echoes its request when the test lets it.

#[path = "loopback/clients.rs"]
mod clients;
#[path = "loopback/stepping.rs"]
mod stepping;

use hunch_core::json::{self, Value};
use hunch_core::refusal::Refusal;
use hunch_core::schedule::Forecast;
use hunch_server::{Call, Description, Metric, Model, Options, Received, Server, Stopper};
use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(60);

/// Answers in order. A body that starts with `hold` takes steps until it is released, and `hang` one step.
struct Echoing {
    waiting: Vec<(u64, String)>,
    on_submit: Sender<String>,
    on_abandon: Sender<String>,
    released: Receiver<()>,
}

impl Model for Echoing {
    type Work = String;

    fn held_bytes(body: &String) -> usize {
        if body.ends_with("heavy") { 200 << 20 } else { 0 }
    }

    /// A body such as `pixels 1000` needs that many bytes.
    fn decoding_bytes(body: &String) -> usize {
        body.strip_prefix("pixels ").map_or(0, |bytes| bytes.parse().unwrap())
    }

    fn decode(body: &mut String) -> Result<(), Refusal> {
        match body.as_str() {
            "pixels 13" => panic!("as the test asked"),
            "pixels 14" => return Err(Refusal::invalid(&[], "image_damaged", "It is damaged.")),
            _ => *body = format!("decoded by {}", std::thread::current().name().unwrap_or("a worker")),
        }
        Ok(())
    }

    /// A body such as `wait 90` would wait so many seconds.
    fn forecast(&self, body: &String) -> Option<Forecast> {
        let seconds = body.strip_prefix("wait ")?.parse().unwrap();
        Some(Forecast { wait: Duration::from_secs(seconds), alone: Duration::from_secs(1000) })
    }

    fn running_time(&self, _: u64) -> Option<Duration> {
        None
    }

    fn submit(&mut self, id: u64, body: String) {
        let _ = self.on_submit.send(body.clone());
        self.waiting.push((id, body));
    }

    fn abandon(&mut self, id: u64) {
        let at = self.waiting.iter().position(|(waiting, _)| *waiting == id).unwrap();
        let _ = self.on_abandon.send(self.waiting.remove(at).1);
    }

    fn is_idle(&self) -> bool {
        self.waiting.is_empty()
    }

    fn step(&mut self, finished: &mut Vec<(u64, Result<hunch_server::Reply, Refusal>)>) -> Result<(), String> {
        if self.waiting[0].1.starts_with("hold") && self.released.recv_timeout(Duration::from_millis(2)).is_err() {
            return Ok(());
        }
        let (id, body) = self.waiting.remove(0);
        let result = match body.as_str() {
            "hold, then fault" => return Err("the card fell off the bus".into()),
            "hold, then panic" => panic!("as the test asked"),
            "hang" => return self.released.recv().map_err(|error| error.to_string()),
            "fail" => Err(hunch_core::Error("a logit is not finite".into()).into()),
            _ => Ok(hunch_server::Reply {
                body: body.into(),
                rows: 7,
                merged: 2,
                pack: Some("held"),
                ..Default::default()
            }),
        };
        finished.push((id, result));
        Ok(())
    }
}

struct Echo {
    address: SocketAddr,
    stopper: Stopper,
    submitted: Receiver<String>,
    abandoned: Receiver<String>,
    release: Sender<()>,
    /// Ends the preparing of a body that starts with `slow`.
    hurry: Sender<()>,
    ended: Receiver<io::Result<()>>,
}

fn bind(options: Options) -> Server {
    Server::bind(([127, 0, 0, 1], 0).into(), options).unwrap()
}

impl Echo {
    fn start(max_queue: usize) -> Echo {
        Echo::serve(bind(Options { max_queue, ..Options::DEFAULT }))
    }

    fn serve(server: Server) -> Echo {
        Echo::with_step_limit(server, PATIENCE)
    }

    fn with_step_limit(server: Server, step_limit: Duration) -> Echo {
        let address = server.address();
        let stopper = server.stopper();
        let [(on_submit, submitted), (on_abandon, abandoned)] = [mpsc::channel(), mpsc::channel()];
        let [(release, released), (on_ready, ready), (hurry, hurried)] = [(); 3].map(|()| mpsc::channel());
        let (hurried, (on_end, ended)) = (std::sync::Mutex::new(hurried), mpsc::channel());
        let description = Description {
            name: "echo".into(),
            aliases: vec!["parrot".into(), "echo".into()],
            summary: "Echoes.".into(),
            release_date: "2026-01-02".into(),
            per_question_context: 100,
            per_request_context: 200,
            max_request_rows: 3200,
            max_choice_options: 255,
            max_images: 4,
            step_limit,
            max_wait: Duration::from_secs(60),
            info: b"{\"card\": null}".into(),
            metrics: Box::new(|| vec![Metric { name: "hunch_echoes", help: "Some.", is_counter: false, value: 1.5 }]),
        };
        let prepare = move |Received { call, client, body, uploads, .. }: Received| {
            if body == b"who" {
                return Ok(format!("{client} {:?}", Vec::from_iter(uploads.iter().map(|upload| &upload.name))));
            }
            if body.starts_with(b"?") || *call == Call::DeleteKnowledge("?".into()) {
                return Ok(std::thread::current().name().unwrap_or("a worker").into());
            }
            if *call != Call::SystemOne {
                return Ok(format!("{call:?}{}", String::from_utf8_lossy(body)));
            }
            match body {
                b"refuse" => return Err(Refusal::usage(400, "Refused.")),
                b"long" => return Err(Refusal::max_tokens_exceeded("Too long.")),
                b"panic" => panic!("as the test asked"),
                [b's', b'l', b'o', b'w', ..] => hurried.lock().unwrap().recv().unwrap(),
                _ => {}
            }
            Ok(String::from_utf8(body.into()).unwrap())
        };
        let model = Echoing { waiting: Vec::new(), on_submit, on_abandon, released };
        let serve = move || on_end.send(server.serve(description, || on_ready.send(()).unwrap(), prepare, model));
        std::thread::Builder::new().name("the model's".into()).spawn(serve).unwrap();
        ready.recv_timeout(PATIENCE).unwrap();
        Echo { address, stopper, submitted, abandoned, release, hurry, ended }
    }

    /// A client whose request has reached the model.
    fn queued(&self, body: &str) -> Client {
        let mut client = Client::to(self.address);
        client.send(&post(body));
        assert_eq!(self.submitted.recv_timeout(PATIENCE).unwrap(), body);
        client
    }

    fn wait_for_metric(&self, name: &str, is_reached: impl Fn(f64) -> bool) {
        let mut client = Client::to(self.address);
        let start = Instant::now();
        loop {
            let page = client.call(&get("/metrics")).body;
            if page.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok()).any(&is_reached)
            {
                return;
            }
            assert!(start.elapsed() < PATIENCE, "{name} in {page}");
            std::thread::sleep(Duration::from_millis(5));
        }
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
        let length = if status == 204 { 0 } else { reply.header("Content-Length").parse().unwrap() };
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
    let server = bind(Options { max_queue: 7, ..Options::DEFAULT });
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
    assert!(models.contains(r#""name": "parrot""#) && models.matches(r#""name""#).count() == 3);
    let limits = client.call(&get("/v1/limits")).body;
    assert!(limits.ends_with(r#""max_images": 4}"#));
    assert!(limits.contains(
        r#"_context": 100, "per_request_context": 200, "max_concurrent_requests": 7, "max_request_rows": 3200, "#
    ));
    assert!(models.contains(r#""object": "list", "data": [{"id": "echo", "object": "model", "created": 1767312000, "#));
}

#[test]
fn refusals_and_faults_leave_the_connection_usable_and_every_response_has_its_own_id() {
    let mut client = Client::to(Echo::start(1).address);
    let mut ids = HashSet::new();
    for (request, status, expected) in [
        (get("/v1/nothing"), 404, "; POST /v1/systemone; POST /v1/systemone/count; POST /v1/decisions; GET /v1/"),
        (get("/v1/systemone"), 405, "Method Not Allowed"),
        (post_with("Content-Type: multipart/form-data; boundary=x", "--x"), 422, "multipart"),
        (post_with("Content-Encoding: BR", "x"), 415, "identity, gzip and zstd"),
        (post_with("Content-Encoding: GZip", "plain text here"), 400, "not the gzip data"),
        (post("refuse"), 400, r#""message": "Refused."}}"#),
        (
            post_with("Content-Encoding: br", "x").replace("systemone", "decisions"),
            415,
            r#"}, "error": {"message": "`C"#,
        ),
        (post("fail"), 500, "not finite"),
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
    assert_eq!(Client::to(echo.address).call(&post("refuse")).status, 400);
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

#[test]
fn work_is_dropped_for_a_client_that_left_but_not_for_one_that_only_stopped_sending() {
    let echo = Echo::start(8);
    let running = echo.queued("hold");
    let mut half_closed = echo.queued("hold, half closed");
    half_closed.0.get_ref().shutdown(Shutdown::Write).unwrap();

    drop(echo.queued("waiting"));
    assert_eq!(echo.abandoned.recv_timeout(PATIENCE).unwrap(), "waiting");
    // More than the server reads ahead, so that it cannot read as far as the end.
    echo.queued("pipelining").send(&post(&"x".repeat(1000)).repeat(140));
    assert_eq!(echo.abandoned.recv_timeout(PATIENCE).unwrap(), "pipelining");
    let mut in_two_steps = echo.queued("in two steps");
    in_two_steps.0.get_ref().shutdown(Shutdown::Write).unwrap();
    in_two_steps.0.fill_buf().unwrap();
    drop(in_two_steps);
    assert_eq!(echo.abandoned.recv_timeout(PATIENCE).unwrap(), "in two steps");
    drop(running);
    assert_eq!(echo.abandoned.recv_timeout(PATIENCE).unwrap(), "hold");

    echo.release.send(()).unwrap();
    assert_eq!(half_closed.reply().body, "hold, half closed");
    assert_eq!(half_closed.0.read(&mut [0]).unwrap(), 0);
    echo.wait_for_metric(r#"hunch_requests_total{route="/v1/systemone",status="499"}"#, |count| count == 4.0);
    echo.wait_for_metric("hunch_queue_requests", |count| count == 0.0);
}

#[test]
fn each_of_the_models_routes_is_its_call() {
    let mut client = Client::to(Echo::start(1).address);
    for (line, call) in [
        ("POST /v1/decisions", Call::Decisions),
        ("PUT /v1/knowledge/a%2Fb?x", Call::PutKnowledge("a/b".into())),
        ("DELETE /v1/knowledge/a", Call::DeleteKnowledge("a".into())),
        ("GET /v1/knowledge", Call::ListKnowledge),
    ] {
        let reply = client.call(&format!("{line} HTTP/1.1\r\nContent-Length: 2\r\n\r\n{{}}"));
        let body = if matches!(call, Call::Decisions | Call::PutKnowledge(_)) { "{}" } else { "" };
        assert!(reply.body.starts_with(&format!("{call:?}{body}")), "{}", reply.body);
        assert_eq!((reply.header("X-Hunch-Rows"), reply.header("X-Hunch-Merged")), ("7", "2"));
        assert!(reply.header("Server-Timing").ends_with(", pack;desc=held"));
    }
    assert_eq!(client.call(&get("/v1/knowledge/a")).header("Allow"), "PUT, DELETE");
}

#[test]
fn a_key_guards_all_but_three_routes_and_is_checked_before_a_large_body_is_read() {
    let mut options = Options::DEFAULT;
    ["first", "second"].iter().for_each(|key| options.keys.add(key).unwrap());
    let mut client = Client::to(Echo::serve(bind(options)).address);
    for path in ["/", "/health", "/openapi.json"] {
        assert_eq!(client.call(&get(path)).status, 200);
    }
    for path in ["/metrics", "/v1/models", "/v1/limits", "/v1/info", "/v1/knowledge"] {
        assert_eq!(client.call(&get(path)).header("WWW-Authenticate"), "Bearer");
    }
    for (value, status) in [
        ("Bearer first", 200),
        ("bearer  second ", 200),
        ("Bearer First", 401),
        ("Bearer firstfirst", 401),
        ("Bearer ", 401),
        ("Basic first", 401),
        ("Bearer guess\r\nAuthorization: Bearer first", 401),
    ] {
        let reply = client.call(&post_with(&format!("Authorization: {value}"), "fine"));
        assert!(reply.status == status && (status == 200 || reply.body.contains("authentication_error")), "{value}");
    }
    let early = client.call("PUT /v1/knowledge/a HTTP/1.1\r\nContent-Length: 9999999\r\n\r\n");
    assert_eq!((early.status, early.header("Connection")), (401, "close"));
}

#[test]
fn only_a_token_limit_takes_the_chosen_status() {
    let mut client = Client::to(Echo::serve(bind(Options { over_limit_status: 422, ..Options::DEFAULT })).address);
    assert_eq!([client.call(&post("long")).status, client.call(&post("refuse")).status], [422, 400]);
}

#[test]
fn a_small_request_does_not_wait_for_large_ones_to_be_prepared() {
    let echo = Echo::start(8);
    let large = format!("slow{}", " ".repeat(1 << 20));
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    packed.write_all(large.as_bytes()).unwrap();
    let packed = packed.finish().unwrap();
    let mut clients = [(); 6].map(|()| Client::to(echo.address));
    for client in &mut clients[..3] {
        let length = packed.len();
        client.send(&format!(
            "POST /v1/systemone HTTP/1.1\r\nContent-Encoding: gzip\r\nContent-Length: {length}\r\n\r\n"
        ));
        client.0.get_mut().write_all(&packed).unwrap();
    }
    clients[3..].iter_mut().for_each(|client| client.send(&post(&large)));
    echo.wait_for_metric("hunch_queue_requests", |count| count == 6.0);
    assert_eq!(echo.queued("small").reply().body, "small");
    clients.iter().for_each(|_| echo.hurry.send(()).unwrap());
    assert!(clients.iter_mut().all(|client| client.reply().body == large));
}

#[test]
fn a_connection_over_the_limit_gets_a_529_and_a_closed_one_makes_room() {
    let echo = Echo::serve(bind(Options { max_connections: 2, ..Options::DEFAULT }));
    let mut first = echo.queued("first");
    let second = echo.queued("second");
    let mut extras: Vec<_> = (0..40).map(|_| Client::to(echo.address)).collect();
    assert!(extras.iter_mut().all(|extra| extra.reply().body.contains("limit of 2 connections")));
    assert_eq!(Client::to(echo.address).call(&post("late")).header("Retry-After"), "1");
    drop(second);
    first.reply();
    while !first.call(&get("/metrics")).body.contains("\nhunch_connections 1\n") {}
    assert_eq!(Client::to(echo.address).call(&post("late")).body, "late");
}

#[test]
fn unfinished_bodies_and_unread_responses_share_one_budget_that_spares_small_requests() {
    let echo = Echo::start(8);
    let body = " ".repeat(31 << 20);
    let whole = post(&body);
    let mut holders = [(); 8].map(|()| None);
    for (index, holder) in holders.iter_mut().enumerate() {
        holder.insert(Client::to(echo.address)).send(&whole[..whole.len() - index.min(1)]);
    }
    echo.wait_for_metric(r#"hunch_requests_total{route="/v1/systemone",status="200"}"#, |count| count == 1.0);
    echo.wait_for_metric("hunch_buffered_bytes", |bytes| bytes > f64::from(247 << 20));
    let refused = Client::to(echo.address).call(&whole);
    assert!(refused.status == 529 && refused.body.contains("268435456 bytes"), "{:.200}", refused.body);
    assert_eq!(Client::to(echo.address).call(&post("small")).body, "small");
    drop(holders);
    echo.wait_for_metric("hunch_buffered_bytes", |bytes| bytes == 0.0);
}

#[test]
fn a_drain_answers_what_has_begun_and_nothing_else() {
    let echo = Echo::start(8);
    let mut running = echo.queued("hold");
    let mut uploading = Client::to(echo.address);
    let _idle = Client::to(echo.address);
    uploading.send(post_with("Expect: 100-continue", "body").trim_end_matches("body"));
    uploading.0.read_exact(&mut [0; 25]).unwrap();
    echo.stopper.drain();
    while Client::to(echo.address).call(&get("/health")).status == 200 {}
    let late = Client::to(echo.address).call(&post("late"));
    assert!(late.status == 503 && late.body.contains("draining") && late.header("Connection") == "close");
    echo.release.send(()).unwrap();
    assert_eq!((running.reply().body, uploading.call("body").body), ("hold".into(), "body".into()));
    echo.ended.recv_timeout(PATIENCE).unwrap().unwrap();
    assert!(echo.stopper.has_ended());
}

#[test]
fn a_fault_or_a_drain_cut_short_fails_everything_in_flight_and_ends_the_server() {
    for (body, status, cause) in [
        ("hold, then fault", 500, "fell off the bus"),
        ("hold, then panic", 500, "panicked"),
        ("hold", 503, "shutting down"),
    ] {
        let echo = Echo::start(8);
        let clients = [echo.queued(body), echo.queued("waiting")];
        if status == 500 {
            echo.release.send(()).unwrap()
        } else {
            echo.stopper.cut_short()
        }
        assert!(
            clients
                .map(|mut client| client.reply())
                .iter()
                .all(|reply| reply.status == status && reply.body.contains(cause))
        );
        let error = echo.ended.recv_timeout(PATIENCE).unwrap().unwrap_err().to_string();
        assert!(error.contains(if status == 500 { cause } else { "cut short" }), "{error}");
    }
}

#[test]
fn metrics_count_by_the_servers_own_labels() {
    let mut client = Client::to(Echo::start(3).address);
    for request in [
        post("fine"),
        post("fine"),
        post("refuse"),
        get("/secret"),
        "DELETE /v1/knowledge/secret HTTP/1.1\r\n\r\n".into(),
    ] {
        client.call(&request);
    }
    let page = client.call(&get("/metrics"));
    assert!(page.header("Content-Type").starts_with("text/plain; version=0.0.4") && !page.body.contains("secret"));
    for line in [
        r#"hunch_requests_total{route="/v1/systemone",status="200"} 2"#,
        r#"hunch_requests_total{route="/v1/systemone",status="400"} 1"#,
        r#"hunch_requests_total{route="/v1/knowledge/{name}",status="200"} 1"#,
        r#"hunch_requests_total{route="other",status="404"} 1"#,
        r#"hunch_request_seconds_count{phase="backend"} 2"#,
        "hunch_rows_total 21",
        "hunch_queue_limit_requests 3",
        "# TYPE hunch_echoes gauge",
        "hunch_echoes 1.5",
    ] {
        assert!(page.body.lines().any(|found| found == line), "{line} is not in {}", page.body);
    }
}

#[test]
fn the_openapi_document_is_filled_in_and_its_routes_and_references_exist() {
    let mut client = Client::to(Echo::start(3).address);
    let text = client.call(&get("/openapi.json")).body;
    let document = json::parse(text.as_bytes()).unwrap();
    assert_eq!(text.matches("\"$").count(), text.matches("\"$ref\"").count());
    assert_eq!(document.get("x-limits").unwrap().to_string(), client.call(&get("/v1/limits")).body);
    for reference in text.split("\"#/").skip(1).map(|rest| rest.split_once('"').unwrap().0) {
        assert!(reference.split('/').try_fold(&document, Value::get).is_some(), "{reference}");
    }
    let Some(Value::Object(paths)) = document.get("paths") else { panic!("no paths") };
    for (path, item) in paths {
        for method in ["get", "post", "put", "delete"] {
            let status = client.call(&format!("{} {path} HTTP/1.1\r\n\r\n", method.to_uppercase())).status;
            assert_eq!(status, if item.get(method).is_some() { 200 } else { 405 }, "{method} {path}");
        }
    }
}

#[test]
fn the_page_may_run_only_its_own_scripts_which_are_served_while_the_model_loads() {
    let server = bind(Options::DEFAULT);
    let mut client = Client::to(server.address());
    let page = client.call(&get("/"));
    let policy = page.header("Content-Security-Policy");
    assert!(policy.starts_with("default-src 'none'; script-src 'self';") && !policy.contains("unsafe"), "{policy}");
    assert_eq!(client.call(&get("/page/main.js")).header("Content-Type"), "text/javascript; charset=utf-8");
    for path in ["/page/mod.rs", "/page/../openapi.json", "/page/"] {
        assert_eq!(client.call(&get(path)).status, 404, "{path}");
    }
}
