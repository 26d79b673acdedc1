//! The measurements that reach past HTTP to the GPU, and so need a server of our own.

use super::ceilings::Ceilings;
use super::filler::Filler;
use super::gemms;
use super::profile::Profile;
use crate::device::{DeviceInfo, Place};
use crate::engine::Engine;
use anyhow::{Context, Result, anyhow};
use clap::builder::BoolishValueParser;
use hunch_cuda::Card;

#[derive(clap::Args, Clone, Copy)]
#[group(skip)]
pub struct Args {
    /// First time each GEMM on its own, against the card's measured peaks
    #[arg(long, env = "HUNCH_GEMMS", conflicts_with = "url", value_parser = BoolishValueParser::new())]
    gemms: bool,
    /// First time each operation of the sweep's passes, against the card's measured peaks
    #[arg(long, env = "HUNCH_PROFILE", conflicts_with = "url", value_parser = BoolishValueParser::new())]
    profile: bool,
}

#[derive(Default)]
pub struct Measured {
    pub ceilings: Option<Ceilings>,
    pub profile: Vec<Profile>,
}

fn no_gpu(flag: &str) -> anyhow::Error {
    anyhow!("{flag} measures GPU kernels, and no GPU is in use.\nLeave it out to time whole passes on the CPU.")
}

impl Args {
    /// One that was given.
    pub fn flag(self) -> Option<&'static str> {
        self.profile.then_some("--profile").or(self.gemms.then_some("--gemms"))
    }

    /// Spares loading a model that could not be measured.
    pub fn check(self, place: Place) -> Result<()> {
        let is_cpu = || place == Place::Cpu || Card::all().is_ok_and(|cards| cards.is_empty());
        self.flag().filter(|_| is_cpu()).map_or(Ok(()), |flag| Err(no_gpu(flag)))
    }

    /// Prints as it goes.
    pub fn measure(self, engine: &Engine, place: Place, sweep: &[usize]) -> Result<Measured> {
        let Some(flag) = self.flag() else { return Ok(Measured::default()) };
        let ordinal = if let Place::Cuda(ordinal) = place { ordinal } else { 0 };
        let measured = engine.on_gpu(|forward| {
            let DeviceInfo { card, precision, kernels, weights, .. } = &engine.info().device;
            println!("{} on {card}: {}, {kernels} kernels, weights {weights}", engine.info().model, precision.name());
            let ceilings = Ceilings::measure(&forward.backend, Card::all()?.get(ordinal).context("the card is gone")?)?;
            println!("{ceilings}");
            if self.gemms {
                gemms::run(forward, &ceilings)?;
            }
            let mut profile = Vec::new();
            // The sweep says which sizes it leaves out.
            for &rows in sweep.iter().filter(|&&rows| self.profile && rows <= engine.limits().per_question_context) {
                let pass = Filler::prompt(engine, rows)?.passes.pop().context("the prompt has no pass")?;
                let point = Profile::measure(forward, pass, &ceilings)
                    .with_context(|| format!("the profile of {rows} rows failed"))?;
                println!("\n{point}");
                profile.push(point);
            }
            Ok(Measured { ceilings: Some(ceilings), profile })
        });
        measured.ok_or_else(|| no_gpu(flag))?
    }
}
