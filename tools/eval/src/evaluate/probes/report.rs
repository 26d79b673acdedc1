//! The probes' results as a table.

use super::depth::Depths;
use super::known::Probe;
use super::length::{Growth, Ladder};
use super::options::Moved;
use super::tally::Tally;
use crate::table::Column::{Numbers, Words};
use crate::table::{Table, decimals};
use serde::Serialize;
use std::fmt::{self, Display, Formatter};

/// What all the probes found.
#[derive(Serialize)]
pub struct Probes {
    pub(super) rotated: Probe<Moved>,
    pub(super) reversed: Probe<Moved>,
    pub(super) renamed: Probe<Moved>,
    pub(super) alone: Probe<Tally>,
    pub(super) depth: Probe<Depths>,
    pub(super) length: Ladder,
}

impl Display for Probes {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let mut rows = Vec::new();
        for (name, probe, old) in [
            ("options rotated", &self.rotated, "place"),
            ("options reversed", &self.reversed, "place"),
            ("descriptions renamed", &self.renamed, "name"),
        ] {
            if let Some(moved) = ran(&mut rows, name, probe) {
                let remark = (moved.tally.flips > 0).then(|| format!("{} stayed with the {old}", moved.stayed));
                rows.push(row(name, &moved.tally, remark));
            }
        }
        if let Some(tally) = ran(&mut rows, "questions alone", &self.alone) {
            rows.push(row("questions alone", tally, None));
        }
        if let Some(found) = ran(&mut rows, "evidence at depth", &self.depth) {
            let needing = found.control.flips;
            let remark = format!("in {} tokens; a flip here means that the answer needs its evidence", found.tokens);
            rows.push(row("no evidence (control)", &found.control, Some(remark)));
            for depth in &found.depths {
                let remark = (needing > 0).then(|| format!("lost {} of the {needing} that need it", depth.lost));
                rows.push(row(&format!("evidence at {}%", depth.percent), &depth.tally, remark));
            }
        }
        let columns = [Words("probe"), Numbers("tried"), Numbers("flips"), Numbers("mean change"), Words("")];
        write!(out, "{}\n{}", Table::new(columns, rows), self.length)
    }
}

impl Display for Ladder {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let Some(last) = self.steps.last() else { return Ok(()) };
        let sent = last.expected_tokens;
        let counted = last.input_tokens.unwrap_or(0);
        let status = last.status.map_or("no response".into(), |status| format!("status {status}"));
        let until = match self.longest_answered().and_then(|step| step.input_tokens).filter(|_| self.is_counted) {
            Some(tokens) => format!("input_tokens grew with the state up to {tokens}"),
            None => "no growing input_tokens was seen, so a silent cut cannot be ruled out".into(),
        };
        match self.verdict {
            Growth::Grows => write!(out, "length: {until}, the longest tried."),
            Growth::Refuses => write!(out, "length: {until}; about {sent} tokens were refused ({status})."),
            Growth::Fails => write!(out, "length: {until}; about {sent} tokens got no valid answer ({status})."),
            Growth::Uncounted => write!(
                out,
                "length: the server answered about {sent} tokens but gives no count of them, so only the evidence at \
                 depth can show a silent cut."
            ),
            Growth::Truncates => write!(
                out,
                "length: SILENT TRUNCATION. The server answered a prompt of about {sent} tokens, but counted {counted}."
            ),
        }
    }
}

/// What a probe found. If it did not run, this adds a row that says why.
fn ran<'a, T>(rows: &mut Vec<Vec<String>>, name: &str, probe: &'a Probe<T>) -> Option<&'a T> {
    match probe {
        Probe::Ran(found) => Some(found),
        Probe::Skipped { skipped } => {
            rows.push([name, "-", "-", "-", skipped].map(String::from).into());
            None
        }
    }
}

fn row(name: &str, tally: &Tally, remark: Option<String>) -> Vec<String> {
    let unanswered = (tally.unanswered > 0).then(|| format!("{} got no answer", tally.unanswered));
    let remarks: Vec<String> = unanswered.into_iter().chain(remark).collect();
    let change = decimals(tally.mean_change, 4);
    vec![name.into(), tally.tried.to_string(), tally.flips.to_string(), change, remarks.join("; ")]
}
