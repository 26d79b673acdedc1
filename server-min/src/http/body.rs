//! Collects a request's body as it arrives, counted or chunked.

use super::head::{Framing, MAX_HEAD_BYTES};
use crate::MAX_BODY_BYTES;
use hunch_core::refusal::Refusal;

/// The longest line of a chunk's size and extensions, or one trailer.
const MAX_LINE_BYTES: usize = 4096;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Next {
    Data {
        left: usize,
        is_chunk: bool,
    },
    ChunkSize,
    ChunkEnd,
    Trailer {
        bytes_so_far: usize,
    },
    #[default]
    Nothing,
}

/// A body that is being read.
#[derive(Default)]
pub struct Body {
    /// The body so far. It grows with what arrives, never with what is announced.
    pub bytes: Vec<u8>,
    next: Next,
}

impl Body {
    pub fn announce(&mut self, framing: Framing) -> Result<(), Refusal> {
        self.next = match framing {
            Framing::Length(0) => Next::Nothing,
            Framing::Length(length) => Next::Data { left: within_limit(length, "")?, is_chunk: false },
            Framing::Chunked => Next::ChunkSize,
        };
        Ok(())
    }

    pub fn is_complete(&self) -> bool {
        self.next == Next::Nothing
    }

    /// Takes what it can from the start of `input`, and returns how many bytes that was.
    pub fn read(&mut self, input: &[u8]) -> Result<usize, Refusal> {
        let mut rest = input;
        while !rest.is_empty() && !self.is_complete() {
            if let Next::Data { left, is_chunk } = self.next {
                let data;
                (data, rest) = rest.split_at(left.min(rest.len()));
                self.bytes.extend_from_slice(data);
                self.next = match left - data.len() {
                    0 if is_chunk => Next::ChunkEnd,
                    0 => Next::Nothing,
                    left => Next::Data { left, is_chunk },
                };
            } else if let Some(end) = rest.iter().take(MAX_LINE_BYTES).position(|&byte| byte == b'\n') {
                let line;
                (line, rest) = rest.split_at(end + 1);
                self.next = self.after_line(line)?;
            } else if rest.len() >= MAX_LINE_BYTES {
                return Err(broken(&format!("a line is longer than {MAX_LINE_BYTES} bytes")));
            } else {
                break;
            }
        }
        Ok(input.len() - rest.len())
    }

    fn after_line(&self, line: &[u8]) -> Result<Next, Refusal> {
        match self.next {
            _ if !line.ends_with(b"\r\n") => Err(broken("a line ends without a carriage return")),
            Next::ChunkEnd if line == b"\r\n" => Ok(Next::ChunkSize),
            Next::ChunkEnd => Err(broken("a chunk is longer than its size says")),
            Next::Trailer { .. } if line == b"\r\n" => Ok(Next::Nothing),
            Next::Trailer { bytes_so_far } => match bytes_so_far + line.len() {
                bytes_so_far @ ..=MAX_HEAD_BYTES => Ok(Next::Trailer { bytes_so_far }),
                _ => Err(Refusal::usage(431, &format!("The trailers exceed {MAX_HEAD_BYTES} bytes."))),
            },
            // httparse would read a line with no digit as the last chunk.
            _ => match httparse::parse_chunk_size(line).ok().filter(|_| line[0].is_ascii_hexdigit()) {
                Some(httparse::Status::Complete((_, 0))) => Ok(Next::Trailer { bytes_so_far: 0 }),
                Some(httparse::Status::Complete((_, size))) => {
                    let total = within_limit(size.saturating_add(self.bytes.len() as u64), "at least ")?;
                    Ok(Next::Data { left: total - self.bytes.len(), is_chunk: true })
                }
                _ => Err(broken("a chunk's size is not a hexadecimal number")),
            },
        }
    }
}

fn within_limit(bytes: u64, at_least: &str) -> Result<usize, Refusal> {
    usize::try_from(bytes).ok().filter(|&bytes| bytes <= MAX_BODY_BYTES).ok_or_else(|| {
        Refusal::usage(413, &format!("The body has {at_least}{bytes} bytes; the limit is {MAX_BODY_BYTES}."))
    })
}

fn broken(cause: &str) -> Refusal {
    Refusal::usage(400, &format!("The chunked body is broken: {cause}."))
}
