//! Calls a server as JevBench's harness does: a new connection for each request, and no retry.

use super::address::Address;
use anyhow::{Context, Result, ensure};
use hunch_core::request::IGNORED_FIELDS_HEADER;
use serde_json::Value;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use ureq::config::Config;
use ureq::http::{Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout, time};
use ureq::{Agent, Body, RequestBuilder};

/// A server's complaint is cut to this many characters on the screen.
const COMPLAINT_CHARS: usize = 600;
/// ureq clears two of these for each connection, and its own are large enough for that to show.
const BUFFER_BYTES: usize = 16 << 10;

/// ureq starts a thread for each look-up that has a time limit, which would count as the server's time.
/// An address in numbers cannot take long, so it gets no limit.
#[derive(Debug)]
struct DirectResolver;

impl Resolver for DirectResolver {
    fn resolve(&self, uri: &Uri, config: &Config, timeout: NextTimeout) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let is_numbers = uri.host().is_some_and(|host| host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok());
        let after = if is_numbers { time::Duration::NotHappening } else { timeout.after };
        DefaultResolver::default().resolve(uri, config, NextTimeout { after, ..timeout })
    }
}

pub struct Client {
    address: Address,
    timeout: Duration,
    agent: Agent,
    connection: &'static str,
    /// Whether a hunch server may answer from the states that it has kept. A request that is timed does not, unless it is a trace's.
    reuses: bool,
    /// Set, as by a signal's handler, to end a run between two requests.
    is_interrupted: Arc<AtomicBool>,
}

pub struct Reply {
    pub status: u16,
    /// Null if it is not JSON.
    pub body: Value,
    /// The server's own time for the pass.
    pub pass_ms: Option<f64>,
    /// The server's own time for reading the JSON, writing the prompt and tokenizing it.
    pub render_ms: Option<f64>,
    pub retry_after: Option<Duration>,
    /// The fields of the request that the server says it did not read.
    pub ignored_fields: Vec<String>,
}

pub struct Timed {
    pub rows: usize,
    /// The client's time.
    pub latency_ms: f64,
    pub pass_ms: f64,
    pub render_ms: f64,
}

impl Reply {
    fn read(mut response: Response<Body>, address: &Address) -> Result<Reply> {
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let phase = |name| {
            let ms = header("server-timing").split(',').find_map(|phase| phase.trim().strip_prefix(name)?.parse().ok());
            ms.filter(|ms: &f64| ms.is_finite())
        };
        let pass_ms = phase("backend;dur=");
        let render_ms = phase("render;dur=");
        let retry_after = header("retry-after").parse().ok().map(Duration::from_secs);
        let ignored_fields = header(IGNORED_FIELDS_HEADER).split_terminator(", ").map(String::from).collect();
        let status = response.status().as_u16();
        let bytes = response.body_mut().read_to_vec()?;
        let mut body = serde_json::from_slice(&bytes).unwrap_or_default();
        if status != 200 {
            hide_secrets(&mut body, address);
        }
        Ok(Reply { status, body, pass_ms, render_ms, retry_after, ignored_fields })
    }

    pub fn input_tokens(&self) -> Option<usize> {
        self.body["usage"]["input_tokens"].as_u64().map(|tokens| tokens as usize)
    }

    /// The status and the server's words. They may quote the request.
    pub fn complaint(&self) -> String {
        let detail = ["detail", "error"].iter().find_map(|key| self.body.get(key)).unwrap_or(&self.body);
        let mut words = match detail["message"].as_str().or(detail.as_str()) {
            Some(message) => crate::table::visible(message),
            None if detail.is_null() => return format!("status {}", self.status),
            None => detail.to_string(),
        };
        if let Some((end, _)) = words.char_indices().nth(COMPLAINT_CHARS) {
            words.replace_range(end.., "…");
        }
        format!("status {}, {words}", self.status)
    }

    /// The status and the server's name for the fault, if it has one. Free text is left out.
    pub fn cause(&self) -> String {
        let places = ["/detail/error_type", "/detail/type", "/detail/0/type", "/error/type", "/error_type"];
        let is_name =
            |text: &&str| (1..=40).contains(&text.len()) && text.chars().all(|c| matches!(c, 'a'..='z' | '_'));
        let name = places.iter().find_map(|place| self.body.pointer(place)?.as_str().filter(is_name));
        format!("status {}{}", self.status, name.map(|name| format!(" ({name})")).unwrap_or_default())
    }
}

