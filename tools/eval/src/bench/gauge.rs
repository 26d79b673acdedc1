//! The memory and the clock of the server under test, as nvidia-smi or the kernel reports them.

use crate::statistics::median;
use serde::Serialize;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::str::FromStr;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

const PROCESSES: &str = "--query-compute-apps=pid,used_memory";
const CARDS: &str = "--query-gpu=memory.used";
const PROCESS_CARDS: &str = "--query-compute-apps=pid,gpu_uuid";
const CARD_IDS: &str = "--query-gpu=uuid";
const SM_CLOCK: &str = "--query-gpu=clocks.sm";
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
pub enum MemorySource {
    /// The GPU memory of one process.
    GpuProcess,
    /// The GPU memory of every process on the machine's one card.
    GpuCard,
    /// The host memory that one process has resident.
    Resident,
}

/// The GPU memory of the process `id`. In a container nvidia-smi seldom knows it.
pub fn process_mib(id: u32) -> Option<u64> {
    nvidia_smi(&[PROCESSES])?.lines().find_map(|line| of_process(line, id))
}

/// The GPU memory of every process, on a machine with one card.
pub fn card_mib() -> Option<u64> {
    number(&nvidia_smi(&[CARDS])?)
}

/// The figure in a line of nvidia-smi's about processes, if the line is that of the process `id`.
fn of_process<T: FromStr>(line: &str, id: u32) -> Option<T> {
    line.trim().strip_prefix(&format!("{id},"))?.trim().parse().ok()
}

fn nvidia_smi(query: &[&str]) -> Option<String> {
    let output = Command::new("nvidia-smi").args(query).arg(FORMAT).output().ok()?;
    String::from_utf8(output.stdout).ok().filter(|_| output.status.success())
}

fn resident_mib(id: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    hunch_core::meminfo::bytes(&status, "VmRSS").map(|bytes| bytes.div_ceil(1 << 20))
}

/// What nvidia-smi calls this process's card: the only one, or else the one that it lists the process on.
fn own_card() -> Option<String> {
    let cards = nvidia_smi(&[CARD_IDS])?;
    if let [only] = cards.lines().collect::<Vec<_>>()[..] {
        return Some(only.trim().into());
    }
    nvidia_smi(&[PROCESS_CARDS])?.lines().find_map(|line| of_process(line, std::process::id()))
}

fn number(line: &str) -> Option<u64> {
    line.trim().parse().ok()
}

/// Takes samples of one figure until it is dropped.
pub struct Gauge {
    samples: Receiver<u64>,
    /// The program that takes them. Starting it for each sample would take longer than a short request.
    nvidia_smi: Option<Child>,
}

