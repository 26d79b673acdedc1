//! PNG files.

use super::exif::Orientation;
use super::{Size, Unreadable};
use png::{Decoder, DecodingError, Transformations};
use std::io::{Cursor, ErrorKind};

const SIGNATURE_BYTES: usize = 8;
/// What a chunk has beside its data: a length, a type and a checksum.
const CHUNK_FRAME_BYTES: usize = 12;

pub fn header(file: &[u8]) -> Result<(Size, Orientation), Unreadable> {
    let mut decoder = decoder(file);
    let (width, height) = decoder.read_header_info().map_err(unreadable)?.size();
    let frames = chunk(file, b"acTL").and_then(<[u8]>::first_chunk).map(|count| u32::from_be_bytes(*count));
    if frames.is_some_and(|frames| frames > 1) {
        return Err(Unreadable::Animated);
    }
    Ok((Size { width: width as usize, height: height as usize }, Orientation::of(chunk(file, b"eXIf"))))
}

/// The samples, of eight bits each.
pub fn decode(file: &[u8]) -> Result<Vec<u8>, Unreadable> {
    let mut reader = decoder(file).read_info().map_err(unreadable)?;
    let mut samples = vec![0; reader.output_buffer_size().unwrap_or(0)];
    let frame = reader.next_frame(&mut samples).map_err(unreadable)?;
    samples.truncate(frame.buffer_size());
    Ok(samples)
}

/// The file of a picture whose pixel `(x, y)` has that colour.
pub fn png_of(width: usize, height: usize, colour: impl Fn(usize, usize) -> [u8; 3]) -> Vec<u8> {
    let rgb: Vec<u8> = (0..width * height).flat_map(|pixel| colour(pixel % width, pixel / width)).collect();
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, width as u32, height as u32);
    encoder.set_color(png::ColorType::Rgb);
    let written = encoder.write_header().and_then(|mut writer| writer.write_image_data(&rgb));
    written.expect("the pixels are as many as the header says, and memory takes any write");
    file
}

fn decoder(file: &[u8]) -> Decoder<Cursor<&[u8]>> {
    let mut decoder = Decoder::new(Cursor::new(file));
    decoder.set_transformations(Transformations::EXPAND | Transformations::STRIP_16);
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    decoder
}

/// The data of the first chunk of a type. The decoder would reach one that follows the pixels only by decoding them.
fn chunk<'a>(file: &'a [u8], wanted: &[u8; 4]) -> Option<&'a [u8]> {
    let mut rest = file.get(SIGNATURE_BYTES..)?;
    loop {
        let length = u32::from_be_bytes(*rest.first_chunk()?) as usize;
        let chunk = rest.split_off(..length + CHUNK_FRAME_BYTES)?;
        if chunk[4..8] == *wanted {
            return Some(&chunk[8..8 + length]);
        }
    }
}

fn unreadable(error: DecodingError) -> Unreadable {
    match error {
        DecodingError::IoError(error) if error.kind() == ErrorKind::UnexpectedEof => Unreadable::Truncated,
        other => Unreadable::damaged(other),
    }
}
