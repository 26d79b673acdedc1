//! Hashing a file in pieces, from states that may be wrong.

use crate::sha256::{of_bytes, of_pieces};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::sync::LazyLock;

const PIECE_BYTES: usize = 128;

static POOL: LazyLock<ThreadPool> = LazyLock::new(|| ThreadPoolBuilder::new().num_threads(3).build().unwrap());

fn hashed(content: &[u8], remembered: &[u8]) -> (String, Vec<u8>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    of_pieces(file.path(), PIECE_BYTES as u64, remembered, &POOL).unwrap()
}

fn flipped(bytes: &[u8], bit: Index) -> Vec<u8> {
    let bit = bit.index(8 * bytes.len());
    let mut bytes = bytes.to_vec();
    bytes[bit / 8] ^= 1 << (bit % 8);
    bytes
}

/// What this thread has read from files, by the kernel's count.
fn bytes_read() -> usize {
    let counts = std::fs::read_to_string("/proc/thread-self/io").unwrap();
    counts.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap()
}

#[test]
fn with_the_right_states_no_piece_is_left_to_the_calling_thread() {
    let content = vec![7; 100 * PIECE_BYTES];
    let read_here = |remembered: &[u8]| {
        let before = bytes_read();
        hashed(&content, remembered);
        bytes_read() - before
    };
    assert!(read_here(&[]) >= content.len());
    assert!(read_here(&hashed(&content, &[]).1) < content.len() / 10);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_hash_is_the_files_own_whatever_is_remembered(
        content in prop::collection::vec(any::<u8>(), 1..5 * PIECE_BYTES),
        [bit, state_bit, cut] in any::<[Index; 3]>(),
    ) {
        let sound = hashed(&content, &[]);
        let (digest, states) = &sound;
        prop_assert_eq!(digest, &of_bytes(&content));
        for remembered in [states, &flipped(states, state_bit), &states[..cut.index(states.len())], &states.repeat(2)] {
            prop_assert_eq!(&hashed(&content, remembered), &sound);
        }

        // The sound file's states lead to its digest from any piece after the damage. So do forged ones, which follow
        // the damaged file up to some point.
        let damaged = flipped(&content, bit);
        let (_, own_states) = hashed(&damaged, &[]);
        let cut = cut.index(states.len());
        for remembered in [states, &own_states, &[&own_states[..cut], &states[cut..]].concat()] {
            prop_assert_eq!(hashed(&damaged, remembered).0, of_bytes(&damaged));
        }
    }
}
