//! Which packs the device's pool holds, and where. It moves no bytes itself.
//!
//! The packs form a tree. A state continues its knowledge, and a causal state is a chain of packs, each of which ends
//! at a kept point. States with the same beginning share the packs of it, so a growing one holds its keys once.

mod entry;
mod eviction;
mod gap;
mod points;

pub use points::state_pages;

use super::job::{Block, Job, PackUse};
use crate::pack::{Held, Kept, Move, PackLayout, Reuse};
use alloc::{vec, vec::Vec};
use core::time::Duration;
use entry::{Entry, Key, Kind};
use eviction::Need;

/// What the pool holds now, and has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolStats {
    /// The packs of knowledge that it holds.
    pub held: usize,
    /// The bytes of all that it holds.
    pub held_bytes: usize,
    /// The part of those that is states'.
    pub state_bytes: usize,
    pub capacity_bytes: usize,
    /// The packs of knowledge that have been built.
    pub builds: u64,
    /// The packs of knowledge that have made room.
    pub evictions: u64,
    /// The rows of states that have made room.
    pub evicted_state_rows: u64,
}

/// The most that the pool holds of a job's first rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Found {
    /// The entry at whose kept point the job can go on.
    last: Option<u64>,
    pub knowledge_rows: usize,
    state_rows: usize,
    /// The most rows that the state shares with one in the pool, whether or not a point is kept there.
    shared_rows: usize,
}

impl Found {
    /// The rows that need not be computed.
    pub fn rows(&self) -> usize {
        self.knowledge_rows + self.state_rows
    }
}

/// The entries that one job's pass reads and writes. None moves or goes until the lease is given back.
#[derive(Default)]
pub struct Lease {
    /// The entries in the order of their rows: those that are held, and then those that the pass builds.
    chain: Vec<u64>,
    /// How many of them are held.
    held_entries: usize,
    pub held_rows: usize,
    pub kept_rows: usize,
    /// What becomes of the job's knowledge, if it has any.
    pub knowledge: Option<PackUse>,
}

/// The record of the device's pool.
pub struct Pool {
    layout: PackLayout,
    capacity_pages: usize,
    /// The entries by their ids, so each comes after its parent.
    entries: Vec<Entry>,
    next_id: u64,
    leases: u64,
    builds: u64,
    evictions: u64,
    evicted_state_rows: u64,
}

impl Pool {
    /// An empty pool of that layout and so many pages. With none, it never holds anything.
    pub fn new(size: Option<(PackLayout, usize)>) -> Self {
        let any = PackLayout { page_bytes: 1, state_pages: 0, delta_layers: 0, attention_layers: 1, head_row_bytes: 0 };
        let (layout, capacity_pages) = size.unwrap_or((any, 0));
        Self {
            layout,
            capacity_pages,
            entries: Vec::new(),
            next_id: 0,
            leases: 0,
            builds: 0,
            evictions: 0,
            evicted_state_rows: 0,
        }
    }

    pub fn find(&self, job: &Job) -> Found {
        self.find_among(job, |entry| entry.is_built)
    }

    /// Whether the job would find more once the passes under way have ended.
    pub fn is_building_for(&self, job: &Job) -> bool {
        self.find_among(job, |_| true).rows() > self.find(job).rows()
    }

    fn find_among(&self, job: &Job, counts: impl Fn(&Entry) -> bool) -> Found {
        let entries = || self.entries.iter().filter(|entry| counts(entry));
        let mut found = Found::default();
        if let Some(knowledge) = &job.knowledge {
            let rows = knowledge.tokens.len();
            let is_it = |entry: &&Entry| entry.key.agreement(job.client, Kind::Knowledge, knowledge) == rows;
            let Some(entry) = entries().find(is_it) else { return found };
            found.last = Some(entry.id);
            found.knowledge_rows = rows;
        }
        let Some(state) = &job.state else { return found };
        let kind = Kind::of_state(state);
        // The entries whose rows are all the job's, in order.
        let mut matched = vec![found.last];
        for entry in entries() {
            if matched.binary_search(&entry.parent).is_err() {
                continue;
            }
            let agreement = entry.key.agreement(job.client, kind, state);
            found.shared_rows = found.shared_rows.max(agreement);
            let leaves_a_row = kind == Kind::WholeState || agreement < state.tokens.len();
            if agreement < entry.key.rows.end || !leaves_a_row {
                continue;
            }
            matched.push(Some(entry.id));
            if entry.has_point && agreement > found.state_rows {
                found.last = Some(entry.id);
                found.state_rows = agreement;
            }
        }
        found
    }

