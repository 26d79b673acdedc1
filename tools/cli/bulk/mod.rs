//! Answers a file of rows in order, to standard output or to a file that a later run can continue.

mod answerer;
mod answers;
mod flow;
mod ids;
mod lines;
mod migrate;
mod note;
mod out;
mod remote;
mod rewrite;
mod source;
mod table;

pub use answerer::Answerer;
pub use lines::Extras;
pub use remote::Remote;

use answerer::Outcomes;
use anyhow::{Context, Result, bail};
use hunch_eval::input::TableOptions;
use hunch_eval::receipt::Weights;
use hunch_runtime::Precision;
use indicatif::{ProgressBar, ProgressStyle};
use lines::Format;
use out::{Out, Tally};
use source::Source;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::PathBuf;

/// What to read, and what to write where.
pub struct Options {
    /// The rows, unless they come from standard input.
    pub file: Option<PathBuf>,
    pub table: TableOptions,
    /// The file for the answers, unless they go to standard output.
    pub out: Option<PathBuf>,
    pub extras: Extras,
    /// Whether to answer again the rows that have an error line in `out`.
    pub retry_errors: bool,
}

/// The rows that are still to answer, and where their answers go.
pub struct Run {
    source: Source,
    writer: Writer,
}

struct Writer {
    format: Format,
    review_below: Option<f64>,
    out: Option<Out>,
    /// The rows that have a line so far, those of earlier runs included.
    tally: Tally,
    /// The rows that this run has marked for review.
    doubtful_rows: u64,
}

impl Run {
    /// Reads the input through, and finds where an earlier run stopped. It needs no model.
    pub fn open(Options { file, table, out, extras, retry_errors }: Options) -> Result<Run> {
        let mut source = Source::open(file, &table, out.as_deref(), extras.keep_columns)?;
        let review_below = extras.review_below;
        let mut writer =
            Writer { format: Format::Bodies, review_below, out: None, tally: Tally::default(), doubtful_rows: 0 };
        if let Some((path, survey)) = out.zip(source.survey.clone()) {
            writer.format = Format::of(&path, &survey, source.kept_names(), review_below.is_some())?;
            let mut out = Out::open(&path, survey, extras, retry_errors)?;
            out.skip_answered(&writer.format, &mut source, &mut writer.tally)?;
            writer.out = Some(out);
        }
        Ok(Run { source, writer })
    }

    /// The precision of the answers that the output already has, which the rest must have too.
    pub fn earlier_precision(&self) -> Option<Precision> {
        self.writer.out.as_ref()?.earlier.as_ref()?.precision()
    }

    /// Writes a line for every row. It fails at the end if any row was refused.
    pub fn answer(self, answerer: &Answerer) -> Result<()> {
        let Run { mut source, mut writer } = self;
        if let Some(out) = &mut writer.out {
            out.begin(answerer, &writer.format, &mut source, &mut writer.tally)?;
        }

        let name = source.name.clone();
        let rows_before = writer.tally.rows;
        let is_watched = writer.out.is_some() || !(io::stdout().is_terminal() || source.is_typed);
        let bar = progress(is_watched, rows_before, source.survey.as_ref().map(|survey| survey.rows));
        let mut outcomes = answerer.start(source, bar.clone());
        let written = writer.write_all(&mut *outcomes, answerer.weights(), &name, &bar);
        bar.finish_and_clear();
        // A run that stops keeps the lines that it has.
        let closed = writer.out.as_mut().map_or(Ok(()), Out::close);
        written.and(closed)?;

        let Tally { rows, refused, first_refusal } = writer.tally;
        let added = rows - rows_before;
        if let cached_tokens @ 1.. = outcomes.cached_tokens() {
            eprintln!("reused: {cached_tokens} tokens of knowledge and states");
        }
        if let Some(out) = &writer.out {
            let passes = outcomes.passes().map(|passes| format!(" in {passes} passes")).unwrap_or_default();
            eprintln!("{} has all {rows} rows; this run added {added}{passes}", out.name);
        }
        if let Some(least) = writer.review_below {
            eprintln!("{} of this run's {added} rows have an answer below {least}", writer.doubtful_rows);
        }
        match first_refusal {
            Some(first) => bail!("{} of {rows} requests got no answer, the first at {first}", refused.len()),
            None => Ok(()),
        }
    }
}

impl Writer {
    /// `name` is the source's.
    fn write_all(
        &mut self,
        outcomes: &mut dyn Outcomes,
        weights: Weights,
        name: &str,
        bar: &ProgressBar,
    ) -> Result<()> {
        while let Some((place, outcome)) = outcomes.next()? {
            let line = match &outcome {
                Ok(answers) => {
                    let doubtful = self.review_below.map(|least| answers.below(least));
                    self.doubtful_rows += u64::from(doubtful.as_ref().is_some_and(|names| !names.is_empty()));
                    self.format.answered(&place, answers, doubtful.as_deref(), weights)
                }
                Err(fault) if fault.status >= 500 => bail!("{name}, line {}: {fault}", place.line),
                Err(refusal) => {
                    bar.suspend(|| eprintln!("{name}, line {}: {refusal}", place.line));
                    self.format.refused(&place, refusal)
                }
            };
            self.tally.count(&place, outcome.err().map(|refusal| format!(": {refusal}")));
            match &mut self.out {
                Some(out) => out.write(&self.format, place.number, line.as_bytes())?,
                None => match io::stdout().write_all(line.as_bytes()) {
                    // The reader has all that it wants.
                    Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
                    written => written.context("cannot write to standard output")?,
                },
            }
            bar.inc(1);
        }
        Ok(())
    }
}

/// A bar that is drawn only if standard error is a terminal.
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
