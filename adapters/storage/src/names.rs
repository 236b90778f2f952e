//! What all stores share: which names they take, and how they word a failure.

use std::fmt::Display;
use std::hash::{BuildHasher, RandomState};

use oarlock_core::{Error, Result, error};

/// Starts the name of a file that is not yet committed. Listings leave such files out.
pub(crate) const UNCOMMITTED: &str = ".uncommitted-";

/// Refuses a name that could lead out of the directory at `location`.
pub(crate) fn check(location: &str, name: &str) -> Result<()> {
    if name.split('/').any(|part| matches!(part, "" | "." | "..") || part.contains(['\\', '\0'])) {
        return Err(error!(Storage, "{name:?} is not the name of a file inside {location}"));
    }
    Ok(())
}

/// As [`check`], but the directory itself is allowed.
pub(crate) fn check_folder(location: &str, folder: &str) -> Result<()> {
    if folder.is_empty() { Ok(()) } else { check(location, folder) }
}

pub(crate) fn join(folder: &str, name: &str) -> String {
    let separator = if folder.is_empty() || folder.ends_with('/') || name.is_empty() { "" } else { "/" };
    format!("{folder}{separator}{name}")
}

/// Refuses a read of `length` bytes at `offset` that a file of `size` bytes does not hold.
pub(crate) fn check_range(file: impl Display, size: u64, offset: u64, length: usize) -> Result<()> {
    match offset.checked_add(length as u64) {
        Some(end) if end <= size => Ok(()),
        _ => Err(error!(Storage, "{file} is cut off: it has {size} bytes, and {length} are needed at {offset}")),
    }
}

pub(crate) fn failed(action: &str, file: impl Display, cause: impl Display) -> Error {
    error!(Storage, "cannot {action} {file}: {cause}")
}

/// Text that no other call gives, on any machine.
pub(crate) fn unique() -> String {
    let random = RandomState::new();
    format!("{:016x}{:016x}", random.hash_one(0), random.hash_one(1))
}
