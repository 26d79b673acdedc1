//! Which of a model's projections become what.

use anyhow::{Result, ensure};
use hunch_core::formats::{Format, NVFP4_BLOCK};
use hunch_core::model::{Mixer, Model, Role};
use hunch_core::tensor::{Stack, Tensor};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Recipe {
    /// NVFP4 MLPs, FP8 attention and DeltaNet, as d3-ultra-NVFP4 has
    Mixed,
    /// Every projection in 4.5 bits a weight
    Nvfp4,
    /// Every projection in 8 bits a weight
    Fp8,
}

/// The rows of a layer that a projection reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Input {
    Mixer,
    MixerOutput,
    Mlp,
    Down,
    ExpertsDown,
}

/// Projections that read the same input, marked for their new format.
pub struct Projections {
    pub stack: Stack,
    pub role: Role,
    pub layer: usize,
    pub input: Input,
    /// The line of the report in which these projections are counted.
    pub group: &'static str,
}

impl Recipe {
    /// Whether a projection gets an `input_scale`. In d3-ultra-NVFP4, only the FP8 ones have one.
    pub fn has_input_scale(self, format: Format) -> bool {
        self != Self::Mixed || format == Format::Fp8
    }

    /// The projections to quantize: those that `--requantize` re-encodes.
    pub fn projections(self, model: &Model) -> Result<Vec<Projections>> {
        let (mixers, mlps) = match self {
            Self::Mixed => (Format::Fp8, Format::Nvfp4),
            Self::Nvfp4 => (Format::Nvfp4, Format::Nvfp4),
            Self::Fp8 => (Format::Fp8, Format::Fp8),
        };
        let mut all = Vec::new();
        for (index, layer) in model.layers.iter().enumerate() {
            let mixer = if matches!(layer.mixer, Mixer::Attention(_)) { "attention" } else { "DeltaNet" };
            let mut stacks = vec![
                (layer.mixer.input(), Role::Projection, Input::Mixer, mixer, mixers),
                (&layer.mixer_output, Role::Projection, Input::MixerOutput, mixer, mixers),
                (&layer.gate_up, Role::GateUp, Input::Mlp, "MLP", mlps),
                (&layer.down, Role::Projection, Input::Down, "MLP", mlps),
            ];
            if let Some(experts) = &layer.experts {
                stacks.push((&experts.gate_up, Role::ExpertsGateUp, Input::Mlp, "experts", mlps));
                stacks.push((&experts.down, Role::ExpertsDown, Input::ExpertsDown, "experts", mlps));
            }
            for (stack, role, input, group, format) in stacks {
                let Tensor { name, columns, .. } = &stack.parts()[0];
                ensure!(
                    format != Format::Nvfp4 || columns.is_multiple_of(NVFP4_BLOCK),
                    "{name} cannot be NVFP4: its {columns} columns are no multiple of {NVFP4_BLOCK}. Use --recipe fp8"
                );
                let mut stack = stack.clone();
                stack.requantize(format);
                all.push(Projections { stack, role, layer: index, input, group });
            }
        }
        Ok(all)
    }
}

impl Projections {
    /// The linear module that a part becomes. Experts that were stored in one tensor get one each.
    pub fn module(&self, part: usize) -> String {
        let name = &self.stack.parts()[part].name;
        match (name.strip_suffix(".gate_up_proj"), name.strip_suffix(".down_proj")) {
            (Some(experts), _) => format!("{experts}.{}.{}", part / 2, ["gate_proj", "up_proj"][part % 2]),
            (_, Some(experts)) => format!("{experts}.{part}.down_proj"),
            _ => name.trim_end_matches(".weight").into(),
        }
    }
}
