//! One shard: the rows of every table whose keys hash to it.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::Rules;
use super::admission::Waiting;
use super::index::{Index, SHARD_ROWS_MAX, Tag};
use super::rows::{CLICK, HEAD_WORDS, LAST_SEEN, Rows, SHOW, floats_mut, key_of};
use crate::hash::mix;
use crate::random::{KeyedRng, Purpose};
use crate::{Result, error};

/// However few rows a shard has, it may count this many keys that wait for one.
const WAITING_MIN: usize = 1 << 16;

/// What is dropped from the tables as a new day's run starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Shrink {
    /// Multiplies shows and clicks.
    pub decay: Option<f64>,
    /// Rows whose score is then below this are deleted. The score is `0.1 * (show - click) + click`.
    pub delete_below: Option<f64>,
    /// Rows that no step from this one on has touched are deleted.
    pub seen_since: Option<u64>,
}

#[derive(Clone, Debug)]
pub(crate) struct Shard {
    pub(super) index: Index,
    pub(crate) rows: Rows,
    pub(crate) waiting: Waiting,
    /// The server's other vectors, by row number. Rows past a column's end are zeros.
    pub(crate) columns: Vec<Vec<f32>>,
}

impl Shard {
    pub(crate) fn new(rules: &Rules) -> Self {
        let rows = Rows::new(rules.shape().spacing);
        Self { index: Index::default(), rows, waiting: Waiting::default(), columns: Vec::new() }
    }

    #[inline]
    pub(super) fn find(&self, tag: Tag, key: u64) -> Option<u32> {
        self.index.find(tag, |row| key_of(self.rows.get(row)) == key)
    }

    /// Adds a row of zeros for a key that has none.
    #[inline]
    pub(crate) fn insert(&mut self, hash: u64, table: u16, key: u64) -> Result<u32> {
        if self.rows.len() == SHARD_ROWS_MAX {
            return Err(error!(Usage, "a shard has reached its limit of {SHARD_ROWS_MAX} rows; raise --shards"));
        }
        let row = self.rows.push(key);
        self.index.insert(Tag::new(hash, table), row);
        Ok(row)
    }

    /// The row of a key. One that has none gets its first, unless it has to wait for more shows.
    #[cold]
    pub(super) fn find_or_admit(
        &mut self,
        rules: &Rules,
        table: u16,
        key: u64,
        counts: [u32; 2],
    ) -> Result<Option<u32>> {
        let hash = rules.placement.hash(table, key);
        if let Some(row) = self.find(Tag::new(hash, table), key) {
            return Ok(Some(row));
        }
        let earlier = match rules.min_count {
            0 | 1 => [0, 0],
            min_count => match self.waiting.admit(hash, counts, min_count) {
                Some(earlier) => earlier,
                None => return Ok(None),
            },
        };
        let row = self.insert(hash, table, key)?;
        let words = self.rows.get_mut(row);
        [words[SHOW], words[CLICK]] = earlier;
        rules.first_weights(hash, &mut floats_mut(words)[..rules.row.width()]);
        Ok(Some(row))
    }

    /// Each row's table, by row number.
    pub(crate) fn tables(&self) -> Vec<u16> {
        self.index.tables()
    }

    /// A row's part of a column, which grows to hold it.
    pub(crate) fn column_mut(&mut self, column: usize, width: usize) -> &mut [f32] {
        if self.columns.len() <= column {
            self.columns.resize(column + 1, Vec::new());
        }
        self.columns[column].resize(self.rows.len() * width, 0.0);
        &mut self.columns[column]
    }

    /// Ends a step: evicts down to seven eighths of `cap` if the shard is past it, so that eviction is rare.
    pub(super) fn bound(&mut self, rules: &Rules, cap: usize, step: u64) {
        self.waiting.trim(WAITING_MIN.max(4 * self.rows.len()), step);
        if self.rows.len() <= cap {
            return;
        }
        let tables = self.tables();
        let worth = |(row, &table): (&[u32], &u16)| (tenths_of_score(row), row[LAST_SEEN], table, key_of(row));
        let mut ranked: Vec<_> = self.rows.iter().zip(&tables).map(worth).collect();
        let victims = ranked.len() - (cap - cap / 8);
        let last_victim = *ranked.select_nth_unstable(victims - 1).1;
        let keep: Vec<bool> = self.rows.iter().zip(&tables).map(|row| worth(row) > last_victim).collect();
        self.retain(rules, &tables, &keep);
    }

    /// `run` names the draws that round decayed counts.
    pub(super) fn shrink(&mut self, rules: &Rules, shrink: &Shrink, run: u64) {
        let tables = self.tables();
        let mut keep = Vec::with_capacity(tables.len());
        for (row, &table) in (0..).zip(&tables) {
            let row = self.rows.get_mut(row);
            if let Some(decay) = shrink.decay {
                // One draw for both counts keeps the clicks at or below the shows.
                let name = [run, rules.placement.hash(table, key_of(row))];
                let draw = f64::from(KeyedRng::new(rules.seed, Purpose::Decay, &name).unit());
                [SHOW, CLICK].into_iter().for_each(|count| row[count] = (f64::from(row[count]) * decay + draw) as u32);
            }
            let valued = shrink.delete_below.is_none_or(|least| tenths_of_score(row) as f64 / 10.0 >= least);
            keep.push(valued && shrink.seen_since.is_none_or(|step| u64::from(row[LAST_SEEN]) >= step));
        }
        self.retain(rules, &tables, &keep);
    }

    fn retain(&mut self, rules: &Rules, tables: &[u16], keep: &[bool]) {
        let mut index = Index::with_room(keep.iter().filter(|&&kept| kept).count());
        self.rows.retain(keep);
        let kept_tables = tables.iter().zip(keep).filter(|(_, kept)| **kept);
        for ((row, words), (&table, _)) in (0..).zip(self.rows.iter()).zip(kept_tables) {
            index.insert(Tag::new(rules.placement.hash(table, key_of(words)), table), row);
        }
        self.index = index;
        for column in &mut self.columns {
            let mut places = 0..;
            column.retain(|_| places.next().is_some_and(|place: usize| keep[place / rules.row.width()]));
        }
    }

    /// Makes room in an empty shard.
    pub(crate) fn reserve(&mut self, rows: usize) {
        if self.rows.len() == 0 {
            self.index = Index::with_room(rows);
        }
    }

    /// A hash of the rows that does not depend on their order. `with_state`, it covers the waiting keys too.
    pub(crate) fn digest(&self, rules: &Rules, tables: &[u16], with_state: bool) -> u128 {
        let words = HEAD_WORDS + rules.row.width() + if with_state { rules.state_width() } else { 0 };
        let rows = self.rows.iter().zip(tables).map(|(row, &table)| {
            xxhash_rust::xxh3::xxh3_128_with_seed(bytemuck::cast_slice(&row[..words]), rules.placement.hash(table, 0))
        });
        let waiting = self.waiting.iter().filter(|_| with_state).map(|counter| mix(counter).into());
        rows.chain(waiting).fold(0, u128::wrapping_add)
    }
}

fn tenths_of_score(row: &[u32]) -> u64 {
    u64::from(row[SHOW]) + 9 * u64::from(row[CLICK])
}
