//! The formats in which a row lists its keys: libsvm, libffm, Vowpal Wabbit and Paddle's.

mod cursor;
mod grammar;
mod learn;
mod parser;
mod walk;

pub(crate) use learn::learn;
pub(crate) use parser::KeyedParser;

/// The one slot of `libsvm`.
const LIBSVM_SLOT: &str = "features";

/// The slot of Vowpal Wabbit's features that have no namespace.
const DEFAULT_NAMESPACE: &str = "default";

/// The slot that takes the keys of all slots that the sample did not show.
const LATE_SLOT: &str = "(late)";
