//! An object's bytes, on their way in or out.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{BoxStream, Fuse};
use object_store::GetResult;
use object_store::aws::AmazonS3;
use object_store::buffered::BufWriter;
use object_store::path::Path;
use tokio::io::AsyncWriteExt;

use super::client::Threads;
use super::{explain, failure};
use crate::remote::Upload;

/// S3 takes 10,000 parts, so a file has at most 156 GiB.
const PART_BYTES: usize = 16 << 20;
const PARTS_AT_ONCE: usize = 4;
const ABORT_TIME_MAX: Duration = Duration::from_secs(5);

pub(super) struct Download {
    body: Fuse<BoxStream<'static, object_store::Result<Bytes>>>,
    unread: Bytes,
    threads: Arc<Threads>,
}

impl Download {
    pub(super) fn new(answer: GetResult, threads: Arc<Threads>) -> Self {
        Self { body: answer.into_stream().fuse(), unread: Bytes::new(), threads }
    }
}

impl Read for Download {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            let Some(piece) = self.threads.wait(self.body.next()) else { return Ok(0) };
            self.unread = piece.map_err(failure)?;
        }
        (&self.unread.split_to(into.len().min(self.unread.len()))[..]).read(into)
    }
}

/// A file that is smaller than a part goes in one request.
pub(super) struct Multipart {
    writer: BufWriter,
    finishing: bool,
    threads: Arc<Threads>,
}

impl Multipart {
    pub(super) fn new(client: Arc<AmazonS3>, path: Path, threads: Arc<Threads>) -> Self {
        let writer = BufWriter::with_capacity(client, path, PART_BYTES).with_max_concurrency(PARTS_AT_ONCE);
        Self { writer, finishing: false, threads }
    }
}

impl Upload for Multipart {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        // The writer waits for room only between calls.
        let put = |piece| self.threads.wait(self.writer.put(Bytes::copy_from_slice(piece))).map_err(failure);
        bytes.chunks(PART_BYTES / 16).try_for_each(put)
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.finishing = true;
        self.threads.wait(self.writer.shutdown()).map_err(|cause| io::Error::other(explain(&cause)))
    }
}

impl Drop for Multipart {
    /// The parts of an upload that is left open are invisible, and still billed.
    fn drop(&mut self) {
        if !self.finishing {
            let _ = self.threads.wait(async { tokio::time::timeout(ABORT_TIME_MAX, self.writer.abort()).await });
        }
    }
}
