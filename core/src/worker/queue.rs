//! The next few steps, ready to pull. An idle thread prepares more of them meanwhile.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use spin::{Mutex, MutexGuard};

use super::preparer::{Prepared, Preparer};
use crate::Result;
use crate::dataset::Position;
use crate::ports::{BadRow, Errand, Threads};

pub(super) struct Queue {
    /// Only the errand locks it while there is one, so nobody spins.
    preparer: Arc<Mutex<Preparer>>,
    errand: Option<Errand>,
    pub(super) lanes: Range<usize>,
    /// Whole steps, lane after lane.
    ready: VecDeque<Prepared>,
    used: Vec<Prepared>,
    /// Those that were met since the worker last took them.
    pub(super) bad_rows: Vec<BadRow>,
    /// The share of the epoch that is read, if that is known.
    pub(super) progress: Option<f32>,
    /// The epoch, and where each lane is in it.
    place: Option<(u64, Vec<Position>)>,
}

impl Queue {
    pub(super) fn new(preparer: Preparer) -> Self {
        let (lanes, (errand, ready, used, bad_rows, progress, place)) = (preparer.feed.lanes(), Default::default());
        Self { preparer: Arc::new(Mutex::new(preparer)), errand, lanes, ready, used, bad_rows, progress, place }
    }

    /// The preparer, once it is idle.
    pub(super) fn preparer(&mut self, threads: &dyn Threads) -> MutexGuard<'_, Preparer> {
        self.errand.take().into_iter().for_each(|finish| finish(threads));
        self.preparer.lock()
    }

    /// Goes to `positions`. After a pause it is there already, and keeps what it has read ahead.
    pub(super) fn seek(&mut self, epoch: u64, positions: Vec<Position>, threads: &dyn Threads) -> Result<()> {
        if self.place.as_ref().is_none_or(|place| place.0 != epoch || place.1 != positions) {
            self.used.extend(self.ready.drain(..));
            let mut preparer = self.preparer(threads);
            let outdated = core::mem::replace(&mut preparer.made, Ok(Vec::new()));
            preparer.spare.extend(outdated.unwrap_or_default());
            preparer.epoch = epoch;
            preparer.feed.seek(epoch, &positions)?;
            drop(preparer);
            self.place = Some((epoch, positions));
        }
        Ok(())
    }

    /// Makes sure that `steps` steps are ready.
    pub(super) fn prepare(&mut self, steps: usize, threads: &dyn Threads) -> Result<()> {
        while self.ready.len() < steps * self.lanes.len() {
            drop(self.preparer(threads));
            let mut preparer = self.preparer.lock();
            preparer.spare.append(&mut self.used);
            preparer.make(threads);
            self.bad_rows.append(&mut preparer.feed.take_bad_rows());
            self.ready.extend(core::mem::replace(&mut preparer.made, Ok(Vec::new()))?);
            self.progress = preparer.feed.progress();
            // A thread that waits for standard input would keep a job that has stopped from ending.
            let works_ahead = threads.count() > 1 && preparer.feed.replayable();
            drop(preparer);
            if works_ahead {
                let preparer = self.preparer.clone();
                self.errand = Some(threads.begin(Box::new(move |threads| preparer.lock().make(threads))));
            }
        }
        Ok(())
    }

    /// The lanes of the step that is `ahead` steps after the first.
    pub(super) fn step(&self, ahead: usize) -> impl Iterator<Item = &Prepared> + Clone {
        let lanes = self.lanes.len();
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
        let (lanes, mut counts) = (self.lanes.len(), [0, 0]);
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
            self.used.push(lane);
        }
        counts
    }
}
