//! A `multipart/form-data` body (RFC 7578): a part named `request` with the JSON, and files beside it.

use hunch_core::refusal::Refusal;
use hunch_core::request::Upload;
use memchr::memmem;

/// The name of the part that holds the JSON.
const REQUEST: &str = "request";
/// Well above the most images of any model, so that too many of those are refused as such.
const MOST_PARTS: usize = 1024;
const MOST_HEADERS: usize = 16;
/// The format's own limit is 70, which some senders pass.
const MOST_BOUNDARY_BYTES: usize = 256;

/// The parts of a body.
#[derive(Debug, PartialEq, Eq)]
pub struct Form<'a> {
    pub request: &'a [u8],
    pub uploads: Vec<Upload>,
}

fn malformed(cause: &str) -> Refusal {
    Refusal::invalid(&[], "multipart", &format!("The multipart body cannot be read: {cause}."))
}

/// The parts of a body that came with this `Content-Type`.
pub fn parse<'a>(content_type: &str, body: &'a [u8]) -> Result<Form<'a>, Refusal> {
    let boundary = parameter(content_type, "boundary").filter(|text| (1..=MOST_BOUNDARY_BYTES).contains(&text.len()));
    let boundary = boundary.ok_or_else(|| malformed("`Content-Type` has no usable `boundary`"))?;
    let mut request = None;
    let mut uploads = Vec::new();
    for part in split(body, &boundary)? {
        let (name, bytes) = read_part(part)?;
        if name != REQUEST {
            uploads.push(Upload { name, bytes: bytes.into() });
        } else if request.replace(bytes).is_some() {
            return Err(malformed("two parts are named `request`"));
        }
    }
    let request = request.ok_or_else(|| malformed("no part is named `request`, which must hold the JSON"))?;
    Ok(Form { request, uploads })
}

/// What lies between the delimiters, each of which is a line of two hyphens and the boundary.
fn split<'a>(body: &'a [u8], boundary: &str) -> Result<Vec<&'a [u8]>, Refusal> {
    let delimiter = format!("\r\n--{boundary}");
    // The first one need not follow a line break.
    let first_line = &delimiter.as_bytes()[2..];
    let at_the_start = body.starts_with(first_line).then_some(0..first_line.len());
    let later = memmem::find_iter(body, &delimiter).map(|start| start..start + delimiter.len());

    let mut parts = Vec::new();
    let mut part_start = None;
    for found in at_the_start.into_iter().chain(later) {
        let after = &body[found.end..];
        let padding = after.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
        let is_last = after.starts_with(b"--");
        if !is_last && !after[padding..].starts_with(b"\r\n") {
            // The boundary only begins a line of a part's own.
            continue;
        }
        parts.extend(part_start.map(|start| body.get(start..found.start).unwrap_or_default()));
        if parts.len() > MOST_PARTS {
            return Err(malformed(&format!("it has more than {MOST_PARTS} parts")));
        }
        if is_last {
            return Ok(parts);
        }
        part_start = Some(found.end + padding + 2);
    }
    Err(malformed("it ends before its closing boundary"))
}

/// A part's name and its content.
fn read_part(part: &[u8]) -> Result<(String, &[u8]), Refusal> {
    let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
    let Ok(httparse::Status::Complete((length, headers))) = httparse::parse_headers(part, &mut headers) else {
        return Err(malformed("a part's headers are damaged"));
    };
    let disposition = headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-disposition"));
    let name = disposition.and_then(|header| parameter(&String::from_utf8_lossy(header.value), "name"));
    Ok((name.ok_or_else(|| malformed("a part has no `name` in its `Content-Disposition`"))?, &part[length..]))
}

/// The value of a parameter in a header such as `form-data; name="a;b"`, with or without quotes.
fn parameter(header: &str, wanted: &str) -> Option<String> {
    let mut rest = header;
    loop {
        let (name, after) = rest.split_once(';')?.1.split_once('=')?;
        let after = after.trim_start();
        let value;
        (value, rest) = match after.strip_prefix('"') {
            Some(quoted) => unquoted(quoted)?,
            None => (after.split(';').next()?.trim_end().into(), after),
        };
        if name.trim().eq_ignore_ascii_case(wanted) {
            return Some(value);
        }
    }
}

