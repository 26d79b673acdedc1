//! Keeps the choices that a card makes by timing its kernels, so that a later start need not time them again.

use super::card::Gpu;
use crate::device_info::DeviceInfo;
use anyhow::Result;
use hunch_checkpoint::output::{Draft, folder_of};
use hunch_cuda::{Choices, Cuda};
use std::path::Path;

/// Has the back end make its choices. A file that is missing, damaged or cannot be written only means timing again.
pub fn tune(gpu: &Gpu, backend: &mut Cuda, info: &DeviceInfo) -> Result<()> {
    let conditions = (&info.card, gpu.card.multiprocessors, &info.driver, &info.kernels, info.weights);
    let key = gpu.kernels_digest(&format!("{conditions:?}"))?;
    let path = gpu.cache_dir.as_ref().map(|cache| cache.join("tuning").join(&key[..16]).with_extension("json"));

    let remembered = path.as_deref().and_then(recall).unwrap_or_default();
    let mut choices = remembered.clone();
    backend.tune(&mut choices)?;
    if let Some(path) = path.filter(|_| choices != remembered) {
        let _ = remember(&path, &choices);
    }
    Ok(())
}

fn recall(path: &Path) -> Option<Choices> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

fn remember(path: &Path, choices: &Choices) -> Result<()> {
    std::fs::create_dir_all(folder_of(path))?;
    let mut draft = Draft::of(path)?;
    draft.append(&serde_json::to_vec_pretty(choices)?)?;
    draft.replace().map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn choices_come_back_whole_or_not_at_all() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("tuning/card.json");
        let choices = Choices::from([("w4a4 5120x17408 96".into(), 2), ("w8a8 5120x6144 288".into(), 0)]);
        assert_eq!(recall(&path), None);
        remember(&path, &choices).unwrap();
        assert_eq!(recall(&path), Some(choices));

        let whole = std::fs::read(&path).unwrap();
        for damaged in (0..whole.len()).map(|end| &whole[..end]).chain([&br#"{"a": -1}"#[..], b"[1]", b"\xff\xfe{\0"]) {
            std::fs::write(&path, damaged).unwrap();
            assert_eq!(recall(&path), None);
        }
    }
}
