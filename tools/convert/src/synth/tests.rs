use super::plan::Plan;
use super::*;
use crate::reference::reference_data;
use hunch_checkpoint::LayerKind;
use hunch_checkpoint::catalogue::{ENTRIES, Files};
use hunch_checkpoint::random::preset::Layout;
use hunch_checkpoint::random::{self, Formats, outline, preset, random_model, with_joint_head};
use hunch_checkpoint::verify::hashes::{is_model_file, parse_sums};
use hunch_checkpoint::writer::Contents;
use hunch_core::backend::{Backend, Buffer};
use hunch_core::family::{Family, Limits, SpecialTokens, Template, Tokenizer as _, single_token_codes};
use hunch_core::formats::{Format, Precision};
use hunch_core::image::IMAGE_TOKENS;
use hunch_core::model::Model;
use hunch_core::model::{Layer, Mixer};
use hunch_core::pass::{Field, Mask, Pass};
use hunch_core::request::Request;
use hunch_core::tensor::Stack;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeSet;

fn full_plan(like: &str) -> (Preset, Plan) {
    let preset = Preset::named(like).unwrap();
    let plan = Plan::new(&preset, 0, 0, &(1..=255).collect::<Vec<_>>());
    (preset, plan)
}

/// The names of a full-size model's files, sorted.
fn file_names(like: &str) -> Vec<String> {
    let (preset, plan) = full_plan(like);
    let small = [
        configs::beside_weights(&preset, &plan),
        family_files::files(&preset, &Vocabulary::new(&preset, None).unwrap()),
    ];
    let small = small.iter().flatten().map(|(name, _)| *name).chain(["config.json", "tokenizer.json"]);
    let names: BTreeSet<_> = small.chain(plan.files().iter().map(|file| file.name.as_str())).collect();
    names.into_iter().map(String::from).collect()
}

fn tiny(like: &str) -> Preset {
    Preset::named(like).unwrap().shrunk()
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
    let ladder = ["d3-ultra", "d3-turbo", "d3", "d3-flash", "d3-mini", "d3-nano", "d3-lite", "d3-edge"];
    for (like, published) in [("d3-ultra-NVFP4", 5)].into_iter().chain(ladder.into_iter().zip([2, 1, 2, 2, 2, 2, 2, 2]))
    {
        let (preset, plan) = full_plan(like);
        let dir = data.join(like);
        let real = read(data.join("d3/decision_config.json"));
        let codes: Vec<String> = serde_json::from_value(real["codes"].clone()).unwrap();
        let codes: Vec<_> = codes.into_iter().zip(Vec::<u32>::deserialize(&real["token_ids"]).unwrap()).collect();
        let Layout::D3 { attention, header } = preset.layout else { panic!("{like}") };
        let mut files = configs::beside_weights(&preset, &plan);
        files.push(("config.json", configs::config(&preset, &plan, 0)));
        let mut decision = family_files::decision(attention, header, &codes);
        if let Some(systemone) = decision.get_mut("systemone").and_then(Value::as_object_mut) {
            // The calibration is made up, and the copy of d3-ultra's file has no settings for images.
            systemone
                .retain(|key, _| key == "question_types" || (like, key.as_str()) == ("d3-turbo", "image_placements"));
        }
        files.push(("decision_config.json", hunch_checkpoint::writer::file(&decision)));
        files.retain(|(name, _)| dir.join(name).exists());
        assert_eq!(files.len(), published, "{like}");
        for (name, bytes) in files {
            assert_agrees(&serde_json::from_slice(&bytes).unwrap(), &read(dir.join(name)), &format!("{like}/{name}"));
        }
    }

    let table = std::fs::read_to_string(data.join("d3-ultra-NVFP4/tensors.tsv")).unwrap();
    let recorded: BTreeSet<String> = table.lines().skip(1).map(String::from).collect();
    let plan = full_plan("d3-ultra-nvfp4").1;
    let rows = (1..).zip(&plan.shards).flat_map(|(shard, file)| file.tensors.iter().map(move |tensor| (tensor, shard)));
    let rows = rows.map(|(t, shard)| format!("{}\t{}\t{:?}\t{shard}", t.name, t.dtype, t.shape).replace(' ', ""));
    let planned: Vec<String> = rows.collect();
    assert_eq!((planned.len(), planned.into_iter().collect::<BTreeSet<_>>()), (1984, recorded));
}

