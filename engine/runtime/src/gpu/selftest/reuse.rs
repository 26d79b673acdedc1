//! Passes that leave rows in the pool as they compute them, and passes that go on from there.

use anyhow::{Context, Result, ensure};
use hunch_core::forward::{DynForward, Forward};
use hunch_core::pack::{Held, Kept, Move, POINT_ROWS, Pack, PackLayout, Reuse};
use hunch_core::pass::Pass;
use hunch_cuda::Cuda;

/// Hands out the pool's pages in order.
struct Pages {
    layout: PackLayout,
    next: usize,
    end: usize,
}

impl Pages {
    /// All but the first page, so that what is kept can be moved down.
    fn of(gpu: &Forward<Cuda>) -> Result<Self> {
        let (layout, end) = gpu.capacity().packs.context("the back end has no pool of packs")?;
        Ok(Self { layout, next: 1, end })
    }

    /// Room for the first `rows` of a segment.
    fn keep(&mut self, rows: usize) -> Result<Kept> {
        let pack = Pack { first_page: self.next, rows };
        let point_page = pack.first_page + self.layout.pack_pages(rows);
        self.next = point_page + self.layout.point_pages();
        ensure!(self.next <= self.end, "the card has too little free memory for the check's packs");
        Ok(Kept { offset: 0, pack, point_page })
    }
}

/// The logits of the passes as they keep their first segments, and then those of the rest of them as one pass, once
/// the packs have been moved.
pub fn from_packs(gpu: &mut Forward<Cuda>, passes: &[Pass]) -> Result<[Vec<f32>; 2]> {
    let mut pages = Pages::of(gpu)?;
    let mut keeping = Vec::new();
    let mut rest = Pass::default();
    for pass in passes {
        let kept = pages.keep(pass.segments()[0].rows.len())?;
        keeping.extend(gpu.run(pass.reusing(&Reuse { held: None, kept: vec![(0, kept)] }))?);
        let moved = Pack { first_page: kept.pack.first_page - 1, ..kept.pack };
        let held = Held { ancestors: vec![moved], beginning: Vec::new(), point_page: kept.point_page - 1 };
        rest.append(pass, &Reuse { held: Some(held), kept: Vec::new() });
    }
    gpu.move_pages(Move { from: 1, to: 0, pages: pages.next - 1 })?;
    Ok([keeping, gpu.run(rest)?])
}

/// The logits of a pass as it keeps its causal `segment` up to the first kept point, with the segments before it, and
/// then those of the rest of it.
pub fn from_a_point(gpu: &mut Forward<Cuda>, pass: &Pass, segment: usize) -> Result<[Vec<f32>; 2]> {
    let mut pages = Pages::of(gpu)?;
    let mut kept = Vec::new();
    for (index, ancestor) in pass.segments()[..segment].iter().enumerate() {
        kept.push((index, pages.keep(ancestor.rows.len())?));
    }
    let ancestors = kept.iter().map(|(_, kept)| kept.pack).collect();
    let beginning = pages.keep(POINT_ROWS)?;
    kept.push((segment, beginning));
    let keeping = gpu.run(pass.reusing(&Reuse { held: None, kept }))?;
    let held = Held { ancestors, beginning: vec![beginning.pack], point_page: beginning.point_page };
    Ok([keeping, gpu.run(pass.reusing(&Reuse { held: Some(held), kept: Vec::new() }))?])
}
