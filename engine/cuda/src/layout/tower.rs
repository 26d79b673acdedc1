//! The sizes of the vision tower's buffers, and the tables of one of its passes.

use super::matrix::Footprint;
use crate::driver::allocated_bytes;
use crate::params::*;
use hunch_core::tower::{PATCH_SIDE, PATCH_VALUES, PATCHES_PER_ROW, Picture, TowerGeometry};
use std::sync::Arc;

const GROUP_SLOTS: usize = TOWER_GROUP_SLOTS as usize;
const TILE_SLOTS: usize = TOWER_TILE_SLOTS as usize;

/// The values from one row of a buffer to the next: GEMMs read and write whole tiles.
pub fn pitch(values: usize) -> usize {
    values.next_multiple_of(TILE_FEATURES as usize)
}

/// The bytes of each buffer.
pub struct TowerSizes {
    /// The slots of a slab. Pictures of 256 patches and more never take half as many again as their patches.
    pub slots: usize,
    /// Each of two passes has a residual and tables of its own.
    pub residual: usize,
    pub tables: usize,
    pub normed: usize,
    pub projected: usize,
    pub mixed: usize,
    pub slabs: usize,
}

impl TowerSizes {
    pub fn new(geometry: &TowerGeometry, most_patches: usize) -> Self {
        let slots = (most_patches * 3 / 2).next_multiple_of(TILE_SLOTS) + 4 * TILE_SLOTS;
        let bytes = |values_a_patch: usize| most_patches * values_a_patch * 2;
        let width = pitch(geometry.width);
        let groups = slots / GROUP_SLOTS;
        Self {
            slots,
            residual: bytes(width),
            tables: groups * (size_of::<TowerImage>() + geometry.heads * size_of::<TowerTile>()),
            normed: bytes(width),
            projected: bytes(pitch(3 * geometry.width).max(geometry.output / PATCHES_PER_ROW)),
            mixed: bytes(PATCH_VALUES.max(width).max(pitch(geometry.intermediate))),
            slabs: 3 * geometry.heads * slots * geometry.head_width().next_multiple_of(16) * 2,
        }
    }

    /// All that a tower holds on the card, as the driver allocates it. The upload's buffer has gone before these come.
    pub fn total_bytes<M>(&self, footprint: &Footprint<M>) -> u64 {
        let Self { residual, tables, normed, projected, mixed, slabs, .. } = *self;
        let frequencies = 1;
        let buffers = [residual, residual, tables, tables, normed, projected, mixed, slabs, frequencies];
        let sum = |sizes: &[usize]| sizes.iter().map(|&bytes| allocated_bytes(bytes)).sum::<u64>();
        sum(&[footprint.tile_bytes, footprint.other_bytes]) + sum(&buffers).max(sum(&[footprint.staging_bytes()]))
    }
}

/// Where a pass's pictures lie, and what each block of its attention owns.
pub struct TowerTables {
    pub images: Vec<TowerImage>,
    pub tiles: Vec<TowerTile>,
    pub patches: usize,
    pub slots: usize,
}

impl TowerTables {
    /// A tile has at most `most_groups` groups of queries.
    pub fn new(pictures: &[Arc<Picture>], heads: usize, most_groups: usize) -> Self {
        let mut tables = Self { images: Vec::new(), tiles: Vec::new(), patches: 0, slots: 0 };
        for (index, picture) in pictures.iter().enumerate() {
            tables.images.push(TowerImage {
                first_row: tables.patches as i32,
                first_slot: tables.slots as i32,
                height: (picture.height / PATCH_SIDE) as i32,
                width: (picture.width / PATCH_SIDE) as i32,
            });
            tables.patches += picture.patches();
            tables.slots += picture.patches().next_multiple_of(TILE_SLOTS);

            let groups = picture.patches().div_ceil(GROUP_SLOTS);
            for head in 0..heads {
                tables.tiles.extend((0..groups).step_by(most_groups).map(|first| TowerTile {
                    image: index as i32,
                    head: head as i32,
                    first_query: (first * GROUP_SLOTS) as i32,
                    groups: most_groups.min(groups - first) as i32,
                }));
            }
        }
        // The longest blocks should not start last.
        tables.tiles.sort_by_key(|tile| -tile.groups * pictures[tile.image as usize].patches() as i32);
        tables
    }

    /// Cuts the tiles of the last wave into smaller ones, as far as the SMs that it leaves idle go.
    pub fn spread_last_wave(&mut self, multiprocessors: usize) {
        let last_wave = self.tiles.split_off(self.tiles.len() / multiprocessors * multiprocessors);
        let pieces = multiprocessors / last_wave.len().max(1);
        for tile in last_wave {
            let groups = tile.groups as usize;
            let most = groups.div_ceil(pieces);
            self.tiles.extend((0..groups).step_by(most).map(|first| TowerTile {
                first_query: tile.first_query + (first * GROUP_SLOTS) as i32,
                groups: most.min(groups - first) as i32,
                ..tile
            }));
        }
    }
}

#[test]
fn every_query_of_every_head_has_one_tile_however_the_last_wave_is_cut() {
    let picture = |width, height| Arc::new(Picture { width, height, rgb: Vec::new() });
    let pictures = [picture(32, 32), picture(1024, 576), picture(416, 160)];
    for multiprocessors in [1, 7, 48, 132, 1000] {
        let mut tables = TowerTables::new(&pictures, 16, 3);
        tables.spread_last_wave(multiprocessors);
        let groups_of =
            |tile: TowerTile| (0..tile.groups).map(move |at| (tile.image, tile.head, tile.first_query / 64 + at));
        let mut owned: Vec<_> = tables.tiles.iter().copied().flat_map(groups_of).collect();
        owned.sort_unstable();
        let of_image =
            |(image, groups)| (0..16).flat_map(move |head| (0..groups).map(move |group| (image, head, group)));
        assert_eq!(owned, [(0, 1), (1, 36), (2, 5)].into_iter().flat_map(of_image).collect::<Vec<_>>());
        assert_eq!((tables.patches, tables.slots), (4 + 2304 + 260, 128 + 2304 + 384));
    }
}
