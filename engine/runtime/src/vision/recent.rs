//! The tower's rows of recent images, so that a new question about a picture skips its decoding and the tower.

use hunch_core::image::{Image, ImageKey};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The most rows that are kept: those of ten pictures at the default limit, or of fifty of 640 x 480.
pub const RECENT_ROWS: usize = 16_384;

/// A handle on the images, which lie in the host's memory. Any thread may use it, and none waits for a pass.
#[derive(Clone, Default)]
pub struct RecentImages(Arc<Mutex<Kept>>);

#[derive(Default)]
struct Kept {
    /// The most recently used comes last.
    images: VecDeque<Arc<Image>>,
    rows: usize,
    hits: u64,
}

impl RecentImages {
    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The image of that key, which stays kept for as long as anybody holds it.
    pub fn find(&self, key: ImageKey) -> Option<Arc<Image>> {
        let mut kept = self.kept();
        let place = kept.images.iter().position(|image| image.key == key)?;
        let image = kept.images.remove(place)?;
        kept.images.push_back(image.clone());
        kept.hits += 1;
        Some(image)
    }

    /// Keeps an image in place of the least recently used, if enough of those can go. One that a request holds cannot:
    /// its memory would stay, and no longer be counted.
    pub fn keep(&self, image: &Arc<Image>) {
        let is_free = |image: &Arc<Image>| Arc::strong_count(image) == 1;
        let mut kept = self.kept();
        let held_rows: usize = kept.images.iter().filter(|image| !is_free(image)).map(|image| image.rows()).sum();
        if held_rows + image.rows() > RECENT_ROWS || kept.images.iter().any(|other| other.key == image.key) {
            return;
        }
        let Kept { images, rows, .. } = &mut *kept;
        *rows += image.rows();
        images.retain(|other| {
            let goes = *rows > RECENT_ROWS && is_free(other);
            if goes {
                *rows -= other.rows();
            }
            !goes
        });
        images.push_back(image.clone());
    }

    /// The rows that are kept now.
    pub fn rows(&self) -> usize {
        self.kept().rows
    }

    /// How often an image has been found.
    pub fn hits(&self) -> u64 {
        self.kept().hits
    }
}
