//! Keeps web pages away from a server that has no key, and lets in those that the operator names.
//!
//! A browser sends a page's requests to any address, and says in `Origin` whose they are. A page can also point its
//! own name at this machine; then only `Host` gives it away.

use crate::http::{Head, Response};
use hunch_core::refusal::Refusal;
use hunch_core::request::IGNORED_FIELDS_HEADER;
use std::net::IpAddr;

const ANY: &str = "*";
/// The response headers that an allowed page may read, beside [`IGNORED_FIELDS_HEADER`].
const EXPOSED_HEADERS: &str = "x-typesafe-request-id, x-request-id, Retry-After, Server-Timing, X-Hunch-Rows, X-Hunch-Reused-Rows, X-Hunch-Merged";
/// How long a browser may remember a preflight.
const PREFLIGHT_SECONDS: u32 = 600;

/// The hosts and the origins that are allowed beside the server's own, in lower case.
#[derive(Clone)]
pub struct Access {
    hosts: Vec<String>,
    origins: Vec<String>,
}

impl Access {
    pub const OWN: Access = Access { hosts: Vec::new(), origins: Vec::new() };

    /// A name or an address, on any port, or `*`.
    pub fn allow_host(&mut self, host: &str) -> Result<(), &'static str> {
        let host = host.trim().to_ascii_lowercase();
        if host != ANY && !is_authority(&host) {
            return Err("expected a name such as hunch.example, with no scheme or path, or * for any");
        }
        self.hosts.push(name_of(&host).into());
        Ok(())
    }

    /// A scheme and a host with its port, or `*`.
    pub fn allow_origin(&mut self, origin: &str) -> Result<(), &'static str> {
        let origin = origin.trim().trim_end_matches('/').to_ascii_lowercase();
        // A browser leaves its scheme's own port out.
        let as_sent = match origin.split_once("://") {
            None if origin == ANY => ANY,
            Some(("http", host)) if is_authority(host) => origin.strip_suffix(":80").unwrap_or(&origin),
            Some(("https", host)) if is_authority(host) => origin.strip_suffix(":443").unwrap_or(&origin),
            Some((scheme, host)) if !scheme.is_empty() && is_authority(host) => &origin,
            _ => return Err("expected a scheme and a host such as http://localhost:5173, with no path, or * for any"),
        };
        self.origins.push(as_sent.into());
        Ok(())
    }

    /// Checks `Host` for a keyless server on loopback. A browser always sends it, so a request with none is let in.
    pub(crate) fn check_host(&self, head: &Head) -> Result<(), Refusal> {
        let Some(name) = head.host.as_deref().map(name_of) else { return Ok(()) };
        if is_this_machine(name) || is_listed(&self.hosts, name) {
            return Ok(());
        }
        Err(forbidden(
            "This server has no key, so it answers only to this machine's own names, such as localhost. To use \
             another `Host`, serve with --allow-host NAME or with --api-key.",
        ))
    }

    /// Refuses a page that is neither the server's own nor allowed.
    pub(crate) fn check_origin(&self, head: &Head) -> Result<(), Refusal> {
        let Some(origin) = &head.origin else { return Ok(()) };
        let is_own = origin.split_once("://").is_some_and(|(_, host)| Some(host) == head.host.as_deref());
        if is_own || is_listed(&self.origins, origin) {
            return Ok(());
        }
        Err(forbidden(
            "This server takes no requests from other sites' pages. To allow one, serve with --allow-origin.",
        ))
    }

    /// The request's `Origin`, if that page may read the response.
    pub(crate) fn allowed_origin(&self, head: &Head) -> Option<String> {
        head.origin.clone().filter(|origin| is_listed(&self.origins, origin))
    }
}

/// The answer to a preflight for a route with these methods.
pub fn preflight(asked_headers: &[String], methods: &'static str) -> Response {
    Response::empty()
        .with("Access-Control-Allow-Methods", methods)
        .with("Access-Control-Allow-Headers", asked_headers.join(", "))
        .with("Access-Control-Allow-Private-Network", "true")
        .with("Access-Control-Max-Age", PREFLIGHT_SECONDS.to_string())
}

/// Lets a page of that origin read the response.
pub fn share(response: Response, origin: String) -> Response {
    response
        .with("Access-Control-Allow-Origin", origin)
        .with("Access-Control-Expose-Headers", format!("{EXPOSED_HEADERS}, {IGNORED_FIELDS_HEADER}"))
        .with("Vary", "Origin")
}

fn forbidden(message: &str) -> Refusal {
    Refusal::new(403, "permission_error", message)
}

fn is_listed(allowed: &[String], sent: &str) -> bool {
    allowed.iter().any(|known| known == ANY || known == sent)
}

/// A name or an address, and perhaps a port.
fn is_authority(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte))
}

/// A host without its port, its brackets or the dot that may end a name.
fn name_of(host: &str) -> &str {
    let name = match host.rsplit_once(':') {
        _ if host.parse::<IpAddr>().is_ok() => host,
        Some((name, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => name,
        _ => host,
    };
    name.trim_matches(['[', ']']).trim_end_matches('.')
}

/// Whether a name means this machine whatever any name server says.
fn is_this_machine(name: &str) -> bool {
    match name.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => name == "localhost" || (name.ends_with(".localhost") && is_authority(name)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn head(headers: &str) -> Head {
        Head::parse(format!("GET / HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes()).unwrap().unwrap().0
    }

    #[test]
    fn only_this_machines_names_and_the_allowed_are_let_in() {
        let mut access = Access::OWN;
        ["Hunch.Example:8015", "2001:db8::1"].iter().for_each(|host| access.allow_host(host).unwrap());
        let is_let_in = |host: &str| access.check_host(&head(&format!("Host: {host}"))).is_ok();
        for host in ["LocalHost.:1", "a.localhost", "127.0.0.2:80", "[::1]:1", "[::1]", "0.0.0.0:1", "hunch.example"] {
            assert!(is_let_in(host), "{host}");
        }
        assert!(is_let_in("[2001:db8::1]:1"));
        for host in ["localhost.example", "127.0.0.1.example", "192.0.2.1", "a.hunch.example", "a\r\nHost: b.localhost"]
        {
            assert!(!is_let_in(host), "{host}");
        }
    }

    #[test]
    fn an_origin_is_allowed_as_people_type_it_or_refused_with_an_example() {
        let mut access = Access::OWN;
        [" HTTP://LocalHost:5173/", "https://a.example:443"].iter().for_each(|each| access.allow_origin(each).unwrap());
        assert_eq!(access.origins, ["http://localhost:5173", "https://a.example"]);
        for origin in ["localhost:5173", "http://a.example/app", "https://*.example", "null", ""] {
            assert!(access.allow_origin(origin).unwrap_err().contains("http://localhost:5173"), "{origin}");
        }
        assert!(access.allow_host("http://a.example").is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_name_in_a_foreign_domain_passes_for_this_machine(
            name in "(localhost|127\\.0\\.0\\.1|\\[::1\\]|[.:@a-]){0,4}",
            port in "(\\.)?(:8015)?",
        ) {
            let foreign = head(&format!("Host: {name}.example{port}"));
            prop_assert!(Access::OWN.check_host(&foreign).is_err());
            let page = head(&format!("Host: localhost:8015\r\nOrigin: http://{name}.example{port}"));
            prop_assert!(Access::OWN.check_origin(&page).is_err());
        }
    }
}
