//! Sizes, places and tables. Nothing in here calls the driver.

pub mod budget;
pub mod buffers;
pub mod experts;
pub mod joint;
pub mod key_runs;
pub mod matrix;
pub mod portable_tiles;
pub mod sm90_tiles;
pub mod stepped_tiles;
pub mod tables;
pub mod tower;
pub mod tuning;
mod waves;
