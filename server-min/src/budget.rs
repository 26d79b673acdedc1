//! The bytes held for all clients together: bodies that are arriving, requests that wait, responses that are unread.

use hunch_core::refusal::Refusal;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub const MAX_BUFFERED_BYTES: usize = 8 * crate::MAX_BODY_BYTES;
/// The bytes of each lease that are not counted, so that large bodies cannot lock small ones out. The limits on
/// connections and on the queue bound the sum.
pub const SMALL_BYTES: usize = 64 << 10;

/// The count of the bytes that all leases hold.
#[derive(Clone, Default)]
pub struct Budget(Arc<AtomicUsize>);

/// A share of the budget, given back when it is dropped.
pub struct Lease {
    budget: Budget,
    counted_bytes: usize,
}

impl Budget {
    pub fn lease(&self) -> Lease {
        Lease { budget: self.clone(), counted_bytes: 0 }
    }

    pub fn used_bytes(&self) -> usize {
        self.0.load(Relaxed)
    }
}

impl Lease {
    /// Counts `bytes` in any case, since they are in memory already. The error tells their holder to let them go.
    pub fn hold(&mut self, bytes: usize) -> Result<(), Refusal> {
        let counted = bytes.saturating_sub(SMALL_BYTES);
        let before = std::mem::replace(&mut self.counted_bytes, counted);
        if counted <= before {
            self.budget.0.fetch_sub(before - counted, Relaxed);
        } else if self.budget.0.fetch_add(counted - before, Relaxed) + (counted - before) > MAX_BUFFERED_BYTES {
            return Err(busy(&format!("The server holds its limit of {MAX_BUFFERED_BYTES} bytes of large requests.")));
        }
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.budget.0.fetch_sub(self.counted_bytes, Relaxed);
    }
}

pub fn busy(cause: &str) -> Refusal {
    Refusal::new(529, "overloaded_error", &format!("{cause} Try again shortly."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_budget_refuses_large_bodies_only_and_only_until_a_lease_ends() {
        let budget = Budget::default();
        let mut first = budget.lease();
        let mut second = budget.lease();
        first.hold(SMALL_BYTES + MAX_BUFFERED_BYTES).unwrap();
        second.hold(SMALL_BYTES).unwrap();
        assert_eq!(second.hold(SMALL_BYTES + 1).unwrap_err().status, 529);
        drop(first);
        second.hold(SMALL_BYTES + 7).unwrap();
        assert_eq!(budget.used_bytes(), 7);
        second.hold(0).unwrap();
        assert_eq!(budget.used_bytes(), 0);
    }
}
