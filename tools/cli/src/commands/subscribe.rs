//! `spinwire sub`

use anyhow::Result;

use crate::connection::Connection;
use crate::listen::Listen;
use crate::output::ClosedPipe;
use crate::print::{Format, Printer};

/// Subscribe or take from a queue, and print a message a line
///
/// Prints `ready` on standard error once the broker has confirmed the subscriptions. Bytes and text
/// are printed as they are, and maps and streams as JSON. On a terminal, control characters are
/// escaped. If messages were discarded because it was too slow, it ends with a failure; with
/// --json, the next message says so instead.
///
/// A queue's message is acknowledged, and so removed, only once it has been written out.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spinwire sub --topic 'quotes/>' --topic 'news/*'
  spinwire sub --url tcp://broker:55555 --topic orders/new --count 1 --timeout 30
  spinwire sub --queue orders --create --count 100 >> orders.txt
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
        let (_, receiver) = self.connection.open_without_journal()?;
        // With no count, how much to take is up to the reader. But what it left in the pipe would be
        // missed from a queue.
        let reader_may_leave = self.listen.count.is_none() && self.listen.queue.is_none();
        match self.listen.run(receiver, Printer::new(self.format)) {
            Err(error) if error.is::<ClosedPipe>() && reader_may_leave => Ok(()),
            outcome => outcome,
        }
    }
}
