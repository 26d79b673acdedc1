//! Where the joint head keeps its streams, and the tables that tell its blocks what they own. No driver in here.

use super::tables::MOST_READS;
use crate::driver::Address;
use crate::params::*;
use hunch_core::joint::{MAX_FIELDS, Sizes};
use hunch_core::pass::Pass;
use hunch_core::{Error, Result};
use std::ops::Range;

/// Options go through the head this many at a time, and a pass's fields all at once.
pub const BATCH: usize = 256;
const _: () = assert!(BATCH <= MAX_FIELDS, "a place that holds a pass's fields must hold a batch of options");
/// The prompt spends more rows than this on an option, even one with no description.
const LEAST_OPTION_ROWS: usize = 8;

/// Places in one stretch of scratch memory. All are FP32 and hold a pass's fields or a batch of options, unless they
/// say otherwise.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub most_options: usize,
    /// A wide head has blocks enough with fewer cuts of its keys.
    pub split_keys: usize,
    pub tables: Address,
    /// Each field's question, and then each field's last row.
    pub pooled: Address,
    /// Holds a batch of options.
    pub lexical: Address,
    /// A row for every option.
    pub options: Address,
    pub scores: Address,
    pub logits: Address,
    pub fields: Address,
    pub normed: Address,
    pub mixed: Address,
    /// Rows as wide as the widest layer.
    pub inner: Address,
    pub partials: Address,
    pub partial_scales: Address,
    pub bytes: usize,
    pub lexical_bytes: usize,
}

impl Layout {
    pub fn new(sizes: Sizes, max_pass_rows: usize, start: Address) -> Self {
        let Sizes { hidden, width, heads, feedforward, .. } = sizes;
        let most_options = MOST_READS.max(max_pass_rows / LEAST_OPTION_ROWS);
        let split_keys = 2 * width;
        let partial_rows = max_pass_rows.max(MAX_FIELDS).div_ceil(split_keys) * MAX_FIELDS;
        let mut bytes = 0;
        let mut take = |values: usize| {
            let next = bytes + (4 * values).next_multiple_of(256);
            start + std::mem::replace(&mut bytes, next) as u64
        };
        Self {
            most_options,
            split_keys,
            // At worst an option has a span, an owner and a tile, and a field two spans, options, a kind and two tiles.
            tables: take(7 * most_options + 15 * MAX_FIELDS),
            pooled: take(2 * MAX_FIELDS * hidden),
            lexical: take(BATCH * hidden),
            options: take(most_options * width),
            scores: take(most_options),
            logits: take(most_options),
            fields: take(MAX_FIELDS * width),
            normed: take(MAX_FIELDS * width),
            mixed: take(MAX_FIELDS * width),
            inner: take(MAX_FIELDS * hidden.max(feedforward).max(4 * width)),
            partials: take(partial_rows * width),
            partial_scales: take(partial_rows * heads * 2),
            bytes,
            lexical_bytes: BATCH * hidden * 4,
        }
    }

    pub fn admit(&self, pass: &Pass) -> Result<()> {
        let options = pass.outputs();
        let most = self.most_options;
        if options > most {
            return Err(Error(format!(
                "a pass of {options} options is over the card's {most}. A longer context has room for more."
            )));
        }
        Ok(())
    }
}

/// What one launch of the attention works on.
#[derive(Clone, Debug, PartialEq)]
pub struct Attending {
    /// The rows that attend: options, or fields.
    pub queries: Range<usize>,
    pub tiles: Range<usize>,
    pub most_keys: usize,
}

#[derive(Debug, Default)]
pub struct Tables {
    /// Rows of the pass, in the order of [`Layout::pooled`].
    pub field_spans: Vec<JointRange>,
    pub own_options: Vec<JointRange>,
    pub kinds: Vec<i32>,
    pub option_spans: Vec<JointRange>,
    pub owners: Vec<i32>,
    pub tiles: Vec<JointTile>,
}

/// Who attends to what.
pub struct Attentions {
    pub option_batches: Vec<Attending>,
    pub fields_to_fields: Attending,
    pub fields_to_memory: Attending,
}

fn range(range: Range<usize>) -> JointRange {
    JointRange { first: range.start as i32, count: range.len() as i32 }
}

