//! Where a row of text ends. This is the serial part of reading, so it looks at as few bytes singly as it can.

use memchr::{memchr, memchr2, memchr2_iter, memchr3, memrchr};

/// The end of the row with which a text starts.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum RowEnd {
    /// The row has `length` bytes on `lines` lines, and the next one starts at `next`.
    At { length: usize, next: usize, lines: u64 },
    /// More text is needed.
    Beyond,
    /// The text ends within a quoted cell.
    InQuotes,
}

/// Lines end with LF, CRLF or CR. In a table, which has a `separator`, a quoted cell may hold line ends.
#[inline]
pub(crate) fn row_end(text: &[u8], separator: Option<u8>, is_last: bool) -> RowEnd {
    let first = if separator.is_some() { memchr3(b'\n', b'\r', b'"', text) } else { memchr2(b'\n', b'\r', text) };
    let (length, lines) = match (first, separator) {
        (Some(quote), Some(separator)) if text[quote] == b'"' => match quoted_row(text, quote, separator) {
            Some(end) => end,
            None => return RowEnd::InQuotes,
        },
        _ => (first.unwrap_or(text.len()), 1),
    };
    let next = match text[length..] {
        [b'\r', b'\n', ..] => length + 2,
        [] | [b'\r'] if !is_last => return RowEnd::Beyond,
        [] => length,
        _ => length + 1,
    };
    RowEnd::At { length, next, lines }
}

/// The length and the lines of a row whose first quote is at `quote`.
fn quoted_row(text: &[u8], quote: usize, separator: u8) -> Option<(usize, u64)> {
    let line_end = memchr2(b'\n', b'\r', &text[quote..]).map_or(text.len(), |end| quote + end);
    if !may_end_in_quotes(&text[..line_end], separator) {
        return Some((line_end, 1));
    }
    let mut at = quote;
    while text.get(at) == Some(&b'"') {
        at = if opens_cell(&text[..at], separator) { after_quoted(text, at + 1)? } else { at + 1 };
        at = memchr3(b'\n', b'\r', b'"', &text[at..]).map_or(text.len(), |next| at + next);
    }
    let breaks = memchr2_iter(b'\n', b'\r', &text[..at]).filter(|&end| !text[end..].starts_with(b"\r\n"));
    Some((at, 1 + breaks.count() as u64))
}

/// Within an open cell quotes come in pairs, so the last odd run of quotes would be the one that opened it.
fn may_end_in_quotes(mut line: &[u8], separator: u8) -> bool {
    while let Some(last) = memrchr(b'"', line) {
        let run = line[..=last].iter().rev().take_while(|&&byte| byte == b'"').count();
        line = &line[..last + 1 - run];
        if run % 2 == 1 {
            return opens_cell(line, separator);
        }
    }
    false
}

/// A quote within a cell, as in `5" disk`, is ordinary text.
fn opens_cell(before: &[u8], separator: u8) -> bool {
    before.iter().rfind(|&&byte| byte == separator || byte != b' ').is_none_or(|&byte| byte == separator)
}

/// The place after the quote that closes the cell whose content starts at `at`.
fn after_quoted(text: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += memchr(b'"', &text[at..])? + 1;
        if text.get(at) != Some(&b'"') {
            return Some(at);
        }
        at += 1;
    }
}
