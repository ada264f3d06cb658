//! Handing lines to the session.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use spinwire::{Outgoing, PreparedDestination, SendError, Session};

use crate::connection;
use crate::json::DeliveryMode;

/// Keeps a `send_timeout` of zero from spinning.
const RETRY_PAUSE: Duration = Duration::from_millis(1);

const LINE_BITS: u32 = 40;

/// One run's way through its input. A message's token is its line under a random mark, which tells
/// it from the messages that other runs left in a journal.
pub(super) struct Run {
    mark: u64,
    accepted: AtomicU64,
}

/// Where a message came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Origin {
    /// Zero for a message that was not a line.
    pub(super) line: u64,
    pub(super) is_earlier_run: bool,
}

impl Run {
    pub(super) fn new() -> Self {
        Self {
            mark: fastrand::u64(1..1 << (u64::BITS - LINE_BITS)) << LINE_BITS,
            accepted: AtomicU64::new(0),
        }
    }

    /// The last line that the session has accepted.
    pub(super) fn accepted(&self) -> u64 {
        self.accepted.load(Relaxed)
    }

    pub(super) fn origin(&self, token: u64) -> Origin {
        let line = token % (1 << LINE_BITS);
        Origin {
            line,
            is_earlier_run: token - line != self.mark,
        }
    }
}

pub(super) struct Sender {
    pub(super) session: Session,
    pub(super) run: Arc<Run>,
}

impl Sender {
    #[inline]
    pub(super) fn send(
        &mut self,
        to: &PreparedDestination,
        message: Outgoing<'_>,
        mode: DeliveryMode,
        line: u64,
    ) -> Result<()> {
        match mode {
            DeliveryMode::Direct => self.session.publish(to, message),
            DeliveryMode::Persistent => self.send_guaranteed(to, message, line),
            DeliveryMode::NonPersistent => {
                self.send_guaranteed(to, message.persistent(false), line)
            }
        }?;
        self.run.accepted.store(line, Relaxed);
        Ok(())
    }

    /// Waits for room for as long as an outage lasts.
    fn send_guaranteed(
        &mut self,
        to: &PreparedDestination,
        message: Outgoing<'_>,
        line: u64,
    ) -> Result<(), SendError> {
        let token = self.run.mark | line;
        loop {
            match self.session.publish_guaranteed(to, message, token) {
                Err(SendError::BackPressured | SendError::TooManyOutcomes) => {
                    thread::sleep(RETRY_PAUSE);
                }
                verdict => return verdict,
            }
        }
    }

    /// Closes the session once every outcome is in, those of a journal's earlier runs included.
    pub(super) fn finish(mut self) -> Result<()> {
        let awaited = self.session.await_outcomes(Duration::MAX);
        connection::close(self.session).and(awaited.map_err(Into::into))
    }
}
