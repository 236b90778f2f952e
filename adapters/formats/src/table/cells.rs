//! The cells of one row, and the keys of their text.

use std::hint::select_unpredictable;

use oarlock_core::hash::text_key;

use crate::cause::Cause;
use crate::number::{Decimal, Fault, cell_number, leading_digits, word};

/// The key of a missing cell, which is that of empty text.
pub(super) const MISSING_KEY: u64 = 0x2d06_8005_38d3_94c2;

/// A row of a table. A typed row shows its values as the text that its CSV would hold, so both give the same keys.
pub(crate) trait Cells {
    /// Calls `visit` with each value of a cell. Only a typed list has other than one.
    fn each(&mut self, column: usize, visit: impl FnMut(&[u8]) -> Result<(), Cause>) -> Result<(), Cause>;

    /// The trimmed text of a cell that is no list.
    fn text(&mut self, column: usize) -> &[u8];

    #[inline]
    fn key(&mut self, column: usize, decimal: Decimal) -> u64 {
        category_key(self.text(column), decimal)
    }

    /// The number in a cell, or NaN if it is missing.
    fn number(&mut self, column: usize, decimal: Decimal) -> Result<f32, Fault>;
}

pub(crate) struct TextCells<'a> {
    text: &'a [u8],
    spans: &'a [(u32, u32)],
}

impl<'a> TextCells<'a> {
    pub(crate) fn new(text: &'a [u8], spans: &'a [(u32, u32)]) -> Self {
        Self { text, spans }
    }

    pub(crate) fn len(&self) -> usize {
        self.spans.len()
    }

    #[inline(always)]
    pub(crate) fn cell(&self, column: usize) -> &'a [u8] {
        let (start, end) = self.spans[column];
        &self.text[start as usize..end as usize]
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = &'a [u8]> + ExactSizeIterator {
        (0..self.len()).map(|column| self.cell(column))
    }
}

impl Cells for TextCells<'_> {
    fn each(&mut self, column: usize, mut visit: impl FnMut(&[u8]) -> Result<(), Cause>) -> Result<(), Cause> {
        visit(self.cell(column))
    }

    #[inline(always)]
    fn text(&mut self, column: usize) -> &[u8] {
        self.cell(column)
    }

    /// Missing cells come at random, and a mispredicted branch costs more than a hash: so they hash a stand-in.
    #[inline(always)]
    fn key(&mut self, column: usize, decimal: Decimal) -> u64 {
        let cell = self.cell(column);
        let key = category_key(select_unpredictable(cell.is_empty(), b"stand-in", cell), decimal);
        select_unpredictable(cell.is_empty(), MISSING_KEY, key)
    }

    /// A missing cell and a short whole number take the same path, for the same reason.
    #[inline(always)]
    fn number(&mut self, column: usize, decimal: Decimal) -> Result<f32, Fault> {
        let (start, end) = self.spans[column];
        let bytes = word(self.text, start as usize);
        let is_negative = (bytes as u8 == b'-') & (end - start > 1);
        let (value, digits) = leading_digits(bytes >> (8 * u32::from(is_negative)));
        if digits + usize::from(is_negative) == (end - start) as usize {
            let value = select_unpredictable(is_negative, -(value as i32), value as i32) as f32;
            return Ok(f32::from_bits(select_unpredictable(start == end, f32::NAN.to_bits(), value.to_bits())));
        }
        cell_number(self.cell(column), decimal).map(|value| value.map_or(f32::NAN, |value| value as f32))
    }
}

#[inline(always)]
pub(crate) fn category_key(cell: &[u8], decimal: Decimal) -> u64 {
    // The two tables share a bit for each ending that `canonical` might change: `.0`, `00`, `ue`, `se` and the like.
    const fn endings(zero: &[u8], truth: &[u8]) -> [u8; 256] {
        let (mut table, mut at) = ([0; 256], 0);
        while at < zero.len() + truth.len() {
            if at < zero.len() {
                table[zero[at] as usize] = 1
            } else {
                table[truth[at - zero.len()] as usize] = 2
            }
            at += 1;
        }
        table
    }
    const LAST_BUT_ONE: [u8; 256] = endings(b".,0", b"uUsS");
    const LAST: [u8; 256] = endings(b"0", b"eE");
    #[inline(never)]
    fn of_any_length(text: &[u8]) -> u64 {
        text_key(text)
    }
    // Of the hash's many paths, only those of short text are worth the registers of the caller's loop.
    match *cell {
        [.., a, b] if LAST_BUT_ONE[a as usize] & LAST[b as usize] != 0 => of_any_length(canonical(cell, decimal)),
        _ if cell.len() <= 8 => text_key(cell),
        _ => of_any_length(cell),
    }
}

/// One spelling for values that programs write in several: `3.0` is `3`, and `True` is `true`.
#[inline(never)]
pub(super) fn canonical(cell: &[u8], decimal: Decimal) -> &[u8] {
    let zeros = cell.iter().rev().take_while(|&&byte| byte == b'0').count();
    let is_whole = |text: &[u8]| {
        let digits = text.strip_prefix(b"-").unwrap_or(text);
        !digits.is_empty() && digits.iter().all(u8::is_ascii_digit)
    };
    // Before three zeros, the mark that is not the decimal one groups thousands.
    let grouping = if decimal == Decimal::Comma { b'.' } else { b',' };
    match &cell[..cell.len() - zeros] {
        [whole @ .., mark @ (b'.' | b',')] if zeros > 0 && (zeros, *mark) != (3, grouping) && is_whole(whole) => whole,
        _ if cell.eq_ignore_ascii_case(b"true") => b"true",
        _ if cell.eq_ignore_ascii_case(b"false") => b"false",
        _ => cell,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_value_share_a_key() {
        let key = |text: &str| category_key(text.as_bytes(), Decimal::Point);
        assert_eq!(key(""), MISSING_KEY);
        for (spelling, plain) in [("3.0", "3"), ("-30.00", "-30"), ("TRUE", "true"), ("False", "false")] {
            assert_eq!(key(spelling), text_key(plain.as_bytes()));
        }
        for text in ["300", "007", "1.10", "v1.0", "1,000", ".0", "Blue"] {
            assert_eq!(key(text), text_key(text.as_bytes()));
        }
    }
}
