//! Paired statistics on an incumbent's receipt and each candidate's, and thresholds that a candidate must keep.
//!
//! In the code and in JSON the incumbent is A and a candidate B. What people read names them by their models.

mod checks;
mod comparison;
mod conditions;
mod drift;
mod figures;
mod html;
mod names;
mod pairs;
mod plots;
mod probes;
mod questions;
mod report;
mod shapes;
mod tables;
mod thresholds;

pub use checks::Verdict;
pub use html::write_page;
pub use report::Report;
pub use thresholds::{Rule, Scope, Threshold, Thresholds};

use crate::check::{self, Finding};
use crate::receipt::{self, Stored};
use crate::table;
use anyhow::{Context, Result, bail};
use comparison::{Comparison, Run};
use pairs::Pairing;
use std::path::{Path, PathBuf};

/// The incumbent's receipt, and then each candidate's.
pub struct Receipts(Vec<(PathBuf, Stored)>);

impl Receipts {
    pub fn read(incumbent: &Path, candidates: &[PathBuf]) -> Result<Self> {
        let paths = std::iter::once(incumbent).chain(candidates.iter().map(PathBuf::as_path));
        paths.map(|path| Ok((path.into(), receipt::read(path)?))).collect::<Result<_>>().map(Receipts)
    }

    /// Fails if the rows are not the same questions, or if a receipt is damaged. `seed` is the bootstrap's.
    pub fn compare(&self, thresholds: &Thresholds, seed: u64) -> Result<Report<'_>> {
        let (a_path, a) = &self.0[0];
        let mut pairings = Vec::new();
        for (b_path, b) in &self.0[1..] {
            let failed = || format!("cannot compare {} (A) with {} (B)", a_path.display(), b_path.display());
            pairings.push(Pairing::new([a, b]).with_context(failed)?);
        }
        for (path, stored) in &self.0 {
            verify(path, stored)?;
        }
        let names = names::of(&self.0);
        let run = |at: usize| Run { name: names[at].clone(), path: &self.0[at].0, stored: &self.0[at].1 };
        let compare = |(at, pairing)| Comparison::new([run(0), run(at)], pairing, thresholds, seed);
        Ok(Report { comparisons: (1..).zip(pairings).map(compare).collect::<Result<_>>()? })
    }
}

/// Refuses a receipt that `bench --check` would.
fn verify(path: &Path, receipt: &Stored) -> Result<()> {
    for finding in check::findings(receipt) {
        if let Finding::Mismatch(fault) = finding {
            let name = path.display();
            let fault = table::visible(&fault);
            bail!("{name} is damaged or was edited: {fault}.\n`hunch bench --check` lists every fault.");
        }
    }
    Ok(())
}
