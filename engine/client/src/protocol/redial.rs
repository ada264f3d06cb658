//! Which host to try next, and when.

use std::time::Duration;

use spinwire_runtime::Nanos;

use crate::config::Host;
use crate::{Cause, Config, ConnectError, Retries};

const NAME_IN_USE: &str = "name already in use";

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Next {
    TryAfter(Duration),
    GiveUp,
}

/// Walks the host list in passes, each from the first host, with a growing pause between them.
pub(super) struct Redial {
    pub(super) has_generated_name: bool,
    random: fastrand::Rng,
    reconnecting: bool,
    host: usize,
    retries_on_host: u32,
    passes_left: Retries,
    pauses: u32,
    connected_at: Nanos,
    /// The last failure on each host reached in this outage.
    failures: Vec<Cause>,
}

impl Redial {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            has_generated_name: false,
            random: fastrand::Rng::with_seed(seed),
            reconnecting: false,
            host: 0,
            retries_on_host: 0,
            passes_left: Retries::Count(0),
            pauses: 0,
            connected_at: Nanos::default(),
            failures: Vec::new(),
        }
    }

    pub(super) fn host<'a>(&self, config: &'a Config) -> &'a Host {
        &config.hosts[self.host]
    }

    pub(super) fn is_reconnecting(&self) -> bool {
        self.reconnecting
    }

    /// Begins a first pass, at once.
    pub(super) fn start_connecting(&mut self, config: &Config) {
        self.start(false, config.connect_retry_count);
        self.pauses = 0;
    }

    pub(super) fn start_reconnecting(
        &mut self,
        now: Nanos,
        cause: &Cause,
        config: &Config,
    ) -> Next {
        self.start(true, config.reconnect_retry_count);
        // Another session has taken the name. Taking it back would have the two trade it for ever.
        // A generated name is nobody else's, so that was a late login of this very session.
        if matches!(cause, Cause::Refused(refusal) if refusal.says(NAME_IN_USE))
            && !self.has_generated_name
        {
            return Next::GiveUp;
        }
        // A connection that keeps being cut right after login goes on backing off.
        if now - self.connected_at >= config.reconnect_max_delay {
            self.pauses = 0;
        }
        self.next_pass(config)
    }

    fn start(&mut self, reconnecting: bool, passes: Retries) {
        self.reconnecting = reconnecting;
        self.passes_left = passes;
        (self.host, self.retries_on_host) = (0, 0);
        self.failures.clear();
    }

    /// Returns whether this ends an outage, as opposed to a connect that was asked for.
    pub(super) fn note_success(&mut self, now: Nanos) -> bool {
        self.connected_at = now;
        self.reconnecting
    }

    /// Returns what follows, and whether the failure tells the application something new.
    pub(super) fn note_failure(&mut self, cause: Cause, config: &Config) -> (Next, bool) {
        let is_news = self.reconnecting && self.failures.get(self.host) != Some(&cause);
        // During an outage even a refused password may pass: the broker's directory may be down.
        let hopeless = |cause: &Cause| !self.reconnecting && needs_other_settings(cause);
        let stay = self.retries_on_host < config.connect_retries_per_host && !hopeless(&cause);
        match self.failures.get_mut(self.host) {
            Some(last) => *last = cause,
            None => self.failures.push(cause),
        }
        let next = if stay {
            self.retries_on_host += 1;
            self.pause(config)
        } else if self.host + 1 < config.hosts.len() {
            (self.host, self.retries_on_host) = (self.host + 1, 0);
            Next::TryAfter(Duration::ZERO)
        } else if self.failures.iter().any(hopeless) {
            Next::GiveUp
        } else {
            self.next_pass(config)
        };
        (next, is_news)
    }

    fn next_pass(&mut self, config: &Config) -> Next {
        match &mut self.passes_left {
            Retries::Count(0) => return Next::GiveUp,
            Retries::Count(left) => *left -= 1,
            Retries::Forever => {}
        }
        (self.host, self.retries_on_host) = (0, 0);
        self.pause(config)
    }

    /// Between half of the current delay and all of it, so that clients do not return in step.
    fn pause(&mut self, config: &Config) -> Next {
        let half = config.back_off(self.pauses) / 2;
        self.pauses = self.pauses.saturating_add(1);
        Next::TryAfter(half.saturating_add(half.mul_f64(self.random.f64())))
    }

    pub(super) fn error(&self, config: &Config) -> ConnectError {
        let hosts = config.hosts.iter().map(Host::to_string);
        ConnectError {
            attempts: hosts.zip(self.failures.iter().cloned()).collect(),
        }
    }
}

fn needs_other_settings(cause: &Cause) -> bool {
    match cause {
        Cause::Refused(refusal) => {
            refusal.code < 500 && !refusal.says("standby") && !refusal.says(NAME_IN_USE)
        }
        Cause::Unsupported(_) => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether `next` is a pause of between half of `millis` and all of it.
    fn pauses_for(next: &Next, millis: u64) -> bool {
        let most = Duration::from_millis(millis);
        matches!(next, Next::TryAfter(pause) if (most / 2..=most).contains(pause))
    }

    #[test]
    fn pauses_double_up_to_the_limit_and_differ_between_sessions() {
        let (config, cause) = (Config::default(), Cause::ClosedByBroker);
        let [first, second] = [1, 2].map(|seed| {
            let mut redial = Redial::new(seed);
            let mut pauses = vec![redial.start_reconnecting(Nanos(0), &cause, &config)];
            pauses.extend((0..100).map(|_| redial.note_failure(cause.clone(), &config).0));
            pauses
        });
        let limits = [50, 100, 200, 400, 800, 1600].into_iter();
        for (next, limit) in first.iter().zip(limits.chain([3000; 95])) {
            assert!(pauses_for(next, limit), "{next:?} for {limit} ms");
        }
        assert_ne!(first, second);
    }

    #[test]
    fn only_a_connection_that_lasted_resets_the_pause() {
        let (config, mut redial, mut now) = (Config::default(), Redial::new(1), Nanos(0));
        for (lasted, limit) in [(1, 50), (1, 100), (2999, 200), (3000, 50)] {
            redial.note_success(now);
            now = now + Duration::from_millis(lasted);
            let next = redial.start_reconnecting(now, &Cause::ClosedByBroker, &config);
            assert!(pauses_for(&next, limit), "{next:?} after {lasted} ms");
        }
    }
}
