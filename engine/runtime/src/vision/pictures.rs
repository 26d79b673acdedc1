//! The image files of one request, from their headers to the pictures that the tower reads.

use super::RecentImages;
use crate::picture::{Header, Size, Unreadable};
use hunch_core::family::Family;
use hunch_core::image::{Image, ImageKey};
use hunch_core::refusal::Refusal;
use hunch_core::request::{ImageFile, Request};
use hunch_core::tower::ROW_SIDE;
use hunch_core::tower::queue::Wanted;
use sha2::{Digest, Sha256};
use std::sync::Arc;

/// The most pixels that all the files of a request may hold, which bounds the time of decoding them.
const MOST_REQUEST_PIXELS: usize = 256_000_000;

/// A file whose headers have passed.
#[derive(Clone)]
struct Measured {
    key: ImageKey,
    file: ImageFile,
    header: Header,
    target: Size,
}

/// The pictures of a request that have no rows yet, each once.
#[derive(Clone, Default)]
pub struct Pictures {
    undecoded: Vec<Measured>,
    decoded: Vec<Wanted>,
}

fn refuse(file: &ImageFile, fault: &Unreadable) -> Refusal {
    Refusal::invalid(&file.path, fault.kind(), &fault.to_string())
}

/// Clients share nothing, so that none can learn from the time of an answer which pictures another has sent.
fn key(client: usize, target: Size, file: &[u8]) -> ImageKey {
    let numbers = [client, target.width, target.height].map(|number| (number as u64).to_le_bytes());
    ImageKey(Sha256::new().chain_update(numbers.as_flattened()).chain_update(file).finalize().into())
}

impl Pictures {
    /// Checks the headers of a request's files, takes their bytes, and returns an image for each. One that is recent
    /// has its rows already.
    pub fn measure(
        request: &mut Request,
        family: &Family,
        client: usize,
        recent: &RecentImages,
    ) -> Result<(Self, Vec<Arc<Image>>), Refusal> {
        let mut pictures = Self::default();
        let mut images = Vec::new();
        let mut pixels = 0;
        let Ok(rules) = &family.images else { return Ok((pictures, images)) };
        for ImageFile { path, bytes } in &mut request.images.files {
            let file = ImageFile { path: path.clone(), bytes: std::mem::take(bytes) };
            let header = Header::read(&file.bytes).map_err(|fault| refuse(&file, &fault))?;
            pixels += header.size().pixels();
            if pixels > MOST_REQUEST_PIXELS {
                let message = format!(
                    "With this image the request has {pixels} pixels; the limit is {MOST_REQUEST_PIXELS}. Send fewer \
                     or smaller images."
                );
                return Err(Refusal::invalid(&file.path, "image_pixels", &message));
            }
            let target = header.size().target(rules.most_pixels);
            let key = key(client, target, &file.bytes);
            if let Some(image) = recent.find(key) {
                images.push(image);
                continue;
            }
            images.push(Arc::new(Image {
                key,
                height: target.height / ROW_SIDE,
                width: target.width / ROW_SIDE,
                values: None,
            }));
            if pictures.undecoded.iter().all(|measured| measured.key != key) {
                pictures.undecoded.push(Measured { key, file, header, target });
            }
        }
        Ok((pictures, images))
    }

    /// The memory of its files and of its decoded pictures.
    pub fn held_bytes(&self) -> usize {
        let files = self.undecoded.iter().map(|measured| measured.file.bytes.len());
        files.chain(self.decoded.iter().map(|wanted| wanted.picture.rgb.len())).sum()
    }

    /// The further memory that the pixels take during [`Self::decode`]; 0 if there is nothing to decode.
    ///
    /// That is every resized picture, and the largest at its own size with four bytes a pixel.
    pub fn decoding_bytes(&self) -> usize {
        let resized: usize = self.undecoded.iter().map(|measured| 3 * measured.target.pixels()).sum();
        resized + self.undecoded.iter().map(|measured| 4 * measured.header.size().pixels()).max().unwrap_or(0)
    }

    /// Decodes and resizes the files, one after another. A photo takes a tenth of a second or so.
    pub fn decode(&mut self) -> Result<(), Refusal> {
        for Measured { key, file, header, target } in self.undecoded.drain(..) {
            let picture = header.picture(&file.bytes, target).map_err(|fault| refuse(&file, &fault))?;
            self.decoded.push(Wanted { key, picture: Arc::new(picture) });
        }
        Ok(())
    }

    /// The pictures that are ready for the tower.
    pub(crate) fn decoded(&self) -> &[Wanted] {
        &self.decoded
    }

    /// Hands the pictures over.
    ///
    /// # Panics
    /// If they have not been decoded.
    pub(crate) fn take(&mut self) -> Vec<Wanted> {
        assert!(self.undecoded.is_empty(), "a request's images are decoded before it is submitted");
        std::mem::take(&mut self.decoded)
    }
}
