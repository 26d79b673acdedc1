//! The library's one error. Inside the crate it travels in an `anyhow::Error`, which adds context to it.

use crate::options::Requantize;
use hunch_checkpoint::Obstacle;
use hunch_checkpoint::verify::{Damaged, UnusableList};
use hunch_core::refusal::Refusal;

/// Why a model was not loaded, or a request not answered. It displays as a message for a person.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    alternatives: Vec<Alternative>,
}

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request breaks a rule, such as having no question.
    InvalidRequest,
    /// The request has too many tokens. None is ever cut.
    TooLong,
    /// An option has a value that cannot be used with this model.
    InvalidOption {
        /// The field of [`Options`](crate::Options).
        option: &'static str,
    },
    /// Some of the model's files are wrong, short or missing.
    Damaged,
    /// The folder's own list of hashes cannot be used.
    Unverifiable,
    /// The model is quantized by a scheme that hunch does not read. Its BF16 original can be requantized instead.
    UnsupportedQuantization,
    /// A GPU cannot be used, because of this build, the driver, the card or the model. The CPU can.
    GpuUnavailable,
    /// The model does not fit the GPU or the memory budget.
    OutOfMemory {
        /// The least that it needs.
        needed_bytes: u64,
        /// What is free, or the budget if that is what stands in the way.
        available_bytes: u64,
    },
    /// The GPU's kernels failed their check, and so did the portable ones.
    KernelCheckFailed {
        /// Whether the check ran out of time.
        timed_out: bool,
    },
    /// The model missed most of the warm-up's obvious questions.
    WarmupCheckFailed,
    /// One of the model's files was written to while in use. The engine answers nothing more.
    ModelChanged,
    /// Anything else, such as a folder that holds no model, or a fault of the device.
    Other,
}

/// A change of options under which a model that was refused for memory fits. Each has been planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alternative {
    /// A larger budget.
    Budget {
        /// The least that fits.
        least_bytes: u64,
        /// The least at which no panel is cut to fit.
        full_speed_bytes: u64,
    },
    /// A smaller model, or shorter passes.
    Smaller {
        /// The format to re-encode the projections in, if that is to change.
        requantize: Option<Requantize>,
        /// Whether the precision is to become `exact`.
        is_exact: bool,
        /// The longest context that then fits, if that is less than was asked for.
        max_context: Option<usize>,
    },
}

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What would fit, after [`ErrorKind::OutOfMemory`].
    #[doc(hidden)]
    pub fn alternatives(&self) -> &[Alternative] {
        &self.alternatives
    }

    pub(crate) fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string(), alternatives: Vec::new() }
    }

    pub(crate) fn of_option(option: &'static str, message: impl ToString) -> Self {
        Self::new(ErrorKind::InvalidOption { option }, message)
    }

    pub(crate) fn of_refusal(refusal: Refusal) -> Self {
        let kind = match refusal.status {
            _ if refusal.is_over_token_limit() => ErrorKind::TooLong,
            ..500 => ErrorKind::InvalidRequest,
            _ => ErrorKind::Other,
        };
        Self::new(kind, refusal)
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn with_alternatives(self, alternatives: Vec<Alternative>) -> Self {
        Self { alternatives, ..self }
    }
}

/// The error with all its context as the message, and the kind of whichever typed error is inside.
pub fn classify(error: anyhow::Error) -> Error {
    let message = format!("{error:#}");
    if let Some(own) = error.downcast_ref::<Error>() {
        return Error { message, ..own.clone() };
    }
    let kind = match error.downcast_ref::<Obstacle>() {
        Some(Obstacle::TwoFamilies(_)) => ErrorKind::InvalidOption { option: "family" },
        Some(Obstacle::OtherQuantization(_)) => ErrorKind::UnsupportedQuantization,
        None if error.is::<Damaged>() => ErrorKind::Damaged,
        None if error.is::<UnusableList>() => ErrorKind::Unverifiable,
        None => ErrorKind::Other,
    };
    Error::new(kind, message)
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
