//! Takes the images out of a body, in every form in which clients send them, and leaves text in their place.
//!
//! It runs before the body's other rules, which refuse whatever media is left. So an image is either read or refused.

use super::faults::Step::{self, Field, Index};
use super::faults::{Faults, must_be};
use super::media;
use crate::image::{IMAGE_PAD, ImageRules};
use crate::json::Value;
use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use alloc::{format, string::String, vec, vec::Vec};

/// The fields that list images, in the order in which their images come.
const LISTS: [&str; 7] = ["images", "files", "image", "image_url", "image_urls", "image_data", "image_base64"];
const MOST_REFERENCE_BYTES: usize = 1024;
const MOST_BYTES_OF_ALL_REFERENCES: usize = 65_536;
const VIDEO_PAD: &str = "<|video_pad|>";
/// In a question's mark, says that the image stands for a whole string inside a JSON value.
const UNQUOTED: char = '=';

/// A file that came beside a body, as a part of a multipart request does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upload {
    pub name: String,
    pub bytes: Vec<u8>,
}

/// An image as it was sent. Nothing has looked at its bytes yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageFile {
    /// Where it is in the body, for a refusal to name.
    pub path: Vec<Value>,
    pub bytes: Vec<u8>,
}

/// The images of a request. Those inside its questions are marked in the questions' texts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Images {
    /// The files, each of which the prompt shows at least once.
    pub files: Vec<ImageFile>,
    /// The places in `files` of the images that go before the state, in order.
    pub front: Vec<usize>,
}

/// A stretch of a question's text as a prompt shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Piece<'a> {
    Text(&'a str),
    /// The place of an image in [`Images::files`].
    Image(usize),
}

impl Images {
    /// Cuts a text that shows a question at the images in it.
    ///
    /// A mark is a file's place between two [`IMAGE_PAD`]s, which a request with images cannot hold otherwise.
    pub(crate) fn pieces<'a>(&self, text: &'a str) -> Vec<Piece<'a>> {
        if self.files.is_empty() {
            return vec![Piece::Text(text)];
        }
        let mut pieces = Vec::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once(IMAGE_PAD) {
            let (mark, after) = after.split_once(IMAGE_PAD).expect("a mark ends as it begins");
            let quotes = usize::from(mark.starts_with(UNQUOTED));
            pieces.push(Piece::Text(&before[..before.len() - quotes]));
            pieces.push(Piece::Image(mark[quotes..].parse().expect("a mark holds a number")));
            rest = &after[quotes..];
        }
        pieces.push(Piece::Text(rest));
        pieces
    }
}

/// An entry of `assets`.
struct Asset {
    reference: String,
    file: usize,
    is_used: bool,
    /// Its latest number among the front images, if it is one.
    front_number: Option<usize>,
}

/// The images found so far in one body.
struct Finder<'a> {
    rules: &'a ImageRules,
    faults: &'a mut Faults,
    images: Images,
    /// The times that an image stands in a question.
    uses_in_questions: usize,
    assets: Vec<Asset>,
    /// Finds the assets' references: from left to right, and the longest first.
    references: Option<AhoCorasick>,
}

/// Takes the images of a body whose state is the field `state_field`. Only a System One body, whose field is `state`,
/// can have `assets`.
pub(super) fn take(
    body: &mut Value,
    state_field: &'static str,
    mut uploads: Vec<Upload>,
    rules: &ImageRules,
    faults: &mut Faults,
) -> Images {
    let images = Images::default();
    let mut finder = Finder { rules, faults, images, uses_in_questions: 0, assets: Vec::new(), references: None };
    for field in LISTS {
        finder.take_listed(field, body.take(field));
    }
    if state_field == "state" {
        finder.take_assets(body.take("assets"), &mut uploads);
    }
    for Upload { name, bytes } in uploads {
        finder.add_front_file(&[Field(&name)], bytes);
    }
    if let Some(state) = body.get_mut(state_field) {
        finder.take_leading_references(state);
        finder.take_from_state(state, &mut vec![Field(state_field)]);
    }
    if !finder.images.files.is_empty() {
        for field in [state_field, "knowledge", "questions"] {
            finder.refuse_pads(body.get(field), field);
        }
    }
    if let Some(Value::Object(questions)) = body.get_mut("questions") {
        for (name, question) in questions {
            finder.mark_question(name, question);
        }
    }
    finder.finish()
}

