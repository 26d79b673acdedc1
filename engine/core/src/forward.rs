//! The forward pass, written once for every back end: layer by layer, a panel at a time.

use crate::backend::{Backend, Capacity};
use crate::image::PlacedImage;
use crate::joint;
use crate::model::{Head, Layer, Mixer, Model};
use crate::pack::Move;
use crate::pass::Pass;
use crate::plan::{Panel, Plan};
use crate::{Error, Result};
use alloc::{boxed::Box, format, sync::Arc, vec::Vec};
use core::any::Any;

/// One panel's work in one layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Embed {
        panel: usize,
    },
    /// Stores keys and values. Attention may look ahead, so a pass of several panels first stores them all.
    Keys {
        layer: usize,
        panel: usize,
    },
    Layer {
        layer: usize,
        panel: usize,
        keys_stored: bool,
    },
    GatherReads,
    /// A last attention layer on the rows that are read. Of the others it needs only the keys and values.
    ReadLayer {
        layer: usize,
        panel: usize,
    },
}

/// A pass under way. Other passes may run between its steps, and dropping it abandons it.
pub struct PassState<B: Backend> {
    plan: Arc<Plan>,
    work: B::Work,
    steps: alloc::vec::IntoIter<Step>,
}

/// A model on its back end.
pub struct Forward<B: Backend> {
    pub backend: B,
    pub model: Model<B::Matrix, B::Vector>,
}

/// The [`PassState`] of whichever back end began it.
pub type Paused = Box<dyn Any + Send>;

/// A [`Forward`] whose back end is known only at run time.
pub trait DynForward {
    /// What passes may ask of the back end.
    fn capacity(&self) -> Capacity;

    /// Whether later passes can still run after an error.
    fn is_sound(&self) -> bool;

    /// Moves pages of the pool that no pass under way uses.
    fn move_pages(&mut self, pages: Move) -> Result<()>;

    /// Begins a pass, and runs none of its steps.
    fn start(&mut self, pass: Pass) -> Result<Paused>;

    /// Runs the pass's next step. After the last, returns the logits, `[outputs, codes]`.
    fn resume(&mut self, paused: &mut Paused) -> Result<Option<Vec<f32>>>;
}

impl<B: Backend<Work: Send> + 'static> DynForward for Forward<B> {
    fn capacity(&self) -> Capacity {
        self.backend.capacity()
    }

    fn is_sound(&self) -> bool {
        self.backend.is_sound()
    }

    fn move_pages(&mut self, pages: Move) -> Result<()> {
        self.backend.move_pages(pages)
    }

    fn start(&mut self, pass: Pass) -> Result<Paused> {
        Ok(Box::new(self.begin(pass)?))
    }

    fn resume(&mut self, paused: &mut Paused) -> Result<Option<Vec<f32>>> {
        let state = paused.downcast_mut().expect("a pass resumes on the back end that started it");
        B::drive(self, |forward| forward.step(state))
    }
}

impl<B: Backend> PassState<B> {
    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn work(&self) -> &B::Work {
        &self.work
    }

    /// The layer that the next step works in, if it works in one.
    pub fn next_layer(&self) -> Option<usize> {
        match self.steps.as_slice().first()? {
            Step::Keys { layer, .. } | Step::Layer { layer, .. } | Step::ReadLayer { layer, .. } => Some(*layer),
            Step::Embed { .. } | Step::GatherReads => None,
        }
    }
}

impl<B: Backend> Forward<B> {
    /// Runs a whole pass, and returns its logits, `[outputs, codes]`.
    pub fn run(&mut self, pass: Pass) -> Result<Vec<f32>> {
        B::drive(self, |forward| {
            let mut state = forward.begin(pass)?;
            loop {
                if let Some(logits) = forward.step(&mut state)? {
                    return Ok(logits);
                }
            }
        })
    }

    /// Checks a pass and plans its steps.
    pub fn begin(&mut self, pass: Pass) -> Result<PassState<B>> {
        self.check_rows(&pass)?;
        match self.model.head {
            Head::Joint(_) => joint::check(&pass)?,
            Head::Codes(_) if !pass.joint_reads().is_empty() => {
                return Err(Error("the pass has fields, but this model has no joint head".into()));
            }
            Head::Codes(_) if pass.reads().is_empty() => return Err(Error("the pass reads no row".into())),
            Head::Codes(_) => {}
        }
        let plan = Arc::new(Plan::new(pass, self.backend.panel_rows()));
        let steps = self.steps(&plan).into_iter();
        Ok(PassState { work: self.backend.begin(&plan)?, plan, steps })
    }

    /// Fails unless every row is one that this model can embed.
    fn check_rows(&self, pass: &Pass) -> Result<()> {
        let vocabulary = self.model.embedding.rows;
        if let Some(token) = pass.tokens().iter().find(|&&token| token as usize >= vocabulary) {
            return Err(Error(format!("the tokenizer gave id {token}, but the embedding has only {vocabulary} rows")));
        }
        for PlacedImage { image, .. } in pass.images() {
            let found = image.values.as_ref().map_or([0, 0], |values| [values.rows, values.columns]);
            let wanted = [image.rows(), self.model.geometry.hidden];
            if found != wanted {
                return Err(Error(format!("an image has {found:?} values, but its rows take {wanted:?}")));
            }
        }
        Ok(())
    }

