//! `hunch convert`: a BF16 checkpoint as NVFP4 or FP8, in ModelOpt's format.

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

use crate::family::FamilyArgs;
use crate::input::labelled::TableArgs;
use crate::store::{Mode, ModelArgs};
use crate::writer::{self, Author, INDEX};
use anyhow::{Context, Result, bail, ensure};
use generator::Generator;
use hunch_checkpoint::{Stored, Tensors};
use recipe::Recipe;
use serde_json::json;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// The key of `config.json` that says how the folder was converted, and lists its files.
pub const MARKER: &str = "hunch_converted";

const AUTHOR: Author = Author {
    command: "convert",
    wrote_config: |config| config.get(MARKER).is_some(),
    wrote_file: |config, name| config[MARKER]["files"].as_array().is_some_and(|files| files.contains(&name.into())),
};

#[derive(clap::Args)]
#[command(mut_arg("model", |flag| flag.required(true).help("A name from `hunch models`, a hub repository (OWNER/NAME[@REVISION]) or a folder")))]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// Which projections become what
    #[arg(long, env = "HUNCH_RECIPE", value_enum)]
    recipe: Recipe,
    /// The folder to write: new, empty, or one that this command wrote before
    #[arg(long, env = "HUNCH_OUT", value_name = "DIR")]
    out: PathBuf,
    /// Take each projection's input_scale from this ModelOpt checkpoint of the same architecture
    #[arg(long, env = "HUNCH_REFERENCE", value_name = "DIR", conflicts_with = "calibration")]
    reference: Option<PathBuf>,
    /// Measure each projection's input_scale, on the CPU, over this file of requests or labelled rows
    #[arg(long, env = "HUNCH_CALIBRATION", value_name = "FILE")]
    calibration: Option<PathBuf>,
    /// Give each NVFP4 block the nearby scale with the least error, in place of the one that fits its largest weight
    #[arg(long, env = "HUNCH_SEARCH_SCALES", value_parser = clap::builder::BoolishValueParser::new())]
    search_scales: bool,
    /// Threads that encode and calibrate [default: every core]
    #[arg(long, env = "HUNCH_THREADS", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    #[command(flatten, next_help_heading = "Calibration")]
    family: FamilyArgs,
    #[command(flatten)]
    table: TableArgs,
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(
        !args.search_scales || args.recipe != Recipe::Fp8,
        "--search-scales chooses NVFP4's block scales, and the recipe fp8 has none. Leave it out"
    );
    let threads = args.threads.map(usize::from);
    rayon::ThreadPoolBuilder::new().num_threads(threads.unwrap_or(0)).build_global().context("cannot start threads")?;
    // What can be refused at once is, before the model, which can take minutes to arrive.
    if args.out.exists() {
        AUTHOR.own_files(&args.out)?;
    }
    let requests = args.calibration.as_ref().map(|file| calibration::read(file, &args.table)).transpose()?;

    let source = args.model.obtain(None, Mode::Complete)?;
    args.reference.iter().chain([&source.dir]).try_for_each(|read| keep_apart(&args.out, read))?;
    eprintln!("reading {}", source.name);
    source.verify()?;
    let (checkpoint, _) = args.family.open(&source.dir)?.finish()?;
    let stored = Tensors::open(&source.dir)?.into_stored();
    refuse_quantized(&source.name, &stored)?;
    let carried = files::carried(&source.dir, &stored)?;
    let mut config = files::read_json(&source.dir.join("config.json"))?;
    let generator = Generator::of(&source.dir, &checkpoint, &stored)?;

    let projections = args.recipe.projections(&checkpoint.model)?;
    let mut linears = linear::all(&projections, mapped::largest, args.search_scales)?;
    let unquantized = output::unquantized(stored, &projections)?;
    let scaled = linears.iter_mut().filter(|linear| args.recipe.has_input_scale(linear.format()));
    let input_scale = if let Some(dir) = &args.reference {
        reference::apply(dir, scaled).with_context(|| format!("cannot use the reference {}", dir.display()))?;
        Some("reference")
    } else if let Some(requests) = &requests {
        calibration::measure(&checkpoint, requests, args.family.special_tokens, threads)?.apply(scaled);
        Some("calibration")
    } else {
        eprintln!(
            "warning: with neither --reference nor --calibration, no input_scale is written and only the weights are \
             declared quantized. hunch needs none, but other engines do to quantize activations, and may refuse FP8."
        );
        None
    };

    let shards = layout::shards(&linears, unquantized, generator.as_ref());
    let (declared, in_config) = declaration::both(args.recipe, input_scale.is_some(), &shards);
    let mut small = vec![(declaration::FILE, writer::file(&declared)), (INDEX, writer::file(&writer::index(&shards)))];
    let (names, contents): (Vec<String>, Vec<_>) = carried.into_iter().unzip();
    small.extend(names.iter().map(String::as_str).zip(contents));
    let written = small.iter().map(|(name, _)| *name).chain(shards.iter().map(|shard| shard.name.as_str()));
    generator.iter().for_each(|generator| generator.declare(&mut config));
    config["quantization_config"] = in_config;
    config[MARKER] = json!({
        "source": source.name,
        "revision": source.revision,
        "recipe": args.recipe,
        "search_scales": args.search_scales,
        "input_scale": input_scale,
        "files": written.collect::<Vec<_>>(),
    });

    eprintln!("writing {}", args.out.display());
    let bytes = AUTHOR.write(&args.out, &writer::file(&config), &small, &Vec::from_iter(&shards))?;
    print!("{}", report::table(&shards, args.search_scales));
    println!("wrote {bytes} bytes of weights to {}", args.out.display());
    Ok(())
}

/// A folder that is read is never written to, nor is one made inside it.
fn keep_apart(out: &Path, read: &Path) -> Result<()> {
    let nearest = std::path::absolute(out)?.ancestors().find_map(|path| path.canonicalize().ok());
    let is_inside = nearest.zip(read.canonicalize().ok()).is_some_and(|(out, read)| out.starts_with(read));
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
