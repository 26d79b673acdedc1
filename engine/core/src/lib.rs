//! Requests, prompts, the pass and the forward, with no files, clocks or devices.
//!
//! A request travels one way: [`json`] and [`request`] read it, a [`family`] writes its [`pass`], the [`schedule`] hands
//! that to the [`forward`] on a [`backend`], [`answer`] scores the logits, and [`response`] writes the bytes.
//!
//! Internal to hunch: programs use `hunch-runtime`.
#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod answer;
pub mod backend;
pub mod boxes;
pub mod family;
pub mod formats;
pub mod forward;
pub mod image;
pub mod int8_keys;
pub mod joint;
pub mod json;
pub mod meminfo;
pub mod model;
pub mod pack;
pub mod pass;
pub mod passes;
pub mod plan;
pub mod refusal;
pub mod requantize;
pub mod request;
pub mod response;
pub mod schedule;
pub mod stamp;
pub mod tensor;
pub mod tower;
pub mod watched;

use alloc::string::String;

/// A fault of the engine or of a checkpoint, in words meant for the operator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(pub String);

pub type Result<T> = core::result::Result<T, Error>;

impl core::fmt::Display for Error {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str(&self.0)
    }
}

impl core::error::Error for Error {}
