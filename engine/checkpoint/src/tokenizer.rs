//! `tokenizer.json` as a byte-level BPE tokenizer that neither adds, cuts nor drops anything.

use crate::files;
use crate::token_floor::TokenFloor;
use anyhow::{Context, Result, anyhow, ensure};
use hunch_core::family::Facts;
use hunch_core::family::{self, SpecialTokens};
use serde::Deserialize;
use serde_json::{Value, json};
use std::{collections::BTreeMap, path::Path};

/// Qwen2's, which d3 and H2O-Lightning are run with. The one in their `tokenizer.json` takes combining marks for letters.
const D3_PATTERN: &str =
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// How text is normalized and split before the merges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pipeline {
    /// The fixed pipeline of d3's runtime and H2O-Lightning's, which take only the vocabulary, the merges and the added
    /// tokens from the file.
    D3,
    AsWritten,
}

impl Pipeline {
    /// The pipeline of a family's own runtime.
    pub fn of(family: &Facts) -> Self {
        if family.has_d3_pipeline { Self::D3 } else { Self::AsWritten }
    }

    /// Overwrites the parts of a `tokenizer.json` that this pipeline fixes.
    pub fn apply(self, file: &mut Value) {
        if self == Self::D3 {
            let split =
                json!({"type": "Split", "pattern": {"Regex": D3_PATTERN}, "behavior": "Isolated", "invert": false});
            let bytes =
                json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
            file["normalizer"] = json!({"type": "NFC"});
            file["pre_tokenizer"] = json!({"type": "Sequence", "pretokenizers": [split, bytes]});
            file["model"]["ignore_merges"] = false.into();
        }
        for setting in ["truncation", "padding", "post_processor"] {
            file[setting] = Value::Null;
        }
    }
}

pub struct Tokenizer {
    bpe: fastokens::Tokenizer,
    added: BTreeMap<u32, String>,
    /// SmolLM2's vocabulary lacks some bytes, which a BPE would silently leave out.
    has_byte: [bool; 256],
    ids: usize,
    floor: TokenFloor,
}

#[derive(Deserialize)]
struct AddedToken {
    id: u32,
    content: String,
    lstrip: Option<bool>,
    rstrip: Option<bool>,
}

impl Tokenizer {
    /// The folder's `tokenizer.json`, with the added tokens that only `tokenizer_config.json` lists.
    pub(crate) fn open(dir: &Path, pipeline: Pipeline) -> Result<Self> {
        let mut file = files::read_object(&dir.join("tokenizer.json"))?;
        let config = dir.join("tokenizer_config.json");
        if config.exists() {
            add_tokens(&mut file, &files::read_object(&config)?).context("tokenizer_config.json")?;
        }
        Self::from_json(file, pipeline).context("tokenizer.json")
    }

    /// A `tokenizer.json` on its own.
    pub fn from_file(path: &Path, pipeline: Pipeline) -> Result<Self> {
        Self::from_json(files::read_object(path)?, pipeline).with_context(|| files::name(path))
    }

    pub fn from_json(mut file: Value, pipeline: Pipeline) -> Result<Self> {
        let vocabulary = file["model"]["vocab"].as_object();
        let vocabulary = vocabulary.context("`model.vocab` is no object: only BPE tokenizers are supported")?;
        files::only(&file["model"], "type", "BPE")?;
        let has_byte = std::array::from_fn(|byte| vocabulary.contains_key(&Self::spell(byte as u8).to_string()));
        let mut ids = vocabulary.len();
        // The library sizes its tables by the ids, so they are checked first.
        if let Some((token, id)) = vocabulary.iter().find(|(_, id)| id.as_u64().is_none_or(|id| id >= ids as u64)) {
            return Err(anyhow!("the token {token:?} has the id {id}, but the ids must be whole numbers below {ids}"));
        }
        let added: Vec<AddedToken> = files::optional(&file, "added_tokens")?.unwrap_or_default();
        for token in &added {
            ensure!(!token.content.is_empty(), "the added token {} is empty", token.id);
            ensure!(token.id < 1 << 24, "the added token {} has the absurd id {}", token.content, token.id);
            ids = ids.max(token.id as usize + 1);
        }

        pipeline.apply(&mut file);
        check_byte_level(&file)?;
        let floor = token_floor(&file, &added);
        // Nothing is ever decoded, so a decoder that the library lacks must not stop the load.
        file["decoder"] = Value::Null;
        let bpe = fastokens::Tokenizer::from_json(file).map_err(|error| match error {
            // The library takes any BPE model that it cannot build for one of an unknown type.
            fastokens::Error::Model(_) => anyhow!("`model.vocab` and `model.merges` do not make a BPE model"),
            other => anyhow!("{other}"),
        })?;
        let added = added.into_iter().map(|token| (token.id, token.content)).collect();
        Ok(Self { bpe, added, has_byte, ids, floor })
    }

