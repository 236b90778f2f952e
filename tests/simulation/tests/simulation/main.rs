//! Tests of the core that need a backend, a transport or a store.

mod recovery;
mod seeds;
