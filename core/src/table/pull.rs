//! Reading rows. It changes nothing, so it needs no lock.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::rows::floats;
use super::shape::{Shape, with_shape};
use super::spot::{AHEAD, Shards, Spot};
use super::{KeySet, Keys, Shard, Tables};
use crate::Result;
use crate::ports::{NO_ROW, Threads, try_for_each};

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
        /// Keys that are found at once, where the caller has no room for them.
        const PIECE: usize = 1024;
        let width = self.rules.row.width();
        if width == 0 {
            return Ok(());
        } else if found.len() < keys.keys.len() {
            let mut spots = [Spot::default(); PIECE];
            return into.chunks_mut(PIECE * width).zip((0..).step_by(PIECE)).try_for_each(|(into, first)| {
                let len = into.len() / width;
                self.read_and_find(keys.slice(first..first + len), column, missing, into, &mut spots[..len])
            });
        }
        Shards { placement: &self.rules.placement, first: self.first_shard, skipped: 0, shards: &self.shards }
            .spot(keys, found)?;
        let as_new = column.is_none() && missing == Missing::AsNew && self.rules.min_count <= 1;
        match column {
            None => with_shape!(self.rules, |shape| self.copy_rows(keys, found, as_new, into, shape, |shard, row| {
                Some(floats(shard.rows.at(row, shape.spacing)))
            })),
            Some(column) => self.copy_rows(keys, found, as_new, into, self.rules.shape(), |shard, row| {
                shard.columns.get(column)?.get(row as usize * width..)
            }),
        }
        Ok(())
    }

    /// Copies the start of each row's `values`, and corrects wrong guesses.
    #[inline(always)]
    fn copy_rows<'a>(
        &'a self,
        keys: Keys<'_>,
        spots: &mut [Spot],
        as_new: bool,
        into: &mut [f32],
        shape: Shape,
        values: impl Fn(&'a Shard, u32) -> Option<&'a [f32]>,
    ) {
        let (shards, width) = (&self.shards[..], shape.width());
        let ask = |spot: &Spot| shards[spot.shard as usize].rows.prefetch(spot.guess, shape.spacing);
        spots.iter().take(AHEAD).for_each(ask);
        for (place, (&key, output)) in keys.keys[..spots.len()].iter().zip(into.chunks_exact_mut(width)).enumerate() {
            if let Some(later) = spots.get(place + AHEAD) {
                ask(later);
            }
            let spot = &mut spots[place];
            let shard = &shards[spot.shard as usize];
            if !shard.rows.confirms(spot.guess, key, shape.spacing) {
                spot.guess = self.find_or_fill(shard, keys.tables[place], key, as_new, output);
                if spot.guess == NO_ROW {
                    continue;
                }
            }
            match values(shard, spot.guess).and_then(|values| values.get(..width)) {
                Some(values) => output[..width].copy_from_slice(values),
                None => output.fill(0.0),
            }
        }
    }

    /// The row of a key. For one without a row, `output` gets what it reads as.
    #[inline(never)]
    fn find_or_fill(&self, shard: &Shard, table: u16, key: u64, as_new: bool, output: &mut [f32]) -> u32 {
        let hash = self.rules.placement.hash(table, key);
        shard.find(hash, table, key).unwrap_or_else(|| {
            if as_new {
                self.rules.first_weights(hash, output)
            } else {
                output.fill(0.0)
            }
            NO_ROW
        })
    }
}
