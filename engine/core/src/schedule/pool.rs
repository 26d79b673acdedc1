//! Which packs the device's pool holds, and where. The least recently used make room.

use crate::pack::{Move, Pack, PackLayout};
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

/// The first gap of `pages`, with each pack before it slid down as far as it may go.
fn find_gap(
    kept: &[&Entry],
    may_move: &dyn Fn(&Entry) -> bool,
    pages: usize,
    capacity: usize,
) -> Option<(usize, Vec<Move>)> {
    let mut kept = kept.to_vec();
    kept.sort_unstable_by_key(|entry| entry.pack.first_page);
    let (mut free, mut moves) = (0, Vec::new());
    for entry in kept {
        let from = entry.pack.first_page;
        if free + pages <= from {
            break;
        }
        let to = if may_move(entry) { free } else { from };
        moves.extend((to < from).then_some(Move { from, to, pages: entry.pages }));
        free = to + entry.pages;
    }
    (free + pages <= capacity).then_some((free, moves))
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

    /// A place to build in, and the packs to move, in order, before it is free. `None`, with nothing evicted, if those
    /// tokens have a place already or no gap can be made beside the packs `in_use`, which stay where they are.
    pub fn reserve(&mut self, tokens: &[u32], in_use: &[Pack]) -> Option<(Pack, Vec<Move>)> {
        let (layout, capacity) = self.room?;
        if self.entries.iter().any(|entry| entry.tokens == tokens) {
            return None;
        }
        let pages = layout.pages(tokens.len());
        let is_kept = |given_up, (age, entry): (usize, &Entry)| age >= given_up || in_use.contains(&entry.pack);
        let (given_up, (first_page, moves)) = (0..=self.entries.len()).find_map(|given_up| {
            let kept: Vec<_> = self
                .entries
                .iter()
                .enumerate()
                .filter(|&each| is_kept(given_up, each))
                .map(|(_, entry)| entry)
                .collect();
            let gap = |may_move: &dyn Fn(&Entry) -> bool| find_gap(&kept, may_move, pages, capacity);
            let gap = gap(&|_| false).or_else(|| gap(&|entry| !in_use.contains(&entry.pack)));
            Some((given_up, gap.filter(|_| kept.len() < MOST_PACKS)?))
        })?;

        let before = self.entries.len();
        let entries = core::mem::take(&mut self.entries).into_iter().enumerate();
        self.entries =
            entries.filter(|(age, entry)| is_kept(given_up, (*age, entry))).map(|(_, entry)| entry).collect();
        self.evictions += (before - self.entries.len()) as u64;
        for Pack { first_page, .. } in self.entries.iter_mut().map(|entry| &mut entry.pack) {
            *first_page = moves.iter().find(|moved| moved.from == *first_page).map_or(*first_page, |moved| moved.to);
        }
        let pack = Pack { first_page, rows: tokens.len() };
        self.entries.push(Entry { tokens: tokens.to_vec(), pack, pages, is_built: false });
        Some((pack, moves))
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
