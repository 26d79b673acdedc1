//! The page at `/`, and the style and scripts that it loads from `/page/`.

use crate::http::Response;

/// The page may load its own files and call this server. Nothing else.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const SCRIPT: &str = "text/javascript; charset=utf-8";
/// Each file's name, type and text.
const FILES: &[(&str, &str, &str)] = &[
    ("style.css", "text/css; charset=utf-8", include_str!("style.css")),
    ("answers.js", SCRIPT, include_str!("answers.js")),
    ("dom.js", SCRIPT, include_str!("dom.js")),
    ("form.js", SCRIPT, include_str!("form.js")),
    ("keeping.js", SCRIPT, include_str!("keeping.js")),
    ("main.js", SCRIPT, include_str!("main.js")),
    ("mistakes.js", SCRIPT, include_str!("mistakes.js")),
    ("pictures.js", SCRIPT, include_str!("pictures.js")),
    ("request.js", SCRIPT, include_str!("request.js")),
    ("server.js", SCRIPT, include_str!("server.js")),
];

pub fn home() -> Response {
    embedded("text/html; charset=utf-8", include_str!("index.html")).with("Content-Security-Policy", POLICY)
}

pub fn file(name: &str) -> Option<Response> {
    FILES.iter().find(|(own, ..)| *own == name).map(|(_, content_type, text)| embedded(content_type, text))
}

fn embedded(content_type: &'static str, text: &str) -> Response {
    Response::of(content_type, text.into()).with("X-Content-Type-Options", "nosniff").with("Cache-Control", "no-cache")
}
