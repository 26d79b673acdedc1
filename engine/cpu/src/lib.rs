//! The CPU back end, and the reference for every kernel.
