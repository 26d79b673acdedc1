//! Calls a server as JevBench's harness does: a new connection for each request, and no retry.

use super::metrics::quantile;
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::net::IpAddr;
use std::time::{Duration, Instant};
use ureq::config::Config;
use ureq::http::{Response, Uri};
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout, time};
use ureq::{Agent, Body};

const TIMEOUT: Duration = Duration::from_secs(120);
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
    pub url: String,
    agent: Agent,
    connection: &'static str,
}

pub struct Reply {
    pub status: u16,
    /// Null if it is not JSON.
    pub body: Value,
    /// The server's own time for the pass.
    pub pass_ms: Option<f64>,
    /// And for reading the JSON, writing the prompt and tokenizing it.
    pub render_ms: Option<f64>,
}

pub struct Timed {
    pub rows: usize,
    /// The client's time.
    pub latency_ms: f64,
    pub pass_ms: f64,
    pub render_ms: f64,
}

/// The median of some figure of `requests`, which are not none, to the microsecond.
pub fn median_ms<'a>(requests: impl IntoIterator<Item = &'a Timed>, figure: impl Fn(&Timed) -> f64) -> f64 {
    let median = quantile(&requests.into_iter().map(figure).collect::<Vec<_>>(), 0.5).expect("a request was timed");
    (median * 1e3).round() / 1e3
}

impl Reply {
    fn read(mut response: Response<Body>) -> Result<Reply> {
        let timing = response.headers().get("server-timing").and_then(|value| value.to_str().ok()).unwrap_or_default();
        let phase = |name| timing.split(',').find_map(|phase| phase.trim().strip_prefix(name)?.parse().ok());
        let (pass_ms, render_ms) = (phase("backend;dur="), phase("render;dur="));
        let body = serde_json::from_slice(&response.body_mut().read_to_vec()?).unwrap_or_default();
        Ok(Reply { status: response.status().as_u16(), body, pass_ms, render_ms })
    }

    pub fn input_tokens(&self) -> Option<usize> {
        self.body["usage"]["input_tokens"].as_u64().map(|tokens| tokens as usize)
    }

    /// The status and the server's words. They may quote the request.
    pub fn complaint(&self) -> String {
        let detail = &self.body["detail"];
        format!(
            "status {}, {}",
            self.status,
            detail["message"].as_str().map_or_else(|| detail.to_string(), String::from)
        )
    }
}

impl Client {
    pub fn new(url: &str) -> Result<Client> {
        Client::with(url, false)
    }

    /// A client of the same server that, unlike the harness, keeps its connection.
    pub fn kept_open(&self) -> Result<Client> {
        Client::with(&self.url, true)
    }

    fn with(url: &str, is_kept_open: bool) -> Result<Client> {
        ensure!(url.starts_with("http://") || url.starts_with("https://"), "{url} must start with http:// or https://");
        let url = url.trim_end_matches('/').trim_end_matches("/v1/systemone").trim_end_matches("/v1").into();
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .tls_config(ureq::tls::TlsConfig::builder().root_certs(ureq::tls::RootCerts::PlatformVerifier).build())
            // A proxy's time would be counted as the server's.
            .proxy(None)
            .max_redirects(0)
            .max_idle_connections(is_kept_open.into())
            .input_buffer_size(BUFFER_BYTES)
            .output_buffer_size(BUFFER_BYTES)
            .timeout_global(Some(TIMEOUT));
        Ok(Client {
            url,
            agent: Agent::with_parts(config.build(), DefaultConnector::default(), DirectResolver),
            connection: if is_kept_open { "keep-alive" } else { "close" },
        })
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
        let response = self.agent.get(format!("{}{path}", self.url)).call();
        Reply::read(response.with_context(|| format!("no server answers at {}", self.url))?)
    }

    /// The reply or what prevented it, and the milliseconds until either.
    pub fn ask(&self, request: &hunch_core::json::Value) -> (Result<Reply>, f64) {
        let (url, body) = (format!("{}/v1/systemone", self.url), request.to_string());
        let started = Instant::now();
        let response =
            self.agent.post(url).header("Connection", self.connection).content_type("application/json").send(body);
        let reply = response.map_err(Into::into).and_then(Reply::read);
        (reply, started.elapsed().as_micros() as f64 / 1e3)
    }
}
