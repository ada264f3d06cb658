//! How the fields of a message map to parameters, so that one table serves both directions.

use super::body::{ID_MASK, Parameters};
use crate::wire::Sink;
use crate::{DecodeError, Response, Text, TopicError, parameter};

/// What a message is read from.
#[derive(Clone, Copy)]
pub(super) struct Received<'a> {
    pub(super) response: Option<Response<'a>>,
    pub(super) parameters: Parameters<'a>,
}

/// Stands for the first byte of a field that is not one parameter of the body.
pub(super) const OWN: u8 = 0;

/// A field of a message. `first_byte` is its parameter's type and handling bits.
pub(super) trait Field<'a>: Sized {
    fn read(from: Received<'a>, first_byte: u8, name: &'static str) -> Result<Self, DecodeError>;
    fn write(&self, out: &mut impl Sink, first_byte: u8);
}

/// The value of one parameter. As a field it is mandatory, unless it is in an `Option`.
pub(super) trait Scalar<'a>: Copy {
    fn parse(value: &'a [u8]) -> Option<Self>;
    fn put(self, out: &mut impl Sink, first_byte: u8);
}

impl<'a, T: Scalar<'a>> Field<'a> for Option<T> {
    fn read(
        mut from: Received<'a>,
        first_byte: u8,
        name: &'static str,
    ) -> Result<Self, DecodeError> {
        let value = from.parameters.next_of(first_byte & ID_MASK)?;
        value.map(|value| parse(value, name)).transpose()
    }

    #[inline]
    fn write(&self, out: &mut impl Sink, first_byte: u8) {
        if let Some(value) = self {
            value.put(out, first_byte);
        }
    }
}

impl<'a, T: Scalar<'a>> Field<'a> for T {
    fn read(from: Received<'a>, first_byte: u8, name: &'static str) -> Result<Self, DecodeError> {
        Option::read(from, first_byte, name)?.ok_or(DecodeError::MissingParameter(name))
    }

    #[inline]
    fn write(&self, out: &mut impl Sink, first_byte: u8) {
        self.put(out, first_byte);
    }
}

#[inline]
pub(super) fn parse<'a, T: Scalar<'a>>(
    value: &'a [u8],
    name: &'static str,
) -> Result<T, DecodeError> {
    T::parse(value).ok_or(DecodeError::Malformed(name))
}

/// A parameter with no value, which says yes by being there.
impl<'a> Field<'a> for bool {
    fn read(mut from: Received<'a>, first_byte: u8, _: &'static str) -> Result<Self, DecodeError> {
        Ok(from.parameters.next_of(first_byte & ID_MASK)?.is_some())
    }

    #[inline]
    fn write(&self, out: &mut impl Sink, first_byte: u8) {
        if *self {
            parameter::write(out, first_byte, []);
        }
    }
}

/// A parameter that holds 0 or 1.
impl<'a> Field<'a> for Option<bool> {
    fn read(from: Received<'a>, first_byte: u8, name: &'static str) -> Result<Self, DecodeError> {
        Ok(Option::<u8>::read(from, first_byte, name)?.map(|byte| byte != 0))
    }

    fn write(&self, out: &mut impl Sink, first_byte: u8) {
        self.map(u8::from).write(out, first_byte);
    }
}

/// The verdict travels in the frame header, so the body has nothing of it.
impl<'a> Field<'a> for Response<'a> {
    fn read(from: Received<'a>, _: u8, name: &'static str) -> Result<Self, DecodeError> {
        from.response.ok_or(DecodeError::MissingParameter(name))
    }

    fn write(&self, _: &mut impl Sink, _: u8) {}
}

impl<'a> Field<'a> for Option<Response<'a>> {
    fn read(from: Received<'a>, _: u8, _: &'static str) -> Result<Self, DecodeError> {
        Ok(from.response)
    }

    fn write(&self, _: &mut impl Sink, _: u8) {}
}

impl<'a> Scalar<'a> for Text<'a> {
    fn parse(value: &'a [u8]) -> Option<Self> {
        Some(Self::without_nul(value))
    }

    fn put(self, out: &mut impl Sink, first_byte: u8) {
        refuse_nul(out, self);
        parameter::begin(out, first_byte, self.len() + 1);
        out.put_cstring(self.as_bytes());
    }
}

/// A NUL would end the text early, and so name another endpoint or select other messages.
pub(super) fn refuse_nul(out: &mut impl Sink, text: Text<'_>) {
    if text.as_bytes().contains(&0) {
        out.refuse(TopicError::Nul.into());
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Scalar<'_> for $type {
            #[inline]
            fn parse(value: &[u8]) -> Option<Self> {
                value.try_into().ok().map(Self::from_be_bytes)
            }

            #[inline]
            fn put(self, out: &mut impl Sink, first_byte: u8) {
                parameter::write(out, first_byte, self.to_be_bytes());
            }
        }
    )*};
}

integers!(u8, u16, u32, u64);

/// Defines an enum that is an integer on the wire. Any other number is malformed.
macro_rules! wire_enum {
    ($(#[$doc:meta])* $name:ident: $integer:ty {
        $($(#[$variant_doc:meta])* $variant:ident = $number:literal,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($(#[$variant_doc])* $variant = $number,)*
        }

        impl super::field::Scalar<'_> for $name {
            #[inline]
            fn parse(value: &[u8]) -> Option<Self> {
                match <$integer as super::field::Scalar<'_>>::parse(value)? {
                    $($number => Some(Self::$variant),)*
                    _ => None,
                }
            }

            fn put(self, out: &mut impl crate::wire::Sink, first_byte: u8) {
                super::field::Scalar::put(self as $integer, out, first_byte);
            }
        }
    };
}

/// Defines a struct from its fields and their first bytes, which are written in this order.
macro_rules! fields {
    ($(#[$doc:meta])* $name:ident $(<$a:lifetime>)? {
        $($(#[$field_doc:meta])* $field:ident: $type:ty = $first_byte:expr,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name $(<$a>)? {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl<'a> super::field::Field<'a> for $name $(<$a>)? {
            fn read(
                from: super::field::Received<'a>,
                _: u8,
                _: &'static str,
            ) -> Result<Self, crate::DecodeError> {
                Ok(Self {
                    $($field: super::field::Field::read(from, $first_byte, stringify!($field))?,)*
                })
            }

            fn write(&self, out: &mut impl crate::wire::Sink, _: u8) {
                $(super::field::Field::write(&self.$field, out, $first_byte);)*
            }
        }
    };
}

pub(super) use {fields, wire_enum};
