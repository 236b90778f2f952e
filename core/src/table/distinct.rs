//! The distinct keys of a micro-batch, in the order in which servers want them.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{Keys, Placement};
use crate::dataset::Batch;
use crate::ports::NO_ROW;
use crate::protocol::{Bulk, Recycler};

/// Distinct keys, sorted by shard, so that each server's and each thread's share is one slice.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeySet {
    pub(crate) keys: Bulk<u64>,
    pub(crate) tables: Bulk<u16>,
}

impl KeySet {
    pub(crate) fn as_keys(&self) -> Keys<'_> {
        Keys { keys: &self.keys, tables: &self.tables }
    }

    pub(crate) fn slice(&self, span: core::ops::Range<usize>) -> Self {
        Self { keys: self.keys.slice(span.clone()), tables: self.tables.slice(span) }
    }

    pub(crate) fn len(&self) -> usize {
        self.keys.len()
    }
}

/// Stands for the table of a slot that the program does not read.
const UNREAD: u16 = u16::MAX;

/// Finds distinct keys in a small open-addressed table. One serves many micro-batches, and stays in the cache.
///
/// It works in passes whose branches are predictable, and in which no store's address waits for a load from that table.
/// One pass that did it all took nearly twice as long.
#[derive(Debug, Default)]
pub(crate) struct Distinct {
    /// The position of a key's first occurrence, or `NO_ROW`.
    slots: Vec<u32>,
    /// The positions of first occurrences, in order, and their shards.
    firsts: Vec<u32>,
    shards: Vec<u16>,
    shard_starts: Vec<u32>,
    /// By the position of a first occurrence, the key's place among the distinct ones.
    sorted_place: Vec<u32>,
    table_of_key: Vec<u16>,
    /// For each distinct key, the last row that counted it.
    last_row: Vec<u32>,
    keys: Recycler<u64>,
    tables: Recycler<u16>,
    counts: Recycler<[u32; 2]>,
}

impl Distinct {
    /// The distinct ones of `all`, which are in any order. `places` gets each key's place among them.
    pub(crate) fn find(&mut self, placement: &Placement, all: Keys<'_>, places: &mut Vec<u32>) -> KeySet {
        places.resize(all.keys.len(), 0);
        self.find_firsts(all, places);
        let len = self.list_firsts(all.tables, places);
        let distinct = self.sort(placement, all, len);
        let sorted_place = &self.sorted_place[..];
        places.iter_mut().for_each(|place| *place = sorted_place[*place as usize]);
        distinct
    }

    /// As [`find`](Self::find), for the keys of `batch`. Those of a slot without a table get `NO_ROW`.
    pub(crate) fn find_in_batch(
        &mut self,
        placement: &Placement,
        batch: &Batch,
        table_of_slot: &[Option<u16>],
        places: &mut Vec<u32>,
    ) -> KeySet {
        if (0..).zip(table_of_slot).all(|(slot, &table)| table == Some(slot)) {
            return self.find(placement, Keys { keys: batch.keys(), tables: batch.slots() }, places);
        }
        let mut tables = core::mem::take(&mut self.table_of_key);
        tables.clear();
        tables.extend(batch.slots().iter().map(|&slot| table_of_slot[usize::from(slot)].unwrap_or(UNREAD)));
        let distinct = self.find(placement, Keys { keys: batch.keys(), tables: &tables }, places);
        self.table_of_key = tables;
        distinct
    }

    /// The shows and clicks of `len` distinct keys, from the `places` of the keys of `batch`. A key counts once in a row,
    /// and a row is a click if its label number `label` is above zero.
    #[inline(never)]
    pub(crate) fn count(&mut self, batch: &Batch, label: usize, places: &[u32], len: usize) -> Bulk<[u32; 2]> {
        let mut counts = self.counts.take(len);
        counts.fill([0, 0]);
        self.last_row.clear();
        self.last_row.resize(len, NO_ROW);
        let (totals, last_row) = (&mut counts[..len], &mut self.last_row[..len]);
        for row in 0..batch.rows() {
            let is_click = batch.row_labels(row).get(label).is_some_and(|&label| label > 0.0);
            // Both counts are added at once. Neither can pass the number of rows.
            let both: u64 = bytemuck::cast([1, u32::from(is_click)]);
            for &place in &places[batch.row_keys(row)] {
                if let Some(last) = last_row.get_mut(place as usize)
                    && core::mem::replace(last, row as u32) != row as u32
                {
                    let total = &mut totals[place as usize];
                    *total = bytemuck::cast(bytemuck::cast::<_, u64>(*total) + both);
                }
            }
        }
        self.counts.share(counts)
    }

