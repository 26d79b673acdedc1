//! Calls a server as JevBench's harness does: a new connection for each request, and no retry.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::time::{Duration, Instant};
use ureq::http::Response;
use ureq::{Agent, Body};

const TIMEOUT: Duration = Duration::from_secs(120);

pub struct Client {
    pub url: String,
    agent: Agent,
}

pub struct Reply {
    pub status: u16,
    /// Null if it is not JSON.
    pub body: Value,
    /// The server's own time for the pass.
    pub pass_ms: Option<f64>,
}

impl Reply {
    fn read(mut response: Response<Body>) -> Result<Reply> {
        let timing = response.headers().get("server-timing").and_then(|value| value.to_str().ok()).unwrap_or_default();
        let pass_ms = timing.split(',').find_map(|phase| phase.trim().strip_prefix("backend;dur=")?.parse().ok());
        let body = serde_json::from_slice(&response.body_mut().read_to_vec()?).unwrap_or_default();
        Ok(Reply { status: response.status().as_u16(), body, pass_ms })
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
        ensure!(url.starts_with("http://") || url.starts_with("https://"), "{url} must start with http:// or https://");
        let url = url.trim_end_matches('/').trim_end_matches("/v1/systemone").trim_end_matches("/v1").into();
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .tls_config(ureq::tls::TlsConfig::builder().root_certs(ureq::tls::RootCerts::PlatformVerifier).build())
            // A proxy's time would be counted as the server's.
            .proxy(None)
            .max_redirects(0)
            .max_idle_connections(0)
            .timeout_global(Some(TIMEOUT));
        Ok(Client { url, agent: config.build().into() })
    }

    pub fn get(&self, path: &str) -> Result<Reply> {
        let response = self.agent.get(format!("{}{path}", self.url)).call();
        Reply::read(response.with_context(|| format!("no server answers at {}", self.url))?)
    }

    /// The reply or what prevented it, and the milliseconds until either.
    pub fn ask(&self, request: &hunch_core::json::Value) -> (Result<Reply>, f64) {
        let (url, body) = (format!("{}/v1/systemone", self.url), request.to_string());
        let started = Instant::now();
        let response = self.agent.post(url).header("Connection", "close").content_type("application/json").send(body);
        let reply = response.map_err(Into::into).and_then(Reply::read);
        (reply, started.elapsed().as_micros() as f64 / 1e3)
    }
}
