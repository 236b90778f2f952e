//! The global shuffle. Each worker computes where its rows go, and sends them straight to the workers that get them.

use alloc::vec::Vec;
use core::cell::RefCell;

use futures_lite::future::{try_zip, yield_now};

use super::dealing::Permutation;
use super::feed::{Place, Segment};
use super::{Feed, Shuffle};
use crate::client::{Handlers, Peers};
use crate::segment::owner_of;
use crate::{Result, error};

/// The kind of peer message that carries rows: for each, its place in the epoch and its packed bytes.
const ROWS: u32 = u32::MAX;
const PARCEL_BYTES: usize = 1 << 18;

impl Feed {
    /// Deals all rows anew for `epoch`, and evens out the lanes. Every worker calls it, after all have loaded.
    ///
    /// `lane_rows` is [`rows_held`](Self::rows_held) of all workers, in order. Without `peers` this feed has every lane.
    /// A row that stays on its worker is not copied.
    pub async fn shuffle_globally(&mut self, epoch: u64, lane_rows: &[u64], peers: Option<&Peers>) -> Result<()> {
        if lane_rows.len() != self.dealing.lanes || lane_rows[self.lanes()] != self.rows_held() {
            return Err(error!(Protocol, "the counts of rows for a global shuffle are not those that were loaded"));
        }
        let (dealing, total) = (self.dealing, lane_rows.iter().sum::<u64>());
        let (held, batch_size) = (self.held_segments().len(), dealing.batch_size as u64);
        self.segments.truncate(held);
        (self.dealing.shuffle, self.window) = (Shuffle::Global, 0..u64::MAX);
        for (lane, order) in self.lanes.clone().zip(&mut self.orders) {
            let rows = dealing.rows_of(lane);
            let in_last_step = ((total % batch_size) as usize).clamp(rows.start, rows.end) - rows.start;
            order.resize((total / batch_size) as usize * rows.len() + in_last_step, Place::default());
        }
        let missing = self.orders.iter().map(Vec::len).sum();
        let deal = RefCell::new(Deal { feed: self, missing });
        let permutation = Permutation::new(total, dealing.seed, epoch);
        let Some(peers) = peers else {
            return (0..held).try_for_each(|segment| deal.borrow_mut().send(segment, lane_rows, &permutation, &mut []));
        };

        let mut parcels = alloc::vec![Vec::new(); peers.len()];
        let send = async {
            for segment in 0..held {
                deal.borrow_mut().send(segment, lane_rows, &permutation, &mut parcels)?;
                for (peer, parcel) in parcels.iter_mut().enumerate() {
                    if parcel.len() >= PARCEL_BYTES || (segment + 1 == held && !parcel.is_empty()) {
                        peers.send(peer, ROWS, core::mem::take(parcel)).await?;
                    }
                }
                yield_now().await;
            }
            Ok(())
        };
        // Receiving goes on beside sending, so that two workers with full links cannot block each other.
        let receive = async {
            let mut handlers = Handlers::new().on(ROWS, |parcel| deal.borrow_mut().accept(parcel));
            let is_done = || deal.borrow().missing == 0;
            // The last missing row may be one of this worker's own. Sending polls this future too, so it needs no waker.
            let done = core::future::poll_fn(|_| {
                if is_done() { core::task::Poll::Ready(Ok(())) } else { core::task::Poll::Pending }
            });
            let receiving = async {
                while !is_done() {
                    peers.receive(&mut handlers).await?;
                }
                Ok(())
            };
            futures_lite::future::or(done, receiving).await
        };
        try_zip(send, receive).await.map(drop)
    }
}

struct Deal<'a> {
    feed: &'a mut Feed,
    /// Places of this worker's lanes that have no row yet.
    missing: usize,
}

impl Deal<'_> {
    /// Places the rows of a segment that stay, and adds the others to their workers' parcels.
    fn send(
        &mut self,
        segment: usize,
        lane_rows: &[u64],
        permutation: &Permutation,
        parcels: &mut [Vec<u8>],
    ) -> Result<()> {
        let Feed { dealing, packing, lanes, segments, orders, .. } = &mut *self.feed;
        let (step, lane) = (segment / lanes.len(), lanes.start + segment % lanes.len());
        let stream = dealing.lanes_of(dealing.stream_of(lane));
        let stream_rows = dealing.rows_of(stream.start).start..dealing.rows_of(stream.end - 1).end;
        let in_stream =
            step as u64 * stream_rows.len() as u64 + (dealing.rows_of(lane).start - stream_rows.start) as u64;
        let first = lane_rows[..stream.start].iter().sum::<u64>() + in_stream;
        for (number, (offset, row)) in (first..).zip(packing.rows(&segments[segment].bytes)) {
            let place = permutation.at(number);
            match find(dealing, place) {
                (lane, index) if lanes.contains(&lane) => {
                    orders[lane - lanes.start][index] = Place { segment, offset };
                    self.missing -= 1;
                }
                (lane, _) => {
                    let parcel = parcels.get_mut(owner_of(lane, dealing.lanes, parcels.len().max(1)));
                    let parcel = parcel.ok_or_else(|| {
                        error!(Usage, "a global shuffle over several workers needs links between them")
                    })?;
                    parcel.extend_from_slice(&place.to_le_bytes());
                    parcel.extend_from_slice(row);
                }
            }
        }
        Ok(())
    }

    fn accept(&mut self, parcel: &[u8]) -> Result<()> {
        let Feed { dealing, packing, lanes, segments, orders, .. } = &mut *self.feed;
        let mut rest = parcel;
        while !rest.is_empty() {
            let mut take = || {
                let (place, row) = rest.split_first_chunk()?;
                let (lane, index) = find(dealing, u64::from_le_bytes(*place));
                *orders.get_mut(lane.checked_sub(lanes.start)?)?.get_mut(index)? =
                    Place { segment: segments.len(), offset: parcel.len() - row.len() };
                self.missing = self.missing.checked_sub(1)?;
                Some(&row[packing.first_row(row)?.len()..])
            };
            rest = take().ok_or_else(|| error!(Protocol, "a worker sent rows that are not this one's"))?;
        }
        segments.push(Segment::of(parcel.to_vec()));
        Ok(())
    }
}

/// The lane that gets the epoch's row number `place`, and its place among that lane's rows.
fn find(dealing: &super::Dealing, place: u64) -> (usize, usize) {
    let (step, in_step) = (place / dealing.batch_size as u64, (place % dealing.batch_size as u64) as usize);
    let lane = owner_of(in_step, dealing.batch_size, dealing.lanes);
    let rows = dealing.rows_of(lane);
    (lane, (step as usize).saturating_mul(rows.len()).saturating_add(in_step - rows.start))
}
