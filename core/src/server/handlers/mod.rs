//! One file for each kind of request.

mod checkpoint;
mod control;
mod get;
mod notify;
mod operate;
mod prefetch;
mod send;
