//! A micro-batch's keys, as the sparse kernels see them.

use alloc::vec;
use alloc::vec::Vec;

use oarlock_core::dataset::Batch;

/// The keys, with the table rows that they stand for.
#[derive(Clone, Copy)]
pub(crate) struct Keys<'a> {
    pub(crate) batch: &'a Batch,
    pub(crate) row_of_key: &'a [u32],
    pub(crate) table: &'a [f32],
    /// The floats in a table row.
    pub(crate) width: usize,
}

/// The slots that a step reads, numbered in its order.
#[derive(Debug, PartialEq)]
pub(crate) struct Fields {
    field_of_slot: Vec<u32>,
    pub(super) count: usize,
}

const UNREAD: u32 = u32::MAX;

impl Fields {
    pub(crate) fn new(slots: &[u16], schema_slots: usize) -> Self {
        let mut field_of_slot = vec![UNREAD; schema_slots];
        for (field, &slot) in (0..).zip(slots) {
            field_of_slot[usize::from(slot)] = field;
        }
        Self { field_of_slot, count: slots.len() }
    }

    #[inline(always)]
    pub(super) fn of(&self, slot: u16) -> Option<usize> {
        let field = self.field_of_slot[usize::from(slot)];
        (field != UNREAD).then_some(field as usize)
    }

    /// Whether every slot is the field of its own number.
    pub(super) fn are_the_slots(&self) -> bool {
        (0..).zip(&self.field_of_slot).all(|(slot, &field)| slot == field)
    }
}

impl Keys<'_> {
    #[inline(always)]
    pub(super) fn value(&self, key: usize) -> f32 {
        self.batch.values().map_or(1.0, |values| values[key])
    }
}
