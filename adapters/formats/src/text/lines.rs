//! Cutting a text into rows. It is read a block at a time, and the rows stay in their block until they are parsed.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read};
use std::mem;
use std::sync::Arc;

use memchr::memchr2_iter;
use oarlock_core::{Error, Result, error};

use super::{RowEnd, row_end};
use crate::limits::ROW_BYTES_MAX;

/// Small enough to stay in the second-level cache from reading to parsing.
const BLOCK_BYTES: usize = 128 << 10;
const SPARE_BLOCKS_MAX: usize = 32;

/// The first bytes of files that are not UTF-8 text.
const SIGNATURES: [(&[u8], &str); 7] = [
    (b"\xff\xfe", "it is in the encoding UTF-16; save it as UTF-8"),
    (b"\xfe\xff", "it is in the encoding UTF-16; save it as UTF-8"),
    (b"\x1f\x8b", "it is compressed with gzip, so its name must end in .gz"),
    (b"\x28\xb5\x2f\xfd", "it is compressed with Zstandard, so its name must end in .zst"),
    (b"PK\x03\x04", "it is a zip archive or an Excel workbook; unpack it, or save it as CSV"),
    (b"PAR1\x15", "it is a Parquet file; read it with --format parquet"),
    (b"\xfd7zXZ", "it is compressed with xz; read it with --pipe-command 'xz -d'"),
];

/// Which lines are rows.
#[derive(Default)]
pub(crate) struct Rules {
    /// A table's separator. With one, cells may be quoted.
    pub(crate) separator: Option<u8>,
    /// Whether a line of nothing but separators is a row of missing cells, and not a blank line.
    pub(crate) keeps_empty_cells: bool,
    /// Whether a line that starts with `#` is a comment.
    pub(crate) has_comments: bool,
    /// The header, which files that were joined with `cat` repeat.
    pub(crate) header: Vec<u8>,
}

/// The rows of one text.
pub(crate) struct Lines {
    pub(crate) rules: Rules,
    name: Arc<str>,
    text: Box<dyn Read + Send>,
    block: Arc<Vec<u8>>,
    /// `block[at..filled]` is read and not yet cut.
    at: usize,
    filled: usize,
    /// The bytes and the lines of the text before `at`.
    offset: u64,
    line: u64,
    is_last_block: bool,
    spare: VecDeque<Arc<Vec<u8>>>,
}

/// Rows that lie in one block.
pub(crate) struct Run {
    block: Arc<Vec<u8>>,
    rows: Vec<Span>,
}

struct Span {
    start: u32,
    end: u32,
    line: u64,
}

impl Lines {
    pub(crate) fn new(name: Arc<str>, text: Box<dyn Read + Send>) -> Result<Self> {
        let (rules, block, spare) = Default::default();
        let mut lines =
            Self { rules, name, text, block, at: 0, filled: 0, offset: 0, line: 0, is_last_block: false, spare };
        lines.refill()?;
        if let Some((_, cause)) = SIGNATURES.iter().find(|(start, _)| lines.unread().starts_with(start)) {
            return Err(error!(Input, "{}: {cause}", lines.name));
        }
        if lines.unread().split_inclusive(|&byte| byte == b'\n').next().is_some_and(|line| line.contains(&0)) {
            return Err(lines.fault("it holds zero bytes, so it is binary or in an encoding other than UTF-8"));
        }
        while lines.unread().starts_with("\u{feff}".as_bytes()) {
            lines.advance(3, 0);
        }
        Ok(lines)
    }

    /// Text that holds the next `lines` lines, unless they are very long, and whether nothing follows it.
    pub(crate) fn head(&mut self, lines: usize) -> Result<(&[u8], bool)> {
        while !self.is_last_block
            && self.unread().len() <= ROW_BYTES_MAX
            && memchr2_iter(b'\n', b'\r', self.unread()).nth(2 * lines).is_none()
        {
            self.refill()?;
        }
        Ok((self.unread(), self.is_last_block))
    }