impl Finder<'_> {
    /// Whether there are more images than the model takes. No more are then looked for.
    fn has_too_many(&self) -> bool {
        self.images.front.len() + self.uses_in_questions > self.rules.most_images
    }

    fn add_file(&mut self, path: &[Step], bytes: Vec<u8>) -> usize {
        self.images.files.push(ImageFile { path: Step::values(path), bytes });
        self.images.files.len() - 1
    }

    /// Returns the text that the image leaves in a state.
    fn add_front_file(&mut self, path: &[Step], bytes: Vec<u8>) -> String {
        if !self.has_too_many() {
            let file = self.add_file(path, bytes);
            self.images.front.push(file);
        }
        media::label(self.images.front.len())
    }

    /// The bytes of a data URL or of bare base64.
    fn decode(&mut self, path: &[Step], text: Option<&str>) -> Vec<u8> {
        text.and_then(media::decode).unwrap_or_else(|| {
            let message =
                "An image must be a base64 data URL, or base64 alone. Nothing is fetched from an address or a path.";
            self.faults.add(path, "image_source", message);
            Vec::new()
        })
    }

    fn take_entry(&mut self, path: &[Step], entry: &Value) {
        if !self.has_too_many() {
            let bytes = self.decode(path, media::source(entry));
            self.add_front_file(path, bytes);
        }
    }

    fn take_listed(&mut self, field: &str, listed: Value) {
        match &listed {
            Value::Array(entries) => {
                for (index, entry) in entries.iter().enumerate() {
                    self.take_entry(&[Field(field), Index(index)], entry);
                }
            }
            _ if listed.is_falsy() => {}
            entry => self.take_entry(&[Field(field)], entry),
        }
    }

    /// Leaves in `uploads` those that no asset names.
    fn take_assets(&mut self, assets: Value, uploads: &mut Vec<Upload>) {
        let path = [Field("assets")];
        let assets = match assets {
            _ if assets.is_falsy() => return,
            Value::Object(assets) => assets,
            other => return self.faults.add(&path, "dict_type", &must_be("`assets`", "an object", &other)),
        };
        if !self.faults.count(&path, "assets", assets.len(), 1..=self.rules.most_images) {
            return;
        }
        let lengths = assets.iter().map(|(reference, _)| if reference.trim().is_empty() { 0 } else { reference.len() });
        let are_sound = lengths.clone().all(|length| (1..=MOST_REFERENCE_BYTES).contains(&length));
        if !are_sound || lengths.sum::<usize>() > MOST_BYTES_OF_ALL_REFERENCES {
            let message = format!(
                "A reference must not be blank, and may have {MOST_REFERENCE_BYTES} bytes. All together may have \
                 {MOST_BYTES_OF_ALL_REFERENCES}."
            );
            return self.faults.add(&path, "value_error", &message);
        }

        let mut parts: Vec<(&str, usize)> = Vec::new();
        for (reference, asset) in &assets {
            let path = [path[0], Field(reference)];
            let part = asset.get("part").and_then(Value::as_str);
            let file = match parts.iter().find(|(name, _)| Some(*name) == part) {
                Some(&(_, file)) => file,
                None => {
                    let bytes = self.asset_bytes(&path, asset, uploads);
                    self.add_file(&path, bytes)
                }
            };
            parts.extend(part.map(|name| (name, file)));
            self.assets.push(Asset { reference: reference.clone(), file, is_used: false, front_number: None });
        }
        let mut searcher = AhoCorasick::builder();
        searcher.match_kind(MatchKind::LeftmostLongest).kind(Some(AhoCorasickKind::NoncontiguousNFA));
        let references = searcher.build(self.assets.iter().map(|asset| &asset.reference));
        self.references = Some(references.expect("the references are few and short"));
    }

    fn asset_bytes(&mut self, path: &[Step], asset: &Value, uploads: &mut Vec<Upload>) -> Vec<u8> {
        let text = |field| asset.get(field).and_then(Value::as_str);
        if text("type").is_some_and(|kind| kind != "image") {
            self.faults.add(path, "unsupported", "An asset must be an image. Video and sound are not supported.");
            return Vec::new();
        }
        let Some(part) = text("part") else { return self.decode(path, text("data_base64")) };
        let mut named: Vec<_> = uploads.extract_if(.., |upload| upload.name == part).collect();
        if named.len() != 1 {
            let message = format!("`part` must name one file of a multipart body, and it names {}.", named.len());
            self.faults.add(path, "value_error", &message);
        }
        named.pop().map(|upload| upload.bytes).unwrap_or_default()
    }

    /// Makes an asset a front image, and returns the text that it leaves in the state.
    fn add_front_asset(&mut self, asset: usize) -> String {
        let asset = &mut self.assets[asset];
        if asset.front_number.is_none() || !self.rules.shows_an_asset_once {
            self.images.front.push(asset.file);
            asset.front_number = Some(self.images.front.len());
        }
        asset.is_used = true;
        media::label(asset.front_number.unwrap_or_default())
    }

    /// An array of bare references and then one other item is a list of images and the real state.
    fn take_leading_references(&mut self, state: &mut Value) {
        let Value::Array(items) = state else { return };
        let asset_of = |item: &Value| self.assets.iter().position(|asset| Some(&*asset.reference) == item.as_str());
        let leading: Vec<usize> = items.iter().map_while(asset_of).collect();
        if !leading.is_empty() && leading.len() + 1 == items.len() {
            for asset in leading {
                self.add_front_asset(asset);
            }
            *state = items.pop().unwrap_or_default();
        }
    }

    /// `path` leads to `value`, and is the same afterwards.
    fn take_from_state<'v>(&mut self, value: &'v mut Value, path: &mut Vec<Step<'v>>) {
        if self.has_too_many() {
            return;
        }
        if let Some(holder) = media::image_holder(value) {
            let bytes = self.decode(path, value.get(&holder).and_then(media::source));
            let label = Value::String(self.add_front_file(path, bytes));
            if let [Field("input"), Index(_), Field("content" | "output"), Index(_)] = path[..] {
                *value = Value::object([("type", "input_text".into()), ("text", label)]);
                return;
            }
            if media::is_only_a_part(value, &holder) {
                *value = label;
                return;
            }
            // Its other fields, such as a caption, stay in the state.
            *value.get_mut(&holder).expect("the holder is one of its fields") = label;
        }
        match value {
            Value::String(text) if media::is_image(text, self.rules.reads_bare_base64) => {
                let bytes = self.decode(path, Some(text));
                *text = self.add_front_file(path, bytes);
            }
            Value::String(text) => self.replace_references(text, &mut Self::add_front_asset),
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    path.push(Index(index));
                    self.take_from_state(item, path);
                    path.pop();
                }
            }
            Value::Object(fields) => {
                for (key, field) in fields {
                    path.push(Field(key));
                    self.take_from_state(field, path);
                    path.pop();
                }
            }
            _ => {}
        }
    }

    /// Replaces each reference in a text by what `replacement` makes of its asset.
    fn replace_references(&mut self, text: &mut String, replacement: &mut dyn FnMut(&mut Self, usize) -> String) {
        let Some(references) = self.references.clone() else { return };
        let mut replaced = String::new();
        references.replace_all_with(text, &mut replaced, |found, _, replaced| {
            *replaced += &replacement(self, found.pattern().as_usize());
            !self.has_too_many()
        });
        *text = replaced;
    }

    fn refuse_pads(&mut self, value: Option<&Value>, field: &str) {
        let has_pad = |text: &str| text.contains(IMAGE_PAD) || text.contains(VIDEO_PAD);
        let holds_pad = |value: &Value| match value {
            Value::Object(fields) => fields.iter().any(|(key, _)| has_pad(key)),
            other => other.as_str().is_some_and(has_pad),
        };
        if let Some(inner) = value.and_then(|value| media::find_where(value, &holds_pad)) {
            let message = format!("The text of a request with images cannot hold `{IMAGE_PAD}` or `{VIDEO_PAD}`.");
            self.faults.add(&[&[Field(field)], &inner[..]].concat(), "value_error", &message);
        }
    }

    /// Marks the images in a question, and checks that the model reads them there.
    fn mark_question(&mut self, name: &str, question: &mut Value) {
        let at = |field| [Field("questions"), Field(name), Field(field)];
        let in_instructions = question.get_mut("instructions").map_or(0, |text| self.mark(text, false));
        let in_criteria = match question.get_mut("criteria") {
            Some(Value::Object(options)) => options.iter_mut().map(|(_, text)| self.mark(text, false)).sum(),
            Some(levels) => self.mark(levels, false),
            None => 0,
        };
        let kind = question.get("type").and_then(Value::as_str);
        let places = [
            ("instructions", in_instructions, self.rules.in_instructions),
            ("criteria", in_criteria, self.rules.in_criteria),
        ];
        for (field, _, is_read) in places.into_iter().filter(|(_, images, _)| *images > 0) {
            if !is_read {
                let message = format!("This model reads no image in `{field}`. Put the image in the state.");
                self.faults.add(&at(field), "unsupported", &message);
            } else if kind == Some("score") {
                self.faults.add(&at(field), "unsupported", "A `score` cannot hold an image. Put it in the state.");
            }
        }
        let targets = if in_instructions > 0 { in_instructions } else { self.images.front.len() };
        if kind == Some("box") && self.rules.boxes.is_some() && (targets != 1 || in_criteria > 0) {
            let message = "A `box` needs one image to look in: the one that its `instructions` refer to, or else the \
                           request's only one.";
            self.faults.add(&at("instructions"), "value_error", message);
        }
    }

    /// Replaces the references in a question's text by marks, and counts them.
    fn mark(&mut self, value: &mut Value, is_inside_json: bool) -> usize {
        match value {
            Value::String(text) if !self.has_too_many() => {
                let before = self.uses_in_questions;
                let is_whole = self.assets.iter().any(|asset| asset.reference == *text);
                let flag = String::from_iter((is_whole && is_inside_json).then_some(UNQUOTED));
                self.replace_references(text, &mut |finder, asset| {
                    finder.uses_in_questions += 1;
                    finder.assets[asset].is_used = true;
                    format!("{IMAGE_PAD}{flag}{}{IMAGE_PAD}", finder.assets[asset].file)
                });
                self.uses_in_questions - before
            }
            Value::Array(items) => items.iter_mut().map(|item| self.mark(item, true)).sum(),
            Value::Object(fields) => fields.iter_mut().map(|(_, field)| self.mark(field, true)).sum(),
            _ => 0,
        }
    }

    fn finish(self) -> Images {
        if self.has_too_many() {
            let most = self.rules.most_images;
            let message = format!("This model takes {most} images in a request, and there are more.");
            self.faults.add(&[Field("images")], "too_long", &message);
            return self.images;
        }
        for asset in self.assets.iter().filter(|asset| !asset.is_used) {
            let message = "No string of the state, the instructions or the criteria holds this reference.";
            self.faults.add(&[Field("assets"), Field(&asset.reference)], "value_error", message);
        }
        self.images
    }
}
