//! From `--model` to a folder: the choice of a default, and the remedy for damaged files.

use crate::flags::{ModelArgs, Verify};
use crate::room::GpuRoom;
use anyhow::{Result, anyhow};
use hunch_checkpoint::catalogue::{self, Entry};
use hunch_checkpoint::verify::hashes::SUMS;
use hunch_checkpoint::verify::{Source, Verified};
use hunch_core::family::FamilyName;
use hunch_hub::{Found, Mode, Store};
use hunch_runtime::ErrorKind;
use hunch_runtime::internal::classify;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The model, if it is named and finding it takes neither a device nor the network.
pub fn at_hand(args: &ModelArgs) -> Option<Located> {
    let model = args.model.as_ref().filter(|model| hunch_hub::is_fixed(model))?;
    let found = args.cache.store(Mode::Look).find(model).ok()?;
    Some(located(args, found))
}

/// Finds the model, and downloads what `mode` says. Verify the result before trusting it.
///
/// If none is named, `gpu` chooses the default. `family` is the one that the user named.
pub fn obtain(
    args: &ModelArgs,
    family: Option<FamilyName>,
    gpu: impl FnOnce() -> Result<Option<GpuRoom>>,
    mode: Mode,
) -> Result<Located> {
    let store = Store { takes_any_prompt: family.is_some(), ..args.cache.store(mode) };
    let found = match &args.model {
        Some(model) => store.find(model)?,
        None => find_default(store, gpu()?).map_err(hunch_hub::explain_refusal)?,
    };
    Ok(located(args, found))
}

fn located(args: &ModelArgs, found: Found) -> Located {
    let cache_flag = args.cache.cache_dir.as_ref().map(|dir| format!(" --cache-dir {}", quoted(dir)));
    // As it was called: after ./start.sh the binary is not on the PATH.
    let program = quoted(Path::new(&std::env::args_os().next().unwrap_or("hunch".into())));
    let command = |model| format!("{program} fetch --model {model}{}", cache_flag.unwrap_or_default());
    Located {
        source: found.source,
        repair_command: found.fetch_as.map(command),
        skips_check: args.verify == Verify::None,
        cache_root: args.cache.root(),
    }
}

/// The catalogue's default for a card of that size or, if that one's plan does not fit, the default of any machine.
fn choose_default(gpu: Option<&GpuRoom>) -> Result<&'static Entry> {
    let small = catalogue::default_for(None);
    let Some(gpu) = gpu else {
        eprintln!("no model named: taking {} for the CPU", small.name);
        return Ok(small);
    };
    let by_size = catalogue::default_for(Some(gpu.capacity_bytes));
    let card = format!("a GPU with {} GB", gpu.capacity_bytes / 1_000_000_000);
    if by_size == small || gpu.holds(by_size.name)? {
        eprintln!("no model named: taking {} for {card}", by_size.name);
        return Ok(by_size);
    }
    eprintln!("no model named: taking {} for {card}, where {} does not fit at this context", small.name, by_size.name);
    Ok(small)
}

fn find_default(store: Store, gpu: Option<GpuRoom>) -> Result<Found> {
    let default = choose_default(gpu.as_ref())?;
    match store.find_entry(default) {
        Err(error) if hunch_hub::is_refusal(&error) && gpu.is_none() && !machine_has_gpu() => {
            let Entry { name, description, .. } = catalogue::STAND_IN;
            eprintln!("warning: {error:#}.\nwarning: taking {name} instead: {description}.");
            store.find_entry(&catalogue::STAND_IN)
        }
        result => result,
    }
}

/// A model's folder, with what the flags say of its verification.
pub struct Located {
    pub source: Source,
    /// The command that replaces damaged files. None for a folder of the user's own.
    repair_command: Option<String>,
    skips_check: bool,
    cache_root: Option<PathBuf>,
}

impl Located {
    pub fn verify(&self) -> Result<Verified> {
        if self.skips_check {
            return Ok(Verified::skipped());
        }
        let verified = self.source.verify(self.cache_root.as_deref()).map_err(|error| self.advise(classify(error)))?;
        if let Some(warning) = &verified.warning {
            eprintln!("warning: {warning}");
        }
        Ok(verified)
    }

    /// Whether the files came from the hub, and so can be fetched again.
    pub fn is_repairable(&self) -> bool {
        self.repair_command.is_some()
    }

    /// Adds the remedy to an error of damaged files, and leaves any other as it is.
    pub fn advise(&self, error: hunch_runtime::Error) -> anyhow::Error {
        if error.kind() == ErrorKind::Damaged { anyhow!("{error}\n{}", self.remedy_for_damage()) } else { error.into() }
    }

    fn remedy_for_damage(&self) -> String {
        match (&self.repair_command, self.source.entry) {
            (Some(command), _) => format!("Run `{command}` to replace what is damaged."),
            (None, Some(Entry { name, .. })) => format!(
                "Its config is that of {name}. Copy these files again, or use --model {name} to download it. If you \
                 changed them on purpose, list the folder's files in a {SUMS}."
            ),
            (None, None) => "Copy or download these files again. If you changed them on purpose, update their hashes \
                             or use --verify none."
                .into(),
        }
    }
}

/// Whether there is a card, even one that `--device cpu` or a build without kernels leaves unused.
fn machine_has_gpu() -> bool {
    Command::new("nvidia-smi").arg("-L").output().is_ok_and(|listed| listed.stdout.starts_with(b"GPU "))
}

/// A path as a shell would need it.
fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-_.".contains(&byte));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
