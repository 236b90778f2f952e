//! From a step's rows and weights to its gradients.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;

use super::preparer::Prepared;
use crate::client::Pulled;
use crate::cluster::Fetched;
use crate::layout::Role;
use crate::metrics::Running;
use crate::ports::{Executor, LaneOutput, LaneWork, Pass, Threads, for_each};
use crate::program::Program;
use crate::protocol::{DensePush, LanePush, Recycler};
use crate::store::{Config, Mode, TASK_WEIGHTS_MIN, tree_split};
use crate::table::add;
use crate::{Result, error};

#[derive(Default)]
struct Lane {
    output: LaneOutput,
    row_buffers: Recycler<f32>,
    dense_buffers: Recycler<f32>,
}

pub(super) struct Compute {
    pub(super) executor: Box<dyn Executor>,
    pub(super) program: Program,
    /// As many as the worker has, in the order of those that take part in a step.
    lanes: Vec<Lane>,
    /// The lane numbers whose subtrees this worker may sum. No lane exists past the last, so that one's owner has them all.
    own: Range<u32>,
    mode: Mode,
    seed: u64,
    clip: Option<f32>,
}

impl Compute {
    pub(super) fn new(
        executor: Box<dyn Executor>,
        program: Program,
        config: &Config,
        lanes: Range<usize>,
        clip: Option<f32>,
    ) -> Self {
        let own = lanes.start as u32..if lanes.end == config.lanes { u32::MAX } else { lanes.end as u32 };
        Self {
            executor,
            program,
            lanes: lanes.map(|_| Lane::default()).collect(),
            own,
            mode: config.mode,
            seed: config.seed,
            clip,
        }
    }

    /// Runs the program on `lanes`, with the weights that were pulled for them. Without a `step`, it only scores.
    pub(super) fn run(
        &mut self,
        lanes: &[&Prepared],
        pulled: &Pulled,
        step: Option<u64>,
        threads: &dyn Threads,
    ) -> Result<()> {
        let layout = self.program.layout();
        let dense = pulled.dense.first().filter(|dense| dense.len() == layout.dense_len());
        let rows_fit = |(lane, rows): (&&Prepared, &crate::protocol::Bulk<f32>)| {
            rows.len() == lane.keys.len() * layout.row.width()
        };
        let Some(dense) =
            dense.filter(|_| pulled.rows.len() == lanes.len() && lanes.iter().zip(&pulled.rows).all(rows_fit))
        else {
            return Err(error!(Protocol, "the servers sent other weights than were asked for"));
        };
        let mut work = Vec::with_capacity(lanes.len());
        for ((prepared, rows), lane) in lanes.iter().zip(&pulled.rows).zip(&mut self.lanes) {
            if step.is_some() && lane.output.row_gradients.capacity() == 0 {
                lane.output.row_gradients = lane.row_buffers.take_any();
            }
            if step.is_some() && lane.output.dense_gradient.capacity() == 0 {
                lane.output.dense_gradient = lane.dense_buffers.take_any();
            }
            work.push(LaneWork::new(
                prepared.micro.lane as u32,
                &prepared.micro.batch,
                &prepared.row_of_key,
                rows,
                &mut lane.output,
            ));
        }
        let pass = step.map_or(Pass::scoring(dense), |step| Pass::training(dense, self.seed, step));
        self.executor.run(&pass, &mut work, threads)?;
        match step {
            Some(step) if self.lanes[..lanes.len()].iter().any(|lane| !lane.output.loss.is_finite()) => {
                Err(error!(Diverged, "step {}: the loss is no longer finite", step + 1))
            }
            _ => Ok(()),
        }
    }

    /// The score, label and weight of each row of the last run, for one head.
    pub(super) fn scores<'a>(&'a self, lanes: &'a [&Prepared], head: usize) -> impl Iterator<Item = [f32; 3]> + 'a {
        lanes
            .iter()
            .zip(&self.lanes)
            .flat_map(move |(prepared, lane)| scores(&self.program, head, prepared, &lane.output))
    }

    /// Adds the first head's scores of the last run to `running`.
    pub(super) fn validate(&mut self, lanes: &[&Prepared], running: &mut Running, threads: &dyn Threads) -> Result<()> {
        /// Fewer rows than this are not worth a thread of their own.
        const TASK_ROWS_MIN: usize = 1024;
        let (program, rows) = (&self.program, lanes.iter().map(|lane| lane.micro.batch.rows()).sum::<usize>());
        let add = |running: &mut Running, lanes: &[&Prepared], outputs: &[Lane]| {
            lanes
                .iter()
                .zip(outputs)
                .for_each(|(prepared, lane)| running.add_batch(scores(program, 0, prepared, &lane.output)));
        };
        let tasks = threads.count().min(rows / TASK_ROWS_MIN);
        if tasks < 2 {
            add(running, lanes, &self.lanes);
            return Ok(());
        }
        let (mut shares, len) =
            (alloc::vec![Running::new(program.heads()[0].kind()); tasks], lanes.len().div_ceil(tasks));
        let work = shares.iter_mut().zip(lanes.chunks(len)).zip(self.lanes.chunks(len));
        for_each(threads, work, |((share, lanes), outputs)| add(share, lanes, outputs));
        shares.iter().try_for_each(|share| running.merge(share))
    }

    /// Lane 0's fetched values of the last run, if there are any.
    pub(super) fn fetched(&self, lanes: &[&Prepared], step: u64) -> Option<Fetched> {
        let first = lanes.first().filter(|first| first.micro.lane == 0 && !self.lanes[0].output.fetched.is_empty())?;
        Some(Fetched { step, rows: first.micro.batch.rows(), values: self.lanes[0].output.fetched.clone() })
    }

