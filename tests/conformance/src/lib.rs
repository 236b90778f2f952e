//! The checks that every adapter of a port must pass, one module a port.
//!
//! Add this crate as a development dependency, and call your port's module from a test. A failed check panics, with a
//! message that names the case.

pub mod store;
pub mod transport;
pub mod wait;

pub mod backend;
