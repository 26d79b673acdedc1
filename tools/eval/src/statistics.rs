//! Quantiles and paired statistics. tests/oracle/test_statistics.py checks them against SciPy.

use hunch_checkpoint::random::Random;
use rayon::prelude::*;

pub const RESAMPLES: usize = 10_000;
/// The count of units under which a percentile interval is known to be too narrow.
pub const FEW_UNITS: usize = 30;

/// Stands for a probability of 0, which has no logarithm. It is just under the least `1 - noul` above 0.
pub const MIN_PROBABILITY: f64 = 1e-16;

/// Rows that are resampled together.
#[derive(Clone, Copy, Debug, Default)]
pub struct UnitGain {
    pub rows: i64,
    /// The rows that B has right, less those that A has.
    pub gain: i64,
}

/// The 95% percentile bootstrap interval of the gain per row. `None` with fewer than two units.
pub fn interval(units: &[UnitGain], seed: u64) -> Option<[f64; 2]> {
    if units.len() < 2 {
        return None;
    }
    // A stream for each resample, so the number of threads changes nothing.
    let resample = |index: usize| {
        let mut random = Random::new(seed).fork(index);
        let drawn = units.iter().map(|_| units[random.below(units.len())]);
        let (gain, rows) = drawn.fold((0, 0), |(gain, rows), unit| (gain + unit.gain, rows + unit.rows));
        gain as f64 / rows as f64
    };
    let differences: Vec<f64> = (0..RESAMPLES).into_par_iter().map(resample).collect();
    Some([quantile(&differences, 0.025)?, quantile(&differences, 0.975)?])
}

/// The largest share of units that could go wrong while a sample of this many shows none of them one time in 40.
/// A bootstrap only redraws what it saw, so it is blind to a drop of this size.
pub fn unseen_share(units: usize) -> f64 {
    1.0 - 0.025_f64.powf(1.0 / units as f64)
}

/// The fewest units that can vouch for a drop of at most `share`. `None` for a share of 0, which no sample can.
pub fn units_needed(share: f64) -> Option<usize> {
    let units = (0.025_f64.ln() / (-share).ln_1p()).ceil();
    (share > 0.0).then(|| FEW_UNITS.max(units as usize))
}

/// Exact and two-sided: the chance that fair coins split at least this unevenly.
pub fn mcnemar(one_way: usize, other_way: usize) -> f64 {
    let flips = one_way + other_way;
    let fewer = one_way.min(other_way);
    let ratio = |heads: usize| heads as f64 / (flips - heads + 1) as f64;
    // The tail is summed in units of its largest term, since 2 to the -flips can underflow.
    let log_largest = -(1..=fewer).map(|heads| ratio(heads).ln()).sum::<f64>() - flips as f64 * 2_f64.ln();
    let tail = (1..=fewer).fold(1.0, |tail, heads| 1.0 + tail * ratio(heads));
    (2.0 * tail * log_largest.exp()).min(1.0)
}

/// KL(p ‖ q) in nats, after scaling each to a sum of 1.
pub fn divergence(p: &[f64], q: &[f64]) -> f64 {
    let p_sum: f64 = p.iter().sum();
    let q_sum: f64 = q.iter().sum();
    let term = |(p, q): (&f64, &f64)| {
        let p = p / p_sum;
        let q = if *q > 0.0 { q / q_sum } else { MIN_PROBABILITY };
        if p > 0.0 { p * (p.ln() - q.ln()) } else { 0.0 }
    };
    // Rounding can leave the sum just under 0.
    p.iter().zip(q).map(term).sum::<f64>().max(0.0)
}

/// The value with this share of `values` below it, interpolated between the two nearest. `None` without any.
pub fn quantile(values: &[f64], share: f64) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let at = sorted.len().checked_sub(1)? as f64 * share;
    let below = sorted[at.floor() as usize];
    let above = sorted[at.ceil() as usize];
    Some(below + (above - below) * at.fract())
}

pub fn median(values: &[f64]) -> Option<f64> {
    quantile(values, 0.5)
}

pub fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mcnemar_counts_both_tails() {
        for (one_way, other_way, expected) in [(0, 0, 1.0), (3, 3, 1.0), (1, 4, 12.0 / 32.0), (6, 0, 2.0 / 64.0)] {
            assert!((mcnemar(one_way, other_way) - expected).abs() < 1e-14, "{one_way} and {other_way}");
        }
    }

    #[test]
    fn divergence_has_a_direction_and_stays_finite() {
        assert_eq!(divergence(&[1.0, 0.0], &[0.5, 0.5]), 2_f64.ln());
        assert!((divergence(&[0.5, 0.5], &[1.0, 0.0]) - (8.0 * 10_f64.ln() - 2_f64.ln())).abs() < 1e-12);
        assert_eq!(divergence(&[0.3, 0.7, 0.0], &[0.3, 0.7, 0.0]), 0.0);
    }

    #[test]
    fn the_units_needed_are_the_fewest_that_leave_no_more_unseen() {
        for share in [0.001, 0.01, 0.02, 0.05, 0.1] {
            let units = units_needed(share).unwrap();
            assert!(unseen_share(units) <= share && unseen_share(units - 1) > share, "{share}");
        }
        assert_eq!([0.0, 0.02, 0.9].map(units_needed), [None, Some(183), Some(FEW_UNITS)]);
    }

    #[test]
    fn one_group_gives_no_interval_and_like_groups_give_a_point() {
        let unit = UnitGain { rows: 4, gain: -1 };
        assert_eq!((interval(&[unit], 0), interval(&[unit; 3], 0)), (None, Some([-0.25; 2])));
    }
}
