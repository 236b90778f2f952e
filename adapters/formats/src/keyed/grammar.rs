//! The grammar of each key format. Each tries the commonest token first, and builds a message only when a row is bad.

use memchr::memchr;
use oarlock_core::hash::text_key;

use super::cursor::{Cursor, tokens};
use super::parser::{KeyedParser, OpenRow, Role};
use super::walk::{namespace, slot_and_value, vw_head};
use crate::Format;
use crate::cause::{Cause, Shown};
use crate::number::finite;

impl KeyedParser {
    /// `label [qid:N] key:value ... [# comment]`
    pub(super) fn libsvm(&self, text: &[u8], row: &mut OpenRow) -> Result<(), Cause> {
        self.labelled_tokens(text, row, "key:value", |cursor, row| {
            let (key, value) = (cursor.unsigned_and_colon()?, cursor.last_float()?);
            self.push(Role::Keys(0), key, value, row.batch);
            Some(())
        })
    }

    /// `label field:key:value ...`
    pub(super) fn libffm(&self, text: &[u8], row: &mut OpenRow) -> Result<(), Cause> {
        self.labelled_tokens(text, row, "field:key:value", |cursor, row| {
            let (field, key, value) =
                (cursor.unsigned_and_colon()?, cursor.unsigned_and_colon()?, cursor.last_float()?);
            let role =
                self.numbered_role(field).unwrap_or_else(|| self.role(itoa::Buffer::new().format(field).as_bytes()));
            self.push(role, key, value, row.batch);
            Some(())
        })
    }

    #[inline(always)]
    fn labelled_tokens(
        &self,
        text: &[u8],
        row: &mut OpenRow,
        form: &str,
        write: impl Fn(&mut Cursor, &mut OpenRow) -> Option<()>,
    ) -> Result<(), Cause> {
        let mut cursor = Cursor::new(text);
        cursor.next_token();
        let mut after_label = cursor;
        let label = Some(after_label.until(b':')).filter(|_| !after_label.eat(b':'));
        self.leading_label(label.filter(|label| !label.is_empty()), row)?;
        if label.is_some() {
            cursor = after_label;
        }
        while cursor.next_token().is_some() {
            let start = cursor;
            if write(&mut cursor, row).is_none() {
                cursor = start;
                match cursor.token() {
                    [b'#', ..] => break,
                    token if token.starts_with(b"qid:") => {}
                    token => {
                        return Err(format!("{} is not {form}, with a 64-bit key and a finite value", Shown(token)));
                    }
                }
            }
        }
        Ok(())
    }

    /// Scoring does not read the label, but text in its place means that the file has another format.
    #[inline]
    fn leading_label(&self, label: Option<&[u8]>, row: &mut OpenRow) -> Result<(), Cause> {
        match label {
            Some(label) if self.is_labelled => row.batch.labels_mut()[0] = self.rule.label(label, self.label_kind)?,
            None if self.is_labelled => return Err("the row does not start with a label".into()),
            Some(label) if !self.rule.is_plausible(label) => return Err(format!("{} is not a label", Shown(label))),
            _ => {}
        }
        Ok(())
    }

    /// `[label [importance]] [tag]|namespace[:scale] feature[:value] ... |...`
    pub(super) fn vw(&self, text: &[u8], row: &mut OpenRow) -> Result<(), Cause> {
        let mut bar = memchr(b'|', text).ok_or("the row has no `|` before its features")?;
        let mut numbers = match vw_head(&text[..bar]) {
            // `1|a b`: a row that needs a label has no use for a lone tag.
            ([], Some(label)) if self.is_labelled && text[0] != b'\'' => tokens(label),
            (numbers, _) => tokens(numbers),
        };
        self.leading_label(numbers.next(), row)?;
        if let Some(importance) = numbers.next().filter(|_| self.is_labelled) {
            row.weight = self.rule.weight(importance)?;
        }
        if let Some(base) = numbers.find(|base| finite(base) != Some(0.0)) {
            return Err(format!("{} follows the importance, and a base prediction is not supported", Shown(base)));
        }
        while bar < text.len() {
            let start = bar + 1;
            bar = memchr(b'|', &text[start..]).map_or(text.len(), |next| start + next);
            let mut cursor = Cursor::new(&text[start..bar]);
            let (name, scale) = named_value(&mut cursor)?;
            let role = self.role(namespace(name));
            while cursor.next_token().is_some() {
                let (feature, value) = named_value(&mut cursor)?;
                if feature.is_empty() || !(scale * value).is_finite() {
                    return Err("a feature has no name, or its value times its namespace's is not finite".into());
                }
                self.push(role, text_key(feature), scale * value, row.batch);
            }
        }
        Ok(())
    }

    /// `slot:key ...` or `key:slot ...`
    pub(super) fn slots(&self, text: &[u8], row: &mut OpenRow) -> Result<(), Cause> {
        let (mut cursor, is_reversed) = (Cursor::new(text), self.format == Format::SlotsReversed);
        let mut last = (&[][..], Role::Unread);
        while cursor.next_token().is_some() {
            let start = cursor;
            if let Some(first) = cursor.unsigned_and_colon()
                && let Some(second) = cursor.last_unsigned()
                && let (slot, key) = if is_reversed { (second, first) } else { (first, second) }
                && let Some(role @ Role::Keys(_)) = self.numbered_role(slot)
            {
                self.push(role, key, 1.0, row.batch);
                continue;
            }
            cursor = start;
            let token = cursor.token();
            let form = if is_reversed { "key:slot" } else { "slot:key" };
            let (name, value) =
                slot_and_value(token, self.format).ok_or_else(|| format!("{} is not {form}", Shown(token)))?;
            if name != last.0 {
                last = (name, self.role(name));
            }
            self.put(last.1, name, value, row)?;
        }
        Ok(())
    }

    /// `count value ...` for each slot of the feed description.
    pub(super) fn multislot(&self, text: &[u8], row: &mut OpenRow) -> Result<(), Cause> {
        let mut cursor = Cursor::new(text);
        for (slot, &role) in self.feed.iter().zip(&self.feed_roles) {
            let name = &slot.name;
            let ended = || format!("the row ends before the slot `{name}` is complete");
            cursor.next_token().ok_or_else(ended)?;
            let Some(count) = cursor.count() else {
                return Err(format!("{} is not the count of the slot `{name}`", Shown(cursor.token())));
            };
            for _ in 0..count {
                cursor.next_token().ok_or_else(ended)?;
                if let Role::Keys(_) = role
                    && let Some(key) = cursor.last_unsigned()
                {
                    self.push(role, key, 1.0, row.batch);
                } else {
                    self.put(role, name.as_bytes(), cursor.token(), row)?;
                }
            }
        }
        match cursor.next_token() {
            Some(_) => Err(format!(
                "{} follows the last slot of the feed description; --id-prefixes names ids before the first",
                Shown(cursor.token())
            )),
            None => Ok(()),
        }
    }
}

/// `name[:value]`
#[inline(always)]
fn named_value<'a>(cursor: &mut Cursor<'a>) -> Result<(&'a [u8], f32), Cause> {
    let mut start = *cursor;
    let name = cursor.until(b':');
    let value = if cursor.eat(b':') { cursor.last_float() } else { Some(1.0) };
    value
        .map(|value| (name, value))
        .ok_or_else(|| format!("the value of {} is not a finite number", Shown(start.token())))
}
