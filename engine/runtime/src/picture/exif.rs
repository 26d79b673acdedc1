//! Which way up a picture is stored.

use super::Size;

const ORIENTATION_TAG: u16 = 0x0112;
/// The bytes of one entry of a TIFF directory: its tag, its type, its count and its value.
const ENTRY_BYTES: usize = 12;

/// The value of EXIF's orientation tag, from 1 (upright) to 8.
#[derive(Clone, Copy, Debug)]
pub struct Orientation(u16);

/// Where the upright picture's pixels are among the stored ones: pixel `(x, y)` is `origin + x * right + y * down`.
#[derive(Clone, Copy)]
pub struct View {
    pub size: Size,
    origin: isize,
    right: isize,
    down: isize,
}

impl View {
    pub fn index(&self, x: usize, y: usize) -> usize {
        // Wrapping only spares the checks: no picture is large enough for these to overflow.
        let offset = (x as isize).wrapping_mul(self.right).wrapping_add((y as isize).wrapping_mul(self.down));
        self.origin.wrapping_add(offset) as usize
    }
}

impl Orientation {
    /// A picture with no EXIF block, or with a broken one, is upright.
    pub fn of(exif: Option<&[u8]>) -> Self {
        Self(exif.and_then(read_tag).filter(|value| (1..=8).contains(value)).unwrap_or(1))
    }

    pub fn upright(self, stored: Size) -> Size {
        if self.0 >= 5 { Size { width: stored.height, height: stored.width } } else { stored }
    }

    pub fn view(self, stored: Size) -> View {
        let row = stored.width as isize;
        let last_column = row - 1;
        let last_row = row * (stored.height as isize - 1);
        let [origin, right, down] = match self.0 {
            2 => [last_column, -1, row],
            3 => [last_row + last_column, -1, -row],
            4 => [last_row, 1, -row],
            5 => [0, row, 1],
            6 => [last_row, -row, 1],
            7 => [last_row + last_column, -row, -1],
            8 => [last_column, row, -1],
            _ => [0, 1, row],
        };
        View { size: self.upright(stored), origin, right, down }
    }
}

/// The orientation in the first directory of an EXIF block, which is a TIFF file.
fn read_tag(exif: &[u8]) -> Option<u16> {
    let tiff = exif.strip_prefix(b"Exif\0\0").unwrap_or(exif);
    let is_big_endian = match tiff.get(..2)? {
        b"MM" => true,
        b"II" => false,
        _ => return None,
    };
    let number = |at: usize, length: usize| {
        let bytes = tiff.get(at..at + length)?.iter();
        let append = |number: usize, byte: &u8| number << 8 | usize::from(*byte);
        Some(if is_big_endian { bytes.fold(0, append) } else { bytes.rev().fold(0, append) })
    };
    let directory = number(4, 4)?;
    let mut entries = (0..number(directory, 2)?).map(|index| directory + 2 + index * ENTRY_BYTES);
    let entry = entries.find(|&entry| number(entry, 2) == Some(ORIENTATION_TAG.into()))?;
    // The type is SHORT, but some programs write a LONG.
    const LONG: usize = 4;
    let length = if number(entry + 2, 2)? == LONG { 4 } else { 2 };
    number(entry + 8, length)?.try_into().ok()
}
