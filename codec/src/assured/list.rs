//! The ranges of an ack and the flows of a transaction.

use core::{fmt, iter};

use super::body::Parameters;
use super::field::{Field, Received};
use crate::wire::Sink;
use crate::{DecodeError, parameter};

/// What a [`List`] holds. It is public only as a bound, and cannot be named outside the crate.
pub trait Entry: Copy {
    /// The type of the parameters that hold these.
    const ID: u8;
    /// The size of an entry, not counting anything optional.
    const LEN: usize;

    /// Splits one entry off the front of a parameter's value.
    fn take(rest: &mut &[u8]) -> Result<Self, DecodeError>;
    /// Writes one entry, without a parameter's header.
    fn put(self, out: &mut impl Sink);
}

/// Entries that are either the sender's own slice or still in the received frame. Parsing has
/// checked the latter, so iterating cannot fail.
#[derive(Clone, Copy)]
pub struct List<'a, T> {
    own: &'a [T],
    received: Parameters<'a>,
}

impl<'a, T: Entry> List<'a, T> {
    /// The entries in `received`, which the caller has checked.
    #[inline]
    pub(super) fn checked(received: Parameters<'a>) -> Self {
        Self { own: &[], received }
    }

    /// The entries, in order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = T> + use<'a, T> {
        let (mut parameters, mut value) = (self.received, &[][..]);
        let received = iter::from_fn(move || {
            while value.is_empty() {
                value = parameters.next_of(T::ID).ok()??;
            }
            T::take(&mut value).ok()
        });
        self.own.iter().copied().chain(received)
    }

    /// Whether there are no entries.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }
}

/// All entries share one parameter, which is left out if there are none.
impl<'a, T: Entry> Field<'a> for List<'a, T> {
    fn read(from: Received<'a>, _: u8, name: &'static str) -> Result<Self, DecodeError> {
        let mut parameters = from.parameters;
        while let Some(value) = parameters.next_of(T::ID)? {
            if value.len() % T::LEN != 0 {
                return Err(DecodeError::Malformed(name));
            }
        }
        Ok(Self::checked(from.parameters))
    }

    fn write(&self, out: &mut impl Sink, first_byte: u8) {
        if !self.is_empty() {
            parameter::begin(out, first_byte, self.iter().count() * T::LEN);
            self.iter().for_each(|entry| entry.put(out));
        }
    }
}

impl<'a, T> From<&'a [T]> for List<'a, T> {
    #[inline]
    fn from(own: &'a [T]) -> Self {
        let received = Parameters::default();
        Self { own, received }
    }
}

impl<T> Default for List<'_, T> {
    #[inline]
    fn default() -> Self {
        Self::from(&[][..])
    }
}

impl<T: Entry + PartialEq> PartialEq for List<'_, T> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<T: Entry + Eq> Eq for List<'_, T> {}

impl<T: Entry + fmt::Debug> fmt::Debug for List<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
