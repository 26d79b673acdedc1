//! From an image file to the picture that the tower reads: decoded, upright, over white and resized.

mod exif;
mod jpeg;
mod png;
mod resize;
mod size;
#[cfg(test)]
mod tests;
mod webp;

pub use png::png_of;
pub use size::Size;

use exif::Orientation;
use hunch_core::image::FileFormat;
use hunch_core::tower::Picture;
use std::panic::catch_unwind;

/// The most pixels that a file may hold. A phone's photos fit.
const MOST_PIXELS: usize = 52_000_000;
/// The most times that one side may be as long as the other.
const MOST_ASPECT: usize = 200;

/// Why a file is not read. The words never quote the file.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("This is not a PNG, JPEG or WebP file. Convert it to one of those.")]
    Format,
    #[error("The image is animated. Send one of its frames.")]
    Animated,
    #[error("The image is {} x {} pixels; the limit is {MOST_PIXELS} in all. Make it smaller.", .0.width, .0.height)]
    TooManyPixels(Size),
    #[error("The image is {} x {} pixels; one side may be at most {MOST_ASPECT} times the other.", .0.width, .0.height)]
    TooNarrow(Size),
    #[error("The image's file is cut short. Send all of it.")]
    Truncated,
    #[error("The image's file is damaged: {0}.")]
    Damaged(String),
}

impl Unreadable {
    /// The `type` of its fault in a 422.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Format | Self::Animated => "image_format",
            Self::TooManyPixels(_) | Self::TooNarrow(_) => "image_pixels",
            Self::Truncated | Self::Damaged(_) => "image_damaged",
        }
    }

    fn damaged(cause: impl std::fmt::Display) -> Self {
        Self::Damaged(cause.to_string().trim_end_matches(['.', '\n']).into())
    }
}

/// What a file's headers say.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    format: FileFormat,
    /// The size as it is stored, before the picture is turned upright.
    stored: Size,
    orientation: Orientation,
}

impl Header {
    /// Checks all that can be checked without decoding a pixel.
    pub fn read(file: &[u8]) -> Result<Self, Unreadable> {
        let format = FileFormat::of(file).ok_or(Unreadable::Format)?;
        let (stored, orientation) = guarded(|| match format {
            FileFormat::Png => png::header(file),
            FileFormat::Jpeg => jpeg::header(file),
            FileFormat::WebP => webp::header(file),
        })?;
        let header = Self { format, stored, orientation };
        let size = header.size();
        if size.pixels() == 0 {
            return Err(Unreadable::damaged("it has no pixels"));
        }
        if size.pixels() > MOST_PIXELS {
            return Err(Unreadable::TooManyPixels(size));
        }
        if size.is_too_narrow() {
            return Err(Unreadable::TooNarrow(size));
        }
        Ok(header)
    }

    /// The size of the upright picture.
    pub fn size(&self) -> Size {
        self.orientation.upright(self.stored)
    }

    /// Decodes the file that these headers are of, and stretches it to `target`, whose sides are multiples of 32.
    pub fn picture(&self, file: &[u8], target: Size) -> Result<Picture, Unreadable> {
        let rgb = resize::resize(&self.decode(file)?, self.orientation.view(self.stored), target);
        Ok(Picture { width: target.width, height: target.height, rgb })
    }

    /// The stored pixels as RGB, over white.
    fn decode(&self, file: &[u8]) -> Result<Vec<u8>, Unreadable> {
        let samples = guarded(|| match self.format {
            FileFormat::Png => png::decode(file),
            FileFormat::Jpeg => jpeg::decode(file),
            FileFormat::WebP => webp::decode(file),
        })?;
        to_rgb(samples, self.stored.pixels())
    }
}

/// A decoder that panics has met a file that it cannot read.
fn guarded<T>(read: impl FnOnce() -> Result<T, Unreadable> + std::panic::UnwindSafe) -> Result<T, Unreadable> {
    catch_unwind(read).unwrap_or_else(|_| Err(Unreadable::damaged("its decoder failed")))
}

/// Turns pixels of grey, grey and alpha, RGB or RGBA into RGB, in their own memory.
fn to_rgb(mut samples: Vec<u8>, pixels: usize) -> Result<Vec<u8>, Unreadable> {
    let channels = samples.len() / pixels;
    if !(1..=4).contains(&channels) || samples.len() != channels * pixels {
        return Err(Unreadable::damaged("its pixels are not as many as its header says"));
    }
    if channels == 4 {
        for pixel in 0..pixels {
            let [red, green, blue, alpha] = samples.as_chunks().0[pixel];
            samples.as_chunks_mut().0[pixel] = [red, green, blue].map(|value| over_white(value, alpha));
        }
        samples.truncate(3 * pixels);
    } else if channels < 3 {
        samples.resize(3 * pixels, 0);
        // From the end, so that no sample is overwritten before it is read.
        for pixel in (0..pixels).rev() {
            let alpha = if channels == 2 { samples[2 * pixel + 1] } else { u8::MAX };
            samples.as_chunks_mut().0[pixel] = [over_white(samples[channels * pixel], alpha); 3];
        }
    }
    Ok(samples)
}

fn over_white(value: u8, alpha: u8) -> u8 {
    let alpha = u32::from(alpha);
    ((u32::from(value) * alpha + 255 * (255 - alpha) + 127) / 255) as u8
}
