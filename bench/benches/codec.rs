//! Encoding and decoding one message, doing what `compare`'s publishers and receivers do.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use spinwire_bench::frames;
use spinwire_bench::workload::{Messages, TOPIC};
use spinwire_codec::{Encoder, Frame, MessageView, PreparedDestination, Stamps};

const PAYLOAD_LENS: [usize; 4] = [16, 100, 1024, 16 << 10];

fn shapes() -> impl Iterator<Item = (BenchmarkId, Messages)> {
    [("bare", false), ("rich", true)]
        .into_iter()
        .flat_map(|(name, rich)| {
            PAYLOAD_LENS.map(|len| (BenchmarkId::new(name, len), Messages::new(len, rich)))
        })
}

fn encode(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("encode");
    group.throughput(Throughput::Elements(1));
    let destination = PreparedDestination::topic(TOPIC.text).unwrap();
    for (id, messages) in shapes() {
        let mut buffer = frames::encode(messages, 0).unwrap();
        let mut index = 0;
        group.bench_function(id, |bencher| {
            bencher.iter(|| {
                index += 1;
                frames::with_outgoing(messages, index, |message| {
                    let destination = black_box(&destination);
                    let encoder = Encoder::new(destination, &message, &Stamps::NONE).unwrap();
                    encoder.write(&mut buffer[..encoder.frame_len()]);
                });
                black_box(&mut buffer);
            });
        });
    }
}

fn decode(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("decode");
    group.throughput(Throughput::Elements(1));
    for (id, messages) in shapes() {
        let bytes = frames::encode(messages, 0).unwrap();
        group.bench_function(id, |bencher| {
            bencher.iter(|| {
                let message = MessageView::parse(Frame::parse(black_box(&bytes)).unwrap()).unwrap();
                frames::digest(&message, messages.is_rich()).unwrap()
            });
        });
    }
}

criterion_group!(benches, encode, decode);
criterion_main!(benches);
