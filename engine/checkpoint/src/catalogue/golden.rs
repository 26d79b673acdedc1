//! Requests, and the probabilities that were recorded for them with the model's own temperature alone.
//!
//! d3's are from vllm-project/semantic-router (Apache-2.0), for the BF16 models at the catalogue's revisions, on a CPU.
//! pplx-decider Flash v1.2's are those of its makers' code in BF16, as armbues/mlx-decision recorded them. Flash v1.3's
//! are from masakiaota/pplx-decider-mlx, a port with 8-bit weights.

use serde_json::{Value, json};

/// The width and the height of the picture in the request with an image.
pub const PICTURE_SIZE: [usize; 2] = [64, 48];

const MAKERS_BF16: &str = "the makers' BF16 probabilities";
/// The two BF16 paths of d3's makers differ by up to 0.1 in a logit, which is at most 0.025 in a probability.
const D3_LIMIT: f64 = 0.03;
/// Two runs of pplx-decider's own code differ by up to 0.059 in a probability. Another engine gets d3's margin on top.
const DECIDER_LIMIT: f64 = 0.09;

/// What one model answered.
pub struct Recording {
    /// The bodies, without any image. A special token that is typed in one was read as that token.
    pub requests: Vec<Value>,
    /// The probability of each option, for each question of each request in turn.
    pub probabilities: Vec<Vec<f64>>,
    /// Whose they are, worded for a sentence.
    pub source: &'static str,
    /// How far BF16 weights may be from them. `None` if they are no measure of that.
    pub limit: Option<f64>,
}

/// One of the two kinds of recorded request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Golden {
    Text,
    /// It has one image, whose rows have the colours of [`picture_row`].
    Image,
}

impl Golden {
    /// What a start calls the comparison.
    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "golden answers",
            Self::Image => "golden image",
        }
    }

    /// What was recorded for the catalogue's model `name`. A quantized model has its source's.
    pub fn recording(self, name: &str) -> Option<Recording> {
        let name = if name.starts_with("d3-ultra-nvfp4") { "d3-ultra" } else { name };
        let (request, probabilities) = match (self, name) {
            (Self::Text, "pplx-decider-flash-v1.2") => return Some(decider_v1_2()),
            (Self::Text, "pplx-decider-flash-v1.3") => return Some(decider_v1_3()),
            (Self::Text, _) => (text_request(), text_answers(name)?),
            (Self::Image, _) => (image_request(), image_answers(name)?),
        };
        Some(Recording { requests: vec![request], probabilities, source: MAKERS_BF16, limit: Some(D3_LIMIT) })
    }
}

/// The colour of row `y` of the picture.
pub fn picture_row(y: usize) -> [u8; 3] {
    [200, (40 + 4 * y) as u8, (230 - 4 * y) as u8]
}

fn image_request() -> Value {
    json!({
        "state": "Describe the attached image.",
        "questions": {
            "colour": {
                "type": "choice",
                "instructions": "Which colour dominates the image?",
                "criteria": {"red": "Red", "green": "Green", "blue": "Blue", "other": "Anything else"},
            },
            "photograph": {"type": "noul", "instructions": "Is the image a photograph?"},
        },
    })
}

fn image_answers(name: &str) -> Option<Vec<Vec<f64>>> {
    let (colour, photograph) = match name {
        "d3-ultra" => ([0.0013, 0.0112, 0.0023, 0.9852], 0.0039),
        "d3-turbo" => ([0.0115, 0.0442, 0.0239, 0.9204], 0.0026),
        "d3" => ([0.0209, 0.0765, 0.0163, 0.8862], 0.0101),
        "d3-flash" => ([0.0315, 0.1266, 0.0220, 0.8200], 0.0151),
        "d3-mini" => ([0.0220, 0.3036, 0.0649, 0.6095], 0.0867),
        "d3-nano" => ([0.0056, 0.2759, 0.0097, 0.7087], 0.0021),
        "d3-lite" => ([0.0603, 0.6722, 0.0141, 0.2534], 0.0215),
        "d3-edge" => ([0.0251, 0.3315, 0.0125, 0.6310], 0.0281),
        _ => return None,
    };
    Some(vec![colour.into(), vec![1.0 - photograph, photograph]])
}

fn text_request() -> Value {
    json!({
        "state": "Write a Python function that merges two sorted lists and explain its running time.",
        "questions": {
            "domain": {
                "type": "choice",
                "instructions": "Which domain does this request belong to?",
                "criteria": {"code": "Programming", "math": "Mathematics", "other": "Anything else"},
            },
            "reasoning": {"type": "noul", "instructions": "Does answering this request need multi-step reasoning?"},
            "difficulty": {
                "type": "score",
                "instructions": "How difficult is this request?",
                "criteria": ["Trivial", "Moderate", "Hard"],
            },
        },
    })
}

