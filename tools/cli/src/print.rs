//! Received messages as lines.

use anyhow::Result;
use spinwire::{Context, Message, Payload, Value};

use crate::json;
use crate::listen::{Consumer, Taken};
use crate::output::{self, Output};

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Format {
    /// Print each whole message as a JSON object, instead of its payload
    #[arg(long)]
    json: bool,
}

impl Format {
    /// Appends the line for `message`, without a newline.
    pub(crate) fn write(self, message: &Message<'_>, line: &mut Vec<u8>) -> Result<()> {
        if self.json {
            return json::write(line, &json::Message::received(message)?);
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

/// Prints each message on standard output.
pub(crate) struct Printer {
    output: Output,
    format: Format,
}

impl Printer {
    pub(crate) fn new(format: Format) -> Self {
        let output = Output::new();
        Self { output, format }
    }
}

impl Consumer for Printer {
    fn take(&mut self, message: &Message<'_>, _: &mut Context<'_>) -> Result<Taken> {
        let added = self.output.line(|line| self.format.write(message, line));
        Ok(added.map_or_else(Taken::Failed, |()| Taken::Counted))
    }

    fn flush(&mut self) -> Result<()> {
        self.output.flush()
    }

    fn is_full(&self) -> bool {
        self.output.is_full()
    }

    fn marks_gaps(&self) -> bool {
        self.format.json
    }

    fn check(&mut self) -> Result<()> {
        output::ensure_reader()
    }
}
