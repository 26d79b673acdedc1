//! A `hunch serve` on a free loopback port, and calls to it.

use serde_json::Value;
use std::io::{BufRead, BufReader, Lines};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

/// Killed when dropped.
pub struct Served {
    pub url: String,
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

pub struct Reply {
    pub status: u16,
    pub headers: ureq::http::HeaderMap,
    pub text: String,
    pub json: Value,
}

impl Served {
    /// Returns once the model is ready.
    pub fn start(model: &Path, flags: &[&str]) -> Served {
        let mut served = Served::listening(
            super::hunch().env("HUNCH_LOG", "off").args(["serve", "--port", "0", "--model"]).arg(model).args(flags),
        );
        served.wait_until_ready();
        served
    }

    /// Returns once the port is bound.
    pub fn listening(command: &mut Command) -> Served {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut served = Served { url: String::new(), child, lines };
        served.url = served.line("listening on ");
        served
    }

    pub fn wait_until_ready(&mut self) {
        self.line("ready: ");
    }

    fn line(&mut self, prefix: &str) -> String {
        let line = self.lines.next().expect("the server has exited").unwrap();
        line.strip_prefix(prefix).unwrap_or_else(|| panic!("expected {prefix:?}, not {line:?}")).into()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: libc::c_int) {
        // SAFETY: `kill` takes no pointers, and the child has not been waited for, so the id is still its own.
        assert_eq!(unsafe { libc::kill(self.child.id() as libc::pid_t, signal) }, 0);
    }

    /// Waits a minute at most.
    pub fn exit_code(&mut self) -> Option<i32> {
        for _ in 0..6000 {
            match self.child.try_wait().unwrap() {
                Some(status) => return status.code(),
                None => std::thread::sleep(Duration::from_millis(10)),
            }
        }
        panic!("the server is still running");
    }

    pub fn port(&self) -> &str {
        self.url.rsplit(':').next().unwrap()
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &[], b"")
    }

    pub fn ask(&self, body: &Value) -> Reply {
        self.post(&[], body.to_string().as_bytes())
    }

    pub fn post(&self, headers: &[(&str, &str)], body: &[u8]) -> Reply {
        self.send("POST", "/v1/systemone", headers, body)
    }

    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Reply {
        let request = ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = config.timeout_global(Some(Duration::from_secs(120))).build().new_agent();
        let (head, mut body) = agent.run(request.body(body).unwrap()).unwrap().into_parts();
        let text = body.read_to_string().unwrap();
        let is_json = head.headers.get("content-type").is_some_and(|kind| kind == "application/json");
        let json = if is_json { serde_json::from_str(&text).unwrap() } else { Value::Null };
        Reply { status: head.status.as_u16(), headers: head.headers, json, text }
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