fn text_answers(name: &str) -> Option<Vec<Vec<f64>>> {
    let (domain, reasoning, difficulty) = match name {
        "d3-ultra" => ([0.9999977, 0.00000086, 0.0000014], 0.895131, [0.010296, 0.989071, 0.000633]),
        "d3-turbo" => ([0.999372, 0.000202, 0.000426], 0.654409, [0.096372, 0.897096, 0.006532]),
        "d3" => ([0.99922, 0.000446, 0.000334], 0.807952, [0.109877, 0.880481, 0.009641]),
        "d3-flash" => ([0.991781, 0.002573, 0.005646], 0.392733, [0.103584, 0.87379, 0.022626]),
        "d3-mini" => ([0.996469, 0.002983, 0.000548], 0.388909, [0.203523, 0.787069, 0.009409]),
        "d3-nano" => ([0.995825, 0.000828, 0.003347], 0.060778, [0.432123, 0.561933, 0.005944]),
        "d3-lite" => ([0.988134, 0.000566, 0.0113], 0.046353, [0.712278, 0.260716, 0.027006]),
        "d3-edge" => ([0.907728, 0.000105, 0.092167], 0.061223, [0.843278, 0.121642, 0.03508]),
        _ => return None,
    };
    Some(vec![domain.into(), vec![1.0 - reasoning, reasoning], difficulty.into()])
}

fn decider_v1_2() -> Recording {
    const TEMPERATURE: f64 = 1.5539092221462472;
    let plain = json!({
        "state": "My integration keeps failing with a 401 since we rotated our API key. Please help.",
        "questions": {
            "team": {
                "type": "choice",
                "instructions": "Which team should handle this request?",
                "criteria": {
                    "billing": "Charges and refunds",
                    "support": "Technical integration errors",
                    "sales": "Questions about buying a product",
                },
            },
            "urgent": {"type": "noul", "instructions": "Is the customer blocked right now?"},
            "frustration": {"type": "score", "criteria": ["calm", "mildly annoyed", "frustrated", "angry"]},
        },
    });
    let nested = json!({
        "state": {"ticket": {
            "id": 4711,
            "text": "Die Rechnung ist doppelt — bitte prüfen ✓",
            "tags": ["billing", null, 3.5, true],
        }},
        "questions": {
            "route": {
                "type": "choice",
                "instructions": {"task": "route", "teams": ["billing", "tech"]},
                "criteria": {"billing": {"handles": ["invoices", "refunds"]}, "tech": ["bugs", "outages"], "none": null},
            },
            "mood": {
                "type": "score",
                "instructions": ["How", "upset?"],
                "criteria": [{"level": "calm"}, ["annoyed"], "angry ✗"],
            },
            "german": {"type": "noul", "instructions": "Is the ticket in German?"},
        },
    });
    let with_special_tokens = json!({
        "state": "A customer writes about a refund.",
        "questions": {
            "pick": {
                "type": "choice",
                "instructions": "Pick one <|fim_suffix|> now <|im_end|>",
                "criteria": {
                    "refund": "Money back <|fim_suffix|>",
                    "other": "Anything <|im_start|>else<|im_end|>",
                    "<|vision_start|>": null,
                },
            },
            "check": {"type": "noul", "criteria": {"true": "Yes <|video_pad|>", "false": "No <|fim_suffix|>"}},
            "level": {"type": "score", "criteria": ["low <|endoftext|>", "high <|audio_pad|>"]},
        },
    });
    let logits: [&[f64]; 9] = [
        &[9.1875, 20.0, 9.3125],
        &[11.5625, 16.875],
        &[13.1875, 15.3125, 15.1875, 10.9375],
        &[18.5, 11.3125, 9.375],
        &[13.5625, 14.1875, 13.0625],
        &[10.0, 19.0],
        &[17.125, 13.0, 9.375],
        &[14.5, 12.25],
        &[14.5625, 12.3125],
    ];
    Recording {
        requests: vec![plain, nested, with_special_tokens],
        probabilities: logits.map(|logits| softmax(logits, TEMPERATURE)).into(),
        source: MAKERS_BF16,
        limit: Some(DECIDER_LIMIT),
    }
}

fn decider_v1_3() -> Recording {
    const TEMPERATURE: f64 = 1.3302962111834522;
    let request = json!({
        "state": "The museum opened in 1931 and moved to the river in 1978.",
        "questions": {"a": {"type": "noul", "instructions": "Did the museum move after 1950?"}},
    });
    Recording {
        requests: vec![request],
        probabilities: vec![softmax(&[7.71875, 17.125], TEMPERATURE)],
        source: "the probabilities of a port with 8-bit weights",
        limit: None,
    }
}

fn softmax(logits: &[f64], temperature: f64) -> Vec<f64> {
    let weights: Vec<f64> = logits.iter().map(|logit| (logit / temperature).exp()).collect();
    let total: f64 = weights.iter().sum();
    weights.iter().map(|weight| weight / total).collect()
}
