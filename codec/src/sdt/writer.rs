//! Building a map or a stream piece by piece, in the caller's buffer.

use super::{Map, Stream, Value, write};
use crate::wire::{Cursor, Measure};
use crate::{EncodeError, Text};

/// The depth of the fields in an outermost container.
const DEPTH: u8 = 1;

#[derive(Debug)]
struct Fields<'a> {
    buffer: &'a mut [u8],
    len: usize,
}

impl<'a> Fields<'a> {
    fn reserve(&mut self, needed: usize) -> Result<Cursor<'_>, EncodeError> {
        let free = &mut self.buffer[self.len..];
        let room = free.len();
        if needed > room {
            return Err(EncodeError::BufferFull { needed, room });
        }
        self.len += needed;
        Ok(Cursor::new(free))
    }

    fn finish(self) -> &'a [u8] {
        &self.buffer[..self.len]
    }
}

/// Builds a [`Map`] whose entries are not known in advance. A refused entry changes nothing.
///
/// ```
/// # use spinwire_codec::{MapWriter, Value};
/// let mut buffer = [0; 256];
/// let mut writer = MapWriter::new(&mut buffer);
/// for (key, price) in [("bid", 1.0841), ("ask", 1.0843)] {
///     writer.insert(key, price)?;
/// }
/// assert_eq!(writer.finish().get("ask"), Ok(Some(Value::F64(1.0843))));
/// # Ok::<(), spinwire_codec::EncodeError>(())
/// ```
#[derive(Debug)]
pub struct MapWriter<'a>(Fields<'a>);

impl<'a> MapWriter<'a> {
    /// Starts an empty map in `buffer`.
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self(Fields { buffer, len: 0 })
    }

    /// Appends an entry.
    pub fn insert<'v>(
        &mut self,
        key: impl Into<Text<'v>>,
        value: impl Into<Value<'v>>,
    ) -> Result<(), EncodeError> {
        let (key, value) = (key.into(), value.into());
        let needed = Measure::of(|out| write::entry(out, key, &value, DEPTH))?;
        write::entry(&mut self.0.reserve(needed)?, key, &value, DEPTH);
        Ok(())
    }

    /// The map, which borrows the buffer.
    pub fn finish(self) -> Map<'a> {
        Map::encoded(self.0.finish(), DEPTH)
    }
}

/// Builds a [`Stream`] whose values are not known in advance. A refused value changes nothing.
#[derive(Debug)]
pub struct StreamWriter<'a>(Fields<'a>);

impl<'a> StreamWriter<'a> {
    /// Starts an empty stream in `buffer`.
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self(Fields { buffer, len: 0 })
    }

    /// Appends a value.
    pub fn push<'v>(&mut self, value: impl Into<Value<'v>>) -> Result<(), EncodeError> {
        let value = value.into();
        let needed = Measure::of(|out| write::value(out, &value, DEPTH))?;
        write::value(&mut self.0.reserve(needed)?, &value, DEPTH);
        Ok(())
    }

    /// The stream, which borrows the buffer.
    pub fn finish(self) -> Stream<'a> {
        Stream::encoded(self.0.finish(), DEPTH)
    }
}
