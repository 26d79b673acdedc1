//! The probes' results as a table.

use super::length::{Ladder, Verdict};
use super::tally::Tally;
use super::{Outcome, Report};
use std::fmt::{self, Display, Formatter};

impl Display for Report {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        line(out, "probe", ["tried", "flips", "mean change"], "")?;
        for (name, outcome, old) in [
            ("options rotated", &self.rotated, "place"),
            ("options reversed", &self.reversed, "place"),
            ("descriptions renamed", &self.renamed, "name"),
        ] {
            if let Some(moved) = ran(out, name, outcome)? {
                let remark = (moved.tally.flips > 0).then(|| format!("{} stayed with the {old}", moved.stayed));
                row(out, name, &moved.tally, remark)?;
            }
        }
        if let Some(tally) = ran(out, "questions alone", &self.alone)? {
            row(out, "questions alone", tally, None)?;
        }
        if let Some(found) = ran(out, "evidence at depth", &self.depth)? {
            let needing = found.control.flips;
            let remark = format!("in {} tokens; a flip here means that the answer needs its evidence", found.tokens);
            row(out, "no evidence (control)", &found.control, Some(remark))?;
            for depth in &found.depths {
                let remark = (needing > 0).then(|| format!("lost {} of the {needing} that need it", depth.lost));
                row(out, &format!("evidence at {}%", depth.percent), &depth.tally, remark)?;
            }
        }
        write!(out, "\n{}", self.length)
    }
}

impl Display for Ladder {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let Some(last) = self.steps.last() else { return Ok(()) };
        let (sent, counted) = (last.expected_tokens, last.input_tokens.unwrap_or(0));
        let status = last.status.map_or("no response".into(), |status| format!("status {status}"));
        let until = match self.longest_answered().and_then(|step| step.input_tokens).filter(|_| self.is_counted) {
            Some(tokens) => format!("input_tokens grew with the state up to {tokens}"),
            None => "no growing input_tokens was seen, so a silent cut cannot be ruled out".into(),
        };
        match self.verdict {
            Verdict::Grows => write!(out, "length: {until}, the longest tried."),
            Verdict::Refuses => write!(out, "length: {until}; about {sent} tokens were refused ({status})."),
            Verdict::Fails => write!(out, "length: {until}; about {sent} tokens got no valid answer ({status})."),
            Verdict::Uncounted => write!(
                out,
                "length: the server answered about {sent} tokens but gives no count of them, so only the evidence at \
                 depth can show a silent cut."
            ),
            Verdict::Truncates => write!(
                out,
                "length: SILENT TRUNCATION. The server answered a prompt of about {sent} tokens, but counted {counted}."
            ),
        }
    }
}

/// Says why a probe did not run, if it did not.
fn ran<'a, T>(out: &mut Formatter, name: &str, outcome: &'a Outcome<T>) -> Result<Option<&'a T>, fmt::Error> {
    match outcome {
        Outcome::Ran(found) => Ok(Some(found)),
        Outcome::Skipped { skipped } => line(out, name, ["-"; 3], skipped).map(|()| None),
    }
}

fn row(out: &mut Formatter, name: &str, tally: &Tally, remark: Option<String>) -> fmt::Result {
    let change = tally.mean_change.map_or("-".into(), |change| format!("{change:.4}"));
    let unanswered = (tally.unanswered > 0).then(|| format!("{} got no answer", tally.unanswered));
    let remarks: Vec<String> = unanswered.into_iter().chain(remark).collect();
    line(out, name, [&tally.tried.to_string(), &tally.flips.to_string(), &change], &remarks.join("; "))
}

fn line(out: &mut Formatter, name: &str, [tried, flips, change]: [&str; 3], remark: &str) -> fmt::Result {
    writeln!(out, "{}", format!("{name:<22}{tried:>7}{flips:>7}{change:>13}  {remark}").trim_end())
}
