//! Text, bytes and floats.

use std::borrow::Cow;
use std::fmt;
use std::io::Write;
use std::ops::Deref;

use serde::de::{self, Unexpected};
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use spinwire_codec::{ReplicationGroupMessageId, Text};

/// A value whose key can be left out.
pub(super) trait Sparse {
    fn is_absent(&self) -> bool;
}

impl Sparse for bool {
    fn is_absent(&self) -> bool {
        !self
    }
}

impl<T> Sparse for Option<T> {
    fn is_absent(&self) -> bool {
        self.is_none()
    }
}

/// Text, borrowed unless it has escapes. Invalid UTF-8 becomes U+FFFD.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Str<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> From<Text<'a>> for Str<'a> {
    fn from(text: Text<'a>) -> Self {
        Self(String::from_utf8_lossy(text.as_bytes()))
    }
}

impl AsRef<str> for Str<'_> {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

/// An id in its `rmid1:` form.
pub(super) struct ReplicationId(pub(super) ReplicationGroupMessageId);

impl Serialize for ReplicationId {
    /// Every message of a queue has one, so it is neither allocated nor escaped piece by piece.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut text = std::io::Cursor::new([0; 64]);
        write!(text, "{}", self.0).map_err(S::Error::custom)?;
        let text = &text.get_ref()[..text.position() as usize];
        serializer.serialize_str(str::from_utf8(text).map_err(S::Error::custom)?)
    }
}

impl<'de> Deserialize<'de> for ReplicationId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Str::deserialize(deserializer)?;
        text.0.parse().map(Self).map_err(de::Error::custom)
    }
}

/// Bytes, as hex digits.
pub(crate) struct Hex<'a>(Cow<'a, [u8]>);

impl<'a> From<&'a [u8]> for Hex<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self(bytes.into())
    }
}

impl Deref for Hex<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Serialize for Hex<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&const_hex::encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Hex<'_> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = const_hex::decode(Str::deserialize(deserializer)?.as_ref());
        let not_hex = |error| de::Error::custom(format_args!("not hex: {error}"));
        Ok(Self(bytes.map_err(not_hex)?.into()))
    }
}

/// A fixed number of bytes, as hex digits.
pub(super) mod id {
    use super::{Deserialize, Deserializer, Hex, Serialize, Serializer, de};

    pub(crate) fn serialize<S: Serializer>(id: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        Hex::from(id).serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>, const N: usize>(
        deserializer: D,
    ) -> Result<[u8; N], D::Error> {
        let bytes = Hex::deserialize(deserializer)?;
        let wrong_size = |_| de::Error::custom(format_args!("expected {} hex digits", 2 * N));
        bytes[..].try_into().map_err(wrong_size)
    }
}

/// A number, or `"inf"`, `"-inf"` or `"nan"`. An `f32` is widened, which every JSON reader then
/// gets exactly.
#[derive(Clone, Copy)]
pub(crate) struct Float(pub(super) f64);

impl Float {
    /// Reads a float that is in the range of an `f32`.
    pub(super) fn single<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Self::deserialize(deserializer)? {
            Self(wide) if wide.is_finite() && (wide as f32).is_infinite() => Err(
                de::Error::invalid_value(Unexpected::Float(wide), &"a number that fits an f32"),
            ),
            fits => Ok(fits),
        }
    }
}

impl Serialize for Float {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            f64::INFINITY => serializer.serialize_str("inf"),
            f64::NEG_INFINITY => serializer.serialize_str("-inf"),
            number if number.is_nan() => serializer.serialize_str("nan"),
            number => serializer.serialize_f64(number),
        }
    }
}

impl<'de> Deserialize<'de> for Float {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FloatVisitor).map(Self)
    }
}

struct FloatVisitor;

impl de::Visitor<'_> for FloatVisitor {
    type Value = f64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a number, "inf", "-inf" or "nan""#)
    }

    fn visit_f64<E>(self, number: f64) -> Result<f64, E> {
        Ok(number)
    }

    fn visit_i64<E>(self, number: i64) -> Result<f64, E> {
        Ok(number as f64)
    }

    fn visit_u64<E>(self, number: u64) -> Result<f64, E> {
        Ok(number as f64)
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<f64, E> {
        match name {
            "inf" => Ok(f64::INFINITY),
            "-inf" => Ok(f64::NEG_INFINITY),
            "nan" => Ok(f64::NAN),
            _ => Err(E::invalid_value(Unexpected::Str(name), &self)),
        }
    }
}
