//! `spinwire sub`

use anyhow::Result;
use spinwire::{Context, Message};

use crate::connection::Connection;
use crate::listen::{Consumer, Listen, Taken};
use crate::output::{self, ClosedPipe, Output};
use crate::print::Format;

/// Subscribe, and print a message a line
///
/// Prints `ready` on standard error once the broker has confirmed the subscriptions. Bytes and text
/// are printed as they are, and maps and streams as JSON. On a terminal, control characters are
/// escaped. If messages were discarded because it was too slow, it ends with a failure; with
/// --json, the next message says so instead.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spinwire sub --topic 'quotes/>' --topic 'news/*'
  spinwire sub --url tcp://broker:55555 --topic orders/new --count 1 --timeout 30
  spinwire sub --topic '>' --json > recording.jsonl")]
pub(crate) struct Subscribe {
    #[command(flatten)]
    connection: Connection,

    #[command(flatten)]
    listen: Listen,

    #[command(flatten)]
    format: Format,
}

impl Subscribe {
    pub(crate) fn run(self) -> Result<()> {
        let (_, receiver) = self.connection.open()?;
        let printer = Printer {
            output: Output::new(),
            format: self.format,
        };
        match self.listen.run(receiver, printer) {
            // With no count, how much to take was up to the reader.
            Err(error) if error.is::<ClosedPipe>() && self.listen.count.is_none() => Ok(()),
            outcome => outcome,
        }
    }
}

struct Printer {
    output: Output,
    format: Format,
}

impl Consumer for Printer {
    fn take(&mut self, message: &Message<'_>, _: &mut Context<'_>) -> Result<Taken> {
        match self.output.line(|line| self.format.write(message, line)) {
            Ok(()) => self.output.flush_if_full().map(|()| Taken::Counted),
            Err(reason) => Ok(Taken::Failed(reason)),
        }
    }

    fn idle(&mut self) -> Result<()> {
        self.output.flush()
    }

    fn marks_gaps(&self) -> bool {
        self.format.json
    }

    fn check(&mut self) -> Result<()> {
        output::ensure_reader()
    }
}
