//! A back end that hands every operation to the card, and keeps it to run again.

use super::{Cost, Operation};
use crate::backend::Cuda;
use crate::layout::matrix::{Matrix, Projection, Vector};
use crate::ops::work::Work;
use hunch_core::Result;
use hunch_core::backend::{Backend, Buffer};
use hunch_core::forward::Forward;
use hunch_core::joint::Joint;
use hunch_core::model::{Attention, Delta, Experts, Mixer};
use hunch_core::pass::Pass;
use hunch_core::plan::{Panel, Plan};
use hunch_core::tensor::Tensor;
use std::ops::Range;
use std::sync::Arc;

type Run = Box<dyn Fn(&mut Cuda, &mut Work) -> Result<()>>;

pub struct Call {
    pub operation: Operation,
    pub cost: Cost,
    pub run: Run,
}

/// Runs the pass, and returns its plan and its calls in order.
pub fn record(forward: &mut Forward<Cuda>, pass: Pass) -> Result<(Arc<Plan>, Vec<Call>)> {
    let attends = forward.model.layers.iter().map(|layer| matches!(layer.mixer, Mixer::Attention(_))).collect();
    let backend = Recorder { cuda: &mut forward.backend, attends, calls: Vec::new() };
    let mut forward = Forward { backend, model: forward.model.clone() };
    let mut state = forward.begin(pass)?;
    while forward.step(&mut state)?.is_none() {}
    Ok((state.plan().clone(), forward.backend.calls))
}

struct Recorder<'a> {
    cuda: &'a mut Cuda,
    /// Whether each layer is one of attention.
    attends: Vec<bool>,
    calls: Vec<Call>,
}

struct Recording {
    work: Work,
    plan: Arc<Plan>,
}

impl Recorder<'_> {
    fn call(
        &mut self,
        recording: &mut Recording,
        (operation, cost): (Operation, Cost),
        run: impl Fn(&mut Cuda, &mut Work) -> Result<()> + 'static,
    ) -> Result<()> {
        run(self.cuda, &mut recording.work)?;
        self.calls.push(Call { operation, cost, run: Box::new(run) });
        Ok(())
    }

    fn role(&self, matrix: &Matrix) -> Operation {
        match matrix.projection() {
            Projection::MixerInput if self.attends[matrix.layer()] => Operation::Qkv,
            Projection::MixerInput => Operation::DeltaIn,
            Projection::MixerOutput => Operation::Out,
            Projection::GateUp => Operation::GateUp,
            Projection::Down => Operation::Down,
        }
    }
}

