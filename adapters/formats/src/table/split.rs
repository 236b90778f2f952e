//! Splitting a row of text into cells.

use fearless_simd::i8x64;
use fearless_simd::prelude::*;
use memchr::memchr_iter;

use super::TextCells;
use crate::cause::{Cause, Shown, utf8};
use crate::limits::COLUMNS_MAX;
use crate::simd::with_simd;

/// Splits rows, and keeps its buffers from one to the next.
#[derive(Clone, Debug, Default)]
pub(crate) struct Splitter {
    /// Room for the start and the end of each cell between separators, and for a block's worth more.
    edges: Vec<u32>,
    /// The cells of a row that takes more than that.
    spans: Vec<[u32; 2]>,
    /// The cells of a row that has doubled quotes, which cannot stay where they are.
    copied: Vec<u8>,
}

impl Splitter {
    /// The cells of the row `text[from..]`, without their quotes and without spaces around them.
    ///
    /// The text before the row changes nothing. It lets the first cells be read a word at a time, like the others.
    #[inline]
    pub(crate) fn split<'a>(&'a mut self, text: &'a [u8], from: usize, separator: u8) -> Result<TextCells<'a>, Cause> {
        let (cells, is_plain) = with_simd!(simd => self.split_bare(simd, text, from, separator));
        if is_plain {
            return Ok(TextCells::new(text, self.edges[..2 * cells].as_chunks().0));
        }
        self.spans.clear();
        self.spans.extend(self.edges[..2 * cells].as_chunks().0.iter().map(|span| span.map(|at| at - from as u32)));
        self.tidy(&text[from..], separator)
    }

    /// Mends the spans of a row that has quotes, spaces or foreign letters.
    fn tidy<'a>(&'a mut self, row: &'a [u8], separator: u8) -> Result<TextCells<'a>, Cause> {
        if self.spans.len() > COLUMNS_MAX && !row.contains(&b'"') {
            return Err(too_many_cells());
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

    /// Splits at every separator, and gives the number of cells and whether that is all there is to do.
    #[inline(always)]
    fn split_bare(&mut self, simd: impl Simd, text: &[u8], from: usize, separator: u8) -> (usize, bool) {
        const GROUP: usize = 4;
        let room = 2 * ((text.len() - from).min(COLUMNS_MAX) + 65 + GROUP);
        if self.edges.len() < room {
            self.edges.resize(room, 0);
        }
        let (first, rest) = self.edges.split_at_mut(1);
        first[0] = from as u32;
        // A separator ends one cell and starts the next.
        let (pairs, mut len, mut unusual, mut base) = (rest.as_chunks_mut::<2>().0, 0, 0, from);
        while base < text.len() && len < COLUMNS_MAX {
            let (mut separators, low) = masks_at(simd, text, base, separator);
            unusual |= low & !separators;
            // Pairs are written in whole groups, the spare ones to be overwritten, so the loop is easier to predict.
            let groups = pairs[len..][..64].as_chunks_mut::<GROUP>().0;
            len += separators.count_ones() as usize;
            for group in groups {
                for pair in group {
                    let end = base as u64 + u64::from(separators.trailing_zeros());
                    let both = end * (1 << 32 | 1) + (1 << 32);
                    *pair = [both as u32, (both >> 32) as u32];
                    separators &= separators.wrapping_sub(1);
                }
                if separators == 0 {
                    break;
                }
            }
            base += 64;
        }
        pairs[len][0] = text.len() as u32;
        (len + 1, unusual == 0 && len < COLUMNS_MAX)
    }

    /// Takes off the quotes that wrap whole cells, and counts them. If the row has no others, it is split rightly.
    fn strip_quotes(&mut self, row: &[u8]) -> usize {
        let mut quotes = 0;
        for [start, end] in &mut self.spans {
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
                self.spans.push([start as u32 + 1, end as u32]);
                at = after_spaces(from);
                if row.get(at).is_some_and(|&byte| byte != separator) {
                    let cell = Shown(&row[start..next(at, separator).unwrap_or(row.len())]);
                    return Err(format!("text follows the closing quote of {cell}; double a quote within a cell"));
                }
            } else {
                at = next(start, separator).unwrap_or(row.len());
                let mut span = [start as u32, at as u32];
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
fn masks_at<S: Simd>(simd: S, text: &[u8], base: usize, separator: u8) -> (u64, u64) {
    let mut padded;
    let (block, seen) = match (text[base..].first_chunk::<64>(), text.last_chunk()) {
        (Some(block), _) => (block, 0),
        (None, Some(last)) => (last, base + 64 - text.len()),
        (None, None) => {
            padded = [0; 64];
            padded[64 - text.len()..].copy_from_slice(text);
            (&padded, base + 64 - text.len())
        }
    };
    let bytes: i8x64<S> = fearless_simd::u8x64::from_slice(simd, block).bitcast();
    let (separators, low) = (bytes.simd_eq(separator.cast_signed()), bytes.simd_lt(b'#'.cast_signed()));
    (separators.to_bitmask() >> seen, low.to_bitmask() >> seen)
}

#[inline(always)]
fn trim(text: &[u8], span: &mut [u32; 2]) {
    let cell = &text[span[0] as usize..span[1] as usize];
    if cell.first().is_none_or(u8::is_ascii_graphic) && cell.last().is_none_or(u8::is_ascii_graphic) {
        return;
    }
    let rest = trimmed(cell);
    span[0] += (rest.as_ptr().addr() - cell.as_ptr().addr()) as u32;
    span[1] = span[0] + rest.len() as u32;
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
