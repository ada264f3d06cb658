//! Subscribing and taking messages until a count or a silence, for `sub` and `reply`.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use spinwire::{Context, Event, Handler, Message, Receiver, State};

use crate::{logger, options};

/// The least time between two notes that the broker has discarded messages.
const NOTE_INTERVAL: Duration = Duration::from_secs(1);

/// How often a silence is broken to ask the consumer whether it still has a use for messages.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(crate) struct Listen {
    /// Subscribe to this topic filter; may repeat
    ///
    /// `*` ends a level and matches the rest of it, and a last level `>` matches one or more
    /// levels. `#share/GROUP/FILTER` shares the messages among a group.
    #[arg(short, long = "topic", value_name = "FILTER", required = true)]
    #[arg(value_parser = options::filter)]
    topics: Vec<String>,

    /// Stop after this many messages
    #[arg(short = 'n', long, value_name = "N")]
    pub(crate) count: Option<u64>,

    /// Stop after this much silence, which is a failure only if --count was not reached
    #[arg(long, value_name = "SECS", value_parser = options::duration)]
    timeout: Option<Duration>,
}

/// What a command does with its messages.
pub(crate) trait Consumer {
    /// An error ends the command.
    fn take(&mut self, message: &Message<'_>, context: &mut Context<'_>) -> Result<Taken>;

    /// No message is waiting.
    fn idle(&mut self) -> Result<()>;

    /// Whether its output shows where messages were discarded. If not, the exit status must.
    fn marks_gaps(&self) -> bool {
        false
    }

    /// No message has come for a while. An error ends the command.
    fn check(&mut self) -> Result<()> {
        Ok(())
    }
}

pub(crate) enum Taken {
    Counted,
    /// The message was not meant for this command.
    Ignored,
    /// The message could not be handled, which makes the command fail once it ends.
    Failed(anyhow::Error),
}

impl Listen {
    pub(crate) fn run(&self, mut receiver: Receiver, consumer: impl Consumer) -> Result<()> {
        receiver.session().subscribe_all(&self.topics)?;
        logger::say("ready");
        let mut tally = Tally {
            consumer,
            wanted: self.count.unwrap_or(u64::MAX),
            counted: 0,
            failed: 0,
            heard: true,
            gaps: 0,
            noted_at: None,
            fatal: None,
        };
        self.drain(&mut receiver, &mut tally)?;
        tally.consumer.idle()?;
        if let Some(error) = tally.fatal {
            return Err(error);
        }
        ensure!(
            tally.gaps == 0 || tally.consumer.marks_gaps(),
            "messages were discarded; received: {}, gaps: {}",
            tally.counted,
            tally.gaps
        );
        if let Some(count) = self.count.filter(|&count| tally.counted < count) {
            bail!("timed out after {} of {count} messages", tally.counted);
        }
        ensure!(tally.failed == 0, "messages skipped: {}", tally.failed);
        Ok(())
    }

    fn drain(&self, receiver: &mut Receiver, tally: &mut Tally<impl Consumer>) -> Result<()> {
        let timeout = self.timeout.unwrap_or(Duration::MAX);
        let mut silence = Duration::ZERO;
        while !tally.is_done() {
            if receiver.poll_with(tally) > 0 {
                continue;
            }
            tally.consumer.idle()?;
            // Events are not messages, so they do not end a silence.
            if std::mem::take(&mut tally.heard) {
                silence = Duration::ZERO;
            }
            let (start, limit) = (Instant::now(), CHECK_INTERVAL.min(timeout - silence));
            let woken = receiver.wait(limit);
            // Time spent suspended is not silence: messages may be waiting in the socket.
            silence += start.elapsed().min(limit);
            if !woken {
                ensure!(
                    receiver.session().state() != State::Closed,
                    "the session has closed"
                );
                if silence == timeout {
                    break;
                }
                tally.consumer.check()?;
            }
        }
        Ok(())
    }
}

struct Tally<C> {
    consumer: C,
    wanted: u64,
    counted: u64,
    failed: u64,
    /// Whether a message came since the last wait.
    heard: bool,
    /// The messages that came with the discard indication.
    gaps: u64,
    noted_at: Option<Instant>,
    fatal: Option<anyhow::Error>,
}

impl<C> Tally<C> {
    fn is_done(&self) -> bool {
        self.counted == self.wanted || self.fatal.is_some()
    }

    #[cold]
    fn note_gap(&mut self) {
        self.gaps += 1;
        if self.noted_at.is_none_or(|at| at.elapsed() >= NOTE_INTERVAL) {
            self.noted_at = Some(Instant::now());
            let counted = self.counted;
            log::warn!(
                "messages were discarded after message {counted}: this subscriber is too slow"
            );
        }
    }
}

impl<C: Consumer> Handler for Tally<C> {
    fn on_message(&mut self, message: &Message<'_>, context: &mut Context<'_>) {
        if self.is_done() {
            return;
        }
        self.heard = true;
        if message.discard_indication() {
            self.note_gap();
        }
        match self.consumer.take(message, context) {
            Ok(Taken::Counted) => self.counted += 1,
            Ok(Taken::Ignored) => {}
            Ok(Taken::Failed(reason)) => {
                self.failed += 1;
                log::warn!("skipped a message to {:?}: {reason:#}", message.topic());
            }
            Err(error) => self.fatal = Some(error),
        }
    }

    /// The library logs every event itself.
    fn on_event(&mut self, event: &Event<'_>, _: &mut Context<'_>) {
        match event {
            _ if self.is_done() => {}
            Event::Reconnected { .. } => {
                log::warn!("any messages published during the outage were missed");
            }
            Event::Down { .. } | Event::SubscriptionFailed { .. } => {
                self.fatal = Some(anyhow!("cut off after {} messages", self.counted));
            }
            _ => {}
        }
    }
}
