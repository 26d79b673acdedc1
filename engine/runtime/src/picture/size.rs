//! The size at which a picture is read.

use hunch_core::image::LEAST_PIXELS;
use hunch_core::tower::ROW_SIDE;

/// The sides of a picture, in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    pub width: usize,
    pub height: usize,
}

impl Size {
    pub(super) fn is_too_narrow(self) -> bool {
        self.width.max(self.height) > super::MOST_ASPECT * self.width.min(self.height)
    }

    pub fn pixels(self) -> usize {
        self.width.saturating_mul(self.height)
    }

    /// The nearest size of whole rows of the language model that has [`LEAST_PIXELS`] to `most_pixels`.
    ///
    /// It is transformers' `smart_resize`, whose results depend on the order of these operations in FP64.
    pub fn target(self, most_pixels: usize) -> Size {
        let unit = ROW_SIDE as f64;
        let each_side = |units: &dyn Fn(f64) -> f64| Size {
            width: units(self.width as f64) as usize * ROW_SIDE,
            height: units(self.height as f64) as usize * ROW_SIDE,
        };
        let nearest = each_side(&|side| (side / unit).round_ties_even());
        if nearest.pixels() > most_pixels {
            let shrinking = (self.pixels() as f64 / most_pixels as f64).sqrt();
            each_side(&|side| (side / shrinking / unit).floor().max(1.0))
        } else if nearest.pixels() < LEAST_PIXELS {
            let growth = (LEAST_PIXELS as f64 / self.pixels() as f64).sqrt();
            each_side(&|side| (side * growth / unit).ceil())
        } else {
            nearest
        }
    }
}
