//! Finding a graph's slots in the schema, and giving each its table.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use hashbrown::{HashMap, HashSet};

use super::list;
use crate::dataset::Schema;
use crate::{Result, error};

/// A batch tags each key with a `u16`.
const SLOTS_MAX: usize = 1 << 16;

/// A schema's slots by name, and which of them the graph reads.
pub(super) struct Slots<'a> {
    schema: &'a Schema,
    sparse: HashMap<&'a str, u16>,
    dense: HashMap<&'a str, Range<usize>>,
    read: Vec<bool>,
}

impl<'a> Slots<'a> {
    pub(super) fn new(schema: &'a Schema) -> Result<Self> {
        let count = schema.sparse.len();
        if count > SLOTS_MAX {
            return Err(error!(Usage, "the data has {count} slots of keys; the limit is {SLOTS_MAX}"));
        }
        let mut slots = Self { schema, sparse: HashMap::new(), dense: HashMap::new(), read: vec![false; count] };
        for (place, name) in schema.sparse.iter().enumerate() {
            if slots.sparse.insert(name, place as u16).is_some() {
                return Err(error!(Usage, "two slots are called `{name}`"));
            }
        }
        let mut end = 0usize;
        for slot in &schema.dense {
            let run = end..end.saturating_add(slot.width);
            end = run.end;
            if slots.dense.insert(&slot.name, run).is_some() {
                return Err(error!(Usage, "two slots are called `{}`", slot.name));
            }
        }
        Ok(slots)
    }

    /// The places of the sparse slots `names`, or of all. They count as read.
    pub(super) fn read_sparse(&mut self, names: Option<&[String]>) -> Result<Vec<u16>> {
        let names = names.unwrap_or(&self.schema.sparse);
        let mut seen = HashSet::new();
        let mut places = Vec::new();
        for name in names {
            let place = self.find_sparse(name)?;
            if !seen.insert(place) {
                return Err(error!(Usage, "the slot `{name}` is listed twice"));
            }
            self.read[usize::from(place)] = true;
            places.push(place);
        }
        Ok(places)
    }

    /// Where the dense slots `names`, or all, lie among a row's floats. Neighbours are joined.
    pub(super) fn read_dense(&self, names: Option<&[String]>) -> Result<Vec<Range<usize>>> {
        let all = || self.schema.dense.iter().map(|slot| slot.name.as_str());
        let names: Vec<&str> =
            names.map_or_else(|| all().collect(), |names| names.iter().map(|name| &**name).collect());
        let mut runs: Vec<Range<usize>> = Vec::new();
        for name in names {
            match (self.dense.get(name), runs.last_mut()) {
                (Some(run), Some(last)) if last.end == run.start => last.end = run.end,
                (Some(run), _) => runs.push(run.clone()),
                (None, _) if self.sparse.contains_key(name) => {
                    return Err(error!(
                        Usage,
                        "the slot `{name}` holds keys, not floats; an `embedding` node reads it"
                    ));
                }
                (None, _) => {
                    return Err(error!(Usage, "there is no dense slot `{name}`; the data has {}", list(all())));
                }
            }
        }
        Ok(runs)
    }

    fn find_sparse(&self, name: &str) -> Result<u16> {
        self.sparse.get(name).copied().ok_or_else(|| {
            if self.dense.contains_key(name) {
                return error!(Usage, "the slot `{name}` holds floats, not keys; a `dense` node reads it");
            }
            error!(Usage, "there is no slot `{name}`; the data has {}", list(self.schema.sparse.iter().map(|s| &**s)))
        })
    }

    /// The names of the tables, in the order of their first slots, and each slot's table.
    pub(super) fn tables(&self, shared: &BTreeMap<String, Vec<String>>) -> Result<(Vec<String>, Vec<Option<u16>>)> {
        let mut shared_by: Vec<Option<&String>> = vec![None; self.read.len()];
        for (table, slots) in shared {
            for slot in slots {
                let place = self.find_sparse(slot).map_err(|error| error.about(format_args!("table `{table}`")))?;
                if let Some(other) = shared_by[usize::from(place)].replace(table) {
                    return Err(error!(Usage, "table `{table}`: the slot `{slot}` is already in table `{other}`"));
                }
            }
        }
        let mut names = Vec::new();
        let mut places = HashMap::new();
        let mut table_of_slot = vec![None; self.read.len()];
        for (slot, own) in self.schema.sparse.iter().enumerate().filter(|&(slot, _)| self.read[slot]) {
            if shared_by[slot].is_none() && shared.contains_key(own) {
                return Err(error!(Usage, "table `{own}` has the name of a slot that it does not list"));
            }
            let name = shared_by[slot].unwrap_or(own);
            table_of_slot[slot] = Some(*places.entry(name).or_insert_with(|| {
                names.push(name.clone());
                (names.len() - 1) as u16
            }));
        }
        Ok((names, table_of_slot))
    }
}
