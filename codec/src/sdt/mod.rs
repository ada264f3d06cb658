//! Structured data types (SDT): the typed values in properties and in map and stream payloads.
//!
//! A field is a tag byte (type in the high six bits, number of length bytes minus one in the low
//! two), a length that counts the tag and itself, and the value.

mod container;
pub(crate) mod read;
pub(crate) mod write;
mod writer;

pub use container::{Map, MapIter, Stream, StreamIter};
pub use writer::{MapWriter, StreamWriter};

use crate::{Destination, Text};

/// The tag of each type, with one length byte.
pub(crate) mod tag {
    pub(crate) const NULL: u8 = 0x00;
    pub(crate) const BOOL: u8 = 0x04;
    pub(crate) const SIGNED: u8 = 0x08;
    pub(crate) const UNSIGNED: u8 = 0x0c;
    pub(crate) const FLOAT: u8 = 0x10;
    pub(crate) const CHAR: u8 = 0x14;
    pub(crate) const BYTES: u8 = 0x18;
    pub(crate) const STRING: u8 = 0x1c;
    pub(crate) const DESTINATION: u8 = 0x20;
    pub(crate) const SMF: u8 = 0x24;
    pub(crate) const MAP: u8 = 0x28;
    pub(crate) const STREAM: u8 = 0x2c;
    /// The length bits for a four-byte length.
    pub(crate) const WIDE: u8 = 0x03;
}

/// A typed value, borrowed from a received message or from the sender's own data.
///
/// Numbers, booleans, strings and byte slices convert with `into()`.
///
/// ```
/// # use spinwire_codec::Value;
/// assert_eq!(Value::from(500_u16).as_i64(), Some(500));
/// assert_eq!(Value::from(u64::MAX).as_i64(), None);
/// assert_eq!(Value::from(1.5_f32).as_f64(), Some(1.5));
/// assert_eq!(Value::from(true).as_bool(), Some(true));
/// assert_eq!(Value::from("XLON").as_text(), Some("XLON".into()));
/// assert_eq!(Value::from("500").as_i64(), None);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the numeric variants are their Rust types")]
pub enum Value<'a> {
    Null,
    Bool(bool),
    I8(i8),
    I16(i16),
    I32(i32),
    I64(i64),
    U8(u8),
    U16(u16),
    U32(u32),
    U64(u64),
    F32(f32),
    F64(f64),
    /// One UTF-16 code unit.
    Char(u16),
    Bytes(&'a [u8]),
    String(Text<'a>),
    Destination(Destination<'a>),
    /// A whole SMF frame.
    Smf(&'a [u8]),
    Map(Map<'a>),
    Stream(Stream<'a>),
    /// A field of a type that this codec does not know, tag and length included, so that it can
    /// be passed on unchanged.
    Unknown(&'a [u8]),
}

impl<'a> Value<'a> {
    /// The boolean, if this is one.
    #[inline]
    pub fn as_bool(self) -> Option<bool> {
        match self {
            Self::Bool(value) => Some(value),
            _ => None,
        }
    }

    /// An integer of any width or signedness, if it fits.
    #[inline]
    pub fn as_i64(self) -> Option<i64> {
        match self {
            Self::I8(value) => Some(value.into()),
            Self::I16(value) => Some(value.into()),
            Self::I32(value) => Some(value.into()),
            Self::I64(value) => Some(value),
            Self::U8(value) => Some(value.into()),
            Self::U16(value) => Some(value.into()),
            Self::U32(value) => Some(value.into()),
            Self::U64(value) => value.try_into().ok(),
            _ => None,
        }
    }

    /// A float of either width.
    #[inline]
    pub fn as_f64(self) -> Option<f64> {
        match self {
            Self::F32(value) => Some(value.into()),
            Self::F64(value) => Some(value),
            _ => None,
        }
    }

    /// The string, if this is one.
    #[inline]
    pub fn as_text(self) -> Option<Text<'a>> {
        match self {
            Self::String(text) => Some(text),
            _ => None,
        }
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),* $(,)?) => {$(
        impl<'a> From<$source> for Value<'a> {
            #[inline]
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from! {
    bool => Bool, i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32,
    u64 => U64, f32 => F32, f64 => F64, &'a [u8] => Bytes, &'a str => String, Text<'a> => String,
    Destination<'a> => Destination, Map<'a> => Map, Stream<'a> => Stream,
}
