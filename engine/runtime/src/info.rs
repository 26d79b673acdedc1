//! What `/v1/info` and receipts say of an engine. It names no path of the machine.

use crate::device_info::DeviceInfo;
use crate::warmup::{GoldenCheck, Verdict};
use hunch_core::family::{Family, FamilyName, Temperatures};
use hunch_core::image::ImageSupport;
use hunch_core::response::Signature;
use serde::Serialize;
use std::collections::BTreeMap;

/// The model, its device, and the checks that it passed.
#[derive(Clone, Debug, Serialize)]
pub struct Info {
    /// The name that the model is served under.
    pub model: String,
    /// The hub's commit, where that is known.
    pub revision: Option<String>,
    /// The name of the model's family.
    pub family: &'static str,
    /// The mask, as the family's makers call it.
    pub attention_mode: &'static str,
    /// The least probability of a noul's likelier side; 0 is no floor.
    pub noul_floor: f64,
    /// What `confidence` is in an answer.
    pub confidence: &'static str,
    /// What replaced a setting of the model's own.
    pub overrides: Vec<&'static str>,
    /// Whether the model only shows the plumbing at work.
    pub demo: bool,
    /// Whether the weights are random.
    pub synthetic: bool,
    /// Where the hashes that the files were checked against came from.
    pub verified_against: String,
    /// Each file's hash by its name; empty if the files were not verified.
    pub sha256: BTreeMap<String, String>,
    /// What the model runs on.
    #[serde(flatten)]
    pub device: DeviceInfo,
    /// What the logits are divided by.
    pub temperatures: TemperatureInfo,
    /// What becomes of a special token that is typed in a request.
    pub special_tokens: &'static str,
    /// The check of a GPU's kernels, if one was made.
    pub kernel_check: Option<KernelCheckInfo>,
    /// The warm-up's grade, if its answers were graded.
    pub warmup_check: Option<Verdict>,
    /// The distance from the makers' answers, if they recorded any.
    pub golden_check: Option<GoldenCheck>,
    /// The same for their request with an image, if the model reads images.
    pub golden_image_check: Option<GoldenCheck>,
    /// Which images it takes.
    pub images: ImageInfo,
    /// The catalogue's line about the model.
    #[serde(skip)]
    pub description: Option<&'static str>,
}

impl Info {
    /// Why this model's answers should not be believed, if they should not.
    pub fn caveat(&self) -> Option<&'static str> {
        if self.synthetic {
            Some("random weights, for tests and timing; the answers mean nothing")
        } else if self.demo {
            self.description.or(Some("a demo of the plumbing and not a decision model"))
        } else if self.family == FamilyName::Chat.as_str() {
            Some("a chat model asked zero-shot; its probabilities are not calibrated")
        } else {
            None
        }
    }

    /// What every response says of the model.
    pub fn signature(&self) -> Signature<'_> {
        Signature { model: &self.model, is_demo: self.demo }
    }
}

/// Which images the model takes.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ImageInfo {
    /// The most images in a request; 0 if it reads text only.
    pub max_images: usize,
    /// The most pixels of one, once it is resized.
    pub max_pixels: usize,
    /// Where in a request an image may stand.
    placements: Vec<&'static str>,
    /// Whether it answers `box` questions.
    boxes: bool,
    /// Why it reads text only, if it does.
    why_not: Option<String>,
}

impl ImageInfo {
    pub(crate) fn new(images: &ImageSupport) -> Self {
        let rules = match images {
            Ok(rules) => rules,
            Err(reason) => return Self { why_not: Some(reason.clone()), ..Self::default() },
        };
        let placements =
            [Some("state"), rules.in_instructions.then_some("instructions"), rules.in_criteria.then_some("criteria")];
        Self {
            max_images: rules.most_images,
            max_pixels: rules.most_pixels,
            placements: placements.into_iter().flatten().collect(),
            boxes: rules.boxes.is_some(),
            why_not: None,
        }
    }
}

/// How the check of a GPU's kernels went.
#[derive(Clone, Debug, Serialize)]
pub struct KernelCheckInfo {
    pub(crate) ms: u128,
    /// The precision and kernels that failed it, if any did.
    pub(crate) fell_back_from: Option<String>,
}

/// A logit is divided by the model's temperature and then by its question type's.
#[derive(Clone, Debug, Serialize)]
pub struct TemperatureInfo {
    /// The model's own, by the number of questions. The first row that holds applies.
    model: Vec<ModelTemperature>,
    /// The model's own for each type under its default mask, if it has such.
    #[serde(skip_serializing_if = "Option::is_none")]
    model_by_type: Option<BTreeMap<&'static str, f64>>,
    noul: f64,
    choice: f64,
    score: f64,
}

#[derive(Clone, Debug, Serialize)]
struct ModelTemperature {
    max_questions: Option<usize>,
    temperature: f64,
}

impl TemperatureInfo {
    pub(crate) fn new(family: &Family, Temperatures { noul, choice, score }: Temperatures) -> Self {
        let rows = family.temperature.rows.iter().map(|&(most, temperature)| (Some(most), temperature));
        let rows = rows.chain([(None, family.temperature.otherwise)]);
        let model = rows.map(|(max_questions, temperature)| ModelTemperature { max_questions, temperature }).collect();
        let own = Some(family.temperatures_by_type(family.attention)).filter(|own| *own != Temperatures::ONE);
        let model_by_type = own.map(|own| [("noul", own.noul), ("choice", own.choice), ("score", own.score)].into());
        Self { model, model_by_type, noul, choice, score }
    }
}
