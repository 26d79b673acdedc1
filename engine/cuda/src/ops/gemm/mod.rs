//! Launches a projection on whichever GEMM its matrix was tiled for.

mod call;
mod portable;
mod sm90;
mod stepped;

pub use call::{Call, Output};
pub use portable::PortableGemm;
pub use sm90::Sm90Gemm;

use super::rows::Addends;
use super::workspace::Workspace;
use crate::images::Modules;
use crate::layout::matrix::Matrix;
use crate::suite::Suite;
use hunch_core::Result;
use stepped::SteppedGemm;

pub struct Gemms {
    pub portable: PortableGemm,
    sm90: Sm90Gemm,
    pub stepped: SteppedGemm,
}

impl Gemms {
    pub fn load(modules: &Modules, suite: Suite, projections: &[Matrix]) -> Result<Self> {
        Ok(Self {
            portable: PortableGemm::load(modules)?,
            sm90: Sm90Gemm::load(modules, projections)?,
            stepped: SteppedGemm::load(modules, suite)?,
        })
    }

    /// Returns what is still to be added, which only [`Output::Added`] can leave.
    pub fn project(&self, on: &Workspace, call: &Call) -> Result<Option<Addends>> {
        if call.matrix.is_sm90 {
            return self.sm90.project(on.queue(), call.matrix, call.params(on), &on.arena.scratch.projected);
        }
        match call.matrix.encoding {
            None => self.portable.project(on.queue(), call.matrix, call.params(on))?,
            Some(encoding) => self.stepped.project(on, call, encoding)?,
        }
        Ok(None)
    }
}
