//! `hunch models`: the catalogue, which of its models would fit this machine, and what is in the cache.

use crate::flags::{CacheArgs, DeviceArgs, hide};
use crate::{remedy, room};
use anyhow::Result;
use hunch_checkpoint::catalogue::{ENTRIES, Files};
use hunch_eval::table::Column::{Numbers, Words};
use hunch_eval::table::Table;
use hunch_hub::{DecimalBytes, Item, Kind, Mode};
use hunch_runtime::internal::{Fit, Hardware, Machine, Need};
use std::num::NonZeroUsize;
use std::path::Path;

#[derive(clap::Args)]
#[group(id = "models")]
#[command(mut_args(|flag| hide(flag, &["kernel_check_seconds", "threads"])))]
pub struct Args {
    /// The --max-context to work the memory out for [default: 32768]
    #[arg(long, env = "HUNCH_MAX_CONTEXT", value_name = "TOKENS")]
    max_context: Option<NonZeroUsize>,
    #[command(flatten)]
    cache: CacheArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

/// The table goes to the standard output, a line a model, and its notes and the cache's contents to the standard error.
pub fn run(args: Args) -> Result<()> {
    let mut options = args.device.options();
    options.cache_dir = args.cache.root();
    // A card that cannot be asked is no reason to withhold the catalogue.
    let machine = Hardware::choose(&options).and_then(Machine::new);
    let machine =
        machine.map_err(|error| eprintln!("warning: what fits is not known: {}", remedy::explain(error))).ok();

    let mut sources = Vec::new();
    let mut rows = Vec::new();
    for entry in &ENTRIES {
        let accuracy = entry.accuracy.map_or("-".into(), |accuracy| {
            sources.extend((!sources.contains(&accuracy.source)).then_some(accuracy.source));
            let note = sources.iter().take_while(|source| **source != accuracy.source).count() + 1;
            format!("{} [{note}]", accuracy.figure)
        });
        let (memory, fits) = match &machine {
            Some(machine) => room::need(machine, entry.name, args.max_context.map(NonZeroUsize::get)).map(cells)?,
            None => ("?".into(), "?".into()),
        };
        let here = if args.cache.store(Mode::Look).find_entry(entry).is_ok() { "yes" } else { "no" };
        let pin = format!("{}@{}", entry.repository, &entry.revision[..8]);
        let name = entry.name.into();
        let size = gigabytes(entry.weight_bytes);
        rows.push(vec![name, size, here.into(), pin, memory, fits, accuracy, entry.description.into()]);
    }
    let root = args.cache.root();
    let cached = root.as_deref().map_or(Ok(Vec::new()), hunch_hub::inventory).unwrap_or_else(|error| {
        eprintln!("warning: what the cache holds is not known: {error:#}");
        Vec::new()
    });
    rows.extend(cached.iter().filter_map(|item| uncatalogued_row(item, &args.cache)));
    let columns = [
        Words("NAME"),
        Numbers("SIZE"),
        Words("HERE"),
        Words("REPOSITORY"),
        Numbers("MEMORY"),
        Words("FITS"),
        Words("ACCURACY"),
        Words("MODEL"),
    ];
    print!("{}", Table::new(columns, rows));

    let mut notes = vec![String::new()];
    notes.extend(machine.map(|machine| format!("MEMORY is {machine}.")));
    notes.push("ACCURACY is as published, and has not been measured with hunch:".into());
    notes.extend((1..).zip(sources).map(|(note, source)| format!("  [{note}] {source}")));
    let unhashed = ENTRIES.iter().filter(|entry| matches!(entry.files, Files::Named(_))).map(|entry| entry.name);
    notes.push(format!(
        "Checked against the hub's hashes, not the catalogue's: {}.",
        Vec::from_iter(unhashed).join(", ")
    ));
    eprintln!("{}", notes.join("\n"));
    if let Some(root) = root {
        eprint!("\n{}", cache_table(&root, &cached));
    }
    Ok(())
}

fn uncatalogued_row(item: &Item, cache: &CacheArgs) -> Option<Vec<String>> {
    let Kind::Download(download) = &item.kind else { return None };
    if download.entry.is_some() {
        return None;
    }
    let here = if cache.store(Mode::Look).find(Path::new(&item.name)).is_ok() { "yes" } else { "no" };
    let pin = format!("{}@{}", download.repository, &download.commit[..8]);
    let size = gigabytes(item.bytes);
    Some([&item.name, &size, here, &pin, "?", "?", "-", "not in the catalogue"].map(String::from).into())
}

fn cache_table(root: &Path, items: &[Item]) -> String {
    if items.is_empty() {
        return format!("Nothing is in the cache, {}.\n", root.display());
    }
    let total = DecimalBytes(items.iter().map(|item| item.bytes).sum());
    let title = format!("In the cache, {}: {total}. `hunch remove NAME` frees a model or tiles.", root.display());
    let row = |item: &Item| vec![item.name.clone(), DecimalBytes(item.bytes).to_string(), item.remark().into()];
    let columns = [Words("NAME"), Numbers("ON DISK"), Words("WHAT")];
    Table::new(columns, items.iter().map(row).collect()).titled(&title).to_string()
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
