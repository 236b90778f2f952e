//! The next few steps, ready to pull: parsed, sampled, and with their distinct keys found.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use crate::Result;
use crate::dataset::{Batch, Feed, LabelKind, MicroBatch, Position};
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

pub(super) struct Queue {
    pub(super) feed: Feed,
    /// Whole steps, lane after lane.
    ready: VecDeque<Prepared>,
    spare: Vec<Prepared>,
    /// One for each thread. A task takes any that is free, so none waits.
    scratch: Vec<spin::Mutex<Scratch>>,
    placement: Placement,
    table_of_slot: Vec<Option<u16>>,
    /// The first head's label: it says what a click and a negative are.
    label: usize,
    negative_rate: f32,
    seed: u64,
    /// The epoch, and where each lane is in it.
    pub(super) place: Option<(u64, Vec<Position>)>,
}

impl Queue {
    pub(super) fn new(feed: Feed, program: &Program, config: &Config, negative_rate: Option<f32>) -> Self {
        let head = &program.heads()[0];
        Self {
            feed,
            ready: VecDeque::new(),
            spare: Vec::new(),
            scratch: Vec::new(),
            placement: config.placement(),
            table_of_slot: program.table_of_slot().to_vec(),
            label: head.label(),
            negative_rate: negative_rate.filter(|_| head.kind() == LabelKind::Binary).unwrap_or(1.0),
            seed: config.seed,
            place: None,
        }
    }

    /// Goes to `positions`. After a pause it is there already, and keeps what it has read ahead.
    pub(super) fn seek(&mut self, epoch: u64, positions: Vec<Position>) -> Result<()> {
        if self.place.as_ref().is_none_or(|place| place.0 != epoch || place.1 != positions) {
            self.spare.extend(self.ready.drain(..));
            self.feed.seek(epoch, &positions)?;
            self.place = Some((epoch, positions));
        }
        Ok(())
    }

    /// Makes sure that `steps` steps are ready.
    pub(super) fn prepare(&mut self, steps: usize, threads: &dyn Threads) -> Result<()> {
        let lanes = self.feed.lanes().len();
        while self.ready.len() < steps * lanes {
            let len = self.feed.steps_at_once(threads) * lanes;
            self.scratch.resize_with(threads.count(), Default::default);
            while self.spare.len() < len {
                self.spare.push(Prepared { micro: self.feed.micro_batch(), ..Prepared::default() });
            }
            let (first, epoch) = (self.spare.len() - len, self.place.as_ref().map_or(0, |place| place.0));
            let Self { feed, spare, scratch, placement, table_of_slot, label, negative_rate, seed, .. } = self;
            let filled = feed.fill(&mut spare[first..], threads, |prepared| {
                let mut scratch =
                    scratch.iter().find_map(|scratch| scratch.try_lock()).unwrap_or_else(|| scratch[0].lock());
                let MicroBatch { batch, lane, step, .. } = &mut prepared.micro;
                prepared.present = batch.rows() > 0;
                prepared.bad_rows = (0..batch.rows()).filter(|&row| batch.weight(row).is_none()).count() as u64;
                if prepared.bad_rows > 0 || *negative_rate < 1.0 {
                    let mut rng = KeyedRng::new(*seed, Purpose::Sampling, &[epoch, *step, *lane as u64]);
                    batch.reweigh(&mut scratch.batch, |labels, weight| {
                        match labels[*label] > 0.0 || *negative_rate == 1.0 {
                            true => Some(weight),
                            false => (rng.unit() < *negative_rate).then(|| weight / *negative_rate),
                        }
                    });
                }
                let (distinct, places) = (&mut scratch.distinct, &mut prepared.row_of_key);
                prepared.keys = distinct.find_in_batch(placement, batch, table_of_slot, places);
                prepared.counts = distinct.count(batch, *label, places, prepared.keys.len());
            })?;
            self.ready.extend(self.spare.drain(first..first + filled));
        }
        Ok(())
    }

    /// The lanes of the step that is `ahead` steps after the first.
    pub(super) fn step(&self, ahead: usize) -> impl Iterator<Item = &Prepared> + Clone {
        let lanes = self.feed.lanes().len();
        self.ready.range(ahead * lanes..(ahead + 1) * lanes)
    }

    /// The number of the first step.
    pub(super) fn number(&self) -> u64 {
        self.ready[0].micro.step
    }

    pub(super) fn positions(&self) -> &[Position] {
        self.place.as_ref().map_or(&[], |place| &place.1)
    }

    /// The lanes that take part in a step. One that a relaxed mode left ahead of the others sits out until they catch up.
    pub(super) fn taking_part(&self, ahead: usize) -> Vec<&Prepared> {
        let lanes = self.step(ahead).zip(self.positions());
        lanes
            .filter(|(lane, position)| !position.ended && position.step <= lane.micro.step)
            .map(|(lane, _)| lane)
            .collect()
    }

    /// Whether any lane has rows at that step or after it.
    pub(super) fn has_rows(&self, ahead: usize) -> bool {
        self.step(ahead)
            .zip(self.positions())
            .any(|(lane, position)| !position.ended && (lane.present || position.step > lane.micro.step))
    }

    /// Moves the lanes past the first step, and gives the examples and bad rows that it had. The next must be ready.
    pub(super) fn advance(&mut self) -> [u64; 2] {
        let (lanes, mut counts) = (self.feed.lanes().len(), [0, 0]);
        let positions = self.place.iter_mut().flat_map(|place| &mut place.1);
        for ((lane, next), position) in self.ready.iter().zip(self.ready.range(lanes..)).zip(positions) {
            if !position.ended && position.step <= lane.micro.step {
                *position = Position {
                    step: lane.micro.step + u64::from(lane.present),
                    ended: !next.present,
                    mark: next.micro.mark,
                };
                counts = [counts[0] + lane.micro.batch.rows() as u64, counts[1] + lane.bad_rows];
            }
        }
        for mut lane in self.ready.drain(..lanes) {
            (lane.keys, lane.counts) = Default::default();
            self.spare.push(lane);
        }
        counts
    }
}