    /// Between one and `rows` rows, or `None` at the end of the text.
    pub(crate) fn take(&mut self, rows: usize) -> Result<Option<Run>> {
        let mut spans = Vec::with_capacity(rows.min(1024));
        while spans.len() < rows && !(self.is_last_block && self.unread().is_empty()) {
            let text = self.unread();
            match row_end(text, self.rules.separator, self.is_last_block) {
                RowEnd::At { length, next, lines } if length <= ROW_BYTES_MAX => {
                    if self.rules.is_row(&text[..length]) {
                        spans.push(Span { start: self.at as u32, end: (self.at + length) as u32, line: self.line + 1 });
                    }
                    self.advance(next, lines);
                }
                _ if !spans.is_empty() => break,
                RowEnd::InQuotes if self.is_last_block || text.len() > ROW_BYTES_MAX + 1 => {
                    return Err(self.fault("a quote opens in this row and is not closed"));
                }
                _ if text.len() > ROW_BYTES_MAX + 1 || self.is_last_block => {
                    return Err(self.fault(&format!("the row is longer than the limit of {} MiB", ROW_BYTES_MAX >> 20)));
                }
                _ => self.refill()?,
            }
        }
        Ok((!spans.is_empty()).then(|| Run { block: self.block.clone(), rows: spans }))
    }

    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }

    pub(crate) fn line(&self) -> u64 {
        self.line
    }

    /// The share of the bytes read so far that is cut.
    pub(crate) fn share_cut(&self) -> f64 {
        self.offset as f64 / (self.offset + self.unread().len() as u64).max(1) as f64
    }

    #[inline]
    pub(crate) fn advance(&mut self, bytes: usize, lines: u64) {
        self.at += bytes;
        self.offset += bytes as u64;
        self.line += lines;
    }

    /// Goes on with `text`, which is the same text from `offset`.
    pub(crate) fn restart(&mut self, text: Box<dyn Read + Send>, offset: u64) {
        (self.text, self.offset, self.at, self.is_last_block) = (text, offset, self.filled, false);
    }

    pub(crate) fn skip_lines(&mut self, lines: u64) -> Result<()> {
        while self.line < lines {
            let (text, is_last) = self.head(1)?;
            match row_end(text, None, is_last) {
                RowEnd::At { next, .. } if next > 0 => self.advance(next, 1),
                _ => return Err(self.fault("the file ends, or a line is too long, before the --header-line")),
            }
        }
        Ok(())
    }

    pub(crate) fn skip_to(&mut self, offset: u64, line: u64) -> Result<()> {
        loop {
            self.advance((offset - self.offset).min(self.unread().len() as u64) as usize, 0);
            if self.offset == offset {
                self.line = line;
                return Ok(());
            }
            if self.is_last_block {
                return Err(error!(Input, "{}: it ends before line {line}, where the job left off", self.name));
            }
            self.refill()?;
        }
    }

    #[inline]
    fn unread(&self) -> &[u8] {
        &self.block[self.at..self.filled]
    }

    /// Moves what is unread to the start of another block, and fills that.
    fn refill(&mut self) -> Result<()> {
        let kept = self.unread().len();
        let is_free = self.spare.front().is_some_and(|block| Arc::strong_count(block) == 1);
        let mut block = if is_free { self.spare.pop_front() } else { None }.unwrap_or_default();
        let bytes = Arc::make_mut(&mut block);
        bytes.resize(BLOCK_BYTES.max(2 * kept), 0);
        bytes[..kept].copy_from_slice(self.unread());
        let mut filled = kept;
        while filled < bytes.len() && !self.is_last_block {
            match self.text.read(&mut bytes[filled..]) {
                Ok(count) => (filled, self.is_last_block) = (filled + count, count == 0),
                Err(failure) if failure.kind() == ErrorKind::Interrupted => {}
                Err(failure) if failure.kind() == ErrorKind::UnexpectedEof => {
                    return Err(error!(Input, "{}: the file is cut off ({failure})", self.name));
                }
                Err(failure) => return Err(error!(Input, "{}: {failure}", self.name)),
            }
        }
        let used = mem::replace(&mut self.block, block);
        (self.at, self.filled) = (0, filled);
        if used.len() == BLOCK_BYTES {
            if self.spare.len() == SPARE_BLOCKS_MAX {
                self.spare.pop_front();
            }
            self.spare.push_back(used);
        }
        Ok(())
    }

    fn fault(&self, cause: &str) -> Error {
        error!(Input, "{}:{}: {cause}", self.name, self.line + 1)
    }
}

impl Rules {
    #[inline]
    pub(crate) fn is_row(&self, line: &[u8]) -> bool {
        let is_filler = |byte: u8| match self.separator {
            Some(separator) if byte == separator => !self.keeps_empty_cells,
            Some(_) if byte == b'"' => !self.keeps_empty_cells,
            // Old Windows programs end a file with Ctrl-Z.
            _ => byte.is_ascii_whitespace() || byte == 0x1a,
        };
        match line.iter().find(|&&byte| !is_filler(byte)) {
            None => false,
            Some(b'#') if self.has_comments => false,
            Some(_) => {
                self.header.is_empty() || line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line) != self.header
            }
        }
    }
}

impl Run {
    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.rows.last().map_or(0, |last| (last.end - self.rows[0].start) as usize)
    }

    /// For each row: its block up to the row's end, where the row starts in that, and on which line.
    pub(crate) fn rows_in_block(&self) -> impl Iterator<Item = (&[u8], usize, u64)> {
        self.rows.iter().map(|span| (&self.block[..span.end as usize], span.start as usize, span.line))
    }

    /// Each row, with the line on which it starts.
    pub(crate) fn rows(&self) -> impl Iterator<Item = (&[u8], u64)> {
        self.rows_in_block().map(|(text, from, line)| (&text[from..], line))
    }
}
