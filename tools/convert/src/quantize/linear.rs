//! One linear module on its way to its new format: encoded a piece at a time, and measured against its source.

use super::recipe::Projections;
use super::{mapped, search};
use anyhow::Result;
use hunch_checkpoint::writer::row_pieces;
use hunch_core::formats::{E2M1_MAX, E4M3_MAX, Format};
use hunch_core::requantize::Encoder;
use hunch_core::tensor::Tensor;
use rayon::prelude::*;
use std::ops::{Add, Range};
use std::sync::{Mutex, MutexGuard};

/// Sums of squares.
#[derive(Clone, Copy, Debug, Default)]
pub struct Squares {
    pub weights: f64,
    /// The sum of the squared errors under the "max" recipe.
    pub max_errors: f64,
    /// The sum of the squared errors of the weights as they are written.
    pub errors: f64,
}

impl Add for Squares {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let weights = self.weights + other.weights;
        let errors = self.errors + other.errors;
        Self { weights, max_errors: self.max_errors + other.max_errors, errors }
    }
}

/// A piece's codes and block scales go to two tensors. It is encoded for the one that asks first.
struct Encoded {
    codes: Vec<u8>,
    block_scales: Vec<u8>,
    squares: Squares,
}

pub struct Linear<'a> {
    pub module: String,
    pub of: &'a Projections,
    pub source: &'a Tensor,
    pub input_scale: Option<f32>,
    encoder: Encoder<'a>,
    searches: bool,
    pieces: Vec<(Range<usize>, Mutex<Option<Encoded>>)>,
}

/// `largest` gives a weight's largest magnitude, for its module's scale.
pub fn all(projections: &[Projections], largest: fn(&Tensor) -> f32, searches: bool) -> Result<Vec<Linear<'_>>> {
    let encoders = projections.par_iter().map(|of| Encoder::for_stack(&of.stack, of.role, largest));
    let mut linears = Vec::new();
    for (of, encoders) in projections.iter().zip(encoders.collect::<Vec<_>>()) {
        linears.extend(encoders?.into_iter().enumerate().map(|(part, encoder)| {
            let source = &of.stack.parts()[part];
            let pieces = row_pieces(source.rows, source.rows * encoder.row_bytes().0);
            let pieces = pieces.into_iter().map(|rows| (rows, Mutex::default())).collect();
            let searches = searches && of.stack.format() == Format::Nvfp4;
            Linear { module: of.module(part), of, source, input_scale: None, encoder, searches, pieces }
        }));
    }
    Ok(linears)
}

/// What a largest magnitude is divided by to give a tensor's scale.
pub fn largest_value(format: Format) -> f32 {
    if format == Format::Fp8 { E4M3_MAX } else { E4M3_MAX * E2M1_MAX }
}

impl Linear<'_> {
    pub fn format(&self) -> Format {
        self.of.stack.format()
    }

    pub fn scale(&self) -> f32 {
        self.encoder.scale
    }

    /// What one row takes in codes and in block scales.
    pub fn row_bytes(&self) -> (usize, usize) {
        self.encoder.row_bytes()
    }

    pub fn pieces(&self) -> Vec<Range<usize>> {
        self.pieces.iter().map(|(rows, _)| rows.clone()).collect()
    }

    /// Gives them once, for one of [`Self::pieces`].
    pub fn take_codes(&self, rows: Range<usize>) -> Vec<u8> {
        self.take(rows, |encoded| &mut encoded.codes)
    }

    pub fn take_block_scales(&self, rows: Range<usize>) -> Vec<u8> {
        self.take(rows, |encoded| &mut encoded.block_scales)
    }

    /// The sums of squares over the pieces that have been taken, in their order.
    pub fn squares(&self) -> Squares {
        let each = self.pieces.iter().filter_map(|(_, piece)| lock(piece).as_ref().map(|encoded| encoded.squares));
        each.fold(Squares::default(), Add::add)
    }

    fn take(&self, rows: Range<usize>, half: fn(&mut Encoded) -> &mut Vec<u8>) -> Vec<u8> {
        let (_, piece) = &self.pieces[self.pieces.partition_point(|(piece, _)| piece.start < rows.start)];
        std::mem::take(half(lock(piece).get_or_insert_with(|| self.encode(rows))))
    }

    fn encode(&self, rows: Range<usize>) -> Encoded {
        let (code_bytes, scale_bytes) = self.row_bytes();
        let mut codes = vec![0; rows.len() * code_bytes];
        let mut block_scales = vec![0; rows.len() * scale_bytes];
        self.encoder.encode(rows.start, &mut codes, &mut block_scales);
        let mut squares = self.measure(&rows, &codes, &block_scales);
        if self.searches {
            let mut weights = vec![0.0; self.source.columns];
            let encoded_rows = codes.chunks_mut(code_bytes).zip(block_scales.chunks_mut(scale_bytes));
            for (row, (codes, block_scales)) in rows.clone().zip(encoded_rows) {
                self.source.decode_row(row, &mut weights);
                search::improve(&weights, self.scale(), codes, block_scales);
            }
            squares.errors = self.measure(&rows, &codes, &block_scales).errors;
        }
        mapped::release_rows(self.source, &rows);
        Encoded { codes, block_scales, squares }
    }

    /// Decodes the bytes as a loader will.
    fn measure(&self, rows: &Range<usize>, codes: &[u8], block_scales: &[u8]) -> Squares {
        let values = codes.to_vec().into();
        let block_scales = block_scales.to_vec().into();
        let format = self.format();
        let scale = self.scale();
        let encoded = Tensor { rows: rows.len(), format, values, block_scales, scale, ..self.source.clone() };
        let mut source = vec![0.0; encoded.columns];
        let mut decoded = vec![0.0; encoded.columns];
        let mut weights = 0.0;
        let mut errors = 0.0;
        for row in rows.clone() {
            self.source.decode_row(row, &mut source);
            encoded.decode_row(row - rows.start, &mut decoded);
            for (&weight, &decoded) in source.iter().zip(&decoded) {
                let error = f64::from(weight - decoded);
                let weight = f64::from(weight);
                weights += weight * weight;
                errors += error * error;
            }
        }
        Squares { weights, max_errors: errors, errors }
    }
}

fn lock(piece: &Mutex<Option<Encoded>>) -> MutexGuard<'_, Option<Encoded>> {
    piece.lock().expect("encoding does not panic")
}
