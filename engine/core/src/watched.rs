//! A back end that shows each operation's results to a watcher as soon as it has them.

use crate::Result;
use crate::backend::{Backend, Buffer};
use crate::joint::Joint;
use crate::model::{Attention, DELTA_HEAD, Delta, Experts, Geometry};
use crate::plan::{Panel, Plan};
use crate::tensor::Tensor;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    Embed,
    Norm,
    Project,
    StoreKeys,
    Attend,
    Delta,
    ProjectGated,
    ProjectAdd,
    Route,
    Experts,
    GatherReads,
    Logits,
    JointLogits,
}

/// Where an operation left its result.
pub struct Outcome<'a> {
    pub operation: Operation,
    pub panel: &'a Panel,
    pub buffer: Buffer,
    pub columns: Range<usize>,
}

pub trait Watcher<B: Backend>: FnMut(&mut B, &mut B::Work, Outcome) -> Result<()> {}

impl<B: Backend, F: FnMut(&mut B, &mut B::Work, Outcome) -> Result<()>> Watcher<B> for F {}

pub struct Watched<'a, B, W> {
    pub backend: &'a mut B,
    pub watcher: W,
    pub geometry: Geometry,
}

impl<B: Backend, W: Watcher<B>> Watched<'_, B, W> {
    fn show(&mut self, work: &mut B::Work, operation: Operation, panel: &Panel, columns: Range<usize>) -> Result<()> {
        let buffer = match operation {
            Operation::Embed
            | Operation::ProjectAdd
            | Operation::Experts
            | Operation::GatherReads
            | Operation::Logits
            | Operation::JointLogits => Buffer::Residual,
            Operation::Norm => Buffer::Normed,
            Operation::Route => Buffer::Routed,
            Operation::Project => Buffer::Projected,
            Operation::StoreKeys => Buffer::KeysValues,
            Operation::Attend | Operation::Delta | Operation::ProjectGated => Buffer::Mixed,
        };
        (self.watcher)(self.backend, work, Outcome { operation, panel, buffer, columns })
    }
}

impl<B: Backend, W: Watcher<B>> Backend for Watched<'_, B, W> {
    type Matrix = B::Matrix;
    type Vector = B::Vector;
    type Work = (B::Work, Arc<Plan>);

    fn panel_rows(&self) -> usize {
        self.backend.panel_rows()
    }

    fn begin(&mut self, plan: &Arc<Plan>) -> Result<Self::Work> {
        Ok((self.backend.begin(plan)?, plan.clone()))
    }

    fn embed(&mut self, (work, _): &mut Self::Work, panel: &Panel, embedding: &Tensor) -> Result<()> {
        self.backend.embed(work, panel, embedding)?;
        self.show(work, Operation::Embed, panel, 0..self.geometry.hidden)
    }

    fn norm(
        &mut self,
        (work, _): &mut Self::Work,
        panel: &Panel,
        weight: &B::Vector,
        reader: &B::Matrix,
        keep: bool,
    ) -> Result<()> {
        self.backend.norm(work, panel, weight, reader, keep)?;
        self.show(work, Operation::Norm, panel, 0..self.geometry.hidden)
    }

    fn project(
        &mut self,
        (work, _): &mut Self::Work,
        panel: &Panel,
        matrix: &B::Matrix,
        outputs: Range<usize>,
    ) -> Result<()> {
        self.backend.project(work, panel, matrix, outputs.clone())?;
        self.show(work, Operation::Project, panel, outputs)
    }

    fn store_keys(
        &mut self,
        (work, _): &mut Self::Work,
        panel: &Panel,
        attention: &Attention<B::Matrix, B::Vector>,
    ) -> Result<()> {
        self.backend.store_keys(work, panel, attention)?;
        self.show(work, Operation::StoreKeys, panel, 0..self.geometry.key_value_outputs().len())
    }

    fn attend(
        &mut self,
        (work, _): &mut Self::Work,
        panel: &Panel,
        attention: &Attention<B::Matrix, B::Vector>,
        reader: &B::Matrix,
    ) -> Result<()> {
        self.backend.attend(work, panel, attention, reader)?;
        self.show(work, Operation::Attend, panel, 0..self.geometry.query_heads * self.geometry.head_width)
    }

    fn delta(
        &mut self,
        (work, _): &mut Self::Work,
        panel: &Panel,
        delta: &Delta<B::Matrix, B::Vector>,
        reader: &B::Matrix,
    ) -> Result<()> {
        self.backend.delta(work, panel, delta, reader)?;
        self.show(work, Operation::Delta, panel, 0..self.geometry.delta_value_heads * DELTA_HEAD)
    }

    fn project_gated(
        &mut self,
        (work, _): &mut Self::Work,
        panel: &Panel,
        gate_up: &B::Matrix,
        reader: &B::Matrix,
    ) -> Result<()> {
        self.backend.project_gated(work, panel, gate_up, reader)?;
        self.show(work, Operation::ProjectGated, panel, 0..self.geometry.intermediate)
    }

    fn project_add(&mut self, (work, _): &mut Self::Work, panel: &Panel, matrix: &B::Matrix) -> Result<()> {
        self.backend.project_add(work, panel, matrix)?;
        self.show(work, Operation::ProjectAdd, panel, 0..self.geometry.hidden)
    }

    fn route(&mut self, (work, _): &mut Self::Work, panel: &Panel, experts: &Experts<B::Matrix>) -> Result<()> {
        self.backend.route(work, panel, experts)?;
        let routing = self.geometry.experts.expect("experts have a routing");
        self.show(work, Operation::Route, panel, 0..routing.chosen * routing.width)
    }

    fn add_experts(
        &mut self,
        (work, _): &mut Self::Work,
        panel: &Panel,
        experts: &Experts<B::Matrix>,
        shared_down: &B::Matrix,
    ) -> Result<()> {
        self.backend.add_experts(work, panel, experts, shared_down)?;
        self.show(work, Operation::Experts, panel, 0..self.geometry.hidden)
    }

    fn gather_reads(&mut self, (work, plan): &mut Self::Work) -> Result<()> {
        self.backend.gather_reads(work)?;
        plan.read_panels
            .iter()
            .try_for_each(|panel| self.show(work, Operation::GatherReads, panel, 0..self.geometry.hidden))
    }

    fn logits(&mut self, (work, _): &mut Self::Work, norm: &B::Vector, head: &B::Vector) -> Result<Vec<f32>> {
        self.backend.logits(work, norm, head)
    }

    fn joint_logits(
        &mut self,
        (work, _): &mut Self::Work,
        norm: &B::Vector,
        joint: &Joint<B::Matrix, B::Vector>,
    ) -> Result<Vec<f32>> {
        self.backend.joint_logits(work, norm, joint)
    }

    fn end_step(&mut self, (work, _): &mut Self::Work) -> Result<()> {
        self.backend.end_step(work)
    }

    fn inspect(
        &mut self,
        (work, _): &Self::Work,
        panel: &Panel,
        buffer: Buffer,
        width: usize,
    ) -> Result<Option<Vec<f32>>> {
        self.backend.inspect(work, panel, buffer, width)
    }
}
