//! The receiving half of a link.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_lite::future::or;
use oarlock_core::protocol::Envelope;
use oarlock_core::{Error, Result, error};
use tokio::io::AsyncReadExt;

use crate::frame::{Frame, HEADER_BYTES};
use crate::handshake::ReadHalf;
use crate::outgoing::Outgoing;
use crate::traffic::Meter;

/// Silence is checked, and heartbeats are sent, this many times in a time-out.
pub(crate) const BEATS_PER_TIMEOUT: u32 = 8;

/// A read takes up to this much beyond the frame that it completes.
const READ_AHEAD_BYTES: usize = 16 << 10;
/// A buffer grows by at most this, or by what has arrived, so a header alone cannot claim much memory.
const GROWTH_BYTES: usize = 1 << 20;

pub(crate) struct Incoming<'a, F> {
    pub(crate) socket: ReadHalf,
    pub(crate) outgoing: &'a Outgoing,
    pub(crate) meter: &'a Meter,
    pub(crate) deliver: F,
}

impl<F: FnMut(Envelope) -> Result<()>> Incoming<'_, F> {
    /// Delivers messages until the link ends, and says why it did.
    ///
    /// It goes on after this side has closed: dropping a socket with unread bytes would reset the connection, and lose
    /// the last messages that were sent on it.
    pub(crate) async fn run(mut self, peer_timeout: Duration) -> Error {
        let heard = AtomicBool::new(false);
        let Err(cause) = or(self.read(&heard), silence(&heard, peer_timeout)).await;
        cause.about(self.outgoing.peer())
    }

    async fn read(&mut self, heard: &AtomicBool) -> Result<Infallible> {
        let mut buffer = Vec::new();
        loop {
            let missing = self.handle_frames(&mut buffer)?;
            if buffer.capacity() - buffer.len() < READ_AHEAD_BYTES {
                buffer.reserve_exact(missing.min(buffer.len().max(GROWTH_BYTES)) + READ_AHEAD_BYTES);
            }
            match (&mut self.socket).take((missing + READ_AHEAD_BYTES) as u64).read_buf(&mut buffer).await {
                Ok(1..) => heard.store(true, Relaxed),
                Err(cause) if cause.kind() != ErrorKind::UnexpectedEof => return Err(error!(Network, "{cause}")),
                _ => return Err(error!(Network, "it closed the link")),
            }
        }
    }

    /// Takes the whole frames out of `buffer`, and gives how many bytes the next is known to lack.
    fn handle_frames(&mut self, buffer: &mut Vec<u8>) -> Result<usize> {
        let (mut rest, mut missing, mut idle) = (&buffer[..], 0, false);
        while let Some((header, body)) = rest.split_first_chunk() {
            let frame = Frame::parse(*header)?;
            idle = matches!(frame, Frame::Heartbeat);
            rest = match frame {
                Frame::Message { bytes } if bytes > body.len() => {
                    missing = bytes - body.len();
                    break;
                }
                Frame::Message { bytes } => {
                    self.meter.count(HEADER_BYTES + bytes);
                    (self.deliver)(Envelope::decode(&body[..bytes])?)?;
                    &body[bytes..]
                }
                Frame::Credit => self.outgoing.handle_credit().map(|()| body)?,
                Frame::Heartbeat => body,
            };
        }
        buffer.drain(..buffer.len() - rest.len());
        if idle {
            buffer.shrink_to(READ_AHEAD_BYTES);
        }
        Ok(missing)
    }
}

/// It counts checks and not time, so a process that was itself frozen does not blame its peers.
async fn silence(heard: &AtomicBool, peer_timeout: Duration) -> Result<Infallible> {
    let mut silent = 0;
    while silent < BEATS_PER_TIMEOUT {
        tokio::time::sleep(peer_timeout / BEATS_PER_TIMEOUT).await;
        silent = if heard.swap(false, Relaxed) { 0 } else { silent + 1 };
    }
    Err(error!(Network, "it was silent for {peer_timeout:?}"))
}