    /// Gives each key the position of its first occurrence.
    #[inline(never)]
    fn find_firsts(&mut self, all: Keys<'_>, firsts: &mut [u32]) {
        /// The table is sparse while it fits the cache, because a collision costs more than the rest of a key's work.
        const SPARSE_MAX: usize = 1 << 14;
        let len = firsts.len();
        let size = (4 * len).min(SPARSE_MAX).max(len + len / 2 + 2).next_power_of_two();
        self.slots.clear();
        self.slots.resize(size, NO_ROW);
        let (slots, keys, tables, shift) =
            (&mut self.slots[..], &all.keys[..len], &all.tables[..len], 64 - size.ilog2());
        for (position, first) in firsts.iter_mut().enumerate() {
            let (key, table) = (keys[position], tables[position]);
            // Cheaper than the placement's hash, which only distinct keys need.
            let spread = key.wrapping_add(u64::from(table) << 40).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let mut at = (spread >> shift) as usize;
            loop {
                // A new key meets an empty slot and so is compared with itself. Only a collision branches.
                let found = (slots[at] as usize).min(position);
                if keys[found] == key && tables[found] == table {
                    (slots[at], *first) = (found as u32, found as u32);
                    break;
                }
                at = (at + 1) & (size - 1);
            }
        }
    }

    /// Lists the first occurrences that have a table, and counts them.
    #[inline(never)]
    fn list_firsts(&mut self, tables: &[u16], first_of_key: &[u32]) -> usize {
        self.firsts.resize(self.firsts.len().max(first_of_key.len()), 0);
        self.sorted_place.resize(self.firsts.len(), NO_ROW);
        let (firsts, mut len) = (&mut self.firsts[..], 0);
        for (position, &first) in (0..first_of_key.len() as u32).zip(first_of_key) {
            firsts[len] = position;
            len += usize::from(first == position);
        }
        let mut kept = 0;
        for place in 0..len {
            let first = firsts[place];
            (firsts[kept], self.sorted_place[first as usize]) = (first, NO_ROW);
            kept += usize::from(tables[first as usize] != UNREAD);
        }
        kept
    }

    /// Sorts the first `len` listed keys by shard, and notes where each went.
    #[inline(never)]
    fn sort(&mut self, placement: &Placement, all: Keys<'_>, len: usize) -> KeySet {
        self.shard_starts.clear();
        self.shard_starts.resize(placement.shards, 0);
        self.shards.resize(len, 0);
        let (firsts, starts, sorted_place) =
            (&self.firsts[..len], &mut self.shard_starts[..], &mut self.sorted_place[..]);
        for (&first, shard) in firsts.iter().zip(&mut self.shards) {
            *shard = placement.shard_of(placement.hash(all.tables[first as usize], all.keys[first as usize])) as u16;
        }
        self.shards.iter().for_each(|&shard| starts[usize::from(shard)] += 1);
        starts.iter_mut().fold(0, |start, count| start + core::mem::replace(count, start));

        let (mut keys, mut tables) = (self.keys.take(len), self.tables.take(len));
        let (sorted_keys, sorted_tables) = (&mut keys[..len], &mut tables[..len]);
        for (&first, &shard) in firsts.iter().zip(&self.shards) {
            let (first, place) = (first as usize, starts[usize::from(shard)]);
            (starts[usize::from(shard)], sorted_place[first]) = (place + 1, place);
            (sorted_keys[place as usize], sorted_tables[place as usize]) = (all.keys[first], all.tables[first]);
        }
        KeySet { keys: self.keys.share(keys), tables: self.tables.share(tables) }
    }
}

/// The sum of the `counts` that each of `len` distinct keys gets from its `places`.
pub(crate) fn total_counts(places: &[u32], counts: impl IntoIterator<Item = [u32; 2]>, len: usize) -> Bulk<[u32; 2]> {
    let mut totals = alloc::vec![[0u32; 2]; len];
    for (&place, counts) in places.iter().zip(counts) {
        let total = &mut totals[place as usize];
        *total = [0, 1].map(|count| total[count].saturating_add(counts[count]));
    }
    totals.into()
}
