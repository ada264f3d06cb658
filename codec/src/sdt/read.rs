//! Reading fields.

use super::{Map, Stream, Value, tag};
use crate::wire::exact;
use crate::{DecodeError, Destination, MAX_NESTING, Text};

/// A field that has been cut out but not interpreted.
#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    /// The tag without its length bits.
    pub(crate) tag: u8,
    pub(crate) contents: &'a [u8],
    whole: &'a [u8],
}

impl<'a> Field<'a> {
    /// Splits a field with a length of any width off the front of `rest`.
    #[inline(always)]
    pub(crate) fn take(rest: &mut &'a [u8]) -> Result<Self, DecodeError> {
        const WHAT: &str = "structured field";
        let (tag, header_len, len) = match **rest {
            [tag, a, ..] if tag & 3 == 0 => (tag, 2, u32::from(a)),
            [tag, a, b, c, d, ..] if tag & 3 == 3 => (tag, 5, u32::from_be_bytes([a, b, c, d])),
            [tag, a, b, ..] if tag & 3 == 1 => (tag, 3, u32::from_be_bytes([0, 0, a, b])),
            [tag, a, b, c, ..] if tag & 3 == 2 => (tag, 4, u32::from_be_bytes([0, a, b, c])),
            _ => return Err(DecodeError::Truncated(WHAT)),
        };
        let whole = crate::wire::take(rest, len as usize, WHAT)?;
        let contents = whole
            .get(header_len..)
            .ok_or(DecodeError::Malformed(WHAT))?;
        Ok(Self {
            tag: tag & !tag::WIDE,
            contents,
            whole,
        })
    }

    /// Splits a map's key and value off the front of `rest`.
    #[inline(always)]
    pub(crate) fn take_entry(rest: &mut &'a [u8]) -> Result<(Text<'a>, Self), DecodeError> {
        let key = Self::take(rest)?;
        if key.tag != tag::STRING {
            return Err(DecodeError::Malformed("map key"));
        }
        Ok((key.text()?, Self::take(rest)?))
    }

    /// The contents as a string, which ends in a NUL unless it has no bytes at all.
    #[inline(always)]
    pub(crate) fn text(self) -> Result<Text<'a>, DecodeError> {
        match self.contents {
            [text @ .., 0] | text @ [] => Ok(Text::from_bytes(text)),
            _ => Err(DecodeError::Malformed("string: it has no final NUL")),
        }
    }

    pub(crate) fn destination(self) -> Result<Destination<'a>, DecodeError> {
        match self.contents {
            [0 | 2, name @ .., 0] => Ok(Destination::Topic(Text::from_bytes(name))),
            [1 | 3, name @ .., 0] => Ok(Destination::Queue(Text::from_bytes(name))),
            _ => Err(DecodeError::Malformed("destination field")),
        }
    }

    /// Interprets the field, which lies inside `depth` containers.
    #[inline(always)]
    pub(crate) fn value(self, depth: u8) -> Result<Value<'a>, DecodeError> {
        const NUMBER: &str = "number: its size is not that of a type";
        let bytes = self.contents;
        Ok(match (self.tag, bytes.len()) {
            (tag::NULL, _) => Value::Null,
            (tag::BOOL, _) => Value::Bool(exact(bytes, "boolean")? != [0]),
            (tag::SIGNED, 1) => Value::I8(i8::from_be_bytes(exact(bytes, NUMBER)?)),
            (tag::SIGNED, 2) => Value::I16(i16::from_be_bytes(exact(bytes, NUMBER)?)),
            (tag::SIGNED, 4) => Value::I32(i32::from_be_bytes(exact(bytes, NUMBER)?)),
            (tag::SIGNED, _) => Value::I64(i64::from_be_bytes(exact(bytes, NUMBER)?)),
            (tag::UNSIGNED, 1) => Value::U8(u8::from_be_bytes(exact(bytes, NUMBER)?)),
            (tag::UNSIGNED, 2) => Value::U16(u16::from_be_bytes(exact(bytes, NUMBER)?)),
            (tag::UNSIGNED, 4) => Value::U32(u32::from_be_bytes(exact(bytes, NUMBER)?)),
            (tag::UNSIGNED, _) => Value::U64(u64::from_be_bytes(exact(bytes, NUMBER)?)),
            (tag::FLOAT, 4) => Value::F32(f32::from_be_bytes(exact(bytes, NUMBER)?)),
            (tag::FLOAT, _) => Value::F64(f64::from_be_bytes(exact(bytes, NUMBER)?)),
            (tag::CHAR, _) => Value::Char(u16::from_be_bytes(exact(bytes, "character")?)),
            (tag::BYTES, _) => Value::Bytes(bytes),
            (tag::STRING, _) => Value::String(self.text()?),
            (tag::DESTINATION, _) => Value::Destination(self.destination()?),
            (tag::SMF, _) => Value::Smf(bytes),
            (tag::MAP | tag::STREAM, _) if depth >= MAX_NESTING => {
                return Err(DecodeError::TooDeep);
            }
            (tag::MAP, _) => Value::Map(Map::encoded(bytes, depth + 1)),
            (tag::STREAM, _) => Value::Stream(Stream::encoded(bytes, depth + 1)),
            _ => Value::Unknown(self.whole),
        })
    }
}
