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
/// Later steps count as this one. The bit above it is a push's mark.
pub(crate) const STEP_MAX: u32 = u32::MAX >> 1;

/// How rows of so many `words` fill chunks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Spacing {
    pub(super) words: usize,
    stride: usize,
    chunk_bits: u32,
}

impl Spacing {
    pub(super) const fn new(words: usize) -> Self {
        // One spare word is worth it if then no row lies across the end of a cache line.
        let stride = if (words + 1).is_power_of_two() { words + 1 } else { words };
        let rows = CHUNK_BYTES / (4 * stride);
        Self { words, stride, chunk_bits: if rows == 0 { 0 } else { rows.ilog2() } }
    }

    #[inline(always)]
    fn place(self, row: u32) -> (usize, usize) {
        ((row >> self.chunk_bits) as usize, (row as usize & ((1 << self.chunk_bits) - 1)) * self.stride)
    }
}

/// A chunk starts on a cache line, so a row of 64 bytes lies in one.
///
/// The methods that take a `spacing` take the rows' own, from a caller that may know it as a constant.
#[derive(Clone, Debug)]
pub(crate) struct Rows {
    chunks: Vec<Box<[u32x16]>>,
    spacing: Spacing,
    len: usize,
}

impl Rows {
    pub(super) fn new(spacing: Spacing) -> Self {
        Self { chunks: Vec::new(), spacing, len: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(crate) fn get(&self, row: u32) -> &[u32] {
        self.at(row, self.spacing)
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, row: u32) -> &mut [u32] {
        self.at_mut(row, self.spacing)
    }

    #[inline(always)]
    pub(super) fn at(&self, row: u32, spacing: Spacing) -> &[u32] {
        let (chunk, start) = spacing.place(row);
        &bytemuck::cast_slice(&self.chunks[chunk])[start..start + spacing.words]
    }

    #[inline(always)]
    pub(super) fn at_mut(&mut self, row: u32, spacing: Spacing) -> &mut [u32] {
        let (chunk, start) = spacing.place(row);
        &mut bytemuck::cast_slice_mut(&mut self.chunks[chunk])[start..start + spacing.words]
    }

    /// The row of this number. `NO_ROW` has none.
    #[inline(always)]
    pub(super) fn try_mut(&mut self, row: u32, spacing: Spacing) -> Option<&mut [u32]> {
        let (chunk, start) = spacing.place(row);
        bytemuck::cast_slice_mut(self.chunks.get_mut(chunk)?).get_mut(start..start + spacing.words)
    }

    /// The row of this number, on its way into the cache. Past the last chunk there is none.
    #[inline(always)]
    pub(super) fn ask_for(&self, row: u64, spacing: Spacing) -> Option<&[u32]> {
        let chunk = self.chunks.get(usize::try_from(row >> spacing.chunk_bits).ok()?)?;
        let start = spacing.place(row as u32).1;
        let words = bytemuck::cast_slice(chunk).get(start..start + spacing.words)?;
        crate::prefetch(words, 0);
        if !16usize.is_multiple_of(spacing.stride) {
            crate::prefetch(words, spacing.words.min(32) - 1);
        }
        Some(words)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &[u32]> {
        (0..self.len as u32).map(|row| self.get(row))
    }

    /// Appends a row of zeros with this key, and gives its number.
    #[inline]
    pub(super) fn push(&mut self, key: u64) -> u32 {
        let Spacing { stride, chunk_bits, .. } = self.spacing;
        if self.len == self.chunks.len() << chunk_bits {
            let lines = (stride << chunk_bits).div_ceil(16);
            self.chunks.push(alloc::vec![u32x16::default(); lines].into());
        }
        let row = self.len as u32;
        self.len += 1;
        self.get_mut(row)[..2].copy_from_slice(&[key as u32, (key >> 32) as u32]);
        row
    }

    /// Keeps the rows that `keep` marks, in their order.
    pub(super) fn retain(&mut self, keep: &[bool]) {
        let mut moved = alloc::vec![0; self.spacing.words];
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
        self.chunks.truncate(self.len.div_ceil(1 << self.spacing.chunk_bits));
    }
}

/// The memory of a row with so many floats.
pub(crate) fn row_bytes(floats: usize) -> usize {
    4 * Spacing::new(HEAD_WORDS + floats).stride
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
