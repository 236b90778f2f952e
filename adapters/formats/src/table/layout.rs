//! A recipe laid over the columns of one file.

use std::ops::Range;

use fearless_simd::Simd;
use memchr::memmem::Finder;
use oarlock_core::dataset::{Batch, LabelKind};

use super::Cells;
use super::cells::{MISSING_KEY, canonical, category_key};
use super::numbers::{Buckets, scaled};
use super::split::trimmed;
use crate::Purpose;
use crate::cause::{Cause, Shown, listed};
use crate::label::LabelRule;
use crate::names::Names;
use crate::number::{Decimal, Fault, cell_number, means_missing, ready_key};
use crate::recipe::{Feature, Kind, Recipe};
use crate::simd::with_simd;

/// Where each column of a file goes in a batch. The keys come in the recipe's order, whatever the file's is.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    names: Vec<String>,
    labels: Vec<(usize, LabelKind)>,
    rule: LabelRule,
    weight: Option<usize>,
    pub(crate) kept: Vec<usize>,
    /// The slots that get exactly one key in every row.
    single_slots: Vec<u16>,
    /// Runs of neighbouring columns: the first one, and their places among the single slots.
    texts: Vec<(usize, Range<usize>)>,
    /// A column, and its place among the single slots.
    buckets: Vec<(usize, usize, Buckets)>,
    others: Vec<Other>,
    decimal: Decimal,
    padding_key: Option<u64>,
}

/// A list, a column of ready keys, or a dense one.
#[derive(Clone, Debug)]
struct Other {
    column: usize,
    /// The slot, or the place of the first float.
    place: usize,
    kind: Kind,
    separator: Option<Finder<'static>>,
}

impl Layout {
    /// `is_list` tells the typed lists among the columns `names`.
    pub(crate) fn new(
        recipe: &Recipe,
        purpose: &Purpose,
        names: &[String],
        is_list: impl Fn(usize) -> bool,
        decimal: Decimal,
        notes: &mut Vec<String>,
    ) -> Result<Self, Cause> {
        let places = Names::new(names, "column");
        let single = |name: &str, user: &str| match places.require(name, user)? {
            column if is_list(column) => Err(format!("the column `{name}` holds lists, but is needed for {user}")),
            column => Ok(column),
        };
        let mut layout = Self {
            names: names.into(),
            labels: Vec::new(),
            rule: LabelRule::new(&recipe.positive, decimal),
            weight: None,
            kept: purpose.kept.iter().map(|name| places.require(name, "the output")).collect::<Result<_, _>>()?,
            single_slots: Vec::new(),
            texts: Vec::new(),
            buckets: Vec::new(),
            others: Vec::new(),
            decimal,
            padding_key: recipe.padding_key,
        };
        if purpose.labelled {
            for label in &recipe.labels {
                layout.labels.push((single(&label.name, "the label")?, label.kind));
            }
            match &recipe.weight {
                Some(name) if purpose.is_training || places.find(name)?.is_some() => {
                    layout.weight = Some(single(name, "the weight")?);
                }
                Some(name) => notes.push(format!("there is no column `{name}`, so each row has the weight 1")),
                None => {}
            }
        }
        for (feature, place) in recipe.placed_features() {
            let user = "a feature of the model";
            let column =
                if feature.is_list { places.require(&feature.name, user) } else { single(&feature.name, user) }?;
            if feature.is_list && feature.list_separator.is_none() && !is_list(column) {
                let name = &feature.name;
                return Err(format!("the model reads `{name}` as a list; give its separator with --list {name}:SEP"));
            }
            layout.add(feature, column, place);
        }
        let read = is_read(recipe, purpose, names);
        let unread =
            names.iter().zip(read).filter(|(name, is_read)| !is_read && !name.is_empty()).map(|(name, _)| name);
        let known = [&recipe.columns[..], &recipe.ignored].concat();
        let known = Names::new(&known, "column");
        let unknown: Vec<_> = unread.filter(|name| known.find(name) == Ok(None)).collect();
        if !unknown.is_empty() {
            notes.push(format!("the model does not read {}", listed(unknown)));
        }
        Ok(layout)
    }

    fn add(&mut self, feature: &Feature, column: usize, place: usize) {
        match &feature.kind {
            Kind::Text if !feature.is_list => match (self.texts.last_mut(), self.single_slots.len()) {
                (Some((first, places)), at) if (*first + places.len(), places.end) == (column, at) => places.end += 1,
                (_, at) => self.texts.push((column, at..at + 1)),
            },
            Kind::Buckets { edges } => self.buckets.push((column, self.single_slots.len(), Buckets::new(edges))),
            kind => {
                let separator = feature.list_separator.as_ref().map(|text| Finder::new(text).into_owned());
                return self.others.push(Other { column, place, kind: kind.clone(), separator });
            }
        }
        self.single_slots.push(place as u16);
    }

