//! A recipe laid over the slots of a key format: what becomes of each slot's values.

use std::collections::BTreeSet;

use oarlock_core::dataset::{Batch, LabelKind};
use oarlock_core::hash::{mix, text_key};

use super::cursor::tokens;
use super::walk::{plain_name, walk};
use crate::cause::{Cause, Shown, utf8};
use crate::feed::FeedSlot;
use crate::label::LabelRule;
use crate::names::{Names, folded};
use crate::number::{Decimal, finite, ready_key, unsigned};
use crate::recipe::{Kind, Recipe};
use crate::{Format, Purpose};

/// Slots whose names are numbers below this are found by index.
const NUMBERED_MAX: u64 = 1 << 16;

/// Parses the rows of one key format.
#[derive(Clone, Debug)]
pub(crate) struct KeyedParser {
    pub(super) format: Format,
    pub(super) is_labelled: bool,
    pub(super) label_kind: LabelKind,
    pub(super) rule: LabelRule,
    pub(super) feed: Vec<FeedSlot>,
    pub(super) feed_roles: Vec<Role>,
    numbered: Vec<Option<Role>>,
    /// The other slots, in the order of the hashes of their names.
    named: Vec<(u64, Role)>,
    /// The slots whose values are counted in each row.
    counted: Vec<Counted>,
    late_slot: Option<u16>,
    padding_key: Option<u64>,
    kept: Vec<String>,
}

/// What becomes of a slot's values.
#[derive(Clone, Copy, Debug)]
pub(super) enum Role {
    Keys(u16),
    Text(u16),
    /// The slot of all late ones, and the hash of this one's name, which keeps its keys apart from the others'.
    Late(u16, u64),
    /// A place in `counted`.
    Counted(usize),
    Unread,
}

#[derive(Clone, Debug)]
struct Counted {
    name: String,
    target: Target,
}

#[derive(Clone, Copy, Debug)]
enum Target {
    Label(usize, LabelKind),
    Weight { is_needed: bool },
    Vector { start: usize, width: usize },
    Positions(u16),
}

/// The row that is being written.
pub(super) struct OpenRow<'a> {
    pub(super) batch: &'a mut Batch,
    pub(super) weight: f32,
    counts: &'a mut [usize],
}

impl KeyedParser {
    pub(crate) fn new(recipe: &Recipe, purpose: &Purpose) -> Result<Self, Cause> {
        let mut parser = Self {
            format: recipe.format,
            is_labelled: purpose.labelled,
            label_kind: recipe.labels[0].kind,
            rule: LabelRule::new(&recipe.positive, Decimal::Point),
            feed: recipe.feed.clone(),
            feed_roles: vec![Role::Unread; recipe.feed.len()],
            numbered: Vec::new(),
            named: Vec::new(),
            counted: Vec::new(),
            late_slot: None,
            padding_key: recipe.padding_key,
            kept: purpose.kept.clone(),
        };
        let mut roles = Vec::new();
        if !recipe.format.leads_with_label() {
            let labels =
                recipe.labels.iter().enumerate().map(|(at, label)| (&label.name, Target::Label(at, label.kind)));
            let weight = recipe.weight.iter().map(|name| (name, Target::Weight { is_needed: purpose.is_training }));
            for (name, target) in labels.chain(weight) {
                roles.push((name, if purpose.labelled { parser.count(name, target) } else { Role::Unread }));
            }
        }
        for (feature, place) in recipe.placed_features() {
            let role = match feature.kind {
                Kind::Late => {
                    parser.late_slot = Some(place as u16);
                    continue;
                }
                Kind::Vector { width } => parser.count(&feature.name, Target::Vector { start: place, width }),
                Kind::Positions => parser.count(&feature.name, Target::Positions(place as u16)),
                Kind::Text => Role::Text(place as u16),
                _ => Role::Keys(place as u16),
            };
            roles.push((&feature.name, role));
        }
        roles.extend(recipe.ignored.iter().map(|name| (name, Role::Unread)));
        parser.index(&roles)?;
        Ok(parser)
    }

    fn count(&mut self, name: &str, target: Target) -> Role {
        self.counted.push(Counted { name: name.into(), target });
        Role::Counted(self.counted.len() - 1)
    }

