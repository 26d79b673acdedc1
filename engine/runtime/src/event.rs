//! What a load reports while it runs.

use std::time::Duration;

/// Something that happened during a load, as given to [`Options::on_event`](crate::Options::on_event).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// The model and its device are known.
    Loading {
        /// The model's name.
        model: String,
        /// The card's name, or "the CPU".
        device: String,
    },
    /// A phase, such as hashing, has ended. Several run side by side.
    Phase {
        /// What was done.
        name: &'static str,
        /// When it began, from the start of the load.
        began: Duration,
        /// When it ended, from the start of the load.
        ended: Duration,
    },
    /// The model is on a GPU, and will take no more of its memory than this.
    Memory {
        /// All that it holds, as `nvidia-smi` counts it.
        total_bytes: u64,
        /// What that is made of, for a person.
        summary: String,
    },
    /// A finding that calls for nothing, for a log.
    Note(String),
    /// The load goes on, but slower, less checked or less accurate than its caller may expect.
    Warning {
        /// What is amiss, in one or more lines.
        message: String,
        /// The field of [`Options`](crate::Options) that it concerns, if one does.
        option: Option<&'static str>,
    },
    /// The model is ready.
    Ready {
        /// How long the load took.
        took: Duration,
    },
}

impl Event {
    pub(crate) fn warning(message: impl Into<String>) -> Self {
        Self::Warning { message: message.into(), option: None }
    }
}
