//! Which shapes to time, as `--shapes` spells them.

use super::REQUESTS;
use crate::bench::scaling::Size;

/// The shapes that are timed unless others are named. Their longest states leave a limit of 32,768 room for a template
/// and a question.
const DEFAULT_SHAPES: [Wanted; 5] = [
    Wanted { size: Size { state_tokens: 128, questions: 21 }, step_tokens: None },
    Wanted { size: Size { state_tokens: 3000, questions: 16 }, step_tokens: None },
    Wanted { size: Size { state_tokens: 32_000, questions: 1 }, step_tokens: None },
    Wanted { size: Size { state_tokens: 32_000, questions: 16 }, step_tokens: None },
    Wanted { size: Size { state_tokens: 28_000, questions: 16 }, step_tokens: Some(200) },
];
/// The tokens beside a state that take a template and the questions, also where all of them are in one prompt.
const SPARE_TOKENS: usize = 4864;
/// The longest step, which only keeps a slip of the finger from filling the client's memory.
const MAX_STEP_TOKENS: usize = 1_000_000;

/// One shape to time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wanted {
    pub size: Size,
    /// For a trace, what each request adds to the state of the one before.
    pub step_tokens: Option<usize>,
}

impl std::str::FromStr for Wanted {
    type Err = String;

    fn from_str(text: &str) -> Result<Wanted, String> {
        let Some((state, rest)) = text.split_once('+') else {
            return Ok(Wanted { size: text.parse()?, step_tokens: None });
        };
        let (step, questions) = rest.split_once('x').unwrap_or((rest, ""));
        let step_tokens = step.parse().ok().filter(|tokens| (1..=MAX_STEP_TOKENS).contains(tokens));
        if step_tokens.is_none() {
            return Err(format!("expected a step of 1 to {MAX_STEP_TOKENS} tokens after +, such as 28000+200x16"));
        }
        Ok(Wanted { size: format!("{state}x{questions}").parse()?, step_tokens })
    }
}

impl Wanted {
    fn longest_state_tokens(&self) -> usize {
        self.size.state_tokens + (REQUESTS.max - 1) * self.step_tokens.unwrap_or(0)
    }
}

/// The shapes to time, which may be none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shapes(pub(super) Vec<Wanted>);

impl std::str::FromStr for Shapes {
    type Err = String;

    /// Reads a list of shapes, or a yes or a no to the default ones.
    fn from_str(text: &str) -> Result<Shapes, String> {
        match &*text.trim().to_lowercase() {
            "y" | "yes" | "t" | "true" | "on" | "1" => Ok(Shapes(DEFAULT_SHAPES.into())),
            "n" | "no" | "f" | "false" | "off" | "0" => Ok(Shapes::default()),
            list => list.split(',').map(str::parse).collect::<Result<_, _>>().map(Shapes),
        }
    }
}

impl Shapes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The context to start a server with. Smaller shapes get that of the default ones, so that their peaks compare.
    pub fn context_tokens(&self) -> Option<usize> {
        let longest = self.0.iter().chain(&DEFAULT_SHAPES).map(Wanted::longest_state_tokens).max();
        longest.filter(|_| !self.is_empty()).map(|tokens| tokens + SPARE_TOKENS)
    }
}

/// A state's tokens as `--shapes` spells them, with its step if it is a trace.
pub fn spell_state(state_tokens: usize, step_tokens: Option<usize>) -> String {
    step_tokens.map_or(state_tokens.to_string(), |step| format!("{state_tokens}+{step}"))
}

#[test]
fn a_trace_is_spelt_with_its_step_and_has_room_to_grow() {
    let shapes: Shapes = "64x2, 40000+100x3".parse().unwrap();
    assert_eq!(Vec::from_iter(shapes.0.iter().map(|wanted| wanted.step_tokens)), [None, Some(100)]);
    assert_eq!(shapes.context_tokens(), Some(41_500 + SPARE_TOKENS));
    for wrong in ["1+0x1", "1+x1", "+2x1", "1+2", "1+2+3x1", "1x2+3"] {
        assert!(wrong.parse::<Shapes>().unwrap_err().starts_with("expected"), "{wrong}");
    }
}
