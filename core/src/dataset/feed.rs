//! The micro-batches of a range of lanes, step after step.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use super::packed::Packing;
use super::reading::Reading;
use super::{Batch, Dealing, Position, Shuffle};
use crate::Result;
use crate::ports::{BadRow, Mark, Source, Threads, for_each};
use crate::random::{KeyedRng, Purpose};

/// One lane's rows of one step.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MicroBatch {
    /// The rows. A lane that has run out has none.
    pub batch: Batch,
    /// The lane's number.
    pub lane: usize,
    /// The step, counted within the epoch.
    pub step: u64,
    /// Where its stream has to be opened to give this micro-batch again.
    pub(crate) mark: Mark,
    bad: Vec<BadRow>,
}

impl AsMut<MicroBatch> for MicroBatch {
    fn as_mut(&mut self) -> &mut MicroBatch {
        self
    }
}

/// A micro-batch as it was read, packed.
#[derive(Debug, Default)]
pub(super) struct Segment {
    pub(super) bytes: Vec<u8>,
    pub(super) rows: usize,
    mark: Mark,
}

impl Segment {
    /// Rows that no stream gave.
    pub(super) fn of(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }
}

/// Where a held row lies.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Place {
    pub(super) segment: usize,
    pub(super) offset: usize,
}

/// Reads, shuffles and deals the rows of some lanes. Unless it loads all rows, it holds one window of them.
pub struct Feed {
    pub(super) source: Arc<dyn Source>,
    pub(super) dealing: Dealing,
    pub(super) packing: Packing,
    pub(super) lanes: Range<usize>,
    epoch: u64,
    step: u64,
    reading: Option<Reading>,
    /// The held steps, lane after lane; then the parcels of a global shuffle.
    pub(super) segments: Vec<Segment>,
    pub(super) held: Range<u64>,
    loaded: bool,
    /// Each lane's rows in the steps of `window`.
    pub(super) orders: Vec<Vec<Place>>,
    pub(super) window: Range<u64>,
    parsing: Vec<MicroBatch>,
    bad: Vec<BadRow>,
}

impl Feed {
    /// The feed of `lanes`, which is not empty. It has read nothing yet.
    pub fn new(source: Arc<dyn Source>, dealing: Dealing, lanes: Range<usize>) -> Self {
        let (packing, orders) = (Packing::new(source.schema()), alloc::vec![Vec::new(); lanes.len()]);
        let (segments, parsing, bad) = Default::default();
        let (epoch, step, held, window) = (0, 0, 0..0, 0..0);
        Self {
            source,
            dealing,
            packing,
            lanes,
            epoch,
            step,
            reading: None,
            segments,
            held,
            loaded: false,
            orders,
            window,
            parsing,
            bad,
        }
    }

    /// The lanes that it feeds.
    pub fn lanes(&self) -> Range<usize> {
        self.lanes.clone()
    }

    pub(crate) fn replayable(&self) -> bool {
        self.source.replayable()
    }

    /// An empty micro-batch to fill.
    pub fn micro_batch(&self) -> MicroBatch {
        MicroBatch { batch: Batch::new(self.source.schema()), ..MicroBatch::default() }
    }

    /// How many steps keep `threads` busy at once.
    pub fn steps_at_once(&self, threads: &dyn Threads) -> usize {
        const TASKS_A_THREAD: usize = 8;
        const ROWS_MAX: usize = 1 << 16;
        let wanted =
            if threads.count() == 1 { 1 } else { (TASKS_A_THREAD * threads.count()).div_ceil(self.lanes.len()) };
        wanted.min(ROWS_MAX / (self.dealing.rows_of(0).len().max(1) * self.lanes.len())).max(1)
    }

    /// Reads some more rows into memory, and tells whether all are there.
    pub fn load_some(&mut self, threads: &dyn Threads) -> Result<bool> {
        if !self.loaded {
            if self.reading.is_none() {
                let start = alloc::vec![Position::default(); self.lanes.len()];
                self.reading = Some(Reading::open(&*self.source, &self.dealing, self.lanes(), &start, 0)?);
            }
            self.loaded = !self.hold(self.steps_at_once(threads) as u64, threads)?;
        }
        if self.loaded {
            (self.reading, self.parsing) = (None, Vec::new());
        }
        Ok(self.loaded)
    }

