//! A place in a checkpoint's tree of names. The readers of the backbone, the joint head and the tower each add methods.

use crate::tensors::Tensors;
use anyhow::Result;

/// The tensors whose names start with `prefix`.
pub(crate) struct Module<'a, Sizes> {
    /// What their shapes follow from.
    pub sizes: Sizes,
    pub tensors: &'a Tensors,
    pub prefix: String,
}

impl<Sizes: Copy> Module<'_, Sizes> {
    pub fn child(&self, name: &str) -> Self {
        Self { prefix: format!("{}{name}.", self.prefix), ..*self }
    }

    pub fn floats(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        self.tensors.floats(&format!("{}{name}", self.prefix), shape)
    }
}
