//! Which packs the device's pool holds, and where. The least recently used make room.

use crate::pack::{Pack, PackLayout};
use alloc::vec::Vec;

struct Entry {
    tokens: Vec<u32>,
    pack: Pack,
    pages: usize,
    is_built: bool,
}

/// What the pool holds now, and has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolStats {
    pub held: usize,
    pub held_bytes: usize,
    pub capacity_bytes: usize,
    pub builds: u64,
    pub evictions: u64,
}

/// So that finding a pack and a gap stays quick where packs are tiny.
const MOST_PACKS: usize = 256;

pub struct Pool {
    room: Option<(PackLayout, usize)>,
    /// The most recently used last.
    entries: Vec<Entry>,
    builds: u64,
    evictions: u64,
}

impl Pool {
    pub fn new(room: Option<(PackLayout, usize)>) -> Self {
        Self { room, entries: Vec::new(), builds: 0, evictions: 0 }
    }

    pub fn find(&self, tokens: &[u32]) -> Option<Pack> {
        self.entries.iter().find(|entry| entry.is_built && entry.tokens == tokens).map(|entry| entry.pack)
    }

    pub fn touch(&mut self, pack: Pack) {
        if let Some(index) = self.entries.iter().position(|entry| entry.pack == pack) {
            self.entries[index..].rotate_left(1);
        }
    }

    /// A place to build in. `None`, with nothing evicted, if those tokens have one already or no gap can be made
    /// beside the packs `in_use`.
    pub fn reserve(&mut self, tokens: &[u32], in_use: &[Pack]) -> Option<Pack> {
        let (layout, capacity) = self.room?;
        if self.entries.iter().any(|entry| entry.tokens == tokens) {
            return None;
        }
        let pages = layout.pages(tokens.len());
        // The first gap that opens as more and more of the oldest are given up.
        let first_page = (0..=self.entries.len()).find_map(|given_up| {
            let kept =
                self.entries.iter().enumerate().filter(|(age, entry)| *age >= given_up || in_use.contains(&entry.pack));
            let mut taken: Vec<_> = kept.map(|(_, entry)| (entry.pack.first_page, entry.pages)).collect();
            taken.sort_unstable();
            let starts = [0].into_iter().chain(taken.iter().map(|(first, pages)| first + pages));
            let ends = taken.iter().map(|(first, _)| *first).chain([capacity]);
            starts.zip(ends).find(|(start, end)| start + pages <= *end).map(|(start, _)| start)
        })?;

        let before = self.entries.len();
        self.entries.retain(|entry| {
            entry.pack.first_page + entry.pages <= first_page || first_page + pages <= entry.pack.first_page
        });
        let oldest = self.entries.iter().position(|entry| !in_use.contains(&entry.pack));
        if let Some(oldest) = oldest.filter(|_| self.entries.len() >= MOST_PACKS) {
            self.entries.remove(oldest);
        }
        self.evictions += (before - self.entries.len()) as u64;
        let pack = Pack { first_page, rows: tokens.len() };
        self.entries.push(Entry { tokens: tokens.to_vec(), pack, pages, is_built: false });
        Some(pack)
    }

    pub fn mark_built(&mut self, pack: Pack) {
        self.entries.iter_mut().filter(|entry| entry.pack == pack).for_each(|entry| entry.is_built = true);
        self.builds += 1;
    }

    /// Gives up a place whose build did not end.
    pub fn release(&mut self, pack: Pack) {
        self.entries.retain(|entry| entry.pack != pack);
    }

    pub fn stats(&self) -> PoolStats {
        let (page_bytes, capacity) = self.room.map_or((0, 0), |(layout, pages)| (layout.page_bytes, pages));
        let held = || self.entries.iter().filter(|entry| entry.is_built);
        PoolStats {
            held: held().count(),
            held_bytes: held().map(|entry| entry.pages * page_bytes).sum(),
            capacity_bytes: capacity * page_bytes,
            builds: self.builds,
            evictions: self.evictions,
        }
    }
}
