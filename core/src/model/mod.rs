//! Stored models: the directory, its records and data files, and a model that is loaded for scoring.
//!
//! A checkpoint and a final model are one format. `docs/model-format.md` describes it.

mod directory;
pub(crate) mod files;
mod record;
mod tensors;
mod weights;

pub use directory::Directory;
pub use record::{Epoch, FORMAT_VERSION, Record};
pub(crate) use record::{Part, Snapshot};
pub use weights::{Scorer, TableRow, Weights};
