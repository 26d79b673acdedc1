//! `Content-Encoding`: which one a request names, and undoing it within the limits on its size and its work.

use hunch_core::refusal::Refusal;
use miniz_oxide::inflate::TINFLStatus;
use miniz_oxide::inflate::core::{DecompressorOxide, decompress, inflate_flags};
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};
use std::borrow::Cow;
use std::io::{self, Read};

/// What RFC 9659 allows zstd over HTTP.
const MAX_WINDOW_BYTES: u64 = 8 << 20;
/// A body may have one block for so many bytes of its limit. Each costs microseconds to set up, however little it
/// holds, and a compressor's hold 16 KiB or more.
const LIMIT_BYTES_A_BLOCK: usize = 2 << 10;

/// A request's `Content-Encoding`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Identity,
    Gzip,
    Zstd,
}

/// Why a body gives no work.
#[derive(Debug)]
pub enum Unusable {
    /// It grows past the limit that it was decoded under, or has too many blocks for that limit.
    TooLarge(String),
    /// No other limit would help.
    Refused(Refusal),
}

impl From<Refusal> for Unusable {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Unusable> for Refusal {
    fn from(unusable: Unusable) -> Self {
        match unusable {
            Unusable::TooLarge(cause) => Refusal::usage(413, &cause),
            Unusable::Refused(refusal) => refusal,
        }
    }
}

impl Encoding {
    /// The encoding that the header's words name, in lower case.
    pub fn named(words: &[String]) -> Result<Encoding, Refusal> {
        let layers = words.iter().map(String::as_str).filter(|word| !matches!(*word, "" | "identity"));
        match layers.collect::<Vec<_>>()[..] {
            [] => Ok(Encoding::Identity),
            ["gzip" | "x-gzip"] => Ok(Encoding::Gzip),
            ["zstd"] => Ok(Encoding::Zstd),
            _ => {
                let sent = words.join(", ");
                let message = format!("`Content-Encoding` must be one of identity, gzip and zstd, not `{sent}`.");
                Err(Refusal::usage(415, &message))
            }
        }
    }

    /// Decompresses a body to at most `max_bytes`.
    pub fn decode(self, body: &[u8], max_bytes: usize) -> Result<Cow<'_, [u8]>, Unusable> {
        let mut plain = Plain { bytes: Vec::new(), max_bytes, blocks: 0 };
        let (name, outcome) = match self {
            Encoding::Identity if body.starts_with(b"\x1f\x8b") || body.starts_with(b"\x28\xb5\x2f\xfd") => {
                return Err(Refusal::usage(400, "The body is compressed, but no `Content-Encoding` says so.").into());
            }
            Encoding::Identity => return Ok(body.into()),
            Encoding::Gzip => ("gzip", plain.read_gzip(body)),
            Encoding::Zstd => ("zstd", plain.read_zstd(body)),
        };
        match outcome {
            Ok(()) => Ok(plain.bytes.into()),
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => Err(Unusable::TooLarge(error.to_string())),
            Err(error) => {
                let message = format!("The body is not the {name} data that `Content-Encoding` names: {error}.");
                Err(Refusal::usage(400, &message).into())
            }
        }
    }
}

/// A body as far as it is decompressed. Both formats are read a block at a time, so that the blocks can be counted.
struct Plain {
    bytes: Vec<u8>,
    max_bytes: usize,
    blocks: usize,
}

