//! Writes a BF16 checkpoint as NVFP4 or FP8, in ModelOpt's format.

mod calibration;
mod declaration;
mod files;
mod generator;
mod layout;
mod linear;
mod mapped;
mod output;
mod recipe;
mod reference;
mod report;
mod search;
#[cfg(test)]
mod tests;

pub use recipe::Recipe;

use anyhow::{Context, Result, bail, ensure};
use generator::Generator;
use hunch_checkpoint::output::resolve;
use hunch_checkpoint::verify::{Held, Source, Verified};
use hunch_checkpoint::writer::{self, FolderWriter, INDEX};
use hunch_checkpoint::{CONVERTED_MARKER, Checkpoint, Stored, Tensors};
use hunch_core::family::SpecialTokens;
use hunch_core::request::Request;
use serde_json::json;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const WRITER: FolderWriter = FolderWriter {
    command: "convert",
    wrote_config: |config| config.get(CONVERTED_MARKER).is_some(),
    wrote_file: |config, name| {
        config[CONVERTED_MARKER]["files"].as_array().is_some_and(|files| files.contains(&name.into()))
    },
};

/// What to make of a model, and where.
pub struct Options {
    pub recipe: Recipe,
    /// The folder to write: new, empty, or one that was written this way before.
    pub out: PathBuf,
    pub input_scales: InputScales,
    /// Whether each NVFP4 block gets the nearby scale with the least error.
    pub search_scales: bool,
    /// The threads that calibrate. With none given, every core does.
    pub threads: Option<usize>,
}

/// Where each projection's `input_scale` comes from.
pub enum InputScales {
    /// No input scale is written.
    Omitted,
    /// A ModelOpt checkpoint of the same architecture.
    Reference(PathBuf),
    /// The activations of these requests, each given with what an error calls it.
    Calibration { requests: Vec<(String, Request)>, special_tokens: SpecialTokens },
}

/// The model to convert, held since before it was verified and opened.
pub struct Original<'a> {
    pub source: &'a Source,
    pub held: Held,
    pub verified: Verified,
    pub checkpoint: Checkpoint,
}

/// Fails if `out` holds anything that a conversion would not replace.
pub fn check_replaceable(out: &Path) -> Result<()> {
    WRITER.check_replaceable(out)
}

/// Writes the folder, and returns a report of its bytes and its errors for people to read.
pub fn write(original: Original, options: &Options) -> Result<String> {
    let Original { source, mut held, verified, checkpoint } = original;
    let stored = Tensors::open(&source.dir)?.into_stored();
    refuse_quantized(&source.name, &stored)?;
    let carried = files::carried(&source.dir, &stored)?;
    let mut config = files::read_json(&source.dir.join("config.json"))?;
    let generator = Generator::of(&source.dir, &checkpoint, &stored)?;
    held.settle(&verified)?;

    let projections = options.recipe.projections(&checkpoint.model)?;
    let mut linears = linear::all(&projections, mapped::largest, options.search_scales)?;
    let unquantized = output::unquantized(stored, &projections)?;
    let scaled = linears.iter_mut().filter(|linear| options.recipe.has_input_scale(linear.format()));
    let input_scale = match &options.input_scales {
        InputScales::Reference(dir) => {
            reference::apply(dir, scaled).with_context(|| format!("cannot use the reference {}", dir.display()))?;
            Some("reference")
        }
        InputScales::Calibration { requests, special_tokens } => {
            calibration::measure(&checkpoint, requests, *special_tokens, options.threads)?.apply(scaled);
            Some("calibration")
        }
        InputScales::Omitted => {
            log::warn!(
                "with neither --reference nor --calibration, no input_scale is written and only the weights are \
                 declared quantized. hunch needs none, but other engines do to quantize activations, and may refuse FP8."
            );
            None
        }
    };

    let shards = layout::shards(&linears, unquantized, generator.as_ref());
    let (declared, in_config) = declaration::both(options.recipe, input_scale.is_some(), &shards);
    let mut small = vec![(declaration::FILE, writer::file(&declared)), (INDEX, writer::file(&writer::index(&shards)))];
    let (names, contents): (Vec<String>, Vec<_>) = carried.into_iter().unzip();
    small.extend(names.iter().map(String::as_str).zip(contents));
    let written = small.iter().map(|(name, _)| *name).chain(shards.iter().map(|shard| shard.name.as_str()));
    if let Some(generator) = &generator {
        generator.declare(&mut config);
    }
    config["quantization_config"] = in_config;
    config[CONVERTED_MARKER] = json!({
        "source": source.name,
        "revision": source.revision,
        "recipe": options.recipe,
        "search_scales": options.search_scales,
        "input_scale": input_scale,
        "files": written.collect::<Vec<_>>(),
    });

    log::info!("writing {}", options.out.display());
    let held = RefCell::new(held);
    let source_is_unchanged = || held.borrow_mut().ensure_unchanged();
    let bytes =
        WRITER.write(&options.out, &writer::file(&config), &small, &Vec::from_iter(&shards), source_is_unchanged)?;
    let table = report::table(&shards, options.search_scales);
    Ok(format!("{table}wrote {bytes} bytes of weights to {}\n", options.out.display()))
}

/// A folder that is read is never written to, nor is one made inside it.
pub fn keep_apart(out: &Path, read: &Path) -> Result<()> {
    let is_inside = resolve(out)?.starts_with(resolve(read)?);
    ensure!(!is_inside, "{} is in {}, which is only read. Name a folder outside it", out.display(), read.display());
    Ok(())
}

fn refuse_quantized(model: &str, stored: &BTreeMap<String, Stored>) -> Result<()> {
    let is_scale = |name: &&String| name.ends_with(".weight_scale") || name.ends_with(".input_scale");
    if let Some(name) = stored.keys().find(is_scale) {
        bail!("{model} is quantized already: it has the tensor {name}. Convert its BF16 source instead");
    }
    Ok(())
}
