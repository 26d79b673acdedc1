//! The `hunch` binary and the scripts as a user runs them: a module a command, then what several commands share.

mod common;

mod ask;
mod bench;
mod convert;
mod eval;
mod eval_runs;
mod fetch;
mod serve;
mod synth;
mod verify;

mod emulated_gpu;
mod engine;
mod images;
mod layout;
mod library;
mod packs;
mod scripts;
mod stored;
mod streams;
