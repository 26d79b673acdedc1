//! The tower's input, and how it is cut into patches.

use alloc::vec::Vec;

/// The pixels along one side of a patch.
pub const PATCH_SIDE: usize = 16;
/// The pixels along one side of the square that becomes one row of the language model.
pub const ROW_SIDE: usize = 2 * PATCH_SIDE;
/// The patches that the merger makes one row of.
pub const PATCHES_PER_ROW: usize = 4;
/// The values of a patch: `[red, green, blue][two frames][y][x]`. A picture is both frames.
pub const PATCH_VALUES: usize = 3 * 2 * PATCH_SIDE * PATCH_SIDE;

/// A picture at the size at which the tower reads it.
#[derive(Clone, PartialEq, Eq)]
pub struct Picture {
    /// Its pixels from left to right, a multiple of [`ROW_SIDE`].
    pub width: usize,
    /// Its pixels from top to bottom, a multiple of [`ROW_SIDE`].
    pub height: usize,
    /// `[height, width, 3]`.
    pub rgb: Vec<u8>,
}

/// An entry of the table of positions, and its share in a patch's position.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tap {
    pub entry: usize,
    pub weight: f32,
}

impl Picture {
    /// Whether it has pixels, whole rows of the language model, and three bytes for each pixel.
    pub fn is_well_formed(&self) -> bool {
        let is_whole = |side: usize| side > 0 && side.is_multiple_of(ROW_SIDE);
        is_whole(self.width) && is_whole(self.height) && self.rgb.len() == 3 * self.width * self.height
    }

    pub fn patches(&self) -> usize {
        (self.height / PATCH_SIDE) * (self.width / PATCH_SIDE)
    }

    /// A patch's row and column among the patches. Squares of four come in reading order, as do the four in a square.
    pub fn place(&self, patch: usize) -> [usize; 2] {
        let square = patch / PATCHES_PER_ROW;
        let squares_across = self.width / ROW_SIDE;
        let row = 2 * (square / squares_across) + patch % PATCHES_PER_ROW / 2;
        let column = 2 * (square % squares_across) + patch % 2;
        [row, column]
    }

    /// Writes the [`PATCH_VALUES`] of a patch, each between -1 and 1.
    pub fn write_patch(&self, patch: usize, values: &mut [f32]) {
        let [row, column] = self.place(patch);
        for (line, values) in values.chunks_exact_mut(PATCH_SIDE).enumerate() {
            let channel = line / (2 * PATCH_SIDE);
            let y = row * PATCH_SIDE + line % PATCH_SIDE;
            let pixels = self.rgb[3 * (y * self.width + column * PATCH_SIDE)..].chunks_exact(3);
            for (value, pixel) in values.iter_mut().zip(pixels) {
                *value = (f32::from(pixel[channel]) - 127.5) / 127.5;
            }
        }
    }

    /// The four entries around a patch, when the table is stretched over the picture from corner to corner.
    pub fn taps(&self, patch: usize, table_side: usize) -> [Tap; 4] {
        let [row, column] = self.place(patch);
        let rows = neighbours(row, self.height / PATCH_SIDE, table_side);
        let columns = neighbours(column, self.width / PATCH_SIDE, table_side);
        core::array::from_fn(|corner| {
            let row = rows[corner / 2];
            let column = columns[corner % 2];
            Tap { entry: row.entry * table_side + column.entry, weight: row.weight * column.weight }
        })
    }
}

/// Along one axis of `patches` patches, the entries on either side of one of them.
fn neighbours(patch: usize, patches: usize, table_side: usize) -> [Tap; 2] {
    let stretched = patch * (table_side - 1);
    let before = stretched / (patches - 1);
    let beyond = (stretched % (patches - 1)) as f32 / (patches - 1) as f32;
    [Tap { entry: before, weight: 1.0 - beyond }, Tap { entry: (before + 1).min(table_side - 1), weight: beyond }]
}

/// Leaves out the pixels, which are many and are a user's.
impl core::fmt::Debug for Picture {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "Picture({} x {})", self.width, self.height)
    }
}
