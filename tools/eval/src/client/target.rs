//! The server under test, which may be hunch or any other.

use super::http::Client;
use crate::receipt::Server;
use anyhow::{Result, bail};
use serde::Deserialize;
use serde_json::json;
use std::time::Duration;

/// What both of TypeSafe's SDKs send unless told otherwise.
const FOREIGN_MODEL: &str = "jev-latest";

/// A server that has been reached.
pub struct Target {
    pub client: Client,
    pub server: Server,
}

impl Target {
    /// Asks the server what it is, waiting while it loads its model. `model_name` is what requests are to call that.
    pub fn at(client: Client, model_name: Option<&str>) -> Result<Target> {
        // A foreign server owes no answer to these, but it must be there.
        let get = |path| client.get(path).map(|reply| reply.body).unwrap_or_default();
        let mut info = match client.get("/v1/info") {
            Err(error) if is_nobody_there(&error) => return Err(error),
            reply => reply.map(|reply| reply.body).unwrap_or_default(),
        };
        if info["detail"]["error_type"] == "loading" {
            log::info!("waiting for it to load its model");
        }
        while info["detail"]["error_type"] == "loading" {
            std::thread::sleep(Duration::from_millis(250));
            info = get("/v1/info");
        }
        let mut server = match Server::deserialize(&info) {
            Ok(server) => Server { is_hunch: true, info, ..server },
            Err(_) => {
                let model = model_name.unwrap_or(FOREIGN_MODEL);
                let info = json!({"url": client.url(), "model": model, "model_name": model});
                Server { model: model.into(), info, ..Server::default() }
            }
        };
        server.model_name = model_name.unwrap_or(&server.model).into();
        server.per_question_context = get("/v1/limits")["per_question_context"].as_u64().map(|tokens| tokens as usize);
        Ok(Target { client, server })
    }

    pub fn require_hunch(self) -> Result<Target> {
        if self.server.is_hunch {
            return Ok(self);
        }
        let url = self.client.url();
        if matches!(self.client.get("/v1/info")?.status, 401 | 403) {
            bail!("the server at {url} wants a key, or another one. Check --api-key.");
        }
        bail!(
            "what answers at {url} is not hunch.\nGive another --url, or --model to start a server for the run. `hunch eval --url` takes any server."
        )
    }
}

fn is_nobody_there(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(ureq::Error::Io(error)) => error.kind() == std::io::ErrorKind::ConnectionRefused,
        other => matches!(other, Some(ureq::Error::HostNotFound | ureq::Error::ConnectionFailed)),
    }
}
