//! A frame on its way to the socket. Its long runs of keys and floats are written from where they lie, with no copy.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use oarlock_core::protocol::{ENVELOPE_BYTES_MAX, Envelope};
use oarlock_core::{Result, error};
use postcard::ser_flavors::Flavor;
use serde::Serialize;
use tokio::io::AsyncWrite;

use crate::frame::{Frame, HEADER_BYTES};

/// A shorter run is quicker to copy than to write by itself.
const RUN_BYTES_MIN: usize = 64 << 10;

pub(crate) struct Parcel<M = Envelope> {
    /// The frame without its runs.
    rest: Vec<u8>,
    /// Where in `rest` each run belongs.
    gaps: Vec<usize>,
    /// The holder of the runs, if there are any.
    envelope: Option<M>,
    length: usize,
    written: usize,
}

impl<M: Serialize> Parcel<M> {
    pub(crate) fn signal(frame: Frame) -> Self {
        Self { rest: frame.header().to_vec(), gaps: Vec::new(), envelope: None, length: HEADER_BYTES, written: 0 }
    }

    /// The frame holds the bytes that [`Envelope::encode`] gives.
    pub(crate) fn message(envelope: M) -> Result<Self> {
        let (mut rest, mut gaps, mut bytes) = (Vec::with_capacity(256), Vec::new(), 0);
        rest.resize(HEADER_BYTES, 0);
        let encoded = Pieces::of(&envelope, |piece| {
            bytes += piece.len();
            if piece.len() < RUN_BYTES_MIN { rest.extend_from_slice(piece) } else { gaps.push(rest.len()) }
        });
        encoded.map_err(|cause| error!(Protocol, "a message cannot be encoded: {cause}"))?;
        if bytes > ENVELOPE_BYTES_MAX {
            return Err(error!(
                Usage,
                "a message has {bytes} bytes; the limit is {ENVELOPE_BYTES_MAX}. Use smaller batches"
            ));
        }
        rest[..HEADER_BYTES].copy_from_slice(&Frame::Message { bytes }.header());
        let envelope = (!gaps.is_empty()).then_some(envelope);
        Ok(Self { rest, gaps, envelope, length: HEADER_BYTES + bytes, written: 0 })
    }

    pub(crate) fn len(&self) -> usize {
        self.length
    }

    /// Goes on from where the last call stopped. serde lends a run only while it encodes, so each call encodes again.
    pub(crate) fn poll_write(
        &mut self,
        socket: &mut (impl AsyncWrite + Unpin),
        context: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        let mut skip = self.written;
        let mut write = |pieces: [&[u8]; 3]| {
            let skipped = skip.min(pieces.iter().map(|piece| piece.len()).sum());
            skip -= skipped;
            let mut slices = &mut pieces.map(IoSlice::new)[..];
            IoSlice::advance_slices(&mut slices, skipped);
            while !slices.is_empty() {
                let bytes = ready!(Pin::new(&mut *socket).poll_write_vectored(context, slices))?;
                if bytes == 0 {
                    return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
                }
                self.written += bytes;
                IoSlice::advance_slices(&mut slices, bytes);
            }
            Poll::Ready(Ok(()))
        };
        let Some(envelope) = &self.envelope else { return write([&self.rest, &[], &[]]) };
        let (mut outcome, mut gaps, mut from) = (Poll::Ready(Ok(())), self.gaps.iter(), 0);
        let encoded = Pieces::of(envelope, |piece| {
            if piece.len() >= RUN_BYTES_MIN
                && matches!(outcome, Poll::Ready(Ok(())))
                && let Some(&gap) = gaps.next()
            {
                let end = if gaps.len() == 0 { self.rest.len() } else { gap };
                outcome = write([&self.rest[from..gap], piece, &self.rest[gap..end]]);
                from = gap;
            }
        });
        encoded.map_err(io::Error::other)?;
        outcome
    }
}

/// Shows a message's encoding to a closure, a piece at a time.
struct Pieces<F>(F);

impl<F: FnMut(&[u8])> Pieces<F> {
    fn of(envelope: &impl Serialize, visit: F) -> postcard::Result<()> {
        postcard::serialize_with_flavor(envelope, Self(visit))
    }
}

impl<F: FnMut(&[u8])> Flavor for Pieces<F> {
    type Output = ();

    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.try_extend(&[byte])
    }

    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        (self.0)(bytes);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use tokio::io::{AsyncRead, ReadBuf};

    use super::*;

    /// What arrives through a socket that has room for `room` bytes at a time.
    fn written(message: impl Serialize, room: usize) -> Vec<u8> {
        let (mut parcel, (mut near, mut far)) = (Parcel::message(message).unwrap(), tokio::io::duplex(room));
        let (context, mut frame, mut buffer) = (&mut Context::from_waker(Waker::noop()), Vec::new(), vec![0; room]);
        loop {
            let outcome = parcel.poll_write(&mut near, context).map(Result::unwrap);
            let mut buffer = ReadBuf::new(&mut buffer);
            assert!(Pin::new(&mut far).poll_read(context, &mut buffer).is_ready());
            frame.extend_from_slice(buffer.filled());
            if outcome.is_ready() {
                assert_eq!(frame.len(), parcel.len());
                return frame;
            }
        }
    }

    #[test]
    fn a_frame_is_the_plain_encoding_wherever_the_socket_stops_it() {
        let run = |length: usize| String::from_iter(('a'..='w').cycle().take(length));
        let runs = (7, run(RUN_BYTES_MIN), run(RUN_BYTES_MIN - 1), run(RUN_BYTES_MIN + 5), run(RUN_BYTES_MIN), 300);
        let (envelope, mut encoded) = (Envelope::peer(3, run(2 * RUN_BYTES_MIN).into()), Vec::new());
        envelope.encode(&mut encoded).unwrap();
        let framed = |bytes: &[u8]| [&Frame::Message { bytes: bytes.len() }.header(), bytes].concat();
        for room in [1, 1000, RUN_BYTES_MIN, 1 << 20] {
            assert!(written(&runs, room) == framed(&postcard::to_allocvec(&runs).unwrap()), "{room}");
            assert!(written(&envelope, room) == framed(&encoded), "{room}");
        }
    }

    #[test]
    fn a_message_past_the_limit_is_refused() {
        let run = "x".repeat(1 << 20);
        assert!(Parcel::message(vec![&run; ENVELOPE_BYTES_MAX >> 20]).is_err());
    }
}
