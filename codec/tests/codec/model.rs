//! Generators of the codec's own types.
//!
//! Those types borrow, and a generated case must own its data, so the data is leaked. A run leaks a
//! few megabytes.

use proptest::collection::vec;
use proptest::num;
use proptest::option;
use proptest::prelude::*;
use spinwire_codec::{Destination, Injection, Map, Payload, Stream, Text, TraceContext, Value};

/// Mostly short, and now and then across the point where a length takes a second byte.
pub(crate) fn bytes() -> impl Strategy<Value = &'static [u8]> {
    let lens = prop_oneof![8 => 0..40_usize, 1 => 245..260_usize];
    lens.prop_flat_map(|len| vec(any::<u8>(), len))
        .prop_map(|bytes| &*bytes.leak())
}

/// Any bytes, since other clients do not keep to UTF-8.
pub(crate) fn text() -> impl Strategy<Value = Text<'static>> {
    bytes().prop_map(Text::from_bytes)
}

pub(crate) fn maybe_text() -> impl Strategy<Value = Option<Text<'static>>> {
    option::of(text())
}

pub(crate) fn name() -> impl Strategy<Value = &'static str> {
    "[a-z/*>é]{1,30}|[a-z]{241}".prop_map(|name| &*name.leak())
}

pub(crate) fn destination() -> impl Strategy<Value = Destination<'static>> {
    prop_oneof![
        name().prop_map(Destination::topic),
        name().prop_map(Destination::queue),
        Just(Destination::topic("#P2P/TTMP/v:router/1")),
        Just(Destination::queue("#P2P/QTMP/v:router/1")),
    ]
}

fn scalar() -> impl Strategy<Value = Value<'static>> {
    // NaN would not equal itself. The recorded frames have it.
    let floats = num::f32::ANY.prop_filter("NaN", |float| !float.is_nan());
    let doubles = num::f64::ANY.prop_filter("NaN", |float| !float.is_nan());
    prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::Bool),
        any::<i8>().prop_map(Value::I8),
        any::<i16>().prop_map(Value::I16),
        any::<i32>().prop_map(Value::I32),
        any::<i64>().prop_map(Value::I64),
        any::<u8>().prop_map(Value::U8),
        any::<u16>().prop_map(Value::U16),
        any::<u32>().prop_map(Value::U32),
        any::<u64>().prop_map(Value::U64),
        floats.prop_map(Value::F32),
        doubles.prop_map(Value::F64),
        any::<u16>().prop_map(Value::Char),
        bytes().prop_map(Value::Bytes),
        bytes().prop_map(Value::Smf),
        text().prop_map(Value::String),
        destination().prop_map(Value::Destination),
        Just(Value::Unknown(&[0xfc, 3, 7])),
    ]
}

fn value() -> impl Strategy<Value = Value<'static>> {
    scalar().prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            map_of(inner.clone()).prop_map(Value::Map),
            stream_of(inner).prop_map(Value::Stream),
        ]
    })
}

fn map_of(values: impl Strategy<Value = Value<'static>>) -> impl Strategy<Value = Map<'static>> {
    vec((name(), values), 0..5).prop_map(|entries| Map::new(entries.leak()))
}

fn stream_of(
    values: impl Strategy<Value = Value<'static>>,
) -> impl Strategy<Value = Stream<'static>> {
    vec(values, 0..5).prop_map(|values| Stream::new(values.leak()))
}

pub(crate) fn map() -> impl Strategy<Value = Map<'static>> {
    map_of(value())
}

pub(crate) fn stream() -> impl Strategy<Value = Stream<'static>> {
    stream_of(value())
}

pub(crate) fn payload() -> impl Strategy<Value = Payload<'static>> {
    prop_oneof![
        bytes().prop_map(|bytes| match bytes {
            [] => Payload::Absent,
            _ => Payload::Bytes(bytes),
        }),
        text().prop_map(Payload::Text),
        map().prop_map(Payload::Map),
        stream().prop_map(Payload::Stream),
    ]
}

prop_compose! {
    pub(crate) fn trace_context()(
        trace_id: [u8; 16], span_id: [u8; 8], sampled: bool, injection: u8, state in text(),
    ) -> TraceContext<'static> {
        TraceContext { trace_id, span_id, sampled, injection: Injection(injection), state }
    }
}