    /// Makes the look-up tables. Where a name has two roles, the first holds.
    fn index(&mut self, roles: &[(&String, Role)]) -> Result<(), Cause> {
        let names: Vec<_> = self.feed.iter().map(|slot| slot.name.clone()).collect();
        let places = Names::new(&names, "slot");
        for &(name, role) in roles.iter().rev() {
            if self.format == Format::Multislot && !matches!(role, Role::Unread) {
                self.feed_roles[places.require(name, "the model in the feed description")?] = role;
            }
            if let Some(number) = small_number(name.as_bytes()) {
                self.numbered.resize(self.numbered.len().max(number + 1), None);
                self.numbered[number] = Some(role);
            }
        }
        self.named = roles.iter().map(|(name, role)| (text_key(plain_name(name.as_bytes())), *role)).collect();
        self.named.sort_by_key(|&(hash, _)| hash);
        self.named.dedup_by_key(|&mut (hash, _)| hash);
        Ok(())
    }

    /// Writes a row to the open row of `batch`, and gives its weight. `counts` is room to work in.
    #[inline]
    pub(crate) fn write(&self, text: &[u8], counts: &mut Vec<usize>, batch: &mut Batch) -> Result<f32, Cause> {
        // A fold has no early exit, so it is vectorised. A crash can leave a run of zero bytes where rows were.
        let is_unusual = text.iter().fold(false, |found, byte| found | (byte.cast_signed() < b' '.cast_signed()));
        if is_unusual && utf8(text)?.bytes().any(|byte| byte < b' ' && byte != b'\t') {
            return Err("the row holds a control character".into());
        }
        counts.clear();
        counts.resize(self.counted.len(), 0);
        let mut row = OpenRow { batch, weight: 1.0, counts };
        match self.format {
            Format::Libsvm => self.libsvm(text, &mut row),
            Format::Libffm => self.libffm(text, &mut row),
            Format::Vw => self.vw(text, &mut row),
            Format::Multislot => self.multislot(text, &mut row),
            _ => self.slots(text, &mut row),
        }?;
        for (Counted { name, target }, &count) in self.counted.iter().zip(row.counts.iter()) {
            match (*target, count) {
                (Target::Label(..) | Target::Weight { is_needed: true }, 0) => {
                    return Err(format!("the slot `{name}` is missing"));
                }
                (Target::Label(..) | Target::Weight { .. }, 2..) => {
                    return Err(format!("the slot `{name}` has {count} values, and takes one"));
                }
                (Target::Vector { width, .. }, 1..) if count != width => {
                    return Err(format!("the slot `{name}` has {count} values, and its width is {width}"));
                }
                _ => {}
            }
        }
        Ok(row.weight)
    }

    #[inline(always)]
    pub(super) fn numbered_role(&self, number: u64) -> Option<Role> {
        *self.numbered.get(usize::try_from(number).ok()?)?
    }

    /// A slot that the model lacks has no weights, so scoring loses nothing by leaving it unread.
    #[inline]
    pub(super) fn role(&self, name: &[u8]) -> Role {
        let hash = text_key(plain_name(name));
        match self.named.binary_search_by_key(&hash, |&(hash, _)| hash) {
            Ok(found) => self.named[found].1,
            Err(_) => self.late_slot.map_or(Role::Unread, |slot| Role::Late(slot, hash)),
        }
    }

    #[inline(always)]
    pub(super) fn push(&self, role: Role, key: u64, value: f32, batch: &mut Batch) {
        match role {
            _ if Some(key) == self.padding_key => {}
            Role::Keys(slot) | Role::Text(slot) => batch.push_valued(slot, key, value),
            Role::Late(slot, name) => batch.push_valued(slot, mix(key) ^ name, value),
            Role::Counted(_) | Role::Unread => {}
        }
    }

