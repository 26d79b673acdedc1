//! What the kernels take for granted about a model, checked before anything is loaded.

use crate::params::*;
use hunch_core::formats::Format;
use hunch_core::joint::Sizes;
use hunch_core::model::{DELTA_HEAD, Geometry, Mixer, Model, Routing};
use hunch_core::tower::TowerGeometry;
use hunch_core::{Error, Result};

pub fn check(model: &Model) -> Result<()> {
    match obstacle(model) {
        Some(obstacle) => Err(Error(format!("this model cannot run on a GPU: {obstacle}."))),
        None => Ok(()),
    }
}

pub fn check_tower(geometry: &TowerGeometry) -> Result<()> {
    let TowerGeometry { width, output, .. } = *geometry;
    let head = geometry.head_width();
    if [64, 72].contains(&head) && width <= TOWER_MOST_WIDTH as usize && output.is_multiple_of(128) {
        return Ok(());
    }
    Err(Error(format!(
        "this vision tower cannot run on a GPU: it is {width} wide with heads of {head}, and gives rows of {output}. The \
         kernels take a width of up to {TOWER_MOST_WIDTH}, heads of 64 or 72, and rows of a multiple of 128"
    )))
}

fn obstacle(model: &Model) -> Option<String> {
    let g = &model.geometry;
    if !g.gated_attention {
        return Some("the kernels are for the Qwen3.5 architecture, and Llama runs on the CPU only".into());
    }
    if let Some(obstacle) = model.head.joint().and_then(|joint| joint_obstacle(joint.sizes, g)) {
        return Some(obstacle);
    }
    if (g.head_width, g.rotary_width) != (ATTENTION_HEAD as usize, ATTENTION_ROTARY as usize) {
        return Some(format!(
            "its attention heads are {} wide and rotate {}, not {ATTENTION_HEAD} and {ATTENTION_ROTARY}",
            g.head_width, g.rotary_width
        ));
    }
    if g.delta_value_heads > g.delta_key_heads * DELTA_MOST_GROUP as usize {
        return Some(format!("more than {DELTA_MOST_GROUP} of its DeltaNet value heads share a key head"));
    }
    if let Some(Routing { experts, chosen, width }) = g.experts
        && (experts > MOST_EXPERTS as usize || chosen > MOST_CHOSEN as usize || width % 64 != 0)
    {
        return Some(format!(
            "it chooses {chosen} of {experts} experts of width {width}, and the kernels choose at most {MOST_CHOSEN} \
             of {MOST_EXPERTS} whose width is a multiple of 64"
        ));
    }
    let widest = (ROW_VALUES_PER_THREAD * ROW_MOST_THREADS) as usize;
    let widths = [g.hidden, g.intermediate, g.query_heads * g.head_width, g.delta_value_heads * DELTA_HEAD];
    if let Some(width) = widths.into_iter().find(|&width| width % 128 != 0 || width > widest) {
        return Some(format!("it has rows of {width} values, and rows must be a multiple of 128, up to {widest}"));
    }
    model.layers.iter().find_map(|layer| {
        let gates = match &layer.mixer {
            Mixer::Delta(delta) => Some(&delta.gates),
            Mixer::Attention(_) => None,
        };
        let experts = layer.experts.iter().flat_map(|experts| [&experts.router, &experts.gate_up, &experts.down]);
        let mut stacks = layer.projections().into_iter().chain(gates).chain(experts);
        let wide = stacks.find(|stack| stack.format() == Format::F32)?;
        Some(format!("{} is FP32, and the kernels read BF16, FP8 and NVFP4", wide.parts()[0].name))
    })
}

fn joint_obstacle(Sizes { hidden, width, heads, feedforward, .. }: Sizes, g: &Geometry) -> Option<String> {
    if width != heads * JOINT_HEAD as usize {
        return Some(format!("its joint head attends with heads {} wide, not {JOINT_HEAD}", width / heads));
    }
    // The memory takes the place of the keys and values.
    let widest = JOINT_MOST_WIDTH as usize;
    let limits = [(hidden, widest), (width, widest.min(g.key_value_outputs().len())), (feedforward, 4 * widest)];
    let (size, most) = limits.into_iter().find(|&(size, most)| size % 128 != 0 || size > most)?;
    Some(format!("its joint head has rows of {size} values, which must be a multiple of 128, up to {most}"))
}
