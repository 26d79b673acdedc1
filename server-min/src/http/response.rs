//! A response and its bytes on the wire.

use hunch_core::refusal::Refusal;

/// How every response begins, whatever its status.
pub const OPENING: &str = "HTTP/1.1 ";
const NO_CONTENT: u16 = 204;

/// A status, headers and a body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Response {
    pub status: u16,
    content_type: &'static str,
    /// A value that comes from a request is escaped, or was a header's and so holds no line break.
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

impl Response {
    pub fn ok(json: Vec<u8>) -> Response {
        Response::of("application/json", json)
    }

    pub fn of(content_type: &'static str, body: Vec<u8>) -> Response {
        Response { status: 200, content_type, headers: Vec::new(), body }
    }

    pub fn empty() -> Response {
        Response { status: NO_CONTENT, ..Response::ok(Vec::new()) }
    }

    pub fn refusing(status: u16, json: Vec<u8>) -> Response {
        let response = Response { status, ..Response::ok(json) };
        match status {
            401 => response.with("WWW-Authenticate", "Bearer"),
            415 => response.with("Accept-Encoding", "gzip, zstd"),
            503 | 529 => response.with("Retry-After", "1"),
            _ => response,
        }
    }

    /// Sets a header, in place of any of that name.
    pub fn with(mut self, name: &'static str, value: impl Into<String>) -> Response {
        self.headers.retain(|(other, _)| *other != name);
        self.headers.push((name, value.into()));
        self
    }

    /// The head, from just after [`OPENING`] to its blank line.
    pub(super) fn head(&self, keeps_alive: bool) -> String {
        let mut head = format!("{} {}\r\n", self.status, reason(self.status));
        if self.status != NO_CONTENT {
            head += &format!("Content-Type: {}\r\nContent-Length: {}\r\n", self.content_type, self.body.len());
        }
        head += if keeps_alive { "Connection: keep-alive\r\n" } else { "Connection: close\r\n" };
        for (name, value) in &self.headers {
            head.extend([name, ": ", value.as_str(), "\r\n"]);
        }
        head + "\r\n"
    }
}

impl From<Refusal> for Response {
    fn from(refusal: Refusal) -> Response {
        Response::refusing(refusal.status, refusal.body())
    }
}

fn reason(status: u16) -> &'static str {
    match status {
        200 => "OK",
        NO_CONTENT => "No Content",
        400 => "Bad Request",
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "Not Found",
        405 => "Method Not Allowed",
        408 => "Request Timeout",
        413 => "Content Too Large",
        415 => "Unsupported Media Type",
        417 => "Expectation Failed",
        422 => "Unprocessable Content",
        431 => "Request Header Fields Too Large",
        500 => "Internal Server Error",
        503 => "Service Unavailable",
        529 => "Overloaded",
        _ => "",
    }
}
