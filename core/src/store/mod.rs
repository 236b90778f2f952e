//! What one server holds of a model: a range of shards, a range of dense blocks, and vectors over both.

mod config;
mod dense;
mod operations;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

pub(crate) use config::LANES_MAX;
pub use config::{Closing, Config, Mode};
pub(crate) use dense::{Dense, TASK_WEIGHTS_MIN, tree_split};
pub(crate) use operations::{Operation, Partials};

use crate::optimizer::Updates;
use crate::ports::Threads;
use crate::protocol::{DensePush, LanePush, Push};
use crate::table::{Action, Keys, RowPush, Tables, add};
use crate::{Result, error};

/// The most vectors that exist at once, the columns of matrices included.
pub(crate) const VECTORS_MAX: usize = 4096;

/// Names a vector. A number is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct VectorId(pub(crate) u32);

impl VectorId {
    pub(crate) const VALUE: Self = Self(0);
    pub(crate) const GRADIENT: Self = Self(1);
    /// The sum of the weights over a pass, where that is kept.
    const VALUE_SUM: Self = Self(2);
    const FIRST_CREATED: Self = Self(3);
}

/// What the schedule and Adam count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Counters {
    pub(crate) batches: u64,
    pub(crate) updates: u64,
}

/// What is done with a group of pushes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Apply {
    Optimize,
    Add(VectorId),
    Set(VectorId),
    Mean(VectorId),
    /// Only shows and clicks are taken.
    Count,
}

#[derive(Debug)]
pub(crate) struct Holding {
    pub(crate) config: Config,
    pub(crate) rank: usize,
    pub(crate) servers: usize,
    pub(crate) tables: Tables,
    pub(crate) dense: Dense,
    pub(crate) counters: Counters,
    /// Each vector's column. The weights have none.
    pub(crate) vectors: BTreeMap<VectorId, usize>,
    next_vector: VectorId,
    /// How many sets of weights `VALUE_SUM` holds.
    summed: u32,
}

impl Holding {
    /// The share of server `rank` of `servers` in a model that has seen no data.
    pub(crate) fn new(config: Config, rank: usize, servers: usize) -> Result<Self> {
        config.check()?;
        Ok(Self {
            tables: Tables::new(config.table_rules(), config.shards_of(rank, servers)),
            dense: Dense::new(&config, config.dense_of(rank, servers)),
            config,
            rank,
            servers,
            counters: Counters::default(),
            vectors: [(VectorId::GRADIENT, 0), (VectorId::VALUE_SUM, 1)].into(),
            next_vector: VectorId::FIRST_CREATED,
            summed: 0,
        })
    }

    /// Drops every table row, so that others can be loaded. Vectors stay, and are zero on the new rows.
    pub(crate) fn empty(&mut self) {
        self.tables = Tables::new(self.config.table_rules(), self.config.shards_of(self.rank, self.servers));
    }

    /// A vector's column, or `None` for the weights.
    pub(crate) fn column(&self, vector: VectorId) -> Result<Option<usize>> {
        match self.vectors.get(&vector) {
            Some(&column) => Ok(Some(column)),
            None if vector == VectorId::VALUE => Ok(None),
            None => Err(error!(Usage, "vector {} was released, or never made", vector.0)),
        }
    }

    /// Makes `count` vectors of zeros with consecutive numbers. They take no memory until they are written.
    pub(crate) fn create(&mut self, first: Option<VectorId>, count: u32) -> Result<VectorId> {
        let first = first.unwrap_or(self.next_vector);
        let room = count as usize <= VECTORS_MAX - self.created().count();
        let Some(end) = first.0.checked_add(count).filter(|_| room && first >= VectorId::FIRST_CREATED) else {
            return Err(error!(Usage, "at most {VECTORS_MAX} vectors and columns of matrices can exist at once"));
        };
        let taken: hashbrown::HashSet<usize> = self.vectors.values().copied().collect();
        for (id, column) in (first.0..end).zip((0..).filter(|column| !taken.contains(column))) {
            self.vectors.entry(VectorId(id)).or_insert(column);
        }
        self.next_vector = self.next_vector.max(VectorId(end));
        Ok(first)
    }

    pub(crate) fn created(&self) -> impl Iterator<Item = VectorId> {
        self.vectors.range(VectorId::FIRST_CREATED..).map(|(&vector, _)| vector)
    }

    pub(crate) fn release(&mut self, vector: VectorId) -> Result<()> {
        let column = self.column(vector)?.filter(|_| vector >= VectorId::FIRST_CREATED);
        self.clear(column.ok_or_else(|| error!(Usage, "the value and gradient vectors cannot be released"))?);
        self.vectors.remove(&vector);
        Ok(())
    }

