//! `--reference`: each `input_scale` from another ModelOpt checkpoint.

use super::layout::in_backbone;
use super::linear::{Linear, largest_value};
use anyhow::{Context, Result, bail, ensure};
use hunch_checkpoint::{Dtype, Tensors};
use hunch_core::formats::Format;
use std::{collections::BTreeMap, path::Path};

/// Modules are matched from their `layers.` on, since what comes before depends on the class that saved them.
pub fn apply<'a, 'b: 'a>(dir: &Path, linears: impl Iterator<Item = &'a mut Linear<'b>>) -> Result<()> {
    let stored = Tensors::open(dir)?.into_stored();
    let stored: BTreeMap<_, _> =
        stored.iter().filter_map(|(name, tensor)| Some((in_backbone(name)?, tensor))).collect();
    for linear in linears {
        let module = in_backbone(&linear.module).unwrap_or(&linear.module);
        let find = |suffix: &str| {
            let missing = || format!("it has no {module}.{suffix}. Measure the scales with --calibration instead");
            stored.get(&*format!("{module}.{suffix}")).with_context(missing)
        };
        let weight = find("weight")?;
        let scale = find("input_scale")?;
        let rows = linear.source.rows;
        let columns = linear.source.columns;
        let (format, shape) = match weight.dtype {
            Dtype::F8_E4M3 => (Format::Fp8, [rows, columns]),
            Dtype::U8 => (Format::Nvfp4, [rows, columns / 2]),
            other => bail!("its {module}.weight is {other}, which is neither FP8 nor NVFP4"),
        };
        let found = &weight.shape;
        ensure!(*found == shape, "its {module}.weight has the shape {found:?}, not {shape:?}: it is another model");
        let value = scale.bytes[..].try_into().ok().filter(|_| scale.dtype == Dtype::F32).map(f32::from_le_bytes);
        // It is the largest activation over the format's largest value. The factor is 1 between like formats.
        let value = value.map(|value| value * (largest_value(format) / largest_value(linear.format())));
        let value = value.filter(|value| value.is_finite() && *value > 0.0);
        linear.input_scale = Some(value.with_context(|| format!("its {module}.input_scale is not one positive F32"))?);
    }
    Ok(())
}
