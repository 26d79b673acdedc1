//! The answers that an unfinished run has got, from which the same command goes on.
//!
//! The file has a line for each item that was answered in full, and none of the items' text. Its name holds a hash of
//! all that shapes those answers, so a run with other items or settings neither reads nor replaces it.

use crate::client::{Answered, Caller, NoAnswer};
use crate::input::labelled::Case;
use crate::receipt::{Answer, Destination, Server};
use anyhow::{Context, Result, bail};
use hunch_checkpoint::sha256::Hasher;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;

const FORMAT: &str = "hunch-eval-resume 1";
const NAME_DIGITS: usize = 16;
/// How many of the kept items are asked again, to see that the server still answers as it did.
const TRIALS: usize = 3;
/// A foreign server's probabilities may move by this much with its batches. hunch's keep their bits.
const FOREIGN_NOISE: f64 = 0.01;

#[derive(Serialize, Deserialize)]
struct Entry {
    /// The item's place in the run, from 0.
    item: usize,
    answers: Vec<Answer>,
    input_tokens: Option<usize>,
    latency_ms: f64,
    pass_ms: Option<f64>,
    model: Option<String>,
}

impl Entry {
    fn fits(&self, case: &Case) -> bool {
        let options = self.answers.iter().map(|answer| answer.probabilities.len());
        options.eq(case.questions.iter().map(|asked| asked.labels.len()))
            && self.answers.iter().all(|answer| answer.predicted < answer.probabilities.len())
    }

    fn answered(self) -> Answered {
        let Entry { answers, input_tokens, latency_ms, pass_ms, model, .. } = self;
        let refusals = vec![None; answers.len()];
        let answers = answers.into_iter().map(Some).collect();
        Answered { answers, refusals, input_tokens, status: Some(200), latency_ms, pass_ms, model, stop: None }
    }
}

pub struct Journal {
    path: PathBuf,
    file: File,
}

fn name(caller: &Caller, server: &Server, cases: &[Case], concurrency: usize) -> String {
    // A resumed run's latencies stand beside the earlier ones, so what shapes those counts too.
    let machine = ["card", "kernels", "version", "url"].map(|field| &server.info[field]);
    let run = json!([FORMAT, server.settings(), machine, caller.model, caller.max_questions(), concurrency]);
    let mut hasher = Hasher::default();
    hasher.update(run.to_string().as_bytes());
    for case in cases {
        let labels: Vec<_> = case.questions.iter().map(|asked| &asked.labels).collect();
        hasher.update(format!("\n{} {}", case.body, json!(labels)).as_bytes());
    }
    hasher.finish()[..NAME_DIGITS].into()
}

impl Journal {
    /// Opens or begins the journal of this run. `None` if the very same run is under way, and has it.
    pub fn open(
        destination: &Destination,
        caller: &Caller,
        server: &Server,
        cases: &[Case],
        concurrency: usize,
    ) -> Result<Option<Journal>> {
        let path = destination.journal(&name(caller, server, cases, concurrency));
        let file = File::options().read(true).append(true).create(true).open(&path);
        let file = file.with_context(|| format!("cannot open {}", path.display()))?;
        Ok(file.try_lock().is_ok().then_some(Journal { path, file }))
    }

    /// What is kept of each case. Nothing is, if the server now answers otherwise: its model may have been swapped.
    pub fn recall(&mut self, caller: &Caller, server: &Server, cases: &[Case]) -> Result<Vec<Option<Answered>>> {
        let mut kept = vec![None; cases.len()];
        let mut whole_bytes = 0;
        let mut lines = BufReader::new(&self.file);
        let mut line = Vec::new();
        while lines.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            let entry = serde_json::from_slice::<Entry>(&line).ok();
            let fits = |entry: &Entry| cases.get(entry.item).is_some_and(|case| entry.fits(case));
            let Some(entry) = entry.filter(fits) else { break };
            let item = entry.item;
            kept[item] = Some(entry.answered());
            whole_bytes += line.len() as u64;
            line.clear();
        }
        if !is_unchanged(caller, server, cases, &kept)? {
            log::warn!("the server no longer gives the answers in {}, so the run starts again", self.path.display());
            kept.fill(None);
            whole_bytes = 0;
        }
        self.file.set_len(whole_bytes).with_context(|| format!("cannot write {}", self.path.display()))?;
        Ok(kept)
    }

    /// An item with a refusal is not kept, and so is asked again.
    pub fn keep(&mut self, item: usize, answered: &Answered) -> Result<()> {
        let Some(answers) = answered.answers.iter().cloned().collect() else { return Ok(()) };
        let &Answered { input_tokens, latency_ms, pass_ms, .. } = answered;
        let entry = Entry { item, answers, input_tokens, latency_ms, pass_ms, model: answered.model.clone() };
        let line = serde_json::to_string(&entry)? + "\n";
        self.file.write_all(line.as_bytes()).with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Removes the file, unless a later run has a use for it.
    pub fn close(self, has_finished: bool) -> Result<()> {
        if has_finished || self.file.metadata()?.len() == 0 {
            return std::fs::remove_file(&self.path).with_context(|| format!("cannot remove {}", self.path.display()));
        }
        log::info!("the same command goes on from the answers in {}", self.path.display());
        Ok(())
    }
}

fn is_unchanged(caller: &Caller, server: &Server, cases: &[Case], kept: &[Option<Answered>]) -> Result<bool> {
    let noise = if server.is_hunch { 0.0 } else { FOREIGN_NOISE };
    let probabilities = |answered: &Answered| -> Vec<f64> {
        answered.answers.iter().flatten().flat_map(|answer| answer.probabilities.clone()).collect()
    };
    let kept: Vec<_> = cases.iter().zip(kept).filter_map(|(case, kept)| Some((case, kept.as_ref()?))).collect();
    for &(case, before) in kept.iter().step_by(kept.len().div_ceil(TRIALS).max(1)) {
        let now = caller.ask(case).context("the run cannot go on")?;
        // A server that is down has not changed its mind, and must not cost the answers that are kept.
        let is_failure = |refusal: &&NoAnswer| refusal.status.is_none_or(|status| status >= 500);
        if let Some(refusal) = now.refusals.iter().flatten().find(is_failure) {
            bail!("the run cannot go on: item {:?} failed: {}", case.id, refusal.detail);
        }
        let [was, is] = [before, &now].map(probabilities);
        let is_close = was.len() == is.len() && was.iter().zip(&is).all(|(was, is)| (was - is).abs() <= noise);
        if !is_close || now.model != before.model {
            return Ok(false);
        }
    }
    Ok(true)
}
