//! The training loop. A step is one round trip: the gradients of this step go out with the pull for the next.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::slice;

use futures_lite::future::yield_now;

use super::compute::Compute;
use super::queue::Queue;
use super::{Reporter, Shift, Stopwatch};
use crate::Result;
use crate::client::{Call, Client, Pulled};
use crate::dataset::Position;
use crate::ports::{Clock, Threads};
use crate::protocol::{DensePush, Done, Effect, LanePush, Push, Report, Request};
use crate::store::{Mode, VectorId};
use crate::table::{KeySet, Missing};

/// A run of steps between two pauses.
pub(super) struct Stretch<'a> {
    pub(super) queue: &'a mut Queue,
    pub(super) client: &'a mut Client,
    compute: &'a mut Compute,
    pub(super) threads: &'a dyn Threads,
    pub(super) reporter: &'a Reporter<'a>,
    pub(super) watch: Stopwatch<'a>,
    /// The global number of the epoch's first step.
    pub(super) first_step: u64,
    /// The step of the epoch before which it ends.
    pub(super) until: u64,
    fetch_every: u64,
    examples: u64,
    skipped: u64,
}

impl Shift<'_> {
    pub(super) async fn train(
        &mut self,
        epoch: u64,
        first_step: u64,
        until: Option<u64>,
        positions: Vec<Position>,
        reporter: &Reporter<'_>,
    ) -> Result<Done> {
        let Some(queue) = self.queue.as_mut().filter(|_| positions.iter().any(|position| !position.ended)) else {
            return Ok(Done::Paused { positions, examples: 0, skipped: 0 });
        };
        if positions.len() != self.lanes.len() {
            return Err(crate::error!(Protocol, "an order has the positions of other lanes than the worker's"));
        }
        queue.seek(epoch, positions, self.threads)?;
        let clock: &dyn Clock = &*self.clock;
        let mut stretch = Stretch {
            queue,
            client: &mut self.client,
            compute: &mut self.compute,
            threads: self.threads,
            reporter,
            watch: Stopwatch::new(clock),
            first_step,
            until: until.unwrap_or(u64::MAX),
            fetch_every: self.plan.fetch_every,
            examples: 0,
            skipped: 0,
        };
        match self.config.mode {
            Mode::Geo { steps } => stretch.run_geo(&self.config, &mut self.local, steps, self.workers).await?,
            mode => stretch.run(matches!(mode, Mode::Async { .. })).await?,
        }
        reporter.update(|pulse| pulse.operations = stretch.compute.executor.timings());
        Ok(Done::Paused {
            positions: stretch.queue.positions().to_vec(),
            examples: stretch.examples,
            skipped: stretch.skipped,
        })
    }
}

impl Stretch<'_> {
    /// If `is_async`, weights are pulled a step early, so the worker never waits, and each lane's push stands alone.
    async fn run(&mut self, is_async: bool) -> Result<()> {
        let early = usize::from(is_async);
        self.prepare(early + 1).await?;
        let mut tickets = VecDeque::new();
        for ahead in 0..=early {
            let mut call = self.client.new_call();
            self.add_pull(&mut call, ahead)?;
            tickets.push_back(self.client.start(call).await?);
        }
        while self.queue.number() < self.until && self.queue.positions().iter().any(|position| !position.ended) {
            // The servers work meanwhile.
            self.prepare(early + 2).await?;
            let Some(ticket) = tickets.pop_front() else { break };
            let pulled = self.finish(ticket).await?;
            let step = self.first_step + self.queue.number();
            if pulled.stop_at.is_some_and(|stop_at| step >= stop_at) {
                break;
            }
            let (lanes, dense) = self.step(pulled).await?;

            let mut call = self.client.new_call();
            let batches = lanes.iter().filter(|lane| lane.samples > 0).count() as u64;
            self.client.add_request(&mut call, &Request::Notify { step, batches });
            let push = |lanes, dense| Push { effect: Effect::Gradient, step, finishes: true, lanes, dense };
            if is_async {
                for lane in lanes {
                    let dense = dense.iter().filter(|dense| dense.lane == lane.lane).cloned().collect();
                    self.client.add_push(&mut call, push(alloc::vec![lane], dense))?;
                }
            } else {
                self.client.add_push(&mut call, push(lanes, dense))?;
            }
            if self.queue.number() + (early as u64) < self.until && self.queue.has_rows(0) {
                self.add_pull(&mut call, early)?;
            }
            tickets.push_back(self.client.start(call).await?);
            self.reporter.update(|pulse| pulse.phases.network += self.watch.lap());
        }
        for ticket in tickets {
            self.finish(ticket).await?;
        }
        Ok(())
    }

    pub(super) async fn prepare(&mut self, steps: usize) -> Result<()> {
        let prepared = self.queue.prepare(steps, self.threads);
        self.reporter.bad_rows(core::mem::take(&mut self.queue.bad_rows), false).await;
        self.reporter.update(|pulse| pulse.phases.reading += self.watch.lap());
        prepared
    }

    pub(super) async fn finish(&mut self, ticket: u64) -> Result<Pulled> {
        // An answer that is always there already must not keep orders and pulses waiting.
        yield_now().await;
        let pulled = self.client.finish(ticket).await;
        self.reporter.update(|pulse| pulse.phases.waiting += self.watch.lap());
        pulled
    }

    /// Asks for every lane's rows. It is not known yet which lanes will have ended by then, but those have no keys.
    fn add_pull(&self, call: &mut Call, ahead: usize) -> Result<()> {
        let lists: Vec<&KeySet> = self.queue.step(ahead).map(|lane| &lane.keys).collect();
        let step = self.first_step + self.queue.number() + ahead as u64;
        let dense = 0..self.compute.program.layout().dense_len();
        self.client.add_pull(call, Some(step), (VectorId::VALUE, Missing::AsNew), &lists, slice::from_ref(&dense))
    }

    /// Computes the queue's first step from the weights of all the worker's lanes, and moves past it.
    pub(super) async fn step(&mut self, mut pulled: Pulled) -> Result<(Vec<LanePush>, Vec<DensePush>)> {
        let (lanes, step) = (self.queue.taking_part(0), self.first_step + self.queue.number());
        let first_lane = self.queue.lanes.start;
        pulled.rows = lanes.iter().filter_map(|lane| pulled.rows.get(lane.micro.lane - first_lane).cloned()).collect();
        self.compute.run(&lanes, &pulled, Some(step), self.threads)?;
        self.compute.validate(&lanes, &mut self.reporter.pulse.borrow_mut().running, self.threads)?;
        if let Some(fetched) =
            step.is_multiple_of(self.fetch_every).then(|| self.compute.fetched(&lanes, step)).flatten()
        {
            self.reporter.report(Report::Fetched(fetched)).await;
        }
        let (mut pushes, dense) = self.compute.gradients(&lanes, &pulled, self.threads);
        let ([examples, skipped], time) = (self.queue.advance(), self.watch.lap());
        let share = time / pushes.len().max(1) as u32;
        for push in &mut pushes {
            (push.ends, push.compute) = (self.queue.positions()[push.lane as usize - first_lane].ended, share);
        }
        (self.examples, self.skipped) = (self.examples + examples, self.skipped + skipped);
        self.reporter.update(|pulse| {
            pulse.step = self.queue.positions().iter().map(|position| position.step).max().unwrap_or(0);
            pulse.fraction = self.queue.progress;
            pulse.examples += examples;
            pulse.phases.compute += time;
        });
        Ok((pushes, dense))
    }
}
