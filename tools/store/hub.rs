//! The model hub's HTTP routes, with its clients' environment variables.

use super::hashes::{self, Hashes};
use super::{hf_cache, name, network, variable};
use anyhow::{Context, Result, anyhow, ensure};
use std::fmt;
use std::time::Duration;
use ureq::http::{Response, Uri};
use ureq::{Agent, Body};

pub fn is_offline() -> bool {
    variable("HF_HUB_OFFLINE").is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

/// The hub answered, and its answer is no.
#[derive(Debug)]
pub struct Refused {
    status: u16,
    reason: String,
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the hub refused with HTTP {}{}", self.status, self.reason)
    }
}

impl std::error::Error for Refused {}

pub enum Failure {
    /// Worth another try, after as long as the hub asked for if it did.
    Passing(anyhow::Error, Option<Duration>),
    Final(anyhow::Error),
}

/// Counts failures in a row, and waits twice as long after each.
pub struct Retries {
    failures: u32,
    most: u32,
}

impl Retries {
    pub fn new(most: u32) -> Retries {
        Retries { failures: 0, most }
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }

    /// Returns when it is time to try again, or with the error if there is no use in that.
    pub fn wait(&mut self, failure: Failure, note: impl FnOnce(String)) -> Result<()> {
        let (error, asked) = match failure {
            Failure::Passing(error, asked) if self.failures < self.most => (error, asked),
            Failure::Passing(error, _) => return Err(error.context(format!("gave up after {} tries", self.most + 1))),
            Failure::Final(error) => return Err(error),
        };
        // The hub counts requests in windows of five minutes.
        let pause = asked.unwrap_or(Duration::from_millis(250 << self.failures)).min(Duration::from_secs(300));
        note(format!("{error:#}; trying again in {pause:?}"));
        self.failures += 1;
        std::thread::sleep(pause);
        Ok(())
    }
}

pub struct Hub {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
}

impl Hub {
    pub fn from_environment() -> Result<Hub> {
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let uri = endpoint.parse::<Uri>().ok();
        let scheme = uri.as_ref().and_then(Uri::scheme_str).filter(|scheme| ["http", "https"].contains(scheme));
        let scheme =
            scheme.with_context(|| format!("HF_ENDPOINT is {endpoint:?}, not an http:// or https:// address"))?;
        Ok(Hub {
            agent: network::agent(scheme)?,
            endpoint: endpoint.trim_end_matches('/').into(),
            token: hf_cache::token(),
        })
    }

    /// The commit that a branch or a tag stands for.
    pub fn commit(&self, repository: &str, revision: &str) -> Result<String> {
        let (text, _) = self.text(&format!("api/models/{repository}/revision/{}", revision.replace('/', "%2F")))?;
        let info: serde_json::Value = serde_json::from_str(&text).context("the hub's answer is not JSON")?;
        let commit = info["sha"].as_str().filter(|sha| name::is_commit(sha));
        Ok(commit.with_context(|| format!("the hub names no commit for {revision}"))?.into())
    }

    /// The sizes and hashes of the model's files.
    pub fn listing(&self, repository: &str, commit: &str) -> Result<Hashes> {
        const MAX_PAGES: usize = 100;
        let (mut files, mut query) = (Hashes::new(), String::new());
        for _ in 0..MAX_PAGES {
            let (text, next) = self.text(&format!("api/models/{repository}/tree/{commit}{query}"))?;
            files.extend(hashes::parse_listing(&text).context("cannot read the hub's list of files")?);
            let Some(next) = next else {
                ensure!(
                    files.contains_key("config.json"),
                    "it has no config.json, so it is not a model that hunch reads"
                );
                ensure!(files.keys().any(|name| name.ends_with(".safetensors")), "it has no weights in safetensors");
                return Ok(files);
            };
            query = format!("?{next}");
        }
        Err(anyhow!("the hub's list of files goes on for more than {MAX_PAGES} pages"))
    }

    /// Asks for a file from `offset` on. The status is 200, 206 or 416.
    pub fn file(&self, repository: &str, commit: &str, name: &str, offset: u64) -> Result<Response<Body>, Failure> {
        self.get(&format!("{repository}/resolve/{commit}/{name}"), offset)
    }

    /// A page, and the query of the next one. Only the query: a mirror's links may lead back to the hub it copies.
    fn text(&self, route: &str) -> Result<(String, Option<String>)> {
        let attempt = || {
            let mut response = self.get(route, 0)?;
            let link =
                header(&response, "link").and_then(|links| links.split(',').find(|link| link.contains("\"next\"")));
            let next = link.and_then(|link| Some(link.split_once('?')?.1.split_once('>')?.0.to_owned()));
            Ok((response.body_mut().read_to_string().map_err(|error| self.unreachable(error))?, next))
        };
        let mut retries = Retries::new(4);
        loop {
            match attempt() {
                Ok(page) => return Ok(page),
                Err(failure) => retries.wait(failure, |line| eprintln!("{line}"))?,
            }
        }
    }

    fn get(&self, route: &str, offset: u64) -> Result<Response<Body>, Failure> {
        let mut request = self.agent.get(format!("{}/{route}", self.endpoint)).header("Accept-Encoding", "identity");
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        if offset > 0 {
            request = request.header("Range", format!("bytes={offset}-"));
        }
        let response = request.call().map_err(|error| self.unreachable(error))?;
        let status = response.status().as_u16();
        let answered = || anyhow!("the hub answered HTTP {status}");
        match status {
            200 => Ok(response),
            206 | 416 if offset > 0 => Ok(response),
            401 | 403 | 404 | 410 | 451 => {
                let reason = header(&response, "x-error-message").map_or(String::new(), |text| format!(" ({text})"));
                Err(Failure::Final(Refused { status, reason }.into()))
            }
            408 | 429 | 500.. => {
                let asked = header(&response, "retry-after").and_then(|seconds| seconds.parse().ok());
                Err(Failure::Passing(answered(), asked.map(Duration::from_secs)))
            }
            _ => Err(Failure::Final(answered())),
        }
    }

    fn unreachable(&self, error: ureq::Error) -> Failure {
        // Without what precedes an `@`, which may be a password.
        let host = self.endpoint.rsplit('@').next().unwrap_or_default();
        let via = self.agent.config().proxy().map(|proxy| format!(" (the proxy is {}:{})", proxy.host(), proxy.port()));
        Failure::Passing(anyhow!("cannot reach {host} or its file servers{}: {error}", via.unwrap_or_default()), None)
    }
}

pub fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}
