//! SHA-256 in lower-case hex, as `sha256sum` prints it.

use sha2::{Digest, Sha256};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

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
    // Small enough to stay in a core's L2 between the copy and the hash.
    let mut reader = BufReader::with_capacity(256 << 10, File::open(path)?);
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

#[test]
fn hashes_are_those_of_the_standard() {
    assert_eq!(of_bytes(b"abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, vec![b'a'; 1_000_000]).unwrap();
    assert_eq!(of_file(file.path()).unwrap(), "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
}
