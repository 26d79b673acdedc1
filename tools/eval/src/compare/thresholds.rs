//! The limits that a candidate must keep, and the rows on which each holds.

use super::checks::{self, Check, Verdict};
use super::comparison::Comparison;
use super::figures::Figures;
use anyhow::{Context, Result, ensure};

/// What is limited, and the limit. Each is the flag of the same name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// How far below 0 the 95% interval of B's accuracy less A's may reach.
    MaxDrop(f64),
    /// How far below A's accuracy B's may be, as measured.
    MaxLoss(f64),
    /// The most rows that may be right in A and wrong in B.
    MaxFlips(usize),
    /// The most rows whose answer may differ.
    MaxChanged(usize),
    MaxBrierRise(f64),
    /// How far the recall of any label of any question may fall.
    MaxRecallDrop(f64),
    /// How many times A's p95 B's may be.
    MaxP95Ratio(f64),
    /// How many times A's warm time B's may be, in any shape.
    MaxShapeRatio(f64),
    /// The most bytes that B's peak may be, in any shape.
    MaxMemory(u64),
    /// How far the share of answers that any probe flips may rise.
    MaxProbeRise(f64),
}

impl Rule {
    pub fn name(self) -> &'static str {
        match self {
            Rule::MaxDrop(_) => "max-drop",
            Rule::MaxLoss(_) => "max-loss",
            Rule::MaxFlips(_) => "max-flips",
            Rule::MaxChanged(_) => "max-changed",
            Rule::MaxBrierRise(_) => "max-brier-rise",
            Rule::MaxRecallDrop(_) => "max-recall-drop",
            Rule::MaxP95Ratio(_) => "max-p95-ratio",
            Rule::MaxShapeRatio(_) => "max-shape-ratio",
            Rule::MaxMemory(_) => "max-memory",
            Rule::MaxProbeRise(_) => "max-probe-rise",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    /// The pool; and for `MaxDrop` and `MaxFlips`, each labelled set that has no limit of its own.
    Unnamed,
    Pool,
    Set(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Threshold {
    pub rule: Rule,
    pub scope: Scope,
}

#[derive(Debug, Default)]
pub struct Thresholds {
    pub list: Vec<Threshold>,
    /// Whether to judge the rows that both runs have, though others are missing.
    pub allow_incomplete: bool,
}

impl Thresholds {
    /// `has_gaps` says that rows are missing from a run.
    pub(super) fn judge<'a>(&self, comparison: &Comparison<'a>, has_gaps: bool) -> Result<Vec<Check<'a>>> {
        let mut found = Vec::new();
        if has_gaps && !self.allow_incomplete && !self.list.is_empty() {
            let detail = "rows are missing, as the notes say; --allow-incomplete judges the rest".into();
            found.push(Check::new("complete", None, (Verdict::Fail, detail)));
        }
        for threshold in &self.list {
            let name = threshold.rule.name();
            for figures in self.scopes(threshold, comparison)? {
                let finding = checks::judge(threshold.rule, figures, comparison).with_context(|| {
                    format!(
                        "thresholds such as --{name} need labels, and {} has none (a run on random weights keeps none).\n\
                         --max-changed needs none, and the changed predictions and KL are reported without any flag.",
                        figures.set.map_or("the pool".into(), |set| format!("the set {set:?}"))
                    )
                })?;
                found.push(Check::new(name, figures.set, finding));
            }
        }
        Ok(found)
    }

    /// The figures that one of the thresholds is held against.
    fn scopes<'c, 'a>(&self, threshold: &Threshold, comparison: &'c Comparison<'a>) -> Result<Vec<&'c Figures<'a>>> {
        let name = threshold.rule.name();
        if let Scope::Set(set) = &threshold.scope {
            let found: Vec<_> = comparison.sets.iter().filter(|figures| figures.set == Some(set)).collect();
            let sets: Vec<_> = comparison.sets.iter().filter_map(|figures| figures.set).collect();
            ensure!(!found.is_empty(), "--{name}: no set is named {set:?}. There is pool, and the sets {sets:?}");
            return Ok(found);
        }
        if threshold.scope == Scope::Pool {
            return Ok(vec![&comparison.pooled]);
        }
        let holds_in_sets = matches!(threshold.rule, Rule::MaxDrop(_) | Rule::MaxFlips(_));
        let applies = |figures: &&Figures| {
            let own = figures.set.map_or(Scope::Pool, |set| Scope::Set(set.into()));
            let has_own = self.list.iter().any(|other| other.rule.name() == name && other.scope == own);
            !has_own && (figures.set.is_none() || (holds_in_sets && figures.accuracy.is_some()))
        };
        Ok(comparison.scopes().into_iter().filter(applies).collect())
    }

    /// The limit of `--max-drop` on these figures, if there is one.
    pub(super) fn max_drop(&self, figures: &Figures, comparison: &Comparison) -> Option<f64> {
        self.list.iter().find_map(|threshold| {
            let Rule::MaxDrop(most) = threshold.rule else { return None };
            let scopes = self.scopes(threshold, comparison).ok()?;
            scopes.iter().any(|scope| scope.set == figures.set).then_some(most)
        })
    }
}
