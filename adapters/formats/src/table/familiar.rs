//! Noticing that a column is spelled in another way than in training, as dates are once a spreadsheet has saved them.

use std::collections::BTreeSet;

use oarlock_core::dataset::Batch;
use oarlock_core::hash::mix;

use super::cells::MISSING_KEY;
use crate::recipe::{Kind, Recipe};

/// A column with more values than this may well show only new ones.
const VALUES_MAX: usize = 64;

/// Fewer values than this say nothing.
const CELLS_MIN: usize = 20;

/// Records the keys of the categorical columns that have few values in the training rows `batch`.
pub(crate) fn remember_values(recipe: &mut Recipe, batch: &Batch) {
    let slots = keys_by_slot(recipe, batch);
    let sparse = recipe.features.iter_mut().filter(|feature| feature.kind.dense_width().is_none());
    for (feature, keys) in sparse.zip(slots).filter(|(feature, _)| feature.kind == Kind::Text) {
        let distinct: BTreeSet<_> = keys.iter().copied().collect();
        let is_few = distinct.len() <= VALUES_MAX.min(keys.len() / 2);
        feature.familiar_keys = if is_few { distinct.into_iter().collect() } else { Vec::new() };
    }
}

/// The columns in which `batch` has none of the remembered values.
pub(crate) fn unfamiliar_columns<'a>(recipe: &'a Recipe, batch: &Batch) -> Vec<&'a str> {
    let sparse = recipe.features.iter().filter(|feature| feature.kind.dense_width().is_none());
    let judged = sparse
        .zip(keys_by_slot(recipe, batch))
        .filter(|(f, keys)| !f.familiar_keys.is_empty() && keys.len() >= CELLS_MIN);
    judged.filter(|(f, keys)| !keys.iter().any(|key| f.familiar_keys.contains(key))).map(|(f, _)| &f.name[..]).collect()
}

/// Half of each key, once mixed, is enough to know it again, and any reader of JSON keeps it exact.
fn keys_by_slot(recipe: &Recipe, batch: &Batch) -> Vec<Vec<u32>> {
    let mut slots = vec![Vec::new(); recipe.schema().sparse.len()];
    let present = batch.slots().iter().zip(batch.keys()).filter(|&(_, &key)| key != MISSING_KEY);
    present.for_each(|(&slot, &key)| slots[usize::from(slot)].push(mix(key) as u32));
    slots
}
