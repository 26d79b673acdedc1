//! The benchmark's server, which may need random weights first, and have its kernels measured.

use super::kernels::{self, Measured};
use crate::device::Device;
use crate::eval::target;
pub use crate::eval::target::{Server, Target};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    kernels: kernels::Args,
    #[command(flatten)]
    pub server: target::Args,
}

/// With what was measured, if the server is this process.
pub fn reach(
    args: &Args,
    is_synthetic: bool,
    is_tiny: bool,
    sweep: &[usize],
    default_context: Option<usize>,
) -> Result<(Target, Option<Measured>)> {
    let kernels = args.kernels;
    if let Some(target) = args.server.find(!is_synthetic && kernels.flag().is_none())? {
        return Ok((target, None));
    }
    let mut engine = args.server.engine();
    engine.default_context = default_context;
    let place = engine.device.device;
    kernels.check(place)?;
    // Deleted as soon as the model is loaded. What is mapped stays readable.
    let scratch = (is_synthetic && engine.model.model.is_none()).then(tempfile::tempdir).transpose();
    let scratch = scratch.context("cannot make a folder for the random weights. Check TMPDIR")?;
    if let Some(scratch) = &scratch {
        ensure!(
            is_tiny || Device::choose(&engine.device, None)?.gpu().is_some(),
            "without a GPU the full-size model would take days over these prompts.\nAdd --tiny, or give --model a \
                 folder from `hunch synth`."
        );
        engine.model.model = Some(synthesize(scratch.path(), is_tiny)?);
    }
    let sweep = sweep.to_vec();
    let (target, measured) = args.server.start(engine, move |engine| kernels.measure(engine, place, &sweep))?;
    Ok((target, Some(measured)))
}

fn synthesize(scratch: &Path, is_tiny: bool) -> Result<PathBuf> {
    const LIKE: &str = "d3-ultra-nvfp4";
    // A folder is served under its own name.
    let dir = scratch.join(format!("{}-{LIKE}", if is_tiny { "tiny" } else { "random" }));
    eprintln!("writing random weights to {}", dir.display());
    let mut synth = std::process::Command::new(std::env::current_exe()?);
    synth.args(["synth", "--like", LIKE]).args(is_tiny.then_some("--tiny")).arg("--out").arg(&dir);
    let status = synth.stdout(std::io::stderr()).status().context("cannot run `hunch synth`")?;
    ensure!(status.success(), "`hunch synth` failed ({status}). TMPDIR chooses where it writes.");
    Ok(dir)
}
