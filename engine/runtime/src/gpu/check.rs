//! The start-up check of a card's kernels, in this process or in a child.
//!
//! A child has a deadline. It exists because a trap ends a process's use of the card, and a hang cannot be ended from
//! inside.

use super::card::Gpu;
use super::choice::choose;
use super::selftest::{Line, Shapes, check_start_up};
use crate::ladder::{Check, Failure};
use crate::options::{Advanced, Device, KernelCheck, Kernels, Options, Placement};
use anyhow::{Context, Result, bail, ensure};
use hunch_core::formats::Precision;
use hunch_cuda::{MemoryPlan, OpenCard};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

/// The command of the `hunch` binary that calls [`check_as_child`] with its one argument.
pub const CHECK_COMMAND: &str = "check-kernels";
/// How long a child that was killed may take to end.
const REAPING: Duration = Duration::from_secs(10);

/// What a child is to check, and on what. It travels as JSON.
#[derive(Serialize, Deserialize)]
struct Order {
    /// The parent's own kernels, which must be the child's for its check to mean anything.
    kernels_digest: String,
    ordinal: usize,
    kernels: Kernels,
    /// The precision's spelling.
    precision: String,
    placement: Placement,
    allows_int8_keys: bool,
    budget_bytes: Option<u64>,
    cache_dir: Option<OsString>,
    shapes: Shapes,
}

/// Opens the card and checks the kernels that a model of these shapes will take. `least` is the smallest plan for that model.
pub fn open_and_check(
    gpu: &Gpu,
    shapes: Shapes,
    least: &MemoryPlan,
    check: &KernelCheck,
) -> Result<(OpenCard, Option<Failure>)> {
    let (program, deadline) = match check {
        KernelCheck::Off => return Ok((gpu.card.open()?, None)),
        KernelCheck::InProcess => return Ok((gpu.card.open()?, in_this_process(gpu, shapes)?)),
        KernelCheck::Child { program, deadline } => (program, *deadline),
    };
    // This process opens the card meanwhile only if two contexts take no more than the model is sure to.
    if !(least.has_room_for_the_check() && gpu.card.is_shareable()) {
        let failure = in_a_child(gpu, shapes, program, deadline)?;
        return Ok((gpu.card.open()?, failure));
    }
    let beside_us = Gpu { budget_bytes: gpu.budget_bytes.map(|budget| budget - least.context_bytes), ..gpu.clone() };
    std::thread::scope(|scope| {
        let opening = scope.spawn(|| gpu.card.open());
        let failure = in_a_child(&beside_us, shapes, program, deadline)?;
        let open = opening.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        Ok((open, failure))
    })
}

fn failure(gpu: &Gpu, timed_out: bool, what_happened: &str) -> Result<Failure> {
    let path = gpu.path()?;
    let report = format!("On {}, {path} {what_happened}", gpu.card.name);
    Ok(Failure { check: Check::Kernel { timed_out }, path, report })
}

/// Gives `say` the lines that a report needs, which are all but those of what passed.
fn run(gpu: &Gpu, shapes: &Shapes, mut say: impl FnMut(&Line)) -> Result<()> {
    // The shapes are those of the model once it is requantized.
    check_start_up(&Gpu { requantize: None, ..gpu.clone() }, shapes, &mut |line| {
        if !matches!(line, Line::Passed(_)) {
            say(line);
        }
    })
}

fn in_this_process(gpu: &Gpu, shapes: Shapes) -> Result<Option<Failure>> {
    let mut said = String::new();
    match run(gpu, &shapes, |line| said += &format!("{line}\n")) {
        Ok(()) => Ok(None),
        Err(error) => failure(gpu, false, &format!("failed:\n{said}{error:#}")).map(Some),
    }
}

fn in_a_child(gpu: &Gpu, shapes: Shapes, program: &Path, deadline: Duration) -> Result<Option<Failure>> {
    // The folder is ours to remove, since the child may be killed.
    let scratch = gpu.scratch_folder()?;
    let order = Order {
        kernels_digest: gpu.kernels_digest("")?,
        ordinal: gpu.card.ordinal,
        kernels: gpu.kernels,
        precision: gpu.precision.spelling().into(),
        placement: gpu.placement,
        allows_int8_keys: gpu.allows_int8_keys,
        budget_bytes: gpu.budget_bytes,
        cache_dir: scratch.as_ref().map(|scratch| scratch.path().into()),
        shapes,
    };
    let (mut child, output) = spawn(program, &order)?;
    let Ok(said) = output.recv_timeout(deadline) else {
        let failure = failure(gpu, true, &format!("did not finish in {deadline:?}."))?;
        if !kill(child) && gpu.budget_bytes.is_some() {
            let cause = "Its process cannot be ended and still holds memory, so the memory budget cannot be kept.";
            bail!("{}\n{cause}", failure.report);
        }
        return Ok(Some(failure));
    };
    // Waiting would close its input, which it takes for the end of this process.
    let _input = child.stdin.take();
    let status = child.wait()?;
    if status.success() {
        return Ok(None);
    }
    failure(gpu, false, &format!("failed ({status}):\n{}", said.trim_end())).map(Some)
}

/// Starts the child. The channel gets all that it wrote, once it has ended.
fn spawn(program: &Path, order: &Order) -> Result<(Child, mpsc::Receiver<String>)> {
    let (mut output, writer) = std::io::pipe()?;
    let child = Command::new(program)
        .args([CHECK_COMMAND, &serde_json::to_string(order)?])
        .stdin(Stdio::piped())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()
        .with_context(|| format!("cannot start {} to check the GPU's kernels", program.display()))?;
    let (send, receive) = mpsc::channel();
    std::thread::spawn(move || {
        let mut said = Vec::new();
        let _ = output.read_to_end(&mut said);
        let _ = send.send(String::from_utf8_lossy(&said).into_owned());
    });
    Ok((child, receive))
}

/// Returns whether the child has ended. It holds its memory until then, and one that is stuck in the driver may never.
fn kill(mut child: Child) -> bool {
    let _ = child.kill();
    let (send, reaped) = mpsc::channel();
    std::thread::spawn(move || send.send(child.wait()));
    reaped.recv_timeout(REAPING).is_ok()
}

/// The child's side of the check. It aborts the process as soon as standard input ends, and so cannot outlive its parent.
pub fn check_as_child(order: &str, say: impl FnMut(&Line)) -> Result<()> {
    std::thread::spawn(|| {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        std::process::abort();
    });
    let order: Order = serde_json::from_str(order).context("the check was asked for by another release")?;
    let options = Options {
        device: Device::Cuda(order.ordinal),
        precision: Precision::spelled(&order.precision),
        int8_keys: order.allows_int8_keys,
        memory_budget_bytes: order.budget_bytes,
        cache_dir: order.cache_dir.map(Into::into),
        advanced: Advanced { kernels: order.kernels, placement: order.placement, ..Advanced::default() },
        ..Options::default()
    };
    hunch_cuda::keep_cards_open();
    let gpu = choose(&options)?.context("no GPU is in use")?;
    ensure!(gpu.kernels_digest("")? == order.kernels_digest, "the checking program was built with other kernels");
    run(&gpu, &order.shapes, say)
}
