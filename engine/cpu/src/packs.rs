//! The pool of packs, in the heap.

use hunch_core::pack::{Move, Pack, PackLayout};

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

    pub fn make_room(&mut self, pack: Pack) {
        let end = self.start_of(pack.first_page + self.layout.pages(pack.rows)).max(self.values.len());
        self.values.reserve_exact(end - self.values.len());
        self.values.resize(end, 0.0);
    }

    pub fn move_pages(&mut self, Move { from, to, pages }: Move) {
        let [from, to, values] = [from, to, pages].map(|pages| self.start_of(pages));
        self.values.copy_within(from..from + values, to);
    }

    /// Each of these starts with what is asked for, and runs on to the pool's end.
    pub fn keys(&self, pack: Pack, layer: usize) -> &[f32] {
        &self.values[self.start_of(self.layout.keys_page(pack, layer))..]
    }

    pub fn keys_mut(&mut self, pack: Pack, layer: usize) -> &mut [f32] {
        let start = self.start_of(self.layout.keys_page(pack, layer));
        &mut self.values[start..]
    }

    pub fn state(&self, pack: Pack, layer: usize) -> &[f32] {
        &self.values[self.start_of(self.layout.state_page(pack, layer))..]
    }

    pub fn state_mut(&mut self, pack: Pack, layer: usize) -> &mut [f32] {
        let start = self.start_of(self.layout.state_page(pack, layer));
        &mut self.values[start..]
    }
}
