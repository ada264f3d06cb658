//! Taking messages until a count or a silence, for `sub`, `reply` and `browse`.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use clap::ArgGroup;
use spinwire::{
    Context, DropReason, Error, Event, Flow, FlowConfig, FlowState, Handler, Message, Receiver,
    Session, State,
};

use crate::interrupt::{CHECK_INTERVAL, Interrupt};
use crate::queue::{Selection, Withdrawal};
use crate::{connection, logger, options};

/// The least time between two notes that the broker has discarded messages.
const NOTE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(group(ArgGroup::new("from").args(["topics", "queue"]).required(true)))]
pub(crate) struct Listen {
    /// Subscribe to this topic filter; may repeat
    ///
    /// `*` ends a level and matches the rest of it, and a last level `>` matches one or more
    /// levels. `#share/GROUP/FILTER` shares the messages among a group.
    #[arg(short, long = "topic", value_name = "FILTER", value_parser = options::filter)]
    #[arg(conflicts_with_all = ["selector", "create"])]
    topics: Vec<String>,

    /// Take the messages of this queue, which removes them from it
    #[arg(short, long, value_parser = options::queue_name)]
    pub(crate) queue: Option<String>,

    #[command(flatten)]
    selection: Selection,

    /// Create the queue if there is none
    #[arg(long)]
    create: bool,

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

    /// Completes the work on all that it has taken, which is then acknowledged.
    fn flush(&mut self) -> Result<()>;

    /// Whether to flush although more messages are waiting.
    fn is_full(&self) -> bool {
        false
    }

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

enum Source {
    Topics,
    Queue(Withdrawal),
    Browser(Flow),
}

impl Listen {
    pub(crate) fn run(&self, mut receiver: Receiver, consumer: impl Consumer) -> Result<()> {
        let wanted = self.count.unwrap_or(u64::MAX);
        let (source, interrupt) = match &self.queue {
            None => {
                receiver.session().subscribe_all(&self.topics)?;
                (Source::Topics, Interrupt::default())
            }
            Some(queue) => {
                let config = match self.create {
                    true => self.selection.of(queue).create_if_missing(),
                    false => self.selection.of(queue),
                };
                let withdrawal = Withdrawal::start(receiver.session(), config, wanted)?;
                (Source::Queue(withdrawal), Interrupt::catch()?)
            }
        };
        logger::say("ready");
        let tally = Tally::new(consumer, source, wanted);
        let counted = tally.run(receiver, self.timeout.unwrap_or(Duration::MAX), &interrupt)?;
        if let Some(count) = self.count.filter(|&count| counted < count) {
            bail!("timed out after {counted} of {count} messages");
        }
        Ok(())
    }
}

/// Shows `consumer` up to `wanted` of a queue's messages. The protocol does not mark the last, so a
/// silence of `quiet` from a broker that still answers stands for the end.
pub(crate) fn browse(
    mut receiver: Receiver,
    consumer: impl Consumer,
    config: FlowConfig,
    wanted: u64,
    quiet: Duration,
) -> Result<()> {
    let flow = receiver.session().bind(config.browse());
    let source = Source::Browser(flow.map_err(connection::blame)?);
    let tally = Tally::new(consumer, source, wanted);
    tally.run(receiver, quiet, &Interrupt::default()).map(drop)
}

/// Whether the broker answers a request that changes nothing. All that it sent before has then come.
fn answers(session: &mut Session) -> bool {
    let reconnects = session.counters().reconnects;
    let answer = session.unsubscribe("spinwire/none");
    matches!(answer, Ok(()) | Err(Error::Subscription { .. }))
        && session.counters().reconnects == reconnects
}

struct Tally<C> {
    consumer: C,
    source: Source,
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

impl<C: Consumer> Tally<C> {
    fn new(consumer: C, source: Source, wanted: u64) -> Self {
        Self {
            consumer,
            source,
            wanted,
            counted: 0,
            failed: 0,
            heard: true,
            gaps: 0,
            noted_at: None,
            fatal: None,
        }
    }

