//! An engine as the server's model.

mod folder;
mod library;
mod model;
mod prepare;

use crate::device::parse_size;
use crate::engine::{Engine, EngineArgs, Info};
use anyhow::{Context, Result, anyhow};
use hunch_server::{Description, Server};
use library::Library;
use model::Scheduled;
use prepare::Preparer;
use std::path::PathBuf;
use std::time::SystemTime;

#[derive(clap::Args, Clone, Debug, Default)]
pub struct ServiceArgs {
    /// Another name that requests may call the model. Repeat it, or use commas, for several
    #[arg(long, env = "HUNCH_ALIAS", value_name = "NAME", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    alias: Vec<String>,
    /// Keep knowledge documents in this folder, as NAME.txt or NAME.md [default: in memory only]
    #[arg(long, env = "HUNCH_KNOWLEDGE_DIR", value_name = "DIR")]
    knowledge_dir: Option<PathBuf>,
    /// The most memory for encoded knowledge; on a GPU, no more than the model leaves of the budget
    #[arg(long, env = "HUNCH_PACK_MEMORY", value_name = "SIZE", default_value = "2GiB", value_parser = parse_pack_memory)]
    pack_memory: u64,
}

fn parse_pack_memory(text: &str) -> Result<u64, String> {
    if matches!(text, "0" | "0B") { Ok(0) } else { parse_size(text) }
}

/// Starts the engine and answers on this thread, until a drain or a fault.
pub fn run(server: Server, engine: &EngineArgs, args: &ServiceArgs, on_ready: impl FnOnce(&Engine)) -> Result<()> {
    let library = Library::open(args.knowledge_dir.as_deref())?;
    let mut engine = engine.clone();
    engine.device.pack_bytes = args.pack_memory;
    let engine = Engine::start(&engine)?;
    for (name, text) in library.all()? {
        engine
            .pack(&text)
            .map_err(|refusal| anyhow!("the document {name} in --knowledge-dir cannot be used: {refusal}"))?;
    }

    let (info, model) = (engine.info(), Scheduled::new(&engine));
    let description = Description {
        name: info.model.clone(),
        aliases: args.alias.clone(),
        summary: info.caveat().or(engine.description()).unwrap_or("a decision model").into(),
        // No checkpoint records when it was released.
        release_date: humantime::format_rfc3339_seconds(SystemTime::now()).to_string()[..10].into(),
        per_question_context: engine.limits().per_question_context,
        per_request_context: engine.limits().per_request_context,
        max_choice_options: engine.most_options(),
        info: serde_json::to_vec(&Versioned { version: env!("CARGO_PKG_VERSION"), info })?,
        metrics: Box::new(model.metrics()),
    };
    let preparer = Preparer::new(&engine, library, [std::slice::from_ref(&info.model), &args.alias].concat());
    server.serve(description, || on_ready(&engine), |call| preparer.prepare(call), model).context("the server stopped")
}

#[derive(serde::Serialize)]
struct Versioned<'a> {
    version: &'static str,
    #[serde(flatten)]
    info: &'a Info,
}
