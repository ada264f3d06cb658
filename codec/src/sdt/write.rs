//! Writing fields, with the only length widths that the vendor's client reads: four bytes for
//! containers, one for scalars, and the fewest that fit for strings and bytes.

use super::container::Contents;
use super::read::Field;
use super::{Map, Stream, Value, tag};
use crate::wire::{Open, Sink};
use crate::{Destination, EncodeError, MAX_NESTING, MAX_TOPIC_LEN, Text};

/// The most value bytes that one length byte can cover.
const MAX_SHORT_LEN: usize = 0xff - 2;

#[inline(always)]
pub(crate) fn scalar<const N: usize>(out: &mut impl Sink, tag: u8, bytes: [u8; N]) {
    out.put_all([&[tag, N as u8 + 2], &bytes]);
}

/// Starts a field of `len` value bytes.
#[inline(always)]
pub(crate) fn begin(out: &mut impl Sink, tag: u8, len: usize) {
    if len <= MAX_SHORT_LEN {
        out.put([tag, len as u8 + 2]);
    } else {
        core::hint::cold_path();
        let width = 2 + usize::from(len > 0xffff - 3) + usize::from(len > 0xff_ffff - 4);
        out.put([tag | (width as u8 - 1)]);
        out.put_slice(&((len + 1 + width) as u32).to_be_bytes()[4 - width..]);
    }
}

#[inline(always)]
pub(crate) fn string(out: &mut impl Sink, text: Text<'_>) {
    if text.len() < MAX_SHORT_LEN {
        out.put_all([&[tag::STRING, text.len() as u8 + 3], text.as_bytes(), &[0]]);
    } else {
        out.lend(|out| long_string(out, text));
    }
}

#[cold]
#[inline(never)]
fn long_string(out: &mut impl Sink, text: Text<'_>) {
    begin(out, tag::STRING, text.len() + 1);
    out.put_cstring(text.as_bytes());
}

#[inline(always)]
fn bytes(out: &mut impl Sink, tag: u8, bytes: &[u8]) {
    begin(out, tag, bytes.len());
    out.put_slice(bytes);
}

#[inline(always)]
pub(crate) fn destination(out: &mut impl Sink, destination: Destination<'_>) {
    let name = destination.name();
    out.limit("destination name", name.len(), MAX_TOPIC_LEN);
    begin(out, tag::DESTINATION, name.len() + 2);
    out.put([u8::from(matches!(destination, Destination::Queue(_)))]);
    out.put_cstring(name.as_bytes());
}

/// Starts a container, or a text payload, which the vendor's client also gives four length bytes.
#[inline(always)]
pub(crate) fn open<S: Sink>(out: &mut S, tag: u8) -> Open<S> {
    out.open([tag | tag::WIDE])
}

/// Writes a map that lies inside `depth` containers.
#[inline(always)]
pub(crate) fn map(out: &mut impl Sink, map: Map<'_>, depth: u8) {
    let field = open(out, tag::MAP);
    match map.0 {
        Contents::Encoded { bytes, depth: was } => encoded(out, bytes, was, depth + 1),
        Contents::Items(entries) => {
            for (key, item) in entries {
                entry(out, Text::from(*key), item, depth + 1);
            }
        }
    }
    out.close(field);
}

/// Writes a stream that lies inside `depth` containers.
pub(crate) fn stream(out: &mut impl Sink, stream: Stream<'_>, depth: u8) {
    let field = open(out, tag::STREAM);
    match stream.0 {
        Contents::Encoded { bytes, depth: was } => encoded(out, bytes, was, depth + 1),
        Contents::Items(items) => items.iter().for_each(|item| value(out, item, depth + 1)),
    }
    out.close(field);
}

/// Copies fields that lay inside `was` containers to where they lie inside `depth`. They are read
/// only if that is deeper, which could take them past the limit.
#[inline(always)]
fn encoded(out: &mut impl Sink, fields: &[u8], was: u8, depth: u8) {
    if depth > was && is_too_deep(fields, depth) {
        out.refuse(EncodeError::TooDeep);
    }
    out.put_slice(fields);
}

fn is_too_deep(mut fields: &[u8], depth: u8) -> bool {
    core::iter::from_fn(|| Field::take(&mut fields).ok())
        .filter(|field| matches!(field.tag, tag::MAP | tag::STREAM))
        .any(|field| depth >= MAX_NESTING || is_too_deep(field.contents, depth + 1))
}

/// Keeps the recursion out of line, so that flat maps compile to a plain loop.
#[inline(never)]
pub(crate) fn nested_map(out: &mut impl Sink, nested: Map<'_>, depth: u8) {
    map(out, nested, depth);
}

#[inline(always)]
pub(crate) fn entry(out: &mut impl Sink, key: Text<'_>, item: &Value<'_>, depth: u8) {
    if key.is_empty() {
        out.refuse(EncodeError::EmptyKey);
    }
    string(out, key);
    value(out, item, depth);
}

/// Writes a value that lies inside `depth` containers.
#[inline(always)]
pub(crate) fn value(out: &mut impl Sink, value: &Value<'_>, depth: u8) {
    match *value {
        Value::Null => scalar(out, tag::NULL, []),
        Value::Bool(value) => scalar(out, tag::BOOL, [value.into()]),
        Value::I8(value) => scalar(out, tag::SIGNED, value.to_be_bytes()),
        Value::I16(value) => scalar(out, tag::SIGNED, value.to_be_bytes()),
        Value::I32(value) => scalar(out, tag::SIGNED, value.to_be_bytes()),
        Value::I64(value) => scalar(out, tag::SIGNED, value.to_be_bytes()),
        Value::U8(value) => scalar(out, tag::UNSIGNED, value.to_be_bytes()),
        Value::U16(value) => scalar(out, tag::UNSIGNED, value.to_be_bytes()),
        Value::U32(value) => scalar(out, tag::UNSIGNED, value.to_be_bytes()),
        Value::U64(value) => scalar(out, tag::UNSIGNED, value.to_be_bytes()),
        Value::F32(value) => scalar(out, tag::FLOAT, value.to_be_bytes()),
        Value::F64(value) => scalar(out, tag::FLOAT, value.to_be_bytes()),
        Value::Char(unit) => scalar(out, tag::CHAR, unit.to_be_bytes()),
        Value::String(text) => string(out, text),
        Value::Bytes(value) => bytes(out, tag::BYTES, value),
        Value::Smf(frame) => bytes(out, tag::SMF, frame),
        Value::Destination(value) => destination(out, value),
        Value::Map(_) | Value::Stream(_) if depth >= MAX_NESTING => {
            out.refuse(EncodeError::TooDeep);
        }
        Value::Map(nested) => out.lend(|out| nested_map(out, nested, depth)),
        Value::Stream(nested) => out.lend(|out| stream(out, nested, depth)),
        Value::Unknown(field) => out.put_slice(field),
    }
}