impl Backend for Recorder<'_> {
    type Matrix = Matrix;
    type Vector = Vector;
    type Work = Recording;

    fn panel_rows(&self) -> usize {
        self.cuda.panel_rows()
    }

    fn begin(&mut self, plan: &Arc<Plan>) -> Result<Recording> {
        Ok(Recording { work: self.cuda.begin(plan)?, plan: plan.clone() })
    }

    fn embed(&mut self, work: &mut Recording, panel: &Panel, embedding: &Tensor) -> Result<()> {
        let what = (Operation::Embed, Cost::copy(&self.cuda.on.geometry, panel.rows.len()));
        let panel = panel.clone();
        let embedding = embedding.clone();
        self.call(work, what, move |on, work| on.embed(work, &panel, &embedding))
    }

    fn norm(
        &mut self,
        work: &mut Recording,
        panel: &Panel,
        weight: &Vector,
        consumer: &Matrix,
        keep: bool,
    ) -> Result<()> {
        let what = (
            Operation::Norm,
            Cost::norm(
                &self.cuda.on.geometry,
                panel.rows.len(),
                consumer,
                keep && consumer.projection() == Projection::GateUp,
            ),
        );
        let panel = panel.clone();
        let weight = *weight;
        let consumer = *consumer;
        self.call(work, what, move |on, work| on.norm(work, &panel, &weight, &consumer, keep))
    }

    fn project(&mut self, work: &mut Recording, panel: &Panel, matrix: &Matrix, outputs: Range<usize>) -> Result<()> {
        let what = (self.role(matrix), Cost::project(panel.rows.len(), matrix, outputs.len()));
        let panel = panel.clone();
        let matrix = *matrix;
        self.call(work, what, move |on, work| on.project(work, &panel, &matrix, outputs.clone()))
    }

    fn store_keys(&mut self, work: &mut Recording, panel: &Panel, attention: &Attention<Matrix, Vector>) -> Result<()> {
        let what = (Operation::StoreKeys, Cost::store_keys(&self.cuda.on.geometry, panel.rows.len()));
        let panel = panel.clone();
        let attention = attention.clone();
        self.call(work, what, move |on, work| on.store_keys(work, &panel, &attention))
    }

    fn attend(
        &mut self,
        work: &mut Recording,
        panel: &Panel,
        attention: &Attention<Matrix, Vector>,
        consumer: &Matrix,
    ) -> Result<()> {
        let what = (Operation::Attend, Cost::attend(&self.cuda.on.geometry, &work.plan.pass, panel, consumer));
        let panel = panel.clone();
        let attention = attention.clone();
        let consumer = *consumer;
        self.call(work, what, move |on, work| on.attend(work, &panel, &attention, &consumer))
    }

    fn delta(
        &mut self,
        work: &mut Recording,
        panel: &Panel,
        delta: &Delta<Matrix, Vector>,
        consumer: &Matrix,
    ) -> Result<()> {
        let what = (Operation::Delta, Cost::delta(&self.cuda.on.geometry, panel.rows.len(), &delta.gates, consumer));
        let panel = panel.clone();
        let delta = delta.clone();
        let consumer = *consumer;
        self.call(work, what, move |on, work| on.delta(work, &panel, &delta, &consumer))
    }

    fn project_gated(
        &mut self,
        work: &mut Recording,
        panel: &Panel,
        gate_up: &Matrix,
        consumer: &Matrix,
    ) -> Result<()> {
        let what = (self.role(gate_up), Cost::project_gated(panel.rows.len(), gate_up, consumer));
        let panel = panel.clone();
        let gate_up = *gate_up;
        let consumer = *consumer;
        self.call(work, what, move |on, work| on.project_gated(work, &panel, &gate_up, &consumer))
    }

    fn project_add(&mut self, work: &mut Recording, panel: &Panel, matrix: &Matrix) -> Result<()> {
        let what = (self.role(matrix), Cost::project_add(panel.rows.len(), matrix));
        let panel = panel.clone();
        let matrix = *matrix;
        self.call(work, what, move |on, work| on.project_add(work, &panel, &matrix))
    }

    fn route(&mut self, work: &mut Recording, panel: &Panel, experts: &Experts<Matrix>) -> Result<()> {
        let what = (Operation::Experts, Cost::route(&self.cuda.on.geometry, panel.rows.len(), experts));
        let panel = panel.clone();
        let experts = experts.clone();
        self.call(work, what, move |on, work| on.route(work, &panel, &experts))
    }

    fn add_experts(
        &mut self,
        work: &mut Recording,
        panel: &Panel,
        experts: &Experts<Matrix>,
        shared_down: &Matrix,
    ) -> Result<()> {
        let what =
            (Operation::Experts, Cost::add_experts(&self.cuda.on.geometry, panel.rows.len(), experts, shared_down));
        let panel = panel.clone();
        let experts = experts.clone();
        let shared_down = *shared_down;
        self.call(work, what, move |on, work| on.add_experts(work, &panel, &experts, &shared_down))
    }

    fn gather_reads(&mut self, work: &mut Recording) -> Result<()> {
        let what = (Operation::GatherReads, Cost::copy(&self.cuda.on.geometry, work.plan.pass.reads().len()));
        self.call(work, what, Cuda::gather_reads)
    }

    fn logits(&mut self, work: &mut Recording, norm: &Vector, head: &Vector) -> Result<Vec<f32>> {
        let logits = self.cuda.logits(&mut work.work, norm, head)?;
        let reads = work.plan.pass.reads().len();
        let cost = Cost::logits(&self.cuda.on.geometry, reads, logits.len() / reads);
        let norm = *norm;
        let head = *head;
        let run: Run = Box::new(move |on, work| on.logits(work, &norm, &head).map(drop));
        self.calls.push(Call { operation: Operation::Logits, cost, run });
        Ok(logits)
    }

    fn joint_logits(&mut self, work: &mut Recording, norm: &Vector, joint: &Joint<Matrix, Vector>) -> Result<Vec<f32>> {
        let logits = self.cuda.joint_logits(&mut work.work, norm, joint)?;
        let cost = Cost::joint(joint.sizes, &work.plan.pass);
        let norm = *norm;
        let joint = joint.clone();
        let run: Run = Box::new(move |on, work| on.joint_logits(work, &norm, &joint).map(drop));
        self.calls.push(Call { operation: Operation::Logits, cost, run });
        Ok(logits)
    }

    fn end_step(&mut self, work: &mut Recording) -> Result<()> {
        self.cuda.end_step(&mut work.work)
    }

    fn inspect(&mut self, work: &Recording, panel: &Panel, buffer: Buffer, width: usize) -> Result<Option<Vec<f32>>> {
        self.cuda.inspect(&work.work, panel, buffer, width)
    }
}
