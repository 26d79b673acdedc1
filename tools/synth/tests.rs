#[path = "../../tests/common/reference.rs"]
mod reference;

use super::plan::Plan;
use super::*;
use hunch_core::backend::{Backend, Buffer};
use hunch_core::family::{Limits, SpecialTokens, Tokenizer as _};
use hunch_core::formats::{Format, Precision};
use hunch_core::forward::Runner;
use hunch_core::model::Mixer;
use hunch_core::pass::{Mask, Pass};
use hunch_core::request::Request;
use reference::reference_data;
use serde_json::Value;
use std::collections::BTreeSet;

fn full_plan(like: Like) -> (Preset, Plan) {
    let preset = Preset::new(like, false);
    let plan = Plan::new(&preset, 0, 0, &(1..=255).collect::<Vec<_>>());
    (preset, plan)
}

/// Every field of `ours` but the marker has its value in `real`.
fn assert_agrees(ours: &Value, real: &Value, path: &str) {
    match ours.as_object() {
        Some(fields) => (fields.iter().filter(|(key, _)| *key != hunch_checkpoint::SYNTHETIC_MARKER))
            .for_each(|(key, value)| assert_agrees(value, &real[key], &format!("{path}/{key}"))),
        None => assert_eq!(ours, real, "{path}"),
    }
}

#[test]
fn the_full_size_plans_and_configs_are_those_of_the_real_models() {
    let Some(data) = reference_data("d3") else { return };
    let read = |path: PathBuf| serde_json::from_slice::<Value>(&std::fs::read(path).unwrap()).unwrap();
    for (like, dir) in [(Like::D3UltraNvfp4, data.join("d3-ultra-NVFP4")), (Like::D3Lite, data.join("d3-lite"))] {
        let ((preset, plan), decision) = (full_plan(like), read(dir.join("decision_config.json")));
        let family = preset.family(serde_json::from_value(decision["codes"].clone()).unwrap());
        let code_tokens: Vec<u32> = serde_json::from_value(decision["token_ids"].clone()).unwrap();
        let mut files = configs::beside_weights(&preset, &plan, &family, &code_tokens);
        files.push(("config.json", configs::config(&preset, &plan, 0)));
        files.retain(|(name, _)| dir.join(name).exists());
        assert_eq!(files.len(), if like == Like::D3Lite { 2 } else { 5 });
        for (name, bytes) in files {
            assert_agrees(&serde_json::from_slice(&bytes).unwrap(), &read(dir.join(name)), name);
        }
    }

    let table = std::fs::read_to_string(data.join("d3-ultra-NVFP4/tensors.tsv")).unwrap();
    let recorded: BTreeSet<String> = table.lines().skip(1).map(String::from).collect();
    let plan = full_plan(Like::D3UltraNvfp4).1;
    let rows = (1..).zip(&plan.shards).flat_map(|(shard, file)| file.tensors.iter().map(move |tensor| (tensor, shard)));
    let rows = rows.map(|(t, shard)| format!("{}\t{}\t{:?}\t{shard}", t.name, t.dtype, t.shape).replace(' ', ""));
    let planned: Vec<String> = rows.collect();
    assert_eq!((planned.len(), planned.into_iter().collect::<BTreeSet<_>>()), (1984, recorded));
}

#[test]
fn the_smaller_plans_have_the_published_parameter_counts() {
    for (like, parameters) in [(Like::D3Lite, 853_247_040), (Like::SmolLm2, 134_515_008)] {
        let plan = full_plan(like).1;
        let elements = plan.files().into_iter().flat_map(|file| &file.tensors).map(|tensor| tensor.elements());
        assert_eq!((elements.sum::<usize>(), plan.shards.len()), (parameters, 1));
    }
}

#[test]
fn the_generated_tokenizer_spells_the_template_as_tightly_as_the_real_one() {
    let tokenizer = Tokenizer::from_json(vocabulary::generate(), Pipeline::D3).unwrap();
    let codes: Vec<_> = single_token_codes(&tokenizer).into_iter().map(|(code, _)| code).collect();
    assert_eq!(codes.len(), 255);
    for word in [" instructions", "Question", " matching", "assistant", "\n\n"] {
        assert_eq!(tokenizer.encode(word, SpecialTokens::Text).unwrap().len(), 1, "{word:?}");
    }
    // With d3's own tokenizer, this request has 92.
    let body =
        br#"{"state": "s", "questions": {"q": {"type": "choice", "instructions": "i", "criteria": {"x": null}}}}"#;
    let (family, request) = (Preset::new(Like::D3UltraNvfp4, true).family(codes), Request::parse(body, "").unwrap());
    let prompt = family.prompt(&request, &tokenizer, SpecialTokens::Text, Limits::new(&family, None).unwrap());
    let tokens = prompt.unwrap().input_tokens;
    assert!((85..=92).contains(&tokens), "{tokens}");
}

const VOCABULARY: usize = 1024;
const CODES: usize = 255;

/// The tiny preset's widths with any layers.
fn narrow_model(layers: &[LayerKind], seed: u64) -> Model {
    let geometry = Preset::new(Like::D3UltraNvfp4, true).architecture.geometry;
    random_model(geometry, layers, Formats::NVFP4, VOCABULARY, CODES, seed).unwrap()
}

/// No token but 0 is the one with the massive activation.
fn tokens(seed: u64, count: usize) -> Vec<u32> {
    let mut random = random::Random::new(seed);
    (0..count).map(|_| 1 + random.below(VOCABULARY - 1) as u32).collect()
}

