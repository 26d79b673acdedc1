//! `hunch models`: the catalogue, which of its models are on this machine, and which would fit it.

use crate::catalogue::{ENTRIES, Entry, Files};
use crate::device::{Device, DeviceArgs, Fit, Machine, Need};
use crate::store::{self, CacheArgs};
use crate::{fetch, synth, warmup};
use anyhow::Result;
use hunch_core::family::Limits;
use std::io::Write;
use std::num::NonZeroUsize;

#[derive(clap::Args)]
#[group(id = "models")]
#[command(mut_args(|flag| fetch::hide(flag, &["kernel_check_seconds", "threads"])))]
pub struct Args {
    #[command(flatten)]
    cache: CacheArgs,
    #[command(flatten)]
    device: DeviceArgs,
    /// The --max-context to work the memory out for [default: 32768]
    #[arg(long, env = "HUNCH_MAX_CONTEXT", value_name = "TOKENS")]
    max_context: Option<NonZeroUsize>,
}

/// The table goes to the standard output, a line a model, and its notes to the standard error.
pub fn run(args: Args) -> Result<()> {
    // A card that cannot be asked is no reason to withhold the catalogue.
    let machine = Device::choose(&args.device, args.cache.root()).and_then(Machine::new);
    let machine = machine.inspect_err(|error| eprintln!("warning: what fits is not known: {error:#}")).ok();

    let mut sources = Vec::new();
    let mut rows =
        vec![["NAME", "SIZE", "HERE", "REPOSITORY", "MEMORY", "FITS", "ACCURACY", "MODEL"].map(String::from)];
    for entry in &ENTRIES {
        let accuracy = entry.accuracy.map_or("-".into(), |accuracy| {
            sources.extend((!sources.contains(&accuracy.source)).then_some(accuracy.source));
            let note = sources.iter().take_while(|source| **source != accuracy.source).count() + 1;
            format!("{} [{note}]", accuracy.figure)
        });
        let (memory, fits) = match &machine {
            Some(machine) => need(machine, entry, args.max_context).map(cells)?,
            None => ("?".into(), "?".into()),
        };
        let here = if store::locate(&args.cache, entry).is_some() { "yes" } else { "no" };
        let pin = format!("{}@{}", entry.repository, &entry.revision[..8]);
        let (name, size) = (entry.name.into(), gigabytes(entry.weight_bytes));
        rows.push([name, size, here.into(), pin, memory, fits, accuracy, entry.description.into()]);
    }
    std::io::stdout().write_all(table(&rows).as_bytes())?;

    let mut notes = vec![String::new()];
    notes.extend(machine.map(|machine| format!("MEMORY is {machine}.")));
    notes.push("ACCURACY is as published, and has not been measured with hunch:".into());
    notes.extend((1..).zip(sources).map(|(note, source)| format!("  [{note}] {source}")));
    let unhashed = ENTRIES.iter().filter(|entry| matches!(entry.files, Files::Named(_))).map(|entry| entry.name);
    notes.push(format!(
        "Checked against the hub's hashes, not the catalogue's: {}.",
        Vec::from_iter(unhashed).join(", ")
    ));
    Ok(writeln!(std::io::stderr(), "{}", notes.join("\n"))?)
}

fn need(machine: &Machine, entry: &Entry, max_context: Option<NonZeroUsize>) -> Result<Need> {
    let (model, family) = synth::outline(entry.name)?;
    let limits = Limits::new(&family, max_context.map(|tokens| tokens.get().min(family.context_tokens)))?;
    machine.need(&model, limits.max_pass_rows.max(warmup::MOST_PASS_ROWS))
}

fn cells(Need { bytes, fit }: Need) -> (String, String) {
    let fits = match fit {
        Fit::Yes => "yes".into(),
        Fit::Requantized(format) => format!("--requantize={format}"),
        Fit::OnTheCpu => "--device=cpu".into(),
        Fit::No => "no".into(),
        Fit::Unknown => "?".into(),
    };
    (gigabytes(bytes), fits)
}

fn gigabytes(bytes: u64) -> String {
    format!("{:.1} GB", bytes as f64 / 1e9)
}

fn table(rows: &[[String; 8]]) -> String {
    let line = |row: &[String; 8]| {
        let cell = |(column, text): (usize, &String)| {
            let width = rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
            if ["SIZE", "MEMORY"].contains(&&*rows[0][column]) {
                format!("{text:>width$}")
            } else {
                format!("{text:width$}")
            }
        };
        format!("{}\n", row.iter().enumerate().map(cell).collect::<Vec<_>>().join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}
