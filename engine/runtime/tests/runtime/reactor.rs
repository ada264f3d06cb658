use std::time::Duration;

use spinwire_runtime::{Nanos, Pollable, Reactor, Readiness, Turn, WaitStrategy};

use crate::PATIENCE;

/// Counts its polls, and has work only if it is given some.
struct Task {
    polls: usize,
    work: usize,
    deadline: Nanos,
}

impl Task {
    fn until(deadline: Nanos) -> Self {
        Self {
            polls: 0,
            work: 0,
            deadline,
        }
    }
}

impl Pollable for Task {
    fn poll(&mut self, _: &Turn<'_>) -> usize {
        self.polls += 1;
        std::mem::take(&mut self.work)
    }

    fn on_ready(&mut self, key: u32, _: Readiness) {
        panic!("no socket has the key {key}");
    }

    fn deadline(&self) -> Nanos {
        self.deadline
    }
}

#[test]
fn idling_ends_at_the_earlier_of_the_deadline_and_the_limit() {
    for strategy in WaitStrategy::ALL {
        for deadline_is_earlier in [true, false] {
            let mut reactor = Reactor::new(strategy).unwrap();
            let soon = Nanos::now() + Duration::from_millis(30);
            let late = soon + PATIENCE;
            let (deadline, limit) = match deadline_is_earlier {
                true => (soon, late),
                false => (late, soon),
            };
            let mut task = Task::until(deadline);
            while Nanos::now() < soon {
                let work = reactor.poll(&mut task);
                reactor.idle(work, &mut task, limit);
            }
            assert!(Nanos::now() < late, "{strategy} overslept");
            if strategy == WaitStrategy::Block {
                assert!(task.polls < 10, "polled {} times", task.polls);
            }
        }
    }
}

/// Work is handed over at each point of the cycle in turn, as another thread might.
#[test]
fn a_blocking_reactor_never_sleeps_on_work() {
    for idle_polls_before in 1..=2 {
        let mut reactor = Reactor::new(WaitStrategy::Block).unwrap();
        let mut task = Task::until(Nanos::now() + PATIENCE);
        while reactor.poll(&mut task) == 0 {
            if task.polls == idle_polls_before {
                task.work = 1;
                reactor.waker().wake();
            }
            reactor.idle(0, &mut task, Nanos::NEVER);
        }
        assert!(Nanos::now() < task.deadline);
    }
}
