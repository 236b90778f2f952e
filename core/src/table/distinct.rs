//! The distinct keys of a micro-batch, in the order in which servers want them.

use alloc::vec::Vec;

use bytemuck::Pod;
use serde::{Deserialize, Serialize};
use wide::i32x4;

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
const NO_SHARD: u32 = u32::MAX;

/// Finds distinct keys in a small open-addressed table. One serves many micro-batches, and stays in the cache.
///
/// It works in passes whose branches are predictable, and in which no store's address waits for a load from that table.
/// One pass that did it all took nearly twice as long.
#[derive(Debug, Default)]
pub(crate) struct Distinct {
    /// The position of a key's first occurrence. Short ones leave more of the first-level cache to the keys.
    short_slots: Vec<u16>,
    slots: Vec<u32>,
    /// The positions of first occurrences, in order, and their shards.
    firsts: Vec<u32>,
    shards: Vec<u32>,
    shard_starts: Vec<u32>,
    /// By the position of a first occurrence, the key's place among the distinct ones.
    sorted_place: Vec<u32>,
    table_of_key: Vec<u16>,
    /// For each distinct key, its shows and clicks, and the last row that counted it.
    totals: Vec<u64>,
    last_row: Vec<u32>,
    keys: Recycler<u64>,
    tables: Recycler<u16>,
    counts: Recycler<[u32; 2]>,
}

