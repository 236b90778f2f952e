//! From bytes to rows of text, for every text format.

mod lines;
mod pipe;
mod row_end;
mod tape;

pub(crate) use lines::{Lines, Rules, Run};
pub(crate) use pipe::Pipe;
pub(crate) use row_end::{RowEnd, row_end};
pub(crate) use tape::Tape;
