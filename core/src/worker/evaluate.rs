//! Scoring the test data against the servers, each worker its share.

use alloc::vec::Vec;

use futures_lite::future::yield_now;

use super::preparer::Preparer;
use super::queue::Queue;
use super::{Reporter, Shift};
use crate::dataset::{Dealing, Feed, Position};
use crate::metrics::Metrics;
use crate::protocol::Done;
use crate::store::VectorId;
use crate::table::Missing;
use crate::{Result, error};

const ROWS_A_LANE: usize = 256;

impl Shift<'_> {
    pub(super) async fn evaluate(&mut self, reporter: &Reporter<'_>) -> Result<Done> {
        let mut heads: Vec<Metrics> =
            self.compute.program.heads().iter().map(|head| Metrics::new(head.kind())).collect();
        if !self.lanes.is_empty() {
            self.score_test_data(&mut heads, reporter).await?;
        }
        let bytes =
            postcard::to_allocvec(&heads).map_err(|cause| error!(Protocol, "metrics cannot be encoded: {cause}"))?;
        Ok(Done::Evaluated(bytes.into()))
    }

    async fn score_test_data(&mut self, heads: &mut [Metrics], reporter: &Reporter<'_>) -> Result<()> {
        let source =
            self.test.clone().ok_or_else(|| error!(Usage, "a worker was started without the job's test data"))?;
        let dealing = Dealing {
            streams: self.plan.dealing.streams,
            ..Dealing::new(ROWS_A_LANE * self.config.lanes, self.config.lanes)
        };
        let feed = Feed::new(source, dealing, self.lanes.clone());
        let mut queue = Queue::new(Preparer::new(feed, &self.compute.program, &self.config, None));
        queue.seek(0, alloc::vec![Position::default(); self.lanes.len()], self.threads)?;
        let (mut dense, whole) = (Vec::new(), [0..self.config.layout.dense_len(); 1]);
        let mut prepared = queue.prepare(1, self.threads);
        while prepared.is_ok() && queue.has_rows(0) {
            let (mut call, lists): (_, Vec<_>) =
                (self.client.new_call(), queue.step(0).map(|lane| &lane.keys).collect());
            let spans = if dense.is_empty() { &whole[..] } else { &[] };
            self.client.add_pull(&mut call, None, (VectorId::VALUE, Missing::Zeros), &lists, spans)?;
            let ticket = self.client.start(call).await?;
            prepared = queue.prepare(2, self.threads);
            reporter.bad_rows(core::mem::take(&mut queue.bad_rows), true).await;
            yield_now().await;
            let mut pulled = self.client.finish(ticket).await?;
            pulled.dense.append(&mut dense);

            let lanes: Vec<_> = queue.step(0).collect();
            self.compute.run(&lanes, &pulled, None, self.threads)?;
            for (head, metrics) in heads.iter_mut().enumerate() {
                self.compute.scores(&lanes, head).for_each(|[score, label, weight]| metrics.add(score, label, weight));
            }
            dense = pulled.dense;
            if prepared.is_ok() {
                queue.advance();
            }
            reporter.update(|pulse| pulse.fraction = queue.progress);
        }
        prepared
    }
}
