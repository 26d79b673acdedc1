//! Brings a panel's embedding rows to the card. The table itself stays in the checkpoint's map.

use crate::card::Card;
use crate::driver::{Context, Shared};
use hunch_core::formats::{Format, to_bf16};
use hunch_core::tensor::{Bytes, Tensor};
use rayon::prelude::*;
use std::sync::Arc;

/// Keeps the table in memory, since a request would otherwise wait for the disk on each token that it is the first
/// to use. Returns it if the card can fetch rows itself, which across PCIe is several times as fast as staging them.
pub fn pin(context: &Arc<Context>, card: &Card, embedding: &Tensor) -> Option<Shared<Bytes>> {
    embedding.values.keep_resident();
    let is_readable = embedding.format == Format::Bf16 && embedding.values.as_ptr().addr().is_multiple_of(4);
    if card.integrated || !is_readable || !embedding.values.is_file() {
        return None;
    }
    let (table, outcome) = Shared::pinned(context, embedding.values.clone());
    outcome.is_ok().then_some(table)
}

/// Writes the tokens' rows as BF16.
pub fn stage(embedding: &Tensor, tokens: &[u32], rows: &mut [u8]) {
    rows.par_chunks_mut(2 * embedding.columns).zip(tokens).with_min_len(32).for_each(|(to, &token)| {
        if embedding.format == Format::Bf16 {
            return to.copy_from_slice(embedding.row_values(token as usize));
        }
        let mut row = vec![0.0; embedding.columns];
        embedding.decode_row(token as usize, &mut row);
        to.as_chunks_mut().0.iter_mut().zip(row).for_each(|(to, value)| *to = to_bf16(value).to_le_bytes());
    });
}
