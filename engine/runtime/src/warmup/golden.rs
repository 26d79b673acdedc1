//! Compares a model's probabilities with those that its makers recorded. A wrong mask or prompt mostly leaves the top
//! option where it was, so the obvious questions do not show it.

use super::prepare;
use crate::event::Event;
use crate::picture::png_of;
use crate::session::Session;
use anyhow::{Context, Result};
use hunch_checkpoint::catalogue::golden::{Golden, PICTURE_SIZE, Recording, picture_row};
use hunch_core::answer::Answer;
use hunch_core::family::{Family, SpecialTokens, Tokenizer};
use hunch_core::request::Upload;
use serde::Serialize;

/// What `/v1/info` and receipts say of the comparison.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct GoldenCheck {
    /// The largest difference in any option's probability.
    largest_difference: f64,
    /// The difference above which there is a warning. `None` if these weights or the recorded ones are quantized.
    limit: Option<f64>,
    #[serde(skip)]
    source: &'static str,
}

impl GoldenCheck {
    /// `found` is by question and option.
    pub fn new(found: &[Vec<f64>], recording: &Recording, is_quantized: bool) -> Self {
        let pairs = found.iter().flatten().zip(recording.probabilities.iter().flatten());
        let largest_difference = pairs.map(|(found, recorded)| (found - recorded).abs()).fold(0.0, f64::max);
        Self { largest_difference, limit: recording.limit.filter(|_| !is_quantized), source: recording.source }
    }

    /// The figure as a note, or as a warning if it is over the limit.
    pub fn event(self, golden: Golden) -> Event {
        let line = format!("{}: at most {:.4} from {}", golden.name(), self.largest_difference, self.source);
        match self.limit {
            Some(limit) if self.largest_difference > limit => {
                let advice = "Unless a setting changes how the model is asked, please report this line.";
                Event::warning(format!("{line}, where BF16 should be within {limit}. {advice}"))
            }
            _ => Event::Note(line),
        }
    }
}

/// The probabilities for the recorded requests, by question and option, with the model's own temperature alone.
pub fn ask_golden(
    golden: Golden,
    recording: &Recording,
    family: &Family,
    tokenizer: &dyn Tokenizer,
    session: &mut Session,
) -> Result<Vec<Vec<f64>>> {
    let [width, height] = PICTURE_SIZE;
    let picture = || Upload { name: "picture".into(), bytes: png_of(width, height, |_, y| picture_row(y)) };
    let mut probabilities = Vec::new();
    for request in &recording.requests {
        let uploads = Vec::from_iter((golden == Golden::Image).then(picture));
        let prepared = prepare(family, tokenizer, request, uploads, SpecialTokens::Parse)?;
        let response = session.answer(prepared).context("the pass of the golden request failed")?;
        probabilities.extend(response.answers.iter().map(Answer::probabilities));
    }
    Ok(probabilities)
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
        for entry in ENTRIES.iter().filter(|entry| entry.name.starts_with("d3")) {
            let source = catalogue::find(entry.name.split("-nvfp4").next().unwrap()).unwrap();
            let Recording { requests, probabilities: ours, .. } = Golden::Text.recording(entry.name).unwrap();
            assert_eq!(json!(requests).to_string(), json!([recorded["request"]]).to_string());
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
            let ours = Golden::Image.recording(cells[0]).unwrap().probabilities;
            let recorded: Vec<f64> = cells[2..].iter().map(|cell| cell.parse().unwrap()).collect();
            assert_eq!([&ours[0], &ours[1][1..]].concat(), recorded);
        }
    }

    /// What a tiny model is told, as it is and under a causal mask, if its own answers were the recorded ones.
    fn told(like: &str, is_quantized: bool) -> [Event; 2] {
        let dir = tempfile::tempdir().unwrap();
        synth::write(&synth::Options::tiny(like, dir.path())).unwrap();
        let Checkpoint { model, tokenizer, family, .. } = Checkpoint::open(dir.path()).unwrap();
        let forward = hunch_cpu::load(&model, Precision::Exact, None).unwrap();
        let mut cpu = Session::new(crate::device::Backend::Cpu(forward.into()), None, 0, None);

        let recording = Golden::Text.recording(like).unwrap();
        let causal = Family { attention: AttentionMode::Causal, ..family.clone() };
        let found =
            [family, causal].map(|family| ask_golden(Golden::Text, &recording, &family, &tokenizer, &mut cpu).unwrap());
        let shape = |answers: &[Vec<f64>]| Vec::from_iter(answers.iter().map(Vec::len));
        assert_eq!(shape(&found[0]), shape(&recording.probabilities));
        let own = Recording { probabilities: found[0].clone(), ..recording };
        found.map(|found| GoldenCheck::new(&found, &own, is_quantized).event(Golden::Text))
    }

    #[test]
    fn a_wrong_mask_gets_a_warning_in_bf16_and_a_figure_when_quantized() {
        for (like, limit) in [("d3-lite", 0.03), ("pplx-decider-flash-v1.2", 0.09)] {
            let [right, wrong] = told(like, false);
            assert_eq!(right, Event::Note("golden answers: at most 0.0000 from the makers' BF16 probabilities".into()));
            let Event::Warning { message, .. } = wrong else { panic!("no warning at {wrong:?}") };
            assert!(message.contains(&format!("probabilities, where BF16 should be within {limit}.")), "{message}");
        }
        let [right, wrong] = told("d3-lite", true);
        assert!(matches!(wrong, Event::Note(_)) && wrong != right, "{wrong:?}");
    }

    #[test]
    fn answers_that_were_recorded_from_8_bit_weights_are_only_reported() {
        let recording = Golden::Text.recording("pplx-decider-flash-v1.3").unwrap();
        let line = "golden answers: at most 0.9992 from the probabilities of a port with 8-bit weights";
        assert_eq!(
            GoldenCheck::new(&[vec![1.0, 0.0]], &recording, false).event(Golden::Text),
            Event::Note(line.into())
        );
    }
}
