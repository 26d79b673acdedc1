//! Bicubic resizing with antialiasing, to the bits of torchvision's on 8-bit pictures: the width first, rounded to 8
//! bits, and then the height, both in fixed point.
//!
//! Either pass is a weighted sum of lines of bytes, which the compiler vectorizes. For the width, a strip of rows is
//! first laid out column by column, and that copy also turns the picture upright.

use super::Size;
use super::exif::View;

/// The rows of a strip.
const STRIP_ROWS: usize = 16;
/// The bytes that are summed side by side: one column of a strip. The bytes of a target's row are a multiple of it.
const LANES: usize = 3 * STRIP_ROWS;
/// The most fractional bits of a weight.
const MOST_PRECISION: u32 = 22;

/// How each output along one axis is made of the inputs.
struct Filter {
    /// For each output, its first input and the weights of the inputs from there on.
    outputs: Vec<(usize, Vec<i16>)>,
    /// The fractional bits of the weights.
    precision: u32,
}

/// The cubic convolution kernel with `a = -0.5`.
fn cubic(x: f64) -> f64 {
    if x < 1.0 {
        (1.5 * x - 2.5) * x * x + 1.0
    } else if x < 2.0 {
        ((-0.5 * x + 2.5) * x - 4.0) * x + 2.0
    } else {
        0.0
    }
}

impl Filter {
    fn new(inputs: usize, outputs: usize) -> Self {
        let scale = inputs as f64 / outputs as f64;
        let stretch = scale.max(1.0);
        let weights_of = |output: usize| {
            let centre = scale * (output as f64 + 0.5);
            let first = (centre - 2.0 * stretch + 0.5) as usize;
            let end = inputs.min((centre + 2.0 * stretch + 0.5) as usize);
            let weight = |input: usize| cubic(((input as f64 - centre + 0.5) * (1.0 / stretch)).abs());
            let total: f64 = (first..end).map(weight).sum();
            (first, Vec::from_iter((first..end).map(|input| weight(input) / total)))
        };
        let exact = Vec::from_iter((0..outputs).map(weights_of));

        let largest = exact.iter().flat_map(|(_, weights)| weights).copied().fold(0.0, f64::max);
        let fits = |bits: &u32| (0.5 + f64::from(1 << bits) * largest).floor() <= f64::from(i16::MAX);
        let precision = (1..=MOST_PRECISION).rev().find(fits).expect("no weight is much larger than one");
        let fixed = |weight: f64| (f64::from(1 << precision) * weight).round() as i16;
        let outputs = exact.into_iter().map(|(first, weights)| (first, weights.into_iter().map(fixed).collect()));
        Self { outputs: outputs.collect(), precision }
    }

    /// One output's [`LANES`] values. Those of input `i` are `lines[i * step]`.
    fn apply(&self, output: usize, lines: &[[u8; LANES]], step: usize) -> [u8; LANES] {
        let (first, weights) = &self.outputs[output];
        let mut sums = [1i32 << (self.precision - 1); LANES];
        for (line, &weight) in lines[first * step..].iter().step_by(step).zip(weights) {
            for (sum, &value) in sums.iter_mut().zip(line) {
                // The weights add up to about 2^22 at most, so nothing wraps. Checks would stop the vectorizer.
                *sum = sum.wrapping_add(i32::from(weight).wrapping_mul(i32::from(value)));
            }
        }
        let mut values = [0; LANES];
        for (value, sum) in values.iter_mut().zip(sums) {
            *value = sum.wrapping_shr(self.precision).clamp(0, 255) as u8;
        }
        values
    }
}

/// Stretches the upright view of `stored`, which is RGB, to a target whose width is a multiple of [`STRIP_ROWS`].
pub fn resize(stored: &[u8], view: View, target: Size) -> Vec<u8> {
    let narrowed = resize_width(stored.as_chunks().0, view, target.width);
    if view.size.height == target.height {
        return narrowed;
    }
    let filter = Filter::new(view.size.height, target.height);
    let lines = narrowed.as_chunks().0;
    let row_lines = 3 * target.width / LANES;
    let mut resized = Vec::with_capacity(3 * target.pixels());
    for y in 0..target.height {
        for line in 0..row_lines {
            resized.extend_from_slice(&filter.apply(y, &lines[line..], row_lines));
        }
    }
    resized
}

fn resize_width(stored: &[[u8; 3]], view: View, width: usize) -> Vec<u8> {
    let filter = Filter::new(view.size.width, width);
    let mut columns = vec![[0; LANES]; view.size.width];
    let mut resized = vec![[0; 3]; width * view.size.height];
    for (strip, rows) in resized.chunks_mut(STRIP_ROWS * width).enumerate() {
        let ys = strip * STRIP_ROWS..strip * STRIP_ROWS + rows.len() / width;
        for (x, column) in columns.iter_mut().enumerate() {
            for (pixel, y) in column.as_chunks_mut().0.iter_mut().zip(ys.clone()) {
                *pixel = stored[view.index(x, y)];
            }
        }
        for x in 0..width {
            let column = if width == view.size.width { columns[x] } else { filter.apply(x, &columns, 1) };
            for (pixel, value) in rows[x..].iter_mut().step_by(width).zip(column.as_chunks().0) {
                *pixel = *value;
            }
        }
    }
    resized.into_flattened()
}
