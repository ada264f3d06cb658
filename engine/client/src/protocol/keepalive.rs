//! Telling a live broker from a dead one, and learning how much of what was sent it has read.

use std::mem;
use std::time::Duration;

use spinwire_runtime::Nanos;

use super::Outbound;
use crate::Config;

pub(super) enum Verdict {
    /// Send a keepalive.
    Ask,
    /// The last one has not left yet.
    Wait,
    /// The broker has been silent for this long.
    Dead(Duration),
}

/// Counts unanswered keepalives instead of measuring silence, so that a pause of this process is
/// not held against the broker.
#[derive(Default)]
pub(super) struct Liveness {
    next_tick: Option<Nanos>,
    heard: bool,
    silent_ticks: u32,
    bytes_at_last_tick: u64,
    /// Keepalives sent whose answers are still to come.
    outstanding: u32,
    /// After this many more answers, the broker has read this many messages.
    mark: Option<(u32, u64)>,
    /// The messages that the broker has read, or that have been reported as in doubt.
    accounted: u64,
}

impl Liveness {
    #[inline]
    pub(super) fn deadline(&self) -> Nanos {
        self.next_tick.unwrap_or(Nanos::NEVER)
    }

    pub(super) fn start(&mut self, now: Nanos, config: &Config) {
        let interval = config.keepalive_interval;
        self.next_tick = (!interval.is_zero()).then(|| now + interval);
    }

    /// A keepalive follows the last of the `sent` messages, so its answer covers them all.
    pub(super) fn note_last_ask(&mut self, sent: u64) {
        self.next_tick = None;
        self.outstanding = self.outstanding.saturating_add(1);
        self.mark = Some((self.outstanding, sent));
    }

    /// Whether the keepalive of [`note_last_ask`](Self::note_last_ask) is still unanswered.
    pub(super) fn awaits_last_answer(&self) -> bool {
        self.mark.is_some()
    }

    /// Ends the connection, and returns how many of the `sent` messages were left in doubt.
    pub(super) fn stop(&mut self, sent: u64) -> u64 {
        let unconfirmed = self.unconfirmed(sent);
        *self = Self::default();
        self.confirm(sent);
        unconfirmed
    }

    pub(super) fn unconfirmed(&self, sent: u64) -> u64 {
        sent - self.accounted
    }

    pub(super) fn confirm(&mut self, sent: u64) {
        self.accounted = sent;
    }

    /// Any bytes at all show that the broker is alive.
    #[inline]
    pub(super) fn note_input(&mut self) {
        self.heard = true;
    }

    /// The broker reads in order, so its answer covers the messages before that keepalive.
    pub(super) fn note_answer(&mut self) {
        self.outstanding = self.outstanding.saturating_sub(1);
        match self.mark.take() {
            Some((..=1, sent)) => self.confirm(sent),
            mark => self.mark = mark.map(|(answers, sent)| (answers - 1, sent)),
        }
    }

    pub(super) fn tick(
        &mut self,
        now: Nanos,
        listening: bool,
        outbound: &Outbound,
        config: &Config,
    ) -> Verdict {
        self.start(now, config);
        let held_up = outbound.has_control();
        // Behind a long frame a keepalive cannot leave, but a broker that takes the frame is alive.
        let bytes = outbound.bytes_written();
        let advancing = mem::replace(&mut self.bytes_at_last_tick, bytes) != bytes;
        if mem::take(&mut self.heard) || !listening || (held_up && advancing) {
            self.silent_ticks = 0;
        } else {
            self.silent_ticks += 1;
        }
        if self.silent_ticks >= config.keepalive_limit {
            return Verdict::Dead(config.keepalive_interval.saturating_mul(self.silent_ticks));
        }
        if held_up {
            return Verdict::Wait;
        }
        self.outstanding = self.outstanding.saturating_add(1);
        self.mark
            .get_or_insert((self.outstanding, outbound.direct.sent()));
        Verdict::Ask
    }
}
