//! Sparse tables: rows by 64-bit key, in shards that threads and servers own by range.

mod admission;
mod distinct;
mod index;
mod pull;
mod push;
pub(crate) mod rows;
mod shape;
mod shard;
mod spot;
#[cfg(test)]
mod tests;

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

pub(crate) use admission::MIN_COUNT_MAX;
pub(crate) use distinct::{Distinct, KeySet, total_counts};
pub(crate) use pull::Missing;
pub(crate) use push::{Action, RowPush, add, compensate_delay};
pub(crate) use shard::Shard;
pub use shard::Shrink;

use crate::hash::{checksum, mix};
use crate::layout::RowShape;
use crate::ports::{Threads, for_each};
use crate::random::{KeyedRng, Purpose};
use crate::segment::calc_split_array_interval;
use crate::{Result, error};

/// The most shards in a model.
pub(crate) const SHARDS_MAX: usize = 1 << 16;
/// Fewer keys than this are not worth a thread of their own.
const TASK_KEYS_MIN: usize = 256;

/// Which shard holds a key. A table counts by its name, in any letter case, so its rows stay put when tables
/// are added.
#[derive(Clone, Debug)]
pub(crate) struct Placement {
    salts: Vec<u64>,
    pub(crate) shards: usize,
}

impl Placement {
    pub(crate) fn new(tables: &[String], shards: usize) -> Self {
        Self { salts: tables.iter().map(|name| checksum(name.to_lowercase().as_bytes())).collect(), shards }
    }

    #[inline(always)]
    pub(crate) fn hash(&self, table: u16, key: u64) -> u64 {
        mix(key ^ self.salts[usize::from(table)])
    }

    #[inline(always)]
    pub(crate) fn shard_of(&self, hash: u64) -> usize {
        (((hash >> 32) * self.shards as u64) >> 32) as usize
    }

    /// Where the keys of `shards` lie among keys that are sorted by shard.
    pub(crate) fn span(&self, keys: Keys<'_>, shards: Range<usize>) -> Range<usize> {
        let first_at = |shard: usize| {
            let (mut low, mut high) = (0, keys.keys.len());
            while low < high {
                let middle = low + (high - low) / 2;
                match self.shard_of(self.hash(keys.tables[middle], keys.keys[middle])) < shard {
                    true => low = middle + 1,
                    false => high = middle,
                }
            }
            low
        };
        first_at(shards.start)..first_at(shards.end)
    }
}

/// Keys with their tables, sorted by shard.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Keys<'a> {
    pub(crate) keys: &'a [u64],
    pub(crate) tables: &'a [u16],
}

impl<'a> Keys<'a> {
    fn slice(self, span: Range<usize>) -> Self {
        Self { keys: &self.keys[span.clone()], tables: &self.tables[span] }
    }
}

/// What all shards of a model share.
#[derive(Clone, Debug)]
pub(crate) struct Rules {
    pub(crate) placement: Placement,
    pub(crate) row: RowShape,
    /// Floats of optimizer state for the linear weights, and for the embedding.
    pub(crate) state: [usize; 2],
    pub(crate) seed: u64,
    pub(crate) min_count: u32,
    pub(crate) max_keys: Option<usize>,
}

impl Rules {
    pub(crate) fn state_width(&self) -> usize {
        self.state[0] + self.state[1]
    }

    /// The weights with which the row of this hash starts.
    #[inline]
    pub(crate) fn first_weights(&self, hash: u64, weights: &mut [f32]) {
        let (linear, embedding) = weights.split_at_mut(self.row.linear);
        linear.iter_mut().for_each(|weight| *weight = 0.0);
        if !embedding.is_empty() {
            let mut rng = KeyedRng::new(self.seed, Purpose::Row, &[hash]);
            embedding.iter_mut().for_each(|weight| *weight = rng.symmetric(self.row.init_scale));
        }
    }

    fn cap(&self, shard: usize) -> usize {
        self.max_keys.map_or(usize::MAX, |keys| calc_split_array_interval(keys, shard, self.placement.shards).len())
    }
}

/// A range of the shards of a model.
#[derive(Debug)]
pub(crate) struct Tables {
    pub(crate) rules: Rules,
    pub(crate) first_shard: usize,
    pub(crate) shards: Vec<Shard>,
    merges: Vec<push::Merge>,
    pulled: pull::Pulled,
}

impl Tables {
    pub(crate) fn new(rules: Rules, shards: Range<usize>) -> Self {
        let first_shard = shards.start;
        Self {
            shards: shards.map(|_| Shard::new(&rules)).collect(),
            rules,
            first_shard,
            merges: Vec::new(),
            pulled: Default::default(),
        }
    }

    pub(crate) fn len(&self) -> u64 {
        self.shards.iter().map(|shard| shard.rows.len() as u64).sum()
    }

    /// Applies `shrink` and the cap on rows, as a new run starts.
    pub(crate) fn shrink(&mut self, shrink: &Shrink, run: u64, threads: &dyn Threads) {
        self.pulled = Default::default();
        let rules = &self.rules;
        for_each(threads, (self.first_shard..).zip(&mut self.shards), |(number, shard)| {
            if *shrink != Shrink::default() {
                shard.shrink(rules, shrink, run);
            }
            shard.bound(rules, rules.cap(number), run);
        });
    }

    /// Refuses keys that name no table. That they are this range's, and in order, shows as they are used.
    pub(crate) fn check(&self, keys: Keys<'_>) -> Result<()> {
        let tables = self.rules.placement.salts.len();
        let highest = keys.tables.iter().fold(0, |highest, &table| table.max(highest));
        if keys.keys.len() != keys.tables.len() || (!keys.keys.is_empty() && usize::from(highest) >= tables) {
            return Err(error!(Protocol, "a request names a table that the model does not have"));
        }
        Ok(())
    }

    /// How many tasks share the work on `keys` keys.
    fn tasks(&self, keys: usize, threads: &dyn Threads) -> usize {
        threads.count().min(self.shards.len()).min(keys / TASK_KEYS_MIN).max(1)
    }

    /// Cuts `keys` into one span for each of `tasks`. The spans tile the keys, whatever their order.
    fn spans(&self, keys: Keys<'_>, tasks: usize) -> impl Iterator<Item = Range<usize>> {
        (0..tasks).scan(0, move |end, task| {
            let start = *end;
            *end = keys.keys.len();
            if task + 1 < tasks {
                let edge = self.first_shard + calc_split_array_interval(self.shards.len(), task, tasks).end;
                *end = start + self.rules.placement.span(keys.slice(start..*end), 0..edge).end;
            }
            Some(start..*end)
        })
    }
}
