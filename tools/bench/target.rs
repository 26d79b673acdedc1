//! The server under test: the one named, else the one that is running, else one of our own on a free port.

use super::client::Client;
use super::kernels::{self, Measured};
use crate::device::Device;
use crate::engine::{Engine, EngineArgs};
use crate::serve;
use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::parser::ValueSource;
use clap::{ArgMatches, Command, FromArgMatches};
use serde::Deserialize;
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The hunch server to measure [default: the one running at --port if no engine flag is given, else a new one]
    #[arg(long, env = "HUNCH_URL")]
    url: Option<String>,
    /// Where on this machine to look for a running server
    #[arg(long, env = "HUNCH_PORT", default_value_t = serve::DEFAULT_PORT)]
    port: u16,
    #[command(flatten)]
    kernels: kernels::Args,
    #[command(flatten)]
    settings: Settings,
}

impl Args {
    pub fn cache_root(&self) -> Option<PathBuf> {
        self.settings.engine.model.cache.root()
    }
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

/// What the server says of itself.
#[derive(Deserialize)]
pub struct Server {
    pub model: String,
    pub card: String,
    pub precision: String,
    pub demo: bool,
    pub synthetic: bool,
    #[serde(skip)]
    pub per_question_context: usize,
    /// All of `/v1/info`.
    #[serde(skip)]
    pub info: Value,
}

pub struct Target {
    pub client: Client,
    pub server: Server,
    /// `None` unless the server is this process.
    pub own: Option<Measured>,
}

impl Target {
    pub fn reach(args: Args, is_synthetic: bool, is_tiny: bool, sweep: &[usize]) -> Result<Target> {
        let Settings { mut engine, given } = args.settings;
        if let Some(url) = args.url {
            if !given.is_empty() {
                eprintln!("warning: the server at --url keeps its own settings, whatever {} say.", given.join(", "));
            }
            return Target::at(Client::new(&url)?);
        }
        if !is_synthetic && args.kernels.flag().is_none() && given.is_empty() {
            let running = Client::new(&format!("http://127.0.0.1:{}", args.port))?;
            if running.get("/health").is_ok() {
                eprintln!("using the server that is running at {}", running.url);
                return Target::at(running);
            }
        }
        let place = engine.device.device;
        args.kernels.check(place)?;
        // Deleted as soon as the model is loaded. What is mapped stays readable.
        let scratch = (is_synthetic && engine.model.model.is_none()).then(tempfile::tempdir).transpose();
        let scratch = scratch.context("cannot make a folder for the random weights. Check TMPDIR")?;
        if let Some(scratch) = &scratch {
            ensure!(
                is_tiny || Device::choose(&engine.device, None)?.gpu().is_some(),
                "without a GPU the full-size model would take days over these prompts.\nAdd --tiny, or give --model a \
                 folder from `hunch synth`."
            );
            engine.model.model = Some(synthesize(scratch.path(), is_tiny)?);
        }
        let sweep = sweep.to_vec();
        let (client, measured) = start(engine, move |engine| args.kernels.measure(engine, place, &sweep))?;
        Ok(Target { own: Some(measured), ..Target::at(client)? })
    }

    fn at(client: Client) -> Result<Target> {
        let mut info = client.get("/v1/info")?;
        if info.body["detail"]["error_type"] == "loading" {
            eprintln!("waiting for it to load its model");
        }
        while info.body["detail"]["error_type"] == "loading" {
            std::thread::sleep(Duration::from_millis(250));
            info = client.get("/v1/info")?;
        }
        let foreign = || {
            let url = &client.url;
            anyhow!(
                "what answers at {url} is not hunch.\nGive another --url, or --model to start a server for the run."
            )
        };
        let server = Server::deserialize(&info.body).map_err(|_| foreign())?;
        let context = client.get("/v1/limits")?.body["per_question_context"].as_u64().ok_or_else(foreign)?;
        let server = Server { per_question_context: context as usize, info: info.body, ..server };
        Ok(Target { client, server, own: None })
    }
}

fn synthesize(scratch: &Path, is_tiny: bool) -> Result<PathBuf> {
    const LIKE: &str = "d3-ultra-nvfp4";
    // A folder is served under its own name.
    let dir = scratch.join(format!("{}-{LIKE}", if is_tiny { "tiny" } else { "random" }));
    eprintln!("writing random weights to {}", dir.display());
    let mut synth = std::process::Command::new(std::env::current_exe()?);
    synth.args(["synth", "--like", LIKE]).args(is_tiny.then_some("--tiny")).arg("--out").arg(&dir);
    let status = synth.stdout(std::io::stderr()).status().context("cannot run `hunch synth`")?;
    ensure!(status.success(), "`hunch synth` failed ({status}). TMPDIR chooses where it writes.");
    Ok(dir)
}

/// The server is a thread of this process, so nothing is left running however the benchmark ends.
/// `measure` has the engine to itself before any request does.
fn start(
    args: EngineArgs,
    measure: impl FnOnce(&Engine) -> Result<Measured> + Send + 'static,
) -> Result<(Client, Measured)> {
    let server = serve::bind(([127, 0, 0, 1], 0).into(), hunch_server::Options::DEFAULT)?;
    let client = Client::new(&format!("http://{}", server.address()))?;
    eprintln!("starting a server at {}", client.url);
    let (on_ready, ready) = std::sync::mpsc::channel();
    let serving = std::thread::spawn(move || {
        crate::service::run(server, &args, &Default::default(), move |engine| drop(on_ready.send(measure(engine))))
    });
    let Ok(measured) = ready.recv() else {
        serving.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        bail!("the server stopped");
    };
    Ok((client, measured?))
}
