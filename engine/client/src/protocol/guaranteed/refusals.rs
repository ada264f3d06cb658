//! Backing off from a broker that keeps refusing or ending a flow.

use std::time::Duration;

use spinwire_runtime::Nanos;

use crate::Config;

/// A run of refusals. It ends when the flow has carried traffic, or has lasted.
#[derive(Default)]
pub(super) struct Refusals {
    count: u32,
    granted_at: Option<Nanos>,
}

impl Refusals {
    pub(super) fn count(&self) -> u32 {
        self.count
    }

    /// Counts another, and returns the pause before asking again, which is none for the first.
    pub(super) fn add(&mut self, now: Nanos, config: &Config) -> Duration {
        if (self.granted_at.take()).is_some_and(|since| now - since >= config.reconnect_max_delay) {
            self.clear();
        }
        let pause = (self.count.checked_sub(1)).map_or(Duration::ZERO, |it| config.back_off(it));
        self.count = self.count.saturating_add(1);
        pause
    }

    pub(super) fn note_success(&mut self, now: Nanos) {
        self.granted_at = Some(now);
    }

    #[inline(always)]
    pub(super) fn clear(&mut self) {
        self.count = 0;
    }
}
