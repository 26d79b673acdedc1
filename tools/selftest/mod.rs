//! `hunch selftest`: every kernel against the CPU's reference, on this card.

mod cases;
mod error;
mod joint;
mod lockstep;
mod script;
pub mod watched;

pub use cases::Likeness;

use crate::device::{self, Device, DeviceArgs};
use crate::kernels::IMAGES;
use crate::store::CacheArgs;
use anyhow::{Result, bail};
use cases::Case;
use hunch_core::formats::Precision;
use hunch_core::forward::{Forward, Runner, Stepper};
use hunch_core::model::Model;
use hunch_core::pack::{Move, Pack, PackLayout};
use hunch_core::pass::Pass;
use hunch_cpu::Cpu;
use hunch_cuda::{Cuda, Settings, Suite};
use lockstep::Compared;
use script::{PERIOD, Script};

const FULL_SIZE_ROWS: [usize; 5] = [1, 33, 288, 1100, 4128];
/// The SMs of a DGX Spark and of an RTX PRO 6000.
const FULL_SIZE_BLOCKS: [Option<usize>; 2] = [Some(48), Some(188)];
const START_UP_ROWS: usize = 300;
/// Holds the longest first segment of any case.
const POOL_BYTES: u64 = 16 << 20;

#[derive(clap::Args)]
#[command(mut_args(|flag| crate::fetch::hide(flag, &["requantize"])))]
pub struct Args {
    #[command(flatten)]
    device: DeviceArgs,
    #[command(flatten)]
    cache: CacheArgs,
    /// Leave out the layers of full size.
    #[arg(long, env = "HUNCH_QUICK", value_parser = clap::builder::BoolishValueParser::new())]
    quick: bool,
    /// Run the start-up check for a model like this, and end as soon as standard input does.
    #[arg(long, hide = true)]
    start_up: Vec<Likeness>,
    /// That model has a joint head.
    #[arg(long, hide = true)]
    start_up_joint: bool,
}

#[derive(Default)]
struct Report {
    checks: usize,
    failures: usize,
}

impl Report {
    fn line(&mut self, passed: bool, text: &str) {
        self.checks += 1;
        self.failures += usize::from(!passed);
        println!("  {:<6} {text}", if passed { "ok" } else { "FAILED" });
    }

    fn same_bits(&mut self, how: &str, got: &[f32], wanted: &[f32]) {
        let same = got.iter().map(|x| x.to_bits()).eq(wanted.iter().map(|x| x.to_bits()));
        self.line(same, &format!("same bits {how}"));
    }

    /// Passes if nothing is listed.
    fn same_bits_but(&mut self, how: &str, exceptions: &[String]) {
        let but = if exceptions.is_empty() { String::new() } else { format!(", but for {}", exceptions.join("; ")) };
        self.line(exceptions.is_empty(), &format!("same bits {how}{but}"));
    }
}

pub fn run(args: &Args) -> Result<()> {
    if !args.start_up.is_empty() {
        std::thread::spawn(|| {
            let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            std::process::abort();
        });
    }
    hunch_cuda::keep_cards_open();
    let Device::Cuda(cuda) = Device::choose(&args.device, args.cache.root())? else {
        bail!("the self-test checks GPU kernels against the CPU, and no GPU is in use.");
    };
    let (version, card) = (env!("CARGO_PKG_VERSION"), &cuda.card);
    println!(
        "hunch {version} on {} ({} SMs), driver {}, weights {}",
        card.name,
        card.multiprocessors,
        card.driver(),
        cuda.placement
    );

    let mut report = Report::default();
    match &args.start_up[..] {
        [] => check_all(&cuda, args, &mut report)?,
        likenesses => likenesses.iter().try_for_each(|likeness| check_start_up(&cuda, *likeness, &mut report))?,
    }
    if args.start_up.is_empty() || args.start_up_joint {
        joint::SMALL.check(&cuda, args.start_up_joint, &mut report)?;
    }
    if args.start_up.is_empty() && !args.quick {
        joint::LARGE.check(&cuda, false, &mut report)?;
    }
    if report.failures > 0 {
        bail!("{} of {} checks failed. Please report this output as a bug.", report.failures, report.checks);
    }
    println!("all {} checks passed", report.checks);
    Ok(())
}

