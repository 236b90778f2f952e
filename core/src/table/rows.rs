//! The rows of one shard, in chunks that never move, so that growing needs no second copy.

use alloc::boxed::Box;
use alloc::vec::Vec;

use wide::u32x16;

const CHUNK_BYTES: usize = 16 << 10;
/// Words before the weights: the key's two halves, show, click and last seen.
pub(crate) const HEAD_WORDS: usize = 5;
pub(crate) const SHOW: usize = 2;
pub(crate) const CLICK: usize = 3;
pub(crate) const LAST_SEEN: usize = 4;

/// Rows of `stride` words. A chunk starts on a cache line, so a row of 64 bytes lies in one.
#[derive(Clone, Debug)]
pub(crate) struct Rows {
    chunks: Vec<Box<[u32x16]>>,
    stride: usize,
    chunk_bits: u32,
    len: usize,
}

impl Rows {
    pub(super) fn new(stride: usize) -> Self {
        Self { chunks: Vec::new(), stride, chunk_bits: (CHUNK_BYTES / (4 * stride)).max(1).ilog2(), len: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    fn place(&self, row: u32) -> (usize, usize) {
        ((row >> self.chunk_bits) as usize, (row as usize & ((1 << self.chunk_bits) - 1)) * self.stride)
    }

    #[inline(always)]
    pub(crate) fn get(&self, row: u32) -> &[u32] {
        let (chunk, start) = self.place(row);
        &bytemuck::cast_slice(&self.chunks[chunk])[start..start + self.stride]
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, row: u32) -> &mut [u32] {
        let (chunk, start) = self.place(row);
        &mut bytemuck::cast_slice_mut(&mut self.chunks[chunk])[start..start + self.stride]
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, row: u32) {
        let (chunk, start) = self.place(row);
        let words: &[u32] = bytemuck::cast_slice(&self.chunks[chunk]);
        crate::prefetch(words, start);
        crate::prefetch(words, start + self.stride.min(32) - 1);
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &[u32]> {
        (0..self.len as u32).map(|row| self.get(row))
    }

    /// Appends a row of zeros with this key, and gives its number.
    #[inline]
    pub(super) fn push(&mut self, key: u64) -> u32 {
        if self.len == self.chunks.len() << self.chunk_bits {
            let lines = (self.stride << self.chunk_bits).div_ceil(16);
            self.chunks.push(alloc::vec![u32x16::default(); lines].into());
        }
        let row = self.len as u32;
        self.len += 1;
        self.get_mut(row)[..2].copy_from_slice(&[key as u32, (key >> 32) as u32]);
        row
    }

    /// Keeps the rows that `keep` marks, in their order.
    pub(super) fn retain(&mut self, keep: &[bool]) {
        let mut moved = alloc::vec![0; self.stride];
        let mut len = 0;
        for (row, &kept) in (0..).zip(keep) {
            moved.copy_from_slice(self.get(row));
            self.get_mut(row).fill(0);
            if kept {
                self.get_mut(len).copy_from_slice(&moved);
                len += 1;
            }
        }
        self.len = len as usize;
        self.chunks.truncate(self.len.div_ceil(1 << self.chunk_bits));
    }
}

#[inline(always)]
pub(crate) fn key_of(row: &[u32]) -> u64 {
    u64::from(row[0]) | u64::from(row[1]) << 32
}

/// A row's weights, followed by its optimizer state.
#[inline(always)]
pub(crate) fn floats(row: &[u32]) -> &[f32] {
    bytemuck::cast_slice(&row[HEAD_WORDS..])
}

#[inline(always)]
pub(crate) fn floats_mut(row: &mut [u32]) -> &mut [f32] {
    bytemuck::cast_slice_mut(&mut row[HEAD_WORDS..])
}
