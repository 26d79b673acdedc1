//! What the start-up check is told of a model, and the small models that it then runs.

use super::cases::{Case, SMALL, SMALL_MIXTURE};
use hunch_checkpoint::LayerKind::{Attention, Delta};
use hunch_checkpoint::random::Formats;
use hunch_core::formats::Format;
use hunch_core::model::{Geometry, Model};
use serde::{Deserialize, Serialize};

/// An MLP this wide gives each of a Spark's blocks several tiles.
const WIDEST_MLP: usize = 2176;

/// The sizes and formats that decide which paths of the kernels a model takes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckShape {
    hidden: usize,
    intermediate: usize,
    /// Attention's query heads and key heads, and then DeltaNet's key heads and value heads.
    heads: [usize; 4],
    #[serde(with = "FormatName")]
    mixer: Format,
    #[serde(with = "FormatName")]
    mlp: Format,
    /// Whether the MLP is a mixture of experts in that format.
    is_mixture: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Format")]
enum FormatName {
    F32,
    Bf16,
    Fp8,
    Nvfp4,
}

/// All that the start-up check needs to know of a model.
#[derive(Serialize, Deserialize)]
pub struct Shapes {
    /// A shape for each pair of formats that the model's layers have.
    pub layers: Vec<CheckShape>,
    pub has_joint_head: bool,
    /// The width of a head of the vision tower, if one is to be loaded.
    pub tower_head_width: Option<usize>,
}

impl Shapes {
    pub fn of(model: &Model) -> Self {
        let Geometry { hidden, intermediate, query_heads, key_heads, .. } = model.geometry;
        // The check has a DeltaNet layer even if the model has none.
        let heads =
            [query_heads, key_heads, model.geometry.delta_key_heads.max(1), model.geometry.delta_value_heads.max(1)];
        let like = |mixer, mlp, is_mixture| CheckShape { hidden, intermediate, heads, mixer, mlp, is_mixture };
        let mut layers = Vec::new();
        for layer in &model.layers {
            let [input, output, gate_up, down] = layer.projections().map(|stack| stack.format());
            let routed = layer.experts.iter().flat_map(|experts| [&experts.gate_up, &experts.down]);
            let routed: Vec<_> = routed.map(|stack| like(input, stack.format(), true)).collect();
            let dense = [(input, gate_up), (output, down)]
                .map(|(mixer, mlp)| like(mixer, mlp, routed.contains(&like(mixer, mlp, true))));
            for shape in dense.into_iter().chain(routed) {
                if !layers.contains(&shape) {
                    layers.push(shape);
                }
            }
        }
        Self { layers, has_joint_head: model.head.joint().is_some(), tower_head_width: None }
    }
}

impl CheckShape {
    /// Every kind of kernel, with all of the model's heads and a small hidden size.
    pub fn narrow_case(self) -> Case {
        let [query_heads, key_heads, delta_key_heads, delta_value_heads] = self.heads;
        let experts = SMALL_MIXTURE.geometry.experts.filter(|_| self.is_mixture);
        let geometry =
            Geometry { query_heads, key_heads, delta_key_heads, delta_value_heads, experts, ..SMALL[0].geometry };
        Case { name: "small", formats: self.formats(), layers: &[Attention, Delta], geometry, ..SMALL[0] }
    }

    /// One layer with the model's own hidden size and few heads.
    pub fn wide_case(self) -> Case {
        let intermediate = self.intermediate.min(WIDEST_MLP);
        let geometry = Geometry { hidden: self.hidden, intermediate, ..SMALL[0].geometry };
        Case { name: "large", formats: self.formats(), layers: &[Delta], geometry, requests: &[] }
    }

    fn formats(self) -> Formats {
        Formats { mixer: self.mixer, mlp: self.mlp }
    }
}

#[cfg(test)]
mod tests {
    use super::super::bench::{POOL_BYTES, SMALL_ROWS};
    use super::*;
    use hunch_core::pack::PackLayout;
    use hunch_cuda::{MemoryPlan, Settings};

    /// The least budget of any plan is the context and what is set aside for the check.
    #[test]
    fn the_check_has_the_models_heads_and_holds_its_packs_in_the_least_budget() {
        let card = crate::gpu::examples::h100();
        let suite = card.own_suite();
        for (name, value_heads) in [("d3-ultra-nvfp4", 48), ("d3-ultra", 48), ("tern-35b-a3b", 32), ("d3-edge", 16)] {
            for shape in Shapes::of(&crate::gpu::examples::outlined(name)).layers {
                let case = shape.narrow_case();
                let model = case.model().unwrap();
                assert_eq!(model.geometry.delta_value_heads, value_heads);

                let bare = Settings {
                    suite,
                    precision: suite.precisions()[0],
                    int8_keys_from: None,
                    max_pass_rows: SMALL_ROWS,
                    middle_pass_rows: 0,
                    panel_rows: Some(SMALL_ROWS),
                    mapped_in: None,
                    budget_bytes: None,
                    tower_bytes: 0,
                    pack_bytes: 0,
                };
                let budget_bytes = Some(MemoryPlan::new(&card, &model, bare, None).unwrap().total_bytes());
                let settings = Settings { budget_bytes, pack_bytes: POOL_BYTES, ..bare };
                assert_eq!(MemoryPlan::new(&card, &model, settings, None).unwrap().pack_bytes, POOL_BYTES, "{name}");

                let layout = PackLayout::new(&model, 2);
                let pages = layout.pack_pages(SMALL_ROWS) + 2 * layout.point_pages();
                assert!((pages + 1) * layout.page_bytes <= POOL_BYTES as usize, "{name}");
            }
        }
    }
}
