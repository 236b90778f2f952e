//! Tables: named columns, in text or typed.

mod cells;
mod familiar;
mod head;
mod layout;
mod learn;
mod numbers;
mod split;
mod survey;

pub(crate) use cells::{Cells, TextCells, category_key};
pub(crate) use familiar::{remember_values, unfamiliar_columns};
pub(crate) use head::{SEPARATORS, Sheet};
pub(crate) use layout::{Layout, is_read};
pub(crate) use learn::learn;
pub(crate) use numbers::EDGES_MAX;
pub(crate) use split::{Splitter, trimmed};
