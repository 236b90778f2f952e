//! What several examples share. The examples themselves are in `src/bin`.

extern crate alloc;

pub mod sensor;
