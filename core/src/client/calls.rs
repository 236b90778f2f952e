//! Splitting a call among the servers, and joining their answers.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::ops::Range;

use super::Client;
use crate::protocol::{Answer, Bulk, DensePush, Get, LanePush, Push, Reply, Request};
use crate::store::VectorId;
use crate::table::{KeySet, Missing};
use crate::{Error, ErrorKind, Result, error};

/// A call that is being put together: each server's requests.
pub(crate) struct Call(Vec<Vec<Request>>);

/// What a call pulled, in the order in which it asked.
#[derive(Debug, Default)]
pub(crate) struct Pulled {
    pub(crate) rows: Vec<Bulk<f32>>,
    pub(crate) dense: Vec<Bulk<f32>>,
    pub(crate) stop_at: Option<u64>,
}

pub(super) fn unexpected() -> Error {
    error!(Protocol, "a server's answer does not fit the request")
}

impl Client {
    pub(crate) fn new_call(&self) -> Call {
        Call(alloc::vec![Vec::new(); self.servers()])
    }

    pub(crate) fn add_request(&self, call: &mut Call, request: &Request) {
        call.0.iter_mut().for_each(|requests| requests.push(request.clone()));
    }

    /// Every server hears of every lane, even without a key of it, because each closes the step by itself.
    pub(crate) fn add_push(&self, call: &mut Call, push: Push) -> Result<()> {
        let (model, servers) = (self.model()?, self.servers());
        if let [only] = &mut call.0[..] {
            only.push(Request::Send(push));
            return Ok(());
        }
        let width = model.config.layout.row.width();
        for (rank, requests) in call.0.iter_mut().enumerate() {
            let lanes = push.lanes.iter().map(|lane| {
                let span = model.placement.span(lane.keys.as_keys(), model.config.shards_of(rank, servers));
                let floats = span.start * width..span.end * width;
                let (values, base) = (lane.values.slice(floats.clone()), lane.base.slice(floats));
                LanePush { keys: lane.keys.slice(span.clone()), counts: lane.counts.slice(span), values, base, ..*lane }
            });
            let dense = push.dense.iter().filter_map(|dense| {
                let span =
                    overlap(dense.offset..dense.offset + dense.values.len(), model.config.dense_of(rank, servers));
                let part = span.start - dense.offset..span.end.saturating_sub(dense.offset);
                let (lane, offset) = (dense.lane, span.start);
                (!span.is_empty()).then(|| DensePush {
                    lane,
                    offset,
                    values: dense.values.slice(part.clone()),
                    base: dense.base.slice(part),
                })
            });
            requests.push(Request::Send(Push { lanes: lanes.collect(), dense: dense.collect(), ..push }));
        }
        Ok(())
    }

    /// Asks for the rows of `lists` and the weights of `spans`: those of `step`, or without one the present ones.
    pub(crate) fn add_pull(
        &self,
        call: &mut Call,
        step: Option<u64>,
        (vector, missing): (VectorId, Missing),
        lists: &[&KeySet],
        spans: &[Range<usize>],
    ) -> Result<()> {
        let (model, servers) = (self.model()?, self.servers());
        for (rank, requests) in call.0.iter_mut().enumerate() {
            let shards = model.config.shards_of(rank, servers);
            let lists = lists.iter().map(|list| list.slice(model.placement.span(list.as_keys(), shards.clone())));
            requests.push(Request::Prefetch { step, vector, missing, lists: lists.collect() });
            let held = model.config.dense_of(rank, servers);
            requests.extend(spans.iter().map(|span| {
                let span = Some(overlap(span.clone(), held.clone())).filter(|span| !span.is_empty());
                let get = Get { vector, span: span.unwrap_or(held.start..held.start) };
                step.map_or(Request::GetNoBarrier(get.clone()), |step| Request::Get { step, get })
            }));
        }
        Ok(())
    }

    pub(crate) async fn start(&mut self, call: Call) -> Result<u64> {
        self.session.start(call.0).await
    }

    /// Waits for a call with at most one pull. From one server, nothing is copied.
    pub(crate) async fn finish(&mut self, ticket: u64) -> Result<Pulled> {
        let answers = self.answers(ticket).await?;
        let mut parts = answers.into_iter().map(|answer| {
            let mut pulled = Pulled { stop_at: answer.stop_at, ..Pulled::default() };
            for reply in answer.replies {
                match reply {
                    Reply::Rows(rows) => pulled.rows = rows,
                    Reply::Dense(dense) => pulled.dense.push(dense),
                    _ => {}
                }
            }
            pulled
        });
        let (mut first, others): (_, Vec<_>) = (parts.next().ok_or_else(unexpected)?, parts.collect());
        if !others.is_empty() {
            let join = |place: usize, run: &mut Bulk<f32>, of: fn(&Pulled) -> &[Bulk<f32>]| {
                let rest = others.iter().filter_map(|other| of(other).get(place).map(|run| &run[..]));
                *run = [&run[..]].into_iter().chain(rest).collect::<Vec<_>>().concat().into();
            };
            first.rows.iter_mut().enumerate().for_each(|(place, run)| join(place, run, |other| &other.rows));
            first.dense.iter_mut().enumerate().for_each(|(place, run)| join(place, run, |other| &other.dense));
        }
        Ok(first)
    }

    /// Sends each server the requests that `requests` gives for its rank, and waits for the answers.
    pub(crate) async fn call(&mut self, requests: impl FnMut(usize) -> Vec<Request>) -> Result<Vec<Answer>> {
        let ticket = self.session.start((0..self.servers()).map(requests).collect()).await?;
        self.answers(ticket).await
    }

    /// As [`call`](Self::call), to server 0 alone.
    pub(crate) async fn call_first(&mut self, request: Request) -> Result<Answer> {
        let ticket = self.session.start(alloc::vec![alloc::vec![request]]).await?;
        self.answers(ticket).await?.pop().ok_or_else(unexpected)
    }

    /// A time-out names the trainers that the servers are waiting for.
    async fn answers(&mut self, ticket: u64) -> Result<Vec<Answer>> {
        let error = match self.session.finish(ticket, self.patience).await {
            Err(error) if error.kind() == ErrorKind::Timeout => error,
            result => return result,
        };
        let ticket = self.session.start(alloc::vec![alloc::vec![Request::Status]]).await?;
        let answers = self.session.finish(ticket, self.patience.min(super::POLL * 100)).await.unwrap_or_default();
        match answers.first().and_then(|answer| answer.replies.first()) {
            Some(Reply::Status(status)) if !status.awaited.is_empty() => {
                let lanes: Vec<String> = status.awaited.iter().take(16).map(ToString::to_string).collect();
                Err(error!(Timeout, "{error}; it waits for trainer {}", lanes.join(", ")))
            }
            _ => Err(error),
        }
    }
}

fn overlap(a: Range<usize>, b: Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}
