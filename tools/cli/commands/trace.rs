//! `hunch trace`: the residual between the layers of one pass, for `tests/oracle/layer_error.py`, or the vision tower's
//! rows, for `tests/oracle/tower_error.py`.

use crate::flags::DeviceArgs;
use anyhow::{Context, Result, ensure};
use hunch_checkpoint::Checkpoint;
use hunch_checkpoint::output::{Draft, Kind};
use hunch_core::backend::{Backend, Buffer};
use hunch_core::forward::{Forward, PassState};
use hunch_core::pass::{Mask, Pass};
use hunch_core::plan::Panel;
use hunch_core::tensor::Tensor;
use hunch_core::tower::Picture;
use hunch_runtime::internal::{self, Demand, Hardware, Loaded, TowerDemand};
use serde_json::{Value, json};
use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

const TIMED_RUNS: usize = 7;
const FORMAT: &str = "hunch-trace";
/// Raw values bear no mark, so this file beside them says that a trace wrote them.
const DESCRIPTION: &str = "trace.json";
const TRACE: Kind = Kind {
    name: "file of `hunch trace`",
    recognizes: |path| {
        let bytes = fs::read(path.with_file_name(DESCRIPTION)).unwrap_or_default();
        serde_json::from_slice(&bytes).is_ok_and(|description: serde_json::Value| description["format"] == FORMAT)
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// The model's folder, which is not verified
    folder: PathBuf,
    /// A JSON file of token ids, {"state": [..], "questions": [[..], ..]}; every block is bidirectional
    pass: PathBuf,
    /// The folder that gets inputs.f32, output.f32 and logits.f32, whose shapes are printed and kept in trace.json
    out: PathBuf,
    /// Trace the vision tower instead, into output.f32. PASS is then the RGB bytes of a picture of this many pixels across
    #[arg(long, value_name = "PIXELS")]
    picture_width: Option<NonZeroUsize>,
    #[command(flatten)]
    device: DeviceArgs,
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Blocks {
    state: Vec<u32>,
    questions: Vec<Vec<u32>>,
}

pub fn run(args: Args) -> Result<()> {
    fs::create_dir_all(&args.out).with_context(|| format!("cannot create {}", args.out.display()))?;
    let description = args.out.join(DESCRIPTION);
    TRACE.check_replaceable(&description)?;
    let (report, dumps) = match args.picture_width {
        Some(width) => trace_tower(&args, width.get())?,
        None => trace_pass(&args)?,
    };
    TRACE.write(&description, &hunch_checkpoint::writer::file(&report))?;
    for Dump(draft) in dumps {
        draft.replace()?;
    }
    println!("{report}");
    Ok(())
}

/// The report also has the times of some further runs.
fn trace_tower(args: &Args, width: usize) -> Result<(Value, Vec<Dump>)> {
    let rgb = fs::read(&args.pass).with_context(|| format!("cannot read {}", args.pass.display()))?;
    let pictures = [Arc::new(Picture { width, height: rgb.len() / 3 / width, rgb })];
    let Checkpoint { model, tower, family, .. } = Checkpoint::open(&args.folder)?;
    let tower = tower.with_context(|| family.images.err().unwrap_or_default())?;
    let mut output = Dump::create(&args.out, "output")?;
    let tower = Some(TowerDemand { tower: &tower, most_patches: pictures[0].patches(), held_rows: 0 });
    let demand = Demand { tower, ..Demand::of_pass(&model, 1) };
    let Loaded { tower, info: device, .. } = Hardware::choose(&args.device.options())?.load_unchecked(demand)?;
    let mut tower = tower.expect("a tower was demanded").map_err(anyhow::Error::msg)?;
    let mut encode = || -> Result<(Tensor, Option<f64>)> {
        let mut paused = tower.start(&pictures)?;
        loop {
            if let Some(mut rows) = tower.resume(&mut paused)? {
                return Ok((rows.remove(0), tower.kernel_seconds()));
            }
        }
    };
    let (rows, _) = encode()?;
    output.append(&rows.decoded())?;
    let mut times_ms = Vec::new();
    let mut kernels_ms = Vec::new();
    for _ in 0..TIMED_RUNS {
        let began = Instant::now();
        let (_, kernel_seconds) = encode()?;
        times_ms.push(began.elapsed().as_secs_f64() * 1e3);
        kernels_ms.extend(kernel_seconds.map(|seconds| seconds * 1e3));
    }
    let shapes = json!({"output": [rows.rows, rows.columns]});
    let report =
        json!({"format": FORMAT, "device": device, "shapes": shapes, "times_ms": times_ms, "kernels_ms": kernels_ms});
    Ok((report, vec![output]))
}

fn trace_pass(args: &Args) -> Result<(Value, Vec<Dump>)> {
    let pass = read_pass(&args.pass).with_context(|| format!("cannot read the pass in {}", args.pass.display()))?;
    let model = Checkpoint::open(&args.folder)?.model;
    let rows = pass.tokens().len();
    let reads = pass.reads().len();
    let hidden = model.geometry.hidden;
    let shapes = json!({"inputs": [model.layers.len(), rows, hidden], "output": [reads, hidden], "logits": [reads, model.codes()]});

    let [inputs, output, logits] = ["inputs", "output", "logits"].map(|name| Dump::create(&args.out, name));
    let tracer = Tracer { pass, inputs: inputs?, output: output?, logits: logits? };
    let demand = Demand::of_pass(&model, rows);
    let Loaded { backend, info: device, .. } = Hardware::choose(&args.device.options())?.load_unchecked(demand)?;
    let dumps = match backend {
        internal::Backend::Cpu(forward) => tracer.trace(*forward)?,
        internal::Backend::Cuda(forward) => tracer.trace(*forward)?,
    };
    Ok((json!({"format": FORMAT, "device": device, "shapes": shapes}), dumps.into()))
}

fn read_pass(path: &Path) -> Result<Pass> {
    let Blocks { state, questions } = serde_json::from_slice(&fs::read(path)?)?;
    ensure!(!questions.is_empty(), "it has no question");
    ensure!(!state.is_empty() && questions.iter().all(|question| !question.is_empty()), "a block has no token");
    let mut pass = Pass::default();
    let state = pass.push(&state, None, Mask::Bidirectional);
    for question in &questions {
        let question = pass.push(question, Some(state), Mask::Bidirectional);
        pass.read_last(question);
    }
    Ok(pass)
}

struct Tracer {
    pass: Pass,
    /// The residual before each layer.
    inputs: Dump,
    /// The residual after the last layer, which computes only the rows that are read.
    output: Dump,
    logits: Dump,
}

impl Tracer {
    fn trace<B: Backend>(mut self, mut forward: Forward<B>) -> Result<[Dump; 3]> {
        let mut state = forward.begin(self.pass)?;
        let plan = state.plan().clone();
        let mut layers_begun = 0;
        let logits = loop {
            if state.next_layer() == Some(layers_begun) {
                self.inputs.append_residual(&mut forward, &state, &plan.panels)?;
                layers_begun += 1;
            }
            if let Some(logits) = forward.step(&mut state)? {
                break logits;
            }
        };
        self.output.append_residual(&mut forward, &state, &plan.read_panels)?;
        self.logits.append(&logits)?;
        Ok([self.inputs, self.output, self.logits])
    }
}

/// A file of little-endian FP32 values.
struct Dump(Draft);

impl Dump {
    fn create(folder: &Path, name: &str) -> Result<Self> {
        let path = folder.join(format!("{name}.f32"));
        TRACE.check_replaceable(&path)?;
        Draft::of(&path).map(Self)
    }

    fn append(&mut self, values: &[f32]) -> Result<()> {
        let bytes: Vec<[u8; 4]> = values.iter().map(|value| value.to_le_bytes()).collect();
        self.0.append(bytes.as_flattened())
    }

    fn append_residual<B: Backend>(
        &mut self,
        forward: &mut Forward<B>,
        state: &PassState<B>,
        panels: &[Panel],
    ) -> Result<()> {
        for panel in panels {
            let rows = forward.backend.inspect(state.work(), panel, Buffer::Residual, forward.model.geometry.hidden)?;
            self.append(&rows.context("the back end does not show its residual")?)?;
        }
        Ok(())
    }
}