#[test]
fn the_plans_have_the_published_counts_of_parameters_and_files() {
    for (like, parameters, shards) in [
        ("d3-turbo", 26_086_635_760, 11),
        ("d3-flash", 8_393_739_504, 4),
        ("d3-mini", 4_539_918_336, 2),
        ("d3-nano", 2_213_763_904, 1),
        ("d3-lite", 853_247_040, 1),
        ("d3-edge", 594_582_720, 1),
        ("intern-decision-4b", 4_539_265_536, 4),
        ("h2o-lightning-4b", 4_659_865_088, 1),
        ("pplx-decider-v1.2", 52_170_660_320 / 2 + 255 * 5120, 11),
        ("pplx-decider-flash-v1.3", 9_078_531_072 / 2 + 255 * 2560, 2),
        ("clef", 27_356_728_560 + 128_056_324, 12),
        ("clef-flash", 9_409_813_744 + 121_762_820, 4),
        ("tern-35b-a3b", 34_660_610_688 + 109_175_812, 27),
        ("smollm2-1.7b-instruct", 1_711_376_384, 1),
        ("smollm2-135m-instruct", 134_515_008, 1),
    ] {
        let plan = full_plan(like).1;
        let elements = plan.files().into_iter().flat_map(|file| &file.tensors).map(|tensor| tensor.elements());
        assert_eq!((elements.sum::<usize>(), plan.shards.len()), (parameters, shards), "{like}");
        assert!(plan.files().iter().all(|file| plan::is_weight_file(&file.name)), "{like}");
    }
    let tensors = |like| full_plan(like).1.shards.into_iter().flat_map(|file| file.tensors);
    let wide = tensors("intern-decision-4b").filter(|tensor| tensor.dtype == hunch_checkpoint::Dtype::F32);
    assert_eq!(wide.map(|tensor| tensor.elements()).sum::<usize>(), 3840);
    assert_eq!(tensors("tern-35b-a3b").count(), 693 + 122);
    let packed = || tensors("d3-ultra-nvfp4-vllm-sr");
    assert_eq!(packed().filter(|tensor| tensor.name.ends_with(".weight_packed")).count(), 400);
    let gigabytes = packed().map(|tensor| tensor.bytes()).sum::<usize>() as f64 / 1e9;
    assert_eq!(format!("{gigabytes:.1}"), "17.2");
}

#[test]
fn the_generated_tokenizer_spells_the_template_as_tightly_as_the_real_one() {
    let tokenizer = Vocabulary::new(&tiny("d3-ultra"), None).unwrap().tokenizer;
    let codes: Vec<_> = single_token_codes(&tokenizer).into_iter().map(|(code, _)| code).collect();
    assert_eq!(codes.len(), 255);
    for word in [" instructions", "Question", " matching", "assistant", "\n\n"] {
        assert_eq!(tokenizer.encode(word, SpecialTokens::Text).unwrap().len(), 1, "{word:?}");
    }
    // With d3's own tokenizer, this request has 92.
    let body =
        br#"{"state": "s", "questions": {"q": {"type": "choice", "instructions": "i", "criteria": {"x": null}}}}"#;
    let family = Family { template: Template::Header, ..Family::chat(codes, 8192) };
    let request = Request::parse(body, "").unwrap();
    let prompt = family.prompt(&request, &tokenizer, SpecialTokens::Text, Limits::new(&family, None).unwrap());
    let tokens = prompt.unwrap().input_tokens;
    assert!((85..=92).contains(&tokens), "{tokens}");
}

const VOCABULARY: usize = 1024;
const CODES: usize = 255;

/// The tiny preset's widths with any layers.
fn narrow_model(layers: &[LayerKind], seed: u64) -> Model {
    let geometry = tiny("d3-ultra").architecture.geometry;
    random_model(geometry, layers, Formats::NVFP4, VOCABULARY, CODES, seed).unwrap()
}

/// Random tokens, without token 0, which has the massive activation.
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

/// The distance between two vectors, as a share of the first's size.
fn distance(a: &[f32], b: &[f32]) -> f32 {
    rms(a.iter().zip(b).map(|(a, b)| a - b)) / rms(a.iter().copied())
}

