//! A real model's shapes and formats with no weights behind them, to plan its memory by.

use super::joint;
use super::planned::Planned;
use super::preset::{Layout, Preset};
use super::recipe::Recipe;
use crate::writer::Contents;
use crate::{Architecture, Stored, Tensors};
use anyhow::{Context, Result};
use hunch_core::family::Family;
use hunch_core::formats::Format;
use hunch_core::model::{Head, Model};
use hunch_core::request::MAX_CHOICE_OPTIONS;
use hunch_core::tensor::{Bytes, Storage};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use std::sync::Arc;

/// The model `like`, every weight zero, and a family whose limits are that model's.
pub fn outline(like: &str) -> Result<(Model, Family)> {
    let preset = Preset::named(like)?;
    // One layer of each kind stands for the others.
    let kinds = &preset.architecture.layers;
    let mut sample = Architecture { layers: vec![kinds[0]], ..preset.architecture.clone() };
    sample.layers.extend(kinds.iter().find(|kind| **kind != kinds[0]));
    let mut model = sample.assemble(&of_zeros(Recipe::new(&sample, preset.formats, 0).backbone("", 0))?)?;
    model.layers = kinds.iter().map(|kind| model.layers[usize::from(*kind != kinds[0])].clone()).collect();

    model.head = match preset.layout {
        Layout::Clef(sizes) | Layout::Tern(sizes) => {
            let config = crate::joint::config(sizes);
            let tensors = joint::head(sizes, "", Format::Bf16, 0);
            let joint = crate::joint::read(&config, &of_zeros(tensors)?, "", model.embedding.clone())?;
            Head::Joint(Box::new(joint))
        }
        _ => Head::Codes(vec![0.0; MAX_CHOICE_OPTIONS * model.geometry.hidden]),
    };
    Ok((model, preset.layout.asked_as(preset.max_positions)))
}

fn of_zeros(tensors: Vec<Planned>) -> Result<Tensors> {
    let zeros: Arc<dyn Storage> = Arc::new(Zeros::new(tensors.iter().map(Planned::bytes).max().unwrap_or(1))?);
    let stored = |tensor: Planned| {
        let bytes = Bytes::new(zeros.clone(), 0..tensor.bytes()).context("the zeros cover the largest tensor")?;
        Ok((tensor.name, Stored { file: "memory".into(), dtype: tensor.dtype, shape: tensor.shape, bytes }))
    };
    Ok(Tensors::new("the outline", tensors.into_iter().map(stored).collect::<Result<Vec<_>>>()?))
}

/// Pages that cannot be written, and so take no memory, even where the kernel does not overcommit.
struct Zeros {
    address: usize,
    bytes: usize,
}

impl Zeros {
    fn new(bytes: usize) -> Result<Self> {
        // SAFETY: the kernel chooses the place of a new mapping, so nothing that exists is touched.
        let start = unsafe { mmap_anonymous(std::ptr::null_mut(), bytes, ProtFlags::READ, MapFlags::PRIVATE) };
        let start = start.with_context(|| format!("cannot map {bytes} bytes"))?;
        Ok(Self { address: start as usize, bytes })
    }
}

impl AsRef<[u8]> for Zeros {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the mapping is readable, is never written, and lasts as long as `self`.
        unsafe { std::slice::from_raw_parts(self.address as *const u8, self.bytes) }
    }
}

impl Storage for Zeros {}

impl Drop for Zeros {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and no slice of it outlives the value.
        let _ = unsafe { munmap(self.address as *mut _, self.bytes) };
    }
}
