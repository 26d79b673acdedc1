//! The tower's forward, written once for every back end: a block at a time.

use super::{Picture, Projection, Tower, TowerBackend, TowerBuffer, TowerGeometry};
use crate::forward::Paused;
use crate::joint::{Linear, Norm};
use crate::tensor::Tensor;
use crate::{Error, Result};
use alloc::{boxed::Box, format, sync::Arc, vec::Vec};

/// A tower on its back end.
pub struct TowerForward<B: TowerBackend> {
    pub backend: B,
    pub tower: Tower<B::Matrix, B::Vector>,
}

/// A pass of the tower under way. Other passes may run between its steps, and dropping it abandons it.
pub struct TowerState<B: TowerBackend> {
    work: B::Work,
    /// The steps that have run: the embedding, and then one for each block.
    steps: usize,
}

/// One of a back end's operations, as a watcher is told of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Norm,
    /// The projection of the patches stands for all of [`TowerBackend::embed`].
    Project(Projection),
    Attend,
}

impl Operation {
    /// The buffer that it writes, and the shape of what it leaves there in a pass of so many patches.
    pub fn output(self, geometry: &TowerGeometry, patches: usize) -> (TowerBuffer, [usize; 2]) {
        match self {
            Self::Norm => (TowerBuffer::Normed, [patches, geometry.width]),
            Self::Attend => (TowerBuffer::Mixed, [patches, geometry.width]),
            Self::Project(projection) => {
                let [outputs, _] = geometry.shape(projection);
                (projection.finish().output(), [projection.rows(patches), outputs])
            }
        }
    }
}

/// A [`TowerForward`] whose back end is known only at run time.
pub trait DynTower {
    /// The most patches that one pass may hold.
    fn most_patches(&self) -> usize;

    /// Whether later passes can still run after an error.
    fn is_sound(&self) -> bool;

    /// As [`TowerBackend::kernel_seconds`].
    fn kernel_seconds(&self) -> Option<f64>;

    /// Begins a pass, and runs none of its steps.
    fn start(&mut self, pictures: &[Arc<Picture>]) -> Result<Paused>;

    /// Runs the pass's next step. After the last, returns each picture's rows.
    fn resume(&mut self, paused: &mut Paused) -> Result<Option<Vec<Tensor>>>;
}

impl<B: TowerBackend<Work: Send> + 'static> DynTower for TowerForward<B> {
    fn most_patches(&self) -> usize {
        self.backend.most_patches()
    }

    fn is_sound(&self) -> bool {
        self.backend.is_sound()
    }

    fn kernel_seconds(&self) -> Option<f64> {
        self.backend.kernel_seconds()
    }

    fn start(&mut self, pictures: &[Arc<Picture>]) -> Result<Paused> {
        Ok(Box::new(self.begin(pictures)?))
    }

    fn resume(&mut self, paused: &mut Paused) -> Result<Option<Vec<Tensor>>> {
        let state = paused.downcast_mut().expect("a pass resumes on the back end that started it");
        B::drive(self, |forward| forward.step(state, &mut |_, _, _| Ok(())))
    }
}

/// Is called after each operation, with the back end that ran it.
type Watcher<'a, B> = dyn FnMut(&mut B, &mut <B as TowerBackend>::Work, Operation) -> Result<()> + 'a;

impl<B: TowerBackend> TowerForward<B> {
    /// Runs a whole pass, and returns each picture's rows.
    pub fn run(&mut self, pictures: &[Arc<Picture>]) -> Result<Vec<Tensor>> {
        B::drive(self, |forward| forward.run_watched(pictures, &mut |_, _, _| Ok(())))
    }

    /// Runs a whole pass, and calls `watcher` after each operation.
    pub fn run_watched(&mut self, pictures: &[Arc<Picture>], watcher: &mut Watcher<B>) -> Result<Vec<Tensor>> {
        let mut state = self.begin(pictures)?;
        loop {
            if let Some(rows) = self.step(&mut state, watcher)? {
                return Ok(rows);
            }
        }
    }

    /// Checks the pictures of a pass.
    pub fn begin(&mut self, pictures: &[Arc<Picture>]) -> Result<TowerState<B>> {
        if let Some(picture) = pictures.iter().find(|picture| !picture.is_well_formed()) {
            return Err(Error(format!("the tower cannot read {picture:?} of {} bytes", picture.rgb.len())));
        }
        let patches: usize = pictures.iter().map(|picture| picture.patches()).sum();
        let most = self.backend.most_patches();
        if !(1..=most).contains(&patches) {
            return Err(Error(format!("a pass of the tower holds 1 to {most} patches, not {patches}")));
        }
        Ok(TowerState { work: self.backend.begin(pictures)?, steps: 0 })
    }

    /// Runs or enqueues the next step. After the last, returns each picture's rows.
    pub fn step(&mut self, state: &mut TowerState<B>, watcher: &mut Watcher<B>) -> Result<Option<Vec<Tensor>>> {
        let tower = &self.tower;
        let mut on = Operations { backend: &mut self.backend, work: &mut state.work, watcher };
        if state.steps == 0 {
            on.embed(&tower.patches, &tower.positions)?;
        } else if let Some(block) = tower.blocks.get(state.steps - 1) {
            // x += Attention(norm(x))
            on.norm(&block.attention_norm)?;
            on.project(&block.attention_input, Projection::AttentionInput)?;
            on.attend()?;
            on.project(&block.attention_output, Projection::AttentionOutput)?;

            // x += down(gelu(up(norm(x))))
            on.norm(&block.mlp.norm)?;
            on.project(&block.mlp.up, Projection::Up)?;
            on.project(&block.mlp.down, Projection::Down)?;
        } else {
            // row = down(gelu(up(four normed patches)))
            on.norm(&tower.merger.norm)?;
            on.project(&tower.merger.up, Projection::MergerUp)?;
            on.project(&tower.merger.down, Projection::MergerDown)?;
            return self.backend.merged_rows(&mut state.work).map(Some);
        }
        state.steps += 1;
        self.backend.end_step(&mut state.work)?;
        Ok(None)
    }
}

/// Runs a step's operations, and tells the watcher of each.
struct Operations<'a, 'w, B: TowerBackend> {
    backend: &'a mut B,
    work: &'a mut B::Work,
    watcher: &'a mut Watcher<'w, B>,
}

impl<B: TowerBackend> Operations<'_, '_, B> {
    fn embed(&mut self, linear: &Linear<B::Matrix, B::Vector>, positions: &B::Vector) -> Result<()> {
        self.backend.embed(self.work, linear, positions)?;
        (self.watcher)(self.backend, self.work, Operation::Project(Projection::Patches))
    }

    fn norm(&mut self, norm: &Norm<B::Vector>) -> Result<()> {
        self.backend.norm(self.work, norm)?;
        (self.watcher)(self.backend, self.work, Operation::Norm)
    }

    fn project(&mut self, linear: &Linear<B::Matrix, B::Vector>, projection: Projection) -> Result<()> {
        self.backend.project(self.work, linear, projection)?;
        (self.watcher)(self.backend, self.work, Operation::Project(projection))
    }

    fn attend(&mut self) -> Result<()> {
        self.backend.attend(self.work)?;
        (self.watcher)(self.backend, self.work, Operation::Attend)
    }
}