fn pass(state: &[u32], state_mask: Mask) -> Pass {
    let mut pass = Pass::default();
    let state = pass.push(&[&[0], state].concat(), None, state_mask);
    for seed in [100, 101] {
        let question = pass.push(&tokens(seed, 40), Some(state), Mask::Bidirectional);
        pass.read_last(question);
    }
    pass
}

fn logits(model: &Model, precision: Precision, pass: Pass) -> Vec<f32> {
    hunch_cpu::load(model, precision, None).unwrap().run(pass).unwrap()
}

fn rms(values: impl ExactSizeIterator<Item = f32>) -> f32 {
    let count = values.len() as f32;
    (values.map(|value| value * value).sum::<f32>() / count).sqrt()
}

/// As a share of the first's size.
fn distance(a: &[f32], b: &[f32]) -> f32 {
    rms(a.iter().zip(b).map(|(a, b)| a - b)) / rms(a.iter().copied())
}

#[test]
fn at_64_layers_rounding_perturbs_the_logits_and_the_prompt_moves_them() {
    let (model, state) = (narrow_model(&LayerKind::pattern(64, 4), 0), tokens(1, 80));
    let exact = logits(&model, Precision::Exact, pass(&state, Mask::Bidirectional));
    let spread = rms(exact.iter().copied());
    let rounded = distance(&exact, &logits(&model, Precision::W4a8, pass(&state, Mask::Bidirectional)));
    let masked = distance(&exact, &logits(&model, Precision::Exact, pass(&state, Mask::Causal)));
    let reworded = distance(&exact, &logits(&model, Precision::Exact, pass(&tokens(2, 80), Mask::Bidirectional)));
    let figures = format!("spread {spread}, rounded {rounded}, masked {masked}, reworded {reworded}");
    // Unrelated logits are 1.41 apart. One E4M3 rounding costs about 0.03, and each branch has several.
    assert!((1.0..2.0).contains(&spread) && (0.01..0.2).contains(&rounded), "{figures}");
    assert!(masked > 0.03 && reworded > 3.0 * rounded, "{figures}");
}

#[test]
fn deltanet_alone_remembers_across_10_000_tokens() {
    let moved = |model: &Model| {
        let states = [1, 2].map(|seed| [tokens(seed, 1000), tokens(3, 10_000)].concat());
        let [first, second] = states.map(|state| logits(model, Precision::Exact, pass(&state, Mask::Causal)));
        distance(&first, &second)
    };
    let mut model = narrow_model(&[LayerKind::Delta], 0);
    let remembered = moved(&model);
    // With ten times the decay, what is left of those first tokens shrinks by e^9.
    let Mixer::Delta(delta) = &mut model.layers[0].mixer else { unreachable!() };
    delta.decay_rate.iter_mut().for_each(|rate| *rate *= 10.0);
    let forgotten = moved(&model);
    assert!(remembered > 100.0 * forgotten.max(1e-5), "{remembered} against {forgotten}");
}

#[test]
fn every_projection_reads_an_outlier_and_some_scale_bytes_are_zero() {
    for kind in [LayerKind::Delta, LayerKind::Attention] {
        let model = narrow_model(&[kind], 0);
        let down = &model.layers[0].down.parts()[0];
        assert!(
            down.format == Format::Nvfp4
                && down.block_scales.contains(&0)
                && down.block_scales.iter().any(|&s| s > 0x78)
        );

        let mut forward = hunch_cpu::load(&model, Precision::Exact, None).unwrap();
        let plan = forward.begin(pass(&tokens(1, 100), Mask::Causal)).unwrap().plan().clone();
        let (cpu, layer, panel) = (&mut forward.backend, &forward.model.layers[0], &plan.panels[0]);
        let work = &mut cpu.begin(&plan).unwrap();
        let check = |cpu: &mut hunch_cpu::Cpu, work: &hunch_cpu::Work, buffer, width: usize| {
            let rows = cpu.inspect(work, panel, buffer, width).unwrap().unwrap();
            let mut sizes: Vec<_> = (0..width).map(|channel| rms(rows.chunks(width).map(|row| row[channel]))).collect();
            sizes.sort_by(f32::total_cmp);
            let ratio = sizes[width - 1] / sizes[width / 2];
            assert!((400.0..4000.0).contains(&ratio), "{kind:?} {buffer:?}: {ratio}");
        };
        cpu.embed(work, panel, &model.embedding).unwrap();
        cpu.norm(work, panel, &layer.mixer_norm, layer.mixer.input(), true).unwrap();
        check(cpu, work, Buffer::Normed, model.geometry.hidden);
        cpu.project(work, panel, layer.mixer.input(), 0..model.layers[0].mixer.input().outputs()).unwrap();
        match &layer.mixer {
            Mixer::Delta(delta) => cpu.delta(work, panel, delta, &layer.mixer_output).unwrap(),
            Mixer::Attention(attention) => {
                cpu.store_keys(work, panel, attention).unwrap();
                cpu.attend(work, panel, attention, &layer.mixer_output).unwrap();
            }
        }
        check(cpu, work, Buffer::Mixed, model.layers[0].mixer_output.inputs());
        cpu.norm(work, panel, &layer.mlp_norm, &layer.gate_up, true).unwrap();
        cpu.project_gated(work, panel, &layer.gate_up, &layer.down).unwrap();
        check(cpu, work, Buffer::Mixed, model.geometry.intermediate);
    }
}
