//! Splitting a row of text into cells.

use memchr::memchr_iter;
use wide::i8x16;

use super::TextCells;
use crate::cause::{Cause, Shown, utf8};
use crate::limits::COLUMNS_MAX;

/// Splits rows, and keeps its buffers from one to the next.
#[derive(Clone, Debug, Default)]
pub(crate) struct Splitter {
    spans: Vec<(u32, u32)>,
    /// The cells of a row that has doubled quotes, which cannot stay where they are.
    copied: Vec<u8>,
}

impl Splitter {
    /// The cells, without their quotes and without spaces around them.
    #[inline]
    pub(crate) fn split<'a>(&'a mut self, row: &'a [u8], separator: u8) -> Result<TextCells<'a>, Cause> {
        if self.split_bare(row, separator)? {
            return Ok(TextCells::new(row, &self.spans));
        }
        // A fold has no early exit, so it is vectorised.
        let is_odd = |byte: u8| (byte.cast_signed() <= b' '.cast_signed()) & (byte != separator);
        let needs_trimming = row.iter().fold(false, |found, &byte| found | is_odd(byte));
        if needs_trimming {
            utf8(row)?;
            self.spans.iter_mut().for_each(|span| trim(row, span));
        }
        let quotes = memchr_iter(b'"', row).count();
        let is_split = self.spans.len() <= COLUMNS_MAX && (quotes == 0 || quotes == self.strip_quotes(row));
        if is_split && (quotes == 0 || !needs_trimming) {
            return Ok(TextCells::new(row, &self.spans));
        }
        let is_copied = !is_split && self.split_quoted(row, separator)?;
        let text = if is_copied { &self.copied } else { row };
        self.spans.iter_mut().for_each(|span| trim(text, span));
        Ok(TextCells::new(text, &self.spans))
    }

    /// As [`split`](Self::split), but spaces within quotes stay.
    pub(crate) fn split_verbatim<'a>(&'a mut self, row: &'a [u8], separator: u8) -> Result<TextCells<'a>, Cause> {
        let is_copied = self.split_quoted(row, separator)?;
        Ok(TextCells::new(if is_copied { &self.copied } else { row }, &self.spans))
    }

    /// Splits at every separator. That is all there is to do if the row has no quote, space or foreign letter.
    #[inline]
    fn split_bare(&mut self, row: &[u8], separator: u8) -> Result<bool, Cause> {
        const GROUP: usize = 10;
        self.spans.clear();
        let (mut start, mut unusual) = (0, 0);
        for base in (0..row.len()).step_by(64) {
            let (mut separators, low) = masks_at(row, base, separator);
            unusual |= low & !separators;
            // Spans are written in whole groups and the spare ones cut off, so the loop's length is easy to predict.
            let (len, last) = (self.spans.len() + separators.count_ones() as usize, separators.checked_ilog2());
            let mut next = start;
            while separators != 0 {
                self.spans.extend((0..GROUP).map(|_| {
                    let end = base as u32 + separators.trailing_zeros();
                    separators &= separators.wrapping_sub(1);
                    (std::mem::replace(&mut next, end + 1), end)
                }));
            }
            self.spans.truncate(len);
            start = last.map_or(start, |last| base as u32 + last + 1);
            if self.spans.len() > COLUMNS_MAX {
                return if row.contains(&b'"') { Ok(false) } else { Err(too_many_cells()) };
            }
        }
        self.spans.push((start, row.len() as u32));
        Ok(unusual == 0)
    }

    /// Takes off the quotes that wrap whole cells, and counts them. If the row has no others, it is split rightly.
    fn strip_quotes(&mut self, row: &[u8]) -> usize {
        let mut quotes = 0;
        for (start, end) in &mut self.spans {
            let is_quote = |at: u32| row.get(at as usize) == Some(&b'"');
            let wraps = u32::from((*end - *start >= 2) & is_quote(*start) & is_quote(end.saturating_sub(1)));
            (*start, *end, quotes) = (*start + wraps, *end - wraps, quotes + 2 * wraps as usize);
        }
        quotes
    }