    /// Makes a column all zeros, and frees its memory.
    fn clear(&mut self, column: usize) {
        let all = self.tables.shards.iter_mut().map(|shard| &mut shard.columns).chain([&mut self.dense.columns]);
        all.filter_map(|columns| columns.get_mut(column)).for_each(|values| *values = Vec::new());
    }

    /// Refuses a push whose parts do not fit each other or this server.
    pub(crate) fn check(&self, push: &Push) -> Result<()> {
        for lane in &push.lanes {
            self.tables.check(lane.keys.as_keys())?;
            let floats = lane.keys.len().saturating_mul(self.config.layout.row.width());
            let fits = |len: usize, whole: usize| len == 0 || len == whole;
            if !(fits(lane.counts.len(), lane.keys.len())
                && fits(lane.values.len(), floats)
                && fits(lane.base.len(), floats))
            {
                return Err(error!(Protocol, "a push has other numbers of keys and of values"));
            }
            if lane.lane as usize >= self.config.lanes {
                return Err(error!(Usage, "there is no trainer {} among {}", lane.lane, self.config.lanes));
            }
        }
        push.dense.iter().try_for_each(|dense| self.dense.check(dense))
    }

    /// Applies checked pushes as one step, in the order of their lanes.
    pub(crate) fn apply(&mut self, pushes: &[Push], apply: Apply, step: u64, threads: &dyn Threads) -> Result<()> {
        let mut lanes: Vec<&LanePush> = pushes.iter().flat_map(|push| &push.lanes).collect();
        let mut dense: Vec<&DensePush> = pushes.iter().flat_map(|push| &push.dense).collect();
        lanes.sort_by_key(|push| push.lane);
        dense.sort_by_key(|push| push.lane);
        let mut rows: Vec<_> = lanes
            .iter()
            .map(|lane| RowPush {
                keys: lane.keys.as_keys(),
                counts: &lane.counts,
                values: &lane.values,
                base: &lane.base,
            })
            .collect();
        let action = match apply {
            Apply::Optimize => {
                let updates = self.next_updates();
                let lambda =
                    if let Mode::Async { dc_asgd: Some(lambda), .. } = self.config.mode { lambda } else { 0.0 };
                self.dense.optimize(&dense, &updates, lambda, threads)?;
                Action::Optimize(updates, lambda)
            }
            Apply::Add(vector) => {
                let column = self.column(vector)?;
                self.dense.write(&dense, column, |tile, sum, _| add(tile, sum));
                Action::Add(column)
            }
            Apply::Set(vector) => {
                let column = self.column(vector)?;
                self.dense.write(&dense, column, |tile, values, _| tile.copy_from_slice(values));
                Action::Set(column)
            }
            Apply::Mean(vector) => {
                let column = self.column(vector)?;
                self.dense.write(&dense, column, |tile, sum, terms| {
                    tile.iter_mut().zip(sum).for_each(|(mean, sum)| *mean = sum / terms as f32);
                });
                return self.set_mean_rows(&rows, column, step, threads);
            }
            Apply::Count => {
                rows.iter_mut().for_each(|push| push.values = &[]);
                Action::Add(None)
            }
        };
        self.tables.push(&rows, action, step, threads)
    }

    fn next_updates(&mut self) -> Updates {
        self.counters.updates += 1;
        self.config.optimizer.at(self.counters.batches.div_ceil(self.config.lanes as u64), self.counters.updates)
    }

    /// Sets each pushed row to the mean over the lanes that pushed it.
    fn set_mean_rows(
        &mut self,
        pushes: &[RowPush<'_>],
        column: Option<usize>,
        step: u64,
        threads: &dyn Threads,
    ) -> Result<()> {
        let (placement, width) = (&self.tables.rules.placement, self.config.layout.row.width().max(1));
        let mut sums = BTreeMap::new();
        for push in pushes {
            for ((&key, &table), values) in push.keys.keys.iter().zip(push.keys.tables).zip(push.values.chunks(width)) {
                let shard = placement.shard_of(placement.hash(table, key));
                let (terms, sum) = sums.entry((shard, table, key)).or_insert_with(|| (0.0, alloc::vec![0.0; width]));
                *terms += 1.0;
                add(sum, values);
            }
        }
        let (tables, keys): (Vec<u16>, Vec<u64>) = sums.keys().map(|&(_, table, key)| (table, key)).unzip();
        let means: Vec<f32> = sums.values().flat_map(|(terms, sum)| sum.iter().map(move |sum| sum / terms)).collect();
        let push = RowPush { keys: Keys { keys: &keys, tables: &tables }, counts: &[], values: &means, base: &[] };
        self.tables.push(&[push], Action::Set(column), step, threads)
    }
}
