//! Chooses which pictures the tower encodes next. It is handed the tower.
//!
//! A wish is the pictures of one request, and ends when all have rows. A picture is encoded once, however
//! many wait for it. Small wishes run in the order they came, as many to a pass as are waiting and fit. Large ones run
//! one at a time, and pause between two blocks for the small.

use super::{DynTower, PATCHES_PER_ROW, Picture, ROW_SIDE};
use crate::forward::Paused;
use crate::image::{Image, ImageKey};
use crate::tensor::Tensor;
use crate::{Error, Result};
use alloc::{collections::VecDeque, sync::Arc, vec::Vec};

/// A wish of more patches than this, which is a picture of about 1,000 x 600 pixels, is large.
const SMALL_PATCHES: usize = 2560;
/// A waiting large wish gets one patch of work for this many patches of work on small ones.
const SMALL_PATCHES_PER_LARGE_PATCH: usize = 5;

/// A picture that has no rows yet.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub key: ImageKey,
    pub picture: Arc<Picture>,
}

/// The pictures of one request.
struct Wish {
    id: u64,
    is_large: bool,
    missing: Vec<Wanted>,
    encoded: Vec<Arc<Image>>,
}

/// A pass under way.
struct Running {
    pictures: Vec<Wanted>,
    paused: Paused,
}

/// The images of a wish that has ended, or why it has none.
pub type Granted = (u64, Result<Vec<Arc<Image>>>);

/// The wishes that wait, and the tower's passes that are under way.
#[derive(Default)]
pub struct TowerQueue {
    wishes: VecDeque<Wish>,
    small: Option<Running>,
    large: Option<Running>,
    /// The patches of steps that the large pass gets before the next small one.
    owed_patches: usize,
    passes: u64,
    pictures: u64,
}

fn patches(pictures: &[Wanted]) -> usize {
    pictures.iter().map(|wanted| wanted.picture.patches()).sum()
}

/// The rows of the language model that these pictures become.
pub fn rows_of(pictures: &[Wanted]) -> usize {
    patches(pictures) / PATCHES_PER_ROW
}

/// Whether these pictures take so long that shorter work should pass them.
pub fn is_large(pictures: &[Wanted]) -> bool {
    patches(pictures) > SMALL_PATCHES
}

fn holds(pictures: &[Wanted], key: ImageKey) -> bool {
    pictures.iter().any(|wanted| wanted.key == key)
}

impl TowerQueue {
    /// Queues at least one picture, each with a key of its own. [`Self::step`] returns their images under this id.
    pub fn submit(&mut self, id: u64, pictures: Vec<Wanted>) {
        self.wishes.push_back(Wish { id, is_large: is_large(&pictures), missing: pictures, encoded: Vec::new() });
    }

    /// Drops a wish. A pass stops if that leaves nobody to wait for it.
    pub fn abandon(&mut self, id: u64) {
        self.wishes.retain(|wish| wish.id != id);
        self.stop_unwanted_passes();
    }

    pub fn is_idle(&self) -> bool {
        self.wishes.is_empty()
    }

    /// Whether a wish that is not large is waiting or under way.
    pub fn has_small_work(&self) -> bool {
        self.wishes.iter().any(|wish| !wish.is_large)
    }

    /// Whether a pass under way has a picture that this wish misses.
    pub fn is_running(&self, id: u64) -> bool {
        let Some(wish) = self.wishes.iter().find(|wish| wish.id == id) else { return false };
        let mut running = [&self.small, &self.large].into_iter().flatten().flat_map(|running| &running.pictures);
        running.any(|wanted| holds(&wish.missing, wanted.key))
    }

    /// How many passes have been started.
    pub fn passes(&self) -> u64 {
        self.passes
    }

    /// How many pictures those passes held.
    pub fn pictures(&self) -> u64 {
        self.pictures
    }

