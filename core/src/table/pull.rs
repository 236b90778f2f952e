//! Reading rows. It changes nothing, so it needs no lock.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::rows::floats;
use super::shape::{Shape, with_shape};
use super::spot::{Shards, Spot};
use super::{KeySet, Keys, Tables};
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

/// The rows that recent pulls found. A push of the same keys then needs no second search.
#[derive(Debug, Default)]
pub(super) struct Pulled {
    lists: VecDeque<(KeySet, Vec<Spot>)>,
    spare: Vec<Vec<Spot>>,
}

impl Pulled {
    /// The rows of `keys`, or nothing.
    pub(super) fn take(&mut self, keys: Keys<'_>) -> Vec<Spot> {
        let same = |(list, _): &(KeySet, _)| {
            let shared = core::ptr::eq(&*list.keys, keys.keys) && core::ptr::eq(&*list.tables, keys.tables);
            shared || (*list.keys == *keys.keys && *list.tables == *keys.tables)
        };
        self.lists.iter().position(same).and_then(|place| self.lists.remove(place)).map_or(Vec::new(), |(_, rows)| rows)
    }

    pub(super) fn give_back(&mut self, rows: Vec<Spot>) {
        self.spare.extend((rows.capacity() > 0).then_some(rows));
    }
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
        let lists = lists.into_iter().map(|(keys, into)| (keys, into, &mut [][..])).collect();
        self.pull_and_find(lists, column, missing, threads)
    }

    /// Pulls weights to train on, and remembers the rows of at most `lists_max` lists for their pushes.
    pub(crate) fn pull_for_push(
        &mut self,
        lists: &[KeySet],
        outputs: &mut [Vec<f32>],
        lists_max: usize,
        threads: &dyn Threads,
    ) -> Result<()> {
        // Eviction moves rows, and rows without weights are not looked for.
        let stay = self.rules.max_keys.is_none() && self.rules.row.width() > 0;
        let mut found: Vec<_> = lists.iter().map(|_| self.pulled.spare.pop().unwrap_or_default()).collect();
        let work = lists.iter().zip(outputs).zip(&mut found).map(|((list, into), rows)| {
            rows.resize(if stay { list.len() } else { 0 }, Spot::default());
            (list.as_keys(), &mut into[..], &mut rows[..])
        });
        self.pull_and_find(work.collect(), None, Missing::AsNew, threads)?;
        self.pulled.lists.extend(lists.iter().cloned().zip(found).filter(|(_, rows)| !rows.is_empty()));
        self.pulled.lists.drain(..self.pulled.lists.len().saturating_sub(lists_max));
        Ok(())
    }

    fn pull_and_find(
        &self,
        lists: Vec<(Keys<'_>, &mut [f32], &mut [Spot])>,
        column: Option<usize>,
        missing: Missing,
        threads: &dyn Threads,
    ) -> Result<()> {
        let tasks = self.tasks(lists.iter().map(|(keys, ..)| keys.keys.len()).sum(), threads);
        let mut shares: Vec<Vec<_>> = (0..tasks).map(|_| Vec::with_capacity(lists.len())).collect();
        for (keys, mut into, mut found) in lists {
            for (share, span) in shares.iter_mut().zip(self.spans(keys, tasks)) {
                let into = into.split_off_mut(..span.len() * self.rules.row.width()).unwrap_or_default();
                let found = found.split_off_mut(..span.len()).unwrap_or_default();
                share.push((keys.slice(span), into, found));
            }
        }
        try_for_each(threads, shares, |share| {
            share.into_iter().try_for_each(|(keys, into, found)| self.read_and_find(keys, column, missing, into, found))
        })
    }

    /// As [`pull`](Self::pull) for one list in any order, on the caller's thread.
    pub(crate) fn read(&self, keys: Keys<'_>, column: Option<usize>, missing: Missing, into: &mut [f32]) -> Result<()> {
        self.read_and_find(keys, column, missing, into, &mut [])
    }

    /// `found` takes each key's row, or is empty.
    fn read_and_find(
        &self,
        keys: Keys<'_>,
        column: Option<usize>,
        missing: Missing,
        into: &mut [f32],
        found: &mut [Spot],
    ) -> Result<()> {
        let (rules, width) = (&self.rules, self.rules.row.width());
        if width == 0 {
            return Ok(());
        }
        let shards = Shards { placement: &rules.placement, first: self.first_shard, skipped: 0, shards: &self.shards };
        if let Some(column) = column {
            return shards.find(keys, rules.shape().spacing, found, |place, row| {
                let values = row.and_then(|(spot, _)| {
                    self.shards[spot.shard as usize].columns.get(column)?.get(spot.row as usize * width..)?.get(..width)
                });
                let output = &mut into[place * width..][..width];
                match values {
                    Some(values) => output.copy_from_slice(values),
                    None => output.fill(0.0),
                }
            });
        }
        let as_new = missing == Missing::AsNew && rules.min_count <= 1;
        with_shape!(rules, |shape| shards.find(
            keys,
            shape.spacing,
            found,
            #[inline(always)]
            |place, row| {
                let output = &mut into[place * shape.width()..(place + 1) * shape.width()];
                match row {
                    Some((_, words)) => output.copy_from_slice(&floats(words)[..shape.width()]),
                    None if as_new && shape.has_embedding() => {
                        self.read_new(keys.tables[place], keys.keys[place], output)
                    }
                    None => output.fill(0.0),
                }
            }
        ))
    }

    #[cold]
    fn read_new(&self, table: u16, key: u64, output: &mut [f32]) {
        self.rules.first_weights(self.rules.placement.hash(table, key), output);
    }
}
