//! Send: gradients, differences and values from clients.

use alloc::vec::Vec;
use core::slice;

use crate::Result;
use crate::ports::Threads;
use crate::protocol::{Effect, Push, Request};
use crate::server::{Handled, Model};
use crate::store::{Apply, Closing, Mode, VectorId};

impl Model {
    pub(in crate::server) fn send(&mut self, mut push: Push, threads: &dyn Threads) -> Result<Handled> {
        self.holding.check(&push)?;
        if !self.rounds.count_shows {
            push.lanes.iter_mut().for_each(|lane| lane.counts = Default::default());
        }
        let apply = match (push.effect, self.holding.config.mode) {
            (Effect::Set(vector), _) => return self.apply_now(&push, Apply::Set(vector), threads),
            (Effect::Add(vector), _) => return self.apply_now(&push, Apply::Add(vector), threads),
            (Effect::Gradient | Effect::Average(_), Mode::Sync) => return self.hold(push, threads),
            (Effect::Average(_), _) => {
                return Err(crate::error!(Usage, "parameters can be averaged in sync mode only"));
            }
            (Effect::Gradient, Mode::Geo { .. }) => Apply::Add(VectorId::VALUE),
            (Effect::Gradient | Effect::AsyncGradient, _) => match push.lanes.first() {
                Some(_)
                    if push.dense.is_empty()
                        && push.lanes.iter().all(|lane| lane.samples == 0 && lane.values.is_empty()) =>
                {
                    Apply::Count
                }
                // The rows of a dropped gradient still count as shown.
                Some(lane) if self.rounds.lags(lane.lane) => Apply::Count,
                _ => Apply::Optimize,
            },
        };
        if push.effect == Effect::Gradient {
            self.rounds.record(&push);
        }
        self.count_samples(slice::from_ref(&push));
        self.apply_now(&push, apply, threads)
    }

    fn apply_now(&mut self, push: &Push, apply: Apply, threads: &dyn Threads) -> Result<Handled> {
        self.holding
            .apply(slice::from_ref(push), apply, push.step, threads)
            .map_err(|error| at_step(error, push.step))?;
        Ok(Handled::Done)
    }

    /// Keeps a push until every lane has sent its own, so that the order of arrival does not matter.
    fn hold(&mut self, push: Push, threads: &dyn Threads) -> Result<Handled> {
        /// A client sends a step in at most this many pieces.
        const PIECES_MAX: usize = 4096;
        if push.step > self.rounds.step() {
            return Ok(Handled::Wait(Request::Send(push)));
        }
        self.rounds.check(&push)?;
        if !push.finishes && self.rounds.held.len() >= PIECES_MAX * self.holding.config.lanes {
            return Err(crate::error!(Usage, "a step can be sent in at most {PIECES_MAX} pieces"));
        }
        if let Effect::Average(vector) = push.effect {
            self.holding.column(vector)?;
        }
        self.rounds.record(&push);
        self.rounds.held.push(push);
        if self.rounds.is_complete() {
            let (held, step) = (core::mem::take(&mut self.rounds.held), self.rounds.step());
            self.rounds.close(false);
            self.close_step(held, step, threads)?;
        }
        Ok(Handled::Done)
    }

    fn close_step(&mut self, mut held: Vec<Push>, step: u64, threads: &dyn Threads) -> Result<()> {
        self.count_samples(&held);
        // A lane that only says that it has ended must not make a step of nothing.
        held.retain(|push| {
            !push.dense.is_empty() || push.lanes.iter().any(|lane| lane.samples > 0 || lane.keys.len() > 0)
        });
        held.sort_by_key(|push| if let Effect::Average(vector) = push.effect { Some(vector) } else { None });
        held.chunk_by(|a, b| a.effect == b.effect).try_for_each(|pushes| {
            let apply = match (pushes[0].effect, self.holding.config.closing) {
                (Effect::Average(vector), _) => Apply::Mean(vector),
                (_, Closing::Optimize) => Apply::Optimize,
                (_, Closing::Accumulate | Closing::Controller) => Apply::Add(VectorId::GRADIENT),
            };
            self.holding.apply(pushes, apply, step, threads).map_err(|error| at_step(error, step))
        })
    }

    fn count_samples(&mut self, pushes: &[Push]) {
        let mut lanes: Vec<_> = pushes.iter().flat_map(|push| &push.lanes).collect();
        lanes.sort_by_key(|lane| lane.lane);
        for lane in lanes {
            self.rounds.cost += lane.cost;
            self.rounds.samples = self.rounds.samples.saturating_add(lane.samples);
        }
    }
}

/// Users count steps from 1.
fn at_step(error: crate::Error, step: u64) -> crate::Error {
    error.about(format_args!("step {}", step.saturating_add(1)))
}
