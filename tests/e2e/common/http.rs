//! An HTTP server on loopback that answers each request with a closure, and remembers what it was asked.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    headers: Vec<(String, String)>,
    /// How many requests for this path came before.
    pub earlier: usize,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }
}

/// Promises `promised_bytes`, and sends `body`.
pub fn respond_partly(mut stream: &TcpStream, status: u16, headers: &str, promised_bytes: usize, body: &[u8]) {
    let head = format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {promised_bytes}\r\n{headers}\r\n");
    // The client may have been killed, or have seen enough.
    stream.write_all(&[head.as_bytes(), body].concat()).ok();
}

pub fn respond(stream: &TcpStream, status: u16, headers: &str, body: &[u8]) {
    respond_partly(stream, status, headers, body.len(), body);
}

pub struct Server {
    pub port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
    is_stopped: Arc<AtomicBool>,
}

impl Server {
    pub fn new(answer: impl Fn(&Request, &TcpStream) + Send + Sync + 'static) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let server = Server { port, requests: Arc::default(), is_stopped: Arc::default() };
        let (requests, is_stopped, answer) = (server.requests.clone(), server.is_stopped.clone(), Arc::new(answer));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !is_stopped.load(Ordering::SeqCst)) {
                let (requests, answer) = (requests.clone(), answer.clone());
                std::thread::spawn(move || {
                    let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
                    let Some(first) = lines.next() else { return };
                    let path = first.split(' ').nth(1).unwrap().to_owned();
                    let header = |line: String| line.split_once(": ").map(|(name, value)| (name.into(), value.into()));
                    let headers = lines.map_while(header).collect();
                    let mut requests = requests.lock().unwrap();
                    let earlier = requests.iter().filter(|request| request.path == path).count();
                    let request = Request { path, headers, earlier };
                    requests.push(request.clone());
                    drop(requests);
                    answer(&request, &stream);
                });
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// The requests so far whose path contains `part`.
    pub fn asked(&self, part: &str) -> Vec<Request> {
        self.requests.lock().unwrap().iter().filter(|request| request.path.contains(part)).cloned().collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::SeqCst);
        // Wakes the accepting thread.
        TcpStream::connect(("127.0.0.1", self.port)).ok();
    }
}
