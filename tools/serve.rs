//! `hunch serve`: an engine behind the HTTP server.

use crate::engine::{Engine, EngineArgs, Info};
use anyhow::{Context, Result, anyhow};
use hunch_core::refusal::Refusal;
use hunch_core::request::Request;
use hunch_server::{Description, Server};
use std::io::{ErrorKind, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::SystemTime;

pub const DEFAULT_PORT: u16 = 8015;
pub const DEFAULT_QUEUE: u16 = 256;

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on. The server has no authentication: think before leaving loopback
    #[arg(long, env = "HUNCH_HOST", default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on; 0 takes a free one
    #[arg(long, env = "HUNCH_PORT", default_value_t = DEFAULT_PORT)]
    port: u16,
    /// The most requests that may be waiting or running; one more gets a 529
    #[arg(long, env = "HUNCH_MAX_QUEUE", value_name = "REQUESTS", default_value_t = DEFAULT_QUEUE, value_parser = clap::value_parser!(u16).range(1..))]
    max_queue: u16,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn run(args: Args) -> Result<()> {
    let server = bind(resolve(&args.host, args.port)?, args.max_queue.into())?;
    let address = server.address();
    announce(&format!("listening on http://{address}"));
    if !address.ip().is_loopback() {
        eprintln!("warning: there is no authentication, so anyone who can reach {address} can use the model.");
    }
    serve(server, &args.engine, |engine| {
        let Info { model, device, .. } = engine.info();
        announce(&format!("ready: {model} on {} ({}), at http://{address}", device.card, device.precision.name()));
    })
}

/// A server outlives whoever reads its first lines, so a closed pipe is no error.
fn announce(line: &str) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

fn resolve(host: &str, port: u16) -> Result<SocketAddr> {
    let bare = host.trim_start_matches('[').trim_end_matches(']');
    let failed = || format!("--host {host} is neither an address nor the name of one");
    // For a name with both kinds, such as localhost, the IPv4 address is the one that every client tries.
    (bare, port).to_socket_addrs().with_context(failed)?.min_by_key(SocketAddr::is_ipv6).with_context(failed)
}

pub fn bind(address: SocketAddr, max_queue: usize) -> Result<Server> {
    Server::bind(address, max_queue).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => anyhow!("{address} is in use.\nStop what listens there, or choose another --port."),
        ErrorKind::AddrNotAvailable => anyhow!("{} is not an address of this machine. Check --host.", address.ip()),
        _ => anyhow!(error).context(format!("cannot listen on {address}")),
    })
}

/// Starts the engine and answers on this thread. It returns only with an error.
pub fn serve(server: Server, args: &EngineArgs, on_ready: impl FnOnce(&Engine)) -> Result<()> {
    let engine = Engine::start(args)?;
    let info = engine.info();
    let description = Description {
        name: info.model.clone(),
        summary: info.caveat().or(engine.description()).unwrap_or("a decision model").into(),
        // No checkpoint records when it was released.
        release_date: humantime::format_rfc3339_seconds(SystemTime::now()).to_string()[..10].into(),
        per_question_context: engine.limits().per_question_context,
        per_request_context: engine.limits().per_request_context,
        info: serde_json::to_vec(&Versioned { version: env!("CARGO_PKG_VERSION"), info })?,
    };
    let prepare = |body: &[u8]| {
        let request = Request::parse(body, &info.model)?;
        let prompt = engine.prepare(&request).inspect_err(log_fault)?;
        Ok((request, prompt))
    };
    let answer = |(request, prompt)| engine.answer(&request, &prompt).inspect_err(log_fault);
    Err(server.serve(description, || on_ready(&engine), prepare, answer)).context("the server stopped")
}

#[derive(serde::Serialize)]
struct Versioned<'a> {
    version: &'static str,
    #[serde(flatten)]
    info: &'a Info,
}

/// A refusal is its client's business and may quote the request. A fault is the operator's.
fn log_fault(refusal: &Refusal) {
    if refusal.status >= 500 {
        eprintln!("error: a request failed: {refusal}");
    }
}
