//! The time of one pass by its rows, as the server measures it: from token ids to the answer, with no HTTP,
//! tokenizing or queue in it. And the rest of what the client waits for.

use super::client::{Client, median_ms};
use super::filler::Filler;
use super::target::Server;
use crate::eval::session;
use anyhow::{Context, Result};
use serde::Serialize;
use std::time::{Duration, Instant};

const MIN_PASSES: usize = 3;
const MAX_PASSES: usize = 15;
/// Past the fewest passes, a point takes no more once it has used this long.
const BUDGET: Duration = Duration::from_secs(2);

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
}

/// Hands over each point as it is measured.
pub fn run(client: &Client, server: &Server, sizes: Rows, mut on_point: impl FnMut(Point)) -> Result<()> {
    let context = server.per_question_context.unwrap_or(usize::MAX);
    let (within, beyond): (Vec<_>, Vec<_>) = sizes.0.into_iter().partition(|&rows| rows <= context);
    if !beyond.is_empty() {
        eprintln!("warning: the server takes at most {context} tokens, so the sweep leaves out {beyond:?}.");
    }
    if within.is_empty() {
        return Ok(());
    }
    let filler = Filler::measure(client, &server.model_name)?;
    for rows in within {
        let point = measure(client, &server.model_name, &filler, rows);
        on_point(point.with_context(|| format!("the pass of {rows} rows failed"))?);
    }
    Ok(())
}

/// Times passes of `rows`, after one that is not counted.
fn measure(client: &Client, model: &str, filler: &Filler, rows: usize) -> Result<Point> {
    let request = session::request(&filler.item(rows), model);
    let clients = [client, &client.kept_open()];
    let (asked, rows) = (rows, clients[1].time(&request)?.rows);
    if rows != asked {
        eprintln!("warning: this model's prompts cannot be made {asked} tokens long; timing {rows}.");
    }
    let (mut passes, started) = (Vec::new(), Instant::now());
    while passes.len() < MIN_PASSES || (passes.len() < MAX_PASSES && started.elapsed() < BUDGET) {
        passes.push(clients[passes.len() % 2].time(&request)?);
    }
    let outside_ms =
        |client| median_ms(passes.iter().skip(client).step_by(2), |timed| timed.latency_ms - timed.pass_ms);
    Ok(Point {
        rows,
        median_ms: median_ms(&passes, |timed| timed.pass_ms),
        passes_ms: passes.iter().map(|timed| timed.pass_ms).collect(),
        outside_ms: outside_ms(0),
        outside_kept_open_ms: outside_ms(1),
        render_ms: median_ms(&passes, |timed| timed.render_ms),
    })
}
