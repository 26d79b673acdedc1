//! Reads the image files that a row names, and puts them into its request.

use super::options::TableOptions;
use super::row::{Content, Fault, Row, Shape};
use super::text::MAX_ROW_BYTES;
use base64::prelude::{BASE64_STANDARD, Engine};
use hunch_core::image::FileFormat;
use hunch_core::json::Value;
use std::path::PathBuf;

/// The columns or fields that hold paths, and the folder that relative ones start from.
pub struct ImagePaths {
    fields: Vec<String>,
    folder: PathBuf,
}

impl ImagePaths {
    pub fn new(options: &TableOptions) -> Self {
        Self { fields: options.image_column.clone(), folder: options.folder.clone() }
    }

    /// The row with its images, after any that its request lists already.
    pub fn attach(&self, row: Row) -> Row {
        let content = row.content.and_then(|mut content| {
            let Content { body, about, .. } = &mut content;
            let paths = self.take_paths(if row.shape == Shape::Request { body } else { about });
            let images = paths.and_then(|paths| paths.iter().map(|path| self.read(path)).collect());
            add_images(body, images.map_err(Fault::Other)?);
            Ok(content)
        });
        Row { content, ..row }
    }

    /// A field holds a path, an array of them, or null. A blank cell is null.
    fn take_paths(&self, owner: &mut Value) -> Result<Vec<String>, String> {
        let mut paths = Vec::new();
        for field in &self.fields {
            owner.get(field).ok_or_else(|| format!("it has no field {field:?}, which --image-column names"))?;
            let listed = match owner.take(field) {
                Value::Null => Vec::new(),
                Value::Array(listed) => listed,
                one => vec![one],
            };
            for path in listed {
                paths.push(
                    path.as_str().ok_or_else(|| format!("{field:?} must be a path, or an array of paths"))?.into(),
                );
            }
        }
        Ok(paths)
    }

    /// The file's base64. One that is no image is never sent anywhere.
    fn read(&self, name: &str) -> Result<Value, String> {
        let path = self.folder.join(name);
        let cannot = |cause: &dyn std::fmt::Display| format!("cannot read the image {path:?}: {cause}");
        let data = path.metadata().map_err(|error| cannot(&error))?;
        if !data.is_file() || data.len() > MAX_ROW_BYTES as u64 {
            return Err(cannot(&format_args!("it is not a file of at most {MAX_ROW_BYTES} bytes")));
        }
        let bytes = std::fs::read(&path).map_err(|error| cannot(&error))?;
        FileFormat::of(&bytes).ok_or_else(|| cannot(&"it is not a PNG, JPEG or WebP file"))?;
        Ok(Value::String(BASE64_STANDARD.encode(bytes)))
    }
}

/// Appends to a request's `images`. A body that is no object stays as it is, to be refused.
pub(super) fn add_images(body: &mut Value, images: Vec<Value>) {
    if images.is_empty() {
        return;
    }
    let mut all = match body.take("images") {
        Value::Null => Vec::new(),
        Value::Array(listed) => listed,
        one => vec![one],
    };
    all.extend(images);
    if let Value::Object(fields) = body {
        fields.retain(|(key, _)| key != "images");
        fields.push(("images".into(), Value::Array(all)));
    }
}
