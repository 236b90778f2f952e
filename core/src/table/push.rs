//! Writing rows: counts, admission, the merge of a step's gradients, and the update.

use alloc::vec::Vec;
use core::ops::Range;

use wide::f32x4;

use super::rows::{CLICK, LAST_SEEN, SHOW, STEP_MAX, floats, floats_mut};
use super::shape::{Shape, with_shape};
use super::spot::{PIECE, Shards, Spot, misplaced};
use super::{Keys, Rules, Shard, Tables};
use crate::optimizer::Updates;
use crate::ports::{NO_ROW, Threads, try_for_each};
use crate::segment::calc_split_array_interval;
use crate::{Result, error};

/// While a step's gradients are merged, a row's `last seen` holds this bit and the place of its sum.
const MERGING: u32 = STEP_MAX + 1;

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
    /// Each sum's row, and its shard among the task's.
    rows: Vec<Spot>,
    /// All zeros between steps.
    sums: Vec<f32>,
    /// For each key of a push, the place of its sum, or `NO_ROW`.
    places: Vec<u32>,
    /// For a push whose pull is not remembered.
    spots: Vec<Spot>,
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
        let found: Vec<_> = pushes.iter().map(|push| self.pulled.take(push.keys)).collect();
        for (push, rows) in pushes.iter().zip(&found) {
            for (share, span) in shares.iter_mut().zip(self.spans(push.keys, tasks)) {
                share.push((push.slice(span.clone(), self.rules.row.width()), rows.get(span).unwrap_or_default()));
            }
        }
        self.merges.resize_with(tasks.max(self.merges.len()), Merge::default);
        let (rules, total, mut rest) = (&self.rules, self.shards.len(), &mut self.shards[..]);
        let step = step.min(STEP_MAX.into()) as u32;
        let writers = self.merges.iter_mut().enumerate().map(|(task, merge)| {
            let range = calc_split_array_interval(total, task, tasks);
            let shards = rest.split_off_mut(..range.len()).unwrap_or_default();
            (Writer { rules, first_shard: self.first_shard, skipped: range.start, shards, step }, merge)
        });
        let result = try_for_each(threads, shares.into_iter().zip(writers), |(share, (writer, merge))| {
            writer.run(&share, action, merge)
        });
        found.into_iter().for_each(|rows| self.pulled.give_back(rows));
        result
    }
}

/// One task's range of shards.
struct Writer<'a> {
    rules: &'a Rules,
    /// The number of the server's first shard, and how many of its shards come before the task's.
    first_shard: usize,
    skipped: usize,
    shards: &'a mut [Shard],
    step: u32,
}

