//! A `Content-Type` line and a body, through the multipart parser and on to a request with images.
#![no_main]

#[path = "../../../server-min/src/multipart.rs"]
mod multipart;

use hunch_core::image::ImageRules;
use hunch_core::json;
use hunch_core::request::Reader;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(line_end) = input.iter().position(|&byte| byte == b'\n') else { return };
    let body = &input[line_end + 1..];
    let form = match multipart::parse(&String::from_utf8_lossy(&input[..line_end]), body) {
        Ok(form) => form,
        Err(refusal) => return assert_eq!(refusal.status, 422),
    };
    assert!(form.request.len() + form.uploads.iter().map(|upload| upload.bytes.len()).sum::<usize>() < body.len());

    let Ok(value) = json::parse(form.request) else { return };
    let uploads = form.uploads.len();
    let rules = ImageRules { in_instructions: true, in_criteria: true, ..ImageRules::default() };
    match (Reader { names: &[], images: &Ok(rules) }).decisions(value, form.uploads) {
        Ok(request) => assert!(request.images.files.len() >= uploads),
        Err(refusal) => assert!(matches!(refusal.status, 400 | 422)),
    }
});
