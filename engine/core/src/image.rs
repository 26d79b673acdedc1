//! Images as the language model meets them: which a model takes, their rows, and their three-part positions.

use crate::boxes::BoxReadout;
use crate::tensor::Tensor;
use alloc::{string::String, sync::Arc};
use core::ops::Range;

/// The added token under each of an image's rows.
pub const IMAGE_PAD: &str = "<|image_pad|>";
/// The added tokens before an image, under its rows and after it.
pub const IMAGE_TOKENS: [&str; 3] = ["<|vision_start|>", IMAGE_PAD, "<|vision_end|>"];
/// A picture of fewer pixels is enlarged to about so many.
pub const LEAST_PIXELS: usize = 65_536;
/// A picture of more pixels is reduced to at most so many, unless a model or its user says otherwise.
pub const DEFAULT_MOST_PIXELS: usize = 1_638_400;
/// The largest limit on pixels that may be set, which is that of Qwen3.5's own processor.
pub const LARGEST_MOST_PIXELS: usize = 16_777_216;
/// The most images in a request to any model.
pub const MOST_IMAGES: usize = 128;

/// A kind of image file that is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileFormat {
    Png,
    Jpeg,
    WebP,
}

impl FileFormat {
    /// The format that a file's first bytes show.
    pub fn of(file: &[u8]) -> Option<Self> {
        match file {
            [0x89, b'P', b'N', b'G', ..] => Some(Self::Png),
            [0xFF, 0xD8, 0xFF, ..] => Some(Self::Jpeg),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some(Self::WebP),
            _ => None,
        }
    }
}

/// How a model takes images or, in a sentence for its clients, why it takes none.
pub type ImageSupport = Result<ImageRules, String>;

/// Which images a model takes, and where.
#[derive(Clone, Debug, PartialEq)]
pub struct ImageRules {
    /// The most images in a request, each use of one counted.
    pub most_images: usize,
    /// The most pixels of a picture once it is resized.
    pub most_pixels: usize,
    /// Whether an image may stand in a question's instructions.
    pub in_instructions: bool,
    /// Whether an image may stand in the description of an option.
    pub in_criteria: bool,
    /// Whether a string of the state that is an image's base64, with no `data:` before it, is that image.
    pub reads_bare_base64: bool,
    /// Whether an asset is one image however often the state refers to it.
    pub shows_an_asset_once: bool,
    /// How a `box` question is read, if the model answers those.
    pub boxes: Option<BoxReadout>,
}

/// Images go before the state, and nowhere else.
impl Default for ImageRules {
    fn default() -> Self {
        Self {
            most_images: MOST_IMAGES,
            most_pixels: DEFAULT_MOST_PIXELS,
            in_instructions: false,
            in_criteria: false,
            reads_bare_base64: false,
            shows_an_asset_once: false,
            boxes: None,
        }
    }
}

/// Where a row stands: its time, its row in an image, and its column. A token's three are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position(pub [usize; 3]);

impl Position {
    /// The part by which a head's rotary pair turns. The pairs take the three in turn.
    pub fn of_pair(self, pair: usize) -> usize {
        self.0[pair % 3]
    }
}

/// A hash of all that decides an image's rows, and of who may share them: its file, the size at which it is read, and
/// its client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ImageKey(pub [u8; 32]);

/// An image as the language model reads it: a row of the residual for each merged patch.
#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    pub key: ImageKey,
    /// The merged patches from top to bottom.
    pub height: usize,
    /// The merged patches from left to right.
    pub width: usize,
    /// The rows in reading order, `[height * width, hidden]` in BF16 or F32, once the tower has given them. The
    /// forward refuses a pass in which an image has none.
    pub values: Option<Tensor>,
}

impl Image {
    /// The rows that it takes in a pass.
    pub fn rows(&self) -> usize {
        self.height * self.width
    }

    /// The positions that it takes, which are fewer than its rows.
    pub fn positions(&self) -> usize {
        self.height.max(self.width)
    }

    /// The position of one of its rows, if it starts at position `first`.
    pub fn position(&self, first: usize, row: usize) -> Position {
        Position([first, first + row / self.width, first + row % self.width])
    }
}

/// An image that stands in for a run of a segment's tokens.
#[derive(Clone, Debug, PartialEq)]
pub struct PlacedImage {
    /// The rows of the segment before it.
    pub offset: usize,
    pub image: Arc<Image>,
}

impl PlacedImage {
    /// Its rows, counted from the segment's start.
    pub fn offsets(&self) -> Range<usize> {
        self.offset..self.offset + self.image.rows()
    }
}
