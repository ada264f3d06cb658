//! Monotonic time, cheap enough to read on every turn of a spinning loop.

use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::time::Duration;

/// The clock, and its raw reading at the start. Calibrating takes about a millisecond, once.
static CLOCK: LazyLock<(quanta::Clock, u64)> = LazyLock::new(|| {
    let clock = quanta::Clock::new();
    let origin = clock.raw();
    (clock, origin)
});

/// A point in time, in nanoseconds since the process first read the clock.
///
/// Protocol logic takes it as an argument, so a test moves a number instead of sleeping.
/// Arithmetic saturates: `now + Duration::MAX` is [`Nanos::NEVER`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Nanos(pub u64);

impl Nanos {
    /// The deadline of something that is not waiting for a time.
    pub const NEVER: Self = Self(u64::MAX);

    /// Reads the clock.
    #[inline]
    pub fn now() -> Self {
        let (clock, origin) = &*CLOCK;
        Self(clock.delta_as_nanos(*origin, clock.raw()))
    }
}

impl Add<Duration> for Nanos {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        let nanos = duration.as_nanos().try_into().unwrap_or(u64::MAX);
        Self(self.0.saturating_add(nanos))
    }
}

impl Sub for Nanos {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}
