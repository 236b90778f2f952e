//! How much a node has sent and received.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The messages of all of a node's links since it started. Bytes include each message's header, but not handshakes,
/// heartbeats, credits or TLS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Messages queued for peers.
    pub messages_sent: u64,
    /// Their bytes.
    pub bytes_sent: u64,
    /// Messages that arrived whole.
    pub messages_received: u64,
    /// Their bytes.
    pub bytes_received: u64,
}

#[derive(Default)]
pub(crate) struct Meters {
    pub(crate) sent: Meter,
    pub(crate) received: Meter,
}

#[derive(Default)]
pub(crate) struct Meter {
    messages: AtomicU64,
    bytes: AtomicU64,
}

impl Meters {
    pub(crate) fn read(&self) -> Traffic {
        Traffic {
            messages_sent: self.sent.messages.load(Relaxed),
            bytes_sent: self.sent.bytes.load(Relaxed),
            messages_received: self.received.messages.load(Relaxed),
            bytes_received: self.received.bytes.load(Relaxed),
        }
    }
}

impl Meter {
    pub(crate) fn count(&self, bytes: usize) {
        self.messages.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }
}
