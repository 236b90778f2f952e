//! The one error type that crosses ports and the wire.

use alloc::string::String;
use core::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The result of anything in Oarlock that can fail.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// The longest message that travels between members, in bytes. A longer one is cut.
const WIRE_MESSAGE_BYTES_MAX: usize = 1024;

/// A failure, with a message that is fit to show to the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// Who or what is at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The job or the call is wrong, whatever the data.
    Usage,
    /// The data is missing, cut off or malformed.
    Input,
    /// A file of the model could not be read or written.
    Storage,
    /// The model directory is damaged, or does not fit the job.
    Model,
    /// A link could not be opened, or broke.
    Network,
    /// A wait passed its deadline.
    Timeout,
    /// A loss or a weight is no longer finite.
    Diverged,
    /// The compute device is missing or failed.
    Backend,
    /// A peer sent what the protocol does not allow.
    Protocol,
    /// The job was asked to stop.
    Stopped,
}

impl Error {
    /// An error of `kind`. The message names what failed and, where there is one, the remedy.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// Who or what is at fault.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The text that `Display` shows.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The same error, with `subject: ` before its message.
    #[must_use]
    pub fn about(self, subject: impl fmt::Display) -> Self {
        Self::new(self.kind, alloc::format!("{subject}: {}", self.message))
    }
}

/// Builds an [`Error`] from an [`ErrorKind`]'s name and a format string: `error!(Input, "{name}: no rows")`.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($format:tt)*) => {
        $crate::Error::formatted($crate::ErrorKind::$kind, ::core::format_args!($($format)*))
    };
}

impl Error {
    #[doc(hidden)]
    #[cold]
    pub fn formatted(kind: ErrorKind, message: fmt::Arguments<'_>) -> Self {
        Self::new(kind, alloc::fmt::format(message))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl core::error::Error for Error {}

impl Serialize for Error {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let end = self.message.floor_char_boundary(WIRE_MESSAGE_BYTES_MAX);
        (self.kind, &self.message[..end]).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Error {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (kind, message) = <(ErrorKind, heapless::String<WIRE_MESSAGE_BYTES_MAX>)>::deserialize(deserializer)?;
        Ok(Self::new(kind, message.as_str()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let bytes = postcard::to_allocvec(&Error::new(ErrorKind::Input, "東".repeat(1000))).unwrap();
        let error: Error = postcard::from_bytes(&bytes).unwrap();
        assert_eq!(error, Error::new(ErrorKind::Input, "東".repeat(341)));
    }
}
