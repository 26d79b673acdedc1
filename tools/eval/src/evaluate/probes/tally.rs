//! How far answers moved.

use crate::receipt::Answer;
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Tally {
    /// Questions asked again.
    pub tried: usize,
    /// The questions that got no valid answer this time. The other figures leave them out.
    pub unanswered: usize,
    pub flips: usize,
    /// The mean, over the questions, of the largest change in an option's probability.
    pub mean_change: Option<f64>,
}

impl Tally {
    /// Counts one question. Both answers have their options in the same order. Returns whether the answer flipped,
    /// which one that is still
    /// tied for first has not.
    pub fn add(&mut self, before: &Answer, after: Option<&Answer>) -> bool {
        self.tried += 1;
        let Some(Answer { probabilities, .. }) = after else {
            self.unanswered += 1;
            return false;
        };
        let changes = before.probabilities.iter().zip(probabilities).map(|(before, after)| (after - before).abs());
        let change = changes.fold(0.0, f64::max);
        let mean = self.mean_change.unwrap_or(0.0);
        self.mean_change = Some(mean + (change - mean) / (self.tried - self.unanswered) as f64);
        let has_flipped = !is_first(probabilities, before.predicted);
        self.flips += usize::from(has_flipped);
        has_flipped
    }
}

/// Whether no option is more probable than `option`.
pub fn is_first(probabilities: &[f64], option: usize) -> bool {
    probabilities.iter().all(|&other| other <= probabilities[option])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tie_is_no_flip_and_a_missing_answer_is_no_change() {
        let answer = |p: f64| Answer { probabilities: vec![p, 1.0 - p], predicted: usize::from(p <= 0.5) };
        let mut tally = Tally::default();
        let flips = [None, Some(0.5), Some(0.25), None].map(|p| tally.add(&answer(0.75), p.map(answer).as_ref()));
        assert_eq!(flips, [false, false, true, false]);
        assert_eq!((tally.tried, tally.unanswered, tally.flips, tally.mean_change), (4, 2, 1, Some(0.375)));
    }
}
