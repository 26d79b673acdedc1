//! Every kernel against the CPU's reference, on this card: a few at each start, and all of them on request.

mod bench;
mod cases;
mod error;
mod joint;
mod lockstep;
mod report;
mod reuse;
mod script;
mod shapes;
mod tower;

pub use report::Line;
pub use shapes::Shapes;

use super::card::Gpu;
use super::choice::choose;
use crate::options::Options;
use anyhow::{Context, Result};
use bench::{Bench, SMALL_ROWS};
use hunch_core::formats::Precision;
use hunch_core::model::Model;
use hunch_cuda::Suite;
use report::Report;
use script::Script;
use shapes::CheckShape;

const FULL_SIZE_ROWS: [usize; 5] = [1, 33, 288, 1100, 4128];
/// The SMs of a DGX Spark and of an RTX PRO 6000.
const FULL_SIZE_BLOCKS: [Option<usize>; 2] = [Some(48), Some(188)];
const START_UP_ROWS: usize = 300;

/// Checks all the kernels of the card that the options choose, and returns how many checks there were. A quick run
/// leaves out the layers of full size, and has pauses and packs in its first case alone. The card then stays open until the
/// process ends.
pub fn selftest(options: &Options, is_quick: bool, say: &mut dyn FnMut(&Line)) -> Result<usize> {
    hunch_cuda::keep_cards_open();
    let gpu = choose(options)?.context("the self-test checks GPU kernels against the CPU, and no GPU is in use.")?;
    // The test models are in the formats that their cases name.
    let gpu = Gpu { requantize: None, ..gpu };
    let mut report = begin(&gpu, say);
    check_all(&gpu, options.precision.is_some(), is_quick, &mut report)?;
    joint::SMALL.check(&gpu, &mut report)?;
    for head_width in [64, 72] {
        tower::Case::small(head_width).check(&gpu, &mut report)?;
    }
    if !is_quick {
        joint::LARGE.check(&gpu, &mut report)?;
        tower::Case::LARGE.check(&gpu, &mut report)?;
    }
    report.finish()
}

/// Checks the paths of the kernels that a model of these shapes takes.
pub fn check_start_up(gpu: &Gpu, shapes: &Shapes, say: &mut dyn FnMut(&Line)) -> Result<()> {
    let mut report = begin(gpu, say);
    for &shape in &shapes.layers {
        check_shape(gpu, shape, &mut report)?;
    }
    if shapes.has_joint_head {
        joint::SMALL.check(gpu, &mut report)?;
    }
    if let Some(head_width) = shapes.tower_head_width {
        tower::Case::small(head_width).check(gpu, &mut report)?;
    }
    report.finish().map(drop)
}

fn begin<'a>(Gpu { card, placement, .. }: &Gpu, say: &'a mut dyn FnMut(&Line)) -> Report<'a> {
    let mut report = Report::new(say);
    report.heading(format!(
        "hunch {} on {} ({} SMs), driver {}, weights {placement}",
        env!("CARGO_PKG_VERSION"),
        card.name,
        card.multiprocessors,
        card.driver(),
    ));
    report
}

/// A merged pass against the CPU, then its bits when paused and from packs, then the GEMMs at the model's hidden size.
fn check_shape(gpu: &Gpu, shape: CheckShape, report: &mut Report) -> Result<()> {
    let narrow = shape.narrow_case();
    let mut bench = Bench::new(gpu, &narrow, &narrow.model()?, SMALL_ROWS, report)?;
    let logits = bench.compare(&Script::Pass(cases::pass(narrow.requests)))?.logits;
    if !bench.report.has_failures() {
        bench.check_pauses_and_packs(&narrow, &logits)?;
    }
    drop(bench);
    if report.has_failures() {
        return Ok(());
    }
    let wide = shape.wide_case();
    let model = cases::without_memory(wide.model()?);
    Bench::new(gpu, &wide, &model, SMALL_ROWS, report)?.check_projections(&[START_UP_ROWS], &[None])
}

/// Unless a precision is named, every one that the kernels have, and the fallback.
fn check_all(gpu: &Gpu, is_precision_named: bool, is_quick: bool, report: &mut Report) -> Result<()> {
    let mut paths = vec![gpu.clone()];
    if !is_precision_named {
        paths = gpu.suite().precisions().iter().map(|&precision| gpu.at(precision)).collect();
    }
    let distinct = |model: &Model| {
        let mut narrowed: Vec<_> = paths.iter().map(|path| path.narrowed_to(model)).collect();
        narrowed.dedup_by_key(|path| (path.suite(), path.precision));
        narrowed
    };
    let mut checks_pauses = true;
    for case in cases::SMALL.iter().chain([&cases::SMALL_MIXTURE, &cases::SMALL_NVFP4_MIXTURE]) {
        let model = case.model()?;
        for path in distinct(&model) {
            let mut bench = Bench::new(&path, case, &model, SMALL_ROWS, report)?;
            let logits = bench.check_plain_passes(case)?;
            if checks_pauses {
                bench.check_pauses_and_packs(case, &logits)?;
            }
            checks_pauses = !is_quick;
        }
    }
    if is_quick {
        return Ok(());
    }
    let is_stepped = |suite| matches!(suite, Suite::Sm121 | Suite::Sm100);
    let has_bf16_gemm = gpu.suite() != Suite::Portable && paths.iter().any(|path| path.precision == Precision::Exact);
    for case in [cases::LARGE].iter().chain(has_bf16_gemm.then_some(&cases::LARGE_BF16)) {
        let model = case.model()?;
        for path in distinct(&model) {
            Bench::new(&path, case, &model, 2048, report)?.check_passes(case)?;
            let blocks = if is_stepped(path.suite()) { &FULL_SIZE_BLOCKS[..] } else { &[None] };
            Bench::new(&path, case, &cases::without_memory(model.clone()), 4160, report)?
                .check_projections(&FULL_SIZE_ROWS, blocks)?;
        }
    }
    for case in &cases::LARGE_MIXTURES {
        let model = case.model()?;
        distinct(&model)
            .iter()
            .try_for_each(|path| Bench::new(path, case, &model, 2048, report)?.check_passes(case))?;
    }
    Ok(())
}
