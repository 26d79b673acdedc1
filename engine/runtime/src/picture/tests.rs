//! Decoding and resizing, against Pillow's and torchvision's results.

use super::*;
use crate::reference::reference_data;
use base64::Engine as _;
use hunch_core::image::DEFAULT_MOST_PIXELS;
use hunch_core::tower::PATCH_VALUES;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;
use sha2::{Digest, Sha256};

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The lines of a file of the reference data, or none where that is absent.
fn lines(name: &str) -> Vec<String> {
    let text = reference_data(&format!("images/{name}")).map(|path| std::fs::read_to_string(path).unwrap());
    text.iter().flat_map(|text| text.lines()).map(String::from).collect()
}

/// Each case of `decode.jsonl`, with its file.
fn files() -> Vec<(Value, Vec<u8>)> {
    let with_file = |line: String| {
        let case: Value = serde_json::from_str(&line).unwrap();
        let file = base64::prelude::BASE64_STANDARD.decode(case["file_base64"].as_str().unwrap()).unwrap();
        (case, file)
    };
    lines("decode.jsonl").into_iter().map(with_file).collect()
}

fn file(name: &str) -> Option<Vec<u8>> {
    files().into_iter().find(|(case, _)| case["name"] == name).map(|(_, file)| file)
}

/// The upright picture at its own size.
fn upright(file: &[u8]) -> Result<(Size, Vec<u8>), Unreadable> {
    let header = Header::read(file)?;
    let stored = header.decode(file)?;
    let view = header.orientation.view(header.stored);
    let pixel = |at: usize| stored.as_chunks::<3>().0[view.index(at % view.size.width, at / view.size.width)];
    Ok((view.size, (0..view.size.pixels()).flat_map(pixel).collect()))
}

#[test]
fn target_sizes_are_those_of_transformers() {
    for line in lines("sizes.csv").iter().skip(1) {
        let cells: Vec<usize> = line.split(',').map_while(|cell| cell.parse().ok()).collect();
        let size = Size { width: cells[0], height: cells[1] };
        assert_eq!(size.is_too_narrow(), line.ends_with("refused"), "{line}");
        if size.is_too_narrow() {
            continue;
        }
        let target = size.target(cells[2]);
        assert_eq!([target.width, target.height, target.pixels() / 1024], cells[3..], "{line}");
    }
}

#[test]
fn resized_pixels_and_their_patches_have_the_bits_of_torchvision() {
    for line in lines("pixels.csv").iter().skip(1) {
        let cells: Vec<&str> = line.split(',').collect();
        let size = Size { width: cells[0].parse().unwrap(), height: cells[1].parse().unwrap() };
        let mut pattern = Vec::with_capacity(3 * size.pixels());
        for y in 0..size.height {
            for x in 0..size.width {
                let red = 3 * x * x + 5 * y * y + 7 * x * y + 11 * x + 13 * y;
                pattern.extend_from_slice(&[red as u8, (red + 85) as u8, (red + 170) as u8]);
            }
        }
        let target = size.target(DEFAULT_MOST_PIXELS);
        let rgb = resize::resize(&pattern, Orientation::of(None).view(size), target);
        assert_eq!(hex(&Sha256::digest(&rgb)), cells[6], "the pixels of {size:?}");

        let picture = Picture { width: target.width, height: target.height, rgb };
        let mut patches = Sha256::new();
        let mut values = [0.0; PATCH_VALUES];
        for patch in 0..picture.patches() {
            picture.write_patch(patch, &mut values);
            patches.update(values.map(f32::to_le_bytes).as_flattened());
        }
        assert_eq!(hex(&patches.finalize()), cells[7], "the patches of {size:?}");
    }
}

