//! Typed values, as `{"TYPE": VALUE}`.

use std::cell::Cell;

use bumpalo::Bump;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use spinwire_codec::{self as codec, DecodeError, Destination, MAX_NESTING};

use super::scalar::{Float, Hex, Str};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase", bound(deserialize = "'de: 'a"))]
pub(crate) enum Value<'a> {
    Null(()),
    Bool(bool),
    I8(i8),
    I16(i16),
    I32(i32),
    I64(i64),
    U8(u8),
    U16(u16),
    U32(u32),
    U64(u64),
    F32(#[serde(deserialize_with = "Float::single")] Float),
    F64(Float),
    Char(u16),
    String(Str<'a>),
    Bytes(Hex<'a>),
    Smf(Hex<'a>),
    Topic(Str<'a>),
    Queue(Str<'a>),
    Map(Map<'a>),
    Stream(Stream<'a>),
    Unknown(#[serde(deserialize_with = "whole_field")] Hex<'a>),
}

impl<'a> Value<'a> {
    pub(crate) fn of(value: codec::Value<'a>) -> Result<Self, DecodeError> {
        use codec::Value as Wire;
        Ok(match value {
            Wire::Null => Self::Null(()),
            Wire::Bool(value) => Self::Bool(value),
            Wire::I8(value) => Self::I8(value),
            Wire::I16(value) => Self::I16(value),
            Wire::I32(value) => Self::I32(value),
            Wire::I64(value) => Self::I64(value),
            Wire::U8(value) => Self::U8(value),
            Wire::U16(value) => Self::U16(value),
            Wire::U32(value) => Self::U32(value),
            Wire::U64(value) => Self::U64(value),
            Wire::F32(value) => Self::F32(Float(value.into())),
            Wire::F64(value) => Self::F64(Float(value)),
            Wire::Char(unit) => Self::Char(unit),
            Wire::String(text) => Self::String(text.into()),
            Wire::Bytes(bytes) => Self::Bytes(bytes.into()),
            Wire::Smf(frame) => Self::Smf(frame.into()),
            Wire::Destination(Destination::Topic(name)) => Self::Topic(name.into()),
            Wire::Destination(Destination::Queue(name)) => Self::Queue(name.into()),
            Wire::Map(map) => Self::Map(Map::of(map)?),
            Wire::Stream(stream) => Self::Stream(Stream::of(stream)?),
            Wire::Unknown(field) => Self::Unknown(field.into()),
        })
    }

    fn to_wire<'s>(&'s self, arena: &'s Bump) -> codec::Value<'s> {
        use codec::Value as Wire;
        match self {
            Self::Null(()) => Wire::Null,
            &Self::Bool(value) => value.into(),
            &Self::I8(value) => value.into(),
            &Self::I16(value) => value.into(),
            &Self::I32(value) => value.into(),
            &Self::I64(value) => value.into(),
            &Self::U8(value) => value.into(),
            &Self::U16(value) => value.into(),
            &Self::U32(value) => value.into(),
            &Self::U64(value) => value.into(),
            &Self::F32(Float(value)) => Wire::F32(value as f32),
            &Self::F64(Float(value)) => value.into(),
            &Self::Char(unit) => Wire::Char(unit),
            Self::String(text) => text.as_ref().into(),
            Self::Bytes(bytes) => Wire::Bytes(bytes),
            Self::Smf(frame) => Wire::Smf(frame),
            Self::Topic(name) => Destination::topic(name).into(),
            Self::Queue(name) => Destination::queue(name).into(),
            Self::Map(map) => map.to_wire(arena).into(),
            Self::Stream(stream) => stream.to_wire(arena).into(),
            Self::Unknown(field) => Wire::Unknown(field),
        }
    }
}

/// A list of `[key, value]`, since order counts and keys may repeat.
#[derive(Serialize, Deserialize)]
#[serde(transparent, bound(deserialize = "'de: 'a"))]
pub(crate) struct Map<'a>(#[serde(deserialize_with = "nested")] Vec<(Str<'a>, Value<'a>)>);

impl<'a> Map<'a> {
    pub(super) fn of(map: codec::Map<'a>) -> Result<Self, DecodeError> {
        let entries = map.iter().map(|entry| {
            let (key, value) = entry?;
            Ok((key.into(), Value::of(value)?))
        });
        entries.collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn to_wire<'s>(&'s self, arena: &'s Bump) -> codec::Map<'s> {
        let entries = self.0.iter();
        let entries = entries.map(|(key, value)| (key.as_ref(), value.to_wire(arena)));
        codec::Map::new(arena.alloc_slice_fill_iter(entries))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(transparent, bound(deserialize = "'de: 'a"))]
pub(crate) struct Stream<'a>(#[serde(deserialize_with = "nested")] Vec<Value<'a>>);

impl<'a> Stream<'a> {
    pub(super) fn of(stream: codec::Stream<'a>) -> Result<Self, DecodeError> {
        let values = stream.iter().map(|value| Value::of(value?));
        values.collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn to_wire<'s>(&'s self, arena: &'s Bump) -> codec::Stream<'s> {
        let values = self.0.iter().map(|value| value.to_wire(arena));
        codec::Stream::new(arena.alloc_slice_fill_iter(values))
    }
}

/// Reads a container's contents, refusing to recurse past the protocol's limit.
fn nested<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    thread_local! {
        // A derived `Deserialize` has no argument that could carry this.
        static DEPTH: Cell<u8> = const { Cell::new(0) };
    }

    let depth = DEPTH.get();
    if depth == MAX_NESTING {
        return Err(Error::custom(DecodeError::TooDeep));
    }
    DEPTH.set(depth + 1);
    let contents = T::deserialize(deserializer);
    DEPTH.set(depth);
    contents
}

/// Reads a field that is sent as it is, and would spoil those after it if its length were wrong.
fn whole_field<'de, 'a, D: Deserializer<'de>>(deserializer: D) -> Result<Hex<'a>, D::Error> {
    let field = Hex::deserialize(deserializer)?;
    let width = field.first().map_or(1, |tag| usize::from(tag & 3) + 1);
    let announced = field.get(1..=width).map(|length| {
        let digits = length.iter().copied().map(usize::from);
        digits.fold(0, |len, digit| len << 8 | digit)
    });
    if announced != Some(field.len()) {
        return Err(Error::custom("expected one field, with its tag and length"));
    }
    Ok(field)
}
