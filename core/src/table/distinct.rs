//! The distinct keys of a micro-batch, in the order in which servers want them.

use alloc::vec::Vec;
use core::hint::select_unpredictable;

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
    /// Shows in the low half, and clicks in the high one.
    counts: u64,
    /// The last example that counted it.
    example: u32,
    table: u16,
    shard: u16,
}

/// Finds distinct keys in a small open-addressed table. One serves many micro-batches, and stays in the cache.
#[derive(Debug, Default)]
pub(crate) struct Distinct {
    /// Places in `found`, or `NO_ROW`. Its length is a power of two.
    slots: Vec<u32>,
    /// Room for every key. The first `len` are in use, and the others have no counts and no example.
    found: Vec<Found>,
    len: usize,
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
        /// The table is sparse while it fits the cache, because a collision costs more than the rest of a key's work.
        const SPARSE_MAX: usize = 1 << 14;
        self.slots.clear();
        self.slots.resize((4 * keys).min(SPARSE_MAX).max(keys + keys / 2 + 2).next_power_of_two(), NO_ROW);
        self.found[..self.len].fill(Found::default());
        self.found.resize(self.found.len().max(keys + 1), Found::default());
        (self.len, self.examples) = (0, 0);
    }

    /// Starts the next example. A key counts once in each.
    #[inline(always)]
    pub(crate) fn next_example(&mut self) {
        self.examples += 1;
    }

    /// Adds a key to the current example, and gives its place among the keys found so far.
    #[inline(always)]
    pub(crate) fn add(&mut self, table: u16, key: u64, [shows, clicks]: [u32; 2]) -> u32 {
        let counts = u64::from(shows) | u64::from(clicks) << 32;
        add(
            &mut self.slots,
            &mut self.found,
            &mut self.len,
            Found { key, counts, example: self.examples, table, shard: 0 },
        )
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
        let start = places.len();
        places.resize(start + batch.keys().len(), NO_ROW);
        for row in 0..batch.rows() {
            self.next_example();
            let is_click = batch.row_labels(row).get(label).is_some_and(|&label| label > 0.0);
            let span = batch.row_keys(row);
            let (keys, slots) = (&batch.keys()[span.clone()], &batch.slots()[span.clone()]);
            self.add_row(keys, slots, table_of_slot, 1 | u64::from(is_click) << 32, &mut places[start..][span]);
        }
    }

    /// By itself, so that its loop has the registers.
    #[inline(never)]
    fn add_row(&mut self, keys: &[u64], slots: &[u16], table_of_slot: &[Option<u16>], counts: u64, places: &mut [u32]) {
        let (index, found, mut len, example) = (&mut self.slots[..], &mut self.found[..], self.len, self.examples);
        for ((&key, &slot), place) in keys.iter().zip(slots).zip(places) {
            if let Some(&Some(table)) = table_of_slot.get(usize::from(slot)) {
                *place = add(index, found, &mut len, Found { key, counts, example, table, shard: 0 });
            }
        }
        self.len = len;
    }

    /// The keys sorted by shard, with their shows and clicks. `places` are changed to places among these.
    pub(crate) fn finish(&mut self, placement: &Placement, places: &mut [u32]) -> (KeySet, Bulk<[u32; 2]>) {
        self.shard_starts.clear();
        self.shard_starts.resize(placement.shards, 0);
        for found in &mut self.found[..self.len] {
            found.shard = placement.shard_of(placement.hash(found.table, found.key)) as u16;
            self.shard_starts[usize::from(found.shard)] += 1;
        }
        self.shard_starts.iter_mut().fold(0, |start, count| start + core::mem::replace(count, start));

        let len = self.len;
        let (mut keys, mut tables, mut counts) = (self.keys.take(len), self.tables.take(len), self.counts.take(len));
        self.sorted_place.clear();
        self.sorted_place.extend(self.found[..len].iter().map(|found| {
            let next = &mut self.shard_starts[usize::from(found.shard)];
            let place = *next as usize;
            *next += 1;
            (keys[place], tables[place], counts[place]) =
                (found.key, found.table, [found.counts as u32, (found.counts >> 32) as u32]);
            place as u32
        }));
        places.iter_mut().for_each(|place| *place = self.sorted_place.get(*place as usize).copied().unwrap_or(NO_ROW));
        (KeySet { keys: self.keys.share(keys), tables: self.tables.share(tables) }, self.counts.share(counts))
    }
}

/// Whether a key is new is hard to predict, so nothing branches on that: the next free entry gets the key in any case,
/// and a new key takes it. Only a collision branches.
#[inline(always)]
fn add(slots: &mut [u32], found: &mut [Found], len: &mut usize, new: Found) -> u32 {
    // Cheaper than the placement's hash, which only distinct keys need.
    let spread = new.key.wrapping_add(u64::from(new.table) << 40).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mut at = ((u128::from(spread) * slots.len() as u128) >> 64) as usize;
    (found[*len].key, found[*len].table) = (new.key, new.table);
    loop {
        let place = slots[at].min(*len as u32);
        let known = &mut found[place as usize];
        if known.key == new.key && known.table == new.table {
            known.counts = known.counts.wrapping_add(select_unpredictable(known.example == new.example, 0, new.counts));
            (known.example, slots[at]) = (new.example, place);
            *len += usize::from(place as usize == *len);
            return place;
        }
        at = (at + 1) & (slots.len() - 1);
    }
}
