use std::io::{self, ErrorKind, Read};

use fastrand::Rng;
use spinwire_runtime::{Fill, ReadBuffer};

const CAPACITY: usize = 32;

fn feed(buffer: &mut ReadBuffer, mut bytes: &[u8]) -> Fill {
    buffer.fill(|space| bytes.read(space)).unwrap()
}

/// A record's first byte is its length. Those longer than `LONGEST` are skipped.
#[test]
fn records_survive_any_split_of_the_stream() {
    const LONGEST: usize = 3 * CAPACITY;
    for seed in 0..500 {
        let mut rng = Rng::with_seed(seed);
        let mut sent = Vec::from_iter((0..50).map(|_| {
            let longest = if rng.bool() { 10 } else { 4 * CAPACITY };
            let mut record = vec![0; rng.usize(1..=longest)];
            rng.fill(&mut record);
            record[0] = record.len() as u8;
            record
        }));
        let stream = sent.concat();
        let mut stream = &stream[..];
        let mut buffer = ReadBuffer::new(CAPACITY);
        let mut received = Vec::new();
        while !stream.is_empty() {
            let mut segment = (&mut stream).take(rng.u64(1..100));
            let fill = buffer.fill(|space| segment.read(space)).unwrap();
            assert!(matches!(fill, Fill::Bytes(_)), "seed {seed}: {fill:?}");
            while let Some(len) = buffer.unread().first().map(|&len| usize::from(len)) {
                if len > LONGEST {
                    buffer.skip(len);
                } else if let Some(record) = buffer.unread().get(..len) {
                    received.push(record.to_vec());
                    buffer.consume(len);
                } else {
                    buffer.expect(len);
                    break;
                }
            }
            assert_eq!(buffer.capacity(), CAPACITY);
        }
        sent.retain(|record| record.len() <= LONGEST);
        assert_eq!(received, sent, "seed {seed}");
    }
}

#[test]
fn tells_silence_from_the_end_and_from_failure() {
    let mut buffer = ReadBuffer::new(CAPACITY);
    let mut fail = |kind: ErrorKind| {
        let result = buffer.fill(|_| Err(kind.into()));
        result.map_err(|error: io::Error| error.kind())
    };
    assert_eq!(fail(ErrorKind::WouldBlock), Ok(Fill::Nothing));
    assert_eq!(fail(ErrorKind::TimedOut), Err(ErrorKind::TimedOut));
    assert_eq!(feed(&mut buffer, b""), Fill::End);
}

#[test]
fn a_full_buffer_is_not_mistaken_for_the_end() {
    let mut buffer = ReadBuffer::new(CAPACITY);
    assert_eq!(feed(&mut buffer, &[1; 100]), Fill::Bytes(CAPACITY));
    assert_eq!(feed(&mut buffer, &[1; 100]), Fill::Nothing);
}

#[test]
fn clearing_forgets_an_oversized_record_and_a_pending_skip() {
    let mut buffer = ReadBuffer::new(CAPACITY);
    feed(&mut buffer, b"partial");
    buffer.expect(1000);
    buffer.clear();
    assert_eq!(feed(&mut buffer, &[1; 100]), Fill::Bytes(CAPACITY));

    buffer.skip(1000);
    buffer.clear();
    feed(&mut buffer, b"fresh");
    assert_eq!(buffer.unread(), b"fresh");
}
