//! The model as a graph.

/// A checked graph.
#[derive(Clone, Debug, PartialEq)]
pub struct Program;
