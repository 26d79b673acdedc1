//! The memory of the server under test, as nvidia-smi or the kernel counts it.

use serde::Serialize;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

const PROCESSES: &str = "--query-compute-apps=pid,used_memory";
const CARDS: &str = "--query-gpu=memory.used";
const FORMAT: &str = "--format=csv,noheader,nounits";
const GPU_EVERY: &str = "--loop-ms=20";
const RESIDENT_EVERY: Duration = Duration::from_millis(5);
const FIRST_SAMPLE_WITHIN: Duration = Duration::from_secs(10);

/// What is known of where a server runs.
pub struct Host {
    pub process: Option<u32>,
    /// `None` if the server does not say.
    pub is_on_gpu: Option<bool>,
    pub is_loopback: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// The GPU memory of one process.
    GpuProcess,
    /// That of every process on the machine's one card.
    GpuCard,
    /// The host memory that one process has resident.
    Resident,
}

/// The GPU memory of the process `id`. In a container nvidia-smi seldom knows it.
pub fn process_mib(id: u32) -> Option<u64> {
    nvidia_smi(PROCESSES)?.lines().find_map(|line| of_process(line, id))
}

/// For every process, on a machine with one card.
pub fn card_mib() -> Option<u64> {
    nvidia_smi(CARDS)?.trim().parse().ok()
}

fn of_process(line: &str, id: u32) -> Option<u64> {
    line.trim().strip_prefix(&format!("{id},"))?.trim().parse().ok()
}

fn nvidia_smi(query: &str) -> Option<String> {
    let output = Command::new("nvidia-smi").args([query, FORMAT]).output().ok()?;
    String::from_utf8(output.stdout).ok().filter(|_| output.status.success())
}

fn resident_mib(id: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
    kib.trim().parse().ok().map(|kib: u64| kib.div_ceil(1024))
}

/// Takes samples until it is dropped.
pub struct Gauge {
    pub source: Source,
    samples_mib: Receiver<u64>,
    /// One that keeps running: starting it for each sample would take longer than a short request.
    nvidia_smi: Option<Child>,
}

impl Gauge {
    /// Or why the memory cannot be known.
    pub fn start(host: &Host) -> Result<Gauge, &'static str> {
        let gauge = match (host.process, host.is_on_gpu) {
            (None, _) if !host.is_loopback => return Err("the server is not at a loopback address"),
            (None, Some(false)) => return Err("the server is on a CPU, and no --server-pid names its process"),
            (Some(id), _) if resident_mib(id).is_none() => return Err("the server's process is not in /proc"),
            (Some(id), Some(false)) => Gauge::resident(id),
            (Some(id), _) if process_mib(id).is_some() => {
                Gauge::gpu(Source::GpuProcess, PROCESSES, move |line| of_process(line, id))?
            }
            _ if card_mib().is_some() => Gauge::gpu(Source::GpuCard, CARDS, |line| line.trim().parse().ok())?,
            (Some(id), None) if nvidia_smi(CARDS).is_none() => Gauge::resident(id),
            (Some(_), _) => return Err("nvidia-smi has no figure for the process, nor one for a single card"),
            (None, _) => return Err("nvidia-smi has no figure for a single card, and no --server-pid names a process"),
        };
        gauge.samples_mib.recv_timeout(FIRST_SAMPLE_WITHIN).map_err(|_| "no sample of the memory came")?;
        Ok(gauge)
    }

    fn resident(id: u32) -> Gauge {
        let (sender, samples_mib) = channel();
        std::thread::spawn(move || {
            while resident_mib(id).is_some_and(|mib| sender.send(mib).is_ok()) {
                std::thread::sleep(RESIDENT_EVERY);
            }
        });
        Gauge { source: Source::Resident, samples_mib, nvidia_smi: None }
    }

    fn gpu(
        source: Source,
        query: &str,
        read: impl Fn(&str) -> Option<u64> + Send + 'static,
    ) -> Result<Gauge, &'static str> {
        let mut command = Command::new("nvidia-smi");
        command.args([query, FORMAT, GPU_EVERY]).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().map_err(|_| "nvidia-smi does not start")?;
        let lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        let (sender, samples_mib) = channel();
        std::thread::spawn(move || {
            lines.map_while(Result::ok).filter_map(|line| read(&line)).try_for_each(|mib| sender.send(mib))
        });
        Ok(Gauge { source, samples_mib, nvidia_smi: Some(child) })
    }

    /// The samples since the last call, in MiB.
    pub fn take(&self) -> Vec<u64> {
        self.samples_mib.try_iter().collect()
    }
}

impl Drop for Gauge {
    fn drop(&mut self) {
        if let Some(child) = &mut self.nvidia_smi {
            // It may have ended by itself.
            drop(child.kill().and_then(|()| child.wait()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_process_s_memory_counts() {
        let processes = "1234, 700\n123, 16800\n77, [N/A]\n";
        let found = [123, 12, 77].map(|id| processes.lines().find_map(|line| of_process(line, id)));
        assert_eq!(found, [Some(16800), None, None]);
    }

    #[test]
    fn a_server_elsewhere_is_not_given_this_machine_s_memory() {
        let host = Host { process: None, is_on_gpu: Some(true), is_loopback: false };
        assert_eq!(Gauge::start(&host).err(), Some("the server is not at a loopback address"));
    }
}
