//! `Content-Encoding`: which one a request names, and undoing it within the body's limit.

use hunch_core::refusal::Refusal;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{FrameDecoder, StreamingDecoder};
use std::borrow::Cow;
use std::io::{self, Read};

/// What RFC 9659 allows zstd over HTTP.
const MAX_WINDOW_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Identity,
    Gzip,
    Zstd,
}

impl Encoding {
    /// From the header's words, in lower case.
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

    /// A body that grows past `max_bytes` gets a 413.
    pub fn decode(self, body: &[u8], max_bytes: usize) -> Result<Cow<'_, [u8]>, Refusal> {
        let mut plain = Vec::new();
        let (name, outcome) = match self {
            Encoding::Identity if body.starts_with(b"\x1f\x8b") || body.starts_with(b"\x28\xb5\x2f\xfd") => {
                return Err(Refusal::usage(400, "The body is compressed, but no `Content-Encoding` says so."));
            }
            Encoding::Identity => return Ok(body.into()),
            Encoding::Gzip => {
                ("gzip", read_past_limit(flate2::bufread::MultiGzDecoder::new(body), &mut plain, max_bytes))
            }
            Encoding::Zstd => ("zstd", read_zstd(body, &mut plain, max_bytes)),
        };
        if plain.len() > max_bytes {
            let message = format!("Decompressed, the body exceeds the limit of {max_bytes} bytes.");
            return Err(Refusal::usage(413, &message));
        }
        outcome.map(|()| plain.into()).map_err(|error| {
            Refusal::usage(400, &format!("The body is not the {name} data that `Content-Encoding` names: {error}."))
        })
    }
}

/// Stops one byte past the limit, which shows that it was passed.
fn read_past_limit(reader: impl Read, plain: &mut Vec<u8>, max_bytes: usize) -> io::Result<()> {
    reader.take((max_bytes + 1 - plain.len()) as u64).read_to_end(plain).map(drop)
}

/// A body may hold several frames, and skippable ones.
fn read_zstd(mut body: &[u8], plain: &mut Vec<u8>, max_bytes: usize) -> io::Result<()> {
    let mut decoder = FrameDecoder::new();
    decoder.set_max_window_size(MAX_WINDOW_BYTES);
    while !body.is_empty() {
        match StreamingDecoder::new_with_decoder(&mut body, &mut decoder) {
            Ok(frame) => read_past_limit(frame, plain, max_bytes)?,
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame { length, .. })) => {
                body = body.get(length as usize..).ok_or(io::ErrorKind::UnexpectedEof)?;
                continue;
            }
            Err(FrameDecoderError::ReadFrameHeaderError(_)) => return Err(io::Error::other("invalid frame header")),
            Err(FrameDecoderError::WindowSizeTooBig { requested, max }) => {
                return Err(io::Error::other(format!("its window has {requested} bytes, and HTTP allows {max}")));
            }
            Err(error) => return Err(io::Error::other(error)),
        }
        if plain.len() > max_bytes {
            break;
        }
        if decoder.get_checksum_from_data().is_some_and(|sum| Some(sum) != decoder.get_calculated_checksum()) {
            return Err(io::Error::other("its checksum is wrong"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MAX_BODY_BYTES;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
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
            self.decode(&body, MAX_BODY_BYTES).map(Cow::into_owned)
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
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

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
