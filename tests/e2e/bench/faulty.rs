//! A System One server on loopback that is not hunch, and has the faults that a test gives it.
//!
//! Without any, it picks the option whose description is in the state, says yes if the instructions are in the state,
//! and counts a token for four bytes.

use serde_json::{Map, Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub picks_first_place: bool,
    pub picks_name: Option<&'static str>,
    /// Says the opposite of every noul that is not alone.
    pub minds_company: bool,
    /// Counts a long state whole, but reads only its first and last tenth.
    pub skips_middle: bool,
    pub cuts_at_tokens: Option<usize>,
    pub refuses_over_tokens: Option<usize>,
    pub breaks_over_tokens: Option<usize>,
    pub most_questions: Option<usize>,
    pub counts_nothing: bool,
    pub counts_state_a_question: bool,
    /// Called with the state's tokens and the questions, before each answer.
    pub meanwhile: Option<fn(usize, usize)>,
}

pub struct Faulty {
    pub url: String,
    pub requests: Arc<Mutex<Vec<Value>>>,
}

impl Faulty {
    pub fn start(faults: Faults) -> Faulty {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let faulty = Faulty { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = faulty.requests.clone();
        std::thread::spawn(move || listener.incoming().for_each(|stream| serve(stream.unwrap(), faults, &requests)));
        faulty
    }
}

fn serve(mut stream: TcpStream, faults: Faults, requests: &Mutex<Vec<Value>>) {
    stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    let mut reader = BufReader::new(&stream);
    let lines = reader.by_ref().lines().map(|line| line.unwrap().to_lowercase());
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).unwrap();
    let (status, body) = if head[0].starts_with("post /v1/systemone ") {
        let request: Value = serde_json::from_slice(&body).unwrap();
        requests.lock().unwrap().push(request.clone());
        respond(&request, faults)
    } else {
        (404, json!({"detail": "Not Found"}))
    };
    let body = body.to_string();
    let head = format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
    stream.write_all((head + &body).as_bytes()).unwrap();
}

fn respond(request: &Value, faults: Faults) -> (u16, Value) {
    let whole = request["state"].as_str().map_or_else(|| request["state"].to_string(), String::from);
    let questions = request["questions"].as_object().unwrap();
    let is_over = |limit: Option<usize>| limit.is_some_and(|limit| whole.len() / 4 > limit);
    if is_over(faults.refuses_over_tokens) {
        return (400, json!({"detail": {"error_type": "max_tokens_exceeded", "message": "too long"}}));
    } else if is_over(faults.breaks_over_tokens) {
        return (500, json!({"detail": "out of memory"}));
    } else if faults.most_questions.is_some_and(|most| questions.len() > most) {
        return (422, json!({"detail": "too many questions"}));
    }
    let kept = &whole[..faults.cuts_at_tokens.map_or(whole.len(), |tokens| whole.len().min(4 * tokens))];
    let tenth = kept.len() / 10;
    let read = match faults.skips_middle && tenth > 100 {
        true => [&kept[..tenth], &kept[kept.len() - tenth..]].concat(),
        false => kept.into(),
    };
    faults.meanwhile.inspect(|meanwhile| meanwhile(kept.len() / 4, questions.len()));
    let is_contrary = faults.minds_company && questions.len() > 1;
    let answers = questions.iter().map(|(name, question)| (name.clone(), answer(question, &read, faults, is_contrary)));
    let mut body = json!({"model": "faulty", "answers": Map::from_iter(answers)});
    if !faults.counts_nothing {
        let copies = if faults.counts_state_a_question { questions.len() } else { 1 };
        body["usage"] = json!({"input_tokens": 30 + copies * (kept.len() / 4) + 10 * questions.len()});
    }
    (200, body)
}

fn answer(question: &Value, state: &str, faults: Faults, is_contrary: bool) -> Value {
    let is_stated = |text: &Value| text.as_str().is_some_and(|text| state.contains(text));
    let Some(options) = question["criteria"].as_object().filter(|_| question["type"] == "choice") else {
        let is_yes = is_stated(&question["instructions"]) != is_contrary;
        return json!({"type": "noul", "noul": if is_yes { 0.75 } else { 0.25 }});
    };
    let picked = match faults {
        Faults { picks_first_place: true, .. } => options.keys().next(),
        Faults { picks_name: Some(liked), .. } => options.keys().find(|name| *name == liked),
        _ => options.iter().find(|(_, text)| is_stated(text)).map(|(name, _)| name).or(options.keys().max()),
    };
    let share = 0.5 / options.len() as f64;
    let probability = |name: &String| (name.clone(), json!(share + if Some(name) == picked { 0.5 } else { 0.0 }));
    json!({"type": "choice", "choice": picked, "probabilities": Map::from_iter(options.keys().map(probability))})
}
