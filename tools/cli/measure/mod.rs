//! The measurements that reach past HTTP to the GPU, and so need a server of our own.

mod ceilings;
mod gemms;
mod profile;

use anyhow::{Context, Result, anyhow};
use ceilings::Ceilings;
use clap::builder::BoolishValueParser;
use hunch_core::family::Prompt;
use hunch_core::json::Value;
use hunch_core::request::Request;
use hunch_cuda::Card;
use hunch_eval::bench::Filler;
use hunch_runtime::internal::{Backend, DeviceInfo};
use hunch_runtime::{Device, Engine};
use profile::Profile;
use serde::Serialize;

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

/// The fields that these measurements add to a receipt.
#[derive(Default, Serialize)]
pub struct Measured {
    #[serde(skip_serializing_if = "Option::is_none")]
    ceilings: Option<Ceilings>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    profile: Vec<Profile>,
}

/// The prompt of the sweep's request of `rows`.
fn filler_prompt(engine: &Engine, rows: usize) -> Result<Prompt> {
    let model = &engine.info().model;
    let prompt = |body: &Value| {
        let request = Request::from_value(body.clone(), model);
        request
            .and_then(|request| engine.prompter().prepare(request))
            .map(|prepared| prepared.prompt)
            .map_err(|refusal| anyhow!("{refusal}"))
    };
    prompt(&Filler::request(model, rows, |body| Ok(prompt(body)?.input_tokens))?)
}

fn no_gpu(flag: &str) -> anyhow::Error {
    anyhow!("{flag} measures GPU kernels, and no GPU is in use.\nLeave it out to time whole passes on the CPU.")
}

impl Args {
    /// One of these flags that was given, if any was.
    pub fn flag(self) -> Option<&'static str> {
        self.profile.then_some("--profile").or(self.gemms.then_some("--gemms"))
    }

    /// Spares loading a model that could not be measured.
    pub fn check(self, device: Device) -> Result<()> {
        let is_cpu = || device == Device::Cpu || Card::all().is_ok_and(|cards| cards.is_empty());
        self.flag().filter(|_| is_cpu()).map_or(Ok(()), |flag| Err(no_gpu(flag)))
    }

    /// Makes the measurements that were asked for, and prints them as it goes.
    pub fn measure(self, engine: &Engine, device: Device, sweep: &[usize]) -> Result<Measured> {
        let Some(flag) = self.flag() else { return Ok(Measured::default()) };
        let ordinal = if let Device::Cuda(ordinal) = device { ordinal } else { 0 };
        let mut session = engine.session();
        let Backend::Cuda(forward) = session.backend() else { return Err(no_gpu(flag)) };
        let DeviceInfo { card, precision, kernels, weights, .. } = &engine.info().device;
        println!("{} on {card}: {}, {kernels} kernels, weights {weights}", engine.info().model, precision.name());
        let ceilings = Ceilings::measure(&forward.backend, Card::all()?.get(ordinal).context("the card is gone")?)?;
        println!("{ceilings}");
        if self.gemms {
            gemms::run(forward, &ceilings)?;
        }
        let mut profile = Vec::new();
        // The sweep says which sizes it leaves out.
        for &rows in
            sweep.iter().filter(|&&rows| self.profile && rows <= engine.prompter().limits().per_question_context)
        {
            let pass = filler_prompt(engine, rows)?.passes.first().context("the prompt has no pass")?;
            let point = Profile::measure(forward, pass, &ceilings)
                .with_context(|| format!("the profile of {rows} rows failed"))?;
            println!("\n{point}");
            profile.push(point);
        }
        Ok(Measured { ceilings: Some(ceilings), profile })
    }
}