    /// Where the rows that were found lie now.
    pub fn held(&self, found: &Found) -> Option<Held> {
        let point_page = self.point_page(self.entry(found.last?));
        let mut held = Held { ancestors: Vec::new(), beginning: Vec::new(), point_page };
        for entry in self.chain(found.last).into_iter().map(|id| self.entry(id)) {
            match entry.key.kind {
                Kind::Knowledge | Kind::WholeState => held.ancestors.push(entry.pack()),
                Kind::PartOfState => held.beginning.push(entry.pack()),
            }
        }
        Some(held)
    }

    /// Lends the job what is held of its first rows, and room for as much more of them as can be kept. The moves
    /// must be made, in order, before any pass takes another step.
    pub fn lend(&mut self, job: &Job, now: Duration) -> (Lease, Reuse, Vec<Move>) {
        self.leases += 1;
        let found = self.find(job);
        let chain = self.chain(found.last);
        let mut lease = Lease { held_entries: chain.len(), chain, held_rows: found.rows(), ..Lease::default() };
        for &id in &lease.chain {
            let number = self.leases;
            let entry = self.entry_mut(id);
            entry.is_reused = true;
            entry.used = number;
            entry.used_at = now;
            if Some(id) == found.last {
                entry.point_used = number;
            }
        }

        let mut moves = Vec::new();
        let mut reserve = |lease: &mut Lease, kind, block: &Block, ends: &[usize]| {
            let reserved = self.reserve(lease, job.client, (kind, block), found.state_rows, ends, now);
            reserved.map(|more| moves.extend(more)).is_some()
        };
        lease.knowledge = match &job.knowledge {
            None => None,
            Some(_) if found.knowledge_rows > 0 => Some(PackUse::Held),
            Some(block) if reserve(&mut lease, Kind::Knowledge, block, &[block.tokens.len()]) => Some(PackUse::Built),
            Some(_) => Some(PackUse::Off),
        };
        if let Some(state) = job.state.as_ref().filter(|_| lease.knowledge != Some(PackUse::Off)) {
            let points = points::points(state.mask, state.tokens.len(), found.state_rows, found.shared_rows);
            // With too little room for them all: only the last point, and then the same for ever shorter beginnings.
            let last_alone = (0..points.len()).rev().map(|last| &points[last..=last]);
            for ends in [&points[..]].into_iter().filter(|all| all.len() > 1).chain(last_alone) {
                if reserve(&mut lease, Kind::of_state(state), state, ends) {
                    break;
                }
            }
        }

        for &id in &lease.chain[..lease.held_entries] {
            self.entry_mut(id).users += 1;
        }
        let kept = |&id: &u64| {
            let entry = self.entry(id);
            let segment = usize::from(entry.key.kind != Kind::Knowledge && job.knowledge.is_some());
            (segment, Kept { offset: entry.key.rows.start, pack: entry.pack(), point_page: self.point_page(entry) })
        };
        let reuse =
            Reuse { held: self.held(&found), kept: lease.chain[lease.held_entries..].iter().map(kept).collect() };
        (lease, reuse, moves)
    }

