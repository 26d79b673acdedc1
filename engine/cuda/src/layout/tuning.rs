//! Which variant of a stepped GEMM was fastest on this card, by shape and by size of pass. No driver in here.

use super::matrix::Matrix;
use super::stepped_tiles::VARIANTS;
use hunch_core::Result;
use std::collections::{BTreeMap, HashMap};

/// The rows that are timed, each with the most rows that it stands for.
const SIZES: [(usize, usize); 4] = [(96, 160), (288, 400), (576, 800), (1152, usize::MAX)];

/// A smaller GEMM is over before its variants can differ.
const LEAST_WEIGHT_BYTES: usize = 4 << 20;

/// Stands for whichever variant the estimate chooses for a pass's own rows.
const AS_ESTIMATED: usize = VARIANTS;

/// A variant replaces the estimate's choice only if it takes at most this part of its time. Less could be noise.
const CLEAR_WIN: f64 = 0.97;

/// The variants, by names such as "w4a4 5120x17408 288". This form is remembered between starts.
pub type Choices = BTreeMap<String, usize>;

#[derive(Default)]
pub struct Tuning(HashMap<(&'static str, usize, usize, usize), usize>);

fn key(matrix: &Matrix, timed_rows: usize) -> Option<(&'static str, usize, usize, usize)> {
    Some((matrix.encoding?.name(), matrix.features, matrix.inputs, timed_rows))
}

impl Tuning {
    /// Times what `choices` lacks, and adds it. `seconds` is given a matrix, the rows, and a variant or none.
    pub fn complete<'a>(
        choices: &mut Choices,
        matrices: impl Iterator<Item = &'a Matrix>,
        most_rows: usize,
        mut seconds: impl FnMut(&Matrix, usize, Option<usize>) -> Result<f64>,
    ) -> Result<Self> {
        let mut tuning = Self::default();
        for matrix in matrices.filter(|matrix| matrix.tile_bytes >= LEAST_WEIGHT_BYTES) {
            for (rows, _) in SIZES.into_iter().filter(|&(rows, _)| rows <= most_rows) {
                let Some(key @ (kind, features, inputs, _)) = key(matrix, rows) else { continue };
                let name = format!("{kind} {features}x{inputs} {rows}");
                if choices.get(&name).is_none_or(|&variant| variant > AS_ESTIMATED) {
                    let mut best = AS_ESTIMATED;
                    let mut to_beat = CLEAR_WIN * seconds(matrix, rows, None)?;
                    for variant in 0..VARIANTS {
                        let time = seconds(matrix, rows, Some(variant))?;
                        if time < to_beat {
                            best = variant;
                            to_beat = time;
                        }
                    }
                    choices.insert(name.clone(), best);
                }
                tuning.0.insert(key, choices[&name]);
            }
        }
        Ok(tuning)
    }

    pub fn variant(&self, matrix: &Matrix, rows: usize) -> Option<usize> {
        let &(timed_rows, _) = SIZES.iter().find(|&&(_, most)| rows <= most)?;
        self.0.get(&key(matrix, timed_rows)?).copied().filter(|&variant| variant != AS_ESTIMATED)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::suite::Encoding;

    #[test]
    fn only_what_is_not_remembered_is_timed_and_only_a_clear_win_counts() {
        let down = Matrix {
            encoding: Some(Encoding::Nvfp4),
            features: 5120,
            inputs: 17408,
            tile_bytes: 50 << 20,
            ..Matrix::default()
        };
        let portable = Matrix { encoding: None, ..down };
        let small = Matrix { features: 128, tile_bytes: 1 << 20, ..down };
        let mut choices = Choices::from([("w4a4 5120x17408 96".into(), 1), ("w4a4 5120x17408 288".into(), 99)]);
        let mut timed = Vec::new();
        let tuning = Tuning::complete(&mut choices, [down, portable, small, down].iter(), 600, |_, rows, variant| {
            timed.push(rows);
            Ok(match (variant, rows) {
                (Some(2), 288) => 0.96,
                (Some(2), _) => 0.98,
                _ => 1.0,
            })
        });
        assert_eq!(timed, [288, 288, 288, 288, 576, 576, 576, 576]);
        let tuning = tuning.unwrap();
        assert_eq!(
            [1, 160, 161, 800, 801].map(|rows| tuning.variant(&down, rows)),
            [Some(1), Some(1), Some(2), None, None]
        );
        assert_eq!((tuning.variant(&small, 96), choices.len()), (None, 3));
    }
}
