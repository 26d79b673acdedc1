//! Recognizes the images, clips and sounds that clients put where text goes. Read as text, their base64 would get a
//! confident answer about nothing.

use super::faults::Step;
use crate::json::Value;
use alloc::{format, string::String, vec::Vec};
use base64::Engine as _;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

pub const TEXT_ONLY: &str = "This is an image or other media, and the engine reads text only.";
pub const NOT_READ_HERE: &str = "This is media that is not read. Send the bytes of a PNG, JPEG or WebP image in `images`, \
    `assets` or the state. Nothing is fetched from an address, and video and sound are not supported.";

/// The top-level fields in which other servers take media, beside those that [`is_field`] composes.
const FIELDS: [&str; 2] = ["files", "assets"];
const KINDS: [&str; 3] = ["image", "video", "audio"];
/// The `type`s that only a part of a chat message has.
const PART_TYPES: [&str; 7] =
    ["image_url", "input_image", "video_url", "input_video", "audio_url", "input_audio", "input_file"];
/// The `type`s of an object that is an image, if it holds one.
const IMAGE_TYPES: [&str; 4] = ["image_url", "image", "input_image", "base64"];
/// The fields of a part that say nothing about the picture, beside the [`DECLARERS`].
const PART_SETTINGS: [&str; 4] = ["type", "detail", "remember", "cache_control"];
/// Where a part keeps its bytes or their address, beside the field that is named as its `type`.
const HOLDERS: [&str; 9] =
    ["url", "image_url", "image", "data", "base64", "source", "file_id", "file_url", "file_data"];
/// Where an object declares the media type of its bytes.
const DECLARERS: [&str; 5] = ["media_type", "mediaType", "mime_type", "mimeType", "content_type"];
/// How the base64 of PNG, JPEG in either alphabet, and GIF begins.
const SIGNATURES: [&str; 4] = ["iVBORw0KGg", "/9j/", "_9j_", "R0lGOD"];
/// Shorter base64 may as well be a word or an id.
const LEAST_BARE_CHARACTERS: usize = 64;

/// Whether a field of this name carries media. The name is in lower case, with only its letters and digits.
pub fn is_field(folded_name: &str) -> bool {
    let ending = KINDS.iter().find_map(|kind| folded_name.strip_prefix(kind));
    FIELDS.contains(&folded_name) || matches!(ending, Some("" | "s" | "url" | "urls" | "data" | "base64"))
}

/// The path inside `value` to its first data URL or part that is media.
pub fn find(value: &Value) -> Option<Vec<Step<'_>>> {
    find_where(value, &|value| match value {
        Value::String(text) => is_data_url(text),
        Value::Object(_) => is_part(value) || is_declared(value) || lists_images(value),
        _ => false,
    })
}

/// The path to a string that is an image's bare base64, which only H2O-Lightning takes for an image.
pub fn find_bare_image(value: &Value) -> Option<Vec<Step<'_>>> {
    find_where(value, &|value| value.as_str().is_some_and(is_bare_image))
}

/// The path to the first value that `is_media` holds for.
pub fn find_where<'a>(value: &'a Value, is_media: &dyn Fn(&Value) -> bool) -> Option<Vec<Step<'a>>> {
    if is_media(value) {
        return Some(Vec::new());
    }
    let under = |step, inner| Some([Vec::from([step]), find_where(inner, is_media)?].concat());
    match value {
        Value::Array(items) => items.iter().enumerate().find_map(|(index, item)| under(Step::Index(index), item)),
        Value::Object(fields) => fields.iter().find_map(|(key, field)| under(Step::Field(key), field)),
        _ => None,
    }
}

/// The text that the front image with this number, counted from 1, leaves in a state.
pub fn label(number: usize) -> String {
    format!("[image {number}]")
}

fn is_label(text: &str) -> bool {
    text.strip_prefix("[image ")
        .and_then(|rest| rest.strip_suffix(']'))
        .is_some_and(|number| number.parse::<u8>().is_ok())
}

/// Whether a string is wholly an image: its data URL or, with `may_be_bare`, its base64.
pub fn is_image(text: &str, may_be_bare: bool) -> bool {
    match data_url(text) {
        Some((media_type, data)) => (is_of_kind(media_type, "image") || has_signature(data)) && is_base64(data),
        None => may_be_bare && is_bare_image(text),
    }
}

/// The field in which an object whose `type` calls it an image holds one.
pub fn image_holder(object: &Value) -> Option<String> {
    object.get("type").and_then(Value::as_str).filter(|kind| IMAGE_TYPES.contains(kind))?;
    let holds_image = |field: &Value| source(field).is_some_and(|text| is_image(text, false) || has_signature(text));
    HOLDERS.into_iter().find(|key| object.get(key).is_some_and(holds_image)).map(String::from)
}

/// Whether an object says nothing beside the image in its field `holder`.
pub fn is_only_a_part(object: &Value, holder: &str) -> bool {
    let Value::Object(fields) = object else { return false };
    let is_setting = |key: &str| PART_SETTINGS.contains(&key) || DECLARERS.contains(&key);
    fields.iter().all(|(key, value)| key == holder || is_setting(key) || *value == Value::Null)
}

