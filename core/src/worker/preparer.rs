//! Making micro-batches ready to pull: parsed, sampled, and with their distinct keys found.

use alloc::vec::Vec;

use crate::Result;
use crate::dataset::{Batch, Feed, LabelKind, MicroBatch};
use crate::ports::Threads;
use crate::program::Program;
use crate::protocol::Bulk;
use crate::random::{KeyedRng, Purpose};
use crate::store::Config;
use crate::table::{Distinct, KeySet, Placement};

/// One lane's micro-batch.
#[derive(Debug, Default)]
pub(super) struct Prepared {
    pub(super) micro: MicroBatch,
    /// Whether the lane had rows for this step, even if none of them is used.
    pub(super) present: bool,
    pub(super) bad_rows: u64,
    pub(super) row_of_key: Vec<u32>,
    pub(super) keys: KeySet,
    pub(super) counts: Bulk<[u32; 2]>,
}

impl AsMut<MicroBatch> for Prepared {
    fn as_mut(&mut self) -> &mut MicroBatch {
        &mut self.micro
    }
}

/// What a thread needs while it prepares one micro-batch.
#[derive(Default)]
struct Scratch {
    distinct: Distinct,
    batch: Batch,
}

pub(super) struct Preparer {
    pub(super) feed: Feed,
    pub(super) epoch: u64,
    /// Micro-batches to fill.
    pub(super) spare: Vec<Prepared>,
    /// Whole steps, lane after lane.
    pub(super) made: Result<Vec<Prepared>>,
    /// One for each thread. A task takes any that is free, so none waits.
    scratch: Vec<spin::Mutex<Scratch>>,
    placement: Placement,
    table_of_slot: Vec<Option<u16>>,
    /// The first head's label: it says what a click and a negative are.
    label: usize,
    negative_rate: f32,
    seed: u64,
}

impl Preparer {
    pub(super) fn new(feed: Feed, program: &Program, config: &Config, negative_rate: Option<f32>) -> Self {
        let head = &program.heads()[0];
        Self {
            feed,
            epoch: 0,
            spare: Vec::new(),
            made: Ok(Vec::new()),
            scratch: Vec::new(),
            placement: config.placement(),
            table_of_slot: program.table_of_slot().to_vec(),
            label: head.label(),
            negative_rate: negative_rate.filter(|_| head.kind() == LabelKind::Binary).unwrap_or(1.0),
            seed: config.seed,
        }
    }

    /// Makes the next few steps, unless the last ones are still to be taken.
    pub(super) fn make(&mut self, threads: &dyn Threads) {
        if !self.made.as_ref().is_ok_and(Vec::is_empty) {
            return;
        }
        let len = self.feed.steps_at_once(threads) * self.feed.lanes().len();
        self.scratch.resize_with(threads.count(), Default::default);
        while self.spare.len() < len {
            self.spare.push(Prepared { micro: self.feed.micro_batch(), ..Prepared::default() });
        }
        let first = self.spare.len() - len;
        let Self { feed, epoch, spare, scratch, placement, table_of_slot, label, negative_rate, seed, .. } = self;
        let filled = feed.fill(&mut spare[first..], threads, |prepared| {
            let mut scratch =
                scratch.iter().find_map(|scratch| scratch.try_lock()).unwrap_or_else(|| scratch[0].lock());
            let MicroBatch { batch, lane, step, .. } = &mut prepared.micro;
            prepared.present = batch.rows() > 0;
            prepared.bad_rows = (0..batch.rows()).filter(|&row| batch.weight(row).is_none()).count() as u64;
            if prepared.bad_rows > 0 || *negative_rate < 1.0 {
                let mut rng = KeyedRng::new(*seed, Purpose::Sampling, &[*epoch, *step, *lane as u64]);
                batch.reweigh(&mut scratch.batch, |labels, weight| {
                    match labels[*label] > 0.0 || *negative_rate == 1.0 {
                        true => Some(weight),
                        false => (rng.unit() < *negative_rate).then(|| weight / *negative_rate),
                    }
                });
            }
            let (distinct, places) = (&mut scratch.distinct, &mut prepared.row_of_key);
            prepared.keys = distinct.find_in_batch(placement, batch, table_of_slot, places);
            prepared.counts = distinct.count(batch, table_of_slot, *label, places, prepared.keys.len());
        });
        self.made = filled.map(|filled| self.spare.drain(first..first + filled).collect());
    }
}
