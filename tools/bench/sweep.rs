//! The time of one pass by its rows, as the server measures it: from token ids to the answer, with no HTTP,
//! tokenizing or queue in it.

use super::client::Client;
use super::filler::Filler;
use super::metrics::quantile;
use super::target::Server;
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use std::time::{Duration, Instant};

const MIN_PASSES: usize = 3;
const MAX_PASSES: usize = 15;
/// Past the fewest passes, a point takes no more once it has used this long.
const BUDGET: Duration = Duration::from_secs(2);

/// The sizes to time.
#[derive(Clone, Debug)]
pub struct Rows(Vec<usize>);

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
}

/// Hands over each point as it is measured.
pub fn run(client: &Client, server: &Server, sizes: Rows, mut on_point: impl FnMut(Point)) -> Result<()> {
    let context = server.per_question_context;
    let (within, beyond): (Vec<_>, Vec<_>) = sizes.0.into_iter().partition(|&rows| rows <= context);
    if !beyond.is_empty() {
        eprintln!("warning: the server takes at most {context} tokens, so the sweep leaves out {beyond:?}.");
    }
    if within.is_empty() {
        return Ok(());
    }
    let filler = Filler::measure(client, &server.model)?;
    for rows in within {
        let point = measure(client, &server.model, &filler, rows);
        on_point(point.with_context(|| format!("the pass of {rows} rows failed"))?);
    }
    Ok(())
}

/// Times passes of `rows`, after one that is not counted.
fn measure(client: &Client, model: &str, filler: &Filler, rows: usize) -> Result<Point> {
    let request = filler.item(String::new(), rows).request(model);
    let pass = || {
        let reply = client.ask(&request).0?;
        ensure!(reply.status == 200, "{}", reply.complaint());
        reply.input_tokens().zip(reply.pass_ms).context("the server does not time its passes")
    };
    let (asked, (rows, _)) = (rows, pass()?);
    if rows != asked {
        eprintln!("warning: this model's prompts cannot be made {asked} tokens long; timing {rows}.");
    }
    let (mut passes_ms, started) = (Vec::new(), Instant::now());
    while passes_ms.len() < MIN_PASSES || (passes_ms.len() < MAX_PASSES && started.elapsed() < BUDGET) {
        passes_ms.push(pass()?.1);
    }
    Ok(Point { rows, median_ms: quantile(&passes_ms, 0.5).context("no pass was timed")?, passes_ms })
}
