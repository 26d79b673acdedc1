//! The server under test: the one named, else the one that is running, else one of our own on a free port.

use super::client::Client;
use crate::engine::{Engine, EngineArgs};
use crate::serve;
use anyhow::{Result, bail};
use clap::parser::ValueSource;
use clap::{ArgMatches, Command, FromArgMatches};
use serde::Deserialize;
use serde_json::{Value, json};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

/// What both of TypeSafe's SDKs send unless told otherwise.
const FOREIGN_MODEL: &str = "jev-latest";

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The server: its base URL, or the whole route [default: the one running at --port if no engine flag is given, else a new one]
    #[arg(long, env = "HUNCH_URL", hide_env_values = true)]
    url: Option<String>,
    /// Where on this machine to look for a running server
    #[arg(long, env = "HUNCH_PORT", default_value_t = serve::DEFAULT_PORT)]
    port: u16,
    /// The server's bearer key [default: for the server running at --port, the first of HUNCH_API_KEY]
    #[arg(long, env = "HUNCH_CLIENT_KEY", value_name = "KEY", hide_env_values = true)]
    api_key: Option<String>,
    /// The `model` of each request [default: a hunch server's own name, else jev-latest]
    #[arg(long, env = "HUNCH_MODEL_NAME", value_name = "NAME")]
    model_name: Option<String>,
    /// Split a request of more questions than this into several
    #[arg(long, env = "HUNCH_MAX_QUESTIONS", value_name = "N")]
    max_questions: Option<NonZeroUsize>,
    /// How long to wait for each response
    #[arg(long, env = "HUNCH_TIMEOUT_SECONDS", value_name = "SECONDS", default_value = "120")]
    timeout_seconds: NonZeroU32,
    #[command(flatten)]
    settings: Settings,
}

/// The engine's flags, and which of them the user set: a server that is already running would not obey those.
struct Settings {
    engine: EngineArgs,
    given: Vec<String>,
}

impl clap::Args for Settings {
    fn augment_args(command: Command) -> Command {
        EngineArgs::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        EngineArgs::augment_args_for_update(command)
    }
}

impl FromArgMatches for Settings {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let flags = <EngineArgs as clap::Args>::augment_args(Command::new("engine"));
        let is_set = |id: &str| matches.value_source(id).is_some_and(|source| source != ValueSource::DefaultValue);
        let given = flags.get_arguments().filter(|flag| is_set(flag.get_id().as_str())).filter_map(clap::Arg::get_long);
        // The cache holds the items too, so naming it asks for no other engine.
        let given = given.filter(|&name| name != "cache-dir").map(|name| format!("--{name}")).collect();
        Ok(Settings { engine: EngineArgs::from_arg_matches(matches)?, given })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Settings::from_arg_matches(matches).map(|settings| *self = settings)
    }
}

/// What the server says of itself. Of a foreign one only `model` is known.
#[derive(Default, Deserialize)]
pub struct Server {
    pub model: String,
    pub card: String,
    pub precision: String,
    pub demo: bool,
    pub synthetic: bool,
    #[serde(skip)]
    pub is_hunch: bool,
    /// What requests call the model.
    #[serde(skip)]
    pub model_name: String,
    #[serde(skip)]
    pub per_question_context: Option<usize>,
    /// All of `/v1/info`, or a foreign server's URL and the model's names.
    #[serde(skip)]
    pub info: Value,
}

impl Server {
    /// A foreign server tells its model's real name only in its answers.
    pub fn learn_name(&mut self, name: Option<&str>) {
        if let Some(name) = name.filter(|_| !self.is_hunch) {
            (self.model, self.info["model"]) = (name.into(), name.into());
        }
    }
}

pub struct Target {
    pub client: Client,
    pub server: Server,
}

impl Args {
    pub fn cache_root(&self) -> Option<PathBuf> {
        self.settings.engine.model.cache.root()
    }

    pub fn engine(&self) -> EngineArgs {
        self.settings.engine.clone()
    }

