//! Loaded rows that outlive their feed.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use super::feed::{Place, Segment, gather};
use super::packed::Packing;
use super::{Batch, Feed, Schema, Shuffle};
use crate::Result;
use crate::hash::{checksum, mix};
use crate::ports::{Mark, Source, Stream};
use crate::random::{KeyedRng, Purpose};

/// Packed rows in an order, as a source. Clones share the rows, and each keeps its own order.
#[derive(Clone, Debug)]
pub struct Held {
    schema: Arc<Schema>,
    packing: Packing,
    segments: Arc<Vec<Segment>>,
    order: Arc<Vec<Place>>,
}

impl Feed {
    /// The rows that it has loaded, or those that the last global shuffle dealt it. Skipped rows are left out.
    pub fn into_held(mut self) -> Held {
        const SEGMENT_ROWS: usize = 256;
        let packing = self.packing;
        if self.dealing.shuffle == Shuffle::Global {
            // The rows that went to other workers lie among those that stayed.
            let row = |place: &Place| packing.first_row(&self.segments[place.segment].bytes[place.offset..]);
            let runs = self.orders.iter().flat_map(|order| order.chunks(SEGMENT_ROWS));
            self.segments =
                runs.map(|run| Segment::of(run.iter().filter_map(row).collect::<Vec<_>>().concat())).collect();
        }
        let mut order = Vec::new();
        for (segment, Segment { bytes, .. }) in self.segments.iter().enumerate() {
            let good = packing.rows(bytes).filter(|(_, row)| !Packing::is_skipped(row));
            order.extend(good.map(|(offset, _)| Place { segment, offset }));
        }
        order.shrink_to_fit();
        self.segments.shrink_to_fit();
        Held {
            schema: self.source.schema().clone().into(),
            packing,
            segments: self.segments.into(),
            order: order.into(),
        }
    }
}

impl Held {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.order.len()
    }

    /// The memory that they take.
    pub fn bytes(&self) -> u64 {
        let rows = self.segments.iter().map(|segment| segment.bytes.capacity() + size_of::<Segment>());
        (rows.sum::<usize>() + size_of_val(&self.order[..])) as u64
    }

    /// Permutes the rows, as a function of `seed` and `round`. No row is copied.
    pub fn shuffle(&mut self, seed: u64, round: u64) {
        let (mut rng, order) = (KeyedRng::new(seed, Purpose::Shuffle, &[round]), Arc::make_mut(&mut self.order));
        (1..order.len()).for_each(|last| order.swap(last, rng.below(last as u64 + 1) as usize));
    }

    /// A hash of the rows and their order.
    pub fn fingerprint(&self) -> u64 {
        let row = |place: &Place| self.packing.first_row(&self.segments[place.segment].bytes[place.offset..]);
        self.order.iter().filter_map(row).fold(0, |hash, row| mix(hash ^ checksum(row)))
    }
}

impl super::rows::Indexed for Held {
    fn len(&self) -> usize {
        self.rows()
    }

    fn append(&self, rows: Range<usize>, batch: &mut Batch) {
        gather(&self.packing, &self.segments, &self.order[rows], batch);
    }
}

impl Source for Held {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn open(&self, stream: usize, streams: usize, from: Mark) -> Result<Box<dyn Stream>> {
        Ok(super::rows::open(Arc::new(self.clone()), stream, streams, from))
    }
}
