//! Two requests, and the probabilities that the d3 models' makers recorded for them.
//!
//! All are from vllm-project/semantic-router (Apache-2.0), for the BF16 models at the catalogue's revisions, on a CPU
//! and with the model's own temperature alone.

use serde_json::{Value, json};

/// The width and the height of the picture in the request with an image.
pub const PICTURE_SIZE: [usize; 2] = [64, 48];

/// One of the recorded requests.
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

    /// Its body, without any image.
    pub fn request(self) -> Value {
        match self {
            Self::Text => text_request(),
            Self::Image => image_request(),
        }
    }

    /// The probability of each option of each question, for the catalogue's model `name`. A quantized model has its
    /// source's.
    pub fn answers(self, name: &str) -> Option<Vec<Vec<f64>>> {
        match self {
            Self::Text => text_answers(name),
            Self::Image => image_answers(name),
        }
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
        "d3-ultra" | "d3-ultra-nvfp4" => ([0.0013, 0.0112, 0.0023, 0.9852], 0.0039),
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
        "d3-ultra" | "d3-ultra-nvfp4" => ([0.9999977, 0.00000086, 0.0000014], 0.895131, [0.010296, 0.989071, 0.000633]),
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
