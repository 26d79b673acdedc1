//! Whether a candidate keeps one limit, which decides the exit status.

use super::comparison::Comparison;
use super::figures::{Accuracy, Figures};
use super::probes::Probes;
use super::questions::{MIN_LABELLED, Question, recall_text};
use super::shapes::{Shape, peak_mib};
use super::thresholds::Rule;
use crate::statistics::units_needed;
use crate::table::points;
use serde::Serialize;

/// Whether B kept a limit. The verdict of several checks is the greatest of theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Pass,
    /// B did not fall short, but the receipts could not have shown it.
    Inconclusive,
    Fail,
}

impl Verdict {
    pub fn exit_status(self) -> u8 {
        match self {
            Verdict::Pass => 0,
            Verdict::Fail => 3,
            Verdict::Inconclusive => 4,
        }
    }

    pub fn word(self) -> &'static str {
        match self {
            Verdict::Pass => "PASS",
            Verdict::Inconclusive => "INCONCLUSIVE",
            Verdict::Fail => "FAIL",
        }
    }
}

/// A verdict, and the figures that led to it.
type Finding = (Verdict, String);

#[derive(Serialize)]
pub struct Check<'a> {
    /// A threshold's flag without its dashes, or `complete`.
    pub name: &'static str,
    /// `None` when pooled.
    pub set: Option<&'a str>,
    pub verdict: Verdict,
    /// Whether the verdict is a pass.
    passed: bool,
    pub detail: String,
}

impl<'a> Check<'a> {
    pub fn new(name: &'static str, set: Option<&'a str>, (verdict, detail): Finding) -> Self {
        Check { name, set, verdict, passed: verdict == Verdict::Pass, detail }
    }
}

/// `None` if the rule needs labels and the rows have none.
pub fn judge(rule: Rule, figures: &Figures, comparison: &Comparison) -> Option<Finding> {
    let accuracy = figures.accuracy.as_ref();
    let has_answers = figures.a.unanswered < figures.rows;
    let has_labelled_answers = accuracy.is_some_and(|accuracy| accuracy.units_answered_by_a > 0);
    Some(match rule {
        Rule::MaxDrop(most) => lower_bound(accuracy?, most),
        Rule::MaxLoss(most) => {
            let change = accuracy?.difference;
            let detail = format!("{} points, limit {}", points(change), points(-most));
            needing_answers(within(change >= -most, detail), has_labelled_answers)
        }
        Rule::MaxFlips(most) => {
            needing_answers(count(accuracy?.right_to_wrong, "right to wrong", most), has_labelled_answers)
        }
        Rule::MaxChanged(most) => needing_answers(count(figures.changed, "changed", most), has_answers),
        Rule::MaxBrierRise(most) => brier([figures.a.quality.as_ref()?.brier, figures.b.quality.as_ref()?.brier], most),
        Rule::MaxRecallDrop(most) => needing_answers(accuracy.map(|_| recall(figures, most))?, has_labelled_answers),
        Rule::MaxP95Ratio(_) if comparison.a.concurrency != comparison.b.concurrency => {
            unknown("the runs had different --concurrency, so their latencies do not compare")
        }
        Rule::MaxP95Ratio(most) => needing_answers(ratio([figures.a.p95_ms, figures.b.p95_ms], most), has_answers),
        Rule::MaxShapeRatio(most) => shapes(&comparison.shapes, most),
        Rule::MaxMemory(most) => memory(&comparison.shapes, most),
        Rule::MaxProbeRise(most) => probes(comparison.probes.as_ref(), most),
    })
}

fn within(is_within: bool, detail: String) -> Finding {
    (if is_within { Verdict::Pass } else { Verdict::Fail }, detail)
}

fn unknown(reason: &str) -> Finding {
    (Verdict::Inconclusive, reason.into())
}

/// Where A answered nothing, B has nothing to fall short of.
fn needing_answers(finding: Finding, has_answers: bool) -> Finding {
    if finding.0 == Verdict::Pass && !has_answers {
        unknown("the incumbent answered none of the rows")
    } else {
        finding
    }
}

/// Of the findings with the worst verdict, the one with the largest figure; or `lack` if there are none.
fn worst(findings: impl IntoIterator<Item = (f64, Finding)>, lack: &str) -> Finding {
    let worst = findings.into_iter().max_by(|(a, (one, _)), (b, (other, _))| one.cmp(other).then(a.total_cmp(b)));
    worst.map_or_else(|| unknown(lack), |(_, finding)| finding)
}

