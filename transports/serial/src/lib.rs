//! Links between a host and a device, over any byte stream. It needs `alloc`, and no operating system.
//!
//! Each end makes one [`Line`], takes from it a [`SerialEndpoint`] for each of its parts, and polls [`Line::run`]
//! beside them. All links share the stream, in turns of one short frame.
//!
//! Nothing is sent twice. A frame that is damaged, lost or repeated closes every link on the line, at both ends, with an
//! error that says so. New links can be opened at once, so a job recovers as from any other broken link.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod driver;
mod end;
mod endpoint;
mod frame;
mod links;

use alloc::sync::Arc;

use oarlock_core::ports::Service;

pub use endpoint::SerialEndpoint;

use crate::links::Links;

/// One of a line's two ends. They differ only in name, and each line needs one of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The end whose address is `host`.
    Host,
    /// The end whose address is `device`.
    Device,
}

/// One end of a byte stream. A clone is the same line.
///
/// Threads can share it. An interrupt handler must not, as it could wait forever for the code that it has interrupted.
#[derive(Clone)]
pub struct Line(Arc<spin::Mutex<Links>>);

impl Side {
    /// Where this end's endpoints are reached, from the other end and from this one.
    pub fn address(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Device => "device",
        }
    }

    fn other(self) -> Self {
        if self == Self::Host { Self::Device } else { Self::Host }
    }
}

impl Line {
    /// A line that takes messages of up to `message_bytes_max`. A longer one closes its link, and no room is made for it.
    pub fn new(side: Side, message_bytes_max: usize) -> Self {
        Self(Arc::new(spin::Mutex::new(Links::new(side, message_bytes_max))))
    }

    /// An endpoint at this side's address. From here on it accepts the links to `service`.
    pub fn endpoint(&self, service: Option<Service>) -> SerialEndpoint {
        SerialEndpoint::new(self.clone(), service)
    }
}
