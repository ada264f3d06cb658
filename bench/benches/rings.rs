//! Both kinds of ring: the cost on one thread, and the hand-off between two cores.

use std::hint::black_box;
use std::time::Instant;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use spinwire_bench::hand_off::{self, Push, RING_LEN};
use spinwire_bench::workload::Messages;
use spinwire_runtime::ring::{self, Consumer};

const RECORD_LENS: [usize; 3] = [16, 100, 1024];

fn kind<P: Push>(criterion: &mut Criterion, name: &str, new: fn(usize) -> (P, Consumer)) {
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Elements(1));
    for len in RECORD_LENS {
        let payload = Messages::new(len, false).payload;
        let mut buffer = payload.to_vec();

        group.bench_function(BenchmarkId::new("same-thread", len), |bencher| {
            let (mut producer, mut consumer) = new(RING_LEN);
            bencher.iter(|| {
                producer.push(black_box(payload));
                hand_off::drain_into(&mut consumer, &mut buffer)
            });
        });

        // The time for each record while the other core drains them as fast as it can.
        group.bench_function(BenchmarkId::new("stream", len), |bencher| {
            bencher.iter_custom(|records| {
                let (mut producer, mut consumer) = new(RING_LEN);
                let buffer = &mut buffer[..];
                let drain = move || {
                    hand_off::drain_into(&mut consumer, buffer);
                };
                let fill = || {
                    let start = Instant::now();
                    (0..records).for_each(|_| producer.push(black_box(payload)));
                    start.elapsed()
                };
                hand_off::beside(drain, fill).unwrap()
            });
        });

        group.bench_function(BenchmarkId::new("round-trip", len), |bencher| {
            let time = |round_trip: &mut dyn FnMut()| bencher.iter(round_trip);
            hand_off::with_round_trip(new(RING_LEN), new(RING_LEN), payload, time).unwrap();
        });
    }
}

fn rings(criterion: &mut Criterion) {
    kind(criterion, "one-to-one", ring::one_to_one);
    kind(criterion, "many-to-one", ring::many_to_one);
}

criterion_group!(benches, rings);
criterion_main!(benches);
