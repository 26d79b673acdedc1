//! JevBench's metrics.

use super::row::Answer;
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Quality {
    pub scored: usize,
    pub right: usize,
    pub accuracy: f64,
    /// The Brier score. It and the ECE are over valid answers only.
    pub brier: Option<f64>,
    pub ece: Option<f64>,
}

impl Quality {
    /// Works out the figures from each scored question's expected label and its answer, if it got a valid one. `None`
    /// without any.
    pub fn of(scored: &[(usize, Option<&Answer>)]) -> Option<Quality> {
        let mut squared_error = 0.0;
        for &(expected, answer) in scored {
            let Some(Answer { probabilities, .. }) = answer else { continue };
            let errors = probabilities.iter().enumerate().map(|(label, p)| p - f64::from(label == expected));
            squared_error += errors.map(|error| error * error).sum::<f64>();
        }
        let bins = bins(scored);
        let (valid, right) = bins.iter().fold((0, 0), |(valid, right), bin| (valid + bin.count, right + bin.right));
        let mean = |sum: f64| (valid > 0).then(|| sum / valid as f64);
        (!scored.is_empty()).then(|| Quality {
            scored: scored.len(),
            right,
            accuracy: right as f64 / scored.len() as f64,
            brier: mean(squared_error),
            ece: mean(bins.iter().map(|bin| (bin.right as f64 - bin.confidence_sum).abs()).sum()),
        })
    }
}

/// The valid answers whose largest probability lies in one tenth of the range.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bin {
    pub count: usize,
    pub right: usize,
    pub confidence_sum: f64,
}

pub fn bins(scored: &[(usize, Option<&Answer>)]) -> [Bin; 10] {
    let mut bins = [Bin::default(); 10];
    for &(expected, answer) in scored {
        let Some(Answer { probabilities, predicted }) = answer else { continue };
        let confidence = probabilities[*predicted];
        let bin = &mut bins[((10.0 * confidence) as usize).min(9)];
        bin.count += 1;
        bin.right += usize::from(*predicted == expected);
        bin.confidence_sum += confidence;
    }
    bins
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::statistics::quantile;

    fn answer(first: f64) -> Answer {
        Answer { probabilities: vec![first, 1.0 - first], predicted: 0 }
    }

    #[test]
    fn the_harnesss_own_vector_holds() {
        let expected = Quality { scored: 2, right: 1, accuracy: 0.5, brier: Some(0.125), ece: Some(0.25) };
        assert_eq!(Quality::of(&[(0, Some(&answer(0.75))), (0, None)]), Some(expected));
        assert_eq!([0.5, 0.95].map(|share| quantile(&[3.0, 1.0], share)), [Some(2.0), Some(2.9)]);
    }

    #[test]
    fn errors_cancel_within_a_bin_but_not_across_bins() {
        let certain = answer(1.0);
        let likely = answer(0.9375);
        let unsure = answer(0.625);
        let quality = Quality::of(&[(1, Some(&certain)), (0, Some(&likely)), (0, Some(&unsure))]).unwrap();
        assert_eq!(quality.ece, Some((0.9375 + 0.375) / 3.0));
    }

    #[test]
    fn nothing_is_made_of_nothing() {
        assert_eq!((Quality::of(&[]), quantile(&[], 0.5)), (None, None));
        assert_eq!(Quality::of(&[(0, None)]).unwrap().brier, None);
    }
}
