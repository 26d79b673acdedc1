use super::output::Output;
use super::recipe::{Input, Projections};
use super::*;
use crate::reference::reference_data;
use hunch_checkpoint::random::QWEN_27B;
use hunch_checkpoint::writer::Contents;
use hunch_checkpoint::{Architecture, Backbone, Dtype, LayerKind, sha256::hex};
use hunch_core::formats::{Format, NVFP4_BLOCK, to_bf16};
use hunch_core::model::Role;
use hunch_core::tensor::{Bytes, Stack, Tensor};
use proptest::prelude::*;
use serde_json::Value;
use std::collections::BTreeSet;

/// The bytes of each tensor that a matrix becomes, by its suffix.
fn converted(values: &[f32], columns: usize, format: Format, searches: bool) -> BTreeMap<String, Vec<u8>> {
    let name = "w.weight".into();
    let rows = values.len() / columns;
    let block_scales = Vec::new().into();
    let values = Vec::from_iter(values.iter().flat_map(|&value| to_bf16(value).to_le_bytes())).into();
    let source = Tensor { name, rows, columns, format: Format::Bf16, values, block_scales, scale: 1.0 };
    let mut stack = Stack::new(vec![source]).unwrap();
    stack.requantize(format);
    let projections = [Projections { stack, role: Role::Projection, layer: 0, input: Input::Down, group: "MLP" }];
    let linears = linear::all(&projections, mapped::largest, searches).unwrap();
    let bytes = |tensor: &Output| tensor.pieces().into_iter().flat_map(|rows| tensor.generate(rows)).collect();
    // The block scales before the codes, as a thread may take them.
    Output::of_linear(&linears[0]).iter().rev().map(|tensor| (tensor.name[2..].into(), bytes(tensor))).collect()
}

#[test]
fn the_bytes_are_those_recorded_from_modelopt() {
    let Some(path) = reference_data("d3/quant-vectors.json") else { return };
    let vectors = files::read_json(&path).unwrap();
    let input = serde_json::from_value::<Vec<Vec<f32>>>(vectors["input"].clone()).unwrap().concat();
    let rows = |rows: &Value| serde_json::from_value::<Vec<String>>(rows.clone()).unwrap().concat();
    let scale = |scale: &Value| (scale.as_f64().unwrap() as f32).to_le_bytes();

    let ours = converted(&input, 32, Format::Nvfp4, false);
    let recorded = &vectors["nvfp4"];
    assert_eq!(hex(&ours["weight"]), rows(&recorded["weight_hex"]));
    assert_eq!(hex(&ours["weight_scale"]), rows(&recorded["weight_scale_hex"]));
    assert_eq!(ours["weight_scale_2"], scale(&recorded["weight_scale_2"]));
    let ours = converted(&input, 32, Format::Fp8, false);
    let recorded = &vectors["fp8"];
    assert_eq!(hex(&ours["weight"]), rows(&recorded["weight_hex"]));
    assert_eq!(ours["weight_scale"], scale(&recorded["weight_scale"]));
}

#[test]
fn a_matrix_of_several_pieces_is_its_rows_in_order() {
    let pattern: Vec<f32> = (0..3 * 1024).map(|index| (index as f32).sin() / (1 + index / 1024) as f32).collect();
    let once = converted(&pattern, 1024, Format::Nvfp4, false);
    let often = converted(&pattern.repeat(700), 1024, Format::Nvfp4, false);
    assert!(writer::row_pieces(2100, often["weight"].len()).len() > 1);
    assert!(["weight", "weight_scale"].into_iter().all(|name| often[name] == once[name].repeat(700)));
}

/// d3-ultra's tensors, over pages that are never touched.
fn d3_ultra(data: &Path, table: &[Vec<&str>]) -> BTreeMap<String, Stored> {
    let zeros = Bytes::from(vec![0; 2 * 248_320 * QWEN_27B.hidden]);
    let index = files::read_json(&data.join("d3-ultra").join(INDEX)).unwrap();
    let stored = |name: &String| {
        let row = table.iter().find(|row| row[0].strip_prefix("model.") == Some(name)).unwrap();
        let mut shape: Vec<usize> = serde_json::from_str(row[2]).unwrap();
        if row[1] == "U8" {
            shape[1] *= 2;
        }
        let bytes = zeros.slice(0..2 * shape.iter().product::<usize>());
        (name.clone(), Stored { file: "memory".into(), dtype: Dtype::BF16, shape, bytes })
    };
    index["weight_map"].as_object().unwrap().keys().map(stored).collect()
}

