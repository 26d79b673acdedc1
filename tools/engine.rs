//! A model that is found, verified, loaded and warm, and turns requests into answers.

use crate::device::{DeviceArgs, DeviceInfo, KernelCheck};
use crate::family::FamilyArgs;
use crate::phases::Phases;
use crate::remembering::Remembering;
use crate::start::Cold;
use crate::store::ModelArgs;
use crate::warmup::{self, Quiz};
use anyhow::Result;
use clap::Args;
use hunch_checkpoint::{Checkpoint, Tokenizer};
use hunch_core::answer::{self, Confidence, Style, Usage};
use hunch_core::family::{Family, FamilyName, Limits, Prompt, SpecialTokens, Temperatures};
use hunch_core::forward::{Forward, Stepper};
use hunch_core::refusal::Refusal;
use hunch_core::request::Request;
use hunch_core::schedule::Job;
use serde::Serialize;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

#[derive(Args, Clone, Debug)]
pub struct EngineArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    #[command(flatten)]
    pub device: DeviceArgs,
    #[command(flatten)]
    pub family: FamilyArgs,
    /// The most tokens of one prompt, such as the state and one question; a request of several may have twice as many [default: 32768]
    #[arg(long, env = "HUNCH_MAX_CONTEXT", value_name = "TOKENS")]
    pub max_context: Option<usize>,
    /// A command's own default for `max_context`, which gives way to a model that reads less.
    #[arg(skip)]
    pub default_context: Option<usize>,
    /// Divides the logits after the model's own temperature: one number, or some of noul=T,choice=T,score=T
    /// [default: the catalogue's, else 1]
    #[arg(long, env = "HUNCH_TEMPERATURE", value_name = "T", value_parser = parse_temperatures)]
    pub temperature: Option<TemperatureOverrides>,
    /// The least probability for a noul's likelier side: above 0.5, or 0 for none [default: the model's]
    #[arg(long, env = "HUNCH_NOUL_FLOOR", value_name = "P", value_parser = parse_noul_floor)]
    pub noul_floor: Option<f64>,
    /// What `confidence` is: rescaled, by System One's formulas, or top, the largest probability
    #[arg(long, env = "HUNCH_CONFIDENCE", value_name = "KIND", default_value = "rescaled", value_parser = parse_confidence)]
    pub confidence: Confidence,
    /// Start even if a catalogued decision model misses the warm-up's obvious questions
    #[arg(long, env = "HUNCH_SKIP_WARMUP_CHECK", value_parser = clap::builder::BoolishValueParser::new())]
    pub skip_warmup_check: bool,
}

impl EngineArgs {
    /// Those that were given of the flags that replace a setting of the model's own.
    fn overrides(&self) -> Vec<&'static str> {
        let flags = [
            self.family.family.map(|_| "--family"),
            self.family.attention_mode.map(|_| "--attention-mode"),
            self.noul_floor.map(|_| "--noul-floor"),
        ];
        flags.into_iter().flatten().collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TemperatureOverrides {
    noul: Option<f64>,
    choice: Option<f64>,
    score: Option<f64>,
}

impl TemperatureOverrides {
    fn over(self, defaults: Temperatures) -> Temperatures {
        Temperatures {
            noul: self.noul.unwrap_or(defaults.noul),
            choice: self.choice.unwrap_or(defaults.choice),
            score: self.score.unwrap_or(defaults.score),
        }
    }
}

/// What `--temperature` takes.
pub const TEMPERATURES: std::ops::RangeInclusive<f64> = 1e-6..=1e6;

fn parse_temperatures(text: &str) -> Result<TemperatureOverrides, String> {
    let number = |text: &str| match text.trim().parse::<f64>() {
        Ok(temperature) if TEMPERATURES.contains(&temperature) => Ok(Some(temperature)),
        _ => Err(format!("`{text}` is not a number from 1e-6 to 1e6")),
    };
    if !text.contains('=') {
        return number(text).map(|all| TemperatureOverrides { noul: all, choice: all, score: all });
    }
    let mut overrides = TemperatureOverrides::default();
    for pair in text.split(',') {
        let (slot, value) = match pair.trim().split_once('=') {
            Some(("noul", value)) => (&mut overrides.noul, value),
            Some(("choice", value)) => (&mut overrides.choice, value),
            Some(("score", value)) => (&mut overrides.score, value),
            _ => return Err(format!("`{pair}` is not noul=T, choice=T or score=T")),
        };
        if std::mem::replace(slot, number(value)?).is_some() {
            return Err(format!("`{pair}` names its type a second time"));
        }
    }
    Ok(overrides)
}

fn parse_noul_floor(text: &str) -> Result<f64, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|&floor| answer::is_noul_floor(floor))
        .ok_or("expected 0, or a number between 0.5 and 1")
}