    /// The rows that each lane holds, as they were read.
    pub fn rows_held(&self) -> Vec<u64> {
        let rows_of = |lane| {
            self.held_segments().iter().skip(lane).step_by(self.lanes.len()).map(|segment| segment.rows as u64).sum()
        };
        (0..self.lanes.len()).map(rows_of).collect()
    }

    /// The memory that the held rows take.
    pub fn bytes_held(&self) -> u64 {
        self.segments.iter().map(|segment| (segment.bytes.capacity() + size_of::<Segment>()) as u64).sum()
    }

    pub(super) fn held_segments(&self) -> &[Segment] {
        &self.segments[..(self.held.end - self.held.start) as usize * self.lanes.len()]
    }

    /// Goes to the start of an epoch. A feed that loads has loaded, and a global shuffle has dealt this epoch.
    pub fn rewind(&mut self, epoch: u64) -> Result<()> {
        self.seek(epoch, &alloc::vec![Position::default(); self.lanes.len()])
    }

    /// Goes to the step of the slowest lane. Lanes that are ahead of it get rows of no meaning until their own.
    pub(crate) fn seek(&mut self, epoch: u64, positions: &[Position]) -> Result<()> {
        let open = positions.iter().filter(|position| !position.ended);
        (self.epoch, self.step) = (epoch, open.map(|position| position.step).min().unwrap_or(0));
        if self.dealing.shuffle != Shuffle::Global {
            self.window = 0..0;
        }
        if !self.loaded {
            let first_step = self.dealing.window_of(self.step).start;
            self.reading = Some(Reading::open(&*self.source, &self.dealing, self.lanes(), positions, first_step)?);
        }
        Ok(())
    }

    /// Fills whole steps of `outputs`, lane after lane, and calls `then` on each in the task that filled it.
    /// Gives how many it filled: at least one step's.
    pub fn fill<T: AsMut<MicroBatch> + Send>(
        &mut self,
        outputs: &mut [T],
        threads: &dyn Threads,
        then: impl Fn(&mut T) + Sync,
    ) -> Result<usize> {
        let streams_through = !self.loaded && self.dealing.shuffle == Shuffle::None;
        let mut steps = (outputs.len() / self.lanes.len()) as u64;
        if !streams_through {
            if !self.window.contains(&self.step) {
                self.open_window(steps, threads)?;
            }
            steps = steps.min(self.window.end - self.step);
        }
        let outputs = &mut outputs[..steps as usize * self.lanes.len()];
        for (place, output) in outputs.iter_mut().enumerate() {
            let micro = output.as_mut();
            (micro.step, micro.lane) =
                (self.step + (place / self.lanes.len()) as u64, self.lanes.start + place % self.lanes.len());
        }
        if let Some(reading) = self.reading.as_mut().filter(|_| streams_through) {
            reading.read(outputs, threads, |output, cut| {
                output.as_mut().parse(cut);
                then(output);
            })?;
            outputs.iter_mut().for_each(|output| self.bad.append(&mut output.as_mut().bad));
        } else {
            let Self { dealing, packing, lanes, segments, held, orders, window, .. } = &*self;
            for_each(threads, outputs.iter_mut(), |output| {
                let micro = output.as_mut();
                let (lane, len) = (micro.lane - lanes.start, dealing.rows_of(micro.lane).len());
                let first_step = dealing.window_of(micro.step).start;
                let first = held
                    .contains(&first_step)
                    .then(|| &segments[(first_step - held.start) as usize * lanes.len() + lane]);
                micro.mark = first.map(|segment| segment.mark).unwrap_or_default();
                let order = orders[lane].get((micro.step - window.start) as usize * len..).unwrap_or_default();
                micro.batch.clear();
                gather(packing, segments, &order[..len.min(order.len())], &mut micro.batch);
                then(output);
            });
        }
        self.step += steps;
        Ok(outputs.len())
    }

