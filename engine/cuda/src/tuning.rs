//! Which variant of a stepped GEMM was fastest on this card, by shape and by size of pass. No driver in here.

use crate::gemm::stepped::VARIANTS;
use crate::weights::Matrix;
use hunch_core::Result;
use std::collections::{BTreeMap, HashMap};

/// The rows that are timed, each with the most rows that it stands for.
const SIZES: [(usize, usize); 4] = [(96, 160), (288, 400), (576, 800), (1152, usize::MAX)];

/// A smaller GEMM is over before its variants can differ.
const LEAST_WEIGHT_BYTES: usize = 4 << 20;

/// By names such as "w4a4 5120x17408 288". It is the form that is remembered between starts.
pub type Choices = BTreeMap<String, usize>;

#[derive(Default)]
pub struct Tuning(HashMap<(&'static str, usize, usize, usize), usize>);

fn key(matrix: &Matrix, timed_rows: usize) -> Option<(&'static str, usize, usize, usize)> {
    Some((matrix.encoding?.name(), matrix.features, matrix.inputs, timed_rows))
}

impl Tuning {
    /// Times what `choices` lacks, and adds it. `seconds` is given a matrix, the rows and a variant.
    pub fn complete<'a>(
        choices: &mut Choices,
        matrices: impl Iterator<Item = &'a Matrix>,
        most_rows: usize,
        mut seconds: impl FnMut(&Matrix, usize, usize) -> Result<f64>,
    ) -> Result<Self> {
        let mut tuning = Self::default();
        for matrix in matrices.filter(|matrix| matrix.tile_bytes >= LEAST_WEIGHT_BYTES) {
            for (rows, _) in SIZES.into_iter().filter(|&(rows, _)| rows <= most_rows) {
                let Some(key @ (kind, features, inputs, _)) = key(matrix, rows) else { continue };
                let name = format!("{kind} {features}x{inputs} {rows}");
                if choices.get(&name).is_none_or(|&variant| variant >= VARIANTS) {
                    let times =
                        (0..VARIANTS).map(|variant| seconds(matrix, rows, variant)).collect::<Result<Vec<_>>>()?;
                    choices.insert(
                        name.clone(),
                        (0..VARIANTS).min_by(|&a, &b| times[a].total_cmp(&times[b])).unwrap_or(0),
                    );
                }
                tuning.0.insert(key, choices[&name]);
            }
        }
        Ok(tuning)
    }

    pub fn variant(&self, matrix: &Matrix, rows: usize) -> Option<usize> {
        let &(timed_rows, _) = SIZES.iter().find(|&&(_, most)| rows <= most)?;
        self.0.get(&key(matrix, timed_rows)?).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::suite::Encoding;

    #[test]
    fn only_what_is_not_remembered_is_timed() {
        let down = Matrix {
            encoding: Some(Encoding::Nvfp4),
            features: 5120,
            inputs: 17408,
            tile_bytes: 50 << 20,
            ..Matrix::default()
        };
        let (portable, small) =
            (Matrix { encoding: None, ..down }, Matrix { features: 128, tile_bytes: 1 << 20, ..down });
        let mut choices = Choices::from([("w4a4 5120x17408 96".into(), 1), ("w4a4 5120x17408 288".into(), 99)]);
        let mut timed = Vec::new();
        let tuning = Tuning::complete(&mut choices, [down, portable, small, down].iter(), 600, |_, rows, variant| {
            timed.push(rows);
            Ok(if variant == 2 { 1.0 } else { 2.0 })
        });
        assert_eq!(timed, [288, 288, 288, 576, 576, 576]);
        let tuning = tuning.unwrap();
        assert_eq!(
            [1, 160, 161, 800, 801].map(|rows| tuning.variant(&down, rows)),
            [Some(1), Some(1), Some(2), Some(2), None]
        );
        assert_eq!((tuning.variant(&small, 96), choices.len()), (None, 3));
    }
}
