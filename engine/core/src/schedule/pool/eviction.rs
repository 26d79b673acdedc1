//! What makes room in the pool: the least recently used, but what has proved its worth only after what has not.

use super::Pool;
use super::entry::{Entry, Kind};
use super::gap::{Gap, Stretch, find_gap};
use crate::pack::MAX_PACKS;
use alloc::{vec, vec::Vec};
use core::cmp::Reverse;
use core::time::Duration;

/// Knowledge that has been used within this time is in steady use.
const STEADY_USE: Duration = Duration::from_secs(600);

/// How hard an entry is held on to. An entry's rank is never below a descendant's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Spare,
    /// Among the most recent of those that have been reused. They have at most half of the pool, so that what is new
    /// has time to be reused too.
    Proved,
    /// Knowledge in steady use, which only other knowledge can push out.
    Steady,
}

/// An entry that can go, or its kept point alone.
#[derive(Clone, Copy)]
struct Victim {
    index: usize,
    is_point: bool,
    rank: Rank,
    used: u64,
}

/// What room is wanted for.
pub struct Need<'a> {
    pub kind: Kind,
    pub pages: usize,
    pub packs: usize,
    /// The entries that the new ones continue, in order. They may move, but not go.
    pub ancestors: &'a [u64],
    pub now: Duration,
}

impl Pool {
    /// Evicts and moves entries until there is a gap. `None`, with nothing changed, if there can be none.
    pub(super) fn make_room(&mut self, need: &Need) -> Option<Gap> {
        let victims = self.victims(need);
        let mut sizes: Vec<usize> = self.entries.iter().map(|entry| self.pages_of(entry)).collect();
        let mut free_pages = self.capacity_pages - sizes.iter().sum::<usize>();
        let mut packs = sizes.len();
        for given_up in 0..=victims.len() {
            if let Some(&Victim { index, is_point, .. }) = victims[..given_up].last() {
                let freed = if is_point { self.layout.point_pages() } else { sizes[index] };
                sizes[index] -= freed;
                free_pages += freed;
                packs -= usize::from(!is_point);
            }
            if free_pages < need.pages || packs + need.packs > MAX_PACKS {
                continue;
            }
            let Some(gap) = find_gap(&self.stretches(&sizes), need.pages, self.capacity_pages) else { continue };
            let moved_pages: usize = gap.moves.iter().map(|moved| moved.pages).sum();
            // A state may never be asked for again, so rather than move more pages than its own it has more evicted.
            let is_dear = need.kind != Kind::Knowledge && moved_pages > need.pages;
            if is_dear && victims.get(given_up).is_some_and(|next| next.rank == Rank::Spare) {
                continue;
            }
            self.evict(&victims[..given_up]);
            for moved in &gap.moves {
                let entry = self.entries.iter_mut().find(|entry| entry.first_page == moved.from);
                entry.expect("what moves is an entry").first_page = moved.to;
            }
            return Some(gap);
        }
        None
    }

    /// The pages that the entries would take at these sizes, in order.
    fn stretches(&self, sizes: &[usize]) -> Vec<Stretch> {
        let stretch = |(entry, &pages): (&Entry, &usize)| Stretch {
            first_page: entry.first_page,
            pages,
            is_movable: entry.users == 0,
        };
        let mut taken: Vec<_> = self.entries.iter().zip(sizes).map(stretch).filter(|taken| taken.pages > 0).collect();
        taken.sort_unstable_by_key(|taken| taken.first_page);
        taken
    }

    fn ranks(&self, now: Duration) -> Vec<Rank> {
        let mut ranks = vec![Rank::Spare; self.entries.len()];
        let mut most_recent_first: Vec<_> = self.entries.iter().enumerate().collect();
        most_recent_first.sort_by_key(|(_, entry)| Reverse(entry.used));
        let mut reused_pages = 0;
        for (index, entry) in most_recent_first {
            if entry.key.kind == Kind::Knowledge && now.saturating_sub(entry.used_at) < STEADY_USE {
                ranks[index] = Rank::Steady;
            } else if entry.is_reused {
                reused_pages += self.pages_of(entry);
                if reused_pages <= self.capacity_pages / 2 {
                    ranks[index] = Rank::Proved;
                }
            }
        }
        ranks
    }

    /// All that may go, in the order that it would. An entry comes after its descendants, and after its own point.
    fn victims(&self, need: &Need) -> Vec<Victim> {
        let mut victims = Vec::new();
        for (index, (entry, rank)) in self.entries.iter().zip(self.ranks(need.now)).enumerate() {
            if entry.users > 0 {
                continue;
            }
            let is_passed_over = entry.has_point && entry.point_used < entry.used;
            if is_passed_over && entry.key.kind == Kind::PartOfState {
                victims.push(Victim { index, is_point: true, rank: Rank::Spare, used: entry.point_used });
            }
            let is_protected = rank == Rank::Steady && need.kind != Kind::Knowledge;
            if !is_protected && need.ancestors.binary_search(&entry.id).is_err() {
                victims.push(Victim { index, is_point: false, rank, used: entry.used });
            }
        }
        victims.sort_unstable_by_key(|victim| (victim.rank, victim.used, Reverse(victim.index)));
        victims
    }

    fn evict(&mut self, victims: &[Victim]) {
        let mut gone = Vec::new();
        for victim in victims {
            let entry = &mut self.entries[victim.index];
            if victim.is_point {
                entry.has_point = false;
                continue;
            }
            gone.push(entry.id);
            match entry.key.kind {
                Kind::Knowledge => self.evictions += 1,
                Kind::WholeState | Kind::PartOfState => self.evicted_state_rows += entry.key.rows.len() as u64,
            }
        }
        self.entries.retain(|entry| !gone.contains(&entry.id));
    }
}