impl Writer<'_> {
    /// Each push comes with the rows that its pull found, or with none.
    fn run(mut self, pushes: &[(RowPush<'_>, &[Spot])], action: Action, merge: &mut Merge) -> Result<()> {
        let result = match action {
            Action::Optimize(updates, lambda) => {
                let keys = pushes.iter().map(|(push, _)| push.keys.keys.len()).sum::<usize>();
                merge.rows.resize(merge.rows.len().max(keys), Spot::default());
                merge.sums.resize(merge.sums.len().max(keys * self.rules.row.width().max(1)), 0.0);
                let mut merged = 0;
                let summed = pushes.iter().try_for_each(|(push, known)| {
                    let spots = self.spots(push.keys, known, &mut merge.spots)?;
                    merge.places.resize(spots.len(), NO_ROW);
                    self.mark(push, spots, &mut merge.places, &mut merge.rows, &mut merged)?;
                    self.sum(push, &merge.places, lambda, &merge.rows, &mut merge.sums);
                    Ok(())
                });
                // Even after an error, so that no row keeps its mark.
                summed.and(self.update(&merge.rows[..merged], &mut merge.sums, &updates))
            }
            Action::Add(column) | Action::Set(column) => pushes.iter().try_for_each(|(push, known)| {
                let spots = self.spots(push.keys, known, &mut merge.spots)?;
                self.write(push, spots, column, matches!(action, Action::Set(_)))
            }),
        };
        if self.rules.max_keys.is_some() || self.rules.min_count > 1 {
            for (number, shard) in (self.first_shard + self.skipped..).zip(self.shards) {
                shard.bound(self.rules, self.rules.cap(number), self.step.into());
            }
        }
        result
    }

    fn spots<'s>(&self, keys: Keys<'_>, known: &'s [Spot], room: &'s mut Vec<Spot>) -> Result<&'s [Spot]> {
        if known.len() == keys.keys.len() {
            return Ok(known);
        }
        room.resize(keys.keys.len(), Spot::default());
        let (placement, first, skipped) = (&self.rules.placement, self.first_shard, self.skipped);
        let shards = Shards { placement, first, skipped, shards: self.shards };
        shards.find(keys, self.rules.shape().spacing, room, |_, _| {}).map(|()| &room[..])
    }

    /// Counts a push's keys, and gives each the place of its row's sum. `merged` counts the sums that are in use.
    #[inline(never)]
    fn mark(
        &mut self,
        push: &RowPush<'_>,
        spots: &[Spot],
        places: &mut [u32],
        rows: &mut [Spot],
        merged: &mut usize,
    ) -> Result<()> {
        with_shape!(self.rules, |shape| {
            let (mut next, mut start, skipped) = (*merged, 0, self.skipped as u32);
            let mut ready = [(Spot::default(), [0; 2]); PIECE];
            let result = places.chunks_mut(PIECE).zip(spots.chunks(PIECE)).try_for_each(|(places, spots)| {
                let ready = &mut ready[..places.len()];
                for ((place, spot), ready) in (start..).zip(spots).zip(&mut *ready) {
                    let spot = Spot { shard: spot.shard.wrapping_sub(skipped), ..*spot };
                    *ready = self.ask_for(push, place, spot, shape, false)?;
                }
                for (&(spot, counts), at) in ready.iter().zip(places) {
                    *at = NO_ROW;
                    let Some(words) = self.shards[spot.shard as usize].rows.try_mut(spot.row, shape.spacing) else {
                        continue;
                    };
                    count(words, counts);
                    // Whether a row is met for the first time is a coin's toss, so nothing here branches on it.
                    let is_first = words[LAST_SEEN] & MERGING == 0;
                    *at = core::hint::select_unpredictable(is_first, next as u32, words[LAST_SEEN] & !MERGING);
                    (words[LAST_SEEN], rows[next]) = (MERGING | *at, spot);
                    next += usize::from(is_first);
                }
                start += PIECE;
                Ok(())
            });
            *merged = next;
            result
        })
    }

    /// Adds a push's gradients to the sums at `places`.
    #[inline(never)]
    fn sum(&self, push: &RowPush<'_>, places: &[u32], lambda: f32, rows: &[Spot], sums: &mut [f32]) {
        let width = self.rules.row.width().max(1);
        if push.base.is_empty() {
            return with_shape!(self.rules, |shape| {
                let width = shape.width().max(1);
                for (&at, gradient) in places.iter().zip(push.values.chunks_exact(width)) {
                    if let Some(sum) =
                        sums.get_mut((at as usize).saturating_mul(width)..).and_then(|rest| rest.get_mut(..width))
                    {
                        add(sum, gradient);
                    }
                }
            });
        }
        let terms = places.iter().zip(push.values.chunks_exact(width)).zip(push.base.chunks_exact(width));
        for ((&at, gradient), base) in terms.filter(|((at, _), _)| **at != NO_ROW) {
            let (spot, sum) = (rows[at as usize], &mut sums[at as usize * width..][..width]);
            add(sum, gradient);
            compensate_delay(sum, gradient, floats(self.shards[spot.shard as usize].rows.get(spot.row)), base, lambda);
        }
    }

    /// Updates each row by its sum, which goes back to zero.
    #[inline(never)]
    fn update(&mut self, rows: &[Spot], sums: &mut [f32], updates: &Updates) -> Result<()> {
        /// A step's rows can outgrow the cache between their marks and their updates.
        const ROWS_AHEAD: usize = 16;
        let (mut finite, shards, step) = (true, &mut *self.shards, self.step);
        with_shape!(self.rules, |shape| {
            for (place, (spot, sum)) in rows.iter().zip(sums.chunks_exact_mut(shape.width().max(1))).enumerate() {
                if let Some(later) = rows.get(place + ROWS_AHEAD) {
                    shards[later.shard as usize].rows.ask_for(later.row.into(), shape.spacing);
                }
                let words = shards[spot.shard as usize].rows.at_mut(spot.row, shape.spacing);
                words[LAST_SEEN] = step;
                finite &= shape.update(updates, floats_mut(words), sum);
                sum.fill(0.0);
            }
        });
        if finite { Ok(()) } else { Err(error!(Diverged, "a weight of a table row is no longer finite")) }
    }

    /// Adds the values to a column or the weights, or with `replace` sets them.
    fn write(&mut self, push: &RowPush<'_>, spots: &[Spot], column: Option<usize>, replace: bool) -> Result<()> {
        let (width, step) = (self.rules.row.width(), self.step);
        for (place, spot) in spots.iter().enumerate() {
            let spot = Spot { shard: spot.shard.wrapping_sub(self.skipped as u32), ..*spot };
            let (Spot { shard, row }, counts) = self.ask_for(push, place, spot, self.rules.shape(), replace)?;
            let shard = &mut self.shards[shard as usize];
            let Some(words) = shard.rows.try_mut(row, self.rules.shape().spacing) else { continue };
            count(words, counts);
            words[LAST_SEEN] = step;
            let Some(values) = push.values.get(place * width..(place + 1) * width) else { continue };
            let into = match column {
                None => &mut floats_mut(words)[..width],
                Some(column) => &mut shard.column_mut(column, width)[row as usize * width..][..width],
            };
            if replace { into.copy_from_slice(values) } else { add(into, values) }
        }
        Ok(())
    }

    /// Where the key at `place` is, and its shows and clicks. Its row is on its way into the cache, or has just been made;
    /// only a key that has to wait for more shows has none. With `admit_all`, no key waits.
    #[inline(always)]
    fn ask_for(
        &mut self,
        push: &RowPush<'_>,
        place: usize,
        mut spot: Spot,
        shape: Shape,
        admit_all: bool,
    ) -> Result<(Spot, [u32; 2])> {
        let shard = self.shards.get_mut(spot.shard as usize).ok_or_else(misplaced)?;
        let counts = push.counts.get(place).copied().unwrap_or_default();
        if shard.rows.ask_for(spot.row.into(), shape.spacing).is_none() {
            // A push that came between may have made the row.
            let (table, key) = (push.keys.tables[place], push.keys.keys[place]);
            let found = shard.find_or_admit(self.rules, table, key, if admit_all { [u32::MAX, 0] } else { counts })?;
            spot.row = found.unwrap_or(NO_ROW);
        }
        Ok((spot, counts))
    }
}

#[inline(always)]
fn count(words: &mut [u32], [shows, clicks]: [u32; 2]) {
    [words[SHOW], words[CLICK]] = [words[SHOW].saturating_add(shows), words[CLICK].saturating_add(clicks)];
}

/// In fours, because the compiler does not vectorise a row's few floats by itself.
#[inline(always)]
pub(crate) fn add(into: &mut [f32], values: &[f32]) {
    let len = into.len().min(values.len());
    let ((quads, rest), (value_quads, value_rest)) = (into[..len].as_chunks_mut(), values[..len].as_chunks());
    for (into, values) in quads.iter_mut().zip(value_quads) {
        *into = (f32x4::from_array(*into) + f32x4::from_array(*values)).to_array();
    }
    rest.iter_mut().zip(value_rest).for_each(|(into, value)| *into += value);
}

/// DC-ASGD: adds `λ g² (w - base)`, an estimate of how the gradient changed while it was on its way.
pub(crate) fn compensate_delay(sum: &mut [f32], gradient: &[f32], weights: &[f32], base: &[f32], lambda: f32) {
    for (((sum, g), w), base) in sum.iter_mut().zip(gradient).zip(weights).zip(base) {
        *sum += lambda * g * g * (w - base);
    }
}
