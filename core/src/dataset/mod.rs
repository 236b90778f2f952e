//! Rows, from a source to the lanes that train on them.

mod batch;
mod schema;

pub use batch::Batch;
pub use schema::{DenseSlot, Label, LabelKind, Schema};
