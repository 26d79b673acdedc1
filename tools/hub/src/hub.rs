//! The model hub's HTTP routes, with its clients' environment variables.

use crate::{hf_cache, name, network, variable};
use anyhow::{Context, Result, anyhow, ensure};
use hunch_checkpoint::verify::hashes::{self, Hashes};
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use ureq::http::{Response, Uri};
use ureq::{Agent, Body, ResponseExt};

const REFUSALS: [u16; 5] = [401, 403, 404, 410, 451];
/// The hub keeps any larger file in Git LFS, and lists its SHA-256.
const LARGEST_SMALL_FILE_BYTES: u64 = 32 << 20;

/// Set once the hub has turned the token down and answered without it.
static IS_TOKEN_REJECTED: AtomicBool = AtomicBool::new(false);

pub fn is_offline() -> bool {
    is_switched_on("HF_HUB_OFFLINE")
}

pub fn withholds_token() -> bool {
    is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")
}

fn is_switched_on(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

/// The hub answered, and its answer is no.
#[derive(Debug)]
pub struct Refused {
    status: u16,
    reason: String,
}

impl Refused {
    pub fn is_not_found(&self) -> bool {
        matches!(self.status, 404 | 410)
    }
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

/// What hunch needs to know of a commit's files.
#[derive(Default)]
pub struct Contents {
    /// The files that are downloaded.
    pub files: Hashes,
    /// The names of the files that can show the model to be no chat model, whether they are downloaded or not.
    pub signs: Vec<String>,
}

impl Contents {
    /// Reads a page of the hub's listing, or the copy that is kept beside a download.
    pub fn parse(text: &str) -> Result<Contents> {
        Ok(Contents { files: hashes::parse_listing(text)?, signs: hashes::parse_signs(text)? })
    }

    pub fn ensure_model(&self) -> Result<()> {
        ensure!(self.files.contains_key("config.json"), "it has no config.json, so it is not a model that hunch reads");
        ensure!(self.files.keys().any(|name| name.ends_with(".safetensors")), "it has no weights in safetensors");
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
            token: hf_cache::token().filter(|_| !withholds_token()),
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
        let contents = self.contents(repository, commit)?;
        contents.ensure_model()?;
        Ok(contents.files)
    }

    /// What the top folder of a commit holds, whether or not that is a model.
    pub fn contents(&self, repository: &str, commit: &str) -> Result<Contents> {
        const MAX_PAGES: usize = 100;
        let mut contents = Contents::default();
        let mut query = String::new();
        for _ in 0..MAX_PAGES {
            let (text, next) = self.text(&format!("api/models/{repository}/tree/{commit}{query}"))?;
            let page = Contents::parse(&text).context("cannot read the hub's list of files")?;
            contents.files.extend(page.files);
            contents.signs.extend(page.signs);
            let Some(next) = next else { return Ok(contents) };
            query = format!("?{next}");
        }
        Err(anyhow!("the hub's list of files goes on for more than {MAX_PAGES} pages"))
    }

    /// Asks for a file from `offset` on. The status is 200, 206 or 416.
    pub fn file(&self, repository: &str, commit: &str, name: &str, offset: u64) -> Result<Response<Body>, Failure> {
        let response = self.get(&format!("{repository}/resolve/{commit}/{name}"), offset)?;
        let status = response.status().as_u16();
        if REFUSALS.contains(&status) && !self.is_own(&response) {
            // Its signed address may have expired. The next try gets a new one from the hub.
            let host = response.get_uri().host().unwrap_or_default();
            let error = anyhow!("the hub's file server {host} answered HTTP {status}");
            return Err(Failure::Passing(error, asked_pause(&response)));
        }
        accept(response, offset)
    }

    /// The whole of a file that is not in Git LFS.
    pub fn small_file(&self, repository: &str, commit: &str, name: &str) -> Result<Vec<u8>> {
        patiently(|| {
            let body = self.file(repository, commit, name, 0)?.into_body().into_with_config();
            body.limit(LARGEST_SMALL_FILE_BYTES).read_to_vec().map_err(|error| self.unreachable(error))
        })
    }

    /// A page, and the query of the next one. Only the query: a mirror's links may lead back to the hub it copies.
    fn text(&self, route: &str) -> Result<(String, Option<String>)> {
        patiently(|| {
            let mut response = accept(self.get(route, 0)?, 0)?;
            let link =
                header(&response, "link").and_then(|links| links.split(',').find(|link| link.contains("\"next\"")));
            let next = link.and_then(|link| Some(link.split_once('?')?.1.split_once('>')?.0.to_owned()));
            Ok((response.body_mut().read_to_string().map_err(|error| self.unreachable(error))?, next))
        })
    }

    /// A token that has expired gets a 401 even for a public model, so the request is then made without it.
    fn get(&self, route: &str, offset: u64) -> Result<Response<Body>, Failure> {
        let token = self.token.as_deref().filter(|_| !IS_TOKEN_REJECTED.load(Ordering::Relaxed));
        let response = self.send(route, offset, token)?;
        if token.is_none() || response.status() != 401 || !self.is_own(&response) {
            return Ok(response);
        }
        let anonymous = self.send(route, offset, None)?;
        if anonymous.status().is_success() && !IS_TOKEN_REJECTED.swap(true, Ordering::Relaxed) {
            log::warn!(
                "the hub rejects the token (HF_TOKEN, or the one that `hf auth login` saved); going on without it"
            );
        }
        Ok(if anonymous.status() == 401 { response } else { anonymous })
    }

    fn send(&self, route: &str, offset: u64, token: Option<&str>) -> Result<Response<Body>, Failure> {
        let mut request = self.agent.get(format!("{}/{route}", self.endpoint)).header("Accept-Encoding", "identity");
        if let Some(token) = token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        if offset > 0 {
            request = request.header("Range", format!("bytes={offset}-"));
        }
        request.call().map_err(|error| self.unreachable(error))
    }

    /// Whether the hub itself answered, and not a server that it redirected to.
    fn is_own(&self, response: &Response<Body>) -> bool {
        let answering = response.get_uri();
        self.endpoint.parse::<Uri>().is_ok_and(|hub| (hub.host(), hub.port()) == (answering.host(), answering.port()))
    }

    fn unreachable(&self, error: ureq::Error) -> Failure {
        // Without what precedes an `@`, which may be a password.
        let host = self.endpoint.rsplit('@').next().unwrap_or_default();
        let via = self.agent.config().proxy().map(|proxy| format!(" (the proxy is {}:{})", proxy.host(), proxy.port()));
        Failure::Passing(anyhow!("cannot reach {host} or its file servers{}: {error}", via.unwrap_or_default()), None)
    }
}

/// Tries a short request up to five times.
fn patiently<T>(attempt: impl Fn() -> Result<T, Failure>) -> Result<T> {
    let mut retries = Retries::new(4);
    loop {
        match attempt() {
            Ok(answer) => return Ok(answer),
            Err(failure) => retries.wait(failure, |line| log::info!("{line}"))?,
        }
    }
}

/// The response to a request from `offset` on, if its status is one to read on from.
fn accept(response: Response<Body>, offset: u64) -> Result<Response<Body>, Failure> {
    let status = response.status().as_u16();
    let answered = || anyhow!("the hub answered HTTP {status}");
    match status {
        200 => Ok(response),
        206 | 416 if offset > 0 => Ok(response),
        _ if REFUSALS.contains(&status) => {
            let reason = header(&response, "x-error-message").map_or(String::new(), |text| format!(" ({text})"));
            Err(Failure::Final(Refused { status, reason }.into()))
        }
        408 | 429 | 500.. => Err(Failure::Passing(answered(), asked_pause(&response))),
        _ => Err(Failure::Final(answered())),
    }
}

/// The longest wait that `Retry-After` or `RateLimit` asks for.
fn asked_pause(response: &Response<Body>) -> Option<Duration> {
    let retry_after = header(response, "retry-after").and_then(|seconds| seconds.parse().ok());
    let limits = response.headers().get_all("ratelimit").iter().filter_map(|value| value.to_str().ok());
    limits.filter_map(seconds_until_reset).chain(retry_after).max().map(Duration::from_secs)
}

/// Reads a header such as `"api";r=0;t=55, "pages";r=7;t=90`: each quota's remaining requests, and the seconds until it
/// is renewed. Only quotas that are spent count. The seconds are rounded, so the wait is at least one.
fn seconds_until_reset(quotas: &str) -> Option<u64> {
    let seconds_if_spent = |quota: &str| {
        let number = |key: &str| quota.split(';').find_map(|part| part.trim().strip_prefix(key)?.parse::<u64>().ok());
        number("t=").filter(|_| number("r=") == Some(0))
    };
    quotas.split(',').filter_map(seconds_if_spent).max().map(|seconds| seconds.max(1))
}

pub fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_wait_is_that_of_the_slowest_spent_quota(
            quotas in prop::collection::vec((0..3u64, 1..400u64, " ?"), 0..4),
        ) {
            let text = quotas.iter().map(|(left, seconds, gap)| format!("\"api\";{gap}r={left};{gap}t={seconds}"));
            let slowest = quotas.iter().filter(|quota| quota.0 == 0).map(|quota| quota.1).max();
            prop_assert_eq!(seconds_until_reset(&Vec::from_iter(text).join(", ")), slowest);
        }

        #[test]
        fn no_header_asks_for_no_wait(text in "([rt]=-?[0-9]{0,22}|r=0;|[;, \"]|\\PC){0,8}") {
            prop_assert_ne!(seconds_until_reset(&text), Some(0));
        }
    }
}
