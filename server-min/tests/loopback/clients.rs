//! Paths as base URLs make them, and requests from web pages.

use crate::{Client, Echo, bind, get, post_with};
use hunch_server::{Call, Options};

const PAGE: &str = "http://localhost:5173";

fn preflight(origin: &str) -> String {
    format!(
        "OPTIONS /v1/systemone HTTP/1.1\r\nOrigin: {origin}\r\nAccess-Control-Request-Method: POST\r\n\
         Access-Control-Request-Headers: authorization,X-TypeSafe-SDK\r\n\r\n"
    )
}

#[test]
fn a_route_is_found_with_v1_missing_or_doubled_and_with_stray_slashes() {
    let mut client = Client::to(Echo::start(1).address);
    for (line, call) in [
        ("POST /decisions", Call::Decisions),
        ("POST //v1/decisions", Call::Decisions),
        ("POST /v1//v1/decisions/?a", Call::Decisions),
        ("GET /knowledge/", Call::ListKnowledge),
        ("DELETE /v1/v1/knowledge//v1/", Call::DeleteKnowledge("v1".into())),
        ("DELETE /knowledge/a/b", Call::DeleteKnowledge("a/b".into())),
    ] {
        assert_eq!(client.call(&format!("{line} HTTP/1.1\r\n\r\n")).body, format!("{call:?}"));
    }
    let status = |path| client.call(&get(path)).status;
    assert_eq!(["/models", "/v1/health", "/v1", "/v2/models", "/models/v1"].map(status), [200, 200, 404, 404, 404]);
}

#[test]
fn a_keyless_server_refuses_a_foreign_host_and_a_foreign_page() {
    let mut client = Client::to(Echo::start(1).address);
    for (headers, status, words) in [
        ("Host: localhost:8015\r\nOrigin: http://localhost:8015", 200, "fine"),
        ("Host: other.example:8015", 403, "--allow-host"),
        ("Host: other.example:8015\r\nOrigin: http://other.example:8015", 403, "--allow-host"),
        ("Host: localhost:8015\r\nOrigin: http://localhost:5173", 403, "--allow-origin"),
        ("Host: localhost:8015\r\nOrigin: null", 403, "--allow-origin"),
    ] {
        let reply = client.call(&post_with(headers, "fine"));
        assert!(reply.status == status && reply.body.contains(words), "{headers}: {}", reply.body);
        assert!(!reply.head.contains("Access-Control"));
    }
    assert_eq!(client.call(&preflight(PAGE)).status, 403);
}

#[test]
fn a_key_opens_every_host_and_an_allowed_page_gets_cors_with_a_keyless_preflight() {
    let mut options = Options::DEFAULT;
    options.keys.add("key").unwrap();
    options.access.allow_origin(PAGE).unwrap();
    let mut client = Client::to(Echo::serve(bind(options)).address);
    let foreign = "Host: other.example\r\nOrigin: https://page.example\r\nAuthorization: Bearer key";
    let unshared = client.call(&post_with(foreign, "fine"));
    assert!(unshared.status == 200 && !unshared.head.contains("Access-Control"));
    assert_eq!(client.call(&preflight("https://page.example")).status, 403);

    let allowed = client.call(&preflight(PAGE));
    assert!(allowed.status == 204 && !allowed.head.contains("Content-Length"));
    let granted = ["Origin", "Methods", "Headers"].map(|what| allowed.header(&format!("Access-Control-Allow-{what}")));
    assert_eq!(granted, [PAGE, "POST", "authorization, x-typesafe-sdk"]);
    for (key, status) in [("key", 200), ("wrong", 401)] {
        let reply = client.call(&post_with(&format!("Origin: {PAGE}\r\nAuthorization: Bearer {key}"), "fine"));
        assert_eq!((reply.status, reply.header("Access-Control-Allow-Origin")), (status, PAGE));
        assert!(reply.header("Access-Control-Expose-Headers").contains("X-Hunch-Ignored-Fields"));
    }
}
