//! From a key's hash to its row: buckets of one cache line, eight bytes an entry.

use alloc::vec::Vec;

use wide::{i16x8, i32x4};

const ROW_BITS: u32 = 26;
const TABLE_BITS: u32 = 14;
const HASH_BITS: u32 = 64 - ROW_BITS - TABLE_BITS;
const ROW_MASK: u64 = (1 << ROW_BITS) - 1;
/// The high half of no entry, because no table has so high a number.
const EMPTY: u32 = u32::MAX;
const SEATS: usize = 8;

/// An index of fewer buckets costs little, so it grows in large steps, and few of its buckets overflow.
const SMALL: usize = 1 << 9;

/// The most rows in one shard.
pub(crate) const SHARD_ROWS_MAX: usize = 1 << ROW_BITS;

/// The leading bits of an entry: some of the key's hash, then its table. The index alone knows a row's table.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tag(u64);

impl Tag {
    #[inline(always)]
    pub(super) fn new(hash: u64, table: u16) -> Self {
        Self(hash << (64 - HASH_BITS) | u64::from(table) << ROW_BITS)
    }
}

/// Entries in the order of their coming, split so that one comparison looks at all high halves.
#[derive(Clone, Copy, Debug)]
#[repr(align(64))]
pub(super) struct Bucket {
    high: [u32; SEATS],
    low: [u32; SEATS],
}

impl Bucket {
    pub(super) const EMPTY: Self = Self { high: [EMPTY; SEATS], low: [EMPTY; SEATS] };

    /// One bit for each seat whose high half is `high`.
    #[inline(always)]
    fn seats_of(&self, high: u32) -> u32 {
        let halves: [i32x4; 2] = bytemuck::cast(self.high);
        i16x8::from_i32x8_saturate(bytemuck::cast(halves.map(|half| half.simd_eq(i32x4::splat(high as i32)))))
            .to_bitmask()
    }

    #[inline(always)]
    fn entry(&self, seat: u32) -> u64 {
        u64::from(self.high[seat as usize % SEATS]) << 32 | u64::from(self.low[seat as usize % SEATS])
    }

    /// A row with this tag, or a number past the last row. No branch depends on the entries.
    #[inline(always)]
    pub(super) fn guess(&self, tag: Tag) -> u64 {
        // An entry with the tag leaves just its row, and any other leaves more.
        self.entry((self.seats_of((tag.0 >> 32) as u32) | 1 << SEATS).trailing_zeros()) ^ tag.0
    }

    /// Whether later entries went on to the next bucket.
    #[inline(always)]
    pub(super) fn is_full(&self) -> bool {
        self.high[SEATS - 1] != EMPTY
    }

    fn entries(&self) -> impl Iterator<Item = u64> {
        (0..(self.seats_of(EMPTY) | 1 << SEATS).trailing_zeros()).map(|seat| self.entry(seat))
    }
}

/// Growing reads no row, because an entry's place follows from its own bits. A large index grows by a sixth, which keeps
/// it between 9 and 11 bytes a key.
#[derive(Clone, Debug, Default)]
pub(super) struct Index {
    buckets: Vec<Bucket>,
    len: usize,
}

impl Index {
    pub(super) fn with_room(len: usize) -> Self {
        Self { buckets: alloc::vec![Bucket::EMPTY; len.div_ceil(if len < 6 * SMALL { 5 } else { 6 })], len: 0 }
    }

    #[inline(always)]
    fn home(&self, entry: u64) -> usize {
        (((entry >> (64 - HASH_BITS)) * self.buckets.len() as u64) >> HASH_BITS) as usize
    }

    #[inline(always)]
    fn after(&self, bucket: usize) -> usize {
        if bucket + 1 == self.buckets.len() { 0 } else { bucket + 1 }
    }

    /// The bucket in which `tag` most likely is, on its way into the cache.
    #[inline(always)]
    pub(super) fn ask_for(&self, tag: Tag) -> &Bucket {
        let bucket = self.buckets.get(self.home(tag.0)).unwrap_or(&Bucket::EMPTY);
        crate::prefetch(&bucket.high, 0);
        bucket
    }

    /// As [`ask_for`](Self::ask_for), when the first `passed` buckets were full of other entries.
    #[inline(always)]
    pub(super) fn ask_for_later(&self, tag: Tag, passed: usize) -> &Bucket {
        let bucket = &self.buckets[(0..passed).fold(self.home(tag.0), |at, _| self.after(at))];
        crate::prefetch(&bucket.high, 0);
        bucket
    }

    /// The first row with this tag that `is_it` accepts.
    #[inline(always)]
    pub(super) fn find(&self, tag: Tag, is_it: impl Fn(u32) -> bool) -> Option<u32> {
        let mut at = self.home(tag.0);
        loop {
            let bucket = self.buckets.get(at)?;
            let mut seats = bucket.seats_of((tag.0 >> 32) as u32);
            while seats != 0 {
                let row = bucket.entry(seats.trailing_zeros()) ^ tag.0;
                if row <= ROW_MASK && is_it(row as u32) {
                    return Some(row as u32);
                }
                seats &= seats - 1;
            }
            if !bucket.is_full() {
                return None;
            }
            at = self.after(at);
        }
    }

    #[inline]
    pub(super) fn insert(&mut self, tag: Tag, row: u32) {
        if self.len >= self.buckets.len() * if self.buckets.len() < SMALL { 5 } else { 7 } {
            self.grow();
        }
        self.place(tag.0 | u64::from(row));
        self.len += 1;
    }

    #[cold]
    fn grow(&mut self) {
        let len = self.buckets.len();
        let len = if len < SMALL { (len + 1).next_power_of_two() } else { len + len / 6 };
        let old = core::mem::replace(&mut self.buckets, alloc::vec![Bucket::EMPTY; len]);
        old.iter().flat_map(Bucket::entries).for_each(|entry| self.place(entry));
    }

    #[inline]
    fn place(&mut self, entry: u64) {
        let mut at = self.home(entry);
        while self.buckets[at].is_full() {
            at = self.after(at);
        }
        let bucket = &mut self.buckets[at];
        let seat = bucket.seats_of(EMPTY).trailing_zeros() as usize % SEATS;
        (bucket.high[seat], bucket.low[seat]) = ((entry >> 32) as u32, entry as u32);
    }

    /// Each row's table, by row number.
    pub(super) fn tables(&self) -> Vec<u16> {
        let mut tables = alloc::vec![0; self.len];
        self.buckets.iter().flat_map(Bucket::entries).for_each(|entry| {
            tables[(entry & ROW_MASK) as usize] = (entry >> ROW_BITS) as u16 & ((1 << TABLE_BITS) - 1);
        });
        tables
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::mix;
    use crate::layout::TABLES_MAX;

    #[test]
    fn rows_are_found_among_equal_tags_and_in_the_highest_table() {
        // Every tenth hash is all ones, so its entries overflow from the last bucket to the first.
        let hash = |row: u32| if row.is_multiple_of(10) { u64::MAX } else { mix(row.into()) };
        let table = |row: u32| (TABLES_MAX - 1) as u16 - (row % 3) as u16;
        let mut index = Index::default();
        (0..9000).for_each(|row| index.insert(Tag::new(hash(row), table(row)), row));
        for row in 0..10_000 {
            let found = index.find(Tag::new(hash(row), table(row)), |other| other == row);
            assert_eq!(found, Some(row).filter(|&row| row < 9000));
        }
        assert_eq!(index.tables(), (0..9000).map(table).collect::<Vec<_>>());
    }
}
