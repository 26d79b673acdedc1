//! A model that gives no logits once one of its files has changed.

use super::backend::Backend;
use crate::vision::LoadedTower;
use hunch_checkpoint::verify::Held;
use hunch_core::backend::Capacity;
use hunch_core::forward::{DynForward, Paused};
use hunch_core::pack::Move;
use hunch_core::pass::Pass;
use hunch_core::tensor::Tensor;
use hunch_core::tower::{DynTower, Picture};
use hunch_core::{Error, Result};
use std::sync::Arc;

/// A back end that looks at its files around each pass: after, for what the pass may have read, and before, since
/// reading a file that was cut short would end the process with no answer to its clients.
pub struct Guarded {
    pub backend: Backend,
    pub tower: Option<LoadedTower>,
    held: Option<Held>,
    /// The first change that was seen. Nothing runs after it.
    change: Option<Error>,
}

impl Guarded {
    pub fn new(backend: Backend, tower: Option<LoadedTower>, held: Option<Held>) -> Self {
        Self { backend, tower, held, change: None }
    }

    /// Whether a file has been seen to change.
    pub fn has_changed(&self) -> bool {
        self.change.is_some()
    }

    fn loaded_tower(&mut self) -> Result<&mut LoadedTower> {
        self.tower.as_mut().ok_or_else(|| Error("the request has an image, but no vision tower is loaded".into()))
    }

    fn ensure_unchanged(&mut self) -> Result<()> {
        if let (None, Some(held)) = (&self.change, &mut self.held) {
            self.change = held.ensure_unchanged().err().map(|error| Error(format!("{error:#}")));
        }
        self.change.clone().map_or(Ok(()), Err)
    }
}

impl DynForward for Guarded {
    fn capacity(&self) -> Capacity {
        self.backend.forward().capacity()
    }

    fn is_sound(&self) -> bool {
        !self.has_changed() && self.backend.forward().is_sound()
    }

    fn move_pages(&mut self, pages: Move) -> Result<()> {
        self.backend.forward_mut().move_pages(pages)
    }

    fn start(&mut self, pass: Pass) -> Result<Paused> {
        self.ensure_unchanged()?;
        self.backend.forward_mut().start(pass)
    }

    fn resume(&mut self, paused: &mut Paused) -> Result<Option<Vec<f32>>> {
        match self.backend.forward_mut().resume(paused) {
            Ok(None) => Ok(None),
            ended => self.ensure_unchanged().and(ended),
        }
    }
}

impl DynTower for Guarded {
    fn most_patches(&self) -> usize {
        self.tower.as_ref().map_or(0, |tower| tower.most_patches())
    }

    fn is_sound(&self) -> bool {
        DynForward::is_sound(self) && self.tower.as_ref().is_none_or(|tower| tower.is_sound())
    }

    fn kernel_seconds(&self) -> Option<f64> {
        self.tower.as_ref()?.kernel_seconds()
    }

    fn start(&mut self, pictures: &[Arc<Picture>]) -> Result<Paused> {
        self.ensure_unchanged()?;
        self.loaded_tower()?.start(pictures)
    }

    fn resume(&mut self, paused: &mut Paused) -> Result<Option<Vec<Tensor>>> {
        match self.loaded_tower()?.resume(paused) {
            Ok(None) => Ok(None),
            ended => self.ensure_unchanged().and(ended),
        }
    }
}