    /// Returns how many messages it counted.
    fn run(
        mut self,
        mut receiver: Receiver,
        timeout: Duration,
        interrupt: &Interrupt,
    ) -> Result<u64> {
        let drained = self.drain(&mut receiver, timeout, interrupt);
        let flushed = self.flush();
        match self.source {
            Source::Queue(withdrawal) => withdrawal.end(receiver.session()),
            // A flow that outlives its receiver logs an error at the next message.
            Source::Browser(flow) => drop(receiver.session().unbind(&flow)),
            Source::Topics => {}
        }
        self.fatal.map_or(flushed.and(drained), Err)?;
        ensure!(
            self.gaps == 0 || self.consumer.marks_gaps(),
            "messages were discarded; received: {}, gaps: {}",
            self.counted,
            self.gaps
        );
        ensure!(self.failed == 0, "messages skipped: {}", self.failed);
        Ok(self.counted)
    }

    fn drain(
        &mut self,
        receiver: &mut Receiver,
        timeout: Duration,
        interrupt: &Interrupt,
    ) -> Result<()> {
        let mut silence = Duration::ZERO;
        while !self.is_done() || self.owes_acknowledgements() {
            interrupt.check()?;
            if receiver.poll_with(self) > 0 {
                continue;
            }
            self.flush()?;
            // Events are not messages, so they do not end a silence.
            if std::mem::take(&mut self.heard) || self.is_browser_cut_off() {
                silence = Duration::ZERO;
            }
            let (start, limit) = (Instant::now(), CHECK_INTERVAL.min(timeout - silence));
            let woken = receiver.wait(limit);
            // Time spent suspended is not silence: messages may be waiting in the socket.
            silence += start.elapsed().min(limit);
            if woken {
                continue;
            }
            ensure!(
                receiver.session().state() != State::Closed,
                "the session has closed"
            );
            if silence < timeout {
                self.consumer.check()?;
            } else if !matches!(self.source, Source::Browser(_))
                || answers(receiver.session()) && !receiver.wait(Duration::ZERO)
            {
                break;
            } else {
                silence = Duration::ZERO;
            }
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.counted == self.wanted || self.fatal.is_some()
    }

    fn owes_acknowledgements(&self) -> bool {
        self.fatal.is_none() && matches!(&self.source, Source::Queue(it) if it.is_held_up())
    }

    fn is_browser_cut_off(&self) -> bool {
        matches!(&self.source, Source::Browser(flow) if flow.state() == FlowState::Binding)
    }

    fn flush(&mut self) -> Result<()> {
        let flushed = self.consumer.flush();
        match (&mut self.source, &flushed) {
            (Source::Queue(withdrawal), Ok(())) => withdrawal.acknowledge(),
            (Source::Queue(withdrawal), Err(_)) => withdrawal.abandon(),
            _ => {}
        }
        flushed
    }

    #[inline]
    fn take(&mut self, message: &Message<'_>, context: &mut Context<'_>) -> Result<()> {
        let taken = self.consumer.take(message, context)?;
        match (&mut self.source, &taken) {
            (Source::Queue(withdrawal), Taken::Counted) => withdrawal.take(message),
            (Source::Queue(withdrawal), _) => withdrawal.pass_over(),
            _ => {}
        }
        match taken {
            Taken::Counted => self.counted += 1,
            Taken::Ignored => {}
            Taken::Failed(reason) => {
                self.failed += 1;
                log::warn!("skipped a message to {:?}: {reason:#}", message.topic());
            }
        }
        if self.consumer.is_full() || self.is_done() {
            self.flush()?;
        }
        Ok(())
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
        if let Err(error) = self.take(message, context) {
            self.fatal = Some(error);
        }
    }

    /// The library logs every event itself.
    fn on_event(&mut self, event: &Event<'_>, _: &mut Context<'_>) {
        match (event, &self.source) {
            _ if self.is_done() && !self.owes_acknowledgements() => {}
            (Event::Reconnected { .. }, Source::Topics) => {
                log::warn!("any messages published during the outage were missed");
            }
            (Event::FlowStandby(flow), _) => {
                log::warn!("standing by: another consumer has {flow}");
            }
            (
                Event::Dropping(DropReason::Undecodable(_)),
                Source::Queue(_) | Source::Browser(_),
            ) => {
                self.failed += 1;
            }
            (
                Event::Down { .. }
                | Event::SubscriptionFailed { .. }
                | Event::FlowDown { .. }
                | Event::FlowStopped { .. },
                _,
            ) => self.fatal = Some(anyhow!("cut off after {} messages", self.counted)),
            _ => {}
        }
    }
}