    /// One more than the largest token id.
    pub fn ids(&self) -> usize {
        self.ids
    }

    pub fn added_token(&self, content: &str) -> Option<u32> {
        self.added.iter().find(|(_, added)| *added == content).map(|(id, _)| *id)
    }

    /// The character that stands for a byte in a byte-level vocabulary: itself if it prints, else one from U+0100 on.
    pub fn spell(byte: u8) -> char {
        let prints = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xA1..=0xAC | 0xAE..=0xFF);
        let stand_in = || ('\u{100}'..).nth((0..byte).filter(|byte| !prints(byte)).count());
        if prints(&byte) { byte.into() } else { stand_in().expect("only 68 bytes do not print") }
    }
}

impl family::Tokenizer for Tokenizer {
    fn encode(&self, text: &str, special_tokens: SpecialTokens) -> hunch_core::Result<Vec<u32>> {
        let is_missing = |byte: u8| !self.has_byte[usize::from(byte)];
        if let Some(at) = text.bytes().position(is_missing) {
            let character = text[text.floor_char_boundary(at)..].chars().next().map_or(0, u32::from);
            return Err(hunch_core::Error(format!("This model has no token for the character U+{character:04X}.")));
        }
        let tokens = match special_tokens {
            SpecialTokens::Text => self.bpe.encode_ordinary(text),
            SpecialTokens::Parse => self.bpe.encode(text),
        };
        tokens.map_err(|error| hunch_core::Error(format!("The text cannot be tokenized: {error}.")))
    }

    fn token_bytes(&self, token: u32) -> usize {
        let of_vocabulary = || self.bpe.id_to_token(token).map_or(0, |spelling| spelling.chars().count());
        self.added.get(&token).map_or_else(of_vocabulary, String::len)
    }

    fn fewest_tokens(&self, text: &str, special_tokens: SpecialTokens) -> usize {
        self.floor.count(text, special_tokens)
    }
}

fn token_floor(file: &Value, added: &[AddedToken]) -> TokenFloor {
    let mut bytes = [None; 0x100 + 68];
    for byte in 0..=255 {
        bytes[Tokenizer::spell(byte) as usize] = Some(byte);
    }
    // A token with a character that spells no byte is in no text.
    let unspell = |token: &String| token.chars().map(|character| *bytes.get(character as usize)?).collect();
    let vocabulary = file["model"]["vocab"].as_object().into_iter().flat_map(|tokens| tokens.keys());
    let tokens = vocabulary.filter_map(unspell).chain(added.iter().map(|token| token.content.clone().into_bytes()));
    let is_plain = |token: &AddedToken| token.content.is_ascii() && ![token.lstrip, token.rstrip].contains(&Some(true));
    TokenFloor::new(tokens, !file["normalizer"].is_null(), added.iter().all(is_plain))
}

fn add_tokens(file: &mut Value, config: &Value) -> Result<()> {
    let listed: BTreeMap<u32, serde_json::Map<String, Value>> =
        files::optional(config, "added_tokens_decoder")?.unwrap_or_default();
    let mut added = file["added_tokens"].as_array().cloned().unwrap_or_default();
    for (id, mut token) in listed {
        let content =
            token.get("content").cloned().with_context(|| format!("the added token {id} has no `content`"))?;
        if let Some(known) = added.iter().find(|known| known["id"] == id || known["content"] == content) {
            ensure!(
                known["id"] == id && known["content"] == content,
                "token {id} is {content}, but in tokenizer.json token {} is {}",
                known["id"],
                known["content"]
            );
        } else {
            token.insert("id".into(), id.into());
            added.push(token.into());
        }
    }
    file["added_tokens"] = added.into();
    Ok(())
}

/// A prompt is tokenized in pieces, which gives the whole prompt's tokens only if no piece gains a leading space.
fn check_byte_level(file: &Value) -> Result<()> {
    let stage = &file["pre_tokenizer"];
    let last = stage["pretokenizers"].as_array().and_then(|stages| stages.last()).unwrap_or(stage);
    ensure!(last["type"] == "ByteLevel", "`pre_tokenizer` does not end in ByteLevel: only byte-level BPE is supported");
    files::only(last, "add_prefix_space", false)?;
    files::only(&file["normalizer"], "type", "NFC").context("`normalizer`")
}
