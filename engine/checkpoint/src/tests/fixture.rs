//! Checkpoint folders made by hand, with no help from the code under test.

use crate::{Checkpoint, Tokenizer};
use serde_json::{Map, Value, json};
use std::{collections::BTreeMap, fs, path::Path};

pub const INDEX: &str = "model.safetensors.index.json";

#[derive(Clone)]
pub struct Entry {
    pub file: String,
    pub dtype: String,
    pub shape: Vec<usize>,
    /// Repeated to fill the tensor. If it is empty the tensor is a hole in the file, which takes no disk.
    pub pattern: Vec<u8>,
}

impl Entry {
    pub fn new(file: &str, dtype: &str, shape: &[usize], pattern: &[u8]) -> Self {
        Self { file: file.into(), dtype: dtype.into(), shape: shape.into(), pattern: pattern.into() }
    }

    fn bytes(&self) -> usize {
        let width = match self.dtype.as_str() {
            "F32" => 4,
            "BF16" | "F16" => 2,
            _ => 1,
        };
        width * self.shape.iter().product::<usize>()
    }
}

#[derive(Clone, Default)]
pub struct Folder {
    pub json: BTreeMap<String, Value>,
    pub tensors: BTreeMap<String, Entry>,
}

pub fn bf16(value: f32) -> [u8; 2] {
    ((value.to_bits() >> 16) as u16).to_le_bytes()
}

/// The text tensors of a Qwen3.5 or Llama config, without their prefix.
pub fn shapes(text: &Value) -> Vec<(String, Vec<usize>)> {
    let size = |key: &str| text[key].as_u64().unwrap() as usize;
    let d = size("hidden_size");
    let f = size("intermediate_size");
    let head = size("head_dim");
    let queries = size("num_attention_heads") * head;
    let keys = size("num_key_value_heads") * head;
    let is_qwen = text["model_type"] != "llama";
    let mut all = vec![("embed_tokens.weight".into(), vec![size("vocab_size"), d]), ("norm.weight".into(), vec![d])];
    for layer in 0..size("num_hidden_layers") {
        let mut add = |name: &str, shape: &[usize]| all.push((format!("layers.{layer}.{name}"), shape.to_vec()));
        add("input_layernorm.weight", &[d]);
        add("post_attention_layernorm.weight", &[d]);
        add("mlp.gate_proj.weight", &[f, d]);
        add("mlp.up_proj.weight", &[f, d]);
        add("mlp.down_proj.weight", &[d, f]);
        if text["layer_types"][layer] == "linear_attention" {
            let heads = size("linear_num_value_heads");
            let channels = 128 * (2 * size("linear_num_key_heads") + heads);
            add("linear_attn.in_proj_qkv.weight", &[channels, d]);
            add("linear_attn.in_proj_z.weight", &[128 * heads, d]);
            add("linear_attn.in_proj_a.weight", &[heads, d]);
            add("linear_attn.in_proj_b.weight", &[heads, d]);
            add("linear_attn.conv1d.weight", &[channels, 1, 4]);
            add("linear_attn.A_log", &[heads]);
            add("linear_attn.dt_bias", &[heads]);
            add("linear_attn.norm.weight", &[128]);
            add("linear_attn.out_proj.weight", &[d, 128 * heads]);
            continue;
        }
        add("self_attn.q_proj.weight", &[if is_qwen { 2 * queries } else { queries }, d]);
        add("self_attn.k_proj.weight", &[keys, d]);
        add("self_attn.v_proj.weight", &[keys, d]);
        add("self_attn.o_proj.weight", &[d, queries]);
        if is_qwen {
            add("self_attn.q_norm.weight", &[head]);
            add("self_attn.k_norm.weight", &[head]);
        }
    }
    all
}

impl Folder {
    /// Two layers in which every BF16 value is 2^-10, in one file.
    fn small(prefix: &str, more: Value) -> Self {
        let mut text = json!({
            "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 264,
            "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16,
            "hidden_act": "silu", "rms_norm_eps": 1e-6, "max_position_embeddings": 4096,
        });
        text.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let entry = |shape: Vec<usize>| Entry::new("model.safetensors", "BF16", &shape, &bf16(1.0 / 1024.0));
        let tensors = shapes(&text).into_iter().map(|(name, shape)| (format!("{prefix}{name}"), entry(shape)));

        let mut vocabulary: Map<_, _> = (0..=255).map(|byte| (Tokenizer::spell(byte).into(), byte.into())).collect();
        vocabulary.insert("AB".into(), 256.into());
        let added = |id: u32, content: &str| json!({"id": id, "content": content, "special": true});
        let tokenizer = json!({
            "added_tokens": [added(257, "<|im_start|>"), added(258, "<|im_end|>"), added(259, "<think>")],
            "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true},
            "model": {"type": "BPE", "vocab": vocabulary, "merges": ["A B"]},
        });
        let listed = json!({"added_tokens_decoder": {"259": {"content": "<think>"}, "260": {"content": "</think>"}}});
        let json = [("config.json", text), ("tokenizer.json", tokenizer), ("tokenizer_config.json", listed)];
        Self { tensors: tensors.collect(), json: json.map(|(name, value)| (name.into(), value)).into() }
    }

