//! A random joint head, as Clef and Tern have, in which each of the three terms of a logit matters.

use super::matrix::Matrix;
use super::numbers::Random;
use super::planned::Planned;
use super::recipe::{ATTENTION_GAIN, EMBEDDING_DEVIATION};
use hunch_core::{formats::Format, joint::Sizes};

/// What a mean over an option's dozen rows leaves of each.
const MEAN_RMS: f32 = 0.35;
const BIAS_DEVIATION: f32 = 0.1;

/// `format` is BF16 or F32.
pub fn head(sizes: Sizes, prefix: &str, format: Format, seed: u64) -> Vec<Planned> {
    let tensor = |(name, shape): (String, Vec<usize>)| {
        let mut random = Random::new(seed).named(&name);
        let stored_name = format!("{prefix}{name}");
        if let [rows, columns] = shape[..] {
            let matrix = Matrix::new(random, [rows, columns], format, gain(&name, sizes) / (columns as f32).sqrt());
            return Planned::drawn(stored_name, &shape, matrix);
        }
        let value = |_| match name.as_str() {
            // The prior is a cosine of unrelated vectors, which is smaller the longer they are.
            "prior_logit_scale" => (sizes.hidden as f32).sqrt().ln(),
            "joint_logit_scale" => 2.0,
            "residual_gate" => 0.5,
            _ if name.ends_with("bias") => BIAS_DEVIATION * random.bell(),
            _ => random.between(0.7, 1.3),
        };
        let small = Planned::bf16(stored_name, &shape, (0..shape.iter().product()).map(value));
        if format == Format::F32 { small.widened() } else { small }
    };
    crate::joint::tensors(sizes).into_iter().map(tensor).collect()
}

/// The deviation of a matrix's outputs, for inputs of deviation 1.
fn gain(name: &str, sizes: Sizes) -> f32 {
    match name {
        "option_lexical_projection.weight" => 0.7 / (MEAN_RMS * EMBEDDING_DEVIATION),
        "option_context_projection.weight" => 0.7 / MEAN_RMS,
        "type_embedding.weight" => (sizes.width as f32).sqrt(),
        "residual_scorer.3.weight" => 3.5,
        _ if name.ends_with("in_proj_weight") => ATTENTION_GAIN,
        _ => 1.0,
    }
}
