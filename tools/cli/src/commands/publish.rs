//! `spinwire pub`

use anyhow::Result;
use bumpalo::Bump;
use clap::ArgGroup;
use spinwire::{PreparedDestination, Session};

use crate::compose::{Envelope, Next, Payloads, at_line};
use crate::connection::{self, Connection};
use crate::{input, json, options};

/// Publish a message, a file, or each line of standard input
///
/// Lines are sent as they are read, without their newlines. When the broker is slow, pub waits for
/// it. It fails if any message was rejected, was left unsent or may have been lost with a
/// connection, and it stops at the first line that cannot be sent.
#[derive(clap::Args)]
#[command(group(ArgGroup::new("to").args(["topic", "queue", "json"]).required(true).multiple(true)))]
#[command(after_help = "\
Examples:
  spinwire pub --topic quotes/eur --message 1.0842
  tail -F app.log | spinwire pub --url tcp://broker:55555 --topic logs/app --text
  spinwire pub --topic orders/new --file order.json --property qty:i64=500
  spinwire pub --json < recording.jsonl")]
pub(crate) struct Publish {
    #[command(flatten)]
    connection: Connection,

    /// Send to this topic
    #[arg(short, long, value_parser = options::topic, conflicts_with = "queue")]
    topic: Option<PreparedDestination>,

    /// Send to this queue
    #[arg(short, long, value_parser = options::queue)]
    queue: Option<PreparedDestination>,

    #[command(flatten)]
    payloads: Payloads,

    /// Read a whole message a line, as `sub --json` prints them; --topic or --queue redirects them
    #[arg(long, conflicts_with_all = ["Payloads", "Envelope", "correlation_id", "reply_to"])]
    json: bool,

    #[command(flatten)]
    envelope: Envelope,

    /// Set the correlation id
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,

    /// Set the topic that replies go to
    #[arg(long, value_name = "TOPIC", value_parser = options::topic)]
    reply_to: Option<PreparedDestination>,
}

impl Publish {
    pub(crate) fn run(self) -> Result<()> {
        // With the receiver dropped, events are only logged.
        let (mut session, _) = self.connection.open()?;
        let outcome = match self.topic.as_ref().or(self.queue.as_ref()) {
            Some(to) if !self.json => self.send_payloads(&mut session, to),
            to => self.send_json_lines(&mut session, to),
        };
        outcome.and(connection::close(session))
    }

    fn send_payloads(&self, session: &mut Session, to: &PreparedDestination) -> Result<()> {
        let arena = Bump::new();
        let mut template = self.envelope.template(&arena);
        template.headers.correlation_id = self.correlation_id.as_ref().map(Into::into);
        template.headers.reply_to = self.reply_to.as_ref().map(PreparedDestination::destination);
        self.for_each(|payload| Ok(session.publish(to, template.fill(payload)?)?))
    }

    fn send_json_lines(
        &self,
        session: &mut Session,
        to: Option<&PreparedDestination>,
    ) -> Result<()> {
        let mut arena = Bump::new();
        self.for_each(|line| {
            let Some(line) = input::content(line) else {
                return Ok(());
            };
            arena.reset();
            let message: json::Message<'_> = json::parse(line)?;
            let outgoing = message.to_wire(&arena)?;
            Ok(match to {
                Some(to) => session.publish(to, outgoing),
                None => session.publish(message.destination()?, outgoing),
            }?)
        })
    }

    fn for_each(&self, mut send: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.payloads.for_each(|next| match next {
            Next::Payload(payload, line) => send(payload).map_err(|error| at_line(error, line)),
            Next::Pause => Ok(()),
        })
    }
}
