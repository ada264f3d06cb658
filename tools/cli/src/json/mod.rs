//! The JSON form of frames and messages. One set of types serves both directions.

/// Defines a JSON object that leaves out what is absent or false, and refuses unknown keys.
macro_rules! sparse_object {
    ($(#[$doc:meta])* $visibility:vis struct $name:ident { $($field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Default, serde::Serialize, serde::Deserialize)]
        #[serde(deny_unknown_fields, bound(deserialize = "'de: 'a"), expecting = "an object")]
        $visibility struct $name<'a> {$(
            #[serde(default, skip_serializing_if = "crate::json::scalar::Sparse::is_absent")]
            $field: $type,
        )*}
    };
}

mod assured;
mod control;
mod message;
mod scalar;
mod value;

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use serde_json::de::SliceRead;
use spinwire_codec::{self as codec, DecodeError, MessageView, Protocol};

use assured::Assured;
use control::Control;
pub(crate) use message::{DeliveryMode, Message};
pub(crate) use value::Value;

/// Any frame.
#[derive(Serialize)]
#[serde(untagged)]
#[expect(clippy::large_enum_variant, reason = "only one exists at a time")]
pub(crate) enum Frame<'a> {
    Message(Message<'a>),
    Control(Control<'a>),
    Assured(Assured),
}

impl<'a> Frame<'a> {
    /// Reads every part of `frame`.
    pub(crate) fn of(frame: codec::Frame<'a>) -> Result<Self, DecodeError> {
        match frame.protocol() {
            Protocol::MESSAGE if !frame.is_response()? => {
                let view = MessageView::parse(frame)?;
                match view.guaranteed_header()? {
                    Some(header) => Assured::of_message(&view, &header).map(Self::Assured),
                    None => Message::of(&view).map(Self::Message),
                }
            }
            Protocol::ASSURED_CTRL | Protocol::ASSURED_CTRL_PASS_THROUGH => {
                match Assured::of_control(frame) {
                    Err(DecodeError::UnknownAssuredType(_)) => {
                        Control::of(frame).map(Self::Control)
                    }
                    known => known.map(Self::Assured),
                }
            }
            _ => Control::of(frame).map(Self::Control),
        }
    }
}

/// Appends compact JSON.
pub(crate) fn write(out: &mut Vec<u8>, value: &impl Serialize) -> Result<()> {
    Ok(serde_json::to_writer(out, value)?)
}

/// Parses a line that holds one object. An error names the key at fault.
pub(crate) fn parse<'a, T: Deserialize<'a>>(line: &'a [u8]) -> Result<T> {
    // Serde would also fill a struct from an array, by position.
    ensure!(line.starts_with(b"{"), "expected a JSON object");
    let mut json = deserializer(line);
    let parsed = T::deserialize(&mut json).and_then(|value| json.end().map(|()| value));
    parsed.map_err(|error| {
        let cause = error.to_string().replace(" at line 1 column", " at column");
        // Tracking the path is slow, so only a line that has failed pays for it.
        let located = serde_path_to_error::deserialize::<_, T>(&mut deserializer(line)).err();
        let path = located
            .map(|error| error.path().to_string())
            .unwrap_or_default();
        // The root is `.`, and a key that could not be read is `?`.
        match path.trim_end_matches(['.', '?']) {
            "" => anyhow!(cause),
            path => anyhow!("{path}: {cause}"),
        }
    })
}

fn deserializer(line: &[u8]) -> serde_json::Deserializer<SliceRead<'_>> {
    let mut json = serde_json::Deserializer::from_slice(line);
    // A map takes three levels of JSON, so the default limit is too low. `Value` bounds its own.
    json.disable_recursion_limit();
    json
}

#[cfg(test)]
mod tests;
