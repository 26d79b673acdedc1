//! HTTP/1.0 and 1.1 framing (RFC 9112), with no socket or clock.

mod body;
mod connection;
mod head;
mod response;
#[cfg(test)]
mod tests;

pub use connection::{Connection, Message};
pub use head::Head;
pub use response::Response;
