//! A request's passes while they wait. What they repeat of its opening is held once, so that their memory follows the
//! request's size and not the rows that it computes.

use crate::image::Image;
use crate::pass::{Pass, Segment};
use alloc::{collections::VecDeque, sync::Arc, vec::Vec};

/// Passes in order. Each is written out in full only when it is taken.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Passes {
    /// The tokens that the prompts start with.
    opening: Vec<u32>,
    folded: VecDeque<Folded>,
}

/// A pass without the rows that it has from the opening.
#[derive(Clone, Debug, PartialEq)]
struct Folded {
    /// The segments and the reads, with no tokens.
    outline: Pass,
    /// For each segment, how many of its first rows are the opening's.
    opening_rows: Vec<usize>,
    /// The other rows, segment after segment.
    own_tokens: Vec<u32>,
}

impl Passes {
    /// No passes yet, of prompts that start with these tokens.
    pub fn starting_with(opening: Vec<u32>) -> Self {
        Self { opening, folded: VecDeque::new() }
    }

    pub fn push(&mut self, mut pass: Pass) {
        let tokens = pass.replace_tokens(Vec::new());
        let mut opening_rows = Vec::new();
        let mut own_tokens = Vec::new();
        for segment in pass.segments() {
            let rows = &tokens[segment.rows.clone()];
            let repeated = rows.iter().zip(self.opening_at(segment)).take_while(|(row, known)| row == known).count();
            opening_rows.push(repeated);
            own_tokens.extend_from_slice(&rows[repeated..]);
        }
        own_tokens.shrink_to_fit();
        self.folded.push_back(Folded { outline: pass, opening_rows, own_tokens });
    }

    /// Replaces each image that has the key of one of these, which have their rows.
    pub fn fill_images(&mut self, encoded: &[Arc<Image>]) {
        for folded in &mut self.folded {
            folded.outline.fill_images(encoded);
        }
    }

    pub fn first(&self) -> Option<Pass> {
        self.iter().next()
    }

    pub fn pop_front(&mut self) -> Option<Pass> {
        let folded = self.folded.pop_front()?;
        Some(self.unfold(&folded))
    }

    pub fn iter(&self) -> impl Iterator<Item = Pass> {
        self.folded.iter().map(|folded| self.unfold(folded))
    }

    /// Each pass's segments and reads, with no tokens.
    pub(crate) fn outlines(&self) -> impl Iterator<Item = &Pass> {
        self.folded.iter().map(|folded| &folded.outline)
    }

    pub fn len(&self) -> usize {
        self.folded.len()
    }

    pub fn is_empty(&self) -> bool {
        self.folded.is_empty()
    }

    /// The rows of all the passes together.
    pub fn rows(&self) -> usize {
        self.folded.iter().filter_map(|folded| folded.outline.segments().last()).map(|last| last.rows.end).sum()
    }

    /// The sum of their [`Pass::outputs`].
    pub fn outputs(&self) -> usize {
        self.folded.iter().map(|folded| folded.outline.outputs()).sum()
    }

    /// About how much memory they hold.
    pub fn held_bytes(&self) -> usize {
        let of_pass = |Folded { outline, opening_rows, own_tokens }: &Folded| {
            let tables = size_of_val(outline.segments()) + size_of_val(&opening_rows[..]);
            size_of::<Folded>() + tables + 2 * size_of::<usize>() * outline.outputs() + size_of_val(&own_tokens[..])
        };
        size_of_val(&self.opening[..]) + self.folded.iter().map(of_pass).sum::<usize>()
    }

    fn opening_at(&self, segment: &Segment) -> &[u32] {
        self.opening.get(segment.rows_before..).unwrap_or_default()
    }

    fn unfold(&self, Folded { outline, opening_rows, own_tokens }: &Folded) -> Pass {
        let mut tokens = Vec::new();
        let mut own_tokens = own_tokens.iter();
        for (segment, &repeated) in outline.segments().iter().zip(opening_rows) {
            tokens.extend_from_slice(&self.opening_at(segment)[..repeated]);
            tokens.extend(own_tokens.by_ref().take(segment.rows.len() - repeated));
        }
        let mut pass = outline.clone();
        pass.replace_tokens(tokens);
        pass
    }
}

impl From<Pass> for Passes {
    fn from(pass: Pass) -> Self {
        let mut passes = Self::default();
        passes.push(pass);
        passes
    }
}

impl IntoIterator for Passes {
    type Item = Pass;
    type IntoIter = alloc::vec::IntoIter<Pass>;

    /// Writes them all out at once.
    fn into_iter(self) -> Self::IntoIter {
        Vec::from_iter(self.iter()).into_iter()
    }
}
