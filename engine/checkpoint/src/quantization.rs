//! `quantization_config`: whether the tool that quantized a checkpoint wrote something that can be read.
//!
//! A tensor's own name and type say how it is quantized. Another scheme's would only look like missing tensors.

use crate::Obstacle;
use crate::files::{only, optional};
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

const PACKED_NVFP4: &str = "nvfp4-pack-quantized";

pub fn check(config: &Value) -> Result<()> {
    match optional::<String>(config, "quant_method")?.as_deref() {
        None | Some("modelopt") => Ok(()),
        Some("compressed-tensors") => compressed_tensors(config).context("compressed-tensors"),
        Some(other) => bail!(Obstacle::OtherQuantization(format!(
            "`quant_method` is \"{other}\", but only \"modelopt\" and \"compressed-tensors\" are supported"
        ))),
    }
}

fn compressed_tensors(config: &Value) -> Result<()> {
    // A group's own format wins over the checkpoint's.
    let groups = config["config_groups"].as_object().into_iter().flatten().map(|(_, group)| group);
    let mut holders: Vec<_> = groups.map(|group| if group["format"].is_null() { config } else { group }).collect();
    holders.extend(holders.is_empty().then_some(config));
    for format in holders.into_iter().map(|holder| &holder["format"]) {
        ensure!(
            format == PACKED_NVFP4,
            Obstacle::OtherQuantization(format!("`format` is {format}, but only \"{PACKED_NVFP4}\" is supported"))
        );
    }
    only(&config["sparsity_config"], "format", "dense").context("`sparsity_config`")?;
    // Rotated weights have the usual tensors, and would give wrong answers with no other sign.
    let transforms = config["transform_config"].as_object().is_some_and(|transforms| !transforms.is_empty());
    ensure!(!transforms, "`transform_config` is not supported");
    Ok(())
}
