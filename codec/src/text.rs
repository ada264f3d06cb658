//! Text as it is on the wire.

use core::fmt::{self, Write};
use core::str::Utf8Error;

/// Borrowed text that should be UTF-8 but has not been checked.
///
/// Other clients send any bytes where the protocol says text, and most receivers only compare
/// topics and ids. So the check is left to [`to_str`](Self::to_str), and nothing is lost if it
/// fails. `Display` shows invalid bytes as U+FFFD; `Debug` escapes them, and control characters too.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Text<'a>(&'a [u8]);

impl<'a> Text<'a> {
    /// Wraps bytes without checking them.
    #[inline]
    pub const fn from_bytes(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// The bytes, without a final NUL.
    #[inline]
    pub const fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// The text, if it is valid UTF-8.
    #[inline]
    pub const fn to_str(self) -> Result<&'a str, Utf8Error> {
        core::str::from_utf8(self.0)
    }

    /// The length in bytes.
    #[inline]
    pub const fn len(self) -> usize {
        self.0.len()
    }

    /// Whether there are no bytes.
    #[inline]
    pub const fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// The text of a wire string whose final NUL is optional.
    #[inline]
    pub(crate) fn without_nul(bytes: &'a [u8]) -> Self {
        Self(bytes.strip_suffix(&[0]).unwrap_or(bytes))
    }
}

impl<'a, T: AsRef<str> + ?Sized> From<&'a T> for Text<'a> {
    #[inline]
    fn from(text: &'a T) -> Self {
        Self(text.as_ref().as_bytes())
    }
}

impl PartialEq<str> for Text<'_> {
    #[inline]
    fn eq(&self, other: &str) -> bool {
        self.0 == other.as_bytes()
    }
}

impl PartialEq<&str> for Text<'_> {
    #[inline]
    fn eq(&self, other: &&str) -> bool {
        self == *other
    }
}

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Ok(text) = self.to_str() {
            return f.pad(text);
        }
        for chunk in self.0.utf8_chunks() {
            f.write_str(chunk.valid())?;
            if !chunk.invalid().is_empty() {
                f.write_char(char::REPLACEMENT_CHARACTER)?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for chunk in self.0.utf8_chunks() {
            let (valid, invalid) = (chunk.valid(), chunk.invalid());
            write!(f, "{}{}", valid.escape_debug(), invalid.escape_ascii())?;
        }
        f.write_char('"')
    }
}
