//! Reading fields.

use super::{Map, Stream, Value, tag};
use crate::wire::{exact, short_uint};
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
    /// Splits a field off the front of `rest`.
    #[inline(always)]
    pub(crate) fn take(rest: &mut &'a [u8]) -> Result<Self, DecodeError> {
        let field;
        (field, *rest) = match Self::split::<1>(rest) {
            Some(split) => split,
            None => match Self::split::<4>(rest) {
                Some(split) => split,
                None => Self::split_unusual(rest)?,
            },
        };
        Ok(field)
    }

    /// The first field and what follows it, if it is whole and has `WIDTH` length bytes.
    #[inline(always)]
    fn split<const WIDTH: usize>(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (&tag, after_tag) = bytes.split_first()?;
        if usize::from(tag & tag::WIDE) != WIDTH - 1 {
            return None;
        }
        let (whole, rest) =
            bytes.split_at_checked(short_uint(after_tag.first_chunk::<WIDTH>()?))?;
        let field = Self {
            tag: tag & !tag::WIDE,
            contents: whole.get(1 + WIDTH..)?,
            whole,
        };
        Some((field, rest))
    }

    #[cold]
    #[inline(never)]
    fn split_unusual(bytes: &'a [u8]) -> Result<(Self, &'a [u8]), DecodeError> {
        let split = Self::split::<2>(bytes).or_else(|| Self::split::<3>(bytes));
        split.ok_or(DecodeError::Malformed(
            "structured field: its length does not fit",
        ))
    }

    /// Splits a map's key and value off the front of `rest`.
    #[inline(always)]
    pub(crate) fn take_entry(rest: &mut &'a [u8]) -> Result<(Text<'a>, Self), DecodeError> {
        let key;
        (key, *rest) = if let &[tag::STRING, len, ..] = *rest
            && let Some(([_, _, key @ .., 0], after)) = rest.split_at_checked(len.into())
        {
            (Text::from_bytes(key), after)
        } else {
            Self::split_unusual_key(rest)?
        };
        Ok((key, Self::take(rest)?))
    }

    #[cold]
    #[inline(never)]
    fn split_unusual_key(mut bytes: &'a [u8]) -> Result<(Text<'a>, &'a [u8]), DecodeError> {
        match Self::take(&mut bytes)? {
            key if key.tag == tag::STRING => Ok((key.text()?, bytes)),
            _ => Err(DecodeError::Malformed("map key")),
        }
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
