//! The rows of `kernels-ptx/cards.txt`: which kernels each kind of card runs.

use crate::suite::Suite;

const TABLE: &str = include_str!("../../../kernels-ptx/cards.txt");

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Architecture {
    /// A compute capability such as `9.0`, or `12.*` for any minor version.
    capability: &'static str,
    /// The compiler's name for it.
    pub target: &'static str,
    /// The kernels written for it.
    pub suite: Suite,
    /// The cards that have it, for messages.
    pub cards: String,
}

impl Architecture {
    fn parse(row: &'static str) -> Self {
        let words: Vec<_> = row.split_whitespace().collect();
        let suite = match words[2] {
            "portable" => Suite::Portable,
            "sm90" => Suite::Sm90,
            "sm100" => Suite::Sm100,
            "sm121" => Suite::Sm121,
            folder => unreachable!("cards.txt names {folder}, which has no suite"),
        };
        Self { capability: words[0], target: words[1], suite, cards: words[3..].join(" ") }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        TABLE.lines().filter(|line| !line.starts_with('#')).map(Self::parse)
    }

    /// The row for a compute capability, if there is one.
    pub fn of((major, minor): (usize, usize)) -> Option<Self> {
        let spellings = [format!("{major}.{minor}"), format!("{major}.*")];
        Self::all().find(|row| spellings.iter().any(|spelling| spelling == row.capability))
    }
}

#[test]
fn a_capability_takes_the_first_row_that_matches() {
    let found = |capability| Architecture::of(capability).map(|row| (row.target, row.suite));
    assert_eq!(found((8, 6)), Some(("sm_80", Suite::Portable)));
    assert_eq!(found((8, 9)), Some(("sm_89", Suite::Portable)));
    assert_eq!(found((9, 0)), Some(("sm_90a", Suite::Sm90)));
    assert_eq!(found((10, 3)), Some(("sm_100f", Suite::Sm100)));
    assert_eq!(found((12, 1)), Some(("sm_121a", Suite::Sm121)));
    assert_eq!(found((12, 0)), Some(("sm_120f", Suite::Sm121)));
    assert_eq!(found((7, 5)), None);
}
