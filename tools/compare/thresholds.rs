//! What decides the exit status.

use super::figures::Figures;
use super::tables::points;
use anyhow::{Result, ensure};
use serde::Serialize;

#[derive(clap::Args, Clone, Copy, Debug)]
pub struct Thresholds {
    /// Fail if the 95% interval of B's accuracy less A's reaches further below 0 than this, pooled or in any set: 0.02 is two points
    #[arg(long, env = "HUNCH_MAX_DROP", value_name = "SHARE", value_parser = parse_share)]
    pub max_drop: Option<f64>,
    /// Fail if more rows than this are right in A and wrong in B
    #[arg(long, env = "HUNCH_MAX_FLIPS", value_name = "ROWS")]
    pub max_flips: Option<usize>,
    /// Judge the rows that both runs have, though others are missing from one or both
    #[arg(long, env = "HUNCH_ALLOW_INCOMPLETE", value_parser = clap::builder::BoolishValueParser::new())]
    pub allow_incomplete: bool,
}

fn parse_share(text: &str) -> Result<f64, &'static str> {
    let share = text.trim().parse().ok().filter(|share| (0.0..1.0).contains(share));
    share.ok_or("expected a share from 0 to under 1, such as 0.02 for two points of accuracy")
}

#[derive(Serialize)]
pub struct Check<'a> {
    /// `max-drop`, `max-flips` or `complete`.
    pub name: &'static str,
    /// `None` when pooled.
    pub set: Option<&'a str>,
    pub passed: bool,
    pub detail: String,
}

impl Thresholds {
    /// `scopes` starts with the pooled figures. `gaps` says in what ways the runs are incomplete.
    pub fn judge<'a>(self, scopes: &[&Figures<'a>], gaps: &[String]) -> Result<Vec<Check<'a>>> {
        let mut checks = Vec::new();
        if self.max_drop.is_none() && self.max_flips.is_none() {
            return Ok(checks);
        }
        ensure!(
            scopes[0].accuracy.is_some(),
            "--max-drop and --max-flips need labels, and no paired row has one (a run on random weights keeps none).\n\
             Without these flags, the changed predictions and KL are still reported."
        );
        if !gaps.is_empty() && !self.allow_incomplete {
            let detail = "rows are missing, as the notes say; --allow-incomplete judges the rest".into();
            checks.push(Check { name: "complete", set: None, passed: false, detail });
        }
        for &Figures { set, accuracy, .. } in scopes {
            let Some(accuracy) = accuracy else { continue };
            if let Some(most) = self.max_drop {
                let (passed, detail) = match accuracy.interval {
                    Some([lower, _]) => {
                        (lower >= -most, format!("lower bound {} points, limit {}", points(lower), points(-most)))
                    }
                    None => (false, "one group or request gives no interval".into()),
                };
                checks.push(Check { name: "max-drop", set: *set, passed, detail });
            }
            if let Some(most) = self.max_flips {
                let detail = format!("{} right to wrong, limit {most}", accuracy.right_to_wrong);
                checks.push(Check { name: "max-flips", set: *set, passed: accuracy.right_to_wrong <= most, detail });
            }
        }
        Ok(checks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_share_is_read_exactly_and_points_are_refused(share in 0.0..1.0, points in 1.0..100.0) {
            prop_assert_eq!(parse_share(&format!("{share}")), Ok(share));
            for text in [format!("{points}"), format!("-{points}"), format!("{share}%"), "nan".into()] {
                prop_assert!(parse_share(&text).is_err());
            }
        }
    }
}
