//! SHA-256 in lower-case hex, as `sha256sum` prints it.

use rayon::ThreadPool;
use rayon::prelude::*;
use sha2::digest::common::hazmat::{SerializableState, SerializedState};
use sha2::{Digest, Sha256};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Small enough to stay in a core's L2 between the copy and the hash.
const BUFFER_BYTES: usize = 256 << 10;

/// The hash of bytes that arrive in pieces.
#[derive(Default)]
pub struct Hasher(Sha256);

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> String {
        hex(&self.0.finalize())
    }
}

pub fn hex(digest: &[u8]) -> String {
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn of_bytes(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes))
}

/// Reads rather than maps: a disk error or a file that shrinks meanwhile is then an error, not a SIGBUS.
pub fn of_file(path: &Path) -> io::Result<String> {
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, File::open(path)?);
    let mut hasher = Hasher::default();
    loop {
        let piece = reader.fill_buf()?;
        if piece.is_empty() {
            return Ok(hasher.finish());
        }
        hasher.update(piece);
        let piece_bytes = piece.len();
        reader.consume(piece_bytes);
    }
}

/// A file's hash, and the hasher's state at the start of each of its pieces.
///
/// Given those states as `remembered`, it hashes all the pieces at once on `pool`. They are not trusted: a piece's
/// result counts only if it started from the state in which the piece before it ended, and else the piece is hashed
/// again from that state. So the hash is always that of the bytes that were read.
pub fn of_pieces(path: &Path, piece_bytes: u64, remembered: &[u8], pool: &ThreadPool) -> io::Result<(String, Vec<u8>)> {
    let file = File::open(path)?;
    let bytes = file.metadata()?.len();
    let starts = (0..bytes).step_by(piece_bytes as usize);
    let pieces: Vec<_> = starts.map(|start| start..bytes.min(start + piece_bytes)).collect();
    let guesses: Vec<_> = remembered.chunks_exact(size_of::<SerializedState<Sha256>>()).collect();
    let from_guess = |(&guess, piece): (&&[u8], &Range<u64>)| {
        let hasher = Sha256::deserialize(guess.try_into().ok()?).ok()?;
        advance(hasher, &file, piece).ok()
    };
    let ends: Vec<_> = pool.install(|| guesses.par_iter().zip(&pieces).with_max_len(1).map(from_guess).collect());

    let mut hasher = Sha256::new();
    let mut states = Vec::new();
    for (index, piece) in pieces.iter().enumerate() {
        let state = hasher.serialize();
        hasher = match ends.get(index) {
            Some(Some(end)) if guesses[index] == &state[..] => end.clone(),
            _ => advance(hasher, &file, piece)?,
        };
        states.extend_from_slice(&state);
    }
    Ok((hex(&hasher.finalize()), states))
}

fn advance(mut hasher: Sha256, file: &File, piece: &Range<u64>) -> io::Result<Sha256> {
    let mut buffer = vec![0; BUFFER_BYTES];
    for start in piece.clone().step_by(BUFFER_BYTES) {
        let part = &mut buffer[..BUFFER_BYTES.min((piece.end - start) as usize)];
        file.read_exact_at(part, start)?;
        hasher.update(part);
    }
    Ok(hasher)
}

#[test]
fn hashes_are_those_of_the_standard() {
    assert_eq!(of_bytes(b"abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, vec![b'a'; 1_000_000]).unwrap();
    assert_eq!(of_file(file.path()).unwrap(), "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
}