    pub fn max_questions(&self) -> Option<usize> {
        self.max_questions.map(usize::from)
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.get().into())
    }

    /// The server at `--url`, or else one that is running here. `None` if one must be started.
    pub fn find(&self, takes_running: bool) -> Result<Option<Target>> {
        let given = &self.settings.given;
        // `serve`'s own keys must not reach a server that is someone else's.
        let own_keys = std::env::var("HUNCH_API_KEY").ok().filter(|_| self.url.is_none());
        let own_key = own_keys.as_deref().and_then(|keys| keys.split(',').find(|key| !key.trim().is_empty()));
        let key = self.api_key.as_deref().or(own_key).map(str::trim).filter(|key| !key.is_empty());
        if let Some(url) = &self.url {
            if !given.is_empty() {
                eprintln!("warning: the server at --url keeps its own settings, whatever {} say.", given.join(", "));
                if given.iter().any(|flag| flag == "--model") && self.model_name.is_none() {
                    eprintln!("To choose the `model` of the requests, give --model-name.");
                }
            }
            return self.at(Client::new(url, key, self.timeout())?).map(Some);
        }
        if !takes_running || !given.is_empty() {
            return Ok(None);
        }
        let running = Client::new(&format!("http://127.0.0.1:{}", self.port), key, self.timeout())?;
        if running.get("/health").is_err() {
            return Ok(None);
        }
        eprintln!("using the server that is running at {}", running.url());
        // Rows go to a foreign server only if the user has named it.
        self.at(running).and_then(Target::require_hunch).map(Some)
    }

    /// The server is a thread of this process, so nothing is left running however the run ends.
    /// `measure` has the engine to itself before any request does.
    pub fn start<T: Send + 'static>(
        &self,
        engine: EngineArgs,
        measure: impl FnOnce(&Engine) -> Result<T> + Send + 'static,
    ) -> Result<(Target, T)> {
        let server = serve::bind(([127, 0, 0, 1], 0).into(), hunch_server::Options::DEFAULT)?;
        let client = Client::new(&format!("http://{}", server.address()), None, self.timeout())?;
        eprintln!("starting a server at {}", client.url());
        let (on_ready, ready) = std::sync::mpsc::channel();
        let serving = std::thread::spawn(move || {
            crate::service::run(server, &engine, &Default::default(), move |engine| {
                drop(on_ready.send(measure(engine)))
            })
        });
        let Ok(measured) = ready.recv() else {
            serving.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            bail!("the server stopped");
        };
        let measured = measured?;
        Ok((self.at(client)?.require_hunch()?, measured))
    }

    fn at(&self, client: Client) -> Result<Target> {
        // A foreign server owes no answer to these, but it must be there.
        let get = |path| client.get(path).map(|reply| reply.body).unwrap_or_default();
        let mut info = match client.get("/v1/info") {
            Err(error) if is_nobody_there(&error) => return Err(error),
            reply => reply.map(|reply| reply.body).unwrap_or_default(),
        };
        if info["detail"]["error_type"] == "loading" {
            eprintln!("waiting for it to load its model");
        }
        while info["detail"]["error_type"] == "loading" {
            std::thread::sleep(Duration::from_millis(250));
            info = get("/v1/info");
        }
        let mut server = match Server::deserialize(&info) {
            Ok(server) => Server { is_hunch: true, info, ..server },
            Err(_) => {
                let model = self.model_name.as_deref().unwrap_or(FOREIGN_MODEL);
                let info = json!({"url": client.url(), "model": model, "model_name": model});
                Server { model: model.into(), info, ..Server::default() }
            }
        };
        server.model_name = self.model_name.clone().unwrap_or_else(|| server.model.clone());
        server.per_question_context = get("/v1/limits")["per_question_context"].as_u64().map(|tokens| tokens as usize);
        Ok(Target { client, server })
    }
}

fn is_nobody_there(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(ureq::Error::Io(error)) => error.kind() == std::io::ErrorKind::ConnectionRefused,
        other => matches!(other, Some(ureq::Error::HostNotFound | ureq::Error::ConnectionFailed)),
    }
}

impl Target {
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