/// The text up to the closing quote without its escapes, and what follows that quote.
fn unquoted(text: &str) -> Option<(String, &str)> {
    let mut value = String::new();
    let mut characters = text.chars();
    loop {
        match characters.next()? {
            '"' => return Some((value, characters.as_str())),
            '\\' => value.push(characters.next()?),
            other => value.push(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    const TYPE: &str = "multipart/form-data; charset=utf-8; Boundary=\"b0\"";

    fn written(parts: &[(&str, &[u8])]) -> Vec<u8> {
        let mut body = Vec::new();
        for (name, bytes) in parts {
            let name = name.replace('\\', "\\\\").replace('"', "\\\"");
            let head =
                format!("--b0\r\nContent-Disposition: form-data; filename=\"; name=x\"; name=\"{name}\"\r\n\r\n");
            body.extend([head.as_bytes(), bytes, b"\r\n"].concat());
        }
        [&body[..], b"--b0--"].concat()
    }

    /// Bytes that come as near to a delimiter as they can without being one.
    fn content() -> impl Strategy<Value = Vec<u8>> {
        let pieces: &[&[u8]] = &[b"\r\n", b"\r\n--b0x", b"\r\n--b", b"-", b"\xff", b" ", b"x--b0\r\n"];
        prop::collection::vec(prop::sample::select(pieces), 0..6).prop_map(|pieces| pieces.concat())
    }

    #[test]
    fn a_preamble_padding_and_an_epilogue_are_passed_over() {
        let body = b"hello\r\n--b0 \t\r\ncontent-disposition: form-data; name=request\r\n\r\n{}\r\n--b0--\r\nbye";
        assert_eq!(parse("multipart/form-data;boundary=b0", body), Ok(Form { request: b"{}", uploads: Vec::new() }));
    }

    #[test]
    fn each_fault_is_named() {
        let cause = |content_type, body: &[u8]| parse(content_type, body).unwrap_err().to_string();
        let request: (&str, &[u8]) = ("request", b"{}");
        assert!(cause("multipart/form-data", &written(&[request])).contains("no usable `boundary`"));
        assert!(cause(TYPE, &written(&[("photo", b"")])).contains("no part is named `request`"));
        assert!(cause(TYPE, &written(&[request; 2])).contains("two parts"));
        assert!(cause(TYPE, &written(&[request; MOST_PARTS + 1])).contains("more than 1024 parts"));
        assert!(cause(TYPE, b"--b0\r\n\r\n{}\r\n--b0--").contains("no `name`"));
        assert!(cause(TYPE, b"--b0\r\n--b0--").contains("headers are damaged"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_files_come_back_as_they_were_sent_and_no_shorter_body_is_read(
            request in content(),
            files in prop::collection::vec(("[a;=\"\\\\ é]{0,5}", content()), 0..4),
            cut: prop::sample::Index,
        ) {
            let mut parts = vec![("request", &request[..])];
            parts.extend(files.iter().map(|(name, bytes)| (&name[..], &bytes[..])));
            let body = written(&parts);
            let uploads = files.iter().cloned().map(|(name, bytes)| Upload { name, bytes }).collect();
            prop_assert_eq!(parse(TYPE, &body), Ok(Form { request: &request, uploads }));
            prop_assert!(parse(TYPE, &body[..cut.index(body.len())]).is_err());
        }

        #[test]
        fn any_bytes_get_a_form_or_a_422(
            pieces in prop::collection::vec("--b0|--|\r\n|\r\n--b0|content-disposition: a; name=|request|[\";= \\\\]", 0..16),
        ) {
            let text = pieces.concat();
            for content_type in [TYPE, &text] {
                prop_assert!(parse(content_type, text.as_bytes()).err().is_none_or(|refusal| refusal.status == 422));
            }
        }
    }
}