fn count(count: usize, what: &str, most: usize) -> Finding {
    within(count <= most, format!("{count} {what}, limit {most}"))
}

fn lower_bound(accuracy: &Accuracy, most: f64) -> Finding {
    let Some([lower, _]) = accuracy.interval else {
        return (Verdict::Fail, "one group or request gives no interval".into());
    };
    let bound = format!("lower bound {} points, limit {}", points(lower), points(-most));
    if lower < -most {
        return (Verdict::Fail, bound);
    }
    let answered = accuracy.units_answered_by_a;
    match units_needed(most) {
        Some(needed) if answered >= needed => (Verdict::Pass, bound),
        Some(needed) => {
            unknown(&format!("the incumbent answered {answered} groups or requests, and this limit needs {needed}"))
        }
        None => unknown("no sample can show a drop of 0; --max-flips 0 judges these rows alone"),
    }
}

fn brier(scores: [Option<f64>; 2], most: f64) -> Finding {
    let [Some(a), Some(b)] = scores else { return unknown("a run answered no labelled row") };
    within(b - a <= most, format!("{b:.4} against {a:.4}: {:+.4}, limit {most:+}", b - a))
}

fn recall(figures: &Figures, most: f64) -> Finding {
    let judge = |(name, question): (&&str, &Question)| {
        let Some((label, hits)) = question.worst_label() else {
            return (0.0, unknown(&format!("{name}: no label has {MIN_LABELLED} rows that name their options")));
        };
        let change = hits.change();
        let detail = if change < 0.0 {
            format!("{name}: {}; {} points, limit {}", recall_text(label, hits), points(change), points(-most))
        } else {
            "no label's recall fell".into()
        };
        (-change, within(change >= -most, detail))
    };
    worst(figures.questions.iter().map(judge), "no question has a label")
}

fn ratio(times_ms: [Option<f64>; 2], most: f64) -> Finding {
    let [Some(a), Some(b)] = times_ms else { return unknown("a run has no time for it") };
    within(b <= most * a, format!("{b:.1} ms against {a:.1}: {:.2} times, limit {most}", b / a))
}

/// Only the shapes that A answered are asked of B.
fn shapes(shapes: &[Shape], most: f64) -> Finding {
    let judge = |Shape { shape, a, b }: &Shape| {
        let a = a.as_ref().filter(|a| a.is_answered())?;
        let (verdict, detail) = match b {
            Some(b) if b.is_answered() => ratio([a.warm_ms, b.warm_ms], most),
            Some(b) => (Verdict::Fail, b.outcome.clone()),
            None => unknown("the candidate was not timed on it"),
        };
        let slowdown = b.as_ref().and_then(|b| Some(b.warm_ms? / a.warm_ms?)).unwrap_or(0.0);
        Some((slowdown, (verdict, format!("{shape}: {detail}"))))
    };
    worst(shapes.iter().filter_map(judge), "the incumbent answered no shape; run it with --shapes")
}

fn memory(shapes: &[Shape], most_bytes: u64) -> Finding {
    let Some(peak) = peak_mib(shapes.iter().map(|shape| &shape.b)) else {
        return unknown("the candidate's receipt has no peak; run it with --shapes, and --server-pid for a --url");
    };
    let most_mib = most_bytes >> 20;
    let is_measured = |shape: &&Shape| shape.b.as_ref().is_some_and(|b| b.is_answered() && b.peak_mib.is_some());
    match shapes.iter().find(|shape| !is_measured(shape)) {
        Some(Shape { shape, .. }) if peak <= most_mib => {
            unknown(&format!("{shape} was not answered whole, or has no peak"))
        }
        _ => within(peak <= most_mib, format!("{peak} MiB, limit {most_mib}")),
    }
}

fn probes(probes: Option<&Probes>, most: f64) -> Finding {
    const LACK: &str = "the incumbent's receipt has no probes; run both with --probes";
    let Some(Probes { flips, length: [a_length, b_length] }) = probes else { return unknown(LACK) };
    if *b_length == Some("truncates") && a_length != b_length {
        return (Verdict::Fail, "the candidate cuts long states silently".into());
    }
    let mut findings = Vec::new();
    for probe in flips {
        let Some(a) = probe.a else { continue };
        let name = &probe.probe;
        let Some(b) = probe.b else {
            findings.push((0.0, unknown(&format!("{name}: the candidate was not probed"))));
            continue;
        };
        let rise = b.rise_over(a);
        findings.push((rise, within(rise <= most, format!("{name}: {} points, limit {}", points(rise), points(most)))));
    }
    worst(findings, LACK)
}
