//! Answers typed questions about a state with probabilities, from one pass of a decision model.
//!
//! [`Engine::load`] verifies a model's folder, puts the model on a device and checks it there. A [`Request`] is a
//! state and named questions, and [`Engine::decide`] gives an [`Answer`] to each.
//!
//! ```
//! use hunch_runtime::{Answer, Engine, Options, Request};
//!
//! # let scratch = tempfile::tempdir()?;
//! # std::env::set_current_dir(&scratch)?;
//! # hunch_convert::synth::write(&hunch_convert::synth::Options::tiny("d3-lite", "models/d3-lite".as_ref()))?;
//! let engine = Engine::load("models/d3-lite", Options::default())?;
//! let request = Request::new("The parcel came two weeks late.")
//!     .noul("unhappy", "Is the customer unhappy?")
//!     .choice("team", "Who should reply?", ["shipping", "billing"]);
//! let answers = engine.decide(&request)?;
//! if let Answer::Choice { choice, confidence, .. } = &answers["team"] {
//!     println!("{choice}, with a confidence of {confidence:.2}");
//! }
//! # assert!(matches!(answers["unhappy"], Answer::Noul { yes } if 0.0 < yes && yes < 1.0));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The crate prints nothing and downloads nothing. With the feature `cuda` it runs on NVIDIA cards too, and its build
//! compiles their kernels with nvcc.
#![deny(missing_docs)]

mod answers;
mod demand;
mod device;
mod device_info;
mod engine;
mod error;
mod event;
mod info;
mod ladder;
mod options;
mod picture;
mod prompter;
mod request;
mod session;
mod start;
mod token_cache;
mod vision;
mod warmup;

#[cfg(feature = "cuda")]
mod gpu;
#[cfg(test)]
#[path = "../../../tests/common/reference.rs"]
mod reference;

pub use answers::Answers;
pub use engine::Engine;
pub use error::{Error, ErrorKind};
pub use event::Event;
pub use hunch_core::answer::Answer;
pub use hunch_core::formats::Precision;
pub use options::{Device, KernelCheck, Options, Requantize, Temperatures};
pub use request::Request;

/// What the `hunch` command needs beyond the library. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::demand::{Demand, TowerDemand};
    pub use crate::device::{Backend, Fit, Hardware, Loaded, Machine, Need};
    pub use crate::device_info::{DeviceInfo, MemoryInfo};
    pub use crate::error::{Alternative, classify};
    #[cfg(feature = "cuda")]
    pub use crate::gpu::{CHECK_COMMAND, IMAGES, Line, check_as_child, selftest};
    pub use crate::info::Info;
    pub use crate::options::{Advanced, Kernels, Placement};
    pub use crate::prompter::{Prepared, Prompter};
    pub use crate::session::{Finished, Session};
    pub use crate::start::{Start, open_checkpoint};
    pub use crate::vision::ImageStats;
}
