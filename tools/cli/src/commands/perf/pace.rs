//! When messages are sent, and when sending stops.

use std::num::NonZeroU64;
use std::time::Duration;

/// The most in flight. Both are far below what a broker holds for a subscriber, so it has no cause
/// to discard.
const WINDOW_BYTES: usize = 1 << 20;
const WINDOW_MESSAGES: usize = 8192;

const NANOS_PER_SECOND: u128 = 1_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    /// As fast as the window allows.
    Flood,
    OneAtATime,
    /// This many a second.
    Scheduled(NonZeroU64),
}

/// Sending stops at whichever comes first.
#[derive(Clone, Copy)]
pub(super) struct Limit {
    pub(super) messages: u64,
    pub(super) time: Duration,
}

impl Pace {
    /// How many messages of this size may be in flight.
    pub(super) fn window(self, size: usize) -> u64 {
        match self {
            Self::OneAtATime => 1,
            _ => (WINDOW_BYTES / size.max(1)).clamp(1, WINDOW_MESSAGES) as u64,
        }
    }

    /// How many messages to send, and when to stop even if some are left.
    pub(super) fn extent(self, limit: Limit) -> (u64, Duration) {
        let due = self.due_by(limit.time - Duration::from_nanos(1));
        let cut_off = match self {
            Self::Scheduled(_) => with_grace(limit.time),
            _ => limit.time,
        };
        (due.min(limit.messages), cut_off)
    }

    /// How long after the start the message with this number, from 0, is due.
    #[inline]
    pub(super) fn due_after(self, number: u64) -> Duration {
        let Self::Scheduled(rate) = self else {
            return Duration::ZERO;
        };
        let nanos = (u128::from(number) * NANOS_PER_SECOND).div_ceil(rate.get().into());
        Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX))
    }

    /// How many messages are due by this time after the start.
    #[inline]
    pub(super) fn due_by(self, elapsed: Duration) -> u64 {
        let Self::Scheduled(rate) = self else {
            return u64::MAX;
        };
        let earlier = elapsed.as_nanos().saturating_mul(rate.get().into()) / NANOS_PER_SECOND;
        (earlier + 1).try_into().unwrap_or(u64::MAX)
    }
}

/// The time within which a schedule of this length counts as held.
pub(super) fn with_grace(planned: Duration) -> Duration {
    planned.saturating_add(planned / 20 + Duration::from_millis(500))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_due_exactly_at_its_time() {
        for pace in [1, 3, 999_983].map(|rate| Pace::Scheduled(rate.try_into().unwrap())) {
            for number in [1, 2, 7, 1_000_000] {
                let time = pace.due_after(number);
                assert_eq!(pace.due_by(time - Duration::from_nanos(1)), number);
                assert_eq!(pace.due_by(time), number + 1);
            }
        }
    }
}