impl Tables {
    pub fn new(pass: &Pass) -> (Self, Attentions) {
        let mut this = Self::default();
        let mut last_rows = Vec::new();
        let mut requests = Vec::new();
        for read in pass.joint_reads() {
            let rows = pass.segments()[read.segment].joint_rows();
            let in_pass = |span: &Range<usize>| range(rows.start + span.start..rows.start + span.end);
            let first_field = this.kinds.len();
            let first_option = this.owners.len();
            for field in &read.fields {
                let options = this.owners.len()..this.owners.len() + field.options.len();
                this.owners.resize(options.end, this.kinds.len() as i32);
                this.own_options.push(range(options));
                this.option_spans.extend(field.options.iter().map(in_pass));
                this.field_spans.push(in_pass(&field.question));
                last_rows.push(range(rows.end - 1..rows.end));
                this.kinds.push(field.kind as i32);
            }
            requests.push([rows.clone(), first_field..this.kinds.len(), first_option..this.owners.len()]);
        }
        this.field_spans.extend(last_rows);

        let fields = 0..this.kinds.len();
        let options = this.owners.len();
        let batch = |first: usize| {
            this.cut(first..options.min(first + BATCH), requests.iter().map(|[rows, _, options]| (options, rows)))
        };
        let attentions = Attentions {
            option_batches: (0..options).step_by(BATCH).map(batch).collect(),
            fields_to_fields: this.cut(fields.clone(), requests.iter().map(|[_, fields, _]| (fields, fields))),
            fields_to_memory: this.cut(fields, requests.iter().map(|[rows, fields, _]| (fields, rows))),
        };
        (this, attentions)
    }

    /// Adds the tiles of those `queries`, counted from their first, given each request's queries and keys.
    fn cut<'a>(
        &mut self,
        queries: Range<usize>,
        requests: impl Iterator<Item = (&'a Range<usize>, &'a Range<usize>)>,
    ) -> Attending {
        let first_tile = self.tiles.len();
        let step = JOINT_TILE_QUERIES as usize;
        let mut most_keys = 0;
        for (own, keys) in requests {
            let [start, end] = [own.start, own.end].map(|at| at.clamp(queries.start, queries.end) - queries.start);
            for first in (start..end).step_by(step) {
                self.tiles.push(JointTile { queries: range(first..end.min(first + step)), keys: range(keys.clone()) });
                most_keys = most_keys.max(keys.len());
            }
        }
        Attending { queries, tiles: first_tile..self.tiles.len(), most_keys }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hunch_core::pass::{Field, Mask};

    fn pass(requests: &[(usize, usize)]) -> Pass {
        let mut pass = Pass::default();
        for &(rows, options) in requests {
            let segment = pass.push(&vec![0; rows], None, Mask::Causal);
            pass.read_jointly(segment, vec![Field { kind: 1, question: 0..1, options: vec![1..2; options] }]);
        }
        pass
    }

    #[test]
    fn a_tile_never_spans_two_requests_or_two_batches() {
        let (tables, attentions) = Tables::new(&pass(&[(900, 250), (30, 10)]));
        let batch = |queries, tiles, most_keys| Attending { queries, tiles, most_keys };
        assert_eq!(attentions.option_batches, [batch(0..256, 0..5, 900), batch(256..260, 5..6, 30)]);
        let tiles = tables.tiles[3..6].iter().map(|tile| [tile.queries.first, tile.queries.count, tile.keys.first]);
        assert_eq!(Vec::from_iter(tiles), [[192, 58, 0], [250, 6, 900], [0, 4, 900]]);
    }

    #[test]
    fn more_options_than_a_prompt_could_hold_are_refused() {
        let sizes =
            Sizes { hidden: 4096, width: 1024, evidence_layers: 2, field_layers: 4, heads: 16, feedforward: 4096 };
        let layout = Layout::new(sizes, 65_536, 0);
        assert!(layout.admit(&pass(&[(2, 8192)])).is_ok() && layout.bytes < 112 << 20, "{layout:?}");
        assert!(layout.admit(&pass(&[(2, 8193)])).unwrap_err().0.contains("8193 options is over the card's 8192"));
    }
}
