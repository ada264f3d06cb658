//! Received messages as lines.

use anyhow::Result;
use spinwire::{MessageView, Payload, Value};

use crate::json;

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Format {
    /// Print each whole message as a JSON object, instead of its payload
    #[arg(long)]
    pub(crate) json: bool,
}

impl Format {
    /// Appends the line for `message`, without a newline.
    pub(crate) fn write(self, message: &MessageView<'_>, line: &mut Vec<u8>) -> Result<()> {
        if self.json {
            return json::write(line, &json::Message::of(message)?);
        }
        match message.payload()? {
            Payload::Absent => line.extend_from_slice(message.xml().unwrap_or_default()),
            Payload::Map(map) => json::write(line, &json::Value::of(Value::Map(map))?)?,
            Payload::Stream(stream) => json::write(line, &json::Value::of(Value::Stream(stream))?)?,
            flat => line.extend_from_slice(flat.as_bytes()),
        }
        Ok(())
    }
}