impl Plain {
    fn count_block(&mut self) -> io::Result<()> {
        self.blocks += 1;
        let most = self.max_bytes / LIMIT_BYTES_A_BLOCK;
        if self.blocks > most {
            let message = format!("The body has over {most} compressed blocks. Compress it in one piece.");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        Ok(())
    }

    fn check_size(&self, bytes: usize) -> io::Result<()> {
        if bytes > self.max_bytes {
            let message = format!("Decompressed, the body exceeds the limit of {} bytes.", self.max_bytes);
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        Ok(())
    }

    /// A body holds one member or more.
    fn read_gzip(&mut self, mut body: &[u8]) -> io::Result<()> {
        let mut length = 0;
        while !body.is_empty() || self.blocks == 0 {
            // It reads the member's header when it is made.
            if flate2::bufread::GzDecoder::new(&mut body).header().is_none() {
                return Err(io::Error::other("invalid gzip header"));
            }
            let start = length;
            length += self.inflate(&mut body, start)?;
            let mut sum = flate2::Crc::new();
            sum.update(&self.bytes[start..length]);
            let mut trailer = [0; 8];
            body.read_exact(&mut trailer)?;
            if trailer != [sum.sum().to_le_bytes(), sum.amount().to_le_bytes()].as_flattened() {
                return Err(io::Error::other("its checksum is wrong"));
            }
        }
        self.bytes.truncate(length);
        Ok(())
    }

    /// Writes the deflate stream at the front of `body` from `start` on, and returns the bytes that it held.
    fn inflate(&mut self, body: &mut &[u8], start: usize) -> io::Result<usize> {
        let flags =
            inflate_flags::TINFL_FLAG_USING_NON_WRAPPING_OUTPUT_BUF | inflate_flags::TINFL_FLAG_STOP_ON_BLOCK_BOUNDARY;
        let mut state = DecompressorOxide::new();
        let mut length = 0;
        loop {
            let (status, read, written) = decompress(&mut state, body, &mut self.bytes[start..], length, flags);
            *body = &body[read..];
            length += written;
            self.check_size(start + length)?;
            match status {
                TINFLStatus::Done => return self.count_block().map(|()| length),
                TINFLStatus::BlockBoundary => self.count_block()?,
                TINFLStatus::HasMoreOutput => {
                    // One byte past the limit shows that it was passed.
                    self.check_size(self.bytes.len())?;
                    let room = (2 * self.bytes.len() + 4096).min(self.max_bytes + 1);
                    self.bytes.resize(room, 0);
                }
                TINFLStatus::FailedCannotMakeProgress => return Err(io::ErrorKind::UnexpectedEof.into()),
                _ => return Err(io::Error::other("corrupt deflate stream")),
            }
        }
    }

    /// A body may hold several frames, and skippable ones.
    fn read_zstd(&mut self, mut body: &[u8]) -> io::Result<()> {
        let mut decoder = FrameDecoder::new();
        decoder.set_max_window_size(MAX_WINDOW_BYTES);
        while !body.is_empty() {
            match decoder.reset(&mut body) {
                Ok(()) => self.read_frame(&mut decoder, &mut body)?,
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame { length, .. })) => {
                    self.count_block()?;
                    body = body.get(length as usize..).ok_or(io::ErrorKind::UnexpectedEof)?;
                }
                Err(FrameDecoderError::ReadFrameHeaderError(_)) => {
                    return Err(io::Error::other("invalid frame header"));
                }
                Err(FrameDecoderError::WindowSizeTooBig { requested, max }) => {
                    return Err(io::Error::other(format!("its window has {requested} bytes, and HTTP allows {max}")));
                }
                Err(error) => return Err(io::Error::other(error)),
            }
        }
        Ok(())
    }

