//! `hunch serve`: an engine behind the HTTP server.

use crate::flags::{DEFAULT_PORT, EngineArgs};
use crate::service::{Service, ServiceArgs, bind, process};
use crate::start;
use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use hunch_runtime::internal::Info;
use hunch_server::{Access, Keys, Options};
use std::io::Write;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on. Beyond loopback, set a key
    #[arg(long, env = "HUNCH_HOST", default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on; 0 takes a free one
    #[arg(long, env = "HUNCH_PORT", default_value_t = DEFAULT_PORT)]
    port: u16,
    /// A bearer key that clients must send. Repeat it, or use commas, for several
    #[arg(long, env = "HUNCH_API_KEY", value_name = "KEY", value_delimiter = ',', hide_env_values = true)]
    api_key: Vec<String>,
    /// A file of bearer keys, one a line, which unlike a flag stays out of the process list
    #[arg(long, env = "HUNCH_API_KEY_FILE", value_name = "FILE")]
    api_key_file: Option<PathBuf>,
    /// A name that clients may call a keyless server on loopback, beside localhost, or * for any. Repeat it, or use commas
    #[arg(long, env = "HUNCH_ALLOW_HOST", value_name = "NAME", value_delimiter = ',')]
    allow_host: Vec<String>,
    /// A site whose pages may call the server, such as http://localhost:5173, or * for any. Repeat it, or use commas
    #[arg(long, env = "HUNCH_ALLOW_ORIGIN", value_name = "ORIGIN", value_delimiter = ',')]
    allow_origin: Vec<String>,
    /// The most requests that may be waiting or running; one more gets a 529
    #[arg(long, env = "HUNCH_MAX_QUEUE", value_name = "REQUESTS", default_value_t = Options::DEFAULT.max_queue as u16, value_parser = clap::value_parser!(u16).range(1..))]
    max_queue: u16,
    /// The most open connections; one more gets a 529
    #[arg(long, env = "HUNCH_MAX_CONNECTIONS", value_name = "CONNECTIONS", default_value_t = Options::DEFAULT.max_connections as u16, value_parser = clap::value_parser!(u16).range(1..))]
    max_connections: u16,
    /// The status of a request that is over a token limit. 422 suits harnesses that stop after three 400s
    #[arg(long, env = "HUNCH_OVER_LIMIT_STATUS", value_name = "STATUS", default_value = "400", value_parser = PossibleValuesParser::new(["400", "422"]).try_map(|status| status.parse::<u16>()))]
    over_limit_status: u16,
    /// How long requests in flight have to finish after SIGTERM, SIGINT or SIGHUP
    #[arg(long, env = "HUNCH_DRAIN_SECONDS", value_name = "SECONDS", default_value_t = 25)]
    drain_seconds: u32,
    /// Whether every request gets a line on standard error. Faults always do
    #[arg(long, env = "HUNCH_LOG", value_name = "WHAT", default_value = "requests", value_parser = ["requests", "off"])]
    log: String,
    #[command(flatten)]
    service: ServiceArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn run(args: Args) -> Result<()> {
    let keys = keys(&args)?;
    let options = Options {
        max_queue: args.max_queue.into(),
        max_connections: process::make_room_for(args.max_connections.into()),
        keys: keys.clone(),
        access: access(&args)?,
        over_limit_status: args.over_limit_status,
        logs_requests: args.log == "requests",
    };
    let server = bind(resolve(&args.host, args.port)?, options)?;
    let address = server.address();
    let watch = process::Watch::start(server.stopper(), Duration::from_secs(args.drain_seconds.into()))?;
    announce(&format!("listening on http://{address}"));
    if let Some(warning) = exposure(address, &keys) {
        eprintln!("warning: {warning}");
    }
    let serve = || {
        // Whatever can fail quickly comes before the model.
        let service = Service::open(args.service, NonZeroU16::new(args.port))?;
        let engine = start::engine(&args.engine.model, args.engine.options())?;
        service.run(server, &engine, || {
            let Info { model, device, .. } = engine.info();
            watch.note_ready();
            announce(&format!("ready: {model} on {} ({}), at http://{address}", device.card, device.precision.name()));
        })
    };
    let outcome = serve();
    watch.note_outcome(outcome.is_ok());
    outcome
}

fn exposure(address: SocketAddr, keys: &Keys) -> Option<String> {
    let is_exposed = keys.is_empty() && !address.ip().to_canonical().is_loopback();
    is_exposed.then(|| format!("there is no key, so anyone who can reach {address} can use the model. Set --api-key."))
}

fn access(args: &Args) -> Result<Access> {
    let mut access = Access::OWN;
    for host in &args.allow_host {
        access.allow_host(host).map_err(|error| anyhow!("--allow-host {host:?}: {error}"))?;
    }
    for origin in &args.allow_origin {
        access.allow_origin(origin).map_err(|error| anyhow!("--allow-origin {origin:?}: {error}"))?;
    }
    // The name that it listens under is its own. One that is no name fails to resolve, with a better message.
    let _ = access.allow_host(&args.host);
    Ok(access)
}

/// A key that is set but unusable is an error: the server must never be open by accident.
fn keys(args: &Args) -> Result<Keys> {
    let mut keys = Keys::NONE;
    for key in &args.api_key {
        keys.add(key.trim()).map_err(|error| anyhow!("--api-key (HUNCH_API_KEY): {error}"))?;
    }
    if let Some(path) = &args.api_key_file {
        let name = format!("--api-key-file {}", path.display());
        let text = hunch_checkpoint::text::read(path).with_context(|| format!("cannot read {name}"))?;
        let lines = (1..).zip(text.lines().map(str::trim));
        let lines: Vec<_> = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).collect();
        ensure!(!lines.is_empty(), "{name} holds no key");
        for (number, key) in lines {
            keys.add(key).map_err(|error| anyhow!("{name}, line {number}: {error}"))?;
        }
    }
    Ok(keys)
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

#[test]
fn only_an_address_beyond_loopback_with_no_key_gets_a_warning() {
    let mut keys = Keys::NONE;
    keys.add("key").unwrap();
    for (host, is_beyond) in [
        ("0.0.0.0", true),
        ("[::]", true),
        ("192.0.2.1", true),
        ("127.0.0.2", false),
        ("[::1]", false),
        ("[::ffff:127.0.0.1]", false),
    ] {
        let address = format!("{host}:1").parse().unwrap();
        assert_eq!((exposure(address, &Keys::NONE).is_some(), exposure(address, &keys)), (is_beyond, None), "{host}");
    }
}
