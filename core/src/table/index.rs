//! From a key's hash to its row: open addressing, eight bytes an entry.

use alloc::vec::Vec;

const ROW_BITS: u32 = 26;
const TABLE_BITS: u32 = 14;
const HASH_BITS: u32 = 64 - ROW_BITS - TABLE_BITS;
const ROW_MASK: u64 = (1 << ROW_BITS) - 1;
/// No table has the highest number, so no entry looks like this.
const EMPTY: u64 = u64::MAX;

/// An index of fewer entries costs little, so it is kept sparse, where the first guess is right.
const SMALL: usize = 1 << 13;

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

    /// A row with this tag among the entries, or a number past the last row. No branch depends on them.
    #[inline(always)]
    pub(super) fn guess(self, near: &Near) -> u64 {
        // An entry with the tag leaves just its row, and any other leaves more.
        near.iter().fold(u64::MAX, |lowest, entry| lowest.min(entry ^ self.0))
    }
}

pub(super) type Near = [u64; 4];
pub(super) const NOTHING_NEAR: Near = [EMPTY; 4];

/// Growing reads no row, because an entry's place follows from its own bits. It grows by a fifth, which keeps it
/// between 10 and 12 bytes a key.
#[derive(Clone, Debug, Default)]
pub(super) struct Index {
    entries: Vec<u64>,
    len: usize,
}

impl Index {
    pub(super) fn with_room(len: usize) -> Self {
        Self { entries: alloc::vec![EMPTY; len + len / 2], len: 0 }
    }

    #[inline(always)]
    fn home(&self, entry: u64) -> usize {
        (((entry >> (64 - HASH_BITS)) * self.entries.len() as u64) >> HASH_BITS) as usize
    }

    /// The few entries among which `tag` most likely is. They are on their way into the cache.
    #[inline(always)]
    pub(super) fn near(&self, tag: Tag) -> &Near {
        let home = self.home(tag.0);
        let near = self.entries.get(home..home + 4).and_then(<[u64]>::first_chunk).unwrap_or(&NOTHING_NEAR);
        [0, 3].into_iter().for_each(|entry| crate::prefetch(near, entry));
        near
    }

    /// The first row with this tag that `is_it` accepts.
    #[inline(always)]
    pub(super) fn find(&self, tag: Tag, is_it: impl Fn(u32) -> bool) -> Option<u32> {
        let mut at = self.home(tag.0);
        loop {
            let entry = *self.entries.get(at)?;
            let row = (entry & ROW_MASK) as u32;
            if entry & !ROW_MASK == tag.0 && is_it(row) {
                return Some(row);
            }
            if entry == EMPTY {
                return None;
            }
            at = if at + 1 == self.entries.len() { 0 } else { at + 1 };
        }
    }

    #[inline]
    pub(super) fn insert(&mut self, tag: Tag, row: u32) {
        let fifths_in_use = if self.entries.len() < SMALL { 2 } else { 4 };
        if (self.len + 1) * 5 > self.entries.len() * fifths_in_use {
            self.grow();
        }
        self.place(tag.0 | u64::from(row));
        self.len += 1;
    }

    #[cold]
    fn grow(&mut self) {
        let len = self.entries.len();
        let len = if len < SMALL { (len * 2).max(8) } else { len + len / 5 };
        let old = core::mem::replace(&mut self.entries, alloc::vec![EMPTY; len]);
        old.into_iter().filter(|&entry| entry != EMPTY).for_each(|entry| self.place(entry));
    }

    #[inline]
    fn place(&mut self, entry: u64) {
        let mut at = self.home(entry);
        while self.entries[at] != EMPTY {
            at = if at + 1 == self.entries.len() { 0 } else { at + 1 };
        }
        self.entries[at] = entry;
    }

    /// Each row's table, by row number.
    pub(super) fn tables(&self) -> Vec<u16> {
        let mut tables = alloc::vec![0; self.len];
        for &entry in self.entries.iter().filter(|&&entry| entry != EMPTY) {
            tables[(entry & ROW_MASK) as usize] = (entry >> ROW_BITS) as u16 & ((1 << TABLE_BITS) - 1);
        }
        tables
    }
}
