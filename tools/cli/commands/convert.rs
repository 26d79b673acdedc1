//! `hunch convert`: a BF16 checkpoint as NVFP4 or FP8, in ModelOpt's format.

use crate::bus_error;
use crate::flags::{FamilyArgs, ModelArgs, TableArgs};
use crate::locate;
use anyhow::{Context, Result, anyhow, ensure};
use hunch_checkpoint::verify::Held;
use hunch_convert::quantize::{self, InputScales, Options, Original, Recipe};
use hunch_core::json::Value;
use hunch_core::refusal::Refusal;
use hunch_core::request::Request;
use hunch_eval::input::rows::{Row, Rows};
use hunch_hub::Mode;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(mut_arg("model", |flag| flag.required(true).help("A name from `hunch models`, a hub repository (OWNER/NAME or OWNER/NAME@REVISION) or a folder")))]
pub struct Args {
    /// Which projections become what
    #[arg(long, env = "HUNCH_RECIPE", value_enum)]
    recipe: RecipeFlag,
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
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    family: FamilyArgs,
    #[command(flatten)]
    table: TableArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum RecipeFlag {
    /// NVFP4 MLPs, FP8 attention and DeltaNet, as d3-ultra-NVFP4 has
    Mixed,
    /// Every projection in 4.5 bits a weight
    Nvfp4,
    /// Every projection in 8 bits a weight
    Fp8,
}

impl Args {
    /// What can be refused at once is, before the model, which can take minutes to arrive.
    fn options(&self) -> Result<Options> {
        let recipe = match self.recipe {
            RecipeFlag::Mixed => Recipe::Mixed,
            RecipeFlag::Nvfp4 => Recipe::Nvfp4,
            RecipeFlag::Fp8 => Recipe::Fp8,
        };
        ensure!(
            !self.search_scales || recipe != Recipe::Fp8,
            "--search-scales chooses NVFP4's block scales, and the recipe fp8 has none. Leave it out"
        );
        quantize::check_replaceable(&self.out)?;
        let input_scales = if let Some(dir) = &self.reference {
            InputScales::Reference(dir.clone())
        } else if let Some(file) = &self.calibration {
            let requests = read_requests(file, &self.table)?;
            InputScales::Calibration { requests, special_tokens: self.family.special_tokens }
        } else {
            InputScales::Omitted
        };
        let threads = self.threads.map(usize::from);
        Ok(Options { recipe, out: self.out.clone(), input_scales, search_scales: self.search_scales, threads })
    }
}

pub fn run(args: &Args) -> Result<()> {
    let options = args.options()?;
    let pool = rayon::ThreadPoolBuilder::new().num_threads(options.threads.unwrap_or(0));
    pool.build_global().context("cannot start threads")?;

    let located = locate::obtain(&args.model, args.family.family, || Ok(None), Mode::Complete)?;
    let source = &located.source;
    for read in args.reference.iter().chain([&source.dir]) {
        quantize::keep_apart(&args.out, read)?;
    }
    eprintln!("reading {}", source.name);
    bus_error::explain(&source.dir);
    let held = Held::new(&source.dir)?;
    let verified = located.verify()?;
    let checkpoint = args.family.open(&source.dir)?;
    print!("{}", quantize::write(Original { source, held, verified, checkpoint }, &options)?);
    Ok(())
}

/// Each request, with what an error calls it.
fn read_requests(path: &Path, table: &TableArgs) -> Result<Vec<(String, Request)>> {
    let name = path.display().to_string();
    let bodies = std::fs::read(path).map_err(anyhow::Error::from).and_then(|bytes| bodies(&name, &bytes, table));
    let request = |(place, mut body): (String, Value)| {
        // Whichever model it was written for.
        body.take("model");
        let request = Request::from_value(body, "").map_err(|refusal| anyhow!("{name}, {place}: {refusal}"))?;
        ensure!(request.knowledge_name.is_none(), "{name}, {place}: it names knowledge, which only a server holds");
        Ok((format!("{name}, {place}"), request))
    };
    bodies.with_context(|| format!("cannot read {name}"))?.into_iter().map(request).collect()
}

fn bodies(name: &str, bytes: &[u8], table: &TableArgs) -> Result<Vec<(String, Value)>> {
    let mut rows = Rows::open(std::io::Cursor::new(bytes), &table.options())?;
    let mut bodies = Vec::new();
    rows.explain(name);
    while let Some(Row { line, content, .. }) = rows.read()? {
        let content = content.map_err(|fault| anyhow!("line {line}: {}", Refusal::from(fault)))?;
        bodies.push((format!("line {line}"), content.body));
    }
    ensure!(!bodies.is_empty(), "it holds no request");
    Ok(bodies)
}
