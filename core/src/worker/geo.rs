//! Geo mode: a round of steps on the worker's own copy, then one exchange of differences.
//!
//! The worker reads a round's rows first, and pulls exactly the table rows that they need. So it never holds a whole
//! table, and servers keep no record of who has seen which row.

use alloc::vec::Vec;
use core::slice;

use super::train::Stretch;
use crate::Result;
use crate::client::Pulled;
use crate::protocol::{Bulk, DensePush, Effect, LanePush, Push, Request};
use crate::store::{Apply, Config, Holding, Mode, VectorId};
use crate::table::{Distinct, KeySet, Keys, Missing, total_counts};

impl Stretch<'_> {
    /// `local` keeps the optimizer's state from round to round. Each difference is divided by `workers`.
    pub(super) async fn run_geo(
        &mut self,
        config: &Config,
        local: &mut Option<Holding>,
        steps: u64,
        workers: usize,
    ) -> Result<()> {
        let local = match local {
            Some(local) => local,
            None => local.insert(Holding::new(
                Config { mode: Mode::Sync, min_count: 1, max_keys: None, ..config.clone() },
                0,
                1,
            )?),
        };
        let (mut distinct, mut call) = (Distinct::default(), self.client.new_call());
        self.prepare(1).await?;
        while self.queue.number() < self.until && self.queue.positions().iter().any(|position| !position.ended) {
            let mut round = 1;
            self.prepare(2).await?;
            while (round as u64) < steps.min(self.until - self.queue.number()) && self.queue.has_rows(round) {
                round += 1;
                self.prepare(round + 1).await?;
            }
            let (keys, counts) = self.keys_of_round(round, &mut distinct, local);
            let (first, dense) = (self.first_step + self.queue.number(), 0..local.dense.span.len());
            self.client.add_pull(
                &mut call,
                Some(first),
                (VectorId::VALUE, Missing::AsNew),
                &[&keys],
                slice::from_ref(&dense),
            )?;
            let ticket = self.client.start(core::mem::replace(&mut call, self.client.new_call())).await?;
            let before = self.finish(ticket).await?;
            if before.stop_at.is_some() {
                break;
            }
            if config.max_keys.is_some_and(|max_keys| local.tables.len() > max_keys as u64) {
                local.empty();
            }
            let lane = LanePush { keys: keys.clone(), values: before.rows[0].clone(), ..LanePush::default() };
            let start = push(
                first,
                alloc::vec![lane],
                alloc::vec![DensePush { values: before.dense[0].clone(), ..DensePush::default() }],
            );
            local.check(&start)?;
            local.apply(&[start], Apply::Set(VectorId::VALUE), first, self.threads)?;

            let (mut lanes, batches) = self.train_locally(round, local).await?;
            let after = pull(local, &[&keys], self)?;
            let difference = |of: fn(&Pulled) -> &[f32]| -> Bulk<f32> {
                of(&after)
                    .iter()
                    .zip(of(&before))
                    .map(|(after, before)| (after - before) / workers as f32)
                    .collect::<Vec<_>>()
                    .into()
            };
            let step = first + round as u64 - 1;
            self.client.add_request(&mut call, &Request::Notify { step, batches });
            if let Some(lane) = lanes.first_mut() {
                (lane.keys, lane.counts, lane.values) = (keys, counts, difference(|pulled| &pulled.rows[0]));
                let dense = DensePush {
                    lane: lane.lane,
                    values: difference(|pulled| &pulled.dense[0]),
                    ..DensePush::default()
                };
                self.client.add_push(&mut call, push(step, lanes, alloc::vec![dense]))?;
            }
        }
        let ticket = self.client.start(call).await?;
        self.finish(ticket).await.map(drop)
    }

    fn keys_of_round(&self, round: usize, distinct: &mut Distinct, local: &Holding) -> (KeySet, Bulk<[u32; 2]>) {
        let lanes: Vec<_> = (0..round).flat_map(|ahead| self.queue.taking_part(ahead)).collect();
        let keys: Vec<_> = lanes.iter().flat_map(|lane| lane.keys.keys.iter().copied()).collect();
        let (tables, mut places): (Vec<_>, _) =
            (lanes.iter().flat_map(|lane| lane.keys.tables.iter().copied()).collect(), Vec::new());
        let keys = distinct.find(&local.tables.rules.placement, Keys { keys: &keys, tables: &tables }, &mut places);
        let counts = total_counts(&places, lanes.iter().flat_map(|lane| lane.counts.iter().copied()), keys.len());
        (keys, counts)
    }

    /// Gives what each lane did in the round, without its keys, and the number of micro-batches.
    async fn train_locally(&mut self, round: usize, local: &mut Holding) -> Result<(Vec<LanePush>, u64)> {
        let (mut totals, mut batches) = (alloc::collections::BTreeMap::new(), 0);
        for _ in 0..round {
            let step = self.first_step + self.queue.number();
            let pulled = pull(local, &self.queue.step(0).map(|lane| &lane.keys).collect::<Vec<_>>(), self)?;
            let (lanes, dense) = self.step(pulled).await?;
            for lane in &lanes {
                let total = totals.entry(lane.lane).or_insert(LanePush { lane: lane.lane, ..LanePush::default() });
                (total.ends, total.samples, total.compute) =
                    (lane.ends, total.samples + lane.samples, total.compute + lane.compute);
                batches += u64::from(lane.samples > 0);
            }
            // The copy cannot know how far the other workers are, so its schedule takes them to be level with it.
            local.counters.batches = (step + 1) * local.config.lanes as u64;
            let applied = local.apply(&[push(step, lanes, dense)], Apply::Optimize, step, self.threads);
            applied.map_err(|error| error.about(format_args!("step {}", step + 1)))?;
            futures_lite::future::yield_now().await;
        }
        Ok((totals.into_values().collect(), batches))
    }
}

fn push(step: u64, lanes: Vec<LanePush>, dense: Vec<DensePush>) -> Push {
    Push { effect: Effect::Gradient, step, finishes: true, lanes, dense }
}

fn pull(local: &Holding, lists: &[&KeySet], stretch: &Stretch<'_>) -> Result<Pulled> {
    let width = local.config.layout.row.width();
    let mut rows: Vec<_> = lists.iter().map(|list| alloc::vec![0.0; list.len() * width]).collect();
    let outputs = lists.iter().zip(&mut rows).map(|(list, rows)| (list.as_keys(), &mut rows[..])).collect();
    local.tables.pull(outputs, None, Missing::AsNew, stretch.threads)?;
    Ok(Pulled {
        rows: rows.into_iter().map(Into::into).collect(),
        dense: alloc::vec![Bulk::shared(&local.dense.weights)],
        stop_at: None,
    })
}
