//! `spinwire browse`

use std::time::Duration;

use anyhow::Result;

use crate::connection::Connection;
use crate::output::ClosedPipe;
use crate::print::{Format, Printer};
use crate::queue::Selection;
use crate::{listen, options};

/// Print a queue's messages, oldest first, and leave them there
///
/// Messages are printed as `sub` prints them. It ends by itself at the end of the queue.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spinwire browse --queue orders --count 10
  spinwire browse --queue orders --json > backup.jsonl")]
pub(crate) struct Browse {
    #[command(flatten)]
    connection: Connection,

    /// The queue to look at
    #[arg(short, long, value_parser = options::queue_name)]
    queue: String,

    #[command(flatten)]
    selection: Selection,

    /// Print at most this many messages
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,

    /// Take this much silence, from a broker that still answers, for the end of the queue
    #[arg(long, value_name = "SECS", default_value = "1", value_parser = options::duration)]
    timeout: Duration,

    #[command(flatten)]
    format: Format,
}

impl Browse {
    pub(crate) fn run(self) -> Result<()> {
        let (_, receiver) = self.connection.open_without_journal()?;
        let (printer, config) = (Printer::new(self.format), self.selection.of(&self.queue));
        let wanted = self.count.unwrap_or(u64::MAX);
        match listen::browse(receiver, printer, config, wanted, self.timeout) {
            Err(error) if error.is::<ClosedPipe>() && self.count.is_none() => Ok(()),
            outcome => outcome,
        }
    }
}
