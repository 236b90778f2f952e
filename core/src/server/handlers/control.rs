//! Requests that move no weights: configuration, status, barriers, and the making of vectors.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;

use crate::hash::mix;
use crate::protocol::{Barrier, Reply, Request, Status};
use crate::server::{Handled, Model, Rounds, Server};
use crate::store::{Closing, Config, Holding, VectorId};
use crate::{Result, error};

impl Server<'_> {
    pub(in crate::server) fn configure(&mut self, config: Config, rank: usize, servers: usize) -> Result<Handled> {
        config.check()?;
        if rank >= servers {
            return Err(error!(Protocol, "there is no server {rank} among {servers}"));
        }
        // The old tables go first, so that a recovery needs no room for two models.
        self.model = None;
        let rounds = Rounds::new(&config);
        let holding = Holding::new(config, rank, servers)?;
        self.model = Some(Model { holding, rounds, barriers: Default::default(), failure: None });
        (self.identity, self.ready) = (mix(self.identity.wrapping_add(1)), false);
        Ok(Handled::Done)
    }

    pub(in crate::server) fn status(&self) -> Handled {
        let mut status = Status { identity: self.identity, ready: self.ready, ..Status::default() };
        if let Some(Model { holding, rounds, barriers, .. }) = &self.model {
            let mut awaited: BTreeSet<u32> = barriers.awaited().collect();
            if awaited.is_empty() {
                awaited.extend(rounds.awaited());
            }
            status = Status {
                model: Some((holding.config.clone(), holding.rank, holding.servers)),
                awaited: awaited.into_iter().collect(),
                pushed_keys: rounds.pushed_keys,
                compute: rounds.compute(),
                samples: rounds.samples,
                discarded: rounds.discarded,
                ..status
            };
        }
        Handled::Reply(Reply::Status(Box::new(status)))
    }
}

impl Model {
    pub(in crate::server) fn control(&mut self, request: Request) -> Result<Handled> {
        match request {
            Request::Begin { lanes, count_shows } => {
                self.rounds.begin(&lanes)?;
                self.rounds.count_shows = count_shows;
            }
            Request::Pause => self.rounds.pause(),
            Request::Meet { barrier, party } => return self.meet(barrier, party),
            Request::Await { barrier, round } if !self.barriers.is_over(barrier, round) => {
                return Ok(Handled::Wait(request));
            }
            Request::Create { first, count } => {
                return Ok(Handled::Reply(Reply::Created(self.holding.create(first, count)?)));
            }
            Request::Release { first, count } => {
                (first.0..first.0.saturating_add(count)).try_for_each(|id| self.holding.release(VectorId(id)))?;
            }
            _ => {}
        }
        Ok(Handled::Done)
    }

    fn meet(&mut self, barrier: Barrier, party: u32) -> Result<Handled> {
        let controlled = self.holding.config.closing == Closing::Controller;
        let parties = self.holding.config.lanes as u32 + u32::from(controlled && barrier == Barrier::PassStart);
        if party >= parties {
            return Err(error!(Usage, "client {party} is none of the {parties} that this barrier waits for"));
        }
        let round = self.barriers.arrive(barrier, party, parties);
        let controller_releases = controlled && barrier == Barrier::PassFinish;
        if !controller_releases && self.barriers.release(barrier) {
            match barrier {
                Barrier::PassFinish => self.rounds.reopen(),
                Barrier::AsyncPass => self.rounds.forget_lag(),
                Barrier::PassStart | Barrier::Synchronize(_) => {}
            }
        }
        self.control(Request::Await { barrier, round })
    }
}
