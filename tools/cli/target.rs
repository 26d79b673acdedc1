//! The server under test: the one named, else the one that is running, else one of our own on a free port.

use crate::flags::{DEFAULT_PORT, EngineArgs};
use crate::service::{self, Service, ServiceArgs};
use anyhow::{Result, bail};
use clap::parser::ValueSource;
use clap::{ArgMatches, Command, FromArgMatches};
use hunch_eval::client::{Client, Target};
use hunch_runtime::Engine;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Server under test")]
pub struct Args {
    /// The server: its base URL, or the whole route [default: the one running at --port if no engine flag is given, else a new one]
    #[arg(long, env = "HUNCH_URL", hide_env_values = true)]
    url: Option<String>,
    /// Where on this machine to look for a running server. Its key is by default the first of HUNCH_API_KEY
    #[arg(long, env = "HUNCH_PORT", default_value_t = DEFAULT_PORT)]
    port: u16,
    /// Split a request of more questions than this into several
    #[arg(long, env = "HUNCH_MAX_QUESTIONS", value_name = "N")]
    max_questions: Option<NonZeroUsize>,
    #[command(flatten)]
    client: ClientArgs,
    #[command(flatten)]
    settings: Settings,
}

/// How a server is spoken to.
#[derive(clap::Args)]
pub struct ClientArgs {
    /// The server's bearer key
    #[arg(long, env = "HUNCH_CLIENT_KEY", value_name = "KEY", hide_env_values = true)]
    api_key: Option<String>,
    /// The `model` of each request [default: a hunch server's own name, else jev-latest]
    #[arg(long, env = "HUNCH_MODEL_NAME", value_name = "NAME")]
    pub model_name: Option<String>,
    /// How long to wait for each response
    #[arg(long, env = "HUNCH_TIMEOUT_SECONDS", value_name = "SECONDS", default_value = "120")]
    timeout_seconds: NonZeroU32,
}

impl ClientArgs {
    fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.get().into())
    }

    /// `other_key` is sent if the user gave none.
    fn client(&self, url: &str, other_key: Option<&str>) -> Result<Client> {
        let key = self.api_key.as_deref().or(other_key).map(str::trim).filter(|key| !key.is_empty());
        Client::new(url, key, self.timeout())
    }

    fn at(&self, client: Client) -> Result<Target> {
        Target::at(client, self.model_name.as_deref())
    }

    /// The server that the user has named. `serve`'s own keys never reach it, since it may be someone else's.
    pub fn reach(&self, url: &str, Settings { given, .. }: &Settings) -> Result<Target> {
        if !given.is_empty() {
            eprintln!("warning: the server at --url keeps its own settings, whatever {} say.", given.join(", "));
            if given.iter().any(|flag| flag == "--model") && self.model_name.is_none() {
                eprintln!("To choose the `model` of the requests, give --model-name.");
            }
        }
        self.at(self.client(url, None)?)
    }
}

/// The engine's flags, and which of them the user set: a server that is already running would not obey those.
pub struct Settings {
    pub engine: EngineArgs,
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
        let is_set = |id: &str| match matches.value_source(id) {
            None | Some(ValueSource::DefaultValue) => false,
            // A variable that is meant for the running server, and changes no answer, asks for no other.
            Some(ValueSource::EnvVariable) => !["pack_memory", "reuse"].contains(&id),
            Some(_) => true,
        };
        let given = flags.get_arguments().filter(|flag| is_set(flag.get_id().as_str())).filter_map(clap::Arg::get_long);
        // The cache holds the items too, so naming it asks for no other engine.
        let given = given.filter(|&name| name != "cache-dir").map(|name| format!("--{name}")).collect();
        Ok(Settings { engine: EngineArgs::from_arg_matches(matches)?, given })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Settings::from_arg_matches(matches).map(|settings| *self = settings)
    }
}

impl Args {
    pub fn cache_root(&self) -> Option<PathBuf> {
        self.settings.engine.model.cache.root()
    }

    pub fn engine(&self) -> &EngineArgs {
        &self.settings.engine
    }

    pub fn max_questions(&self) -> Option<usize> {
        self.max_questions.map(usize::from)
    }

    /// The server at `--url`, or else one that is running here. `None` if one must be started.
    pub fn find(&self, takes_running: bool) -> Result<Option<Target>> {
        if let Some(url) = &self.url {
            return self.client.reach(url, &self.settings).map(Some);
        }
        if !takes_running || !self.settings.given.is_empty() {
            return Ok(None);
        }
        let own_keys = std::env::var("HUNCH_API_KEY").unwrap_or_default();
        let own_key = own_keys.split(',').find(|key| !key.trim().is_empty());
        let running = self.client.client(&format!("http://127.0.0.1:{}", self.port), own_key)?;
        if running.get("/health").is_err() {
            return Ok(None);
        }
        eprintln!("using the server that is running at {}", running.url());
        // Rows go to a foreign server only if the user has named it.
        self.client.at(running).and_then(Target::require_hunch).map(Some)
    }

    /// Serves an engine from a thread of this process, so that nothing is left running however the run ends.
    pub fn serve(&self, engine: Engine) -> Result<Target> {
        let server = service::bind(([127, 0, 0, 1], 0).into(), hunch_server::Options::DEFAULT)?;
        let client = Client::new(&format!("http://{}", server.address()), None, self.client.timeout())?;
        eprintln!("starting a server at {}", client.url());
        let (on_ready, ready) = std::sync::mpsc::channel();
        let serving = std::thread::spawn(move || {
            Service::open(ServiceArgs::default(), None)?
                .run(server, &engine, move || on_ready.send(()).unwrap_or_default())
        });
        if ready.recv().is_err() {
            serving.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            bail!("the server stopped");
        }
        self.client.at(client)?.require_hunch()
    }
}
