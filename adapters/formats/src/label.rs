//! Labels and weights from text.

use oarlock_core::dataset::LabelKind;

use crate::cause::{Cause, Shown};
use crate::number::{Decimal, cell_number, means_missing};

/// Reads the labels of one job.
#[derive(Clone, Debug)]
pub(crate) struct LabelRule {
    /// Each text that means 1, with its value if it is a number.
    positive: Vec<(String, Option<f64>)>,
    decimal: Decimal,
}

impl LabelRule {
    pub(crate) fn new(positive: &[String], decimal: Decimal) -> Self {
        let number = |text: &str| cell_number(text.as_bytes(), Decimal::Unknown).ok().flatten();
        Self {
            positive: positive.iter().map(|text| (text.trim().to_lowercase(), number(text.trim()))).collect(),
            decimal,
        }
    }

    #[inline(always)]
    pub(crate) fn label(&self, text: &[u8], kind: LabelKind) -> Result<f32, Cause> {
        match text {
            [digit] if digit | 1 == b'1' && self.positive.is_empty() => Ok(f32::from(digit & 1)),
            _ => self.spelled(text, kind),
        }
    }

    /// The label at `place` among a row's. `--positive` is meant for the first, so a later one may be spelled plainly.
    #[inline(always)]
    pub(crate) fn label_at(&self, place: usize, text: &[u8], kind: LabelKind) -> Result<f32, Cause> {
        match self.label(text, kind) {
            Ok(label) if place > 0 && !self.positive.is_empty() && label == 0.0 => {
                Ok(Self::new(&[], self.decimal).label(text, kind).unwrap_or(0.0))
            }
            label => label,
        }
    }

    /// Whether `text` could stand where a label does, in a row that is only scored.
    pub(crate) fn is_plausible(&self, text: &[u8]) -> bool {
        cell_number(text, self.decimal).is_ok() || self.label(text, LabelKind::Binary).is_ok()
    }

    #[inline]
    pub(crate) fn weight(&self, text: &[u8]) -> Result<f32, Cause> {
        match cell_number(text, self.decimal) {
            Ok(Some(weight)) if weight >= 0.0 => Ok(weight.abs() as f32),
            Ok(Some(_)) => Err(format!("the weight {} is negative", Shown(text))),
            Ok(None) => Err("the weight is missing".into()),
            Err(_) => Err(format!("the weight {} is not a finite number", Shown(text))),
        }
    }

    fn spelled(&self, text: &[u8], kind: LabelKind) -> Result<f32, Cause> {
        let number = cell_number(text, self.decimal).ok().flatten();
        let is_positive =
            |(word, value): &(String, Option<f64>)| same(text, word) || (number.is_some() && number == *value);
        let is_any = |words: [&str; 2]| words.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(text));
        match number {
            _ if kind == LabelKind::Binary && self.positive.iter().any(is_positive) => Ok(1.0),
            // With --positive, `none` and `-` are likelier to be the other class than a gap.
            None if means_missing(text) && (self.positive.is_empty() || !is_any(["none", "-"])) => {
                Err("the label is missing".into())
            }
            Some(value) if kind != LabelKind::Binary => Ok(value as f32),
            None if kind != LabelKind::Binary => Err(format!("the label {} is not a finite number", Shown(text))),
            _ if !self.positive.is_empty() => self.negative(text),
            Some(1.0) => Ok(1.0),
            Some(0.0 | -1.0) => Ok(0.0),
            _ if is_any(["true", "yes"]) => Ok(1.0),
            _ if is_any(["false", "no"]) => Ok(0.0),
            _ => Err(format!(
                "the label {} is none of 0/1, -1/+1, true/false and yes/no; --positive names the values that mean 1",
                Shown(text)
            )),
        }
    }

    /// A value that is not listed means 0, unless only a full stop sets it apart from one that is.
    fn negative(&self, text: &[u8]) -> Result<f32, Cause> {
        let bare = text.strip_suffix(b".").unwrap_or(text);
        match self.positive.iter().find(|(word, _)| same(bare, word.strip_suffix('.').unwrap_or(word))) {
            Some((word, _)) => Err(format!("the label {} is nearly `{word}`; add it with --positive", Shown(text))),
            None => Ok(0.0),
        }
    }
}

fn same(text: &[u8], lowercase: &str) -> bool {
    if text.is_ascii() {
        return text.eq_ignore_ascii_case(lowercase.as_bytes());
    }
    str::from_utf8(text).is_ok_and(|text| text.chars().flat_map(char::to_lowercase).eq(lowercase.chars()))
}
