//! `hunch bench`: JevBench's items over HTTP, a sweep of pass time by rows, and a receipt of both.

use crate::flags::{ShapeArgs, TableArgs};
use crate::measure::{self, Measured};
use crate::room::{self, GpuRoom};
use crate::{signals, start, target};
use anyhow::{Context, Result};
use clap::builder::BoolishValueParser;
use hunch_convert::synth;
use hunch_eval::bench::{self, DEFAULT_SWEEP, Size, SweepRows};
use hunch_eval::client::Target;
use hunch_eval::receipt::{Destination, WorkloadKind};
use hunch_eval::{Workload, check};
use hunch_runtime::Options;
use hunch_runtime::internal::Hardware;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(mut_arg("shapes", |flag| flag.conflicts_with_all(["gemms", "profile"])))]
// `--images` is this command's own, so the engine's switch of that name is set by its variable.
#[command(mut_arg("images", |flag| flag.long("server-images").hide(true)))]
pub struct Args {
    /// A file of labelled rows, as for `hunch eval`; may be repeated [default: the 231 public items, fetched at their pin; with --shapes, none]
    #[arg(long, env = "HUNCH_ITEMS", value_name = "FILE", num_args = 1..)]
    items: Vec<PathBuf>,
    /// Download nothing: random weights in d3-ultra-nvfp4's format, written under TMPDIR, unless --model or --url is
    /// given; and prompts of JevBench's lengths, unless --items is given
    #[arg(long, env = "HUNCH_SYNTHETIC", value_parser = BoolishValueParser::new())]
    synthetic: bool,
    /// Make the random weights tiny, to try the benchmark without a GPU
    #[arg(long, env = "HUNCH_TINY", requires = "synthetic", conflicts_with_all = ["model", "url"], value_parser = BoolishValueParser::new())]
    tiny: bool,
    /// Send only the first N items; with 0, none are downloaded
    #[arg(long, env = "HUNCH_LIMIT", value_name = "N")]
    limit: Option<usize>,
    /// The rows of the passes to time after the items, or none [default: 96,112,288,290,400,656,1056,4128; with --shapes or --images, none]
    #[arg(long, env = "HUNCH_SWEEP", value_name = "ROWS,...")]
    sweep: Option<SweepRows>,
    /// Requests to time after the sweep, each as its state's tokens and its questions, such as 3000x1,3000x16
    #[arg(long, env = "HUNCH_SCALING", value_name = "TOKENSxQUESTIONS,...", value_delimiter = ',')]
    scaling: Vec<Size>,
    /// Time requests with a picture of five sizes, beside SparkScore's published times. No items are sent without --items
    #[arg(long = "images", env = "HUNCH_BENCH_IMAGES", value_parser = BoolishValueParser::new())]
    time_images: bool,
    /// The folder for the receipt
    #[arg(long, env = "HUNCH_RESULTS", value_name = "DIR", default_value = "results")]
    results: PathBuf,
    /// The commit that the receipt names; bench.sh gives the checkout's
    #[arg(long, env = "HUNCH_COMMIT")]
    commit: Option<String>,
    /// Run nothing: recompute the summary of these receipts from their rows, and verify their hashes
    #[arg(long, env = "HUNCH_CHECK", value_name = "RECEIPT", num_args = 1..)]
    check: Vec<PathBuf>,
    #[command(flatten)]
    kernels: measure::Args,
    #[command(flatten)]
    shapes: ShapeArgs,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    target: target::Args,
}

impl Args {
    /// The items to send. With none, they are filler.
    fn workload(&self) -> Result<Option<Workload>> {
        Ok(match (&self.items[..], self.synthetic) {
            ([], _) if !self.shapes.shapes().is_empty() => Some(Workload::empty(WorkloadKind::Shapes)),
            ([], _) if self.time_images => Some(Workload::empty(WorkloadKind::Items)),
            ([], true) => None,
            ([], false) if self.limit == Some(0) => Some(Workload::empty(WorkloadKind::Items)),
            ([], false) => Some(Workload::jevbench(self.target.cache_root(), hunch_hub::download)?),
            (files, _) => Some(Workload::read(files, &self.table.options())?),
        })
    }

    /// The server, with what was measured of its GPU if the server is this process.
    fn reach(&self, sweep: &[usize]) -> Result<(Target, Option<Measured>)> {
        if let Some(target) = self.target.find(!self.synthetic && self.kernels.flag().is_none())? {
            return Ok((target, None));
        }
        let mut model = self.target.engine().model.clone();
        let mut options = self.target.engine().options();
        options.advanced.default_context = self.shapes.shapes().context_tokens();
        let device = options.device;
        self.kernels.check(device)?;
        // It is deleted as soon as the model is loaded. What is mapped stays readable.
        let scratch = (self.synthetic && model.model.is_none()).then(tempfile::tempdir).transpose();
        let scratch = scratch.context("cannot make a folder for the random weights. Check TMPDIR")?;
        if let Some(scratch) = &scratch {
            if !self.tiny {
                ensure_room_for_random_weights(&options)?;
            }
            model.model = Some(synthesize(scratch.path(), self.tiny)?);
        }
        let engine = start::engine(&model, options)?;
        let measured = self.kernels.measure(&engine, device, sweep)?;
        Ok((self.target.serve(engine)?, Some(measured)))
    }
}

/// The model whose format the random weights have.
const LIKE: &str = "d3-ultra-nvfp4";

/// Spares writing 23 GB that could not be run.
fn ensure_room_for_random_weights(options: &Options) -> Result<()> {
    let gpu = GpuRoom::of(Hardware::choose(options)?, room::context_of(options))?.context(
        "without a GPU the full-size model would take days over these prompts.\nAdd --tiny, or give --model a folder \
         from `hunch synth`.",
    )?;
    gpu.ensure_holds(LIKE, "Lower --max-context, or give --model a folder from `hunch synth --like d3-lite`.")
}

fn synthesize(scratch: &Path, is_tiny: bool) -> Result<PathBuf> {
    // A folder is served under its own name.
    let dir = scratch.join(format!("{}-{LIKE}", if is_tiny { "tiny" } else { "random" }));
    eprintln!("writing random weights to {}", dir.display());
    let options = synth::Options { tiny: is_tiny, ..synth::Options::tiny(LIKE, &dir) };
    synth::write(&options).context("cannot write the random weights. TMPDIR chooses where they go")?;
    Ok(dir)
}

pub fn run(args: Args) -> Result<()> {
    let print = &|text: &str| println!("{text}");
    if !args.check.is_empty() {
        return check::run(&args.check, print);
    }
    // Whatever can fail quickly comes before the model.
    let workload = args.workload()?;
    let destination = Destination::folder(&args.results)?;
    let sweep = match &args.sweep {
        Some(SweepRows(rows)) => rows.clone(),
        None if !args.shapes.shapes().is_empty() || args.time_images => Vec::new(),
        None => DEFAULT_SWEEP.into(),
    };
    let (target, own) = args.reach(&sweep)?;
    let options = bench::Options {
        destination,
        limit: args.limit,
        max_questions: args.target.max_questions(),
        sweep,
        scaling: args.scaling,
        images: args.time_images,
        shapes: args.shapes.shapes(),
        server_process: args.shapes.server_process(own.is_some()),
        measured: serde_json::from_value(serde_json::to_value(own.unwrap_or_default())?)?,
        commit: args.commit,
    };
    signals::note_interruptions(target.client.interruption())?;
    bench::run(target, workload, &options, print)
}
