//! Learning the slots of a key format from its leading rows.

use std::collections::HashMap;
use std::sync::Arc;

use oarlock_core::dataset::{Label, LabelKind};
use oarlock_core::{Result, error};

use super::walk::{plain_name, walk};
use super::{LATE_SLOT, LIBSVM_SLOT};
use crate::cause::Cause;
use crate::feed::FeedSlot;
use crate::file::{File, Visit};
use crate::limits::{COLUMNS_MAX, SAMPLE_BYTES_MAX, SAMPLE_ROWS};
use crate::names::Names;
use crate::number::{finite, ready_key};
use crate::recipe::{Feature, Kind, Recipe};
use crate::{Format, Options};

/// Completes `recipe` with the slots that it does not know yet.
pub(crate) fn learn(files: &[File], recipe: &mut Recipe, options: &Options) -> Result<()> {
    if recipe.format.leads_with_label() && recipe.labels.is_empty() {
        recipe.labels.push(Label::new("label", LabelKind::Binary));
    }
    if recipe.format == Format::Libsvm {
        recipe.features = vec![Feature::new(LIBSVM_SLOT, Kind::Key)];
        return Ok(());
    }
    if recipe.format == Format::Multislot && recipe.feed.is_empty() {
        return Err(error!(Usage, "the format multislot needs --feed-desc"));
    }
    let sample = Sample::take(files, recipe)?;
    sample.complete(recipe, options).map_err(|cause| error!(Input, "{}: {cause}", sample.first_file))
}

struct Sample {
    first_file: Arc<str>,
    slots: HashMap<Vec<u8>, Tally>,
    /// Whether rows may follow it.
    is_partial: bool,
}

/// What the values of one slot look like.
#[derive(Clone, Default)]
struct Tally {
    keys: usize,
    floats: usize,
    texts: usize,
    /// The number of values in each row that has any, and the last such row.
    widths: Vec<u32>,
    last_row: usize,
}

impl Sample {
    fn take(files: &[File], recipe: &Recipe) -> Result<Self> {
        let (mut slots, mut rows, mut bytes, mut first_file) = (HashMap::<_, Tally>::new(), 0, 0, None);
        let (format, mut is_partial) = (recipe.format, false);
        for file in files.iter().filter(|file| !file.is_empty()) {
            let mut lines = file.keyed_lines(Visit::Look, &Arc::default())?;
            while !is_partial && let Some(run) = lines.take(1)? {
                first_file.get_or_insert_with(|| file.name.clone());
                (rows, bytes) = (rows + 1, bytes + run.bytes());
                is_partial = rows == SAMPLE_ROWS || bytes >= SAMPLE_BYTES_MAX;
                for (text, line) in run.rows().filter(|(text, _)| str::from_utf8(text).is_ok()) {
                    walk(format, &recipe.feed, text, |name, value, is_slot| {
                        match (slots.len(), slots.get_mut(plain_name(name))) {
                            _ if !is_slot => {}
                            (_, Some(tally)) => tally.add(value, rows, format),
                            (count, None) if count > COLUMNS_MAX => {}
                            (_, None) => slots.entry(plain_name(name).to_vec()).or_default().add(value, rows, format),
                        }
                    });
                    if slots.len() > COLUMNS_MAX {
                        let hint = "are slot and key the other way round?";
                        return Err(error!(Input, "{}:{line}: there are over {COLUMNS_MAX} slots; {hint}", file.name));
                    }
                }
            }
            if is_partial {
                break;
            }
        }
        Ok(Self { first_file: first_file.ok_or_else(|| crate::reader::no_rows(files))?, slots, is_partial })
    }

