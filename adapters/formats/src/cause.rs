//! Words for what is wrong with a row.

use std::fmt;

/// Why a row is bad. Its file and line are added by whoever knows them.
pub(crate) type Cause = String;

/// A piece of input, shortened and with control characters spelled out, so that it is safe in a message.
pub(crate) struct Shown<'a>(pub(crate) &'a [u8]);

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const BYTES_MAX: usize = 60;
        f.write_str("`")?;
        for letter in String::from_utf8_lossy(&self.0[..self.0.len().min(BYTES_MAX)]).chars() {
            match letter {
                '"' | '\'' | '\\' => write!(f, "{letter}")?,
                _ => write!(f, "{}", letter.escape_debug())?,
            }
        }
        f.write_str(if self.0.len() > BYTES_MAX { "...`" } else { "`" })
    }
}

/// The first few of `names`, for a message.
pub(crate) fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    const NAMES_MAX: usize = 20;
    let mut names = names.into_iter();
    let first: Vec<_> =
        names.by_ref().take(NAMES_MAX).map(|name| Shown(name.as_ref().as_bytes()).to_string()).collect();
    match names.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

pub(crate) fn utf8(row: &[u8]) -> Result<&str, Cause> {
    str::from_utf8(row).map_err(|_| "the text is in an encoding other than UTF-8; save the file as UTF-8".into())
}
