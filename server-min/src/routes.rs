//! What each path answers, decided from the head alone.

use crate::access;
use crate::encoding::Encoding;
use crate::http::{Head, Response};
use crate::page;
use crate::pages::Pages;
use crate::{Call, Options};
use hunch_core::refusal::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    Home,
    PageFile,
    OpenApi,
    Health,
    Metrics,
    Models,
    Limits,
    Info,
    SystemOne,
    Count,
    Decisions,
    Library,
    Document,
}

pub const DECISIONS: &str = "/v1/decisions";
const READ: &str = "GET, HEAD";
/// Every route with its path, which is also its label in metrics and logs, and its methods.
const ROUTES: &[(Route, &str, &str)] = &[
    (Route::Home, "/", READ),
    (Route::PageFile, "/page/{name}", READ),
    (Route::OpenApi, "/openapi.json", READ),
    (Route::Health, "/health", READ),
    (Route::Metrics, "/metrics", READ),
    (Route::Models, "/v1/models", READ),
    (Route::Limits, "/v1/limits", READ),
    (Route::Info, "/v1/info", READ),
    (Route::SystemOne, "/v1/systemone", "POST"),
    (Route::Count, "/v1/systemone/count", "POST"),
    (Route::Decisions, DECISIONS, "POST"),
    (Route::Library, "/v1/knowledge", READ),
    (Route::Document, "/v1/knowledge/{name}", "PUT, DELETE"),
];
/// The label of whatever has none of its own.
pub const OTHER: &str = "other";

/// The words of a path, without the `v1` and the slashes that base URLs so often double or lack.
fn words(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|word| !word.is_empty()).skip_while(|word| *word == "v1")
}

fn find(path: &str) -> Option<(Route, &'static str, &'static str)> {
    let is_under = |folder| words(path).next() == Some(folder) && words(path).nth(1).is_some();
    ROUTES.iter().copied().find(|&(route, own, _)| match route {
        Route::Home => path.bytes().all(|byte| byte == b'/'),
        Route::PageFile => is_under("page"),
        Route::Document => is_under("knowledge"),
        _ => words(own).eq(words(path)),
    })
}

fn not_found() -> Refusal {
    let routes: Vec<_> = ROUTES.iter().map(|(_, path, methods)| format!("{methods} {path}")).collect();
    let message = format!("Not Found. The routes are: {}.", routes.join("; ").replace(READ, "GET"));
    Refusal { status: 404, detail: message.as_str().into() }
}

/// The method and the route, in words that are the server's own.
pub fn labels(head: &Head) -> (&'static str, &'static str) {
    let methods = ["GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS", "PATCH"];
    let method = methods.into_iter().find(|method| *method == head.method).unwrap_or(OTHER);
    (method, find(&head.path).map_or(OTHER, |(_, label, _)| label))
}

/// Where a request goes, once its head is known.
pub enum Routed {
    Answered(Response),
    Refused(Refusal),
    Metrics,
    /// The call, its body's encoding, and the number of its key.
    ToModel(Call, Encoding, usize),
}

pub fn draining() -> Refusal {
    Refusal::new(503, "draining", "The server is shutting down. Send the request again.")
}

/// What a request's route depends on, beside its head.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub options: &'a Options,
    pub is_on_loopback: bool,
    /// The model's pages, or `None` while it loads.
    pub pages: Option<&'a Pages>,
    pub is_draining: bool,
    /// The request began before the drain.
    pub is_awaited: bool,
}

/// Checks the host and origin of a request that can have no key. A key is proof enough of a client.
fn check_access(head: &Head, Situation { options, is_on_loopback, .. }: Situation) -> Result<(), Refusal> {
    let is_keyless = options.keys.is_empty();
    if is_keyless && is_on_loopback {
        options.access.check_host(head)?;
    }
    if is_keyless || head.preflight_headers.is_some() {
        options.access.check_origin(head)?;
    }
    Ok(())
}

pub fn route(head: &Head, situation: Situation) -> Routed {
    if let Err(refusal) = check_access(head, situation) {
        return Routed::Refused(refusal);
    }
    let Some((route, _, methods)) = find(&head.path) else { return Routed::Refused(not_found()) };
    if let Some(asked_headers) = &head.preflight_headers {
        return Routed::Answered(access::preflight(asked_headers, methods));
    }
    if !methods.split(", ").any(|method| method == head.method) {
        let refusal = Refusal { status: 405, detail: "Method Not Allowed".into() };
        return Routed::Answered(Response::from(refusal).with("Allow", methods));
    }
    let key_number = match situation.options.keys.check(head.bearer.as_deref()) {
        Ok(number) => number,
        Err(_) if matches!(route, Route::Home | Route::PageFile | Route::OpenApi | Route::Health) => 0,
        Err(refusal) => return Routed::Refused(refusal),
    };
    let page = |body: &[u8]| Routed::Answered(Response::ok(body.into()));
    let name = || percent_decoded(&words(&head.path).skip(1).collect::<Vec<_>>().join("/"));
    let is_draining = situation.is_draining && (!situation.is_awaited || route == Route::Health);
    let call = match (route, situation.pages) {
        (Route::Home, _) => return Routed::Answered(page::home()),
        (Route::PageFile, _) => return page::file(&name()).map_or(Routed::Refused(not_found()), Routed::Answered),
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
        (Route::SystemOne, _) => Call::SystemOne,
        (Route::Count, _) => Call::Count,
        (Route::Decisions, _) => Call::Decisions,
        (Route::Document, _) if head.method == "PUT" => Call::PutKnowledge(name()),
        (Route::Document, _) => return Routed::ToModel(Call::DeleteKnowledge(name()), Encoding::Identity, key_number),
        (Route::Library, _) => return Routed::ToModel(Call::ListKnowledge, Encoding::Identity, key_number),
    };
    if head.multipart_type.is_some() && route == Route::Document {
        let message = "A document is text only: send JSON, not a multipart body.";
        return Routed::Refused(Refusal::invalid(&[], "unsupported", message));
    }
    match Encoding::named(&head.content_encodings) {
        Ok(encoding) => Routed::ToModel(call, encoding, key_number),
        Err(refusal) => Routed::Refused(refusal),
    }
}

/// A document's name from its path. A `%` that starts no escape stays as it is.
fn percent_decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_name_is_decoded_once_and_a_stray_percent_stays() {
        assert_eq!(percent_decoded("a%2Eb%2541+%zz%+1%ff%4"), "a.b%41+%zz%+1\u{fffd}%4");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_name_survives_its_escapes(name in ".{0,12}") {
            prop_assert_eq!(percent_decoded(&name.bytes().map(|byte| format!("%{byte:02x}")).collect::<String>()), name);
        }
    }
}
