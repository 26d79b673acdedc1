//! Knowledge, as a client of `hunch serve` meets it.

use crate::common::server::Served;
use crate::common::{fails, hunch, succeeds, tiny_model};
use serde_json::{Value, json};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{fs, thread};

pub static MODEL: LazyLock<tempfile::TempDir> = LazyLock::new(|| tiny_model("d3-ultra-nvfp4"));
pub const RULES: &str = "A pump that hums counts as stopped. Café rules apply 🙂";

pub struct Response {
    pub status: u16,
    pub headers: ureq::http::HeaderMap,
    pub text: String,
}

impl Response {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    fn pack(&self) -> &str {
        self.header("server-timing").split("pack;desc=").nth(1).unwrap().split(',').next().unwrap()
    }
}

pub fn call(url: &str, method: &str, path: &str, body: &Value) -> Response {
    let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
    let request = ureq::http::Request::builder().method(method).uri(format!("{url}{path}"));
    let response = match body {
        Value::Null => agent.run(request.body(()).unwrap()),
        body => agent.run(request.body(body.to_string()).unwrap()),
    };
    let (head, mut body) = response.unwrap().into_parts();
    Response { status: head.status.as_u16(), headers: head.headers, text: body.read_to_string().unwrap() }
}

pub fn put(served: &Served, name: &str, text: &str) -> Response {
    call(&served.url, "PUT", &format!("/v1/knowledge/{name}"), &json!({"text": text}))
}

fn request(state: &str, field: &str, value: &str) -> Value {
    json!({"state": state, field: value, "questions": {"on": {"type": "noul", "instructions": "Is it running?"}}})
}

pub fn ask(served: &Served, field: &str, value: &str) -> Response {
    call(&served.url, "POST", "/v1/systemone", &request("Pump 4 hums.", field, value))
}

pub fn metric(served: &Served, name: &str) -> f64 {
    let page = call(&served.url, "GET", "/metrics", &Value::Null).text;
    page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok()).unwrap()
}

pub fn serve(flags: &[&str]) -> Served {
    Served::start(MODEL.path(), &[&["--log", "off"], flags].concat())
}

#[test]
fn knowledge_gives_the_same_answer_built_held_evicted_named_and_with_no_pool() {
    let served = serve(&["--pack-memory", "4MiB"]);
    let built = ask(&served, "knowledge", RULES);
    let held = ask(&served, "knowledge", &format!("{RULES} \n"));
    assert_eq!((built.status, built.pack(), held.pack()), (200, "built", "held"));
    let rows = |response: &Response| response.header("x-hunch-rows").parse::<u64>().unwrap();

    let registered = put(&served, "pumps", RULES).json();
    assert_eq!((&registered["pack"], &registered["chars"]), (&json!("held"), &json!(RULES.chars().count())));
    assert_eq!(rows(&built) - rows(&held), registered["pack_tokens"]);
    assert_eq!(built.json()["usage"]["input_tokens"], rows(&built));
    let named = ask(&served, "knowledge_name", "pumps");

    let mut others = 0..100;
    while metric(&served, "hunch_pack_evictions_total") == 0.0 {
        assert_eq!(ask(&served, "knowledge", &format!("{RULES} {}", others.next().unwrap())).pack(), "built");
    }
    assert!(metric(&served, "hunch_pack_bytes") <= f64::from(4 << 20));
    assert_eq!(served.get("/v1/knowledge").json["knowledge"][0]["pack"], "off");
    let rebuilt = ask(&served, "knowledge_name", "pumps");
    let unpooled = ask(&serve(&["--pack-memory", "0"]), "knowledge", RULES);
    assert_eq!((rebuilt.pack(), unpooled.pack()), ("built", "off"));
    assert!([held, named, rebuilt, unpooled].iter().all(|other| other.text == built.text));
    assert_ne!(ask(&served, "ignored", RULES).json()["answers"], built.json()["answers"]);

    let file = MODEL.path().join("request.json");
    fs::write(&file, request("Pump 4 hums.", "knowledge", RULES).to_string()).unwrap();
    assert_eq!(succeeds(hunch().args(["ask", "--model"]).arg(MODEL.path()).arg(file)).trim_end(), built.text);
}

#[test]
fn a_model_whose_rows_see_the_whole_prompt_keeps_its_knowledge_in_it() {
    let served = Served::start(tiny_model("d3-lite").path(), &["--log", "off"]);
    assert_eq!(put(&served, "pumps", RULES).json()["pack"], "off");
    let named = ask(&served, "knowledge_name", "pumps");
    assert_eq!((named.pack(), &named.text), ("off", &ask(&served, "knowledge", RULES).text));
}

