use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use spinwire_runtime::{Doorbell, Nanos, WaitStrategy};

use crate::{PATIENCE, hand_overs};

/// The threads take turns, so that one lost wake-up stops them all. The counter is relaxed, which
/// leaves all ordering to the doorbell.
#[test]
fn no_wake_up_is_lost_among_several_waiters() {
    for strategy in WaitStrategy::ALL {
        for threads in [2, 3] {
            let (doorbell, turn) = (&Doorbell::new(strategy), &AtomicU64::new(0));
            let take_turns = move |first: u64| {
                for mine in (first..hand_overs(strategy)).step_by(threads) {
                    let deadline = Nanos::now() + PATIENCE;
                    assert!(doorbell.wait_until(deadline, || turn.load(Relaxed) == mine));
                    assert!(Nanos::now() < deadline, "{strategy}: slept through a ring");
                    turn.store(mine + 1, Relaxed);
                    doorbell.ring();
                }
            };
            thread::scope(|scope| {
                for first in 0..threads {
                    scope.spawn(move || take_turns(first as u64));
                }
            });
        }
    }
}

#[test]
fn a_wait_ends_at_its_deadline_and_no_sooner() {
    for strategy in WaitStrategy::ALL {
        let deadline = Nanos::now() + Duration::from_millis(5);
        assert!(!Doorbell::new(strategy).wait_until(deadline, || false));
        assert!(Nanos::now() >= deadline, "{strategy}");
    }
}

#[test]
fn a_condition_that_holds_beats_a_deadline_that_has_passed() {
    assert!(Doorbell::new(WaitStrategy::Block).wait_until(Nanos(0), || true));
}

#[test]
fn a_condition_met_just_before_the_sleep_is_seen() {
    let doorbell = Doorbell::new(WaitStrategy::Block);
    let deadline = Nanos::now() + PATIENCE;
    let mut met = false;
    assert!(doorbell.wait_until(deadline, || {
        doorbell.ring();
        std::mem::replace(&mut met, true)
    }));
    assert!(Nanos::now() < deadline);
}

#[test]
fn a_blocked_waiter_does_not_poll() {
    let mut checks = 0;
    let deadline = Nanos::now() + Duration::from_millis(100);
    Doorbell::new(WaitStrategy::Block).wait_until(deadline, || {
        checks += 1;
        false
    });
    assert!(checks < 20, "{checks} checks");
}