    /// Runs one step, and returns the wishes that it ended. The error means that the device can run nothing more.
    pub fn step(&mut self, tower: &mut dyn DynTower) -> Result<Vec<Granted>> {
        let has_large_work = self.large.is_some() || self.wishes.iter().any(|wish| wish.is_large);
        if !has_large_work {
            self.owed_patches = 0;
        }
        let is_large = self.small.is_none() && (self.owed_patches > 0 || !self.has_small_work());
        let Running { pictures, mut paused } = match self.slot(is_large).take() {
            Some(running) => running,
            None => {
                let pictures = self.gather(is_large, tower.most_patches());
                if pictures.is_empty() {
                    return Ok(Vec::new());
                }
                self.passes += 1;
                self.pictures += pictures.len() as u64;
                match tower.start(&Vec::from_iter(pictures.iter().map(|wanted| wanted.picture.clone()))) {
                    Ok(paused) => Running { pictures, paused },
                    Err(error) => return self.fail(&pictures, error, tower),
                }
            }
        };
        if is_large {
            self.owed_patches = self.owed_patches.saturating_sub(patches(&pictures));
        } else {
            self.owed_patches += patches(&pictures).div_ceil(SMALL_PATCHES_PER_LARGE_PATCH);
        }
        match tower.resume(&mut paused) {
            Ok(Some(rows)) => Ok(self.grant(&pictures, rows)),
            Ok(None) => {
                *self.slot(is_large) = Some(Running { pictures, paused });
                Ok(Vec::new())
            }
            Err(error) => self.fail(&pictures, error, tower),
        }
    }

    fn slot(&mut self, is_large: bool) -> &mut Option<Running> {
        if is_large { &mut self.large } else { &mut self.small }
    }

    /// The missing pictures of the wishes of one size, in order, until one does not fit.
    fn gather(&self, is_large: bool, most_patches: usize) -> Vec<Wanted> {
        let mut pictures = Vec::new();
        for wanted in self.wishes.iter().filter(|wish| wish.is_large == is_large).flat_map(|wish| &wish.missing) {
            if holds(&pictures, wanted.key) {
                continue;
            }
            if !pictures.is_empty() && patches(&pictures) + wanted.picture.patches() > most_patches {
                break;
            }
            pictures.push(wanted.clone());
        }
        pictures
    }

    /// Gives the rows of a pass to every wish that misses them, and takes out those that then miss nothing.
    fn grant(&mut self, pictures: &[Wanted], rows: Vec<Tensor>) -> Vec<Granted> {
        for (Wanted { key, picture }, rows) in pictures.iter().zip(rows) {
            let height = picture.height / ROW_SIDE;
            let width = picture.width / ROW_SIDE;
            let image = Arc::new(Image { key: *key, height, width, values: Some(rows) });
            for wish in self.wishes.iter_mut().filter(|wish| holds(&wish.missing, *key)) {
                wish.missing.retain(|wanted| wanted.key != *key);
                wish.encoded.push(image.clone());
            }
        }
        let ended = self.take_wishes(&|wish| wish.missing.is_empty());
        ended.into_iter().map(|wish| (wish.id, Ok(wish.encoded))).collect()
    }

    /// Ends every wish that waited for a pass that failed.
    fn fail(&mut self, pictures: &[Wanted], error: Error, tower: &dyn DynTower) -> Result<Vec<Granted>> {
        if !tower.is_sound() {
            return Err(error);
        }
        let ended = self.take_wishes(&|wish| wish.missing.iter().any(|wanted| holds(pictures, wanted.key)));
        Ok(ended.into_iter().map(|wish| (wish.id, Err(error.clone()))).collect())
    }

    fn take_wishes(&mut self, has_ended: &dyn Fn(&Wish) -> bool) -> VecDeque<Wish> {
        let ended;
        (ended, self.wishes) = core::mem::take(&mut self.wishes).into_iter().partition(has_ended);
        self.stop_unwanted_passes();
        ended
    }

    fn stop_unwanted_passes(&mut self) {
        let is_wanted = |wanted: &Wanted| self.wishes.iter().any(|wish| holds(&wish.missing, wanted.key));
        for slot in [&mut self.small, &mut self.large] {
            slot.take_if(|running| !running.pictures.iter().any(is_wanted));
        }
    }
}
