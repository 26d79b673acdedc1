//! What each path answers, decided from the head alone.

use crate::encoding::Encoding;
use crate::http::{Head, Response};
use crate::pages::{self, Pages};
use crate::{Call, Keys};
use hunch_core::refusal::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    Home,
    OpenApi,
    Health,
    Metrics,
    Models,
    Limits,
    Info,
    SystemOne,
    Decisions,
    Library,
    Document,
}

pub const DECISIONS: &str = "/v1/decisions";
const DOCUMENTS: &str = "/v1/knowledge/";
const READ: &str = "GET, HEAD";
/// Each with its path, which is also its label in metrics and logs, and its methods.
const ROUTES: &[(Route, &str, &str)] = &[
    (Route::Home, "/", READ),
    (Route::OpenApi, "/openapi.json", READ),
    (Route::Health, "/health", READ),
    (Route::Metrics, "/metrics", READ),
    (Route::Models, "/v1/models", READ),
    (Route::Limits, "/v1/limits", READ),
    (Route::Info, "/v1/info", READ),
    (Route::SystemOne, "/v1/systemone", "POST"),
    (Route::Decisions, DECISIONS, "POST"),
    (Route::Library, "/v1/knowledge", READ),
    (Route::Document, "/v1/knowledge/{name}", "PUT, DELETE"),
];
/// The label of whatever has none of its own.
pub const OTHER: &str = "other";

fn find(path: &str) -> Option<(Route, &'static str, &'static str)> {
    let is_document = path.starts_with(DOCUMENTS);
    ROUTES.iter().copied().find(|&(route, own, _)| if is_document { route == Route::Document } else { own == path })
}

/// The method and the route, in words that are the server's own.
pub fn labels(head: &Head) -> (&'static str, &'static str) {
    let methods = ["GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS", "PATCH"];
    let method = methods.into_iter().find(|method| *method == head.method).unwrap_or(OTHER);
    (method, find(&head.path).map_or(OTHER, |(_, label, _)| label))
}

/// A [`Call`] without its body.
#[derive(Debug, PartialEq, Eq)]
pub enum Errand {
    SystemOne,
    Decisions,
    PutKnowledge(String),
    DeleteKnowledge(String),
    ListKnowledge,
}

impl Errand {
    pub fn call<'a>(&'a self, body: &'a [u8]) -> Call<'a> {
        match self {
            Errand::SystemOne => Call::SystemOne(body),
            Errand::Decisions => Call::Decisions(body),
            Errand::PutKnowledge(name) => Call::PutKnowledge { name, body },
            Errand::DeleteKnowledge(name) => Call::DeleteKnowledge { name },
            Errand::ListKnowledge => Call::ListKnowledge,
        }
    }
}

pub enum Routed {
    Answered(Response),
    Refused(Refusal),
    Metrics,
    ToModel(Errand, Encoding),
}

pub fn draining() -> Refusal {
    Refusal::new(503, "draining", "The server is shutting down. Send the request again.")
}

/// `pages` is `None` while the model loads.
pub fn route(head: &Head, keys: &Keys, pages: Option<&Pages>, is_draining: bool) -> Routed {
    let Some((route, _, methods)) = find(&head.path) else {
        return Routed::Refused(Refusal { status: 404, detail: "Not Found".into() });
    };
    if !methods.split(", ").any(|method| method == head.method) {
        let refusal = Refusal { status: 405, detail: "Method Not Allowed".into() };
        return Routed::Answered(Response::from(refusal).with("Allow", methods));
    }
    if !matches!(route, Route::Home | Route::OpenApi | Route::Health)
        && let Err(refusal) = keys.check(head.bearer.as_deref())
    {
        return Routed::Refused(refusal);
    }
    let page = |body: &[u8]| Routed::Answered(Response::ok(body.into()));
    let name = || percent_decoded(&head.path[DOCUMENTS.len()..]);
    let errand = match (route, pages) {
        (Route::Home, _) => return Routed::Answered(pages::home()),
        (Route::Metrics, _) => return Routed::Metrics,
        _ if is_draining => return Routed::Refused(draining()),
        (_, None) => {
            return Routed::Refused(Refusal::new(
                503,
                "loading",
                "The model is still loading. Wait until /health answers 200.",
            ));
        }
        (Route::Health, _) => return page(br#"{"status":"ok"}"#),
        (Route::OpenApi, Some(pages)) => return page(&pages.openapi),
        (Route::Models, Some(pages)) => return page(&pages.models),
        (Route::Limits, Some(pages)) => return page(&pages.limits),
        (Route::Info, Some(pages)) => return page(&pages.info),
        (Route::SystemOne, _) => Errand::SystemOne,
        (Route::Decisions, _) => Errand::Decisions,
        (Route::Document, _) if head.method == "PUT" => Errand::PutKnowledge(name()),
        (Route::Document, _) => return Routed::ToModel(Errand::DeleteKnowledge(name()), Encoding::Identity),
        (Route::Library, _) => return Routed::ToModel(Errand::ListKnowledge, Encoding::Identity),
    };
    if head.is_multipart {
        let message = "This server reads text only: send JSON, not a multipart body.";
        return Routed::Refused(Refusal::invalid(&[], "unsupported", message));
    }
    match Encoding::named(&head.content_encodings) {
        Ok(encoding) => Routed::ToModel(errand, encoding),
        Err(refusal) => Routed::Refused(refusal),
    }
}

/// A `%` that starts no escape stays as it is.
fn percent_decoded(text: &str) -> String {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let (mut rest, mut bytes) = (text.as_bytes(), Vec::new());
    while let [first, after @ ..] = rest {
        let escaped = match rest {
            [b'%', high, low, ..] => digit(high).zip(digit(low)).map(|(high, low)| (high * 16 + low) as u8),
            _ => None,
        };
        bytes.push(escaped.unwrap_or(*first));
        rest = &after[if escaped.is_some() { 2 } else { 0 }..];
    }
    String::from_utf8_lossy(&bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    #[test]
    fn a_name_is_decoded_once_and_a_stray_percent_stays() {
        assert_eq!(percent_decoded("a%2Eb%2541+%zz%+1%ff%4"), "a.b%41+%zz%+1\u{fffd}%4");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_name_survives_its_escapes(name in ".{0,12}") {
            prop_assert_eq!(percent_decoded(&name.bytes().map(|byte| format!("%{byte:02x}")).collect::<String>()), name);
        }
    }
}
