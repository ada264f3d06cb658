//! Maps and streams. One type serves both directions, so a received container can be sent on as it
//! is.

use core::fmt;

use super::Value;
use super::read::Field;
use crate::{DecodeError, Text};

#[derive(Clone, Copy)]
pub(super) enum Contents<'a, T> {
    /// Fields as on the wire, which lie inside `depth` containers.
    Encoded { bytes: &'a [u8], depth: u8 },
    /// The sender's own items.
    Items(&'a [T]),
}

impl<'a, T: Copy> Contents<'a, T> {
    #[inline(always)]
    fn next<U>(
        &mut self,
        convert: impl FnOnce(T) -> U,
        decode: impl FnOnce(&mut &'a [u8], u8) -> Result<U, DecodeError>,
    ) -> Option<Result<U, DecodeError>> {
        match self {
            Self::Items(items) => items.split_off_first().map(|item| Ok(convert(*item))),
            Self::Encoded { bytes: [], .. } => None,
            // After an error there is no telling where the next field starts.
            Self::Encoded { bytes, depth } => {
                Some(decode(bytes, *depth).inspect_err(|_| *bytes = &[]))
            }
        }
    }
}

/// Values by name, in order. A key may repeat.
///
/// ```
/// # use spinwire_codec::{Map, Value};
/// let entries = [("venue", Value::from("XLON")), ("quantity", Value::from(500_i64))];
/// let map = Map::new(&entries);
/// assert_eq!(map.get("quantity")?, Some(Value::I64(500)));
/// # Ok::<(), spinwire_codec::DecodeError>(())
/// ```
#[derive(Clone, Copy)]
pub struct Map<'a>(pub(super) Contents<'a, (&'a str, Value<'a>)>);

impl<'a> Map<'a> {
    /// A map of borrowed entries. [`MapWriter`](crate::MapWriter) builds one entry by entry.
    #[inline]
    pub const fn new(entries: &'a [(&'a str, Value<'a>)]) -> Self {
        Self(Contents::Items(entries))
    }

    #[inline]
    pub(crate) const fn encoded(bytes: &'a [u8], depth: u8) -> Self {
        Self(Contents::Encoded { bytes, depth })
    }

    /// The first value under `key`. The entries before it are skipped, not decoded.
    #[inline]
    pub fn get(&self, key: &str) -> Result<Option<Value<'a>>, DecodeError> {
        match self.0 {
            Contents::Items(entries) => {
                let found = entries.iter().find(|(name, _)| *name == key);
                Ok(found.map(|(_, value)| *value))
            }
            Contents::Encoded { mut bytes, depth } => {
                while !bytes.is_empty() {
                    let (name, field) = Field::take_entry(&mut bytes)?;
                    if name == key {
                        return field.value(depth).map(Some);
                    }
                }
                Ok(None)
            }
        }
    }

    /// The entries in order. An error is the last item.
    #[inline]
    pub fn iter(&self) -> MapIter<'a> {
        MapIter(*self)
    }
}

/// Values in order.
#[derive(Clone, Copy)]
pub struct Stream<'a>(pub(super) Contents<'a, Value<'a>>);

impl<'a> Stream<'a> {
    /// A stream of borrowed values. [`StreamWriter`](crate::StreamWriter) builds one value by value.
    #[inline]
    pub const fn new(values: &'a [Value<'a>]) -> Self {
        Self(Contents::Items(values))
    }

    #[inline]
    pub(crate) const fn encoded(bytes: &'a [u8], depth: u8) -> Self {
        Self(Contents::Encoded { bytes, depth })
    }

    /// The values in order. An error is the last item.
    #[inline]
    pub fn iter(&self) -> StreamIter<'a> {
        StreamIter(*self)
    }
}

/// The entries of a [`Map`].
#[derive(Clone, Debug)]
pub struct MapIter<'a>(Map<'a>);

impl<'a> Iterator for MapIter<'a> {
    type Item = Result<(Text<'a>, Value<'a>), DecodeError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.0.next(
            |(key, value)| (key.into(), value),
            |bytes, depth| {
                let (key, field) = Field::take_entry(bytes)?;
                Ok((key, field.value(depth)?))
            },
        )
    }
}

/// The values of a [`Stream`].
#[derive(Clone, Debug)]
pub struct StreamIter<'a>(Stream<'a>);

impl<'a> Iterator for StreamIter<'a> {
    type Item = Result<Value<'a>, DecodeError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let decode = |bytes: &mut _, depth| Field::take(bytes)?.value(depth);
        self.0.0.next(|value| value, decode)
    }
}

macro_rules! container {
    ($container:ident of $item:ty, $iterator:ident) => {
        impl Default for $container<'_> {
            fn default() -> Self {
                Self::new(&[])
            }
        }

        impl<'a> From<&'a [$item]> for $container<'a> {
            #[inline]
            fn from(items: &'a [$item]) -> Self {
                Self::new(items)
            }
        }

        impl<'a, const N: usize> From<&'a [$item; N]> for $container<'a> {
            #[inline]
            fn from(items: &'a [$item; N]) -> Self {
                Self::new(items)
            }
        }

        impl<'a> IntoIterator for $container<'a> {
            type Item = <$iterator<'a> as Iterator>::Item;
            type IntoIter = $iterator<'a>;

            fn into_iter(self) -> Self::IntoIter {
                self.iter()
            }
        }

        /// Compares contents, whether borrowed or encoded.
        impl PartialEq for $container<'_> {
            fn eq(&self, other: &Self) -> bool {
                self.iter().eq(other.iter())
            }
        }

        impl fmt::Debug for $container<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let mut list = f.debug_list();
                for item in self.iter() {
                    match item {
                        Ok(item) => list.entry(&item),
                        Err(error) => list.entry(&error),
                    };
                }
                list.finish()
            }
        }
    };
}

container!(Map of (&'a str, Value<'a>), MapIter);
container!(Stream of Value<'a>, StreamIter);
