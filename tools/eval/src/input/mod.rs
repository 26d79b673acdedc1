//! The one place that reads users' rows: JSON, or a table with a file of questions.

pub mod cells;
mod columns;
mod csv;
mod grid;
mod header;
mod images;
mod label;
pub mod labelled;
mod numbering;
mod objects;
mod options;
mod records;
mod row;
pub mod rows;
mod sheet;
mod table;
mod template;
#[cfg(test)]
mod tests;
mod text;

pub use grid::text_of;
pub use options::{ScoreLabels, TableOptions};
