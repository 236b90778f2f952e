//! Rows, from a source to the lanes that train on them.

mod batch;
mod dealing;
mod feed;
mod global;
mod held;
mod packed;
mod reading;
mod rows;
mod schema;
#[cfg(test)]
mod tests;

pub use batch::Batch;
pub(crate) use dealing::Position;
pub use dealing::{Dealing, Shuffle};
pub use feed::{Feed, MicroBatch};
pub use held::Held;
pub use rows::Rows;
pub use schema::{DenseSlot, Label, LabelKind, Schema};
