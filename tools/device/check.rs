//! The start-up check of a card's kernels.
//!
//! It runs in a child process with a deadline, because a trap ends a process's use of the card and a hang cannot be
//! ended from inside.

use super::room::Demand;
use super::{Cuda, Requantize, path_name, warn_of_fallback};
use crate::selftest::Likeness;
use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use hunch_core::model::Model;
use serde::Serialize;
use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

const REAPING: Duration = Duration::from_secs(10);

/// What `/v1/info` says of it.
#[derive(Clone, Debug, Serialize)]
pub struct KernelCheck {
    ms: u128,
    /// The precision and kernels that failed, if any did.
    fell_back_from: Option<String>,
}

impl Cuda {
    /// These kernels if they pass; else, with a warning, the portable ones if those do.
    ///
    /// A model that does not fit is refused here.
    pub fn checked(&self, stored: &Model, max_pass_rows: usize) -> Result<(Self, KernelCheck)> {
        let (started, demand) = (Instant::now(), Demand { model: stored, max_pass_rows, free_bytes: None });
        let model = &*Requantize::apply(self.requantize, stored);
        let this = self.narrowed_to(model);
        let least = self.plan(Demand { free_bytes: Some(0), ..demand })?;
        if !least.fits(self.budget_bytes, None) {
            // The refusal's advice should fit in what is free too, if the budget holds a context to ask with.
            let asks = self.budget_bytes >= Some(least.context_bytes);
            let free_bytes = asks.then(|| self.card.open()?.free_bytes()).and_then(Result::ok);
            self.admit(Demand { free_bytes, ..demand })?;
        }

        // This process opens the card meanwhile only if two contexts take no more than the model is sure to.
        let opens_meanwhile = least.has_room_for_the_check() && self.card.is_shareable();
        let budget_bytes =
            self.budget_bytes.map(|budget| budget - if opens_meanwhile { least.context_bytes } else { 0 });
        let (fault, open) = std::thread::scope(|scope| {
            let opening = opens_meanwhile.then(|| scope.spawn(|| self.card.open()));
            let fault = this.fault(model, budget_bytes);
            (fault, opening.map(|opening| opening.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))))
        });
        let (fault, open) = (fault?, open.unwrap_or_else(|| self.card.open())?);
        // Before any report, since a card that is too full looks like a faulty one.
        self.admit(Demand { free_bytes: Some(open.free_bytes()?), ..demand })?;

        let check = |fell_back_from| KernelCheck { ms: started.elapsed().as_millis(), fell_back_from };
        let Some(mut report) = fault else { return Ok((Self { open: Some(Arc::new(open)), ..this }, check(None))) };
        drop(open);
        if let Some(fallback) = this.fallback() {
            warn_of_fallback(&mut std::io::stderr(), "KERNEL", &report);
            match fallback.fault(model, self.budget_bytes)? {
                None => return Ok((fallback, check(Some(this.path()?)))),
                Some(second) => report += &format!("\n{second}"),
            }
        }
        bail!(
            "the GPU's kernels fail their check, so their answers cannot be trusted.\n{report}\n\
             Please report these lines with the output of `hunch selftest`. --device cpu runs without the card."
        )
    }

    fn path(&self) -> Result<String> {
        Ok(path_name(self.precision, &self.card.kernels_name(self.suite)?))
    }

    /// What went wrong, if anything did.
    fn fault(&self, model: &Model, budget_bytes: Option<u64>) -> Result<Option<String>> {
        let name = |value: Option<clap::builder::PossibleValue>| value.map(|value| value.get_name().to_owned());
        // The path of the running binary, even if the file has been replaced since.
        let mut command = Command::new("/proc/self/exe");
        command.args(["selftest", "--device", &format!("cuda:{}", self.card.ordinal)]);
        command.args(["--precision", self.precision.spelling()]);
        command.arg("--kernels").args(name(self.kernels().to_possible_value()));
        command.arg("--weights").args(name(self.placement.to_possible_value()));
        command.args(budget_bytes.map(|bytes| format!("--memory-budget={bytes}B")));
        for likeness in Likeness::of(model) {
            command.arg("--start-up").arg(likeness.to_string());
        }
        command.args(model.head.joint().map(|_| "--start-up-joint"));
        // Ours to remove, since the child may be killed.
        let scratch = self.scratch_folder()?;
        if let Some(scratch) = &scratch {
            command.arg("--cache-dir").arg(scratch.path());
        }

        // The child ends when its input does, so it cannot outlive this process.
        let (mut output, writer) = std::io::pipe()?;
        command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer);
        let mut child = command.spawn().context("cannot start the check of the GPU's kernels")?;
        drop(command);
        let (send, receive) = mpsc::channel();
        std::thread::spawn(move || {
            let mut said = Vec::new();
            let _ = output.read_to_end(&mut said);
            let _ = send.send(String::from_utf8_lossy(&said).into_owned());
        });

        let on = format!("On {}, {}", self.card.name, self.path()?);
        let Ok(said) = receive.recv_timeout(self.check_deadline) else {
            let _ = child.kill();
            let report = format!("{on} did not finish in {:?} (--kernel-check-seconds).", self.check_deadline);
            // It holds its memory until it is reaped, and one that is stuck in the driver may never be.
            let (send, reaped) = mpsc::channel();
            std::thread::spawn(move || send.send(child.wait()));
            if reaped.recv_timeout(REAPING).is_err() && budget_bytes.is_some() {
                bail!(
                    "{report}\nIts process cannot be ended and still holds memory, so --memory-budget cannot be kept."
                );
            }
            return Ok(Some(report));
        };
        let _input = child.stdin.take();
        let status = child.wait()?;
        let failures: Vec<_> = said.lines().filter(|line| !line.starts_with("  ok")).collect();
        Ok((!status.success()).then(|| format!("{on} failed ({status}):\n{}", failures.join("\n"))))
    }
}
