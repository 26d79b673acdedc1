//! The pool of packs, in the heap.

use hunch_core::pack::{Kept, Move, Pack, PackLayout};

/// The pool of packs, which takes memory only as it fills.
///
/// Each slice that it gives starts with what is asked for, and runs on to the pool's end.
pub struct Packs {
    pub layout: PackLayout,
    pub most_pages: usize,
    values: Vec<f32>,
}

impl Packs {
    pub fn new(layout: PackLayout) -> Self {
        Self { layout, most_pages: 0, values: Vec::new() }
    }

    fn start_of(&self, page: usize) -> usize {
        page * self.layout.page_bytes / size_of::<f32>()
    }

    fn at(&self, page: usize) -> &[f32] {
        &self.values[self.start_of(page)..]
    }

    fn at_mut(&mut self, page: usize) -> &mut [f32] {
        let start = self.start_of(page);
        &mut self.values[start..]
    }

    /// Grows until it has the pages of these rows and of their kept point.
    pub fn make_room(&mut self, Kept { pack, point_page, .. }: &Kept) {
        let pack_end = pack.first_page + self.layout.pack_pages(pack.rows);
        let end = self.start_of(pack_end.max(point_page + self.layout.point_pages())).max(self.values.len());
        self.values.reserve_exact(end - self.values.len());
        self.values.resize(end, 0.0);
    }

    pub fn move_pages(&mut self, Move { from, to, pages }: Move) {
        let [from, to, values] = [from, to, pages].map(|pages| self.start_of(pages));
        self.values.copy_within(from..from + values, to);
    }

    pub fn keys(&self, pack: Pack, layer: usize) -> &[f32] {
        self.at(self.layout.keys_page(pack, layer))
    }

    pub fn keys_mut(&mut self, pack: Pack, layer: usize) -> &mut [f32] {
        self.at_mut(self.layout.keys_page(pack, layer))
    }

    pub fn state(&self, point_page: usize, layer: usize) -> &[f32] {
        self.at(self.layout.state_page(point_page, layer))
    }

    pub fn state_mut(&mut self, point_page: usize, layer: usize) -> &mut [f32] {
        self.at_mut(self.layout.state_page(point_page, layer))
    }

    pub fn head_rows(&self, pack: Pack) -> &[f32] {
        self.at(self.layout.head_page(pack))
    }

    pub fn head_rows_mut(&mut self, pack: Pack) -> &mut [f32] {
        self.at_mut(self.layout.head_page(pack))
    }
}
