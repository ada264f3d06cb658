//! Messages made from options and standard input.

use std::ffi::OsString;
use std::io::{self, Read};
use std::num::ParseFloatError;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bumpalo::Bump;
use spinwire::{Headers, Map, Outgoing, Payload, Value};
use spinwire_codec::MAX_FRAME_LEN;

use crate::input::{self, Lines};
use crate::options;

/// Where payloads come from.
#[derive(clap::Args)]
#[group(multiple = false)]
pub(crate) struct Payloads {
    /// Send this, instead of each line of standard input
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    message: Option<OsString>,

    /// Send this whole file as one message; - is standard input
    #[arg(long)]
    file: Option<PathBuf>,
}

/// What [`Payloads`] gives next.
pub(crate) enum Next<'a> {
    /// A payload, and its line number if it has one.
    Payload(&'a [u8], Option<u64>),
    /// Nothing until the next read, which may block.
    Pause,
}

impl Payloads {
    pub(crate) fn for_each(&self, mut take: impl FnMut(Next<'_>) -> Result<()>) -> Result<()> {
        if let Some(message) = &self.message {
            return take(Next::Payload(message.as_encoded_bytes(), None));
        }
        if let Some(path) = &self.file {
            let mut bytes = Vec::new();
            let mut bounded = input::open(path)?.take(MAX_FRAME_LEN as u64);
            let read = bounded.read_to_end(&mut bytes);
            let len = read.with_context(|| format!("cannot read {}", path.display()))?;
            ensure!(
                len < MAX_FRAME_LEN,
                "{} is too large for a message",
                path.display()
            );
            return take(Next::Payload(&bytes, None));
        }
        let mut lines = Lines::new(io::stdin().lock());
        loop {
            if lines.may_block() {
                take(Next::Pause)?;
            }
            match lines.next()? {
                Some((number, line)) => take(Next::Payload(line, Some(number)))?,
                None => return Ok(()),
            }
        }
    }
}

/// Puts the line number, if there is one, before an error.
pub(crate) fn at_line(error: impl Into<anyhow::Error>, line: Option<u64>) -> anyhow::Error {
    match line {
        Some(number) => error.into().context(format!("line {number}")),
        None => error.into(),
    }
}

/// What goes with each payload.
#[derive(clap::Args)]
#[command(next_help_heading = "Message options")]
pub(crate) struct Envelope {
    /// Send text messages, which must be UTF-8, instead of raw bytes
    #[arg(long)]
    text: bool,

    /// Add a user property; may repeat
    ///
    /// TYPE is string (the default), bool, i8 to i64, u8 to u64, f32 or f64.
    #[arg(short, long = "property", value_name = "KEY[:TYPE]=VALUE", value_parser = property)]
    properties: Vec<Property>,

    /// Set the application message id
    #[arg(long, value_name = "ID")]
    message_id: Option<String>,

    /// Set the application message type
    #[arg(long, value_name = "TYPE")]
    message_type: Option<String>,

    /// Set the HTTP content type
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,

    /// Set the sender id
    #[arg(long, value_name = "ID")]
    sender_id: Option<String>,

    /// Set the priority, 0 to 255 [default: 4]
    #[arg(long, value_name = "N")]
    priority: Option<u8>,

    /// Set how long a queue with expiry keeps the message; the embedded broker has none
    #[arg(long, value_name = "SECS", value_parser = options::duration)]
    ttl: Option<Duration>,
}

impl Envelope {
    pub(crate) fn template<'a>(&'a self, arena: &'a Bump) -> Template<'a> {
        let mut headers = Headers::default();
        headers.app_message_id = self.message_id.as_ref().map(Into::into);
        headers.app_message_type = self.message_type.as_ref().map(Into::into);
        headers.http_content_type = self.content_type.as_ref().map(Into::into);
        headers.sender_id = self.sender_id.as_ref().map(Into::into);
        let entries = arena.alloc_slice_fill_iter(self.properties.iter().map(Property::entry));
        Template {
            headers,
            properties: (!entries.is_empty()).then_some(Map::new(entries)),
            envelope: self,
        }
    }
}

/// A message that lacks only its payload.
pub(crate) struct Template<'a> {
    pub(crate) headers: Headers<'a>,
    properties: Option<Map<'a>>,
    envelope: &'a Envelope,
}

impl<'a> Template<'a> {
    /// The message with `bytes` as its payload, of the kind that was asked for.
    #[inline]
    pub(crate) fn fill(&self, bytes: &'a [u8]) -> Result<Outgoing<'a>> {
        Ok(self.wrap(match self.envelope.text {
            true => Payload::Text(str::from_utf8(bytes).context("not text")?.into()),
            false => Payload::Bytes(bytes),
        }))
    }

    #[inline]
    pub(crate) fn wrap(&self, payload: Payload<'a>) -> Outgoing<'a> {
        let mut message = Outgoing::new(payload).headers(self.headers);
        if let Some(properties) = self.properties {
            message = message.properties(properties);
        }
        if let Some(priority) = self.envelope.priority {
            message = message.priority(priority);
        }
        if let Some(ttl) = self.envelope.ttl {
            message = message.time_to_live(ttl);
        }
        message
    }
}

#[derive(Clone)]
struct Property {
    key: String,
    text: String,
    /// What `text` stands for, unless it is a string.
    typed: Option<Value<'static>>,
}

impl Property {
    fn entry(&self) -> (&str, Value<'_>) {
        (&self.key, self.typed.unwrap_or(self.text.as_str().into()))
    }
}

fn property(option: &str) -> Result<Property> {
    let (name, text) = option.split_once('=').context("expected KEY=VALUE")?;
    let (key, kind) = name.rsplit_once(':').unwrap_or((name, "string"));
    ensure!(!key.is_empty(), "the key is empty");
    let typed = match kind {
        "string" => None,
        "bool" => Some(Value::Bool(text.parse()?)),
        "i8" => Some(Value::I8(text.parse()?)),
        "i16" => Some(Value::I16(text.parse()?)),
        "i32" => Some(Value::I32(text.parse()?)),
        "i64" => Some(Value::I64(text.parse()?)),
        "u8" => Some(Value::U8(text.parse()?)),
        "u16" => Some(Value::U16(text.parse()?)),
        "u32" => Some(Value::U32(text.parse()?)),
        "u64" => Some(Value::U64(text.parse()?)),
        "f32" => Some(Value::F32(float(text)?)),
        "f64" => Some(Value::F64(float(text)?)),
        _ => bail!("{kind:?} is not a type; for a key with a colon, write {name}:string=VALUE"),
    };
    Ok(Property {
        key: key.to_owned(),
        text: text.to_owned(),
        typed,
    })
}

/// Parsing alone would turn a number that is too large into infinity.
fn float<F: FromStr<Err = ParseFloatError> + Into<f64> + Copy>(text: &str) -> Result<F> {
    let number: F = text.parse()?;
    let has_digits = text.bytes().any(|byte| byte.is_ascii_digit());
    ensure!(
        number.into().is_finite() || !has_digits,
        "number too large to fit in target type"
    );
    Ok(number)
}
