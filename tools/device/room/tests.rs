//! Plans for the full-size 27B, which need only its shapes.

use super::*;
use crate::device::{DeviceArgs, size};
use crate::synth::{Formats, QWEN_27B, random_model};
use clap::Parser;
use hunch_checkpoint::LayerKind::{Attention, Delta};
use hunch_core::formats::Format;
use hunch_core::model::{CONV_TAPS, Geometry, Head, Mixer};
use hunch_core::tensor::{Stack, Tensor};
use hunch_cuda::Card;

const OPERATORS: &str = "--memory-budget 16851MiB --max-context 36864";
const FREE_BYTES: u64 = 78 << 30;

/// Its projections hold no bytes.
fn d3_ultra_nvfp4() -> Model {
    let g = QWEN_27B;
    let narrow = Geometry { hidden: 128, intermediate: 128, ..g };
    let mut model = random_model(narrow, &[Delta, Attention], Formats::NVFP4, 8, 1, 0).unwrap();
    let stack = |rows, columns, format| {
        let (values, block_scales) = (Vec::new().into(), Vec::new().into());
        Stack::new(vec![Tensor { name: "w".into(), rows, columns, format, values, block_scales, scale: 1.0 }]).unwrap()
    };
    for layer in &mut model.layers {
        match &mut layer.mixer {
            Mixer::Attention(attention) => attention.input = stack(g.key_value_outputs().end, g.hidden, Format::Fp8),
            Mixer::Delta(delta) => {
                delta.input = stack(g.delta_outputs(), g.hidden, Format::Fp8);
                delta.gates = stack(2 * g.delta_value_heads, g.hidden, Format::Bf16);
                assert_eq!(delta.conv.len(), g.conv_channels() * CONV_TAPS);
            }
        }
        layer.mixer_output = stack(g.hidden, layer.mixer_output.inputs(), Format::Fp8);
        layer.gate_up = stack(2 * g.intermediate, g.hidden, Format::Nvfp4);
        layer.down = stack(g.hidden, g.intermediate, Format::Nvfp4);
        (layer.mixer_norm, layer.mlp_norm) = (vec![0.0; g.hidden], vec![0.0; g.hidden]);
    }
    let layers = (0..64).map(|index| model.layers[usize::from(index % 4 == 3)].clone()).collect();
    Model { geometry: g, layers, head: Head::Codes(vec![0.0; 255 * g.hidden]), ..model }
}

#[derive(Parser)]
#[command(args_override_self = true)]
struct Flags {
    #[command(flatten)]
    device: DeviceArgs,
    #[arg(long, default_value_t = 32_768)]
    max_context: usize,
    #[arg(long, default_value_t = 0)]
    pack_mib: u64,
}

fn on_an_h100(model: &Model, flags: &str, free_bytes: u64) -> Result<MemoryPlan> {
    let Flags { device, max_context, pack_mib } =
        Flags::try_parse_from(["hunch"].into_iter().chain(flags.split_whitespace()))?;
    let card = Card {
        ordinal: 0,
        name: "NVIDIA H100".into(),
        capability: (9, 0),
        multiprocessors: 132,
        l2_bytes: 50 << 20,
        integrated: false,
        cuda_version: 13_000,
    };
    Cuda::new(&card, &DeviceArgs { pack_bytes: pack_mib * MIB, ..device }, None)?.admit(Demand {
        model,
        max_pass_rows: 2 * max_context,
        free_bytes: Some(free_bytes),
    })
}

#[test]
fn the_27b_fits_an_operators_share_with_full_panels_once_it_is_requantized() {
    let model = d3_ultra_nvfp4();
    for kernels in ["", "--kernels sm121-twin", "--precision exact"] {
        let plan = on_an_h100(&model, &format!("{OPERATORS} --requantize nvfp4 {kernels}"), FREE_BYTES).unwrap();
        assert!(plan.total_bytes() <= 16_851 * MIB && plan.arena_bytes <= 3 << 30, "{plan:?}");
        assert!((13_680..13_800).contains(&(plan.weight_bytes / 1_000_000)), "{plan:?}");
        assert_eq!(plan.panel_rows, plan.wanted_panel_rows);

        let refusal = on_an_h100(&model, &format!("{OPERATORS} {kernels}"), FREE_BYTES).unwrap_err().to_string();
        assert!(refusal.contains("\n  --requantize nvfp4 (changes the answers)"), "{refusal}");
    }
}

