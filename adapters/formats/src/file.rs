//! An input as the text or the table that it holds.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use oarlock_core::{Result, error};

use crate::text::{Lines, Pipe, Tape};
use crate::{Format, Input, Table};

/// An input, with all that is needed to open it.
pub(crate) struct File {
    pub(crate) input: Arc<dyn Input>,
    pub(crate) name: Arc<str>,
    pub(crate) format: Format,
    command: Option<String>,
    /// What was looked at, of an input that can be read only once.
    tape: Tape,
}

/// Why a file is opened.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Visit {
    /// To look at its leading rows, which must still be there afterwards.
    Look,
    Read,
}

#[derive(Clone, Copy)]
enum Compression {
    Gzip,
    Zstd,
}

impl File {
    /// `format` is the job's. Tables may be mixed, so a file's own ending says whether it is Parquet or text.
    pub(crate) fn new(input: Arc<dyn Input>, format: Format, command: Option<&str>) -> Result<Self> {
        let name: Arc<str> = input.name().into();
        if input.table().is_some() && (!format.is_table() || command.is_some()) {
            return Err(error!(Usage, "{name} is a typed table, which has no text to pipe or to read as {format}"));
        }
        let format = match (format, format_by_ending(&*input)) {
            _ if command.is_some() || !format.is_table() => format,
            _ if input.table().is_some() => Format::Parquet,
            (_, Some(Format::Parquet)) => Format::Parquet,
            (Format::Parquet, Some(Format::Csv)) => Format::Csv,
            _ => format,
        };
        Ok(Self { input, name, format, command: command.map(Into::into), tape: Tape::default() })
    }

    /// Spark writes parts without a byte, whatever their format and compression.
    pub(crate) fn is_empty(&self) -> bool {
        self.input.size() == Some(0) && self.input.replayable()
    }

    pub(crate) fn table(&self) -> Result<Arc<dyn Table>> {
        self.input.table().map_or_else(|| crate::typed::open_parquet(&self.input), Ok).map_err(|e| e.about(&self.name))
    }

    /// The text from its start. `consumed` counts the input's own bytes as they are read.
    pub(crate) fn lines(&self, visit: Visit, consumed: &Arc<AtomicU64>) -> Result<Lines> {
        let open = || self.text(0, consumed);
        let text = if self.input.replayable() { open() } else { self.tape.play(visit, open) };
        Lines::new(self.name.clone(), text.map_err(|cause| error!(Input, "{}: {cause}", self.name))?)
    }

    /// As [`lines`](Self::lines), for a key format.
    pub(crate) fn keyed_lines(&self, visit: Visit, consumed: &Arc<AtomicU64>) -> Result<Lines> {
        let mut lines = self.lines(visit, consumed)?;
        lines.rules.has_comments = matches!(self.format, Format::Libsvm | Format::Libffm);
        Ok(lines)
    }

    /// Moves `lines` forward to the row at byte `offset` of the text, which has `line` lines before it.
    pub(crate) fn seek(&self, lines: &mut Lines, offset: u64, line: u64, consumed: &Arc<AtomicU64>) -> Result<()> {
        if offset <= lines.offset() {
            return Ok(());
        }
        let is_plain = self.command.is_none() && self.input.replayable() && ending(&self.name).1.is_none();
        if is_plain && self.input.size() > Some(offset) {
            let text = self.text(offset, consumed).map_err(|cause| error!(Input, "{}: {cause}", self.name))?;
            lines.restart(text, offset);
        }
        lines.skip_to(offset, line)
    }

    fn text(&self, offset: u64, consumed: &Arc<AtomicU64>) -> io::Result<Box<dyn Read + Send>> {
        consumed.store(offset, Ordering::Relaxed);
        let bytes = Box::new(Counted { bytes: self.input.open(offset)?, consumed: consumed.clone() });
        let text = match ending(&self.name).1 {
            Some(compression) => decompressed(bytes, compression)?,
            None => bytes,
        };
        Ok(match &self.command {
            Some(command) => Box::new(Pipe::start(command, text)?),
            None => text,
        })
    }
}

pub(crate) fn format_by_ending(input: &dyn Input) -> Option<Format> {
    match ending(input.name()).0.as_str() {
        _ if input.table().is_some() => Some(Format::Csv),
        "csv" | "tsv" => Some(Format::Csv),
        "parquet" | "parq" | "pq" => Some(Format::Parquet),
        "svm" | "libsvm" => Some(Format::Libsvm),
        "ffm" | "libffm" => Some(Format::Libffm),
        "vw" => Some(Format::Vw),
        _ => None,
    }
}

/// The ending that tells the format, and the compression after it.
fn ending(name: &str) -> (String, Option<Compression>) {
    let name = name.to_ascii_lowercase();
    let (stem, compression) = match name.rsplit_once('.') {
        Some((stem, "gz" | "gzip")) => (stem, Some(Compression::Gzip)),
        Some((stem, "zst" | "zstd")) => (stem, Some(Compression::Zstd)),
        _ => (&name[..], None),
    };
    (stem.rsplit_once('.').map_or("", |(_, ending)| ending).into(), compression)
}

#[cfg(feature = "compression")]
fn decompressed(bytes: Box<dyn Read + Send>, compression: Compression) -> io::Result<Box<dyn Read + Send>> {
    let bytes = io::BufReader::with_capacity(128 << 10, bytes);
    Ok(match compression {
        Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(bytes)),
        Compression::Zstd => Box::new(zstd::Decoder::with_buffer(bytes)?),
    })
}

#[cfg(not(feature = "compression"))]
fn decompressed(_: Box<dyn Read + Send>, _: Compression) -> io::Result<Box<dyn Read + Send>> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "this build lacks the feature `compression`"))
}

struct Counted {
    bytes: Box<dyn Read + Send>,
    consumed: Arc<AtomicU64>,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        self.consumed.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}