    /// Holds the window of the next step, and puts each lane's rows in order.
    fn open_window(&mut self, steps_wanted: u64, threads: &dyn Threads) -> Result<()> {
        let shuffled = self.dealing.shuffle != Shuffle::None;
        self.window = if shuffled { self.dealing.window_of(self.step) } else { self.step..self.step + steps_wanted };
        if !self.loaded {
            self.held = self.window.start..self.window.start;
            let at_once = self.steps_at_once(threads) as u64;
            while self.held.end < self.window.end && self.hold(at_once.min(self.window.end - self.held.end), threads)? {
            }
        }
        let Self { dealing, packing, lanes, segments, held, window, epoch, orders, .. } = self;
        for_each(threads, orders.iter_mut().enumerate(), |(lane, order)| {
            order.clear();
            for step in window.start..window.end.min(held.end) {
                let segment = (step - held.start) as usize * lanes.len() + lane;
                order.extend(packing.rows(&segments[segment].bytes).map(|(offset, _)| Place { segment, offset }));
            }
            if shuffled {
                let mut rng =
                    KeyedRng::new(dealing.seed, Purpose::Shuffle, &[*epoch, (lanes.start + lane) as u64, window.start]);
                (1..order.len()).for_each(|last| order.swap(last, rng.below(last as u64 + 1) as usize));
            }
        });
        Ok(())
    }

    /// Reads and packs `steps` more steps, and tells whether the streams may have more.
    fn hold(&mut self, steps: u64, threads: &dyn Threads) -> Result<bool> {
        let (start, len, empty) = (self.held_segments().len(), steps as usize * self.lanes.len(), self.micro_batch());
        let Some(reading) = self.reading.as_mut().filter(|reading| !reading.is_exhausted()) else { return Ok(false) };
        self.segments.resize_with(self.segments.len().max(start + len), Segment::default);
        self.parsing.resize(self.parsing.len().max(len), empty);
        let mut outputs: Vec<_> = self.segments[start..start + len].iter_mut().zip(&mut self.parsing).collect();
        reading.read(&mut outputs, threads, |(segment, micro), cut| {
            micro.parse(cut);
            (segment.rows, segment.mark) = (micro.batch.rows(), micro.mark);
            self.packing.pack(&micro.batch, &mut segment.bytes);
        })?;
        self.parsing.iter_mut().for_each(|micro| self.bad.append(&mut micro.bad));
        self.held.end += steps;
        Ok(true)
    }

    /// The bad rows that were met since the last call, in the order of their streams.
    pub fn take_bad_rows(&mut self) -> Vec<BadRow> {
        core::mem::take(&mut self.bad)
    }

    /// The share of the epoch, or of the loading, that is done, if that is known.
    pub fn progress(&self) -> Option<f32> {
        if self.loaded {
            let steps = self.orders.first().filter(|_| self.dealing.shuffle == Shuffle::Global);
            let steps = steps.map_or(self.held.end, |order| {
                order.len().div_ceil(self.dealing.rows_of(self.lanes.start).len()) as u64
            });
            return Some((self.step as f32 / steps.max(1) as f32).min(1.0));
        }
        // What is read but not yet trained on does not count.
        let trained =
            if self.held.end > self.step && self.step > 0 { self.step as f32 / self.held.end as f32 } else { 1.0 };
        Some(self.reading.as_ref()?.progress()? * trained)
    }
}

impl MicroBatch {
    fn parse(&mut self, cut: super::reading::Cut) {
        self.batch.clear();
        self.mark = cut.mark;
        if let Some(chunk) = cut.chunk {
            chunk.parse(&mut self.batch, &mut self.bad);
        }
    }
}

/// Appends the rows at `order` to `batch`.
pub(super) fn gather(packing: &Packing, segments: &[Segment], order: &[Place], batch: &mut Batch) {
    const ROWS_AHEAD: usize = 4;
    for (index, place) in order.iter().enumerate() {
        let row = &segments[place.segment].bytes[place.offset..];
        // Rows tend to be as long as each other.
        if let (Some(next), Some(row)) = (order.get(index + ROWS_AHEAD), packing.first_row(row)) {
            let lines = (next.offset..next.offset + row.len().min(1024) + 63).step_by(64);
            lines.for_each(|at| crate::prefetch(&segments[next.segment].bytes, at));
        }
        packing.unpack(row, batch);
    }
}
