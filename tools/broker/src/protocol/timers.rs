//! Time limits and housekeeping, done in one sweep a second while anything has a time limit.

use std::time::Duration;

use spinwire_codec::LoginKind;
use spinwire_runtime::Nanos;

use super::connection::Phase;
use super::{BrokerCore, ConnectionId, Status, refusal};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// A buffer shrinks once it has been mostly unused from one trim to the next.
const SWEEPS_PER_TRIM: u64 = 2;

/// How long a closing connection has to take its last responses and close its own side.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Timers {
    next_sweep: Option<Nanos>,
    sweeps: u64,
}

impl Timers {
    pub(super) fn start(&mut self, now: Nanos) {
        self.next_sweep.get_or_insert(now + SWEEP_INTERVAL);
    }
}

impl BrokerCore {
    /// When [`handle_timeout`](Self::handle_timeout) next has something to do, unless the log's
    /// worker makes a step first. It is in the past if there is something now.
    #[inline]
    pub fn deadline(&self) -> Nanos {
        match self.wants_turn() {
            true => Nanos(0),
            false => self.timers.next_sweep.unwrap_or(Nanos::NEVER),
        }
    }

    /// Ends a turn: acknowledges and delivers what is synced, and asks for a sync of the rest. Once
    /// a second it also ends what has run out of time, and gives back unused memory.
    ///
    /// If this call is late, the broker was not running, so the delay is not held against a client.
    #[inline]
    pub fn handle_timeout(&mut self, now: Nanos) {
        let any_stalled = !self.stalled.is_empty();
        if any_stalled {
            self.catch_up_with_disk();
            self.retry_stalled(now);
        }
        let due = self.timers.next_sweep.filter(|&due| now >= due);
        if let Some(due) = due {
            self.sweep(now, now - due);
        }
        if due.is_some() || any_stalled || self.wants_turn() || self.awaits_worker() {
            self.take_turn();
        }
    }

    #[cold]
    fn sweep(&mut self, now: Nanos, delay: Duration) {
        self.timers.sweeps += 1;
        let trim = self.timers.sweeps.is_multiple_of(SWEEPS_PER_TRIM);
        let mut overdue = Vec::new();
        let mut buffer_bytes = 0;
        for (id, connection) in self.connections.iter_mut() {
            connection.deadline = connection.deadline + delay;
            if connection.status() == Status::Congested {
                // Its keepalives may be among the bytes that the broker is leaving unread.
                connection.note_sign_of_life(now);
            }
            if now >= connection.deadline {
                overdue.push(id);
            }
            if trim {
                connection.trim();
            }
            connection.report_discards();
            buffer_bytes += connection.reserved_bytes();
        }
        self.counters.buffer_bytes.set(buffer_bytes as u64);
        self.sweep_guaranteed();
        let goes_on = self.connections.len() > 0 || self.has_lingerers();
        self.timers.next_sweep = goes_on.then(|| now + SWEEP_INTERVAL);
        overdue.into_iter().for_each(|id| self.time_out(id, now));
    }

    fn time_out(&mut self, id: ConnectionId, now: Nanos) {
        let refusal = match self.connections[id].phase {
            Phase::LoggingIn => refusal::LOGIN_TIMED_OUT,
            Phase::LoggedIn(_) => refusal::SILENT,
            Phase::Closing | Phase::Expired => {
                self.connections[id].phase = Phase::Expired;
                return self.connections.mark_changed(id);
            }
        };
        self.dismiss(id, now, LoginKind::Login, refusal);
        self.counters.timeouts.add(1);
    }

    pub(super) fn start_closing(&mut self, id: ConnectionId, now: Nanos) {
        self.log_out(id);
        self.connections[id].deadline = now + CLOSE_TIMEOUT;
        self.connections.mark_changed(id);
    }
}
