//! Writing rows: counts, admission, the merge of a step's gradients, and the update.

use alloc::vec::Vec;
use core::ops::Range;

use super::index::Tag;
use super::pull::copy_short;
use super::rows::{CLICK, LAST_SEEN, SHOW, floats_mut, key_of};
use super::{BLOCK, Keys, Rules, Shard, Spot, Tables, spot};
use crate::optimizer::{Updates, all_finite};
use crate::ports::{Threads, try_for_each};
use crate::segment::calc_split_array_interval;
use crate::{Result, error};

/// While a step's gradients are merged, a row's `last seen` holds this bit and the place of its sum.
const MERGING: u32 = 1 << 31;

/// What one lane sends for its keys.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RowPush<'a> {
    pub(crate) keys: Keys<'a>,
    /// Shows and clicks of each key, or nothing.
    pub(crate) counts: &'a [[u32; 2]],
    /// A row's width of floats for each key, or nothing.
    pub(crate) values: &'a [f32],
    /// The weights at which the gradients were taken, or nothing.
    pub(crate) base: &'a [f32],
}

/// What is done with pushed values. A column of `None` is the weights.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Action {
    /// Sum them in the order of the pushes, and update each row once. The number is DC-ASGD's λ.
    Optimize(Updates, f32),
    Add(Option<usize>),
    Set(Option<usize>),
}

/// One task's sums of a step. They are kept for their buffers.
#[derive(Debug, Default)]
pub(super) struct Merge {
    /// Shard and row.
    rows: Vec<(u32, u32)>,
    sums: Vec<f32>,
}

impl RowPush<'_> {
    fn slice(&self, span: Range<usize>, width: usize) -> Self {
        let floats = span.start * width..span.end * width;
        Self {
            keys: self.keys.slice(span.clone()),
            counts: self.counts.get(span).unwrap_or_default(),
            values: self.values.get(floats.clone()).unwrap_or_default(),
            base: self.base.get(floats).unwrap_or_default(),
        }
    }
}

impl Tables {
    /// Applies the pushes of step `step`, in their order, then evicts.
    pub(crate) fn push(
        &mut self,
        pushes: &[RowPush<'_>],
        action: Action,
        step: u64,
        threads: &dyn Threads,
    ) -> Result<()> {
        let keys = pushes.iter().map(|push| push.keys.keys.len()).sum();
        if keys == 0 {
            return Ok(());
        }
        let tasks = self.tasks(keys, threads);
        let mut shares: Vec<Vec<_>> = (0..tasks).map(|_| Vec::with_capacity(pushes.len())).collect();
        for push in pushes {
            for (share, span) in shares.iter_mut().zip(self.spans(push.keys, tasks)) {
                share.push(push.slice(span, self.rules.row.width()));
            }
        }
        self.merges.resize_with(tasks.max(self.merges.len()), Merge::default);
        let (rules, total, mut rest) = (&self.rules, self.shards.len(), &mut self.shards[..]);
        let step = step.min(u64::from(MERGING - 1)) as u32;
        let writers = self.merges.iter_mut().enumerate().map(|(task, merge)| {
            let range = calc_split_array_interval(total, task, tasks);
            let shards = rest.split_off_mut(..range.len()).unwrap_or_default();
            Writer { rules, first_shard: self.first_shard + range.start, shards, merge, step }
        });
        try_for_each(threads, shares.into_iter().zip(writers), |(share, writer)| writer.run(&share, action))
    }
}

/// One task's range of shards.
struct Writer<'a> {
    rules: &'a Rules,
    first_shard: usize,
    shards: &'a mut [Shard],
    merge: &'a mut Merge,
    step: u32,
}