fn hide_secrets(body: &mut Value, address: &Address) {
    match body {
        Value::String(text) => *text = address.hide_secrets(text),
        Value::Array(list) => list.iter_mut().for_each(|value| hide_secrets(value, address)),
        Value::Object(fields) => fields.values_mut().for_each(|value| hide_secrets(value, address)),
        _ => {}
    }
}

impl Client {
    pub fn new(url: &str, key: Option<&str>, timeout: Duration) -> Result<Client> {
        Ok(Client::with(Address::parse(url, key)?, timeout, false))
    }

    /// A client of the same server that, unlike the harness, keeps its connection.
    pub fn kept_open(&self) -> Client {
        Client { is_interrupted: self.is_interrupted.clone(), ..Client::with(self.address.clone(), self.timeout, true) }
    }

    /// A client of the same server whose requests may gain from earlier ones.
    pub fn reusing(&self) -> Client {
        let client = Client::with(self.address.clone(), self.timeout, self.connection == "keep-alive");
        Client { reuses: true, is_interrupted: self.is_interrupted.clone(), ..client }
    }

    /// The flag that makes every further request fail as interrupted, so that a run ends and still leaves its receipt.
    pub fn interruption(&self) -> &Arc<AtomicBool> {
        &self.is_interrupted
    }

    pub(super) fn ensure_uninterrupted(&self) -> Result<()> {
        ensure!(!self.is_interrupted.load(Ordering::Relaxed), "it was interrupted");
        Ok(())
    }

    /// Whether the server is at an address of this machine.
    pub fn is_loopback(&self) -> bool {
        self.address.is_loopback
    }

    /// The server's address, with no secret in it.
    pub fn url(&self) -> &str {
        &self.address.base
    }

    /// The text, less the key and the password.
    pub fn shown(&self, text: &str) -> String {
        self.address.hide_secrets(text)
    }

    fn authorized<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        match &self.address.authorization {
            Some(value) => request.header("Authorization", value),
            None => request,
        }
    }

    fn with(address: Address, timeout: Duration, is_kept_open: bool) -> Client {
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            // A proxy's time would be counted as the server's.
            .proxy(None)
            .max_redirects(0)
            .max_idle_connections(is_kept_open.into())
            .input_buffer_size(BUFFER_BYTES)
            .output_buffer_size(BUFFER_BYTES)
            .timeout_global(Some(timeout));
        Client {
            address,
            timeout,
            agent: Agent::with_parts(config.build(), DefaultConnector::default(), DirectResolver),
            connection: if is_kept_open { "keep-alive" } else { "close" },
            reuses: false,
            is_interrupted: Arc::default(),
        }
    }

    /// A request that must be answered.
    pub fn time(&self, request: &hunch_core::json::Value) -> Result<Timed> {
        let (reply, latency_ms) = self.ask(request);
        let reply = reply?;
        ensure!(reply.status == 200, "{}", reply.complaint());
        let timed = || {
            Some(Timed {
                rows: reply.input_tokens()?,
                latency_ms,
                pass_ms: reply.pass_ms?,
                render_ms: reply.render_ms?,
            })
        };
        timed().context("the server does not time its passes")
    }

    pub fn get(&self, path: &str) -> Result<Reply> {
        let response = self.authorized(self.agent.get(self.address.route(path))).call();
        Reply::read(response.with_context(|| format!("no server answers at {}", self.url()))?, &self.address)
    }

    /// The reply or what prevented it, and the milliseconds until either.
    pub fn ask(&self, request: &hunch_core::json::Value) -> (Result<Reply>, f64) {
        if let Err(error) = self.ensure_uninterrupted() {
            return (Err(error), 0.0);
        }
        let url = self.address.route("/v1/systemone");
        let body = request.to_string();
        let started = Instant::now();
        let post = self.authorized(self.agent.post(url)).header("Connection", self.connection);
        let post = if self.reuses { post } else { post.header("X-Hunch-Reuse", "off") };
        let response = post.content_type("application/json").send(body);
        let reply = response.map_err(Into::into).and_then(|response| Reply::read(response, &self.address));
        (reply, started.elapsed().as_micros() as f64 / 1e3)
    }
}
