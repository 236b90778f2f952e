//! From a source's streams to the chunks of a worker's lanes. The next steps are cut while these are parsed.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::ops::Range;

use super::{Dealing, Position};
use crate::ports::{Chunk, Mark, Source, Stream, Threads, for_each};
use crate::{Error, Result};

/// One lane's rows of one step.
#[derive(Default)]
pub(super) struct Cut {
    /// The stream's place before the step.
    pub(super) mark: Mark,
    pub(super) chunk: Option<Box<dyn Chunk>>,
}

struct Cutter {
    /// `None` after its end.
    stream: Option<Box<dyn Stream>>,
    /// The rows of each lane of the stream, and whether the lane is this worker's.
    lanes: Vec<(usize, bool)>,
    own_lanes: usize,
    /// Steps to pass without reading, because every lane of the stream is already past them.
    idle_steps: u64,
    ahead: VecDeque<Cut>,
    /// It is reported when the steps before it are used up.
    failure: Option<Error>,
}

pub(super) struct Reading {
    cutters: Vec<Cutter>,
}

impl Reading {
    /// Opens the streams of `lanes`, which are at `positions`, so that the first step read is `first_step`.
    pub(super) fn open(
        source: &dyn Source,
        dealing: &Dealing,
        lanes: Range<usize>,
        positions: &[Position],
        first_step: u64,
    ) -> Result<Self> {
        let cutters = (0..dealing.streams).filter_map(|number| {
            let all = dealing.lanes_of(number);
            let own = all.start.max(lanes.start)..all.end.min(lanes.end);
            let own_positions = positions.get(own.start - lanes.start..own.end.checked_sub(lanes.start)?)?;
            let slowest = own_positions.iter().filter(|position| !position.ended).min_by_key(|position| position.step);
            let stream = slowest.map(|position| source.open(number, dealing.streams, position.mark)).transpose();
            (!own.is_empty()).then_some(stream.map(|stream| Cutter {
                stream,
                lanes: all.map(|lane| (dealing.rows_of(lane).len(), own.contains(&lane))).collect(),
                own_lanes: own.len(),
                idle_steps:
                    slowest.map_or(0, |position| dealing.window_of(position.step).start.saturating_sub(first_step)),
                ahead: VecDeque::new(),
                failure: None,
            }))
        });
        Ok(Self { cutters: cutters.collect::<Result<_>>()? })
    }

    /// Gives `parse` each of `outputs` with its cut. They are whole steps, lane after lane.
    pub(super) fn read<T: Send>(
        &mut self,
        outputs: &mut [T],
        threads: &dyn Threads,
        parse: impl Fn(&mut T, Cut) + Sync,
    ) -> Result<()> {
        enum Work<'a, T> {
            Cut(&'a mut Cutter),
            Parse(&'a mut T, Cut),
        }
        let steps = outputs.len() / self.cutters.iter().map(|cutter| cutter.own_lanes).sum::<usize>().max(1);
        for cutter in &mut self.cutters {
            cutter.cut_ahead(steps);
            if let Some(failure) = cutter.failure.as_ref().filter(|_| cutter.ahead.len() < steps * cutter.own_lanes) {
                return Err(failure.clone());
            }
        }
        let mut cuts = Vec::with_capacity(outputs.len());
        for _ in 0..steps {
            self.cutters.iter_mut().for_each(|cutter| cuts.extend(cutter.ahead.drain(..cutter.own_lanes)));
        }
        // One thread gains nothing by cutting early, and would lose the bytes from its cache.
        let cutting =
            self.cutters.iter_mut().filter(|cutter| cutter.stream.is_some() && threads.count() > 1).map(Work::Cut);
        let parsing = outputs.iter_mut().zip(cuts).map(|(output, cut)| Work::Parse(output, cut));
        for_each(threads, cutting.chain(parsing), |work| match work {
            Work::Cut(cutter) => cutter.cut_ahead(steps),
            Work::Parse(output, cut) => parse(output, cut),
        });
        Ok(())
    }

    pub(super) fn is_exhausted(&self) -> bool {
        let is_done = |cutter: &Cutter| {
            cutter.stream.is_none() && cutter.failure.is_none() && cutter.ahead.iter().all(|cut| cut.chunk.is_none())
        };
        self.cutters.iter().all(is_done)
    }

    /// The share of the streams that has been read, if the source knows it.
    pub(super) fn progress(&self) -> Option<f32> {
        let shares =
            self.cutters.iter().map(|cutter| cutter.stream.as_ref().map_or(Some(1.0), |stream| stream.progress()));
        Some(shares.sum::<Option<f32>>()? / self.cutters.len().max(1) as f32)
    }
}

impl Cutter {
    fn cut_ahead(&mut self, steps: usize) {
        while self.ahead.len() < steps * self.own_lanes && self.failure.is_none() {
            self.failure = self.cut_step().err();
        }
    }

    fn cut_step(&mut self) -> Result<()> {
        let idle = self.idle_steps > 0;
        self.idle_steps -= u64::from(idle);
        let mark = self.stream.as_ref().map(|stream| stream.mark()).unwrap_or_default();
        for &(rows, own) in &self.lanes {
            let mut chunk = None;
            if let Some(stream) = self.stream.as_mut().filter(|_| !idle) {
                chunk = stream.cut(rows)?.filter(|chunk| chunk.rows() > 0);
                if chunk.is_none() {
                    self.stream = None;
                }
            }
            self.ahead.extend(own.then_some(Cut { mark, chunk }));
        }
        Ok(())
    }
}
