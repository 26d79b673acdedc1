//! The join of the server and an engine's session, with the documents that requests may name.

mod folder;
mod library;
mod model;
mod prepare;
pub mod process;

use anyhow::{Context, Result, anyhow};
use hunch_runtime::Engine;
use hunch_runtime::internal::Info;
use hunch_server::{Description, Options, Server};
use library::Library;
use model::Served;
use prepare::Preparer;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

/// A GPU's steps take milliseconds, and a second or two where it is waited for at the end of a pass.
const GPU_STEP_LIMIT: Duration = Duration::from_secs(30);
/// A CPU's step of a large model can take many seconds, and more while its weights are read from disk.
const CPU_STEP_LIMIT: Duration = Duration::from_secs(300);
const GPU_MAX_WAIT: Duration = Duration::from_secs(60);
const CPU_MAX_WAIT: Duration = Duration::from_secs(600);

#[derive(clap::Args, Clone, Debug, Default)]
pub struct ServiceArgs {
    /// Another name that requests may call the model. Repeat it, or use commas, for several
    #[arg(long, env = "HUNCH_ALIAS", value_name = "NAME", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    alias: Vec<String>,
    /// Keep knowledge documents in this folder, as NAME.txt or NAME.md, or with none in memory alone
    /// [default: ~/.local/state/hunch/knowledge/PORT; none for port 0]
    #[arg(long, env = "HUNCH_KNOWLEDGE_DIR", value_name = "DIR")]
    knowledge_dir: Option<PathBuf>,
    /// A step of a pass that takes this long is taken for hung, and ends the server [default: 30 on a GPU, 300 on a CPU]
    #[arg(long = "max-step-seconds", env = "HUNCH_MAX_STEP_SECONDS", value_name = "SECONDS", value_parser = parse_seconds)]
    step_limit: Option<Duration>,
    /// A request gets a 529 if the work ahead of it would take longer than this, or than its key's clients have been
    /// seen to wait [default: 60 on a GPU, 600 on a CPU]
    #[arg(long = "max-wait-seconds", env = "HUNCH_MAX_WAIT_SECONDS", value_name = "SECONDS", value_parser = parse_seconds)]
    max_wait: Option<Duration>,
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().filter(|seconds| (0.001..=1e9).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number from 0.001 to 1e9")
}

/// What a server offers beside its model: the model's other names, and the documents.
pub struct Service {
    args: ServiceArgs,
    library: Library,
}

impl Service {
    /// Opens the documents, which needs no model. They are kept by default only with a `lasting_port`, which is one
    /// that the server will have again.
    pub fn open(args: ServiceArgs, lasting_port: Option<NonZeroU16>) -> Result<Self> {
        Ok(Self { library: Library::open(args.knowledge_dir.as_deref(), lasting_port)?, args })
    }

    /// Answers on this thread, until a drain or a fault.
    pub fn run(self, server: Server, engine: &Engine, on_ready: impl FnOnce()) -> Result<()> {
        let Self { args, library } = self;
        let info = engine.info();
        let prompter = engine.prompter();
        library.check(|text| prompter.pack(text, 0).map(drop))?;

        let model = Served::new(engine);
        let limits = prompter.limits();
        let is_on_gpu = info.device.memory.is_some();
        let description = Description {
            name: info.model.clone(),
            aliases: args.alias.clone(),
            summary: info.caveat().or(info.description).unwrap_or("a decision model").into(),
            // No checkpoint records when it was released.
            release_date: humantime::format_rfc3339_seconds(SystemTime::now()).to_string()[..10].into(),
            per_question_context: limits.per_question_context,
            per_request_context: limits.per_request_context,
            max_request_rows: limits.max_request_rows(),
            max_choice_options: prompter.most_options(),
            max_images: info.images.max_images,
            step_limit: args.step_limit.unwrap_or(if is_on_gpu { GPU_STEP_LIMIT } else { CPU_STEP_LIMIT }),
            max_wait: args.max_wait.unwrap_or(if is_on_gpu { GPU_MAX_WAIT } else { CPU_MAX_WAIT }),
            info: serde_json::to_vec(&Versioned { version: env!("CARGO_PKG_VERSION"), info })?,
            metrics: Box::new(model.metrics()),
        };
        let names = [std::slice::from_ref(&info.model), &args.alias].concat();
        let preparer = Preparer::new(prompter, library, names);
        let served = server.serve(description, on_ready, |received| preparer.prepare(received), model);
        served.context("the server stopped")
    }
}

/// Binds a server's port, with the remedy if that fails.
pub fn bind(address: SocketAddr, options: Options) -> Result<Server> {
    Server::bind(address, options).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => anyhow!("{address} is in use.\nStop what listens there, or choose another --port."),
        ErrorKind::AddrNotAvailable => anyhow!("{} is not an address of this machine. Check --host.", address.ip()),
        _ => anyhow!(error).context(format!("cannot listen on {address}")),
    })
}

/// The body of `/v1/info`.
#[derive(serde::Serialize)]
struct Versioned<'a> {
    version: &'static str,
    #[serde(flatten)]
    info: &'a Info,
}
