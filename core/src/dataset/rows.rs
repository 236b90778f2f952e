//! The simplest source: rows that are already parsed.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use super::{Batch, Schema};
use crate::Result;
use crate::ports::{BadRow, Chunk, Mark, Source, Stream};
use crate::segment::calc_split_array_interval;

/// A batch in memory, as a source. Its streams are runs of consecutive rows.
#[derive(Clone, Debug)]
pub struct Rows {
    schema: Schema,
    batch: Arc<Batch>,
}

impl Rows {
    /// The rows of `batch`, which was made for `schema`.
    pub fn new(schema: Schema, batch: Batch) -> Self {
        Self { schema, batch: Arc::new(batch) }
    }
}

impl Source for Rows {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn open(&self, stream: usize, streams: usize, from: Mark) -> Result<Box<dyn Stream>> {
        let all = calc_split_array_interval(self.batch.rows(), stream, streams);
        let rows = all.start.saturating_add(from.row as usize).min(all.end)..all.end;
        Ok(Box::new(Run { batch: self.batch.clone(), first: all.start, rows }))
    }
}

struct Run {
    batch: Arc<Batch>,
    /// The first row of its stream.
    first: usize,
    rows: Range<usize>,
}

impl Stream for Run {
    fn cut(&mut self, rows: usize) -> Result<Option<Box<dyn Chunk>>> {
        let rows = self.rows.start..self.rows.end.min(self.rows.start.saturating_add(rows));
        self.rows.start = rows.end;
        Ok((!rows.is_empty()).then(|| Box::new(Self { batch: self.batch.clone(), first: self.first, rows }) as _))
    }

    fn mark(&self) -> Mark {
        Mark { row: (self.rows.start - self.first) as u64, ..Mark::default() }
    }

    fn progress(&self) -> Option<f32> {
        Some((self.rows.start - self.first) as f32 / (self.rows.end - self.first).max(1) as f32)
    }
}

impl Chunk for Run {
    fn rows(&self) -> usize {
        self.rows.len()
    }

    fn parse(&self, batch: &mut Batch, _: &mut Vec<BadRow>) {
        self.rows.clone().for_each(|row| batch.push_row(&self.batch, row));
    }
}
