//! A frame laid out for people: the keys of its JSON form, one a line, without secrets.

use std::io::Write;

use anyhow::Result;
use serde_json::Value;
use spinwire_codec::Text;

use crate::{json, terminal};

const SECRETS: [&str; 4] = [
    "password",
    "oauth_access_token",
    "oidc_id_token",
    "gss_token",
];

/// The most characters shown of one value.
const MAX_SHOWN: usize = 400;

/// Describes a frame of `len` bytes that was found at `place`.
pub(crate) fn describe(place: &str, frame: &json::Frame<'_>, len: usize) -> Result<Vec<u8>> {
    let frame = match frame {
        json::Frame::Assured(frame) => serde_json::to_value(&frame.readable)?,
        _ => serde_json::to_value(frame)?,
    };
    let kind = frame["type"].as_str().unwrap_or("message");
    let fields = frame.as_object().into_iter().flatten();
    let fields: Vec<_> = fields.filter(|(key, _)| *key != "type").collect();
    let width = fields.iter().map(|(key, _)| key.len()).max().unwrap_or(0);

    let mut out = Vec::new();
    writeln!(out, "{place}: {}, {len} bytes", kind.replace('_', " "))?;
    for (key, value) in fields {
        write!(out, "  {key:width$}  ")?;
        terminal::escape(shorten(field(key, value)).as_bytes(), &mut out);
        out.push(b'\n');
    }
    Ok(out)
}

fn field(key: &str, value: &Value) -> String {
    match (key, value) {
        _ if SECRETS.contains(&key) => "(hidden)".to_owned(),
        ("xml", Value::String(hex)) => bytes(hex),
        ("user_properties", _) => typed("map", value),
        (_, Value::Object(_)) => object(value),
        _ => value.to_string(),
    }
}

/// `{"i32": 5}` as `i32 5`.
fn object(value: &Value) -> String {
    let members = value.as_object().into_iter().flatten();
    join(members.map(|(name, value)| match value {
        Value::Null => name.clone(),
        _ => format!("{name} {}", typed(name, value)),
    }))
}

fn typed(kind: &str, value: &Value) -> String {
    match (kind, value) {
        ("bytes", Value::String(hex)) => bytes(hex),
        ("stream", Value::Array(values)) => format!("[{}]", join(values.iter().map(object))),
        ("map", Value::Array(entries)) => {
            let entry = |entry: &Value| format!("{}: {}", entry[0], object(&entry[1]));
            format!("{{{}}}", join(entries.iter().map(entry)))
        }
        _ => value.to_string(),
    }
}

/// Bytes are often text, which hex would hide.
fn bytes(hex: &str) -> String {
    let bytes = const_hex::decode(hex).expect("the JSON form holds bytes as hex");
    format!("{:?}", Text::from_bytes(&bytes))
}

fn join(parts: impl Iterator<Item = String>) -> String {
    parts.collect::<Vec<_>>().join(", ")
}

fn shorten(mut text: String) -> String {
    if let Some((end, _)) = text.char_indices().nth(MAX_SHOWN) {
        text.replace_range(end.., " ... (--json shows all)");
    }
    text
}