    /// Returns whether the spans point into `copied`.
    fn split_quoted(&mut self, row: &[u8], separator: u8) -> Result<bool, Cause> {
        self.spans.clear();
        let mut is_copied = false;
        let after_spaces =
            |at: usize| at + row[at..].iter().take_while(|&&byte| byte == b' ' && byte != separator).count();
        let next = |at: usize, mark: u8| row[at..].iter().position(|&byte| byte == mark).map(|found| at + found);
        let mut at = 0;
        while at <= row.len() {
            let start = after_spaces(at);
            if row.get(start) == Some(&b'"') {
                let (mut from, mut end) = (start + 1, start + 1);
                loop {
                    let quote = next(from, b'"').ok_or("a quoted cell is not closed")?;
                    let is_doubled = row.get(quote + 1) == Some(&b'"');
                    let content = &row[from..quote + usize::from(is_doubled)];
                    if end < from {
                        if !std::mem::replace(&mut is_copied, true) {
                            self.copied.clear();
                            self.copied.extend_from_slice(row);
                        }
                        self.copied[end..end + content.len()].copy_from_slice(content);
                    }
                    (from, end) = (quote + 1 + usize::from(is_doubled), end + content.len());
                    if !is_doubled {
                        break;
                    }
                }
                self.spans.push((start as u32 + 1, end as u32));
                at = after_spaces(from);
                if row.get(at).is_some_and(|&byte| byte != separator) {
                    let cell = Shown(&row[start..next(at, separator).unwrap_or(row.len())]);
                    return Err(format!("text follows the closing quote of {cell}; double a quote within a cell"));
                }
            } else {
                at = next(start, separator).unwrap_or(row.len());
                let mut span = (start as u32, at as u32);
                trim(row, &mut span);
                self.spans.push(span);
            }
            if self.spans.len() > COLUMNS_MAX + 1 {
                return Err(too_many_cells());
            }
            at += 1;
        }
        Ok(is_copied)
    }
}

#[cold]
fn too_many_cells() -> Cause {
    format!("the row has more cells than the limit of {COLUMNS_MAX}")
}

/// One bit for each of the 64 bytes at `base`: the separators, and the bytes that are not ASCII or lie below `#`.
#[inline(always)]
fn masks_at(row: &[u8], base: usize, separator: u8) -> (u64, u64) {
    let mut padded = [b'#' + u8::from(separator == b'#'); 64];
    let (block, seen) = match (row[base..].first_chunk(), row.last_chunk()) {
        (Some(block), _) => (block, 0),
        (None, Some(last)) => (last, base + 64 - row.len()),
        (None, None) => {
            padded[..row.len()].copy_from_slice(row);
            (&padded, 0)
        }
    };
    let (mut separators, mut low) = (0, 0);
    for (index, bytes) in block.as_chunks::<16>().0.iter().enumerate() {
        let bytes = i8x16::from_array(bytes.map(u8::cast_signed));
        separators |= u64::from(bytes.simd_eq(i8x16::splat(separator.cast_signed())).to_bitmask()) << (16 * index);
        low |= u64::from(bytes.simd_lt(i8x16::splat(b'#'.cast_signed())).to_bitmask()) << (16 * index);
    }
    (separators >> seen, low >> seen)
}

#[inline(always)]
fn trim(text: &[u8], span: &mut (u32, u32)) {
    let cell = &text[span.0 as usize..span.1 as usize];
    if cell.first().is_none_or(u8::is_ascii_graphic) && cell.last().is_none_or(u8::is_ascii_graphic) {
        return;
    }
    let rest = trimmed(cell);
    span.0 += (rest.as_ptr().addr() - cell.as_ptr().addr()) as u32;
    span.1 = span.0 + rest.len() as u32;
}

/// `cell` without the spaces around it, no-break spaces included.
#[inline]
pub(crate) fn trimmed(cell: &[u8]) -> &[u8] {
    match cell.trim_ascii() {
        rest @ ([0x80..=0xff, ..] | [.., 0x80..=0xff]) => {
            str::from_utf8(rest).map_or(rest, |text| text.trim().as_bytes())
        }
        rest => rest,
    }
}
