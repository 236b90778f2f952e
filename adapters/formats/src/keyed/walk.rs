//! A row as pairs of a slot's name and a value's text. Learning and kept cells need no more, and need no speed.

use super::cursor::tokens;
use super::{DEFAULT_NAMESPACE, LIBSVM_SLOT};
use crate::Format;
use crate::feed::FeedSlot;

/// Calls `visit` with each pair. What the grammar does not allow is passed over; parsing reports it.
///
/// The flag tells the values of slots from a row's `label`, `qid` and `tag`, which belong to none.
pub(super) fn walk(format: Format, feed: &[FeedSlot], row: &[u8], mut visit: impl FnMut(&[u8], &[u8], bool)) {
    match format {
        Format::Libsvm | Format::Libffm => {
            for (index, token) in tokens(row).take_while(|token| token[0] != b'#').enumerate() {
                match split_first(token) {
                    None if index == 0 => visit(b"label", token, false),
                    Some((name @ b"qid", value)) => visit(name, value, false),
                    Some(_) if format == Format::Libsvm => visit(LIBSVM_SLOT.as_bytes(), token, true),
                    Some((field, rest)) if rest.contains(&b':') && field.iter().all(u8::is_ascii_digit) => {
                        visit(field, rest, true)
                    }
                    _ => {}
                }
            }
        }
        Format::Vw => {
            let mut parts = row.split(|&byte| byte == b'|');
            let (numbers, tag) = vw_head(parts.next().unwrap_or_default());
            tokens(numbers).take(1).for_each(|label| visit(b"label", label, false));
            tag.into_iter().for_each(|tag| visit(b"tag", tag, false));
            for part in parts {
                let (head, features) = part.split_at(part.iter().position(|&byte| byte <= b' ').unwrap_or(part.len()));
                let name = namespace(split_first(head).map_or(head, |(name, _)| name));
                tokens(features).for_each(|feature| visit(name, feature, true));
            }
        }
        Format::Multislot => {
            let mut tokens = tokens(row);
            for slot in feed {
                let count = tokens.next().and_then(|count| str::from_utf8(count).ok()?.parse().ok());
                let Some(count) = count else { return };
                tokens.by_ref().take(count).for_each(|value| visit(slot.name.as_bytes(), value, true));
            }
        }
        _ => tokens(row)
            .filter_map(|token| slot_and_value(token, format))
            .for_each(|(slot, value)| visit(slot, value, true)),
    }
}

/// The two halves of a token of `slots` or `slots-reversed`.
pub(super) fn slot_and_value(token: &[u8], format: Format) -> Option<(&[u8], &[u8])> {
    let halves = match format {
        Format::SlotsReversed => {
            token.iter().rposition(|&byte| byte == b':').map(|at| (&token[at + 1..], &token[..at]))
        }
        _ => split_first(token),
    };
    halves.filter(|(slot, _)| !slot.is_empty())
}

/// The numbers before a row's first bar, and the tag: a last token that starts with `'` or touches the bar.
pub(super) fn vw_head(head: &[u8]) -> (&[u8], Option<&[u8]>) {
    let trimmed = head.trim_ascii_end();
    let (before, last) = trimmed.split_at(trimmed.iter().rposition(|&byte| byte <= b' ').map_or(0, |space| space + 1));
    match last {
        [b'\'', tag @ ..] => (before, Some(tag)),
        [_, ..] if trimmed.len() == head.len() => (before, Some(last)),
        _ => (head, None),
    }
}

pub(super) fn namespace(name: &[u8]) -> &[u8] {
    if name.is_empty() { DEFAULT_NAMESPACE.as_bytes() } else { name }
}

/// `7` and `007` are one slot.
pub(super) fn plain_name(name: &[u8]) -> &[u8] {
    if name.first() != Some(&b'0') || !name.iter().all(u8::is_ascii_digit) {
        return name;
    }
    &name[name.iter().position(|&digit| digit != b'0').unwrap_or(name.len() - 1)..]
}

fn split_first(token: &[u8]) -> Option<(&[u8], &[u8])> {
    token.iter().position(|&byte| byte == b':').map(|at| (&token[..at], &token[at + 1..]))
}
