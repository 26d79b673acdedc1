//! The record of a run. Users keep these: a field never changes its meaning.

mod destination;
mod key;
mod metrics;
pub(crate) mod pins;
mod questions;
mod record;
mod row;
mod server;
mod stored;
mod summary;

pub use destination::Destination;
pub use key::{Key, Unit, by_key};
pub use metrics::{Bin, Quality, bins};
pub use questions::{OptionFigures, QuestionFigures, by_question};
pub use record::{BENCH, EVAL, File, Items, Receipt, Weights, WorkloadKind};
pub use row::{Answer, Context, Row, by_item, sha256 as rows_sha256};
pub use server::Server;
pub use stored::{Stored, read};
pub use summary::{Part, Summary};
