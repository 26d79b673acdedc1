//! The start-up check of a card's kernels.
//!
//! It runs in a child process with a deadline, because a trap ends a process's use of the card and a hang cannot be
//! ended from inside.

use super::{Cuda, path_name, warn_of_fallback};
use crate::selftest::Likeness;
use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use hunch_core::model::Model;
use serde::Serialize;
use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Instant;

/// What `/v1/info` says of it.
#[derive(Clone, Debug, Serialize)]
pub struct KernelCheck {
    ms: u128,
    /// The precision and kernels that failed, if any did.
    fell_back_from: Option<String>,
}

impl Cuda {
    /// These kernels if they pass; else, with a warning, the portable ones if those do.
    pub fn checked(self, model: &Model, max_pass_rows: usize) -> Result<(Self, KernelCheck)> {
        // A card that is too full would look like a faulty one.
        hunch_cuda::admit(
            &self.card,
            model,
            self.settings(max_pass_rows, self.mapped_in()?.as_deref()),
            self.capacity_bytes,
        )?;
        let started = Instant::now();
        let passed =
            |cuda, fell_back_from| Ok((cuda, KernelCheck { ms: started.elapsed().as_millis(), fell_back_from }));
        let Some(mut report) = self.fault(model)? else { return passed(self, None) };
        if let Some(fallback) = self.fallback() {
            warn_of_fallback(&mut std::io::stderr(), "KERNEL", &report);
            match fallback.fault(model)? {
                None => return passed(fallback, Some(self.path()?)),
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
    fn fault(&self, model: &Model) -> Result<Option<String>> {
        let name = |value: Option<clap::builder::PossibleValue>| value.map(|value| value.get_name().to_owned());
        // The path of the running binary, even if the file has been replaced since.
        let mut command = Command::new("/proc/self/exe");
        command.args(["selftest", "--device", &format!("cuda:{}", self.card.ordinal)]);
        command.args(["--precision", self.precision.spelling()]);
        command.arg("--kernels").args(name(self.kernels().to_possible_value()));
        command.arg("--weights").args(name(self.placement.to_possible_value()));
        for likeness in Likeness::of(model) {
            command.arg("--start-up").arg(likeness.to_string());
        }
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
            // A process that is stuck in the driver may never be reaped.
            std::thread::spawn(move || child.wait());
            return Ok(Some(format!("{on} did not finish in {:?} (--kernel-check-seconds).", self.check_deadline)));
        };
        let _input = child.stdin.take();
        let status = child.wait()?;
        let failures: Vec<_> = said.lines().filter(|line| !line.starts_with("  ok")).collect();
        Ok((!status.success()).then(|| format!("{on} failed ({status}):\n{}", failures.join("\n"))))
    }
}
