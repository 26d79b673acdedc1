//! `hunch selftest`: every kernel against the CPU's reference, on this card.

mod cases;
mod lockstep;
mod watched;

use crate::device::{Device, DeviceArgs};
use crate::kernels::IMAGES;
use anyhow::{Result, bail};
use cases::Case;
use hunch_core::formats::Precision;
use hunch_core::forward::{Forward, Runner};
use hunch_core::model::Model;
use hunch_core::pass::Pass;
use hunch_cuda::{Card, Cuda, Settings};

/// Holds every case's pass in one panel.
const PANEL_ROWS: usize = 2048;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    device: DeviceArgs,
    /// Leave out the layers of full size.
    #[arg(long, env = "HUNCH_QUICK")]
    quick: bool,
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
}

pub fn run(args: &Args) -> Result<()> {
    let Device::Cuda { card, precision, .. } = Device::choose(&args.device)? else {
        bail!("the self-test checks GPU kernels against the CPU, and no GPU is in use.");
    };
    let version = env!("CARGO_PKG_VERSION");
    println!(
        "hunch {version} on {} ({}, {} SMs), driver {}",
        card.name,
        card.target()?,
        card.multiprocessors,
        card.driver()
    );
    // Unless one is named, the fallback is checked too.
    let mut precisions = vec![precision];
    if args.device.precision.is_none() && precision != Precision::Exact {
        precisions.push(Precision::Exact);
    }

    let mut report = Report::default();
    for case in cases::SMALL.iter().chain((!args.quick).then_some(&cases::LARGE)) {
        let model = case.model()?;
        for &precision in if model.is_quantized() { &precisions[..] } else { &[Precision::Exact] } {
            println!("{}, {}", case.name, precision.name());
            check(&card, case, &model, precision, &mut report)?;
        }
    }
    if report.failures > 0 {
        bail!("{} of {} checks failed. Please report this output as a bug.", report.failures, report.checks);
    }
    println!("all {} checks passed", report.checks);
    Ok(())
}

fn check(card: &Card, case: &Case, model: &Model, precision: Precision, report: &mut Report) -> Result<()> {
    let settings = Settings { precision, max_pass_rows: PANEL_ROWS, panel_rows: PANEL_ROWS };
    let (mut gpu, mut cpu) =
        (hunch_cuda::load(card, IMAGES, model, settings)?, hunch_cpu::load(model, precision, None)?);
    let merged = cases::pass(case.requests);

    let mut errors = lockstep::Errors::new();
    let logits = lockstep::compare(&mut gpu, &mut cpu, &merged, &mut errors)?;
    for (operation, error) in errors {
        let limit = lockstep::tolerance(operation, precision);
        report.line(error <= limit, &format!("{:<13} error {error:.1e}, limit {limit:.1e}", format!("{operation:?}")));
    }

    let alone: Vec<_> = case.requests.iter().map(|&request| cases::pass(&[request])).collect();
    let each: Result<Vec<_>, _> = alone.iter().map(|pass| gpu.run(pass.clone())).collect();
    report.same_bits("alone and merged", &each?.concat(), &logits);

    let mut odd_variants = Vec::new();
    for variant in 0..gpu.backend.variants() {
        gpu.backend.pin_variant(Some(variant));
        if gpu.run(merged.clone())? != logits {
            odd_variants.push(variant);
        }
    }
    gpu.backend.pin_variant(None);
    let but = if odd_variants.is_empty() { String::new() } else { format!(" but {odd_variants:?}") };
    report.line(odd_variants.is_empty(), &format!("same bits with every tile shape{but}"));

    gpu.backend.set_panel_rows(64);
    report.same_bits("in short panels, two passes taking turns", &take_turns(&mut gpu, &alone)?, &logits);
    Ok(())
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
