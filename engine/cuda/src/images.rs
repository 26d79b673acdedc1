//! The compiled kernels that the back end is handed, and how one file of them is loaded.

use crate::card::Card;
use crate::driver::{Context, Module};
use hunch_core::{Error, Result};
use std::sync::Arc;

/// One source file of `kernels-ptx`, compiled for one target.
pub struct Image {
    pub target: &'static str,
    pub file: &'static str,
    pub cubin: &'static [u8],
    pub ptx: &'static [u8],
}

/// The images that one card can load.
pub struct Modules {
    pub context: Arc<Context>,
    pub card: Card,
    pub images: &'static [Image],
}

impl Modules {
    pub fn load(&self, file: &str) -> Result<Arc<Module>> {
        let target = self.card.target()?;
        let image = self.images.iter().find(|image| image.target == target && image.file == file).ok_or_else(|| {
            Error(format!(
                "this build has no kernels for {} ({target}).\nBuild again with HUNCH_CUDA_TARGETS unset.",
                self.card.name
            ))
        })?;
        // The cubin is the very code that was tested; PTX is for a later card.
        let load = |code| Module::load(&self.context, code, self.card.capability >= (9, 0));
        load(image.cubin).or_else(|error| load(image.ptx).map_err(|_| error))
    }
}
