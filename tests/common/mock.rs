//! A System One server on loopback that answers as a test tells it to.
#![allow(dead_code, reason = "each test binary uses its own part")]

use serde_json::Value;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

#[derive(Clone, Debug)]
pub struct Call {
    pub path: String,
    pub authorization: Option<String>,
    /// Null for a GET.
    pub body: Value,
}

/// Stops when dropped.
pub struct Mock {
    pub url: String,
    calls: Arc<Mutex<Vec<Call>>>,
    is_done: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

/// The request that comes on a connection.
pub fn read(stream: &TcpStream) -> Option<Call> {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| {
        let mut pairs = head.iter().filter_map(|line| line.split_once(": "));
        pairs.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_owned())
    };
    let mut body = vec![0; header("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).ok()?;
    let path = head.first()?.split(' ').nth(1)?.into();
    Some(Call { path, authorization: header("authorization"), body: serde_json::from_slice(&body).unwrap_or_default() })
}

impl Mock {
    /// `answer` gives a status and a body. Status 0 closes the connection with no response.
    pub fn start(mut answer: impl FnMut(&Call) -> (u16, Value) + Send + 'static) -> Mock {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mut mock = Mock { url, calls: Arc::default(), is_done: Arc::default(), thread: None };
        let (calls, is_done) = (mock.calls.clone(), mock.is_done.clone());
        mock.thread = Some(std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten().take_while(|_| !is_done.load(Ordering::SeqCst)) {
                let Some(call) = read(&stream) else { continue };
                calls.lock().unwrap().push(call.clone());
                let (status @ 1.., body) = answer(&call) else { continue };
                let body = body.to_string();
                let head = format!("Connection: close\r\nRetry-After: 0\r\nContent-Length: {}", body.len());
                let _ = stream.write_all(format!("HTTP/1.1 {status} X\r\n{head}\r\n\r\n{body}").as_bytes());
            }
        }));
        mock
    }

    /// Those that had a body.
    pub fn posts(&self) -> Vec<Call> {
        self.calls.lock().unwrap().iter().filter(|call| !call.body.is_null()).cloned().collect()
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.is_done.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(self.url.trim_start_matches("http://"));
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
