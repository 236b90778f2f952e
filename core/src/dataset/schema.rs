//! The names of what a row holds.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

/// The inputs that a source gives and a program reads.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Schema {
    /// The slots that hold keys. A batch tags each key with its slot's place in this list.
    pub sparse: Vec<String>,
    /// The slots that hold floats, in the order in which a batch lays them.
    pub dense: Vec<DenseSlot>,
    /// The labels, in the order in which a batch lays them.
    pub labels: Vec<Label>,
}

/// A slot of floats with a fixed width.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DenseSlot {
    /// The slot's name.
    pub name: String,
    /// Floats in each row.
    pub width: usize,
}

/// A column that a head learns to predict.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Label {
    /// The column's or slot's name.
    pub name: String,
    /// Which values it takes.
    pub kind: LabelKind,
}

/// The values that a label takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LabelKind {
    /// 0 or 1.
    Binary,
    /// Any finite number.
    Number,
}

impl Schema {
    /// A schema with these slots and labels.
    pub fn new(sparse: Vec<String>, dense: Vec<DenseSlot>, labels: Vec<Label>) -> Self {
        Self { sparse, dense, labels }
    }

    /// Floats in each row, over all dense slots.
    pub fn dense_width(&self) -> usize {
        self.dense.iter().map(|slot| slot.width).sum()
    }
}

impl DenseSlot {
    /// A slot of `width` floats.
    pub fn new(name: impl Into<String>, width: usize) -> Self {
        Self { name: name.into(), width }
    }
}

impl Label {
    /// A label read from the column or slot `name`.
    pub fn new(name: impl Into<String>, kind: LabelKind) -> Self {
        Self { name: name.into(), kind }
    }
}