#[test]
fn the_library_refuses_what_it_cannot_keep_and_says_why() {
    let served = serve(&["--max-context", "600", "--pack-memory", "0"]);
    for (name, text, status, cause) in [
        ("..", "a", 422, "starts with a letter or digit"),
        ("a%2Fb", "a", 422, "ASCII letters"),
        (&"n".repeat(65), "a", 422, "1 to 64"),
        ("photo", "data:image/png;base64,AAAA", 422, "text only"),
        ("blank", " \n", 422, "blank"),
        ("long", &"x y ".repeat(600), 400, "max_tokens_exceeded"),
    ] {
        let refused = put(&served, name, text);
        assert!(refused.status == status && refused.text.contains(cause), "{name}: {}", refused.text);
    }
    assert_eq!(call(&served.url, "PUT", "/v1/knowledge/a", &json!({"text": 7})).status, 422);
    let with = |field: &str| call(&served.url, "PUT", "/v1/knowledge/doc-0", &json!({"text": "a", field: ["b"]}));
    assert_eq!((with("images").status, with("title").header("x-hunch-ignored-fields")), (422, "title"));
    assert!((0..64).all(|number| put(&served, &format!("doc-{number}"), "a").status == 200));
    assert!(put(&served, "one-more", "a").text.contains("full") && put(&served, "doc-7", "b").status == 200);

    let delete = || call(&served.url, "DELETE", "/v1/knowledge/doc-7", &Value::Null);
    assert_eq!((delete().json(), delete().status), (json!({"deleted": "doc-7"}), 404));
    assert_eq!(ask(&served, "knowledge_name", "doc-7").json()["detail"][0]["type"], "unknown_knowledge");
    let listed = served.get("/v1/knowledge").json;
    let names: Vec<_> =
        listed["knowledge"].as_array().unwrap().iter().map(|each| each["name"].as_str().unwrap()).collect();
    assert!(names.len() == 63 && names.is_sorted(), "{names:?}");
}

#[test]
fn documents_in_a_folder_survive_a_kill_whole_and_reach_other_replicas() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("by-hand.md"), format!("\u{feff}{RULES}\r\n")).unwrap();
    let flags = ["--pack-memory", "0", "--knowledge-dir", dir.path().to_str().unwrap()];
    let first = serve(&flags);
    let second = serve(&flags);
    let wanted = ask(&first, "knowledge", RULES).text;
    assert_eq!(put(&first, "pumps", RULES).status, 200);
    assert!(["pumps", "by-hand"].iter().all(|name| ask(&second, "knowledge_name", name).text == wanted));

    // Killed while two texts replace each other.
    let texts = ["old ".repeat(3000) + "end", "new ".repeat(4000) + "end"];
    assert_eq!(put(&first, "busy", &texts[0]).status, 200);
    let stored = || fs::read_to_string(dir.path().join("busy.txt")).unwrap();
    let url = first.url.clone();
    thread::scope(|scope| {
        scope.spawn(|| {
            let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
            let route = format!("{url}/v1/knowledge/busy");
            let bodies = texts.iter().cycle().map(|text| json!({"text": text}).to_string());
            bodies.take_while(|body| agent.put(&route).send(body).is_ok()).count()
        });
        // Owned here, so that a failure kills the server too, and ends the thread above.
        let _first = first;
        let began = Instant::now();
        let mut last = stored();
        let mut replacements = 0;
        while replacements < 10 {
            assert!(began.elapsed() < Duration::from_secs(60), "the text was replaced {replacements} times");
            let text = stored();
            assert!(texts.contains(&text), "a text of {} bytes is neither", text.len());
            replacements += usize::from(text != last);
            last = text;
        }
    });
    assert!(texts.contains(&stored()));
    assert_eq!(ask(&serve(&flags), "knowledge_name", "pumps").text, wanted);

    assert_eq!(put(&second, "by-hand", "Replaced.").status, 200);
    assert_eq!(fs::read_to_string(dir.path().join("by-hand.md")).unwrap(), "Replaced.");
    assert_eq!(call(&second.url, "DELETE", "/v1/knowledge/pumps", &Value::Null).status, 200);
    assert!(!dir.path().join("pumps.txt").exists());
}

#[test]
fn a_folder_with_a_file_that_cannot_be_served_stops_the_start() {
    for (files, cause) in [
        (&[("My rules.md", &b"a"[..])][..], "\"My rules.md\""),
        (&[("a.md", b"a"), ("a.txt", b"b")], "a.md and a.txt have the same name"),
        (&[("latin.txt", b"Caf\xe9")], "latin.txt in the knowledge folder: line 1 is not UTF-8"),
        (&[("empty.txt", b"\n")], "empty in the knowledge folder is blank"),
        (&[("long.txt", &b"x y ".repeat(600))], "the document long in --knowledge-dir cannot be used"),
    ] {
        let dir = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, bytes)| fs::write(dir.path().join(name), bytes).unwrap());
        let mut command = hunch();
        command.args(["serve", "--port", "0", "--max-context", "600", "--model"]).arg(MODEL.path());
        let said = fails(command.arg("--knowledge-dir").arg(dir.path()));
        assert!(said.contains(cause), "{said}");
    }
}
