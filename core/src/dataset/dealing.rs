//! Which row goes to which lane, and when. It follows from row numbers alone.

use core::ops::Range;

use serde::{Deserialize, Serialize};

use crate::hash::mix;
use crate::ports::Mark;
use crate::random::{KeyedRng, Purpose};
use crate::segment::{calc_split_array_interval, owner_of};
use crate::store::LANES_MAX;
use crate::{Result, error};

/// The most rows in one step.
pub(crate) const BATCH_SIZE_MAX: usize = 1 << 22;

/// The order of an epoch's rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Shuffle {
    /// The order of the files.
    None,
    /// Each lane mixes its own rows, a window at a time.
    #[default]
    Local,
    /// All rows are held in memory, and mixed across lanes and workers.
    Global,
}

/// How rows become micro-batches. Only `in_memory` leaves the result alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Dealing {
    /// Rows in one step, over all lanes.
    pub batch_size: usize,
    /// Micro-batches in one step.
    pub lanes: usize,
    /// Groups of lanes that each read their own files.
    pub streams: usize,
    /// The order of rows.
    pub shuffle: Shuffle,
    /// The rows that a local shuffle holds at once, over all lanes.
    pub window: usize,
    /// Fixes the shuffles.
    pub seed: u64,
    /// Whether parsed rows are kept between epochs.
    pub in_memory: bool,
}

/// Where a lane is in an epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    /// The micro-batches that it has trained on.
    pub(crate) step: u64,
    pub(crate) ended: bool,
    /// Its stream's place at the start of the window that holds its next micro-batch.
    pub(crate) mark: Mark,
}

impl Dealing {
    /// One stream, in the order of the files.
    pub fn new(batch_size: usize, lanes: usize) -> Self {
        Self { batch_size, lanes, streams: 1, shuffle: Shuffle::None, window: 1 << 17, seed: 1, in_memory: false }
    }

    /// Refuses a setting that is out of range.
    pub fn check(&self) -> Result<()> {
        for (name, value, limit, why) in [
            ("batch_size", self.batch_size, BATCH_SIZE_MAX, ""),
            ("lanes", self.lanes, self.batch_size.min(LANES_MAX), ", as each lane needs a row of batch_size"),
            ("streams", self.streams, self.lanes, ", as each stream needs one of the lanes"),
            ("shuffle_window", self.window, u32::MAX as usize, ""),
        ] {
            if !(1..=limit).contains(&value) {
                return Err(error!(Usage, "{name} is {value}; it must be from 1 to {limit}{why}"));
            }
        }
        Ok(())
    }

    /// Whether all rows are read before the first step.
    pub fn loads(&self) -> bool {
        self.in_memory || self.shuffle == Shuffle::Global
    }

    /// A lane's rows among those of a step.
    pub(super) fn rows_of(&self, lane: usize) -> Range<usize> {
        calc_split_array_interval(self.batch_size, lane, self.lanes)
    }

    pub(super) fn lanes_of(&self, stream: usize) -> Range<usize> {
        calc_split_array_interval(self.lanes, stream, self.streams)
    }

    pub(crate) fn stream_of(&self, lane: usize) -> usize {
        owner_of(lane, self.lanes, self.streams)
    }

    /// The steps of the window that holds `step`.
    pub(super) fn window_of(&self, step: u64) -> Range<u64> {
        let len = match self.shuffle {
            Shuffle::None => 1,
            Shuffle::Local => self.window.div_ceil(self.batch_size) as u64,
            Shuffle::Global => u64::MAX,
        };
        step / len * len..(step / len * len).saturating_add(len)
    }
}

/// A keyed permutation of `0..len` that any worker can evaluate at any point: a Feistel network, walked until it lands
/// inside the range.
#[derive(Clone, Debug)]
pub(super) struct Permutation {
    len: u64,
    half_bits: u32,
    keys: [u64; 6],
}

impl Permutation {
    pub(super) fn new(len: u64, seed: u64, epoch: u64) -> Self {
        let mut rng = KeyedRng::new(seed, Purpose::Shuffle, &[epoch]);
        Self { len, half_bits: len.max(4).ilog2() / 2 + 1, keys: [(); 6].map(|()| rng.below(u64::MAX)) }
    }

    pub(super) fn at(&self, mut place: u64) -> u64 {
        let mask = (1 << self.half_bits) - 1;
        loop {
            let halves = (place >> self.half_bits, place & mask);
            let (high, low) = self.keys.iter().fold(halves, |(high, low), key| (low, high ^ mix(low ^ key) & mask));
            place = high << self.half_bits | low;
            if place < self.len {
                return place;
            }
        }
    }
}
