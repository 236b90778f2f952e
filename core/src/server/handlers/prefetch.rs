//! Prefetch: table rows. It creates none.

use alloc::vec::Vec;

use crate::ports::Threads;
use crate::protocol::{ENVELOPE_BYTES_MAX, Recycler, Reply};
use crate::server::{Handled, Model};
use crate::store::VectorId;
use crate::table::{KeySet, Missing};
use crate::{Result, error};

impl Model {
    pub(in crate::server) fn prefetch(
        &mut self,
        vector: VectorId,
        missing: Missing,
        lists: &[KeySet],
        buffers: &mut Recycler<f32>,
        threads: &dyn Threads,
    ) -> Result<Handled> {
        const FLOATS_MAX: usize = ENVELOPE_BYTES_MAX / 8;
        let (tables, width) = (&self.holding.tables, self.holding.config.layout.row.width());
        lists.iter().try_for_each(|list| tables.check(list.as_keys()))?;
        let floats = lists.iter().map(KeySet::len).sum::<usize>().saturating_mul(width);
        if floats > FLOATS_MAX {
            return Err(error!(
                Usage,
                "a pull asks one server for {floats} weights; the limit is {FLOATS_MAX}. Use smaller batches"
            ));
        }
        // In reverse, so that each list gets the buffer that it had last time.
        let mut rows: Vec<_> = lists.iter().rev().map(|list| buffers.take(list.len() * width)).collect();
        rows.reverse();
        if (vector, missing) == (VectorId::VALUE, Missing::AsNew) {
            // Async mode pulls a step early.
            self.holding.tables.pull_for_push(lists, &mut rows, 2 * self.holding.config.lanes, threads)?;
        } else {
            let outputs = lists.iter().zip(&mut rows).map(|(list, rows)| (list.as_keys(), &mut rows[..])).collect();
            tables.pull(outputs, self.holding.column(vector)?, missing, threads)?;
        }
        Ok(Handled::Reply(Reply::Rows(rows.into_iter().map(|rows| buffers.share(rows)).collect())))
    }
}