    /// The gradients of the last run. In async mode each lane's stand alone; otherwise whole subtrees are summed.
    pub(super) fn gradients(
        &mut self,
        lanes: &[&Prepared],
        pulled: &Pulled,
        threads: &dyn Threads,
    ) -> (Vec<LanePush>, Vec<DensePush>) {
        if let Some(limit) = self.clip {
            let program = &self.program;
            for_each(threads, self.lanes.iter_mut().zip(lanes), |(lane, prepared)| {
                clip(&mut lane.output, program, limit * prepared.micro.batch.rows() as f32);
            });
        }
        let delayed = matches!(self.mode, Mode::Async { dc_asgd: Some(_), .. });
        let pushes = lanes.iter().zip(&mut self.lanes).zip(&pulled.rows).map(|((prepared, lane), rows)| LanePush {
            lane: prepared.micro.lane as u32,
            samples: prepared.micro.batch.rows() as u64,
            cost: lane.output.loss,
            keys: prepared.keys.clone(),
            counts: prepared.counts.clone(),
            values: lane.row_buffers.share(core::mem::take(&mut lane.output.row_gradients)),
            base: if delayed { rows.clone() } else { Default::default() },
            ..LanePush::default()
        });
        let pushes: Vec<_> = pushes.collect();

        let with_rows = pushes
            .iter()
            .zip(&mut self.lanes)
            .filter(|(push, lane)| push.samples > 0 && !lane.output.dense_gradient.is_empty());
        let mut terms: Vec<(u32, &mut Lane)> = with_rows.map(|(push, lane)| (push.lane, lane)).collect();
        let own = if matches!(self.mode, Mode::Async { .. }) { 0..0 } else { self.own.clone() };
        let mut dense = Vec::new();
        for_each_subtree(&mut terms, &own, &mut |subtree| {
            sum_into_first(subtree, threads);
            let (number, lane) = &mut subtree[0];
            let values = lane.dense_buffers.share(core::mem::take(&mut lane.output.dense_gradient));
            dense.push(DensePush {
                lane: *number,
                offset: 0,
                values,
                base: if delayed { pulled.dense[0].clone() } else { Default::default() },
            });
        });
        (pushes, dense)
    }
}

fn scores<'a>(
    program: &Program,
    head: usize,
    lane: &'a Prepared,
    output: &'a LaneOutput,
) -> impl Iterator<Item = [f32; 3]> + use<'a> {
    let (batch, label) = (&lane.micro.batch, program.heads()[head].label());
    let rows = output.scores.chunks_exact(program.heads().len()).enumerate();
    rows.map(move |(row, scores)| [scores[head], batch.row_labels(row)[label], batch.weight(row).unwrap_or(0.0)])
}

/// Visits the largest subtrees of the tree over lanes that hold no other worker's lane.
fn for_each_subtree<T>(terms: &mut [(u32, T)], own: &Range<u32>, visit: &mut impl FnMut(&mut [(u32, T)])) {
    let Some(split) = tree_split(terms, |term| term.0) else {
        if !terms.is_empty() {
            visit(terms);
        }
        return;
    };
    let size = 2 << (terms[0].0 ^ terms[split].0).ilog2();
    let first = terms[0].0 / size * size;
    if own.start <= first && first + size <= own.end {
        return visit(terms);
    }
    let (left, right) = terms.split_at_mut(split);
    for_each_subtree(left, own, visit);
    for_each_subtree(right, own, visit);
}

fn sum_into_first(subtree: &mut [(u32, &mut Lane)], threads: &dyn Threads) {
    fn sum(terms: &mut [(u32, &mut [f32])]) {
        if let Some(split) = tree_split(terms, |term| term.0) {
            let (left, right) = terms.split_at_mut(split);
            sum(left);
            sum(right);
            add(left[0].1, right[0].1);
        }
    }
    let len = subtree[0].1.output.dense_gradient.len();
    let tasks = threads.count().min(len * (subtree.len() - 1) / (4 * TASK_WEIGHTS_MIN)).max(1);
    let mut shares: Vec<Vec<_>> = (0..tasks).map(|_| Vec::new()).collect();
    for (number, lane) in subtree {
        let pieces = lane.output.dense_gradient.chunks_mut(len.div_ceil(tasks));
        shares.iter_mut().zip(pieces).for_each(|(share, piece)| share.push((*number, piece)));
    }
    for_each(if tasks > 1 { threads } else { &crate::ports::Serial }, shares, |mut share| sum(&mut share));
}

/// Scales a lane's gradients down to a norm of at most `limit`. Statistics are no gradients, and are left alone.
fn clip(output: &mut LaneOutput, program: &Program, limit: f32) {
    let spans =
        || program.layout().spans().filter(|(parameter, _)| parameter.role != Role::Statistic).map(|(_, span)| span);
    let squares = |values: &[f32]| values.iter().map(|&value| f64::from(value) * f64::from(value)).sum::<f64>();
    let dense: f64 = spans().filter_map(|span| output.dense_gradient.get(span)).map(squares).sum();
    let norm = libm::sqrt(squares(&output.row_gradients) + dense);
    if norm > limit.into() {
        let scale = |values: &mut [f32]| values.iter_mut().for_each(|value| *value *= (f64::from(limit) / norm) as f32);
        scale(&mut output.row_gradients);
        spans().for_each(|span| scale(output.dense_gradient.get_mut(span).unwrap_or_default()));
    }
}