    /// The blocks of the frame whose header `decoder` has read.
    fn read_frame(&mut self, decoder: &mut FrameDecoder, body: &mut &[u8]) -> io::Result<()> {
        while !decoder.is_finished() {
            self.count_block()?;
            decoder.decode_blocks(&mut *body, BlockDecodingStrategy::UptoBlocks(1)).map_err(io::Error::other)?;
            decoder.collect_to_writer(&mut self.bytes)?;
            self.check_size(self.bytes.len())?;
        }
        if decoder.get_checksum_from_data().is_some_and(|sum| Some(sum) != decoder.get_calculated_checksum()) {
            return Err(io::Error::other("its checksum is wrong"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MAX_BODY_BYTES;
    use proptest::prelude::*;
    use ruzstd::encoding::{CompressionLevel, compress_to_vec};
    use std::io::Write;

    fn compress(encoding: Encoding, plain: &[u8]) -> Vec<u8> {
        if encoding == Encoding::Zstd {
            return compress_to_vec(plain, CompressionLevel::Fastest);
        }
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    }

    impl Encoding {
        fn undo(self, body: Vec<u8>) -> Result<Vec<u8>, Refusal> {
            Ok(self.decode(&body, MAX_BODY_BYTES)?.into_owned())
        }
    }

    fn named(header: &str) -> Result<Encoding, u16> {
        Encoding::named(&header.split(',').map(String::from).collect::<Vec<_>>()).map_err(|refusal| refusal.status)
    }

    #[test]
    fn one_known_layer_is_accepted() {
        assert_eq!(named(""), Ok(Encoding::Identity));
        assert_eq!(named("identity"), Ok(Encoding::Identity));
        assert_eq!(named("x-gzip"), Ok(Encoding::Gzip));
        assert_eq!(named("zstd"), Ok(Encoding::Zstd));
        assert_eq!(named("br"), Err(415));
        assert_eq!(named("gzip,gzip"), Err(415));
    }

    #[test]
    fn the_limit_holds_after_decompression() {
        for encoding in [Encoding::Gzip, Encoding::Zstd] {
            let full = compress(encoding, &vec![b' '; 1 << 20]).repeat(32);
            assert_eq!(encoding.undo(full.clone()).unwrap().len(), MAX_BODY_BYTES);
            assert_eq!(encoding.undo([full, compress(encoding, b" ")].concat()).unwrap_err().status, 413);
        }
    }

    #[test]
    fn blocks_that_hold_nothing_are_refused_after_a_few_thousand() {
        let member = compress(Encoding::Gzip, b"");
        let frame = compress(Encoding::Zstd, b"");
        // Four empty blocks of ten bits each, and one empty raw block.
        let deflate_blocks = b"\x02\x08\x20\x80\x00";
        let zstd_block = b"\0\0\0";
        for (encoding, opening, piece) in [
            (Encoding::Gzip, &[][..], &member[..]),
            (Encoding::Gzip, &member[..10], deflate_blocks),
            (Encoding::Zstd, &[], &frame),
            (Encoding::Zstd, b"\x28\xb5\x2f\xfd\0\0", zstd_block),
            (Encoding::Zstd, &[], b"\x50\x2a\x4d\x18\0\0\0\0"),
        ] {
            let refusal = encoding.undo([opening, &piece.repeat(20_000)].concat()).unwrap_err();
            assert!(refusal.status == 413 && refusal.to_string().contains("16384 compressed blocks"), "{refusal}");
        }
    }

    #[test]
    fn a_body_that_was_flushed_line_by_line_comes_back_whole() {
        let lines: Vec<_> = (0..3000).map(|number| format!("Line {number} of the report.\n")).collect();
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        lines.iter().for_each(|line| encoder.write_all(line.as_bytes()).and_then(|()| encoder.flush()).unwrap());
        let twice = encoder.finish().unwrap().repeat(2);
        assert_eq!(Encoding::Gzip.undo(twice).unwrap(), lines.concat().repeat(2).as_bytes());
    }

    #[test]
    fn a_body_that_is_not_what_its_header_says_is_named() {
        assert!(Encoding::Gzip.undo(b"{\"state\": 1}".into()).unwrap_err().to_string().contains("not the gzip"));
        assert!(Encoding::Zstd.undo(b"{\"state\": 1}".into()).unwrap_err().to_string().contains("not the zstd"));
        let unannounced = Encoding::Identity.undo(compress(Encoding::Gzip, b"{}")).unwrap_err();
        assert!(unannounced.to_string().contains("Content-Encoding"));
    }

    #[test]
    fn zstd_skips_skippable_frames_and_refuses_a_wide_window() {
        let skippable = b"\x50\x2a\x4d\x18\x02\0\0\0ab";
        assert_eq!(Encoding::Zstd.undo([skippable, &compress(Encoding::Zstd, b"{}")[..]].concat()).unwrap(), b"{}");
        // A frame of one raw block, under windows of 8 and 16 MiB.
        let frame = |window: u8| [0x28, 0xb5, 0x2f, 0xfd, 0, window, 0x11, 0, 0, b'{', b'}'].to_vec();
        assert_eq!(Encoding::Zstd.undo(frame(13 << 3)).unwrap(), b"{}");
        assert!(Encoding::Zstd.undo(frame(14 << 3)).unwrap_err().to_string().contains("window"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_body_comes_back_whole_or_not_at_all(
            encoding in prop_oneof![Just(Encoding::Gzip), Just(Encoding::Zstd)],
            plain in "[a-d ]{1,600}",
            at: prop::sample::Index,
            flip in 1..=255u8,
        ) {
            let mut packed = compress(encoding, plain.as_bytes());
            prop_assert_eq!(encoding.undo(packed.clone()).unwrap(), plain.as_bytes());
            let at = at.index(packed.len() - 1) + 1;
            prop_assert_eq!(encoding.undo(packed[..at].to_vec()).unwrap_err().status, 400);
            packed[at] ^= flip;
            match encoding.undo(packed) {
                Ok(decoded) => prop_assert_eq!(decoded, plain.as_bytes()),
                Err(refusal) => prop_assert_eq!(refusal.status, 400),
            }
        }
    }
}