    /// Writes one value of the slot `name`.
    pub(super) fn put(&self, role: Role, name: &[u8], text: &[u8], row: &mut OpenRow) -> Result<(), Cause> {
        let complaint = |what: &str| format!("{} in the slot {} {what}", Shown(text), Shown(name));
        let index = match role {
            _ if text.is_empty() => return Ok(()),
            Role::Unread => return Ok(()),
            Role::Text(slot) => {
                row.batch.push_key(slot, text_key(text));
                return Ok(());
            }
            Role::Keys(_) | Role::Late(..) => {
                let hint = "is not a 64-bit key; --numeric and --categorical name the slots of floats and of text";
                self.push(role, ready_key(text).ok_or_else(|| complaint(hint))?, 1.0, row.batch);
                return Ok(());
            }
            Role::Counted(index) => index,
        };
        let float = || finite(text).ok_or_else(|| complaint("is not a finite number"));
        let position = row.counts[index];
        row.counts[index] += 1;
        match self.counted[index].target {
            Target::Label(at, kind) => row.batch.labels_mut()[at] = self.rule.label_at(at, text, kind)?,
            Target::Weight { .. } => row.weight = self.rule.weight(text)?,
            Target::Vector { start, width } if position < width => row.batch.dense_mut()[start + position] = float()?,
            Target::Vector { .. } => {}
            Target::Positions(slot) => row.batch.push_valued(slot, position as u64, float()?),
        }
        Ok(())
    }

    /// Adds the kept cells of a row: for each slot, its values with spaces between them. `cell` is room to work in.
    pub(crate) fn keep(&self, text: &[u8], cell: &mut Vec<u8>, batch: &mut Batch) {
        for name in &self.kept {
            cell.clear();
            walk(self.format, &self.feed, text, |slot, value, _| {
                if plain_name(slot).eq_ignore_ascii_case(plain_name(name.as_bytes())) {
                    cell.extend((!cell.is_empty()).then_some(b' ').iter().chain(value));
                }
            });
            batch.push_kept(&String::from_utf8_lossy(cell));
        }
    }

    /// Adds the names of a row's slots to `seen`, and to `unknown` those whose values go unread unasked.
    pub(crate) fn inspect(&self, text: &[u8], seen: &mut BTreeSet<String>, unknown: &mut BTreeSet<String>) {
        walk(self.format, &self.feed, text, |slot, _, is_slot| {
            let (slot, has_names) = (plain_name(slot), !matches!(self.format, Format::Libsvm | Format::Multislot));
            if !self.kept.is_empty() {
                seen.insert(folded(&String::from_utf8_lossy(slot)));
            }
            if has_names && is_slot && !self.knows(slot) {
                unknown.insert(String::from_utf8_lossy(slot).into());
            }
        });
    }

    /// Spells named values as a row of this parser's format, which is not `multislot`.
    pub(crate) fn spell(&self, name: &str, values: &str, row: &mut Vec<u8>) -> Result<(), Cause> {
        if !self.knows(name.as_bytes()) && self.late_slot.is_none() {
            return Err(format!("the model has no slot {}", Shown(name.as_bytes())));
        }
        if name.contains([' ', ':', '|']) || (self.format == Format::Vw && values.contains('|')) {
            return Err(format!(
                "{} holds a mark of the format's grammar",
                Shown(format!("{name} {values}").as_bytes())
            ));
        }
        let name = name.as_bytes();
        for value in tokens(values.as_bytes()) {
            let parts: [&[u8]; 4] = match self.format {
                Format::Libsvm => [b" ", value, b"", b""],
                Format::Vw => [b"|", name, b" ", value],
                Format::SlotsReversed => [b" ", value, b":", name],
                _ => [b" ", name, b":", value],
            };
            parts.iter().for_each(|part| row.extend_from_slice(part));
            if self.format.leads_with_label() && !value.contains(&b':') {
                row.extend_from_slice(b":1");
            }
        }
        Ok(())
    }

    /// As [`write`](Self::write), for what [`spell`](Self::spell) made.
    pub(crate) fn write_spelled(
        &self,
        row: &mut Vec<u8>,
        counts: &mut Vec<usize>,
        batch: &mut Batch,
    ) -> Result<f32, Cause> {
        row.extend((self.format == Format::Vw).then_some(b'|'));
        self.write(row, counts, batch)
    }

    fn knows(&self, name: &[u8]) -> bool {
        self.named.binary_search_by_key(&text_key(plain_name(name)), |&(hash, _)| hash).is_ok()
    }
}

fn small_number(name: &[u8]) -> Option<usize> {
    unsigned(name, 0)
        .filter(|&(number, end)| end == name.len() && number < NUMBERED_MAX)
        .map(|(number, _)| number as usize)
}
