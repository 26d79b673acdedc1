//! WebP files.

use super::exif::Orientation;
use super::{Size, Unreadable};
use image_webp::WebPDecoder;
use std::io::Cursor;

/// `RIFF`, the length of the rest, and `WEBP`.
const FILE_HEADER_BYTES: usize = 12;
/// A chunk's type and length.
const CHUNK_HEADER_BYTES: usize = 8;

pub fn header(file: &[u8]) -> Result<(Size, Orientation), Unreadable> {
    if file.len() < CHUNK_HEADER_BYTES + chunk_length(file) {
        return Err(Unreadable::Truncated);
    }
    let mut decoder = WebPDecoder::new(Cursor::new(file)).map_err(Unreadable::damaged)?;
    if decoder.is_animated() {
        return Err(Unreadable::Animated);
    }
    let (width, height) = decoder.dimensions();
    let size = Size { width: width as usize, height: height as usize };
    // The decoder compares the two only after it has decoded the frame, however large that is.
    if lossy_frame_size(file).is_some_and(|frame| frame != size) {
        return Err(Unreadable::damaged("its frame and its canvas differ in size"));
    }
    decoder.set_memory_limit(file.len());
    let exif = decoder.exif_metadata().ok().flatten();
    Ok((size, Orientation::of(exif.as_deref())))
}

/// The pixels as RGB or RGBA.
pub fn decode(file: &[u8]) -> Result<Vec<u8>, Unreadable> {
    let mut decoder = WebPDecoder::new(Cursor::new(file)).map_err(Unreadable::damaged)?;
    let mut samples = vec![0; decoder.output_buffer_size().unwrap_or(0)];
    decoder.read_image(&mut samples).map_err(Unreadable::damaged)?;
    Ok(samples)
}

/// The length that a chunk of at least [`CHUNK_HEADER_BYTES`] declares for its data.
fn chunk_length(chunk: &[u8]) -> usize {
    u32::from_le_bytes(chunk.as_chunks().0[1]) as usize
}

/// The size in the header of the file's first lossy frame, if it has one.
fn lossy_frame_size(file: &[u8]) -> Option<Size> {
    let mut rest = file.get(FILE_HEADER_BYTES..)?;
    while !rest.starts_with(b"VP8 ") {
        let length = chunk_length(rest.get(..CHUNK_HEADER_BYTES)?);
        rest = rest.get(CHUNK_HEADER_BYTES + length.next_multiple_of(2)..)?;
    }
    // Six bytes of tag and start code, and then each side in fourteen bits of two bytes.
    let sides = rest.get(CHUNK_HEADER_BYTES + 6..CHUNK_HEADER_BYTES + 10)?.as_chunks().0;
    let side = |index: usize| usize::from(u16::from_le_bytes(sides[index]) & 0x3FFF);
    Some(Size { width: side(0), height: side(1) })
}
