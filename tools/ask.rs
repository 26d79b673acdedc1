//! `hunch ask`: requests to answers, with no server. Each request gets one line, the body that the server would send.

use crate::engine::{Engine, EngineArgs};
use crate::input::records::{Record, Records};
use anyhow::{Context, Result, bail};
use hunch_core::json::{ParseError, Value};
use hunch_core::refusal::Refusal;
use hunch_core::request::Request;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, IsTerminal, Write};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// A request, JSON Lines of them or an array of them [default: standard input]
    #[arg(env = "HUNCH_FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn run(args: Args) -> Result<()> {
    let (name, input) = open(args.file)?;
    let cannot_read = || format!("cannot read {name}");
    let mut records = Records::new(input);
    // Before the model, which can take minutes to arrive.
    let first = records.next().with_context(|| format!("{name} holds no request"))?.with_context(cannot_read)?;
    if let Err(error) = &first.value {
        bail!("{name} does not begin with a request in JSON: {error}");
    }
    let engine = Engine::start(&args.engine)?;

    let (mut requests, mut refused, mut first_refusal) = (0, 0, None);
    for record in std::iter::once(Ok(first)).chain(records) {
        let Record { line, value } = record.with_context(cannot_read)?;
        requests += 1;
        let mut body = match answer(&engine, value) {
            Ok(body) => body,
            Err(fault) if fault.status >= 500 => bail!("{name}, line {line}: {fault}"),
            Err(refusal) => {
                eprintln!("{name}, line {line}: {refusal}");
                refused += 1;
                first_refusal.get_or_insert_with(|| format!("line {line}: {refusal}"));
                refusal.body()
            }
        };
        body.push(b'\n');
        match io::stdout().write_all(&body) {
            // The reader has all that it wants.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
            written => written.context("cannot write the answer")?,
        }
    }
    first_refusal.map_or(Ok(()), |first| bail!("{refused} of {requests} requests got no answer, the first at {first}"))
}

fn open(file: Option<PathBuf>) -> Result<(String, Box<dyn BufRead>)> {
    let Some(path) = file.filter(|path| path.as_os_str() != "-") else {
        if io::stdin().is_terminal() {
            eprintln!("reading requests from the terminal; end with Ctrl-D");
        }
        return Ok(("standard input".into(), Box::new(io::stdin().lock())));
    };
    let file = File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
    Ok((path.display().to_string(), Box::new(BufReader::new(file))))
}

fn answer(engine: &Engine, body: Result<Value, ParseError>) -> Result<Vec<u8>, Refusal> {
    let request = Request::from_value(body?, &engine.info().model)?;
    engine.answer(&request, &engine.prepare(&request)?)
}