    fn complete(&self, recipe: &mut Recipe, options: &Options) -> Result<(), Cause> {
        let names = self.names(recipe, options);
        let places = Names::new(&names, "slot");
        let mut is_taken = vec![false; names.len()];
        if !recipe.format.leads_with_label() {
            recipe.find_label(&names, &places, options)?;
            let labels = recipe.labels.iter_mut().map(|label| (&mut label.name, "the label"));
            for (name, user) in labels.chain(recipe.weight.iter_mut().map(|name| (name, "--weight"))) {
                let place = places.require(name, user)?;
                (*name, is_taken[place]) = (names[place].clone(), true);
            }
        }
        let declared =
            |list: &[String], flag| list.iter().map(|name| places.require(name, flag)).collect::<Result<Vec<_>, _>>();
        declared(&options.ignore, "--ignore")?;
        let (numeric, keys) = (declared(&options.numeric, "--numeric")?, declared(&options.keys, "--keys")?);
        let categorical = declared(&options.categorical, "--categorical")?;
        for name in &mut recipe.ignored {
            if let Some(place) = places.find(name)? {
                (*name, is_taken[place]) = (names[place].clone(), true);
            }
        }
        let feed = |place: usize| recipe.feed.get(place).filter(|_| recipe.format == Format::Multislot);
        for feature in recipe.features.iter_mut().filter(|feature| feature.kind != Kind::Late) {
            let place = names.iter().position(|name| *name == feature.name);
            feature.is_dropped = match place {
                Some(place) => std::mem::replace(&mut is_taken[place], true) || feed(place).is_some_and(|s| !s.is_used),
                None => recipe.format == Format::Multislot || !self.is_partial,
            };
        }
        for (place, name) in names.iter().enumerate().filter(|&(place, _)| !is_taken[place]) {
            let tally = self.slots.get(plain_name(name.as_bytes())).cloned().unwrap_or_default();
            let kind = match feed(place) {
                _ if categorical.contains(&place) || recipe.format == Format::Vw => Kind::Text,
                _ if keys.contains(&place) || recipe.format == Format::Libffm => Kind::Key,
                Some(slot) if numeric.contains(&place) || (slot.is_used && slot.is_float) => tally.fed_floats(slot)?,
                Some(slot) if slot.is_used => Kind::Key,
                Some(_) => continue,
                None if numeric.contains(&place) => tally.floats(),
                None => tally.kind(),
            };
            recipe.features.push(Feature::new(name, kind));
        }
        let has_late = recipe.features.iter().any(|feature| feature.kind == Kind::Late);
        if self.is_partial && recipe.format != Format::Multislot && !has_late {
            recipe.features.push(Feature::new(LATE_SLOT, Kind::Late));
        }
        Ok(())
    }

    /// The feed's names in its order; or those seen and those declared, in an order that no row decides.
    fn names(&self, recipe: &Recipe, options: &Options) -> Vec<String> {
        if recipe.format == Format::Multislot {
            return recipe.feed.iter().map(|slot| slot.name.clone()).collect();
        }
        let mut names: Vec<String> = self.slots.keys().map(|name| String::from_utf8_lossy(name).into()).collect();
        if self.is_partial {
            let places = Names::new(&names, "slot");
            let declared =
                [&options.ignore, &options.numeric, &options.categorical, &options.keys].into_iter().flatten();
            let unseen: Vec<_> = declared.filter(|name| places.similar(name).is_empty()).cloned().collect();
            names.extend(unseen);
        }
        names.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        names.dedup();
        names
    }
}

impl Tally {
    fn add(&mut self, value: &[u8], row: usize, format: Format) {
        if format.leads_with_label() || value.is_empty() {
            return;
        }
        if std::mem::replace(&mut self.last_row, row) != row {
            self.widths.push(0);
        }
        self.widths.last_mut().into_iter().for_each(|width| *width += 1);
        match ready_key(value) {
            Some(_) => self.keys += 1,
            // A number past 64 bits is a bad key, and no sign of floats.
            None if value.iter().all(u8::is_ascii_digit) => self.keys += 1,
            None if finite(value).is_some() => self.floats += 1,
            None => self.texts += 1,
        }
    }

    /// A stray value must not change a slot's kind: it is a bad row.
    fn kind(&self) -> Kind {
        match () {
            () if self.texts > self.keys + self.floats => Kind::Text,
            () if self.floats > 1 + self.keys / 50 || self.floats >= self.keys.max(1) => self.floats(),
            () => Kind::Key,
        }
    }

    fn floats(&self) -> Kind {
        match self.commonest_width() {
            Some((width, rows)) if 10 * rows >= 9 * self.widths.len() => Kind::Vector { width },
            _ => Kind::Positions,
        }
    }

    fn fed_floats(&self, slot: &FeedSlot) -> Result<Kind, Cause> {
        match slot.width.or(self.commonest_width().map(|(width, _)| width)) {
            _ if !slot.is_dense => Ok(Kind::Positions),
            Some(width) => Ok(Kind::Vector { width }),
            None => Err(format!("the leading rows hold nothing in the dense slot `{}`; give it a shape", slot.name)),
        }
    }

    fn commonest_width(&self) -> Option<(usize, usize)> {
        let mut widths = self.widths.clone();
        widths.sort_unstable();
        widths.chunk_by(|a, b| a == b).max_by_key(|run| run.len()).map(|run| (run[0] as usize, run.len()))
    }
}
