//! Compares a model's probabilities with those that its makers recorded. A wrong mask or prompt mostly leaves the top
//! option where it was, so the obvious questions do not show it.

use super::prepare;
use crate::event::Event;
use crate::picture::png_of;
use crate::session::Session;
use anyhow::{Context, Result};
use hunch_checkpoint::catalogue::golden::{Golden, PICTURE_SIZE, picture_row};
use hunch_core::answer::Answer;
use hunch_core::family::{Family, Tokenizer};
use hunch_core::request::Upload;
use serde::Serialize;

/// The makers' own two BF16 paths differ by up to 0.1 in a logit, which is at most 0.025 in a probability.
const BF16_LIMIT: f64 = 0.03;

/// What `/v1/info` and receipts say of the comparison.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct GoldenCheck {
    /// The largest difference in any option's probability.
    largest_difference: f64,
    /// The difference above which there is a warning. `None` for quantized weights, which nobody has recorded.
    limit: Option<f64>,
}

impl GoldenCheck {
    /// `found` and `recorded` are by question and option.
    pub fn new(found: &[Vec<f64>], recorded: &[Vec<f64>], is_quantized: bool) -> Self {
        let pairs = found.iter().flatten().zip(recorded.iter().flatten());
        let largest_difference = pairs.map(|(found, recorded)| (found - recorded).abs()).fold(0.0, f64::max);
        Self { largest_difference, limit: (!is_quantized).then_some(BF16_LIMIT) }
    }

    /// The figure as a note, or as a warning if it is over the limit.
    pub fn event(self, golden: Golden) -> Event {
        let line =
            format!("{}: at most {:.4} from the makers' BF16 probabilities", golden.name(), self.largest_difference);
        match self.limit {
            Some(limit) if self.largest_difference > limit => {
                let advice = "Unless a setting changes how the model is asked, please report this line.";
                Event::warning(format!("{line}, where BF16 should be within {limit}. {advice}"))
            }
            _ => Event::Note(line),
        }
    }
}

/// The probabilities for the makers' request, by question and option, with the model's own temperature alone.
pub fn ask_golden(
    golden: Golden,
    family: &Family,
    tokenizer: &dyn Tokenizer,
    session: &mut Session,
) -> Result<Vec<Vec<f64>>> {
    let [width, height] = PICTURE_SIZE;
    let picture = || Upload { name: "picture".into(), bytes: png_of(width, height, |_, y| picture_row(y)) };
    let uploads = Vec::from_iter((golden == Golden::Image).then(picture));
    let prepared = prepare(family, tokenizer, &golden.request(), uploads)?;
    let response = session.answer(prepared).context("the pass of the golden request failed")?;
    Ok(response.answers.iter().map(Answer::probabilities).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reference::reference_data;
    use hunch_checkpoint::Checkpoint;
    use hunch_checkpoint::catalogue::{self, ENTRIES};
    use hunch_convert::synth;
    use hunch_core::family::AttentionMode;
    use hunch_core::formats::Precision;
    use serde_json::{Value, json};

    #[test]
    fn the_request_and_the_answers_are_the_recorded_ones_at_the_pinned_revisions() {
        let Some(path) = reference_data("d3/golden-answers.json") else { return };
        let recorded: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        assert_eq!(Golden::Text.request().to_string(), recorded["request"].to_string());
        for entry in ENTRIES.iter().filter(|entry| entry.name.starts_with("d3")) {
            let source = catalogue::find(entry.name.trim_end_matches("-nvfp4")).unwrap();
            let ours = Golden::Text.answers(entry.name).unwrap();
            let revision = &source.revision[..8];
            let ours = json!({"revision": revision, "domain": ours[0], "reasoning": ours[1][1], "difficulty": ours[2]});
            assert_eq!(ours, recorded["answers"][source.name]);
        }
    }

    #[test]
    fn the_answers_about_the_image_are_the_recorded_ones_at_the_pinned_revisions() {
        let Some(path) = reference_data("images/d3-answers.csv") else { return };
        for line in std::fs::read_to_string(path).unwrap().lines().skip(1) {
            let cells: Vec<_> = line.split(',').collect();
            assert!(catalogue::find(cells[0]).unwrap().revision.starts_with(cells[1]), "{line}");
            let ours = Golden::Image.answers(cells[0]).unwrap();
            let recorded: Vec<f64> = cells[2..].iter().map(|cell| cell.parse().unwrap()).collect();
            assert_eq!([&ours[0], &ours[1][1..]].concat(), recorded);
        }
    }

    #[test]
    fn a_wrong_mask_gets_a_warning_in_bf16_and_a_figure_when_quantized() {
        let dir = tempfile::tempdir().unwrap();
        synth::write(&synth::Options::tiny("d3-lite", dir.path())).unwrap();
        let Checkpoint { model, tokenizer, mut family, .. } = Checkpoint::open(dir.path()).unwrap();
        let forward = hunch_cpu::load(&model, Precision::Exact, None).unwrap();
        let mut cpu = Session::new(crate::device::Backend::Cpu(forward.into()), None, 0, None);

        let own = ask_golden(Golden::Text, &family, &tokenizer, &mut cpu).unwrap();
        let shape = |answers: &[Vec<f64>]| Vec::from_iter(answers.iter().map(Vec::len));
        assert_eq!(shape(&own), shape(&Golden::Text.answers("d3-lite").unwrap()));
        let mut told = |family: &Family, is_quantized| {
            GoldenCheck::new(&ask_golden(Golden::Text, family, &tokenizer, &mut cpu).unwrap(), &own, is_quantized)
                .event(Golden::Text)
        };
        let agreement = "golden answers: at most 0.0000 from the makers' BF16 probabilities";
        assert_eq!(told(&family, false), Event::Note(agreement.into()));

        family.set_attention(AttentionMode::Causal).unwrap();
        let Event::Note(figure) = told(&family, true) else { panic!("quantized weights have no limit") };
        let Event::Warning { message, .. } = told(&family, false) else { panic!("no warning at {figure}") };
        assert!(message.starts_with(&format!("{figure}, where BF16")), "{message}");
    }
}
