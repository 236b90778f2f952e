//! What an open link carries: frames, each of which starts with a little-endian `u32`.
//!
//! A value up to [`ENVELOPE_BYTES_MAX`] is the length of the message that follows. The two highest stand alone.

use oarlock_core::ports::LINK_QUEUE_MIN;
use oarlock_core::protocol::ENVELOPE_BYTES_MAX;
use oarlock_core::{Result, error};

pub(crate) const HEADER_BYTES: usize = 4;

/// One [`Frame::Credit`] lets the peer send this many more messages.
pub(crate) const CREDIT: usize = LINK_QUEUE_MIN;

/// The messages that a peer may send before its first credit. Back-pressure is by credit and not by a full socket, so
/// that a socket is always read, and heartbeats and the end of a link get through.
pub(crate) const WINDOW: usize = LINK_QUEUE_MIN + CREDIT;

const CREDIT_HEADER: u32 = u32::MAX;
const HEARTBEAT_HEADER: u32 = u32::MAX - 1;

#[derive(Clone, Copy)]
pub(crate) enum Frame {
    Message { bytes: usize },
    Credit,
    Heartbeat,
}

impl Frame {
    pub(crate) fn parse(header: [u8; HEADER_BYTES]) -> Result<Self> {
        match u32::from_le_bytes(header) {
            CREDIT_HEADER => Ok(Self::Credit),
            HEARTBEAT_HEADER => Ok(Self::Heartbeat),
            bytes if bytes as usize <= ENVELOPE_BYTES_MAX => Ok(Self::Message { bytes: bytes as usize }),
            bytes => Err(error!(Protocol, "it sent a message of {bytes} bytes; the limit is {ENVELOPE_BYTES_MAX}")),
        }
    }

    pub(crate) fn header(self) -> [u8; HEADER_BYTES] {
        u32::to_le_bytes(match self {
            Self::Message { bytes } => bytes as u32,
            Self::Credit => CREDIT_HEADER,
            Self::Heartbeat => HEARTBEAT_HEADER,
        })
    }
}