fn parse_confidence(text: &str) -> Result<Confidence, &'static str> {
    [Confidence::Rescaled, Confidence::Top]
        .into_iter()
        .find(|kind| kind.name() == text)
        .ok_or("expected rescaled or top")
}

/// What `/v1/info` and receipts say of the engine. It names no path of the machine.
#[derive(Clone, Debug, Serialize)]
pub struct Info {
    /// The name that the model is served under.
    pub model: String,
    pub revision: Option<String>,
    pub family: &'static str,
    pub attention_mode: &'static str,
    /// Under that mask; 0 is none.
    pub noul_floor: f64,
    pub confidence: &'static str,
    /// The flags that replaced a setting of the model's own.
    pub overrides: Vec<&'static str>,
    /// The model only shows the plumbing at work.
    pub demo: bool,
    /// The weights are random.
    pub synthetic: bool,
    pub verified_against: String,
    /// By file name; empty with `--verify none`.
    pub sha256: BTreeMap<String, String>,
    #[serde(flatten)]
    pub device: DeviceInfo,
    pub temperatures: TemperatureInfo,
    pub special_tokens: &'static str,
    /// `None` on a CPU.
    pub kernel_check: Option<KernelCheck>,
    /// `None` where the warm-up's answers were not graded.
    pub warmup_check: Option<warmup::Verdict>,
}

impl Info {
    /// Why this model's answers should not be believed, if they should not.
    pub fn caveat(&self) -> Option<&'static str> {
        match (self.synthetic, self.demo) {
            (true, _) => Some("random weights, for tests and timing; the answers mean nothing"),
            (false, true) => Some("a demo of the plumbing and not a decision model; it answers at chance"),
            (false, false) if self.family == FamilyName::Chat.as_str() => {
                Some("a chat model asked zero-shot; its probabilities are not calibrated")
            }
            (false, false) => None,
        }
    }
}

/// A logit is divided by the model's temperature and then by its question type's.
#[derive(Clone, Debug, Serialize)]
pub struct TemperatureInfo {
    /// The first row that holds applies.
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
    fn new(family: &Family, Temperatures { noul, choice, score }: Temperatures) -> Self {
        let rows = family.temperature.rows.iter().map(|&(most, temperature)| (Some(most), temperature));
        let rows = rows.chain([(None, family.temperature.otherwise)]);
        let model = rows.map(|(max_questions, temperature)| ModelTemperature { max_questions, temperature }).collect();
        let own = Some(family.calibration(family.attention).temperatures).filter(|own| *own != Temperatures::ONE);
        let model_by_type = own.map(|own| [("noul", own.noul), ("choice", own.choice), ("score", own.score)].into());
        Self { model, model_by_type, noul, choice, score }
    }
}

pub struct Engine {
    family: Family,
    tokenizer: Remembering<Tokenizer>,
    special_tokens: SpecialTokens,
    limits: Limits,
    temperatures: Temperatures,
    noul_floor: Option<f64>,
    confidence: Confidence,
    runner: Mutex<Box<dyn Stepper>>,
    info: Info,
    description: Option<&'static str>,
}

impl Engine {
    /// Downloads the model if need be. Progress and warnings go to standard error.
    pub fn start(args: &EngineArgs) -> Result<Self> {
        let phases = Phases::begin();
        let Cold {
            source,
            verified,
            checkpoint: Checkpoint { model, tokenizer, family, synthetic },
            limits,
            max_pass_rows,
            is_integrated,
            fallback,
            kernel_check,
            loaded,
        } = Cold::load(args, &phases)?;
        if is_integrated {
            hunch_checkpoint::evict_shards(&source.dir);
        }

        let quiz = if source.entry.is_some_and(|entry| !entry.is_demo) && !args.skip_warmup_check {
            Quiz::graded(&family, &tokenizer, kernel_check.is_some())?
        } else {
            Quiz::plain(&family, &tokenizer)?
        };
        let fallback = fallback.map(|device| move || device.load(&model, max_pass_rows));
        let (loaded, warmup_check) =
            phases.time("warm-up", || quiz.warm_up(loaded, fallback, &mut std::io::stderr()))?;
        if let Some(memory) = &loaded.info.memory {
            eprintln!("memory: {memory}");
        }
        eprintln!("{}", phases.line());

        let fitted = source.entry.and_then(|entry| entry.temperatures).unwrap_or(Temperatures::ONE);
        let temperatures = args.temperature.unwrap_or_default().over(fitted);
        let info = Info {
            model: source.name.clone(),
            revision: source.revision.clone(),
            family: family.name(),
            attention_mode: family.attention_name(family.attention),
            noul_floor: args.noul_floor.unwrap_or(family.calibration(family.attention).noul_floor),
            confidence: args.confidence.name(),
            overrides: args.overrides(),
            demo: family.is_demo(),
            synthetic,
            verified_against: verified.against.to_string(),
            sha256: verified.files,
            device: loaded.info,
            temperatures: TemperatureInfo::new(&family, temperatures),
            special_tokens: args.family.special_tokens.name(),
            kernel_check,
            warmup_check,
        };
        if let Some(caveat) = info.caveat() {
            eprintln!("warning: {}: {caveat}.", info.model);
        }
        let (runner, description) = (Mutex::new(loaded.runner), source.entry.map(|entry| entry.description));
        Ok(Self {
            family,
            tokenizer: Remembering::new(tokenizer, limits.per_question_context),
            special_tokens: args.family.special_tokens,
            limits,
            temperatures,
            noul_floor: args.noul_floor,
            confidence: args.confidence,
            runner,
            info,
            description,
        })
    }