fn check_start_up(cuda: &device::Cuda, likeness: Likeness, report: &mut Report) -> Result<()> {
    let [small, large] = likeness.cases();
    let (small_model, large_model) = (small.model()?, cases::without_memory(large.model()?));
    Bench::new(cuda, &small, &small_model, 512, report)?.compare(&Script::Pass(cases::pass(small.requests)))?;
    if report.failures > 0 {
        return Ok(());
    }
    Bench::new(cuda, &large, &large_model, 512, report)?.check_projections(&[START_UP_ROWS], &[None])
}

/// Unless a precision is named, every one that the kernels have, and the fallback.
fn check_all(cuda: &device::Cuda, args: &Args, report: &mut Report) -> Result<()> {
    let mut paths = vec![cuda.clone()];
    if args.device.precision.is_none() {
        paths = cuda.suite.precisions().iter().map(|&precision| cuda.at(precision)).collect();
    }
    let distinct = |model: &Model| {
        let mut narrowed: Vec<_> = paths.iter().map(|path| path.narrowed_to(model)).collect();
        narrowed.dedup_by_key(|path| (path.suite, path.precision));
        narrowed
    };
    for case in cases::SMALL.iter().chain([&cases::SMALL_MIXTURE]) {
        let model = case.model()?;
        for path in distinct(&model) {
            Bench::new(&path, case, &model, 512, report)?.check_passes(case)?;
        }
    }
    if args.quick {
        return Ok(());
    }
    let is_stepped = |suite| matches!(suite, Suite::Sm121 | Suite::Sm100);
    let has_bf16_gemm = cuda.suite != Suite::Portable && paths.iter().any(|path| path.precision == Precision::Exact);
    for case in [cases::LARGE].iter().chain(has_bf16_gemm.then_some(&cases::LARGE_BF16)) {
        let model = case.model()?;
        for path in distinct(&model) {
            Bench::new(&path, case, &model, 2048, report)?.check_passes(case)?;
            let blocks = if is_stepped(path.suite) { &FULL_SIZE_BLOCKS[..] } else { &[None] };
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

/// One model on both back ends.
struct Bench<'a> {
    gpu: Forward<Cuda>,
    cpu: Forward<Cpu>,
    precision: Precision,
    report: &'a mut Report,
}

impl<'a> Bench<'a> {
    /// A pass of up to `rows` is one panel.
    fn new(cuda: &device::Cuda, case: &Case, model: &Model, rows: usize, report: &'a mut Report) -> Result<Self> {
        Self::named(cuda, case.name, model, [rows; 2], report)
    }

    fn named(
        cuda: &device::Cuda,
        name: &str,
        model: &Model,
        [panel_rows, rows]: [usize; 2],
        report: &'a mut Report,
    ) -> Result<Self> {
        let precision = cuda.precision;
        println!("{name}: {}, {} kernels", precision.name(), cuda.card.kernels_name(cuda.suite)?);
        let scratch = cuda.scratch_folder()?;
        let settings = Settings {
            panel_rows: Some(panel_rows),
            pack_bytes: POOL_BYTES,
            ..cuda.settings(rows, scratch.as_ref().map(|dir| dir.path()))
        };
        let gpu = hunch_cuda::load(&cuda.card, IMAGES, model, settings)?;
        Ok(Self { gpu, cpu: hunch_cpu::load(model, precision, None)?, precision, report })
    }

    fn compare(&mut self, script: &Script) -> Result<Compared> {
        let compared = lockstep::compare(&mut self.gpu, &mut self.cpu, script)?;
        for (&operation, &error) in &compared.errors {
            let (name, limit) = (format!("{operation:?}"), error::tolerance(operation, self.precision));
            self.report.line(error <= limit, &format!("{name:<13} error {error:.1e}, limit {limit:.1e}"));
        }
        Ok(compared)
    }

    fn check_passes(&mut self, case: &Case) -> Result<()> {
        let merged = cases::pass(case.requests);
        let logits = self.compare(&Script::Pass(merged.clone()))?.logits;
        let (gpu, report) = (&mut self.gpu, &mut *self.report);

        let alone: Vec<_> = case.requests.iter().map(|&request| cases::pass(&[request])).collect();
        let each: Result<Vec<_>, _> = alone.iter().map(|pass| gpu.run(pass.clone())).collect();
        report.same_bits("alone and merged", &each?.concat(), &logits);

        // Few blocks, so that each takes several tiles.
        let mut exceptions = Vec::new();
        for variant in 0..gpu.backend.variants() {
            gpu.backend.pin(Some(variant), (gpu.model.geometry.hidden < 1024).then_some(3));
            if gpu.run(merged.clone())? != logits {
                exceptions.push(format!("variant {variant}"));
            }
        }
        gpu.backend.pin(None, None);
        report.same_bits_but("in every variant", &exceptions);

        gpu.backend.set_panel_rows(64);
        report.same_bits("in short panels, two passes taking turns", &take_turns(gpu, &alone)?, &logits);
        report.same_bits("from held packs", &from_packs(gpu, &alone)?, &logits);
        Ok(())
    }

    /// The model's DeltaNet has no memory.
    fn check_projections(&mut self, row_counts: &[usize], grids: &[Option<usize>]) -> Result<()> {
        let known = self.compare(&Script::Projections(PERIOD))?;
        for &rows in row_counts {
            let mut exceptions = Vec::new();
            for (variant, &blocks) in
                (0..self.gpu.backend.variants()).flat_map(|v| grids.iter().map(move |grid| (v, grid)))
            {
                self.gpu.backend.pin(Some(variant), blocks);
                let operations = lockstep::departures(&mut self.gpu, &known, rows)?;
                if !operations.is_empty() {
                    let grid = blocks.map_or(String::new(), |blocks| format!(" on {blocks} blocks"));
                    exceptions.push(format!("variant {variant}{grid} in {operations:?}"));
                }
            }
            let grids = if grids.len() > 1 { " and grid" } else { "" };
            self.report.same_bits_but(&format!("at {rows} rows in every variant{grids}"), &exceptions);
        }
        Ok(())
    }
}

fn take_turns(gpu: &mut Forward<Cuda>, passes: &[Pass]) -> Result<Vec<f32>> {
    let mut states = passes.iter().map(|pass| gpu.begin(pass.clone())).collect::<Result<Vec<_>, _>>()?;
    let mut logits = vec![None; passes.len()];
    while logits.contains(&None) {
        for (state, logits) in states.iter_mut().zip(&mut logits).filter(|(_, logits)| logits.is_none()) {
            *logits = gpu.step(state)?;
        }
    }
    Ok(logits.into_iter().flatten().flatten().collect())
}

/// Stores and moves each pass's first segment, and then runs all that is left as one pass.
fn from_packs(gpu: &mut Forward<Cuda>, passes: &[Pass]) -> Result<Vec<f32>> {
    let (layout, mut first_page, mut rest) = (PackLayout::new(&gpu.model, 2), 0, Pass::default());
    for pass in passes {
        let first = &pass.segments()[0];
        let pages = layout.pages(first.rows.len());
        gpu.run(Pass::storing(&pass.tokens()[first.rows.clone()], first.mask, first_page + 1))?;
        gpu.move_pages(Move { from: first_page + 1, to: first_page, pages })?;
        rest.append(pass, Some(Pack { first_page, rows: first.rows.len() }));
        first_page += pages;
    }
    Ok(gpu.run(rest)?)
}