impl Distinct {
    /// The distinct ones of `all`, which are in any order. `places` gets each key's place among them.
    pub(crate) fn find(&mut self, placement: &Placement, all: Keys<'_>, places: &mut Vec<u32>) -> KeySet {
        places.resize(all.keys.len(), 0);
        match all.keys.len() <= u16::MAX.into() {
            true => find_firsts(all, &mut self.short_slots, places),
            false => find_firsts(all, &mut self.slots, places),
        }
        self.list_firsts(places);
        let distinct = self.sort(placement, all);
        let sorted_place = &self.sorted_place[..];
        for_each_unrolled(places, |place| *place = sorted_place[*place as usize]);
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
        if tables_are_slots(table_of_slot) {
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
    pub(crate) fn count(
        &mut self,
        batch: &Batch,
        table_of_slot: &[Option<u16>],
        label: usize,
        places: &[u32],
        len: usize,
    ) -> Bulk<[u32; 2]> {
        self.totals.clear();
        self.totals.resize(len, 0);
        self.last_row.clear();
        if !(tables_are_slots(table_of_slot) && slots_rise(batch)) {
            self.last_row.resize(len, NO_ROW);
        }
        let (totals, last_row) = (&mut self.totals[..], &mut self.last_row[..]);
        for row in 0..batch.rows() {
            let is_click = batch.row_labels(row).get(label).is_some_and(|&label| label > 0.0);
            // Both counts are added at once. Neither can pass the number of rows.
            let (both, places): (u64, _) = (bytemuck::cast([1, u32::from(is_click)]), &places[batch.row_keys(row)]);
            if last_row.len() < len {
                let (fours, rest) = places.as_chunks::<4>();
                fours.iter().for_each(|four| four.iter().for_each(|&place| totals[place as usize] += both));
                rest.iter().for_each(|&place| totals[place as usize] += both);
                continue;
            }
            for &place in places {
                if let Some(last) = last_row.get_mut(place as usize)
                    && core::mem::replace(last, row as u32) != row as u32
                {
                    totals[place as usize] += both;
                }
            }
        }
        let mut counts = self.counts.take(len);
        counts.copy_from_slice(bytemuck::cast_slice(totals));
        self.counts.share(counts)
    }

    /// Lists the positions that are their keys' first occurrences.
    #[inline(never)]
    fn list_firsts(&mut self, first_of_key: &[u32]) {
        self.firsts.clear();
        let (blocks, rest) = first_of_key.as_chunks::<64>();
        for (block, base) in blocks.iter().zip((0..).step_by(64)) {
            let (mut positions, mut found) = (i32x4::from_array([0, 1, 2, 3]) + base as i32, 0u64);
            for (&four, shift) in block.as_chunks::<4>().0.iter().zip((0..64).step_by(4)) {
                found |= u64::from(positions.simd_eq(bytemuck::cast::<_, i32x4>(four)).to_bitmask()) << shift;
                positions += i32x4::splat(4);
            }
            self.firsts.extend((0..found.count_ones()).map(|_| {
                let position = base + found.trailing_zeros();
                found &= found - 1;
                position
            }));
        }
        let rest = (64 * blocks.len() as u32..).zip(rest);
        self.firsts.extend(rest.filter(|(position, first)| position == *first).map(|(position, _)| position));
    }

    /// Sorts the listed keys that have a table by shard, and notes where each went.
    #[inline(never)]
    fn sort(&mut self, placement: &Placement, all: Keys<'_>) -> KeySet {
        self.sorted_place.resize(self.sorted_place.len().max(all.keys.len()), NO_ROW);
        self.shard_starts.clear();
        self.shard_starts.resize(placement.shards, 0);
        self.shards.resize(self.firsts.len(), 0);
        let (keys, tables) = (all.keys, &all.tables[..all.keys.len()]);
        let (starts, sorted_place) = (&mut self.shard_starts[..], &mut self.sorted_place[..keys.len()]);
        for (&first, shard) in self.firsts.iter().zip(&mut self.shards) {
            *shard = match tables[first as usize] {
                UNREAD => NO_SHARD,
                table => placement.shard_of(placement.hash(table, keys[first as usize])) as u32,
            };
            starts.get_mut(*shard as usize).into_iter().for_each(|count| *count += 1);
        }
        let len = starts.iter_mut().fold(0, |start, count| start + core::mem::replace(count, start)) as usize;

        let (mut key_list, mut table_list) = (self.keys.take(len), self.tables.take(len));
        let (sorted_keys, sorted_tables) = (&mut key_list[..len], &mut table_list[..len]);
        for (&first, &shard) in self.firsts.iter().zip(&self.shards) {
            let first = first as usize;
            sorted_place[first] = starts.get_mut(shard as usize).map_or(NO_ROW, |next| {
                let place = core::mem::replace(next, *next + 1);
                (sorted_keys[place as usize], sorted_tables[place as usize]) = (keys[first], tables[first]);
                place
            });
        }
        KeySet { keys: self.keys.share(key_list), tables: self.tables.share(table_list) }
    }
}

/// Gives each key the position of its first occurrence. No position is the highest `Slot`, which marks an empty one.
#[inline(never)]
fn find_firsts<Slot: Pod + Into<u32>>(all: Keys<'_>, slots: &mut Vec<Slot>, firsts: &mut [u32]) {
    /// The table is sparse while it fits the cache, because a collision costs more than the rest of a key's work.
    const SPARSE_MAX: usize = 1 << 14;
    let len = firsts.len();
    slots.resize((4 * len).min(SPARSE_MAX).max(len + len / 2 + 2).next_power_of_two(), Slot::zeroed());
    bytemuck::cast_slice_mut(slots).fill(u8::MAX);
    let (slots, keys, tables) = (&mut slots[..], &all.keys[..len], &all.tables[..len]);
    let Some(mask) = slots.len().checked_sub(1) else { return };
    // A new key meets an empty slot and so is compared with itself. Only a collision branches.
    let mut claim = |at: usize, position: usize| {
        let slot = &mut slots[at & mask];
        let found = ((*slot).into() as usize).min(position);
        (keys[found] == keys[position] && tables[found] == tables[position]).then(|| {
            *slot = bytemuck::pod_read_unaligned(&found.to_le_bytes()[..size_of::<Slot>()]);
            found as u32
        })
    };
    for position in 0..len {
        // Cheaper than the placement's hash, which only distinct keys need. The product's high bytes are its best.
        let spread = keys[position].wrapping_add(u64::from(tables[position]) << 40).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut at = spread.swap_bytes() as usize;
        firsts[position] = claim(at, position).unwrap_or_else(|| {
            core::hint::cold_path();
            loop {
                at = at.wrapping_add(1);
                if let Some(found) = claim(at, position) {
                    break found;
                }
            }
        });
    }
}

fn tables_are_slots(table_of_slot: &[Option<u16>]) -> bool {
    (0..).zip(table_of_slot).all(|(slot, &table)| table == Some(slot))
}

/// Whether the slots rise within each row, so that no row can have a key twice.
fn slots_rise(batch: &Batch) -> bool {
    let slots = batch.slots();
    let next = slots.get(1..).unwrap_or_default();
    // In pieces whose count fits a slot's type, which doubles the width of the vectors.
    let falls_in =
        |(slots, next): (&[u16], &[u16])| slots.iter().zip(next).map(|(a, b)| u16::from(a >= b)).sum::<u16>();
    let falls: usize = slots.chunks(1 << 15).zip(next.chunks(1 << 15)).map(falls_in).map(usize::from).sum();
    let rows = (0..batch.rows()).map(|row| batch.row_keys(row)).filter(|keys| keys.start > 0 && !keys.is_empty());
    falls == rows.filter(|keys| slots[keys.start - 1] >= slots[keys.start]).count()
}

/// The compiler does not unroll a loop that has a bounds check.
#[inline(always)]
fn for_each_unrolled<T>(items: &mut [T], mut visit: impl FnMut(&mut T)) {
    let (groups, rest) = items.as_chunks_mut::<8>();
    groups.iter_mut().for_each(|group| group.iter_mut().for_each(&mut visit));
    rest.iter_mut().for_each(visit);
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
