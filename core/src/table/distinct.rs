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

#[derive(Clone, Copy, Debug, Default)]
struct Found {
    key: u64,
    /// The last example that counted it.
    example: u32,
    counts: [u32; 2],
    table: u16,
    shard: u16,
}

/// Finds distinct keys in a small open-addressed table. One serves many micro-batches, and stays in the cache.
#[derive(Debug, Default)]
pub(crate) struct Distinct {
    /// Places in `found`, or `NO_ROW`.
    slots: Vec<u32>,
    found: Vec<Found>,
    sorted_place: Vec<u32>,
    shard_starts: Vec<u32>,
    examples: u32,
    keys: Recycler<u64>,
    tables: Recycler<u16>,
    counts: Recycler<[u32; 2]>,
}

impl Distinct {
    /// Starts over, with room for `keys` keys.
    pub(crate) fn start(&mut self, keys: usize) {
        self.slots.clear();
        self.slots.resize((keys + keys / 2 + 1).next_power_of_two(), NO_ROW);
        self.found.clear();
        self.examples = 0;
    }

    /// Starts the next example. A key counts once in each.
    #[inline(always)]
    pub(crate) fn next_example(&mut self) {
        self.examples += 1;
    }

    /// Adds a key to the current example, and gives its place among the keys found so far.
    #[inline(always)]
    pub(crate) fn add(&mut self, table: u16, key: u64, counts: [u32; 2]) -> u32 {
        // Cheaper than the placement's hash, which only distinct keys need.
        let spread = (key ^ key >> 32).wrapping_add(u64::from(table) << 40).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mask = self.slots.len() - 1;
        let mut at = (((spread >> 32) * self.slots.len() as u64) >> 32) as usize;
        loop {
            let place = self.slots[at];
            match self.found.get_mut(place as usize) {
                Some(found) if (found.key == key) & (found.table == table) => {
                    let fresh = u32::from(found.example != self.examples);
                    found.example = self.examples;
                    found.counts = [0, 1].map(|i| found.counts[i].saturating_add(fresh * counts[i]));
                    return place;
                }
                Some(_) => at = (at + 1) & mask,
                None => {
                    self.slots[at] = self.found.len() as u32;
                    self.found.push(Found { key, example: self.examples, counts, table, shard: 0 });
                    return self.slots[at];
                }
            }
        }
    }

    /// Adds the keys of `batch` that a program reads, and appends their places to `places`.
    /// An example is a click if its label number `label` is above zero.
    pub(crate) fn add_batch(
        &mut self,
        batch: &Batch,
        table_of_slot: &[Option<u16>],
        label: usize,
        places: &mut Vec<u32>,
    ) {
        for row in 0..batch.rows() {
            self.next_example();
            let counts = [1, batch.row_labels(row).get(label).is_some_and(|&label| label > 0.0).into()];
            let span = batch.row_keys(row);
            places.extend(batch.keys()[span.clone()].iter().zip(&batch.slots()[span]).map(|(&key, &slot)| {
                match table_of_slot.get(usize::from(slot)) {
                    Some(&Some(table)) => self.add(table, key, counts),
                    _ => NO_ROW,
                }
            }));
        }
    }

    /// The keys sorted by shard, with their shows and clicks. `places` are changed to places among these.
    pub(crate) fn finish(&mut self, placement: &Placement, places: &mut [u32]) -> (KeySet, Bulk<[u32; 2]>) {
        self.shard_starts.clear();
        self.shard_starts.resize(placement.shards, 0);
        for found in &mut self.found {
            found.shard = placement.shard_of(placement.hash(found.table, found.key)) as u16;
            self.shard_starts[usize::from(found.shard)] += 1;
        }
        self.shard_starts.iter_mut().fold(0, |start, count| start + core::mem::replace(count, start));

        let len = self.found.len();
        let (mut keys, mut tables, mut counts) = (self.keys.take(len), self.tables.take(len), self.counts.take(len));
        self.sorted_place.clear();
        self.sorted_place.extend(self.found.iter().map(|found| {
            let next = &mut self.shard_starts[usize::from(found.shard)];
            let place = *next as usize;
            *next += 1;
            (keys[place], tables[place], counts[place]) = (found.key, found.table, found.counts);
            place as u32
        }));
        places.iter_mut().for_each(|place| *place = self.sorted_place.get(*place as usize).copied().unwrap_or(NO_ROW));
        (KeySet { keys: self.keys.share(keys), tables: self.tables.share(tables) }, self.counts.share(counts))
    }
}
