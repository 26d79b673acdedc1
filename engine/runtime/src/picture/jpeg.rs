//! JPEG files. Of one that holds several pictures, the first is read.

use super::exif::Orientation;
use super::{Size, Unreadable};
use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::{bytestream::ZCursor, colorspace::ColorSpace, options::DecoderOptions};

/// The format's own limit.
const LONGEST_SIDE: usize = u16::MAX as usize;

pub fn header(file: &[u8]) -> Result<(Size, Orientation), Unreadable> {
    let decoder = past_headers(file)?;
    let (width, height) = decoder.dimensions().unwrap_or_default();
    Ok((Size { width, height }, Orientation::of(decoder.exif().map(Vec::as_slice))))
}

/// The pixels as RGB.
pub fn decode(file: &[u8]) -> Result<Vec<u8>, Unreadable> {
    let mut decoder = past_headers(file)?;
    // The headers were read leniently, since cameras leave stray bytes between them. A lenient decoder would also
    // paint the missing or damaged part of a picture grey, and say nothing.
    decoder.set_options(decoder.options().set_strict_mode(true));
    decoder.decode().map_err(unreadable)
}

fn past_headers(file: &[u8]) -> Result<JpegDecoder<ZCursor<&[u8]>>, Unreadable> {
    let options = DecoderOptions::default()
        .set_strict_mode(false)
        .set_max_width(LONGEST_SIDE)
        .set_max_height(LONGEST_SIDE)
        .jpeg_set_out_colorspace(ColorSpace::RGB);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(file), options);
    decoder.decode_headers().map_err(unreadable)?;
    Ok(decoder)
}

fn unreadable(error: DecodeErrors) -> Unreadable {
    if error.is_recoverable_eof() { Unreadable::Truncated } else { Unreadable::damaged(error) }
}
