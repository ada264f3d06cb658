//! Counts `malloc` over the whole process, so this program holds a single test.

mod support;

use std::io::Read;

use spinwire_alloc_counter::allocations;
use spinwire_codec::{Keepalive, Outgoing};
use support::{Client, encode, message, outgoing, start};

#[test]
fn forwarding_allocates_nothing_once_warm() {
    let broker = start();
    let mut publisher = Client::log_in(&broker, &[]);
    let mut subscribers = [&["fx/>", "fx/*"][..], &["#share/g/fx/eur*"], &["fx/gbp"]]
        .map(|filters| Client::log_in(&broker, filters));
    let to_one = Outgoing::text("1.08")
        .correlation_id("q")
        .deliver_to_one(true);
    let batch = [
        message("fx/eurusd", [0; 100]).repeat(500),
        outgoing("fx/eurusd", &to_one).repeat(500),
        // Larger than one read.
        message("fx/eurusd", vec![0; 300_000]),
    ]
    .concat();
    let keepalive = encode(&Keepalive);
    let mut received = vec![0; batch.len()];
    let mut round = || {
        publisher.send(&batch);
        publisher.send(&keepalive);
        (publisher.0.read_exact(&mut received[..keepalive.len()])).unwrap();
        for subscriber in &mut subscribers[..2] {
            subscriber.0.read_exact(&mut received).unwrap();
            assert!(received == batch);
        }
    };

    // Buffers grow to the largest backlog, and when that comes is up to the scheduler. An
    // allocation per message, read or round would leave no run clean.
    let mut runs = [0; 10];
    for run in &mut runs {
        let before = allocations().unwrap();
        (0..50).for_each(|_| round());
        *run = allocations().unwrap() - before;
    }
    assert_ne!(runs[0], 0, "the counter misses the warm-up");
    assert!(runs.contains(&0), "{runs:?}");
}