/// The string that an entry of a list of images is, or that it holds one or two objects deep.
pub fn source(entry: &Value) -> Option<&str> {
    fn holders(object: &Value) -> impl Iterator<Item = &Value> {
        HOLDERS.into_iter().filter_map(|key| object.get(key))
    }
    let inner = holders(entry).flat_map(|holder| [holder].into_iter().chain(holders(holder)));
    [entry].into_iter().chain(inner).find_map(Value::as_str)
}

/// The bytes of a base64 data URL, or of base64 alone: in either alphabet, with or without padding and white space.
pub fn decode(text: &str) -> Option<Vec<u8>> {
    const LENIENT: GeneralPurposeConfig = GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true);
    const STANDARD: GeneralPurpose = GeneralPurpose::new(&base64::alphabet::STANDARD, LENIENT);
    const URL_SAFE: GeneralPurpose = GeneralPurpose::new(&base64::alphabet::URL_SAFE, LENIENT);
    let data = data_url(text).map_or(text, |(_, data)| data);
    STANDARD.decode(data).ok().or_else(|| {
        let unbroken: String = data.split_ascii_whitespace().collect();
        STANDARD.decode(&unbroken).or_else(|_| URL_SAFE.decode(&unbroken)).ok()
    })
}

/// An object that its `type` calls media, and that holds some. A record that only has such a type stays text.
fn is_part(object: &Value) -> bool {
    let Some(kind) = object.get("type").and_then(Value::as_str) else { return false };
    let is_address = |text: &str| text.contains(['/', '.']) && !text.contains(char::is_whitespace);
    match kind {
        _ if PART_TYPES.contains(&kind) => held(object, kind).any(|text| !text.is_empty() && !is_label(text)),
        "image" => held(object, kind).any(|text| is_address(text) || is_bare(text) || has_signature(text)),
        "video" | "audio" => held(object, kind).any(is_bare),
        "base64" => held(object, kind).any(has_signature),
        _ => false,
    }
}

/// The strings under a part's holders, and under theirs.
fn held<'a>(part: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a str> {
    let holders = move |object: &'a Value| HOLDERS.into_iter().chain([kind]).filter_map(|key| object.get(key));
    holders(part).flat_map(move |holder| holders(holder).chain([holder])).filter_map(Value::as_str)
}

/// Base64 beside its media type.
fn is_declared(object: &Value) -> bool {
    let strings = |keys: &'static [&str]| keys.iter().filter_map(|key| object.get(key)?.as_str());
    strings(&DECLARERS).any(is_media_type)
        && strings(&["data", "base64"]).any(|text| is_bare(text) || has_signature(text))
}

/// A chat message as Ollama has it.
fn lists_images(object: &Value) -> bool {
    let Some(Value::Array(images)) = object.get("images") else { return false };
    images.iter().filter_map(Value::as_str).any(is_bare_image)
}

fn is_of_kind(media_type: &str, kind: &str) -> bool {
    media_type.split_once('/').is_some_and(|(own, _)| own.eq_ignore_ascii_case(kind))
}

fn is_media_type(media_type: &str) -> bool {
    let is_pdf = media_type.split_once('/').is_some_and(|(_, format)| format.eq_ignore_ascii_case("pdf"));
    is_pdf || KINDS.iter().any(|kind| is_of_kind(media_type, kind))
}

/// The media type and the data of a text that begins as a base64 data URL.
fn data_url(text: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = text.trim_start().split_at_checked("data:".len())?;
    if !scheme.eq_ignore_ascii_case("data:") {
        return None;
    }
    let (header, data) = rest.split_once(',')?;
    let mut parameters = header.split(';').map(str::trim);
    let media_type = parameters.next()?;
    parameters.any(|parameter| parameter.eq_ignore_ascii_case("base64")).then_some((media_type, data))
}

/// Wholly a data URL of media. A text that quotes one stays text.
fn is_data_url(text: &str) -> bool {
    data_url(text)
        .is_some_and(|(media_type, data)| (is_media_type(media_type) || has_signature(data)) && is_base64(data))
}

/// Whether a text is base64, in either alphabet, with or without padding and white space.
fn is_base64(text: &str) -> bool {
    let unpadded = text.trim_end_matches(|character: char| character == '=' || character.is_ascii_whitespace());
    unpadded.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte.is_ascii_whitespace() || b"+/-_".contains(&byte))
}

/// Base64 that nothing declares, so that spaces between words must rule it out.
fn is_bare(text: &str) -> bool {
    text.len() >= LEAST_BARE_CHARACTERS && !text.trim().contains(' ') && is_base64(text)
}

fn is_bare_image(text: &str) -> bool {
    text.len() >= LEAST_BARE_CHARACTERS && has_signature(text)
}

/// Base64 that begins as an image's does.
fn has_signature(text: &str) -> bool {
    let start: String = text.chars().filter(|character| !character.is_ascii_whitespace()).take(16).collect();
    let is_webp = start.starts_with("UklGR") && start.ends_with("RUJQ");
    (is_webp || SIGNATURES.iter().any(|signature| start.starts_with(signature))) && is_base64(text)
}
