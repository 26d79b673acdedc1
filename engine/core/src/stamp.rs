//! Tells from a file's metadata whether its bytes may have changed. Weights are mapped, so a write into their file
//! changes the running model. The kernel stamps a file before it changes a byte: if the stamp is the same after a
//! pass, the pass read the bytes that were checked.

/// What the file system says of an open file. Times are seconds and nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub bytes: u64,
    /// When it was last written to. A copy can put the old time back.
    pub modified: (i64, i64),
    /// When its inode last changed, which nothing can put back.
    pub changed: (i64, i64),
    /// How many names it has.
    pub links: u64,
}

/// What became of a file's bytes between two stamps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Unchanged,
    Written,
    /// It has a new owner, mode or name, or was copied over with its old time. Only its bytes can tell which.
    Doubtful,
}

impl Stamp {
    pub fn since(self, then: Self) -> Verdict {
        if (self.bytes, self.modified) != (then.bytes, then.modified) {
            Verdict::Written
        } else if self.changed != then.changed && self.links == then.links {
            Verdict::Doubtful
        } else {
            // A link that came or went explains the inode's change.
            Verdict::Unchanged
        }
    }
}

#[test]
fn only_a_link_explains_a_changed_inode() {
    let then = Stamp { bytes: 9, modified: (1, 0), changed: (1, 0), links: 1 };
    let later = Stamp { changed: (1, 1), ..then };
    assert_eq!(then.since(then), Verdict::Unchanged);
    assert_eq!(later.since(then), Verdict::Doubtful);
    assert_eq!(Stamp { links: 0, ..later }.since(then), Verdict::Unchanged);
    assert_eq!(Stamp { links: 0, bytes: 8, ..later }.since(then), Verdict::Written);
    assert_eq!(Stamp { modified: (1, 1), ..later }.since(then), Verdict::Written);
}
