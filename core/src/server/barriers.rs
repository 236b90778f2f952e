//! Meetings of a model's clients.

use alloc::collections::{BTreeMap, BTreeSet};

use crate::protocol::Barrier;

#[derive(Debug, Default)]
struct Meeting {
    round: u64,
    present: BTreeSet<u32>,
    parties: u32,
}

#[derive(Debug, Default)]
pub(super) struct Barriers {
    meetings: BTreeMap<Barrier, Meeting>,
    changed: bool,
}

impl Barriers {
    /// Counts `party` in, and gives the round that it waits for.
    pub(super) fn arrive(&mut self, barrier: Barrier, party: u32, parties: u32) -> u64 {
        let meeting = self.meetings.entry(barrier).or_default();
        meeting.present.insert(party);
        meeting.parties = parties;
        meeting.round
    }

    /// Ends the round if every party is there, and tells whether it did.
    pub(super) fn release(&mut self, barrier: Barrier) -> bool {
        let full = self.meetings.get_mut(&barrier).filter(|meeting| meeting.present.len() == meeting.parties as usize);
        let Some(meeting) = full else { return false };
        meeting.present.clear();
        meeting.round += 1;
        self.changed = true;
        true
    }

    pub(super) fn is_over(&self, barrier: Barrier, round: u64) -> bool {
        self.meetings.get(&barrier).is_some_and(|meeting| meeting.round > round)
    }

    /// The parties that some other party waits for.
    pub(super) fn awaited(&self) -> impl Iterator<Item = u32> {
        let begun = self.meetings.values().filter(|meeting| !meeting.present.is_empty());
        begun.flat_map(|meeting| (0..meeting.parties).filter(|party| !meeting.present.contains(party)))
    }

    pub(super) fn take_changed(&mut self) -> bool {
        core::mem::take(&mut self.changed)
    }
}
