//! Rows that are held for later or sent to another worker. A row's bytes lie together, so a shuffle reads it in one go.

use alloc::vec::Vec;

use bytemuck::cast_slice;

use super::{Batch, Schema};

const HAS_VALUES: u32 = 1 << 31;

/// The layout of a row: its key count, weight, labels, dense floats, keys, slots, and values unless all are 1.
#[derive(Clone, Copy, Debug)]
pub(super) struct Packing {
    labels: usize,
    dense: usize,
    /// A slot takes one byte where the schema allows it.
    slot_bytes: usize,
}

impl Packing {
    pub(super) fn new(schema: &Schema) -> Self {
        let slot_bytes = if schema.sparse.len() <= 256 { 1 } else { 2 };
        Self { labels: schema.labels.len(), dense: schema.dense_width(), slot_bytes }
    }

    fn len_of(&self, count: u32) -> usize {
        let key_bytes = 8 + self.slot_bytes + if count & HAS_VALUES == 0 { 0 } else { 4 };
        (4 * (2 + self.labels + self.dense)).saturating_add(key_bytes.saturating_mul((count & !HAS_VALUES) as usize))
    }

    /// Replaces `bytes` with the rows of `batch`.
    pub(super) fn pack(&self, batch: &Batch, bytes: &mut Vec<u8>) {
        let count_of = |row| {
            let keys = batch.row_keys(row);
            let valued = batch.values().is_some_and(|values| values[keys.clone()].iter().any(|&value| value != 1.0));
            keys.len() as u32 | if valued { HAS_VALUES } else { 0 }
        };
        bytes.clear();
        bytes.reserve_exact((0..batch.rows()).map(|row| self.len_of(count_of(row))).sum());
        for row in 0..batch.rows() {
            let (keys, count) = (batch.row_keys(row), count_of(row));
            bytes.extend_from_slice(cast_slice(&[count, batch.weights[row].to_bits()]));
            bytes.extend_from_slice(cast_slice(batch.row_labels(row)));
            bytes.extend_from_slice(cast_slice(batch.row_dense(row)));
            bytes.extend_from_slice(cast_slice(&batch.keys[keys.clone()]));
            match self.slot_bytes {
                1 => bytes.extend(batch.slots[keys.clone()].iter().map(|&slot| slot as u8)),
                _ => bytes.extend_from_slice(cast_slice(&batch.slots[keys.clone()])),
            }
            if count & HAS_VALUES != 0 {
                bytes.extend_from_slice(cast_slice(&batch.values[keys]));
            }
        }
    }

    /// The row at the start of `bytes`, if it is whole.
    #[inline]
    pub(super) fn first_row<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        bytes.get(..self.len_of(u32::from_le_bytes(*bytes.first_chunk()?)))
    }

    pub(super) fn is_skipped(row: &[u8]) -> bool {
        bytemuck::pod_read_unaligned::<f32>(&row[4..8]) < 0.0
    }

    /// Each row of `bytes`, with its offset.
    pub(super) fn rows<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = (usize, &'a [u8])> {
        let mut end = 0;
        core::iter::from_fn(move || {
            let row = self.first_row(&bytes[end..])?;
            end += row.len();
            Some((end - row.len(), row))
        })
    }

    /// Appends the row at the start of `bytes` to `batch`.
    #[inline]
    pub(super) fn unpack(&self, bytes: &[u8], batch: &mut Batch) {
        let floats = |bytes| <[u8]>::as_chunks::<4>(bytes).0.iter().map(|&float| f32::from_le_bytes(float));
        let (head, rest) = bytes.split_at(8);
        let [count, weight]: [u32; 2] = bytemuck::pod_read_unaligned(head);
        let len = (count & !HAS_VALUES) as usize;
        let (labels, rest) = rest.split_at(4 * self.labels);
        let (dense, rest) = rest.split_at(4 * self.dense);
        let (keys, rest) = rest.split_at(8 * len);
        let (slots, values) = rest.split_at(self.slot_bytes * len);
        batch.labels.extend(floats(labels));
        batch.dense.extend(floats(dense));
        if count & HAS_VALUES != 0 {
            batch.values.resize(batch.keys.len(), 1.0);
            batch.values.extend(floats(&values[..4 * len]));
        }
        batch.keys.extend(keys.as_chunks().0.iter().map(|&key| u64::from_le_bytes(key)));
        match self.slot_bytes {
            1 => batch.slots.extend(slots.iter().map(|&slot| u16::from(slot))),
            _ => batch.slots.extend(slots.as_chunks().0.iter().map(|&slot| u16::from_le_bytes(slot))),
        }
        batch.end_row(f32::from_bits(weight));
    }
}
