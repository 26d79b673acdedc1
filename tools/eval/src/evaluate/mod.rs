//! Scores a server on labelled rows, and writes a receipt.

mod journal;
pub mod probes;
mod question_tables;
mod repeats;
mod report;

use crate::bench::{Shapes, shapes};
use crate::client::{Answered, Caller, Rules, Target};
use crate::input::labelled::Case;
use crate::receipt::{self, Destination, Receipt};
use crate::{OptionNames, Print, Workload, items};
use anyhow::{Result, ensure};
use journal::Journal;
use probes::Probes;
use repeats::Repeats;
use serde::Serialize;
use serde_json::Value;

/// What an evaluation sends, and where its receipt goes.
pub struct Options {
    pub destination: Destination,
    /// How many of the items to send, from the first. With none given, all are sent.
    pub limit: Option<usize>,
    /// The most questions in one request. An item with more is split.
    pub max_questions: Option<usize>,
    /// The most items in flight at once.
    pub concurrency: usize,
    pub option_names: OptionNames,
    /// The shapes of request to time before the items.
    pub shapes: Shapes,
    /// The server's process, if it is on this machine and known. It may be this one.
    pub server_process: Option<u32>,
    /// How many items to send a second time, to see whether the answers have the same bits.
    pub repeats: usize,
    pub probes: Option<probes::Options>,
    /// The commit that the receipt names.
    pub commit: Option<String>,
}

/// The fields that only an evaluation's receipt has.
#[derive(Default, Serialize)]
struct Findings {
    by_question: Value,
    /// The count of items whose answers an earlier, unfinished run had got.
    #[serde(skip_serializing_if = "Option::is_none")]
    resumed: Option<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    shapes: Vec<shapes::Shape>,
    repeats: Option<Repeats>,
    #[serde(skip_serializing_if = "Option::is_none")]
    probes: Option<Probes>,
}

/// A run that fails midway still leaves its receipt, and the same run goes on from where one stopped.
pub fn run(Target { client, mut server }: Target, workload: &Workload, options: &Options, print: Print) -> Result<()> {
    let caller = Caller::new(client, &server, options.max_questions, Rules::Patient);
    let cases = workload.first(options.limit);
    print(&workload.heading(&server));

    let mut findings = Findings::default();
    // Before all else, so that they meet a cold server.
    if !options.shapes.is_empty() {
        findings.shapes = shapes::run(&options.shapes, &caller, &server, options.server_process);
        print(&format!("\n{}", shapes::table(&findings.shapes).trim_end()));
    }

    let mut journal = Journal::open(&options.destination, &caller, &server, cases, options.concurrency)?;
    let kept = match &mut journal {
        Some(journal) => journal.recall(&caller, &server, cases)?,
        None => vec![None; cases.len()],
    };
    findings.resumed = Some(kept.iter().flatten().count()).filter(|&items| items > 0);
    if let Some(items) = findings.resumed {
        log::info!("going on from an earlier run, which answered {items} of the {} items", cases.len());
    }
    let mut keep = |at, answered: &Answered| journal.as_mut().map_or(Ok(()), |journal| journal.keep(at, answered));
    let (answered, outcome) = items::send_rest(&caller, cases, kept, options.concurrency, &mut keep);

    server.learn_name(answered.iter().find_map(|answered| answered.model.as_deref()));
    let rows = items::rows(cases, &answered, options.option_names);
    let commit = options.commit.clone();
    let mut receipt = Receipt::new(receipt::EVAL, &server, commit, workload.describe(), rows, findings)?;
    receipt.max_questions = options.max_questions;
    receipt.set_concurrency(options.concurrency);
    let questions = receipt::by_question(receipt.rows());
    print(&report::results(&receipt, &questions));
    receipt.own.by_question = serde_json::to_value(questions)?;

    let outcome = outcome.and_then(|()| receipt.own.gather(&caller, cases, &answered, options, print));
    let outcome = outcome.and_then(|()| shapes::check(&receipt.own.shapes));
    let path = options.destination.publish(&receipt, &server, outcome.is_ok())?;
    print(&format!("\nreceipt: {}", path.display()));
    let closed = journal.map_or(Ok(()), |journal| journal.close(outcome.is_ok()));
    outcome.and(closed)
}

impl Findings {
    /// Asks some of the cases again: as they were, and then changed.
    fn gather(
        &mut self,
        caller: &Caller,
        cases: &[Case],
        answered: &[Answered],
        options: &Options,
        print: Print,
    ) -> Result<()> {
        let has_answer = answered.iter().any(|answered| answered.answers.iter().any(Option::is_some));
        ensure!(has_answer || cases.is_empty(), "no question got an answer. The warnings above have the causes.");
        self.repeats = repeats::run(caller, cases, answered, options.repeats)?;
        if let Some(repeats) = &self.repeats {
            print(&repeats.to_string());
        }
        if let Some(limits) = options.probes {
            let probes = probes::run(limits, caller, cases, answered)?;
            print(&format!("\n{probes}"));
            self.probes = Some(probes);
        }
        Ok(())
    }
}
