//! The time of one pass by its rows, as the server measures it: from token ids to the answer, with no HTTP,
//! tokenizing or queue in it. And the rest of what the client waits for.

use super::filler::Filler;
use super::gauge::SmClock;
use super::timing::{Repetition, median_ms};
use crate::client::{Client, request};
use crate::receipt::Server;
use anyhow::{Context, Result};
use serde::Serialize;
use std::time::Duration;

/// The sizes with published times, and among them some that fill no tile evenly.
pub const DEFAULT_ROWS: [usize; 8] = [96, 112, 288, 290, 400, 656, 1056, 4128];
const PASSES: Repetition = Repetition { min: 3, max: 15, budget: Duration::from_secs(2) };

/// The sizes to time.
#[derive(Clone, Debug)]
pub struct Rows(pub Vec<usize>);

impl std::str::FromStr for Rows {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Rows, Self::Err> {
        if text == "none" {
            return Ok(Rows(Vec::new()));
        }
        let rows = text.split(',').map(|rows| rows.trim().parse().ok().filter(|&rows| rows > 0));
        rows.collect::<Option<_>>().map(Rows).ok_or("expected counts of rows, such as 288,4128, or none")
    }
}

#[derive(Debug, Serialize)]
pub struct Point {
    pub rows: usize,
    pub median_ms: f64,
    pub passes_ms: Vec<f64>,
    /// The client's time less the pass's, on a new connection and on one that is kept open.
    pub outside_ms: f64,
    pub outside_kept_open_ms: f64,
    /// The part of that in which the server read the JSON, wrote the prompt and tokenized it.
    pub render_ms: f64,
    /// The median of the SM clock while the passes ran, if they ran on this process's GPU and it could be sampled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sm_clock_mhz: Option<u64>,
}

/// Hands over each point as it is measured.
pub fn run(
    client: &Client,
    server: &Server,
    sizes: &[usize],
    is_on_own_gpu: bool,
    mut on_point: impl FnMut(Point),
) -> Result<()> {
    let context = server.per_question_context.unwrap_or(usize::MAX);
    let (within, beyond): (Vec<usize>, Vec<usize>) = sizes.iter().partition(|&&rows| rows <= context);
    if !beyond.is_empty() {
        log::warn!("the server takes at most {context} tokens, so the sweep leaves out {beyond:?}.");
    }
    if within.is_empty() {
        return Ok(());
    }
    let filler = Filler::measure(client, &server.model_name)?;
    let clock = SmClock::new(is_on_own_gpu);
    for rows in within {
        let point = measure(client, &server.model_name, &filler, &clock, rows);
        on_point(point.with_context(|| format!("the pass of {rows} rows failed"))?);
    }
    Ok(())
}

/// Times passes of `asked_rows`, after one that is not counted.
fn measure(client: &Client, model: &str, filler: &Filler, clock: &SmClock, asked_rows: usize) -> Result<Point> {
    let request = request(&filler.item(asked_rows), model);
    let clients = [client, &client.kept_open()];
    let rows = clients[1].time(&request)?.rows;
    if rows != asked_rows {
        log::warn!("this model's prompts cannot be made {asked_rows} tokens long; timing {rows}.");
    }
    let ((passes, outcome), sm_clock_mhz) = clock.during(|| PASSES.run(|turn| clients[turn % 2].time(&request)));
    outcome?;
    let outside_ms =
        |client| median_ms(passes.iter().skip(client).step_by(2), |timed| timed.latency_ms - timed.pass_ms);
    Ok(Point {
        rows,
        median_ms: median_ms(&passes, |timed| timed.pass_ms),
        passes_ms: passes.iter().map(|timed| timed.pass_ms).collect(),
        outside_ms: outside_ms(0),
        outside_kept_open_ms: outside_ms(1),
        render_ms: median_ms(&passes, |timed| timed.render_ms),
        sm_clock_mhz,
    })
}
