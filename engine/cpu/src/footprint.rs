//! About how much of the host's memory a model takes.

use hunch_core::Result;
use hunch_core::formats::Format;
use hunch_core::model::{Loader, Model, Role};
use hunch_core::tensor::Stack;

/// The weights, whether in the map or in the heap, and the buffers that grow with a pass of `rows`. Those of a
/// panel, the tokenizer and packs are left out.
pub fn estimated_bytes(model: &Model, rows: usize) -> Result<u64> {
    let mut weights = Counter(model.embedding.values.len());
    model.load(&mut weights)?;
    let geometry = &model.geometry;
    // A joint head keeps the normed rows, their projection, its norm, and that one's keys and values.
    let of_head = model.head.joint().map_or(0, |joint| geometry.hidden + 4 * joint.sizes.width);
    let row_values = geometry.hidden + geometry.key_value_outputs().len() + geometry.rotary_width + of_head;
    Ok((weights.0 + rows * row_values * size_of::<f32>()) as u64)
}

struct Counter(usize);

impl Loader for Counter {
    type Matrix = ();
    type Vector = ();

    fn matrix(&mut self, stack: &Stack, _: Role) -> Result<()> {
        let sixteen_weights = match stack.format() {
            Format::F32 => 64,
            Format::Bf16 => 32,
            Format::Fp8 => 16,
            Format::Nvfp4 => 9,
        };
        self.0 += stack.outputs() * stack.inputs() * sixteen_weights / 16;
        Ok(())
    }

    fn vector(&mut self, values: &[f32]) -> Result<()> {
        self.0 += size_of_val(values);
        Ok(())
    }
}
