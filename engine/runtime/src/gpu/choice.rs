//! Which card runs the model, if any does.

use super::card::{Gpu, IMAGES};
use crate::error::{Error, ErrorKind};
use crate::event::Event;
use crate::options::{Device, Options};
use anyhow::Result;
use hunch_cuda::Card;
use std::path::Path;

const NO_KERNELS: &str = "this build has no GPU kernels, because it was made without nvcc.\n\
                          Use ./start.sh, or build with NVCC set to a CUDA 13 compiler.";

/// The card that the options ask for. A card that is left unused gets a warning.
pub fn choose(options: &Options) -> Result<Option<Gpu>> {
    if options.device == Device::Cpu {
        return Ok(None);
    }
    let cards = Card::all().map_err(|error| {
        let message = format!("{error}.\nSee what nvidia-smi says: a new driver needs a reboot.");
        Error::new(ErrorKind::GpuUnavailable, message)
    })?;
    match pick(options.device, &cards, !IMAGES.is_empty(), Path::new("/dev/nvidiactl").exists())? {
        Picked::Card(card) => return Gpu::new(card, options).map(Some),
        Picked::Cpu { warning: Some(warning) } => options.tell(Event::warning(warning)),
        Picked::Cpu { warning: None } => {}
    }
    Ok(None)
}

enum Picked<'a> {
    Card(&'a Card),
    Cpu { warning: Option<String> },
}

fn pick(device: Device, cards: &[Card], has_kernels: bool, has_driver: bool) -> Result<Picked<'_>, Error> {
    if let Device::Cuda(ordinal) = device {
        let asked = format!("cuda:{ordinal} was asked for");
        if !has_kernels {
            return Err(Error::new(ErrorKind::GpuUnavailable, format!("{asked}, but {NO_KERNELS}")));
        }
        let missing = || format!("{asked}, but the number of NVIDIA cards found is {}", cards.len());
        return cards.get(ordinal).map(Picked::Card).ok_or_else(|| Error::of_option("device", missing()));
    }
    let warning = match cards.first() {
        Some(card) if has_kernels => return Ok(Picked::Card(card)),
        Some(card) => Some(format!("{} is left unused and the CPU does the work: {NO_KERNELS}", card.name)),
        None if has_driver => Some(
            "this machine has an NVIDIA driver, but CUDA shows no card, so the CPU does the work.\n\
             Check CUDA_VISIBLE_DEVICES, and that libcuda.so.1 is installed."
                .into(),
        ),
        None => None,
    };
    Ok(Picked::Cpu { warning })
}

#[test]
fn a_gpu_is_never_left_unused_in_silence() {
    let cards = [super::examples::spark()];
    let said = |device, cards, has_kernels, has_driver| match pick(device, cards, has_kernels, has_driver) {
        Ok(Picked::Card(card)) => card.name.clone(),
        Ok(Picked::Cpu { warning }) => warning.unwrap_or_default(),
        Err(error) => format!("error: {error}"),
    };
    assert_eq!(said(Device::Auto, &cards, true, true), "NVIDIA GB10");
    assert!(said(Device::Auto, &cards, false, true).starts_with("NVIDIA GB10 is left unused"));
    assert!(said(Device::Cuda(0), &cards, false, true).starts_with("error: cuda:0 was asked for, but this build"));
    assert!(said(Device::Auto, &[], true, true).contains("CUDA shows no card"));
    assert_eq!(said(Device::Auto, &[], true, false), "");
}