    /// Adds unbuilt entries to the lease, for the block's rows from `start` to each of `ends`. Returns the moves that
    /// make room for them, or `None` if there can be none.
    fn reserve(
        &mut self,
        lease: &mut Lease,
        client: usize,
        (kind, block): (Kind, &Block),
        start: usize,
        ends: &[usize],
        now: Duration,
    ) -> Option<Vec<Move>> {
        let starts = [start].into_iter().chain(ends.iter().copied());
        let parts: Vec<_> = starts.zip(ends).map(|(start, &end)| start..end).collect();
        let pages = parts.iter().map(|rows| self.layout.pack_pages(rows.len()) + self.layout.point_pages()).sum();
        let gap = self.make_room(&Need { kind, pages, packs: parts.len(), ancestors: &lease.chain, now })?;
        // A short step of a trace has proved its worth with the trace, and the next one needs it.
        let is_reused = ends.last().is_some_and(|&end| end - start < start);
        let mut first_page = gap.first_page;
        for rows in parts {
            lease.kept_rows += rows.len();
            let entry = Entry {
                id: self.next_id,
                parent: lease.chain.last().copied(),
                key: Key::new(client, kind, block, rows),
                first_page,
                has_point: true,
                is_built: false,
                users: 1,
                is_reused,
                used: self.leases,
                point_used: self.leases,
                used_at: now,
            };
            self.next_id += 1;
            first_page += self.pages_of(&entry);
            lease.chain.push(entry.id);
            self.entries.push(entry);
        }
        Some(gap.moves)
    }

    /// Ends a lease. What its pass was to keep is held from now on if that `is_complete`, and is otherwise given up.
    pub fn end_lease(&mut self, lease: &Lease, is_complete: bool) {
        for &id in &lease.chain {
            self.entry_mut(id).users -= 1;
        }
        let (held, built) = lease.chain.split_at(lease.held_entries);
        if !is_complete {
            self.entries.retain(|entry| !built.contains(&entry.id));
            return;
        }
        for &id in built {
            self.entry_mut(id).is_built = true;
        }
        self.builds += u64::from(lease.knowledge == Some(PackUse::Built));
        // The point that it went on from stays for now, in case its newest rows are replaced.
        if let (Some(&last), Some((_, earlier))) = (built.last(), held.split_last()) {
            self.thin(earlier, self.entry(last).key.rows.end);
        }
    }

    /// Drops the points among these entries that a state whose last point is at `last` does not want, except where
    /// states part.
    fn thin(&mut self, chain: &[u64], last: usize) {
        for &id in chain {
            let Entry { key, has_point, users, .. } = self.entry(id);
            let is_spare = key.kind == Kind::PartOfState && *has_point && !points::is_wanted(key.rows.end, last);
            if is_spare && *users == 0 && self.entries.iter().filter(|entry| entry.parent == Some(id)).count() == 1 {
                self.entry_mut(id).has_point = false;
            }
        }
    }

    pub fn stats(&self) -> PoolStats {
        let mut stats = PoolStats {
            capacity_bytes: self.capacity_pages * self.layout.page_bytes,
            builds: self.builds,
            evictions: self.evictions,
            evicted_state_rows: self.evicted_state_rows,
            ..PoolStats::default()
        };
        for entry in self.entries.iter().filter(|entry| entry.is_built) {
            let bytes = self.pages_of(entry) * self.layout.page_bytes;
            stats.held_bytes += bytes;
            match entry.key.kind {
                Kind::Knowledge => stats.held += 1,
                Kind::WholeState | Kind::PartOfState => stats.state_bytes += bytes,
            }
        }
        stats
    }

    fn index(&self, id: u64) -> usize {
        self.entries.binary_search_by_key(&id, |entry| entry.id).expect("an entry outlives its children and its users")
    }

    fn entry(&self, id: u64) -> &Entry {
        &self.entries[self.index(id)]
    }

    fn entry_mut(&mut self, id: u64) -> &mut Entry {
        let index = self.index(id);
        &mut self.entries[index]
    }

    /// An entry's ancestors and itself, the root first.
    fn chain(&self, last: Option<u64>) -> Vec<u64> {
        let mut chain: Vec<_> = core::iter::successors(last, |&id| self.entry(id).parent).collect();
        chain.reverse();
        chain
    }

    fn point_page(&self, entry: &Entry) -> usize {
        entry.first_page + self.layout.pack_pages(entry.key.rows.len())
    }

    fn pages_of(&self, entry: &Entry) -> usize {
        self.layout.pack_pages(entry.key.rows.len()) + usize::from(entry.has_point) * self.layout.point_pages()
    }
}
