//! `hunch trace`: the residual between the layers of one pass, for `tools/oracle/layer_error.py`.

use crate::device::{Device, DeviceArgs, DeviceInfo, Visitor};
use anyhow::{Context, Result, ensure};
use hunch_checkpoint::Checkpoint;
use hunch_core::backend::{Backend, Buffer};
use hunch_core::forward::{Forward, PassState};
use hunch_core::pass::{Mask, Pass};
use hunch_core::plan::Panel;
use serde_json::json;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// The model's folder, which is not verified
    folder: PathBuf,
    /// A JSON file of token ids, {"state": [..], "questions": [[..], ..]}; every block is bidirectional
    pass: PathBuf,
    /// The folder that gets inputs.f32, output.f32 and logits.f32, whose shapes are printed
    out: PathBuf,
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
    let pass = read_pass(&args.pass).with_context(|| format!("cannot read the pass in {}", args.pass.display()))?;
    let model = Checkpoint::open(&args.folder)?.model;
    let (rows, reads, hidden) = (pass.tokens().len(), pass.reads().len(), model.geometry.hidden);
    let shapes = json!({"inputs": [model.layers.len(), rows, hidden], "output": [reads, hidden], "logits": [reads, model.codes()]});

    fs::create_dir_all(&args.out).with_context(|| format!("cannot create {}", args.out.display()))?;
    let [inputs, output, logits] = ["inputs", "output", "logits"].map(|name| Dump::create(&args.out, name));
    let tracer = Tracer { pass, inputs: inputs?, output: output?, logits: logits? };
    let device = Device::choose(&args.device, None)?.load_for(tracer, &model, rows)?;
    println!("{}", json!({"device": device, "shapes": shapes}));
    Ok(())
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

impl Visitor for Tracer {
    type Output = DeviceInfo;

    fn visit<B: Backend<Work: Send>>(mut self, mut forward: Forward<B>, info: DeviceInfo) -> Result<DeviceInfo> {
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
        Ok(info)
    }
}

/// A file of little-endian FP32 values.
struct Dump {
    path: PathBuf,
    file: File,
}

impl Dump {
    fn create(folder: &Path, name: &str) -> Result<Self> {
        let path = folder.join(format!("{name}.f32"));
        let file = File::create(&path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self { path, file })
    }

    fn append(&mut self, values: &[f32]) -> Result<()> {
        let bytes: Vec<[u8; 4]> = values.iter().map(|value| value.to_le_bytes()).collect();
        self.file.write_all(bytes.as_flattened()).with_context(|| format!("cannot write {}", self.path.display()))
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