impl Writer<'_> {
    fn run(mut self, pushes: &[RowPush<'_>], action: Action) -> Result<()> {
        let width = self.rules.row.width();
        self.merge.rows.clear();
        let room = pushes.iter().map(|push| push.values.len()).sum();
        if self.merge.sums.len() < room {
            self.merge.sums.resize(room, 0.0);
        }
        let taken = pushes.iter().try_for_each(|push| self.take(push, action, width));
        // Even after an error, so that no row keeps its mark.
        let finite = match action {
            Action::Optimize(updates, _) => self.update(&updates, width),
            _ => true,
        };
        if self.rules.max_keys.is_some() || self.rules.min_count > 1 {
            for (number, shard) in (self.first_shard..).zip(self.shards) {
                shard.bound(self.rules, self.rules.cap(number), self.step.into());
            }
        }
        taken.and(if finite { Ok(()) } else { Err(error!(Diverged, "a weight of a table row is no longer finite")) })
    }

    #[inline(always)]
    fn take(&mut self, push: &RowPush<'_>, action: Action, width: usize) -> Result<()> {
        let mut spots = [Spot::default(); BLOCK];
        let mut places = 0..;
        for block in push.keys.blocks() {
            spot(&self.rules.placement, self.first_shard, self.shards, block, &mut spots)?;
            for (((&key, &table), spot), place) in block.keys.iter().zip(block.tables).zip(&spots).zip(&mut places) {
                let shard = &mut self.shards[spot.shard as usize];
                let counts = push.counts.get(place).copied().unwrap_or_default();
                let guess = spot.guess.filter(|&guess| key_of(shard.rows.get(guess)) == key);
                let row = match guess.or_else(|| shard.find(Tag::new(spot.hash, table), key)) {
                    Some(row) => row,
                    None => {
                        // Setting a row is a wish to have it, whatever its count.
                        let shown = if matches!(action, Action::Set(_)) { [u32::MAX, 0] } else { counts };
                        let Some(row) = shard.admit(self.rules, spot.hash, table, key, shown)? else { continue };
                        row
                    }
                };
                let words = shard.rows.get_mut(row);
                words[SHOW] = words[SHOW].saturating_add(counts[0]);
                words[CLICK] = words[CLICK].saturating_add(counts[1]);
                let floats = place * width..(place + 1) * width;
                match (action, push.values.get(floats.clone())) {
                    (Action::Optimize(_, lambda), Some(gradient)) => {
                        let sum = if words[LAST_SEEN] & MERGING == 0 {
                            words[LAST_SEEN] = MERGING | self.merge.rows.len() as u32;
                            let sum = &mut self.merge.sums[self.merge.rows.len() * width..][..width];
                            self.merge.rows.push((spot.shard, row));
                            copy_short(sum, gradient);
                            sum
                        } else {
                            let sum = &mut self.merge.sums[(words[LAST_SEEN] & !MERGING) as usize * width..][..width];
                            add(sum, gradient);
                            sum
                        };
                        if let Some(base) = push.base.get(floats) {
                            compensate_delay(sum, gradient, floats_mut(words), base, lambda);
                        }
                    }
                    (Action::Add(column) | Action::Set(column), Some(values)) => {
                        words[LAST_SEEN] = self.step;
                        let into = match column {
                            None => &mut floats_mut(words)[..width],
                            Some(column) => &mut shard.column_mut(column, width)[row as usize * width..][..width],
                        };
                        if matches!(action, Action::Add(_)) { add(into, values) } else { copy_short(into, values) }
                    }
                    (_, None) if words[LAST_SEEN] & MERGING == 0 => words[LAST_SEEN] = self.step,
                    (_, None) => {}
                }
            }
        }
        Ok(())
    }

    /// Whether all new weights are finite.
    #[inline(always)]
    fn update(&mut self, updates: &Updates, width: usize) -> bool {
        let mut finite = true;
        for (&(shard, row), sum) in self.merge.rows.iter().zip(self.merge.sums.chunks_exact(width.max(1))) {
            let words = self.shards[shard as usize].rows.get_mut(row);
            words[LAST_SEEN] = self.step;
            finite &= self.rules.update_row(updates, floats_mut(words), sum);
        }
        finite
    }
}

impl Rules {
    /// Updates a row's weights and state, and tells whether the weights are still finite.
    #[inline(always)]
    pub(crate) fn update_row(&self, updates: &Updates, floats: &mut [f32], gradient: &[f32]) -> bool {
        let (weights, state) = floats.split_at_mut(self.row.width());
        let (linear, embedding) = weights.split_at_mut(self.row.linear);
        let (linear_state, embedding_state) = state.split_at_mut(self.state[0]);
        updates.linear.row(linear, linear_state, &gradient[..self.row.linear]);
        updates.embedding.row(embedding, embedding_state, &gradient[self.row.linear..]);
        all_finite(weights)
    }
}

#[inline(always)]
pub(crate) fn add(into: &mut [f32], values: &[f32]) {
    into.iter_mut().zip(values).for_each(|(into, value)| *into += value);
}

/// DC-ASGD: adds `λ g² (w - base)`, an estimate of how the gradient changed while it was on its way.
pub(crate) fn compensate_delay(sum: &mut [f32], gradient: &[f32], weights: &[f32], base: &[f32], lambda: f32) {
    for (((sum, g), w), base) in sum.iter_mut().zip(gradient).zip(weights).zip(base) {
        *sum += lambda * g * g * (w - base);
    }
}
