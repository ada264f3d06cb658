//! Passing records between the two cores, with no socket involved.

use std::hint::{black_box, spin_loop};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_utils::CachePadded;
use spinwire_runtime::ring::{self, Claim, Consumer, NoRoom, Producer, SharedProducer};

use crate::Core;
use crate::cases::Case;
use crate::measure::{Latencies, Sample};

/// The size of each ring in bytes.
pub const RING_LEN: usize = 1 << 20;

/// The writing end of either kind of ring.
pub trait Push: Send {
    /// Claims a record of `len` bytes.
    fn try_claim(&mut self, len: usize) -> Result<Claim<'_>, NoRoom>;

    /// Copies `bytes` into the ring, spinning while it is full.
    #[inline]
    fn push(&mut self, bytes: &[u8]) {
        loop {
            match self.try_claim(bytes.len()) {
                Ok(mut claim) => {
                    claim.copy_from_slice(bytes);
                    return claim.commit(0);
                }
                Err(NoRoom::Full) => spin_loop(),
                Err(refusal) => panic!("{refusal}"),
            }
        }
    }
}

impl Push for Producer {
    #[inline]
    fn try_claim(&mut self, len: usize) -> Result<Claim<'_>, NoRoom> {
        self.claim(len)
    }
}

impl Push for SharedProducer {
    #[inline]
    fn try_claim(&mut self, len: usize) -> Result<Claim<'_>, NoRoom> {
        self.claim(len)
    }
}

/// Hands each waiting record to `take`, and returns how many there were.
#[inline]
pub fn drain(consumer: &mut Consumer, mut take: impl FnMut(&[u8])) -> usize {
    let mut count = 0;
    while let Some(record) = consumer.peek() {
        take(&record);
        record.consume();
        count += 1;
    }
    consumer.release();
    count
}

/// Copies each waiting record out, so that all its cache lines cross to this core.
#[inline]
pub fn drain_into(consumer: &mut Consumer, buffer: &mut [u8]) -> usize {
    drain(consumer, |record| {
        buffer.copy_from_slice(record);
        black_box(&mut *buffer);
    })
}

/// Runs `body` on the client's core while a thread on the other one repeats `step`.
pub fn beside<T>(mut step: impl FnMut() + Send, body: impl FnOnce() -> T) -> Result<T> {
    Core::Client.pin()?;
    thread::scope(|scope| {
        // Dropping this stops the thread, on an error or a panic too.
        let running = Arc::new(());
        let watch = Arc::downgrade(&running);
        let (report, pinned) = mpsc::channel();
        scope.spawn(move || {
            // The receiver lives until this arrives.
            let _ = report.send(Core::FarEnd.pin());
            while watch.strong_count() > 0 {
                step();
            }
        });
        pinned.recv()??;
        Ok(body())
    })
}

/// Gives `body` a function that sends `payload` through one ring and awaits it from the other.
pub fn with_round_trip<T>(
    (mut out, mut far_in): (impl Push, Consumer),
    (mut far_out, mut back): (impl Push, Consumer),
    payload: &[u8],
    body: impl FnOnce(&mut dyn FnMut()) -> T,
) -> Result<T> {
    let echo = move || {
        drain(&mut far_in, |record| far_out.push(record));
    };
    let mut buffer = payload.to_vec();
    beside(echo, move || {
        body(&mut || {
            out.push(payload);
            while drain_into(&mut back, &mut buffer) == 0 {}
        })
    })
}

/// Out through a ring with many producers and back through a ring with one, as in detached mode.
pub(crate) fn through_rings(case: &Case, length: Duration) -> Result<Sample> {
    let (out, back) = (ring::many_to_one(RING_LEN), ring::one_to_one(RING_LEN));
    with_round_trip(out, back, case.messages.payload, |trip| {
        one_way(length, trip)
    })
}

/// The least that the cores allow: one word each way.
pub(crate) fn through_words(_: &Case, length: Duration) -> Result<Sample> {
    let [out, back] = [0; 2].map(|word| CachePadded::new(AtomicU64::new(word)));
    let (mut sent, mut echoed) = (0, 0);
    let echo = || {
        if out.load(Acquire) > echoed {
            echoed += 1;
            back.store(echoed, Release);
        }
    };
    let round_trip = || {
        sent += 1;
        out.store(sent, Release);
        while back.load(Acquire) < sent {}
    };
    beside(echo, || one_way(length, round_trip))
}

fn one_way(length: Duration, mut round_trip: impl FnMut()) -> Sample {
    // Reading the clock for each would add a tenth.
    const TRIPS: u64 = 10;
    let mut latencies = Latencies::new();
    let start = Instant::now();
    while start.elapsed() < length {
        let before = Instant::now();
        (0..TRIPS).for_each(|_| round_trip());
        latencies.record(before.elapsed());
    }
    latencies.sample(2 * TRIPS)
}
