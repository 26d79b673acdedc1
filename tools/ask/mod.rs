//! `hunch ask`: rows to answers, in order, with no server.

mod flow;
mod lines;
mod out;
mod source;

use crate::engine::{Engine, EngineArgs};
use crate::input::TableArgs;
use anyhow::{Context, Result, bail};
use flow::Flow;
use indicatif::{ProgressBar, ProgressStyle};
use lines::Format;
use out::{Out, Tally};
use source::Source;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::Arc;

#[derive(clap::Args)]
pub struct Args {
    /// A request, JSON Lines of them, an array of them, or with --questions CSV [default: standard input]
    #[arg(env = "HUNCH_FILE")]
    file: Option<PathBuf>,
    /// Write the answers here, as CSV if it ends in .csv. The same command goes on from where a run stopped
    #[arg(long, env = "HUNCH_ANSWERS", value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten, next_help_heading = "Reading rows")]
    table: TableArgs,
}

pub fn run(args: Args) -> Result<()> {
    // All that can be refused without the model comes before it, since it can take minutes to arrive.
    let mut source = Source::open(args.file, &args.table, args.out.as_deref())?;
    let (name, mut tally) = (source.name.clone(), Tally::default());
    let (format, mut out) = match args.out.as_deref().zip(source.survey.clone()) {
        Some((path, survey)) => {
            let format = Format::of(path, &survey)?;
            let mut out = Out::open(path, survey)?;
            tally = out.skip_answered(&format, &mut source)?;
            (format, Some(out))
        }
        None => (Format::Bodies, None),
    };
    let engine = Arc::new(Engine::start(&args.engine)?);
    if let Some(out) = &mut out {
        out.begin(&engine, &format)?;
    }

    let is_watched = out.is_some() || !(io::stdout().is_terminal() || source.is_typed);
    let bar = progress(is_watched, tally.rows, source.survey.as_ref().map(|survey| survey.rows));
    let (mut flow, rows_before) = (Flow::start(engine, source), tally.rows);
    while let Some((place, answer)) = flow.next()? {
        match &answer {
            Err(fault) if fault.status >= 500 => bail!("{name}, line {}: {fault}", place.line),
            Err(refusal) => bar.suspend(|| eprintln!("{name}, line {}: {refusal}", place.line)),
            Ok(_) => {}
        }
        tally.count(place.line, answer.as_ref().err().map(|refusal| format!(": {refusal}")));
        let line = format.line(&place, answer)?;
        match &mut out {
            Some(out) => out.append(&line)?,
            None => match io::stdout().write_all(&line) {
                // The reader has all that it wants.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
                written => written.context("cannot write the answer")?,
            },
        }
        bar.inc(1);
    }
    bar.finish_and_clear();
    let Tally { rows, refused, first_refusal } = tally;
    if let Some(out) = &mut out {
        out.sync()?;
        eprintln!(
            "{} has all {rows} rows; this run added {} in {} passes",
            out.name,
            rows - rows_before,
            flow.passes()
        );
    }
    first_refusal.map_or(Ok(()), |first| bail!("{refused} of {rows} requests got no answer, the first at {first}"))
}

/// It is drawn only if standard error is a terminal.
fn progress(is_watched: bool, done_rows: u64, rows: Option<u64>) -> ProgressBar {
    let (bar, template) = match rows {
        _ if !is_watched => return ProgressBar::hidden(),
        Some(rows) => (ProgressBar::new(rows), "{wide_bar} {human_pos} of {human_len} rows, {eta} left"),
        None => (ProgressBar::no_length(), "{human_pos} rows in {elapsed}"),
    };
    let style = ProgressStyle::with_template(template).expect("the template is constant");
    let bar = bar.with_style(style).with_position(done_rows);
    // The tick records the rows of earlier runs, which would otherwise count as the first moment's speed.
    bar.tick();
    bar.reset_eta();
    bar
}