    /// Writes a row to the open row of `batch`, and gives its weight.
    #[inline]
    pub(crate) fn write(&self, cells: &mut impl Cells, batch: &mut Batch) -> Result<f32, Cause> {
        for (place, (label, &(column, kind))) in batch.labels_mut().iter_mut().zip(&self.labels).enumerate() {
            *label = self.rule.label_at(place, cells.text(column), kind)?;
        }
        let keys = batch.push_keys(&self.single_slots);
        self.write_texts(cells, keys);
        with_simd!(simd => self.write_buckets(simd, cells, keys))
            .map_err(|(column, fault)| bad_number(&self.names[column], cells.text(column), fault))?;
        for other in &self.others {
            self.write_other(other, cells, batch)?;
        }
        self.weight.map_or(Ok(1.0), |column| self.rule.weight(cells.text(column)))
    }

    /// This stands by itself, so that its loop has the registers.
    #[inline(never)]
    fn write_texts(&self, cells: &mut impl Cells, keys: &mut [u64]) {
        for (first, places) in &self.texts {
            cells.keys(*first, self.decimal, &mut keys[places.clone()]);
        }
    }

    #[inline(always)]
    fn write_buckets(&self, simd: impl Simd, cells: &mut impl Cells, keys: &mut [u64]) -> Result<(), (usize, Fault)> {
        for (column, at, buckets) in &self.buckets {
            keys[*at] = buckets.key(simd, cells.number(*column, self.decimal).map_err(|fault| (*column, fault))?);
        }
        Ok(())
    }

    fn write_other(&self, other: &Other, cells: &mut impl Cells, batch: &mut Batch) -> Result<(), Cause> {
        let (name, slot, mut count) = (&self.names[other.column], other.place as u16, 0);
        if let Kind::Scaled { center, scale } = other.kind {
            batch.dense_mut()[other.place] = scaled(self.number(cells, other.column)?, center, scale);
            return Ok(());
        }
        each_item(cells, other.column, other.separator.as_ref(), |item| {
            match other.kind {
                Kind::Text if item.is_empty() => return Ok(()),
                Kind::Text => batch.push_key(slot, category_key(item, self.decimal)),
                Kind::Vector { width } if count < width => {
                    let value = cell_number(item, self.decimal).map_err(|fault| bad_number(name, item, fault))?;
                    batch.dense_mut()[other.place + count] = value.unwrap_or(0.0) as f32;
                }
                Kind::Vector { .. } => {}
                _ => match ready_key(canonical(item, self.decimal)) {
                    key if key == self.padding_key && key.is_some() => {}
                    Some(key) => batch.push_key(slot, key),
                    None if means_missing(item) => {}
                    None => return Err(format!("{} in the column `{name}` is not a 64-bit key", Shown(item))),
                },
            }
            count += 1;
            Ok(())
        })?;
        match other.kind {
            Kind::Text if count == 0 => batch.push_key(slot, MISSING_KEY),
            Kind::Vector { width } if count != 0 && count != width => {
                return Err(format!("the column `{name}` has {count} numbers, and its width is {width}"));
            }
            _ => {}
        }
        Ok(())
    }

    #[inline(always)]
    fn number(&self, cells: &mut impl Cells, column: usize) -> Result<f32, Cause> {
        cells.number(column, self.decimal).map_err(|fault| bad_number(&self.names[column], cells.text(column), fault))
    }
}

/// Which of the columns `names` a layout looks at. A typed table decodes no others.
pub(crate) fn is_read(recipe: &Recipe, purpose: &Purpose, names: &[String]) -> Vec<bool> {
    let targets = recipe.labels.iter().map(|label| &label.name).chain(&recipe.weight).filter(|_| purpose.labelled);
    let wanted = recipe.placed_features().map(|(feature, _)| &feature.name).chain(targets).chain(&purpose.kept);
    let (places, mut read) = (Names::new(names, "column"), vec![false; names.len()]);
    // A name that two columns have is an error that the layout reports, so it has to see both.
    wanted.flat_map(|name| places.similar(name)).for_each(|&column| read[column] = true);
    read
}

/// Calls `visit` with each trimmed value of a cell, which `separator` may divide further.
pub(super) fn each_item(
    cells: &mut impl Cells,
    column: usize,
    separator: Option<&Finder>,
    mut visit: impl FnMut(&[u8]) -> Result<(), Cause>,
) -> Result<(), Cause> {
    cells.each(column, |mut rest| match separator {
        None => visit(trimmed(rest)),
        Some(_) if rest.is_empty() => Ok(()),
        Some(separator) => {
            while let Some(end) = separator.find(rest) {
                visit(trimmed(&rest[..end]))?;
                rest = rest[end + separator.needle().len()..].trim_ascii_start();
            }
            visit(trimmed(rest))
        }
    })
}

#[cold]
fn bad_number(name: &str, cell: &[u8], fault: Fault) -> Cause {
    let complaint = match fault {
        Fault::Text => format!("is not a number; mend it, or read the column as text with --categorical {name}"),
        Fault::Ambiguous => {
            "may have a decimal comma or group thousands; settle it with --decimal , or --decimal .".into()
        }
        Fault::NotFinite => "is not a finite 32-bit number".into(),
    };
    format!("{} in the column `{name}` {complaint}", Shown(cell))
}
