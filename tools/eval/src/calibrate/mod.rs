//! A temperature for each type of question, from a receipt's labelled rows.

mod calibration;
mod fit;
mod text;

pub use calibration::Calibration;