    pub fn llama() -> Self {
        Self::small("model.", json!({"model_type": "llama", "rope_theta": 100_000, "tie_word_embeddings": true}))
    }

    /// A DeltaNet and an attention layer in two shards, with one FP8 and one NVFP4 projection.
    pub fn d3() -> Self {
        let hybrid = json!({
            "model_type": "qwen3_5_text", "layer_types": ["linear_attention", "full_attention"],
            "linear_num_key_heads": 1, "linear_num_value_heads": 2,
            "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4,
            "rope_parameters": {"rope_theta": 10_000_000, "partial_rotary_factor": 0.25, "rope_type": "default"},
        });
        let mut folder = Self::small("language_model.", hybrid);
        let text = folder.json["config.json"].clone();
        folder.json.insert("config.json".into(), json!({"model_type": "qwen3_5", "text_config": text}));
        let decision = json!({
            "format_version": 1, "format_id": "d3-code-readout-v1", "prompt": "d3",
            "codes": ["A", "B", "AB"], "token_ids": [65, 66, 256], "attention_mode": "prefix_bidir", "max_length": null,
            "temperature_by_questions": {"max_questions": [1, 4], "temperature": [1.5, 1.25, 1]},
        });
        folder.json.insert("decision_config.json".into(), decision);

        for entry in folder.tensors.values_mut() {
            entry.file = "one.safetensors".into();
        }
        let mut put = |name: &str, dtype, shape: &[usize], pattern: &[u8]| {
            let entry = Entry::new("two.safetensors", dtype, shape, pattern);
            folder.tensors.insert(format!("language_model.layers.{name}"), entry);
        };
        put("0.mlp.down_proj.weight", "U8", &[32, 24], &[0xF3]);
        put("0.mlp.down_proj.weight_scale", "F8_E4M3", &[32, 3], &[0x40, 0x00, 0x7E]);
        put("0.mlp.down_proj.weight_scale_2", "F32", &[], &0.5f32.to_le_bytes());
        put("1.self_attn.o_proj.weight", "F8_E4M3", &[32, 32], &[0xC0]);
        put("1.self_attn.o_proj.weight_scale", "F32", &[1], &0.25f32.to_le_bytes());
        put("1.self_attn.o_proj.input_scale", "F32", &[], &f32::NAN.to_le_bytes());
        folder
            .tensors
            .insert("weight".into(), Entry::new("readout.safetensors", "F32", &[3, 32], &0.1f32.to_le_bytes()));
        folder.reindex();
        folder
    }

    pub fn reindex(&mut self) {
        let listed = self.tensors.iter().filter(|(name, _)| *name != "weight");
        let map: Map<_, _> = listed.map(|(name, entry)| (name.clone(), entry.file.clone().into())).collect();
        self.json.insert(INDEX.into(), json!({"weight_map": map}));
    }

    /// Sets the value at a path such as `config.json/text_config/head_dim`.
    pub fn set(&mut self, path: &str, value: Value) {
        let (file, keys) = path.split_once('/').unwrap();
        *keys.split('/').fold(self.json.get_mut(file).unwrap(), |object, key| &mut object[key]) = value;
    }

    /// The one tensor whose name ends in `end`.
    pub fn tensor(&mut self, end: &str) -> &mut Entry {
        let mut found = self.tensors.iter_mut().filter(|(name, _)| name.ends_with(end));
        let (_, entry) = found.next().unwrap();
        assert!(found.next().is_none());
        entry
    }

    pub fn write(&self) -> tempfile::TempDir {
        let dir = tempfile::tempdir().unwrap();
        for (name, value) in self.json.iter() {
            fs::write(dir.path().join(name), value.to_string()).unwrap();
        }
        let mut files: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for (name, entry) in self.tensors.iter() {
            files.entry(&entry.file).or_default().push((name, entry));
        }
        for (file, tensors) in files.iter() {
            write_safetensors(&dir.path().join(file), tensors);
        }
        dir
    }

    pub fn open(&self) -> anyhow::Result<Checkpoint> {
        Checkpoint::open(self.write().path())
    }
}

fn write_safetensors(path: &Path, tensors: &[(&String, &Entry)]) {
    use std::os::unix::fs::FileExt;
    let mut header = json!({"__metadata__": {"format": "pt"}});
    let mut starts = vec![0];
    for (name, entry) in tensors {
        let start = starts[starts.len() - 1];
        header[name] =
            json!({"dtype": entry.dtype, "shape": entry.shape, "data_offsets": [start, start + entry.bytes()]});
        starts.push(start + entry.bytes());
    }
    // An odd length leaves every tensor unaligned.
    let mut header = header.to_string().into_bytes();
    header.resize(header.len() | 1, b' ');
    let front = [&(header.len() as u64).to_le_bytes(), &header[..]].concat();
    let file = fs::File::create(path).unwrap();
    file.set_len((front.len() + starts[tensors.len()]) as u64).unwrap();
    file.write_all_at(&front, 0).unwrap();
    for ((_, entry), start) in tensors.iter().zip(starts) {
        let bytes: Vec<u8> = entry.pattern.iter().copied().cycle().take(entry.bytes()).collect();
        file.write_all_at(&bytes, (front.len() + start) as u64).unwrap();
    }
}