#[test]
fn mixed_lays_d3_ultra_out_as_its_published_conversion() {
    let Some(data) = reference_data("d3") else { return };
    let read = |path: &str| files::read_json(&data.join(path)).unwrap();
    let text = std::fs::read_to_string(data.join("d3-ultra-NVFP4/tensors.tsv")).unwrap();
    let table: Vec<Vec<&str>> = text.lines().skip(1).map(|line| line.split('\t').collect()).collect();
    let layers = LayerKind::pattern(64, 4);
    let architecture = Architecture { backbone: Backbone::Qwen35, geometry: QWEN_27B, layers, vocabulary: 248_320 };
    let model = architecture.assemble(&Tensors::new("d3-ultra", d3_ultra(&data, &table))).unwrap();

    let projections = Recipe::Mixed.projections(&model).unwrap();
    let mut linears = linear::all(&projections, |_| 1.0, false).unwrap();
    let mut unquantized = d3_ultra(&data, &table);
    for linear in &mut linears {
        unquantized.remove(&linear.source.name);
        linear.input_scale = Recipe::Mixed.has_input_scale(linear.format()).then_some(1.0);
    }
    let generator = Generator { shape: [248_320, QWEN_27B.hidden], rows: BTreeMap::new() };
    let shards = layout::shards(&linears, unquantized, Some(&generator));

    let rows = (1..).zip(&shards).flat_map(|(shard, file)| file.tensors.iter().map(move |tensor| (tensor, shard)));
    let rows = rows.map(|(t, shard)| format!("{}\t{}\t{:?}\t{shard}", t.name, t.dtype(), t.shape()).replace(' ', ""));
    assert_eq!(rows.collect::<BTreeSet<_>>(), text.lines().skip(1).map(String::from).collect());
    assert_eq!(writer::index(&shards), read("d3-ultra-NVFP4/model.safetensors.index.json"));

    let (declared, in_config) = declaration::both(Recipe::Mixed, true, &shards);
    let published = read("d3-ultra-NVFP4/hf_quant_config.json");
    let mut config = read("d3-ultra-NVFP4/config.json");
    for key in ["quant_algo", "quantized_layers"] {
        assert_eq!(declared["quantization"][key], published["quantization"][key], "{key}");
    }
    let published = config.as_object_mut().unwrap().remove("quantization_config").unwrap();
    for key in ["config_groups", "quantized_layers", "quant_algo", "producer", "quant_method"] {
        assert_eq!(in_config[key], published[key], "{key}");
    }
    let mut ours = read("d3-ultra/config.json");
    generator.declare(&mut ours);
    assert_eq!(ours, config);
}

#[test]
fn a_width_that_is_no_multiple_of_a_block_is_refused_by_name_unless_it_becomes_fp8() {
    let geometry = hunch_core::model::Geometry { hidden: 64, intermediate: 40, query_heads: 4, ..QWEN_27B };
    let formats = hunch_checkpoint::random::Formats::BF16;
    let model = hunch_checkpoint::random::random_model(geometry, &[LayerKind::Attention], formats, 8, 2, 0).unwrap();
    for recipe in [Recipe::Mixed, Recipe::Nvfp4] {
        let error = recipe.projections(&model).err().unwrap().to_string();
        assert!(error.starts_with("layers.0.mlp.down_proj.weight cannot be NVFP4: its 40 columns"), "{error}");
    }
    assert_eq!(Recipe::Fp8.projections(&model).unwrap().len(), 4);
}

/// Each block's squared error, decoded as a loader does it.
fn block_errors(values: &[f32], searches: bool) -> Vec<f64> {
    let columns = values.len();
    let mut tensors = converted(values, values.len(), Format::Nvfp4, searches);
    let mut take = |name| tensors.remove(name).unwrap();
    let codes = take("weight").into();
    let block_scales = take("weight_scale");
    assert!(block_scales.iter().all(|scale| (1..=0x7E).contains(scale)));
    let scale = f32::from_le_bytes(take("weight_scale_2").try_into().unwrap());
    let block_scales = block_scales.into();
    let tensor =
        Tensor { name: "w".into(), rows: 1, columns, format: Format::Nvfp4, values: codes, block_scales, scale };
    let mut decoded = vec![0.0; columns];
    tensor.decode_row(0, &mut decoded);
    let squares = Vec::from_iter(values.iter().zip(decoded).map(|(value, decoded)| f64::from(value - decoded).powi(2)));
    squares.chunks(NVFP4_BLOCK).map(|block| block.iter().sum()).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_search_never_raises_a_blocks_error(
        blocks in prop::collection::vec((prop::array::uniform16(-127..=127i8), 0..30, prop::bool::weighted(0.9)), 1..8),
        exponent in -90..90,
    ) {
        let size = |below: i32, is_filled: bool| if is_filled { 2f32.powi(exponent - below) } else { 0.0 };
        let values: Vec<f32> = blocks.iter().flat_map(|&(block, below, is_filled)| block.map(|value| f32::from(value) * size(below, is_filled))).collect();
        let searched = block_errors(&values, true);
        let max = block_errors(&values, false);
        prop_assert!(searched.iter().zip(&max).all(|(searched, max)| searched <= max), "{searched:?} {max:?}");
    }
}

#[test]
fn the_search_finds_the_scale_that_holds_a_block_exactly() {
    // The second block is on E2M1's grid if its largest weight is put at 4, and is not if that is put at 6.
    let values = [[2688.0; NVFP4_BLOCK].to_vec(), [96.0, 72.0, -36.0, 12.0].repeat(4)].concat();
    assert!(block_errors(&values, false)[1] > 0.0);
    assert_eq!(block_errors(&values, true), [0.0; 2]);
}