impl Gauge {
    /// A gauge of a server's memory in MiB and what it counts, or why the memory cannot be known.
    pub fn of_memory(host: &Host) -> Result<(Gauge, MemorySource), &'static str> {
        let (gauge, source) = match (host.process, host.is_on_gpu) {
            (None, _) if !host.is_loopback => return Err("the server is not at a loopback address"),
            (None, Some(false)) => return Err("the server is on a CPU, and no --server-pid names its process"),
            (Some(id), _) if resident_mib(id).is_none() => return Err("the server's process is not in /proc"),
            (Some(id), Some(false)) => (Gauge::resident(id), MemorySource::Resident),
            (Some(id), _) if process_mib(id).is_some() => {
                (Gauge::gpu(&[PROCESSES], move |line| of_process(line, id))?, MemorySource::GpuProcess)
            }
            _ if card_mib().is_some() => (Gauge::gpu(&[CARDS], number)?, MemorySource::GpuCard),
            (Some(id), None) if nvidia_smi(&[CARDS]).is_none() => (Gauge::resident(id), MemorySource::Resident),
            (Some(_), _) => return Err("nvidia-smi has no figure for the process, nor one for a single card"),
            (None, _) => return Err("nvidia-smi has no figure for a single card, and no --server-pid names a process"),
        };
        Ok((gauge.once_sampling().ok_or("no sample of the memory came")?, source))
    }

    /// A gauge of the SM clock of this process's card, in MHz, if nvidia-smi has that figure.
    fn of_sm_clock() -> Option<Gauge> {
        let card = format!("--id={}", own_card()?);
        // A card that has no figure prints `[N/A]`, and the wait for a first sample would be in vain.
        number(&nvidia_smi(&[SM_CLOCK, &card])?)?;
        Gauge::gpu(&[SM_CLOCK, &card], number).ok()?.once_sampling()
    }

    fn once_sampling(self) -> Option<Gauge> {
        self.samples.recv_timeout(FIRST_SAMPLE_WITHIN).is_ok().then_some(self)
    }

    fn resident(id: u32) -> Gauge {
        let (sender, samples) = channel();
        std::thread::spawn(move || {
            while resident_mib(id).is_some_and(|mib| sender.send(mib).is_ok()) {
                std::thread::sleep(RESIDENT_EVERY);
            }
        });
        Gauge { samples, nvidia_smi: None }
    }

    fn gpu(query: &[&str], read: impl Fn(&str) -> Option<u64> + Send + 'static) -> Result<Gauge, &'static str> {
        let mut command = Command::new("nvidia-smi");
        command.args(query).args([FORMAT, GPU_EVERY]);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().map_err(|_| "nvidia-smi does not start")?;
        let lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        let (sender, samples) = channel();
        std::thread::spawn(move || {
            lines.map_while(Result::ok).filter_map(|line| read(&line)).try_for_each(|sample| sender.send(sample))
        });
        Ok(Gauge { samples, nvidia_smi: Some(child) })
    }

    /// The samples since the last call.
    pub fn take(&self) -> Vec<u64> {
        self.samples.try_iter().collect()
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

/// The SM clock of the card under test. A card that is warm or at its power limit slows down, and its times with it.
pub struct SmClock(Option<Gauge>);

impl SmClock {
    /// Samples the clock only if the server is this process, on a GPU.
    pub fn new(is_on_own_gpu: bool) -> SmClock {
        SmClock(is_on_own_gpu.then(Gauge::of_sm_clock).flatten())
    }

    /// Runs `work`, and gives the median of the samples taken meanwhile, in MHz.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> (T, Option<u64>) {
        let Some(gauge) = &self.0 else { return (work(), None) };
        // The samples so far are an idle card's.
        gauge.take();
        let result = work();
        let samples_mhz: Vec<f64> = gauge.take().into_iter().map(|mhz| mhz as f64).collect();
        (result, median(&samples_mhz).map(|mhz| mhz.round() as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_process_s_memory_counts() {
        let processes = "1234, 700\n123, 16800\n77, [N/A]\n";
        let found = [123, 12, 77].map(|id| processes.lines().find_map(|line| of_process(line, id)));
        assert_eq!(found, [Some(16800_u64), None, None]);
    }

    #[test]
    fn the_clock_is_the_median_of_the_samples_taken_during_the_work() {
        let (sender, samples) = channel();
        let clock = SmClock(Some(Gauge { samples, nvidia_smi: None }));
        let sample = |all_mhz: &[u64]| all_mhz.iter().for_each(|&mhz| sender.send(mhz).unwrap());
        sample(&[345; 9]);
        assert_eq!(clock.during(|| sample(&[1980, 1410, 1755])).1, Some(1755));
        assert_eq!(clock.during(|| ()).1, None);
        assert_eq!(SmClock::new(false).during(|| 7), (7, None));
    }

    #[test]
    fn a_server_elsewhere_is_not_given_this_machine_s_memory() {
        let host = Host { process: None, is_on_gpu: Some(true), is_loopback: false };
        assert_eq!(Gauge::of_memory(&host).err(), Some("the server is not at a loopback address"));
    }
}
