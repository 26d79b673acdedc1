//! The published models' own index and configs, over sparse files in place of their weights.

use super::fixture::{Entry, Folder, INDEX, shapes};
use super::reference::reference_data;
use crate::{Checkpoint, LayerKind, Tensors, config::Config, family::decision::Decision};
use hunch_core::family::{AttentionMode, Family, Template};
use hunch_core::formats::Format;
use hunch_core::model::{Geometry, Mixer};
use serde_json::Value;
use std::{fs, path::Path, process::Command, sync::LazyLock};

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// d3-ultra-NVFP4 with its real tokenizer and every weight zero.
pub static ULTRA: LazyLock<Option<Checkpoint>> = LazyLock::new(|| {
    let data = reference_data("d3/d3-ultra-NVFP4")?;
    let mut folder = Folder::default();
    for line in fs::read_to_string(data.join("tensors.tsv")).unwrap().lines().skip(1) {
        let [name, dtype, shape, shard] = line.split('\t').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let file = format!("model-0000{shard}-of-00003.safetensors");
        let shape = serde_json::from_str::<Vec<_>>(shape);
        folder.tensors.insert(name.into(), Entry::new(&file, dtype, &shape.unwrap(), &[]));
    }
    folder.tensors.insert("weight".into(), Entry::new("readout.safetensors", "F32", &[255, 5120], &[]));
    let dir = folder.write();
    for name in ["config.json", "decision_config.json", "hf_quant_config.json", INDEX, "tokenizer_config.json"] {
        fs::copy(data.join(name), dir.path().join(name)).unwrap();
    }
    let tokenizer = fs::File::create(dir.path().join("tokenizer.json")).unwrap();
    let unpacked = Command::new("xz").arg("-dc").arg(data.join("../tokenizer.json.xz")).stdout(tokenizer).status();
    assert!(unpacked.expect("xz is needed").success());
    Some(Checkpoint::open(dir.path()).unwrap())
});

/// The family of a model whose config is that of `geometry_of`.
pub fn family(data: &Path, model: &str, geometry_of: &str) -> Family {
    Decision::read(&data.join(model), &Config::read(&data.join(geometry_of)).unwrap()).unwrap().family
}

#[test]
fn d3_ultra_nvfp4_loads() {
    let Some(Checkpoint { model, family, synthetic, tokenizer, .. }) = &*ULTRA else { return };
    let expected = Geometry {
        hidden: 5120,
        intermediate: 17408,
        norm_epsilon: 1e-6,
        query_heads: 24,
        key_heads: 4,
        head_width: 256,
        rotary_width: 64,
        rope_theta: 1e7,
        gated_attention: true,
        delta_key_heads: 16,
        delta_value_heads: 48,
        experts: None,
    };
    assert_eq!((model.geometry, model.layers.len(), model.codes()), (expected, 64, 255));
    for (index, layer) in model.layers.iter().enumerate() {
        assert_eq!(matches!(layer.mixer, Mixer::Attention(_)), index % 4 == 3);
        let formats =
            [layer.mixer.input(), &layer.mixer_output, &layer.gate_up, &layer.down].map(|stack| stack.format());
        assert_eq!(formats, [Format::Fp8, Format::Fp8, Format::Nvfp4, Format::Nvfp4]);
    }
    assert_eq!((&family.template, family.attention), (&Template::Header, AttentionMode::PrefixBidirectional));
    assert_eq!((family.context_tokens, tokenizer.ids(), *synthetic), (262_144, 248_077, false));
}

#[test]
fn every_model_of_the_ladder_loads() {
    let Some(data) = reference_data("d3") else { return };
    // The text parameters are the published counts, which vouch for the shapes that the files are written with.
    for (model, parameters) in [
        ("d3-ultra", 25_624_600_064),
        ("d3", 25_624_600_064),
        ("d3-flash", 7_936_684_544),
        ("d3-mini", 4_205_751_296),
        ("d3-nano", 1_881_825_088),
        ("d3-lite", 752_393_024),
        ("d3-edge", 493_728_704),
    ] {
        let shapes = shapes(&read_json(&data.join(model).join("config.json"))["text_config"]);
        assert_eq!(shapes.iter().map(|(_, shape)| shape.iter().product::<usize>()).sum::<usize>(), parameters);
        let mut folder = Folder::default();
        for (name, shape) in shapes {
            folder
                .tensors
                .insert(format!("language_model.{name}"), Entry::new("model.safetensors", "BF16", &shape, &[]));
        }
        if model == "d3-ultra" {
            let index = read_json(&data.join(model).join(INDEX));
            for (name, file) in index["weight_map"].as_object().unwrap() {
                let vision = || Entry::new("", "BF16", &[1], &[]);
                folder.tensors.entry(name.clone()).or_insert_with(vision).file = file.as_str().unwrap().into();
            }
            folder.json.insert(INDEX.into(), index);
        } else {
            let family = family(&data, model, model);
            assert_eq!((&family.template, family.attention), (&Template::Plain, AttentionMode::Full));
            assert_eq!((family.codes.len(), family.temperature.for_questions(1)), (255, 1.0));
        }
        let architecture = Config::read(&data.join(model)).unwrap().architecture;
        let loaded = architecture.assemble(&Tensors::open(folder.write().path()).unwrap()).unwrap();
        assert!(!loaded.is_quantized() && loaded.layers.len() == architecture.layers.len());
        if model == "d3-edge" {
            let attends = |layer: &usize| architecture.layers[*layer] == LayerKind::Attention;
            assert_eq!((0..12).filter(attends).collect::<Vec<_>>(), [2, 5, 8, 9, 10, 11]);
        }
    }
}
