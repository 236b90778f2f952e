//! The messages between members, and their encoding.

mod bulk;
mod call;
mod control;
#[cfg(test)]
mod tests;

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

pub(crate) use bulk::{Bulk, Recycler};
pub use call::Flags;
pub(crate) use call::*;
pub(crate) use control::*;

use crate::{Result, error};

/// Members that differ in this refuse each other's links.
pub const PROTOCOL_VERSION: u32 = 1;

/// The longest encoded message. A transport refuses a longer one before it allocates.
pub const ENVELOPE_BYTES_MAX: usize = 1 << 30;

/// One message. A transport carries it as it is, or as the bytes of [`encode`](Self::encode).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Envelope {
    pub(crate) generation: u64,
    pub(crate) message: Message,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Message {
    /// From a client to a server. The answer has the same ticket.
    Call {
        ticket: u64,
        requests: Vec<Request>,
    },
    Answer {
        ticket: u64,
        result: Result<Answer>,
    },
    /// From the coordinator to a member.
    Order(Order),
    /// From a member to the coordinator.
    Report(Report),
    /// From one client to another.
    Peer {
        kind: u32,
        bytes: Bulk<u8>,
    },
}

impl Envelope {
    /// A message from one client to another. `kind` chooses the receiver's handler.
    pub fn peer(kind: u32, bytes: Vec<u8>) -> Self {
        Self { generation: 0, message: Message::Peer { kind, bytes: bytes.into() } }
    }

    /// The kind and the bytes of a message from one client to another.
    pub fn as_peer(&self) -> Option<(u32, &[u8])> {
        match &self.message {
            Message::Peer { kind, bytes } => Some((*kind, bytes)),
            _ => None,
        }
    }

    /// Appends the encoded message to `bytes`. A message past [`ENVELOPE_BYTES_MAX`] is an error.
    pub fn encode(&self, bytes: &mut Vec<u8>) -> Result<()> {
        let start = bytes.len();
        postcard::serialize_with_flavor(self, Append(bytes))
            .map_err(|cause| error!(Protocol, "a message cannot be encoded: {cause}"))?;
        match bytes.len() - start {
            size if size > ENVELOPE_BYTES_MAX => {
                bytes.truncate(start);
                Err(error!(Usage, "a message has {size} bytes; the limit is {ENVELOPE_BYTES_MAX}. Use smaller batches"))
            }
            _ => Ok(()),
        }
    }

    /// Decodes exactly one message. Whatever the bytes, it allocates no more than a fixed multiple of their length.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        match postcard::take_from_bytes(bytes) {
            Ok((envelope, [])) => Ok(envelope),
            Ok((_, rest)) => Err(error!(Protocol, "{} stray bytes follow a message", rest.len())),
            Err(cause) => Err(error!(Protocol, "a message cannot be decoded: {cause}")),
        }
    }
}

/// Encodes into the caller's buffer. postcard's own `to_extend` would copy bulk data a byte at a time.
struct Append<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Append<'_> {
    type Output = ();

    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}