    pub fn info(&self) -> &Info {
        &self.info
    }

    /// The catalogue's line about the model, if it is catalogued.
    pub fn description(&self) -> Option<&'static str> {
        self.description
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    pub fn most_options(&self) -> usize {
        self.family.most_options()
    }

    /// Lends the model to a measurement, if it is on a GPU. No request runs meanwhile.
    pub fn on_gpu<T>(&self, measure: impl FnOnce(&mut Forward<hunch_cuda::Cuda>) -> T) -> Option<T> {
        (&mut **self.device() as &mut dyn std::any::Any).downcast_mut().map(measure)
    }

    /// A pass keeps its state to itself, so one that panicked has left nothing behind for the next.
    pub fn device(&self) -> MutexGuard<'_, Box<dyn Stepper>> {
        self.runner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// As [`Family::pack`].
    pub fn pack(&self, knowledge: &str) -> Result<(usize, Job), Refusal> {
        self.family.pack(knowledge, &self.tokenizer, self.limits)
    }

    /// Writes and tokenizes the prompt. It does not wait for a running pass.
    pub fn prepare(&self, request: &Request) -> Result<Prompt, Refusal> {
        if request.knowledge_name.is_some() {
            return Err(Request::unknown_knowledge());
        }
        self.family.prompt(request, &self.tokenizer, self.special_tokens, self.limits)
    }

    /// Runs the prompt that `prepare` made of `request`, and returns the body of the 200.
    pub fn answer(&self, request: &Request, prompt: &Prompt) -> Result<Vec<u8>, Refusal> {
        let logits = prompt.run(&mut **self.device())?;
        self.body(request, prompt, &logits, Usage { input_tokens: prompt.input_tokens, ..Usage::default() })
    }

    /// The same from the logits of its passes.
    pub fn body(&self, request: &Request, prompt: &Prompt, logits: &[f32], usage: Usage) -> Result<Vec<u8>, Refusal> {
        let logits = prompt.option_logits(&request.questions, logits, self.temperatures)?;
        let noul_floor = self.noul_floor.unwrap_or(prompt.calibration.noul_floor);
        let style = Style { model: &self.info.model, is_demo: self.info.demo, confidence: self.confidence, noul_floor };
        Ok(answer::body(style, request, &logits, usage)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    const FITTED: Temperatures = Temperatures { noul: 2.0, choice: 3.0, score: 4.0 };

    #[test]
    fn a_temperature_overrides_every_type_or_those_named() {
        assert_eq!(parse_temperatures("1").unwrap().over(FITTED), Temperatures::ONE);
        let some = parse_temperatures("score=0.5, noul=7").unwrap().over(FITTED);
        assert_eq!(some, Temperatures { noul: 7.0, choice: 3.0, score: 0.5 });
    }

    #[test]
    fn a_bad_temperature_is_named() {
        let cases = [("0", "`0`"), ("-1", "`-1`"), ("nan", "`nan`"), ("inf", "`inf`"), ("", "``"), ("1,2", "`1,2`")];
        let pairs = [("yes=1", "`yes=1`"), ("noul=x", "`x`"), ("noul=1,2", "`2`"), ("noul=1,noul=2", "second time")];
        for (text, named) in cases.into_iter().chain(pairs) {
            assert!(parse_temperatures(text).unwrap_err().contains(named), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn temperatures_are_read_exactly(noul in 1e-6..1e6, choice in 1e-6..1e6, score in 1e-6..1e6) {
            let parsed = parse_temperatures(&format!("choice={choice:e},score={score},noul={noul}")).unwrap();
            prop_assert_eq!(parsed.over(FITTED), Temperatures { noul, choice, score });
        }

        #[test]
        fn whatever_is_accepted_can_divide(text in "((noul|choice|score)?=?(-?[0-9]?[.e]?[0-9]{0,3}|nan|é),?){1,3}") {
            let Temperatures { noul, choice, score } = parse_temperatures(&text).unwrap_or_default().over(FITTED);
            prop_assert!([noul, choice, score].iter().all(|t| (f64::from(f32::MAX) / t).is_finite() && *t > 0.0));
        }
    }
}
