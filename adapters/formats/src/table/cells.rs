//! The cells of one row, and the keys of their text.

use oarlock_core::hash::{short_text_key, text_key};

use crate::cause::Cause;
use crate::number::{Decimal, EACH_BYTE, Fault, cell_number, digits_value, non_digits};

/// The key of a missing cell, which is that of empty text.
pub(super) const MISSING_KEY: u64 = short_text_key(u64::MAX);

/// By the length of a cell, the bits that it leaves free in a big-endian word that ends with it.
const PADDING: [u64; 9] = {
    let (mut padding, mut len) = ([0; 9], 0);
    while len < 8 {
        padding[len] = u64::MAX << (8 * len);
        len += 1;
    }
    padding
};

/// A row of a table. A typed row shows its values as the text that its CSV would hold, so both give the same keys.
pub(crate) trait Cells {
    /// Calls `visit` with each value of a cell. Only a typed list has other than one.
    fn each(&mut self, column: usize, visit: impl FnMut(&[u8]) -> Result<(), Cause>) -> Result<(), Cause>;

    /// The trimmed text of a cell that is no list.
    fn text(&mut self, column: usize) -> &[u8];

    /// The keys of the columns from `first` on.
    #[inline]
    fn keys(&mut self, first: usize, decimal: Decimal, keys: &mut [u64]) {
        (first..).zip(keys).for_each(|(column, key)| *key = category_key(self.text(column), decimal));
    }

    /// The number in a cell, or NaN if it is missing.
    fn number(&mut self, column: usize, decimal: Decimal) -> Result<f32, Fault>;
}

pub(crate) struct TextCells<'a> {
    text: &'a [u8],
    spans: &'a [[u32; 2]],
}

impl<'a> TextCells<'a> {
    pub(crate) fn new(text: &'a [u8], spans: &'a [[u32; 2]]) -> Self {
        Self { text, spans }
    }

    pub(crate) fn len(&self) -> usize {
        self.spans.len()
    }

    #[inline(always)]
    pub(crate) fn cell(&self, column: usize) -> &'a [u8] {
        let [start, end] = self.spans[column];
        &self.text[start as usize..end as usize]
    }

    /// The eight bytes that end with a cell, and the cell's [`PADDING`], if it is no longer than that.
    #[inline(always)]
    fn word(&self, [start, end]: [u32; 2]) -> Option<([u8; 8], u64)> {
        let padding = PADDING.get(end.wrapping_sub(start) as usize)?;
        let (at, last) = ((end as usize).wrapping_sub(8), self.text.len().checked_sub(8)?);
        (at <= last).then(|| (*self.text[at..].first_chunk().unwrap_or(&[0; 8]), *padding))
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

    /// No branch depends on the length of a short cell. Missing cells come at random, and so do lengths.
    #[inline(always)]
    fn keys(&mut self, first: usize, decimal: Decimal, keys: &mut [u64]) {
        #[cold]
        #[inline(never)]
        fn of_any_cell(cell: &[u8], decimal: Decimal) -> u64 {
            category_key(cell, decimal)
        }
        for (&span, key) in self.spans[first..][..keys.len()].iter().zip(keys) {
            *key = match self.word(span).map(|(bytes, padding)| u64::from_be_bytes(bytes) | padding) {
                Some(padded) if !may_be_respelled((padded >> 8) as u8, padded as u8) => short_text_key(padded),
                _ => of_any_cell(&self.text[span[0] as usize..span[1] as usize], decimal),
            };
        }
    }

    /// A missing cell and a short whole number take the same path, for the same reason.
    #[inline(always)]
    fn number(&mut self, column: usize, decimal: Decimal) -> Result<f32, Fault> {
        #[cold]
        #[inline(never)]
        fn of_any_cell(cell: &[u8], decimal: Decimal) -> Result<f32, Fault> {
            cell_number(cell, decimal).map(|value| value.map_or(f32::NAN, |value| value as f32))
        }
        if let Some((bytes, padding)) = self.word(self.spans[column]) {
            let digits = (u64::from_le_bytes(bytes) ^ (EACH_BYTE * u64::from(b'0'))) & !padding.swap_bytes();
            if non_digits(digits) == 0 {
                // Only an empty cell's padding reaches the lowest byte, and a float of all ones is NaN.
                return Ok(f32::from_bits((digits_value(digits) as i32 as f32).to_bits() | padding as i8 as u32));
            }
        }
        of_any_cell(self.cell(column), decimal)
    }
}

#[inline(always)]
pub(crate) fn category_key(cell: &[u8], decimal: Decimal) -> u64 {
    match *cell {
        [.., last_but_one, last] if may_be_respelled(last_but_one, last) => text_key(canonical(cell, decimal)),
        _ => text_key(cell),
    }
}

/// Whether `canonical` might change a cell that ends so: in `.0`, `00`, `ue`, `se` and the like.
#[inline(always)]
fn may_be_respelled(last_but_one: u8, last: u8) -> bool {
    // The two tables share a bit for each such ending.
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
    LAST_BUT_ONE[usize::from(last_but_one)] & LAST[usize::from(last)] != 0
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
    fn a_cell_reads_the_same_whatever_stands_before_it() {
        let cells =
            ["", "0", "7", "007", "-3", "-", "12345678", "99999999", "123456789", "3.0", "1e3", "TRUE", "é", ":"];
        for (cell, before) in cells.into_iter().flat_map(|cell| ["", "1,", "123456.0,"].map(|before| (cell, before))) {
            let (text, mut key) = (format!("{before}{cell}"), [0]);
            let spans = [[before.len() as u32, text.len() as u32]];
            let mut row = TextCells::new(text.as_bytes(), &spans);
            row.keys(0, Decimal::Point, &mut key);
            assert_eq!(key[0], category_key(cell.as_bytes(), Decimal::Point), "{text}");
            let number = row.number(0, Decimal::Point).map(|number| Some(number).filter(|number| !number.is_nan()));
            let is_missing = matches!(cell, "" | "-");
            assert_eq!(
                number,
                if is_missing { Ok(None) } else { cell.parse().map(Some).or(Err(Fault::Text)) },
                "{text}"
            );
        }
    }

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
