//! Why a request gets no answer: a status and a `{"detail": …}` body.

use crate::json::{ParseError, Value};
use alloc::string::{String, ToString};
use alloc::{format, vec, vec::Vec};

/// Why a request gets no answer, as its client is told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub status: u16,
    pub detail: Value,
}

impl Refusal {
    /// A refusal whose detail is an object. `message` is what the SDKs print.
    pub fn new(status: u16, error_type: &str, message: &str) -> Refusal {
        Refusal { status, detail: Value::object([("error_type", error_type.into()), ("message", message.into())]) }
    }

    /// A request that could not be read at all.
    pub fn usage(status: u16, message: &str) -> Refusal {
        Refusal::new(status, "api_usage_error", message)
    }

    /// A 422 with one fault, at `path` inside the body.
    pub fn invalid(path: &[Value], kind: &str, message: &str) -> Refusal {
        Refusal { status: 422, detail: Value::Array(vec![fault(path, kind, message)]) }
    }

    /// The refusal of a request that is too long, under both pairs of keys that clients know it by.
    pub fn max_tokens_exceeded(message: &str) -> Refusal {
        let kind = Value::from("max_tokens_exceeded");
        let message = Value::from(message);
        let fields = [("error_type", kind.clone()), ("type", kind), ("message", message.clone()), ("msg", message)];
        Refusal { status: 400, detail: Value::object(fields) }
    }

    /// Adds a sentence to the message of each of a 422's faults of that `kind`.
    pub fn with_remedy(mut self, kind: &str, remedy: &str) -> Refusal {
        let Value::Array(faults) = &mut self.detail else { return self };
        for fault in faults.iter_mut().filter(|fault| fault.get("type").and_then(Value::as_str) == Some(kind)) {
            if let Some(Value::String(message)) = fault.get_mut("msg") {
                *message = format!("{message} {remedy}");
            }
        }
        self
    }

    pub fn is_over_token_limit(&self) -> bool {
        self.kind() == Some("max_tokens_exceeded")
    }

    /// The `error_type`, or the first fault's `type`. It never holds a request's text.
    pub fn kind(&self) -> Option<&str> {
        match &self.detail {
            Value::Array(faults) => faults.first()?.get("type"),
            detail => detail.get("error_type"),
        }?
        .as_str()
    }

    pub fn body(&self) -> Vec<u8> {
        format!("{{\"detail\": {}}}", self.detail).into_bytes()
    }

    /// The body with an `error` beside the `detail`, since OpenAI's clients show nothing else.
    pub fn decisions_body(&self) -> Vec<u8> {
        let error = Value::object([
            ("message", Value::String(self.to_string())),
            ("type", if self.status < 500 { "invalid_request_error" } else { "server_error" }.into()),
            ("code", self.kind().map_or(Value::Null, Value::from)),
            ("param", Value::Null),
        ]);
        format!("{{\"detail\": {}, \"error\": {error}}}", self.detail).into_bytes()
    }
}

impl From<ParseError> for Refusal {
    fn from(error: ParseError) -> Refusal {
        if error.is_too_large {
            return Refusal::max_tokens_exceeded(&format!("The request is too long: {error}. Nothing was cut."));
        }
        Refusal::usage(400, &format!("The request is not valid JSON: {error}."))
    }
}

/// An engine fault is the server's, never the request's.
impl From<crate::Error> for Refusal {
    fn from(error: crate::Error) -> Refusal {
        Refusal::new(500, "engine_fault", &error.0)
    }
}

/// The detail as one line for a person.
impl core::fmt::Display for Refusal {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        let Value::Array(faults) = &self.detail else {
            return f.write_str(&self.detail.get("message").unwrap_or(&self.detail).show());
        };
        let describe = |fault: &Value| match (fault.get("loc"), fault.get("msg")) {
            (Some(Value::Array(loc)), Some(message)) => {
                format!("{}: {}", loc.iter().map(Value::show).collect::<Vec<_>>().join("."), message.show())
            }
            _ => fault.to_string(),
        };
        f.write_str(&faults.iter().map(describe).collect::<Vec<String>>().join(" "))
    }
}

impl core::error::Error for Refusal {}

/// An entry of a 422's list.
pub(crate) fn fault(path: &[Value], kind: &str, message: &str) -> Value {
    let loc = core::iter::once("body".into()).chain(path.iter().cloned()).collect();
    Value::object([("loc", Value::Array(loc)), ("msg", message.into()), ("type", kind.into())])
}
