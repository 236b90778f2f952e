//! Reads what `hadoop fs -ls` prints.

use std::io::{self, BufRead, ErrorKind};

use crate::location;
use crate::remote::{Entry, File};

/// The entries of all the paths that exist.
pub(super) fn read(output: impl BufRead) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for line in output.lines() {
        match line {
            Ok(line) if is_entry(&line) => {
                entries
                    .push(parse(&line).ok_or_else(|| io::Error::other(format!("cannot read the listing {line:?}")))?);
            }
            Err(cause) if cause.kind() == ErrorKind::NotFound => break,
            other => drop(other?),
        }
    }
    Ok(entries)
}

/// Other lines are counts, or logs.
fn is_entry(line: &str) -> bool {
    let mode = line.split_once([' ', '+']).map_or("", |(mode, _)| mode);
    mode.len() == 10 && mode.chars().all(|flag| "-dlrwxtTsS".contains(flag))
}

/// Mode, copies, owner, group, size, date, time and path. Owner, group and path can hold spaces, so it goes by the date.
fn parse(line: &str) -> Option<Entry> {
    const TIME: &[u8] = b" 0000-00-00 00:00 ";
    let fits = |(&byte, &shape): (&u8, &u8)| if shape == b'0' { byte.is_ascii_digit() } else { byte == shape };
    let start = line.as_bytes().windows(TIME.len()).position(|window| window.iter().zip(TIME).all(fits))?;
    let (time, url) = line[start..].split_at(TIME.len());
    let path = location::split(url).map_or(url, |(_, _, path)| path).strip_prefix('/')?.to_owned();
    if line.starts_with('d') {
        return Some(Entry::Folder(path));
    }
    let size = line[..start].rsplit(' ').next()?.parse().ok()?;
    Some(Entry::File(File { path, size, version: Some(time.trim().to_owned()) }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spaces_and_logs_do_not_mislead() {
        let output = "Found 2 items\n\
            2025-01-02 03:04 WARN something\n\
            drwxrwxrwt+  - a domain users   0 2025-01-02 03:04 hdfs://h:1/d/e\n\
            -rw-r--r--   3 a b       12345678 2025-01-02 03:04 /d/ 7 2020-01-01 00:00 x\n";
        let version = Some("2025-01-02 03:04".into());
        let file = File { path: "d/ 7 2020-01-01 00:00 x".into(), size: 12_345_678, version };
        assert_eq!(read(output.as_bytes()).unwrap(), [Entry::Folder("d/e".into()), Entry::File(file)]);
        assert!(read("-rw-r--r-- 3 a b 1 Jan 2 /d/x".as_bytes()).is_err());
    }
}
