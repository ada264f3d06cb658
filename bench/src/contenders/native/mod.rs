//! spinwire through its public Rust API: one call a message, and default sizes throughout.

pub(super) mod guaranteed;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use spinwire::{
    Config, InlineSession, Message, Mode, Optimize, PreparedDestination, Receiver, Retries,
    Session, State, WaitStrategy,
};

use super::Client;
use crate::cases::Case;
use crate::workload::{Messages, TOPIC};
use crate::{Core, frames};

/// What the modes share: a subscribed session, and its way of publishing.
struct Publisher<M: Mode> {
    session: Session<M>,
    destination: PreparedDestination,
    messages: Messages,
}

impl<M: Mode> Publisher<M> {
    fn new(mut session: Session<M>, messages: Messages) -> Result<Self> {
        session.subscribe(TOPIC.text)?;
        let destination = PreparedDestination::topic(TOPIC.text)?;
        Ok(Self {
            session,
            destination,
            messages,
        })
    }

    #[inline]
    fn publish(&mut self, index: u64) -> Result<()> {
        Ok(frames::with_outgoing(
            self.messages,
            index,
            // As in an application, each shape of message has a call of its own.
            #[inline(always)]
            |message| self.session.publish(&self.destination, message),
        )?)
    }

    #[inline]
    fn check_connected(&self) -> Result<()> {
        ensure!(
            self.session.state() == State::Connected,
            "the session went down"
        );
        Ok(())
    }
}

#[derive(Default)]
struct Tally {
    received: u64,
    digest: u64,
}

impl Tally {
    #[inline(always)]
    fn add(&mut self, message: &Message, rich: bool) {
        self.received += 1;
        self.digest += frames::digest(message, rich).unwrap_or(0);
    }
}

fn config(far_end: SocketAddr) -> Result<Config> {
    Ok(Config::from_url(&format!("tcp://{far_end}"))?.reconnect_retry_count(Retries::Count(0)))
}

/// A reactor that never yielded would keep the far end waiting for a time slice.
fn yielding(config: Config) -> Config {
    config
        .optimize_for(Optimize::Latency)
        .reactor_wait(WaitStrategy::Yield)
}

/// An inline session that also flushes after each `FLUSH_EVERY` messages, unless that is zero.
pub(super) struct Inline<const FLUSH_EVERY: u64 = 0> {
    publisher: Publisher<spinwire::Inline>,
    tally: Tally,
}

impl<const FLUSH_EVERY: u64> Client for Inline<FLUSH_EVERY> {
    fn connect(far_end: SocketAddr, case: &Case) -> Result<Self> {
        let session =
            InlineSession::connect_inline(config(far_end)?.optimize_for(Optimize::Latency))?;
        Ok(Self {
            publisher: Publisher::new(session, case.messages)?,
            tally: Tally::default(),
        })
    }

    #[inline]
    fn publish(&mut self, index: u64) -> Result<()> {
        self.publisher.publish(index)?;
        // Only zero is a multiple of zero.
        if (index + 1).is_multiple_of(FLUSH_EVERY) {
            self.flush()?;
        }
        Ok(())
    }

    #[inline]
    fn flush(&mut self) -> Result<()> {
        Ok(self.publisher.session.flush()?)
    }

    #[inline]
    fn poll(&mut self) -> Result<u64> {
        let rich = self.publisher.messages.is_rich();
        self.publisher
            .session
            .poll(|message, _| self.tally.add(message, rich));
        self.publisher.check_connected()?;
        Ok(self.tally.received)
    }

    fn writes(&self) -> Result<u64> {
        Ok(self.publisher.session.counters().writes)
    }

    fn digest(&self) -> Option<u64> {
        Some(self.tally.digest)
    }
}

/// A detached session, whose reactor shares the other core with the blocking far end. Unless it
/// `SPINS`, it waits as it does by default.
pub(super) struct Detached<const SPINS: bool> {
    publisher: Publisher<spinwire::Detached>,
    receiver: Receiver,
    tally: Tally,
}

impl<const SPINS: bool> Client for Detached<SPINS> {
    fn connect(far_end: SocketAddr, case: &Case) -> Result<Self> {
        let mut config = config(far_end)?.reactor_core(Core::FarEnd as usize);
        if SPINS {
            config = yielding(config);
        }
        let (session, receiver) = Session::connect(config)?;
        Ok(Self {
            publisher: Publisher::new(session, case.messages)?,
            receiver,
            tally: Tally::default(),
        })
    }

    #[inline]
    fn publish(&mut self, index: u64) -> Result<()> {
        self.publisher.publish(index)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn poll(&mut self) -> Result<u64> {
        let rich = self.publisher.messages.is_rich();
        self.receiver
            .poll(|message, _| self.tally.add(message, rich));
        self.publisher.check_connected()?;
        Ok(self.tally.received)
    }

    #[inline]
    fn wait_for(&mut self, total: u64) -> Result<Instant> {
        while self.poll()? < total {
            // Going down is an event, which ends the wait.
            self.receiver.wait(Duration::MAX);
        }
        Ok(Instant::now())
    }

    fn writes(&self) -> Result<u64> {
        Ok(self.publisher.session.counters().writes)
    }

    fn digest(&self) -> Option<u64> {
        Some(self.tally.digest)
    }
}
