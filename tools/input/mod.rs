//! The one place that reads users' rows.

#[allow(dead_code)]
pub mod labelled;
pub mod records;
