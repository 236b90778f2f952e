//! Reading rows. It changes nothing, so it needs no lock.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::index::Tag;
use super::rows::{floats, key_of};
use super::{BLOCK, Keys, Spot, Tables, spot};
use crate::Result;
use crate::ports::{Threads, try_for_each};

/// What a key without a row reads as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Missing {
    /// For training: the weights that its row will start with, if one push admits it.
    AsNew,
    /// For scoring.
    Zeros,
}

impl Tables {
    /// Fills each list's buffer with the weights of its keys, or with their part of a column.
    pub(crate) fn pull(
        &self,
        lists: Vec<(Keys<'_>, &mut [f32])>,
        column: Option<usize>,
        missing: Missing,
        threads: &dyn Threads,
    ) -> Result<()> {
        let tasks = self.tasks(lists.iter().map(|(keys, _)| keys.keys.len()).sum(), threads);
        let mut shares: Vec<Vec<_>> = (0..tasks).map(|_| Vec::with_capacity(lists.len())).collect();
        for (keys, mut into) in lists {
            for (share, span) in shares.iter_mut().zip(self.spans(keys, tasks)) {
                let (mine, rest) = into.split_at_mut(span.len() * self.rules.row.width());
                share.push((keys.slice(span), mine));
                into = rest;
            }
        }
        try_for_each(threads, shares, |share| {
            share.into_iter().try_for_each(|(keys, into)| self.read(keys, column, missing, into))
        })
    }

    /// As [`pull`](Self::pull) for one list in any order, on the caller's thread.
    pub(crate) fn read(&self, keys: Keys<'_>, column: Option<usize>, missing: Missing, into: &mut [f32]) -> Result<()> {
        let width = self.rules.row.width();
        if width == 0 {
            return Ok(());
        }
        let as_new = missing == Missing::AsNew && column.is_none() && self.rules.min_count <= 1;
        let mut spots = [Spot::default(); BLOCK];
        let mut outputs = into.chunks_exact_mut(width);
        for block in keys.blocks() {
            spot(&self.rules.placement, self.first_shard, &self.shards, block, &mut spots)?;
            for (((&key, &table), spot), output) in block.keys.iter().zip(block.tables).zip(&spots).zip(&mut outputs) {
                let shard = &self.shards[spot.shard as usize];
                let row = spot.guess.and_then(|guess| match shard.rows.get(guess) {
                    words if key_of(words) == key => Some((guess, words)),
                    _ => shard.find(Tag::new(spot.hash, table), key).map(|row| (row, shard.rows.get(row))),
                });
                let values = row.and_then(|(row, words)| match column {
                    None => Some(&floats(words)[..width]),
                    Some(column) => shard.columns.get(column)?.get(row as usize * width..(row as usize + 1) * width),
                });
                match values {
                    Some(values) => copy_short(output, values),
                    None if as_new => self.rules.first_weights(spot.hash, output),
                    None => output.fill(0.0),
                }
            }
        }
        Ok(())
    }
}

/// `copy_from_slice` without the call, which costs more than the copy of a short row.
#[inline(always)]
pub(super) fn copy_short(into: &mut [f32], from: &[f32]) {
    #[inline(always)]
    fn both_ends<const N: usize>(into: &mut [f32], from: &[f32]) {
        let last = into.len() - N;
        into[..N].copy_from_slice(&from[..N]);
        into[last..].copy_from_slice(&from[last..last + N]);
    }
    match into.len() {
        1 => into[0] = from[0],
        4..8 => both_ends::<4>(into, from),
        8..16 => both_ends::<8>(into, from),
        16..32 => both_ends::<16>(into, from),
        _ => into.copy_from_slice(from),
    }
}
