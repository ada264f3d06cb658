//! The runtime through its public API. The rings' memory orderings are checked in `loom.rs`.

mod budget;
mod doorbell;
mod echo;
mod look_ahead;
mod reactor;
mod reactor_thread;
mod read_buffer;
mod ring;
mod sockets;
mod waiting;

use std::time::Duration;

use spinwire_runtime::{Idler, Nanos, WaitStrategy};

/// How long a test waits for what should happen at once.
const PATIENCE: Duration = Duration::from_secs(60);

/// Backs off until `attempt` gives something.
#[track_caller]
fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Nanos::now() + PATIENCE;
    let mut idler = Idler::new(WaitStrategy::Backoff);
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Nanos::now() < deadline, "gave up waiting");
        idler.idle(0);
    }
}

/// How many hand-overs between threads to try. Only blocking can lose a wake-up, and spinning
/// threads that share a core take a time slice for each.
fn hand_overs(strategy: WaitStrategy) -> u64 {
    match strategy {
        WaitStrategy::Block => 20_000,
        _ => 50,
    }
}
