//! The paired statistics. tools/oracle/test_statistics.py checks them against SciPy.

use crate::receipt::quantile;
use crate::synth::random::Random;
use rayon::prelude::*;

pub const RESAMPLES: usize = 10_000;

/// Stands for a probability of 0, which has no logarithm. It is just under the least `1 - noul` above 0.
pub const LEAST_PROBABILITY: f64 = 1e-16;

/// Rows that are resampled together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub rows: i64,
    /// Those that B has right less those that A has.
    pub gain: i64,
}

/// The 95% percentile bootstrap interval of the gain per row. `None` with fewer than two tallies.
pub fn interval(tallies: &[Tally], seed: u64) -> Option<[f64; 2]> {
    if tallies.len() < 2 {
        return None;
    }
    // A stream for each resample, so the number of threads changes nothing.
    let resample = |index: usize| {
        let mut random = Random::new(seed).fork(index);
        let drawn = tallies.iter().map(|_| tallies[random.below(tallies.len())]);
        let (gain, rows) = drawn.fold((0, 0), |(gain, rows), tally| (gain + tally.gain, rows + tally.rows));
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

/// Exact and two-sided: the chance that fair coins split at least this unevenly.
pub fn mcnemar(one_way: usize, other_way: usize) -> f64 {
    let (flips, fewer) = (one_way + other_way, one_way.min(other_way));
    let ratio = |heads: usize| heads as f64 / (flips - heads + 1) as f64;
    // The tail is summed in units of its largest term, since 2 to the -flips can underflow.
    let log_largest = -(1..=fewer).map(|heads| ratio(heads).ln()).sum::<f64>() - flips as f64 * 2_f64.ln();
    let tail = (1..=fewer).fold(1.0, |tail, heads| 1.0 + tail * ratio(heads));
    (2.0 * tail * log_largest.exp()).min(1.0)
}

/// KL(p ‖ q) in nats, after scaling each to a sum of 1.
pub fn divergence(p: &[f64], q: &[f64]) -> f64 {
    let (p_sum, q_sum): (f64, f64) = (p.iter().sum(), q.iter().sum());
    let term = |(p, q): (&f64, &f64)| {
        let (p, q) = (p / p_sum, if *q > 0.0 { q / q_sum } else { LEAST_PROBABILITY });
        if p > 0.0 { p * (p.ln() - q.ln()) } else { 0.0 }
    };
    // Rounding can leave the sum just under 0.
    p.iter().zip(q).map(term).sum::<f64>().max(0.0)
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
    fn one_group_gives_no_interval_and_like_groups_give_a_point() {
        let tally = Tally { rows: 4, gain: -1 };
        assert_eq!((interval(&[tally], 0), interval(&[tally; 3], 0)), (None, Some([-0.25; 2])));
    }
}