#[test]
fn packs_get_what_the_budget_leaves_and_never_shrink_the_panels() {
    let model = d3_ultra_nvfp4();
    let plan = |flags: &str, free| on_an_h100(&model, &format!("--pack-mib 2048 {flags}"), free).unwrap();
    let (roomy, bounded) = (plan("", FREE_BYTES), plan(&format!("{OPERATORS} --requantize nvfp4"), FREE_BYTES));
    assert_eq!((roomy.pack_bytes, bounded.panel_rows), (2048 * MIB, bounded.wanted_panel_rows));
    assert!(bounded.pack_bytes > 1024 * MIB && bounded.total_bytes() == 16_850 * MIB, "{bounded:?}");
    assert_eq!(plan("", roomy.least_free_bytes() + 100 * MIB).pack_bytes, 50 * MIB);
}

#[test]
fn the_arena_grows_in_step_with_the_context() {
    let model = d3_ultra_nvfp4();
    let arena = |tokens| on_an_h100(&model, &format!("--max-context {tokens}"), FREE_BYTES).unwrap().arena_bytes;
    let [short, middle, long] = [65_536, 131_072, 196_608].map(arena);
    assert!((middle - short).abs_diff(long - middle) <= 8 * MIB && long - middle < 2 << 30, "{short} {middle} {long}");
}

#[test]
fn panels_shrink_for_a_budget_and_for_free_memory_before_anything_is_refused() {
    let model = d3_ultra_nvfp4();
    let full = on_an_h100(&model, "", FREE_BYTES).unwrap();
    let by_budget = on_an_h100(&model, &format!("--memory-budget {}B", full.total_bytes() - 200 * MIB), FREE_BYTES);
    let by_room = on_an_h100(&model, "", full.least_free_bytes() - 200 * MIB);
    let (by_budget, by_room) = (by_budget.unwrap(), by_room.unwrap());
    assert!(by_budget == by_room && by_room.panel_rows < full.panel_rows, "{by_budget:?}, {by_room:?}");
    assert!((200 * MIB..240 * MIB).contains(&(full.total_bytes() - by_room.total_bytes())), "{by_room:?}");
}

#[test]
fn every_remedy_fits_and_is_the_last_that_does() {
    let model = d3_ultra_nvfp4();
    let mut kinds = std::collections::BTreeSet::new();
    for (flags, free) in [
        (OPERATORS, "78GiB"),
        ("--memory-budget 18GiB --max-context 131072 --kernels sm121-twin", "78GiB"),
        ("--memory-budget 15GB --max-context 131072", "16GiB"),
        ("--max-context 131072 --precision exact", "17GiB"),
    ] {
        let fits = |more: &str| on_an_h100(&model, &format!("{flags} {more}"), size::parse(free).unwrap());
        let refusal = fits("").unwrap_err().to_string();
        for remedy in refusal.lines().filter_map(|line| line.strip_prefix("  ")?.split(" (").next()) {
            assert!(fits(remedy).is_ok(), "{refusal}");
            kinds.extend(remedy.split(' ').filter(|word| word.starts_with("--")).map(String::from));
            let (flag, value) = remedy.rsplit_once(' ').unwrap();
            let further = match (value.parse::<usize>(), size::parse(value)) {
                (Ok(tokens), _) => format!("{flag} {}", tokens + 1),
                (_, Ok(bytes)) => format!("{flag} {}B", bytes - MIB),
                _ => continue,
            };
            assert!(fits(&further).is_err(), "{further} fits too: {refusal}");
        }
    }
    assert!(["--max-context", "--memory-budget", "--requantize"].iter().all(|kind| kinds.contains(*kind)), "{kinds:?}");
    let hopeless = on_an_h100(&model, "--memory-budget 8GiB", 9 << 30).unwrap_err().to_string();
    assert!(hopeless.contains("9216 MiB is available") && hopeless.ends_with("a smaller --model."), "{hopeless}");
}
