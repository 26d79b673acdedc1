//! All the flags of a command that loads a model to answer with, and the options that they come to.

use super::device::DeviceArgs;
use super::family::FamilyArgs;
use super::model::{ModelArgs, Verify};
use super::size;
use hunch_core::answer::{self, Confidence, Scoring};
use hunch_runtime::{Options, Temperatures};

#[derive(clap::Args, Clone, Debug)]
pub struct EngineArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// Start even if a catalogued decision model misses the warm-up's obvious questions
    #[arg(long, env = "HUNCH_SKIP_WARMUP_CHECK", value_parser = clap::builder::BoolishValueParser::new())]
    skip_warmup_check: bool,
    #[command(flatten)]
    pub device: DeviceArgs,
    /// The most memory for encoded knowledge and states; on a GPU, no more than the model leaves of the budget
    /// [default: 2GiB, or twice a state of the whole context if that is more, as far as there is room]
    #[arg(long, env = "HUNCH_PACK_MEMORY", value_name = "SIZE", value_parser = parse_pack_memory)]
    pack_memory: Option<u64>,
    /// Whether the rows of states of 1,024 tokens and more are kept for later requests. No bit of an answer depends on it
    #[arg(long, env = "HUNCH_REUSE", value_name = "WHETHER", default_value = "on", value_parser = ["on", "off"])]
    reuse: String,
    #[command(flatten)]
    family: FamilyArgs,
    /// The most tokens of one prompt, such as the state and one question; a request of several may have twice as many [default: 32768]
    #[arg(long, env = "HUNCH_MAX_CONTEXT", value_name = "TOKENS")]
    max_context: Option<usize>,
    /// Whether to load the model's vision tower, if it has one: on or off
    #[arg(long, env = "HUNCH_IMAGES", value_name = "SWITCH", default_value = "on", action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    images: bool,
    /// The most pixels of an image once it is resized; every 1024 are a token [default: the model's, mostly 1638400]
    #[arg(long, env = "HUNCH_MAX_IMAGE_PIXELS", value_name = "PIXELS")]
    max_image_pixels: Option<usize>,
    /// Divides the logits after the model's own temperature: one number, or some of noul=T,choice=T,score=T
    /// [default: the catalogue's, else 1]
    #[arg(long, env = "HUNCH_TEMPERATURE", value_name = "T", value_parser = parse_temperatures)]
    temperature: Option<Temperatures>,
    /// The least probability for a noul's likelier side: above 0.5, or 0 for none. H2O-Lightning's own server has 0.801 [default: 0]
    #[arg(long, env = "HUNCH_NOUL_FLOOR", value_name = "P", value_parser = parse_noul_floor)]
    noul_floor: Option<f64>,
    /// What `confidence` is: rescaled, by System One's formulas, or top, the largest probability
    #[arg(long, env = "HUNCH_CONFIDENCE", value_name = "KIND", default_value = "rescaled", value_parser = parse_confidence)]
    confidence: Confidence,
}

impl EngineArgs {
    pub fn options(&self) -> Options {
        let mut options = self.device.options();
        self.family.apply(&mut options);
        options.pack_bytes = self.pack_memory;
        options.reuse = self.reuse == "on";
        options.max_context = self.max_context;
        options.images = self.images;
        options.max_image_pixels = self.max_image_pixels;
        options.temperatures = self.temperature.unwrap_or_default();
        options.verify = self.model.verify == Verify::Sha256;
        options.warmup_check = !self.skip_warmup_check;
        options.cache_dir = self.model.cache.root();
        options.advanced.scoring = Scoring { confidence: self.confidence, noul_floor: self.noul_floor.unwrap_or(0.0) };
        options.advanced.context_setting = Some("--max-context");
        options.advanced.overrides = self.overrides();
        options
    }

    /// The flags that were given and that replace a setting of the model's own.
    fn overrides(&self) -> Vec<&'static str> {
        let flags = [
            self.family.family.map(|_| "--family"),
            self.family.attention_mode.map(|_| "--attention-mode"),
            self.noul_floor.map(|_| "--noul-floor"),
            self.max_image_pixels.map(|_| "--max-image-pixels"),
        ];
        flags.into_iter().flatten().collect()
    }
}

fn parse_pack_memory(text: &str) -> Result<u64, String> {
    if text == "0" { Ok(0) } else { size::parse(text) }
}

fn parse_temperatures(text: &str) -> Result<Temperatures, String> {
    let number = |text: &str| match text.trim().parse::<f64>() {
        Ok(temperature) if hunch_core::family::TEMPERATURES.contains(&temperature) => Ok(Some(temperature)),
        _ => Err(format!("`{text}` is not a number from 1e-6 to 1e6")),
    };
    if !text.contains('=') {
        return number(text).map(|all| Temperatures { noul: all, choice: all, score: all });
    }
    let mut overrides = Temperatures::default();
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

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn parsed(text: &str) -> Result<[Option<f64>; 3], String> {
        parse_temperatures(text).map(|Temperatures { noul, choice, score }| [noul, choice, score])
    }

    #[test]
    fn a_temperature_overrides_every_type_or_those_named() {
        assert_eq!(parsed("1"), Ok([Some(1.0); 3]));
        assert_eq!(parsed("score=0.5, noul=7"), Ok([Some(7.0), None, Some(0.5)]));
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
        #![proptest_config(crate::seeded())]

        #[test]
        fn temperatures_are_read_exactly(noul in 1e-6..1e6, choice in 1e-6..1e6, score in 1e-6..1e6) {
            let text = format!("choice={choice:e},score={score},noul={noul}");
            prop_assert_eq!(parsed(&text), Ok([noul, choice, score].map(Some)));
        }

        #[test]
        fn whatever_is_accepted_can_divide(text in "((noul|choice|score)?=?(-?[0-9]?[.e]?[0-9]{0,3}|nan|é),?){1,3}") {
            for temperature in parsed(&text).unwrap_or_default().into_iter().flatten() {
                prop_assert!((f64::from(f32::MAX) / temperature).is_finite() && temperature > 0.0);
            }
        }
    }
}