#[test]
fn at_64_layers_rounding_perturbs_the_logits_and_the_prompt_moves_them() {
    let model = narrow_model(&LayerKind::pattern(64, 4), 0);
    let state = tokens(1, 80);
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
    for rate in delta.decay_rate.iter_mut() {
        *rate *= 10.0;
    }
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
        let cpu = &mut forward.backend;
        let layer = &forward.model.layers[0];
        let panel = &plan.panels[0];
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

#[test]
fn each_family_gets_the_tokens_and_the_split_pattern_that_it_needs() {
    let vocabulary = |like| Vocabulary::new(&tiny(like), None).unwrap();
    let intern = vocabulary("intern-decision-2b").tokenizer;
    let last_ids = (intern.ids() - 1 - IMAGE_TOKENS.len()..intern.ids()).map(|id| Some(id as u32));
    assert!(["<decision>"].iter().chain(&IMAGE_TOKENS).map(|token| intern.added_token(token)).eq(last_ids));
    let labels = vocabulary("h2o-lightning-4b").codes;
    assert_eq!((labels.len(), [26, 52, 75].map(|at| labels[at].0.as_str())), (255, ["a", "α", "aa"]));
    let takes_marks = |like| String::from_utf8(vocabulary(like).file).unwrap().contains(r"[\\p{L}\\p{M}]+");
    assert_eq!(["d3", "clef-flash", "tern-35b-a3b", "h2o-lightning-4b"].map(takes_marks), [false, false, true, true]);
}

#[test]
fn rows_go_to_every_expert_and_both_kinds_of_expert_matter() {
    let geometry = tiny("tern-35b-a3b").architecture.geometry;
    let layers = LayerKind::pattern(4, 2);
    for formats in [Formats::BF16, Formats::NVFP4] {
        let model = random_model(geometry, &layers, formats, VOCABULARY, CODES, 0).unwrap();
        let run = |model: &Model| logits(model, Precision::Exact, pass(&tokens(1, 60), Mask::Causal));
        let moved = |change: &dyn Fn(&mut Layer)| {
            let mut changed = model.clone();
            changed.layers.iter_mut().for_each(change);
            distance(&run(&model), &run(&changed))
        };
        let routed = moved(&|layer| {
            let down = &mut layer.experts.as_mut().unwrap().down;
            *down = Stack::new(down.parts().iter().rev().cloned().collect()).unwrap();
        });
        let shared = moved(&|layer| layer.down = model.layers[0].down.clone());
        assert!(routed > 0.2 && shared > 0.2, "{formats:?}: routed {routed}, shared {shared}");

        // The first layer's router, on the embeddings as its norm leaves them.
        let layer = &model.layers[0];
        let mut counts = [0; 16];
        let router = &layer.experts.as_ref().unwrap().router.parts()[0];
        let mut row = [0.0; 256];
        let mut weights = [0.0; 256];
        for token in 1..VOCABULARY {
            model.embedding.decode_row(token, &mut row);
            let mut score = |expert: &usize| {
                router.decode_row(*expert, &mut weights);
                (0..256).map(|at| row[at] * layer.mlp_norm[at] * weights[at]).sum::<f32>()
            };
            let mut experts: Vec<usize> = (0..16).collect();
            experts.sort_by_cached_key(|expert| (-1e6 * score(expert)) as i64);
            for &expert in experts[..4].iter() {
                counts[expert] += 1;
            }
        }
        assert!(counts.iter().all(|count| (190..330).contains(count)), "{counts:?}");
    }
}

#[test]
fn a_joint_head_spreads_a_questions_logits_and_minds_its_spans() {
    let mut preset = tiny("clef-flash");
    preset.architecture.vocabulary = VOCABULARY;
    let (Layout::Clef(sizes), architecture) = (preset.layout, &preset.architecture) else { unreachable!() };
    let model = random_model(architecture.geometry, &architecture.layers, Formats::BF16, VOCABULARY, 1, 0).unwrap();
    let model = with_joint_head(model, sizes, Format::Bf16).unwrap();
    let run = |option_rows: usize| {
        let mut pass = Pass::default();
        let segment = pass.push(&tokens(1, 400), None, Mask::Causal);
        let field = |index: usize| {
            let start = 40 + 90 * index;
            let options = (1..8).map(|option| start + 12 * option..start + 12 * option + option_rows).collect();
            Field { kind: index % 3, question: start..start + 5, options }
        };
        pass.read_jointly(segment, (0..3).map(field).collect());
        let centered =
            |logits: &[f32]| Vec::from_iter(logits.iter().map(|logit| logit - logits.iter().sum::<f32>() / 7.0));
        logits(&model, Precision::Exact, pass).chunks(7).flat_map(centered).collect::<Vec<f32>>()
    };
    let spread = rms(run(11).into_iter());
    let moved = distance(&run(11), &run(10));
    assert!((0.7..1.6).contains(&spread) && moved > 0.1, "spread {spread}, moved {moved}");
    println!("spread {spread}, moved {moved}");
}

#[test]
fn every_tiny_model_loads_as_its_family_with_the_limits_of_its_outline() {
    let dir = tempfile::tempdir().unwrap();
    for like in preset::names() {
        write(&Options::tiny(like, dir.path())).unwrap();
        let family = hunch_checkpoint::Checkpoint::open(dir.path()).unwrap().family;
        assert_eq!(family.template.family(), tiny(like).layout.family(), "{like}");
        assert!(like.starts_with(family.name()) || matches!(tiny(like).layout, Layout::Chat), "{like}");
        let [real, outlined] = [family, outline(like).unwrap().1].map(|family| Limits::new(&family, None).unwrap());
        assert_eq!(real, outlined, "{like}");
    }
}

#[test]
fn every_catalogue_entry_lists_the_files_that_are_read_of_its_layout() {
    for entry in &ENTRIES {
        let listed: Vec<String> = match entry.files {
            Files::Hashed(sums) => {
                assert_eq!(parse_sums(sums).unwrap().len(), sums.lines().count(), "{}", entry.name);
                parse_sums(sums).unwrap().into_keys().collect()
            }
            Files::Named(names) => names.iter().map(|name| name.to_string()).collect(),
        };
        let mut read = file_names(entry.name);
        read.retain(|name| is_model_file(name));
        assert_eq!(listed, read, "{}", entry.name);
    }
}
