//! What a thread does when it has nothing to do.

use std::str::FromStr;
use std::time::Duration;
use std::{fmt, hint, thread};

use thiserror::Error;

const SLEEP: Duration = Duration::from_micros(100);
const BACKOFF_SPINS: u32 = 100;
const BACKOFF_YIELDS: u32 = 100;
const BACKOFF_DOUBLINGS: u32 = 10;

/// How a thread waits for work: the trade between latency and a busy core.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WaitStrategy {
    /// Never gives up the core. The lowest latency, if the thread has a core to itself.
    BusySpin,
    /// Offers the core to other threads between checks.
    Yield,
    /// Spins, then yields, then sleeps for longer and longer, up to about a millisecond.
    Backoff,
    /// Sleeps 100 microseconds between checks. Whoever hands it work never pays for a wake-up.
    Sleep,
    /// Waits in the kernel until it is woken. Uses no processor time when idle.
    #[default]
    Block,
}

impl WaitStrategy {
    /// Every strategy, from the most eager to the least.
    pub const ALL: [Self; 5] = [
        Self::BusySpin,
        Self::Yield,
        Self::Backoff,
        Self::Sleep,
        Self::Block,
    ];

    /// The names in a phrase, for an error message.
    pub const CHOICES: &str = "busy-spin, yield, backoff, sleep or block";

    /// The name that [`FromStr`] takes.
    pub const fn name(self) -> &'static str {
        match self {
            Self::BusySpin => "busy-spin",
            Self::Yield => "yield",
            Self::Backoff => "backoff",
            Self::Sleep => "sleep",
            Self::Block => "block",
        }
    }
}

impl fmt::Display for WaitStrategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A name is not that of a [`WaitStrategy`].
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[error("expected {}", WaitStrategy::CHOICES)]
pub struct UnknownWaitStrategy;

/// Ignores case, hyphens and underscores, and takes `spin` for `busy-spin`.
impl FromStr for WaitStrategy {
    type Err = UnknownWaitStrategy;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.replace(['-', '_'], "").to_ascii_lowercase().as_str() {
            "busyspin" | "spin" => Ok(Self::BusySpin),
            "yield" => Ok(Self::Yield),
            "backoff" => Ok(Self::Backoff),
            "sleep" => Ok(Self::Sleep),
            "block" => Ok(Self::Block),
            _ => Err(UnknownWaitStrategy),
        }
    }
}

/// Applies a [`WaitStrategy`] between polls.
///
/// Blocking needs someone to do the waking, which a [`Doorbell`](crate::Doorbell) or a
/// [`Reactor`](crate::Reactor) provides. On its own, an idler backs off instead.
#[derive(Debug)]
pub struct Idler {
    strategy: WaitStrategy,
    idle_turns: u32,
}

impl Idler {
    /// An idler that has just seen work.
    pub const fn new(strategy: WaitStrategy) -> Self {
        Self {
            strategy,
            idle_turns: 0,
        }
    }

    /// Pauses once, unless the last poll did some `work`.
    #[inline]
    pub fn idle(&mut self, work: usize) {
        if work > 0 {
            self.idle_turns = 0;
            return;
        }
        match self.strategy {
            WaitStrategy::BusySpin => hint::spin_loop(),
            WaitStrategy::Yield => thread::yield_now(),
            WaitStrategy::Sleep => thread::sleep(SLEEP),
            WaitStrategy::Backoff | WaitStrategy::Block => self.back_off(),
        }
    }

    fn back_off(&mut self) {
        match self.idle_turns.checked_sub(BACKOFF_SPINS + BACKOFF_YIELDS) {
            None if self.idle_turns < BACKOFF_SPINS => hint::spin_loop(),
            None => thread::yield_now(),
            Some(sleeps) => {
                thread::sleep(Duration::from_micros(1 << sleeps.min(BACKOFF_DOUBLINGS)))
            }
        }
        self.idle_turns = self.idle_turns.saturating_add(1);
    }
}