    /// Runs or enqueues the next step. After the last, returns the logits, `[outputs, codes]`.
    pub fn step(&mut self, state: &mut PassState<B>) -> Result<Option<Vec<f32>>> {
        if let Some(layer) = state.next_layer() {
            let attends = |layer: &Layer<_, _>| matches!(layer.mixer, Mixer::Attention(_));
            let alike =
                self.model.layers[..layer].iter().filter(|other| attends(other) == attends(&self.model.layers[layer]));
            self.backend.enter_layer(&mut state.work, alike.count());
        }
        let PassState { plan, work, steps } = state;
        let Some(step) = steps.next() else {
            return match &self.model.head {
                Head::Codes(rows) => self.backend.logits(work, &self.model.final_norm, rows).map(Some),
                Head::Joint(joint) => self.backend.joint_logits(work, &self.model.final_norm, joint).map(Some),
            };
        };
        match step {
            Step::Embed { panel } => self.backend.embed(work, &plan.panels[panel], &self.model.embedding)?,
            Step::Keys { layer, panel } => self.keys(work, layer, &plan.panels[panel])?,
            Step::Layer { layer, panel, keys_stored } => self.layer(work, layer, &plan.panels[panel], keys_stored)?,
            Step::GatherReads => self.backend.gather_reads(work)?,
            Step::ReadLayer { layer, panel } => self.layer(work, layer, &plan.read_panels[panel], true)?,
        }
        self.backend.end_step(work)?;
        Ok(None)
    }

    fn steps(&self, plan: &Plan) -> Vec<Step> {
        let panels = 0..plan.panels.len();
        let reads_every_row = self.model.head.joint().is_some();
        let mut steps: Vec<_> = panels.clone().map(|panel| Step::Embed { panel }).collect();
        for (layer, weights) in self.model.layers.iter().enumerate() {
            let attends = matches!(weights.mixer, Mixer::Attention(_));
            let only_reads = attends && !reads_every_row && layer + 1 == self.model.layers.len();
            let keys_stored = only_reads || (attends && panels.len() > 1);
            if keys_stored {
                steps.extend(panels.clone().map(|panel| Step::Keys { layer, panel }));
            }
            if only_reads {
                steps.push(Step::GatherReads);
                steps.extend((0..plan.read_panels.len()).map(|panel| Step::ReadLayer { layer, panel }));
                return steps;
            }
            steps.extend(panels.clone().map(|panel| Step::Layer { layer, panel, keys_stored }));
        }
        if !reads_every_row {
            steps.push(Step::GatherReads);
        }
        steps
    }

    fn keys(&mut self, work: &mut B::Work, layer: usize, panel: &Panel) -> Result<()> {
        let Layer { mixer_norm, mixer: Mixer::Attention(attention), .. } = &self.model.layers[layer] else {
            unreachable!("only attention layers have a keys step");
        };
        self.backend.norm(work, panel, mixer_norm, &attention.input, false)?;
        self.backend.project(work, panel, &attention.input, self.model.geometry.key_value_outputs())?;
        self.backend.store_keys(work, panel, attention)
    }

    fn layer(&mut self, work: &mut B::Work, layer: usize, panel: &Panel, keys_stored: bool) -> Result<()> {
        let on = &mut self.backend;
        let geometry = &self.model.geometry;
        let layer = &self.model.layers[layer];

        // x += Mixer(norm(x))
        match &layer.mixer {
            Mixer::Attention(attention) => {
                on.norm(work, panel, &layer.mixer_norm, &attention.input, false)?;
                if keys_stored {
                    on.project(work, panel, &attention.input, geometry.query_outputs())?;
                } else {
                    on.project(work, panel, &attention.input, 0..geometry.key_value_outputs().end)?;
                    on.store_keys(work, panel, attention)?;
                }
                on.attend(work, panel, attention, &layer.mixer_output)?;
            }
            Mixer::Delta(delta) => {
                on.norm(work, panel, &layer.mixer_norm, &delta.input, true)?;
                on.project(work, panel, &delta.input, 0..geometry.delta_outputs())?;
                on.delta(work, panel, delta, &layer.mixer_output)?;
            }
        }
        on.project_add(work, panel, &layer.mixer_output)?;

        // x += down(silu(gate(norm(x))) * up(norm(x)))
        on.norm(work, panel, &layer.mlp_norm, &layer.gate_up, layer.experts.is_some())?;
        on.project_gated(work, panel, &layer.gate_up, &layer.down)?;
        match &layer.experts {
            None => on.project_add(work, panel, &layer.down),
            Some(experts) => {
                on.route(work, panel, experts)?;
                on.add_experts(work, panel, experts, &layer.down)
            }
        }
    }
}
