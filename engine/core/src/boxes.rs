//! A `box` answer: where in an image something is, from a distribution over the place of each edge.

use alloc::vec::Vec;

/// The steps across an image at which an edge can lie.
pub const STEPS: usize = 128;
/// The edges, in the order in which they are read: top, bottom, left, right.
pub const EDGES: usize = 4;
/// The boxes that are drawn to measure the confidence.
const DRAWS: usize = 512;
/// The root of `x^5 = x + 1`. The multiples of its inverse powers fill four dimensions evenly.
const DRAW_RATIO: f64 = 1.167_303_978_261_418_7;

/// How a model's boxes are read.
#[derive(Clone, Debug, PartialEq)]
pub struct BoxReadout {
    pub temperature: f64,
    /// The knots `[raw, reported]` of the confidence, in rising order. With none, the raw one is reported.
    pub calibration: Vec<[f64; 2]>,
}

impl BoxReadout {
    /// The confidence that is reported for a raw one: on the line between two knots, and flat outside them.
    pub fn calibrated(&self, raw: f64) -> f64 {
        let (below, above) = self.calibration.split_at(self.calibration.partition_point(|[x, _]| *x <= raw));
        match (below.last(), above.first()) {
            (Some([x0, y0]), Some([x1, y1])) => y0 + (y1 - y0) * (raw - x0) / (x1 - x0),
            (Some([_, y]), None) | (None, Some([_, y])) => *y,
            (None, None) => raw,
        }
    }
}

/// The edges as fractions of the image, and the raw confidence, from the [`STEPS`] probabilities of each edge.
pub(crate) fn locate(probabilities: &[f64]) -> ([f64; EDGES], f64) {
    let probabilities: [&[f64]; EDGES] = core::array::from_fn(|edge| &probabilities[edge * STEPS..][..STEPS]);
    let mean = |edge: &[f64]| edge.iter().enumerate().map(|(step, share)| share * centre(step)).sum::<f64>();
    let [top, bottom, left, right] = probabilities.map(mean);
    let [top, bottom] = ordered(top, bottom);
    let [left, right] = ordered(left, right);
    let edges = [top, bottom, left, right];
    let near_draws = (1..=DRAWS).filter(|&number| is_near(draw(probabilities, number), edges)).count();
    (edges, near_draws as f64 / DRAWS as f64)
}

fn centre(step: usize) -> f64 {
    (step as f64 + 0.5) / STEPS as f64
}

/// Two edges that meet or cross become one step around their middle.
fn ordered(low: f64, high: f64) -> [f64; 2] {
    if low < high {
        return [low, high];
    }
    let middle = (low + high) / 2.0;
    let half_step = 0.5 / STEPS as f64;
    [(middle - half_step).max(0.0), (middle + half_step).min(1.0)]
}

/// One box of a fixed sequence that follows the edges' distributions.
fn draw(probabilities: [&[f64]; EDGES], number: usize) -> [f64; EDGES] {
    core::array::from_fn(|edge| {
        let quantile = (0.5 + number as f64 * libm::pow(DRAW_RATIO, -1.0 - edge as f64)) % 1.0;
        let mut cumulative = 0.0;
        let reaches = |share: &f64| {
            cumulative += share;
            cumulative >= quantile
        };
        centre(probabilities[edge].iter().position(reaches).unwrap_or(STEPS - 1))
    })
}

/// Whether a drawn box is well ordered, and its intersection with the answer is at least half their union.
fn is_near(drawn: [f64; EDGES], answer: [f64; EDGES]) -> bool {
    let area = |[top, bottom, left, right]: [f64; EDGES]| (bottom - top).max(0.0) * (right - left).max(0.0);
    let shared =
        area([drawn[0].max(answer[0]), drawn[1].min(answer[1]), drawn[2].max(answer[2]), drawn[3].min(answer[3])]);
    area(drawn) > 0.0 && shared / (area(drawn) + area(answer) - shared) >= 0.5
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bell(middle: f64) -> Vec<f64> {
        let weights: Vec<f64> = (0..STEPS).map(|step| (-(step as f64 - middle).powi(2) / 200.0).exp()).collect();
        weights.iter().map(|weight| weight / weights.iter().sum::<f64>()).collect()
    }

    #[test]
    fn four_bells_give_the_box_of_the_reference() {
        let (edges, confidence) = locate(&[30.0, 70.0, 40.0, 100.0].map(bell).concat());
        let wanted = [0.238578, 0.550781, 0.316415, 0.784446];
        assert!(edges.iter().zip(wanted).all(|(edge, wanted)| (edge - wanted).abs() < 1e-6), "{edges:?}");
        assert_eq!(confidence, 318.0 / 512.0);
    }

    #[test]
    fn edges_that_cross_become_one_step_inside_the_image() {
        assert_eq!(ordered(0.75, 0.25), [0.5 - 1.0 / 256.0, 0.5 + 1.0 / 256.0]);
        assert_eq!(ordered(0.0, 0.0), [0.0, 1.0 / 256.0]);
    }

    #[test]
    fn the_calibration_joins_its_knots_and_is_flat_outside() {
        let readout = BoxReadout { temperature: 1.0, calibration: vec![[0.25, 0.5], [0.75, 1.0]] };
        assert_eq!([0.0, 0.25, 0.5, 1.0].map(|raw| readout.calibrated(raw)), [0.5, 0.5, 0.75, 1.0]);
    }
}
