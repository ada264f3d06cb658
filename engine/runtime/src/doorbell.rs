//! Waiting for a condition that another thread brings about.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use crate::{Idler, Nanos, WaitStrategy};

/// Says that a thread is about to sleep, so that others pay for a wake-up only then.
///
/// The sleeper raises the flag and then looks for work; the other side publishes work and then
/// looks at the flag. The two fences make sure that at least one of them sees the other.
#[derive(Debug, Default)]
pub(crate) struct SleepFlag(AtomicBool);

impl SleepFlag {
    pub(crate) fn raise(&self) {
        self.0.store(true, SeqCst);
        fence(SeqCst);
    }

    pub(crate) fn is_raised(&self) -> bool {
        self.0.load(Relaxed)
    }

    /// Lowers the flag after publishing work. Whoever finds it raised must do the waking.
    #[inline]
    pub(crate) fn take(&self) -> bool {
        fence(SeqCst);
        self.is_raised() && self.0.swap(false, SeqCst)
    }

    pub(crate) fn lower(&self) {
        if self.is_raised() {
            self.0.store(false, Relaxed);
        }
    }
}

/// Lets any number of threads wait, by a [`WaitStrategy`], for a condition kept elsewhere.
///
/// Ringing costs nothing unless the strategy blocks, and then a fence unless someone is asleep.
#[derive(Debug)]
pub struct Doorbell {
    strategy: WaitStrategy,
    sleeping: SleepFlag,
    rings: Mutex<u64>,
    rung: Condvar,
}

impl Doorbell {
    /// A doorbell whose waiters use `strategy`.
    pub fn new(strategy: WaitStrategy) -> Self {
        Self {
            strategy,
            sleeping: SleepFlag::default(),
            rings: Mutex::new(0),
            rung: Condvar::new(),
        }
    }

    /// Has the waiters check their conditions again. Call it after changing one.
    #[inline]
    pub fn ring(&self) {
        if self.strategy == WaitStrategy::Block && self.sleeping.take() {
            *self.rings() += 1;
            self.rung.notify_all();
        }
    }

    /// Waits until `condition` holds or `deadline` passes, and says whether it held.
    pub fn wait_until(&self, deadline: Nanos, mut condition: impl FnMut() -> bool) -> bool {
        let mut idler = Idler::new(self.strategy);
        while !condition() {
            let now = Nanos::now();
            if now >= deadline {
                return false;
            }
            if self.strategy != WaitStrategy::Block {
                idler.idle(0);
                continue;
            }
            let seen = *self.rings();
            self.sleeping.raise();
            if condition() {
                break;
            }
            let not_rung = |rings: &mut u64| *rings == seen;
            drop(
                self.rung
                    .wait_timeout_while(self.rings(), deadline - now, not_rung),
            );
        }
        true
    }

    fn rings(&self) -> MutexGuard<'_, u64> {
        self.rings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
