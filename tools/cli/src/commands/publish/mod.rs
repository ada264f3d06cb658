//! `spinwire pub`

mod outcomes;
mod sender;

use std::sync::Arc;
use std::{panic, thread};

use anyhow::Result;
use bumpalo::Bump;
use clap::ArgGroup;
use spinwire::{Destination, PreparedDestination};

use self::outcomes::Outcomes;
use self::sender::{Run, Sender};
use crate::compose::{Envelope, Next, Payloads, at_line};
use crate::connection::Connection;
use crate::interrupt::Interrupt;
use crate::json::DeliveryMode;
use crate::{input, json, options};

/// Publish a message, a file, or each line of standard input
///
/// Lines are sent as they are read, without their newlines. When the broker is slow, pub waits for
/// it. It fails if any message was rejected, was left unsent or may have been lost with a
/// connection, and it stops at the first line that cannot be sent.
///
/// With --persistent it waits through outages until the broker has answered for every message, and
/// names the lines that were rejected. With journal=FOLDER in the URL, what one run leaves
/// unconfirmed is sent by the next.
#[derive(clap::Args)]
#[command(group(ArgGroup::new("to").args(["topic", "queue", "json"]).required(true).multiple(true)))]
#[command(group(ArgGroup::new("guaranteed").args(["persistent", "queue", "json"]).multiple(true)))]
#[command(after_help = "\
Examples:
  spinwire pub --topic quotes/eur --message 1.0842
  tail -F app.log | spinwire pub --url tcp://broker:55555 --topic logs/app --text
  spinwire pub --topic orders/new --file order.json --property qty:i64=500
  spinwire pub --queue orders --create --persistent < orders.txt
  spinwire pub --json < recording.jsonl")]
pub(crate) struct Publish {
    #[command(flatten)]
    connection: Connection,

    /// Send to this topic
    #[arg(short, long, value_parser = options::topic, conflicts_with = "queue")]
    topic: Option<PreparedDestination>,

    /// Send to this queue. Without --persistent the messages are non-persistent, and still confirmed
    #[arg(short, long, value_parser = options::queue_name)]
    queue: Option<String>,

    /// Create the queue if there is none
    #[arg(long, requires = "queue", conflicts_with = "topic")]
    create: bool,

    /// Send guaranteed messages, and wait until the broker has stored each one
    #[arg(long)]
    persistent: bool,

    /// Print what becomes of each guaranteed line: accepted, acknowledged, rejected or unconfirmed
    #[arg(long, requires = "guaranteed", conflicts_with = "Payloads")]
    outcomes: bool,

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
        if let Some(queue) = self.queue.as_deref().filter(|_| self.create) {
            // A journal's messages leave as soon as its session connects, and need the queue.
            let (mut session, _) = self.connection.open_without_journal()?;
            session.provision(queue)?;
        }
        let (session, receiver) = self.connection.open()?;
        let (interrupt, run) = (Interrupt::catch()?, Arc::new(Run::new()));
        let outcomes = Outcomes::new(Arc::clone(&run), self.outcomes);
        // Reading may block for good, so it has a thread that can be left behind.
        let sending = thread::Builder::new().spawn(move || {
            let mut sender = Sender { session, run };
            let sent = panic::catch_unwind(panic::AssertUnwindSafe(|| self.send(&mut sender)));
            let finished = sender.finish();
            sent.map(|sent| sent.and(finished))
        })?;
        outcomes.follow(receiver, &interrupt)?;
        let sent = sending.join().flatten();
        sent.unwrap_or_else(|cause| panic::resume_unwind(cause))
    }

    fn send(&self, sender: &mut Sender) -> Result<()> {
        let queue = self.queue.as_deref().map(options::queue).transpose()?;
        match self.topic.as_ref().or(queue.as_ref()) {
            Some(to) if !self.json => {
                self.send_payloads(sender, to, self.mode_for(to.destination()))
            }
            to => self.send_json_lines(sender, to),
        }
    }

    /// A queue makes a direct message non-persistent anyway, but would drop it without a word when full.
    fn mode_for(&self, to: Destination<'_>) -> DeliveryMode {
        match to {
            _ if self.persistent => DeliveryMode::Persistent,
            Destination::Queue(_) => DeliveryMode::NonPersistent,
            Destination::Topic(_) => DeliveryMode::Direct,
        }
    }

    fn send_payloads(
        &self,
        sender: &mut Sender,
        to: &PreparedDestination,
        mode: DeliveryMode,
    ) -> Result<()> {
        let arena = Bump::new();
        let mut template = self.envelope.template(&arena);
        template.headers.correlation_id = self.correlation_id.as_ref().map(Into::into);
        template.headers.reply_to = self.reply_to.as_ref().map(PreparedDestination::destination);
        self.for_each(|payload, number| sender.send(to, template.fill(payload)?, mode, number))
    }

    fn send_json_lines(&self, sender: &mut Sender, to: Option<&PreparedDestination>) -> Result<()> {
        let mut arena = Bump::new();
        self.for_each(|line, number| {
            let Some(line) = input::content(line) else {
                return Ok(());
            };
            arena.reset();
            let message: json::Message<'_> = json::parse(line)?;
            let outgoing = message.to_wire(&arena)?;
            let to = match to {
                Some(to) => to,
                None => &message.destination()?,
            };
            let mode = message
                .delivery_mode()
                .unwrap_or_else(|| self.mode_for(to.destination()));
            sender.send(to, outgoing, mode, number)
        })
    }

    /// A payload that is not a line has the number zero.
    fn for_each(&self, mut send: impl FnMut(&[u8], u64) -> Result<()>) -> Result<()> {
        self.payloads.for_each(|next| match next {
            Next::Payload(payload, line) => {
                send(payload, line.unwrap_or(0)).map_err(|error| at_line(error, line))
            }
            Next::Pause => Ok(()),
        })
    }
}