#[test]
fn files_decode_upright_and_over_white_or_are_refused() {
    for (case, file) in files() {
        let name = &case["name"];
        match (upright(&file), case["refuse"].as_str()) {
            (Ok((size, rgb)), None) => {
                assert_eq!([size.width, size.height].map(Value::from), [case["width"].clone(), case["height"].clone()]);
                let wanted = case["rgb"].as_str().unwrap();
                assert_eq!(2 * rgb.len(), wanted.len(), "{name}");
                let wanted = |at: usize| u8::from_str_radix(&wanted[2 * at..][..2], 16).unwrap();
                let largest = rgb.iter().enumerate().map(|(at, value)| value.abs_diff(wanted(at))).max().unwrap();
                assert!(u64::from(largest) <= case["tolerance"].as_u64().unwrap(), "{name} is off by {largest}");
            }
            (Err(Unreadable::Truncated), Some("truncated")) => {}
            (Err(Unreadable::TooManyPixels(_)), Some("too many pixels")) => assert!(Header::read(&file).is_err()),
            (Err(Unreadable::TooNarrow(_)), Some("aspect ratio")) => assert!(Header::read(&file).is_err()),
            (outcome, wanted) => panic!("{name} gave {outcome:?}, and its refusal is {wanted:?}"),
        }
    }
}

#[test]
fn a_picture_on_its_side_resizes_as_the_upright_one_does() {
    let target = Size { width: 32, height: 64 };
    for (case, file) in files().iter().filter(|(case, _)| case["name"].as_str().unwrap().contains("orientation")) {
        let (size, rgb) = upright(file).unwrap();
        let wanted = resize::resize(&rgb, Orientation::of(None).view(size), target);
        assert!(Header::read(file).unwrap().picture(file, target).unwrap().rgb == wanted, "{}", case["name"]);
    }
}

#[test]
fn a_file_that_is_cut_anywhere_is_refused_unless_all_its_pixels_are_there() {
    for (case, file) in files().iter().filter(|(case, _)| case["refuse"].is_null()) {
        let whole = upright(file).unwrap();
        for length in 0..file.len() {
            let cut = upright(&file[..length]);
            assert!(cut.is_err() || cut.as_ref() == Ok(&whole), "{} cut to {length} bytes", case["name"]);
        }
    }
}

#[test]
fn stray_bytes_between_the_headers_of_a_jpeg_change_nothing() {
    let Some(clean) = file("jpeg-420") else { return };
    let second_header = 4 + usize::from(u16::from_be_bytes([clean[4], clean[5]]));
    let sloppy = [&clean[..second_header], &[7; 9], &clean[second_header..], b"a trailer"].concat();
    assert_eq!(upright(&sloppy), upright(&clean));
}

#[test]
fn a_webp_whose_frame_is_larger_than_its_canvas_is_refused_from_its_headers() {
    let Some(plain) = file("webp-lossy") else { return };
    let with_canvas = |width: u8| {
        let chunks = [b"WEBPVP8X\x0a\0\0\0\0\0\0\0", &[width - 1, 0, 0, 7, 0, 0][..], &plain[12..]].concat();
        [b"RIFF", &(chunks.len() as u32).to_le_bytes()[..], &chunks].concat()
    };
    assert_eq!(upright(&with_canvas(16)), upright(&plain));
    assert_eq!(Header::read(&with_canvas(2)).unwrap_err().kind(), "image_damaged");
}

#[test]
fn an_animated_png_and_a_gif_are_refused() {
    let mut animated = Vec::new();
    let mut encoder = ::png::Encoder::new(&mut animated, 1, 1);
    encoder.set_animated(2, 0).unwrap();
    let mut writer = encoder.write_header().unwrap();
    writer.write_image_data(&[0]).unwrap();
    writer.write_image_data(&[255]).unwrap();
    writer.finish().unwrap();
    assert_eq!(Header::read(&animated).unwrap_err(), Unreadable::Animated);
    assert_eq!(Header::read(b"GIF89a\x01\0\x01\0").unwrap_err(), Unreadable::Format);
}

#[test]
fn a_decoder_that_panics_gives_a_refusal() {
    assert_eq!(guarded::<()>(|| panic!("planted")).unwrap_err().kind(), "image_damaged");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_exif_block_gives_one_of_the_eight_orientations(
        big_endian: bool,
        rest in prop::collection::vec(prop::sample::select(&[0u8, 1, 3, 4, 8, 0x12, 255][..]), 0..40),
    ) {
        let start: &[u8] = if big_endian { b"MM\0*\0\0\0\x08" } else { b"II*\0\x08\0\0\0" };
        let view = Orientation::of(Some(&[start, &rest].concat())).view(Size { width: 3, height: 2 });
        let mut seen = Vec::from_iter((0..6).map(|at| view.index(at % view.size.width, at / view.size.width)));
        seen.sort_unstable();
        prop_assert_eq!(seen, [0, 1, 2, 3, 4, 5]);
    }
}
