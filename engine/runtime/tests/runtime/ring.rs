use std::collections::VecDeque;
use std::thread;

use fastrand::Rng;
use spinwire_runtime::Budget;
use spinwire_runtime::ring::{self, Claim, Consumer, MAX_TAG, MIN_CAPACITY, NoRoom};

use crate::eventually;

const RECORDS_PER_THREAD: u32 = 50_000;

/// Bytes that depend on the tag and are never zero, so that stale ones would pass for a header.
fn contents(tag: u32, len: usize) -> impl Iterator<Item = u8> {
    (0..len).map(move |index| (tag as usize * 31 + index) as u8 | 0x41)
}

fn write(claim: &mut Claim<'_>, tag: u32) {
    let contents = contents(tag, claim.len());
    for (byte, value) in claim.iter_mut().zip(contents) {
        *byte = value;
    }
}

fn commit(mut claim: Claim<'_>, tag: u32) {
    write(&mut claim, tag);
    claim.commit(tag);
}

/// Consumes the next record, checks its bytes, and gives its tag and length.
fn take(consumer: &mut Consumer) -> Option<(u32, usize)> {
    let record = consumer.peek()?;
    let (tag, len, spilled) = (record.tag(), record.len(), record.is_spilled());
    assert!(record.iter().copied().eq(contents(tag, len)), "tag {tag}");
    let spill = record.consume();
    assert_eq!(spill.is_some(), spilled);
    assert!(spill.is_none_or(|spill| spill.iter().copied().eq(contents(tag, len))));
    Some((tag, len))
}

/// Expects each of `threads` to send its tags in order, those of thread `n` being `n` modulo
/// `threads`.
fn take_all(mut consumer: Consumer, threads: u32) {
    let mut expected = Vec::from_iter(0..threads);
    for _ in 0..threads * RECORDS_PER_THREAD {
        let (tag, _) = eventually(|| {
            take(&mut consumer).or_else(|| {
                consumer.release();
                None
            })
        });
        let next = &mut expected[(tag % threads) as usize];
        assert_eq!(tag, *next);
        *next += threads;
    }
    assert_eq!(take(&mut consumer), None);
}

/// Sends thread `$index`'s tags, with aborts and spills among them.
macro_rules! send_all {
    ($producer:ident, $index:expr, $threads:expr) => {{
        let mut rng = Rng::with_seed($index.into());
        let budget = Budget::new(0);
        for tag in (0..RECORDS_PER_THREAD).map(|count| count * $threads + $index) {
            let len = rng.usize(..=100);
            if rng.u8(..16) == 0 {
                eventually(|| Some(write(&mut $producer.claim(len).ok()?, !tag)));
            }
            let spill = rng.u8(..16) == 0;
            eventually(|| {
                let claim = match spill {
                    true => $producer.claim_spilled(budget.force_spill(len)).ok(),
                    false => $producer.claim(len).ok(),
                };
                claim.map(|claim| commit(claim, tag))
            });
        }
    }};
}

macro_rules! ring_tests {
    ($($ring:ident),*) => {$(
        mod $ring {
            use super::*;

            #[test]
            fn behaves_as_a_queue() {
                for seed in 0..200 {
                    let mut rng = Rng::with_seed(seed);
                    let (mut producer, mut consumer) = ring::$ring(MIN_CAPACITY << (seed % 5));
                    let budget = Budget::new(0);
                    let mut model = VecDeque::new();
                    for _ in 0..2_000 {
                        let (tag, len) = (rng.u32(..=MAX_TAG), rng.usize(..=producer.max_len()));
                        let claim = match rng.u8(..10) {
                            0..4 => producer.claim(len),
                            4 => producer
                                .claim_spilled(budget.force_spill(3 * len))
                                .map_err(|(refusal, _)| refusal),
                            5..9 => {
                                assert_eq!(take(&mut consumer), model.pop_front(), "seed {seed}");
                                continue;
                            }
                            _ => {
                                consumer.release();
                                continue;
                            }
                        };
                        match claim {
                            Ok(mut aborted) if rng.u8(..5) == 0 => write(&mut aborted, tag),
                            Ok(claim) => {
                                model.push_back((tag, claim.len()));
                                commit(claim, tag);
                            }
                            Err(refusal) => assert_eq!(refusal, NoRoom::Full, "seed {seed}"),
                        }
                    }
                }
            }

            #[test]
            fn the_longest_record_fits_an_empty_ring_wherever_the_wrap_falls() {
                for offset_in_words in 0..32 {
                    let (mut producer, mut consumer) = ring::$ring(256);
                    let longest = producer.max_len();
                    for len in [vec![0; offset_in_words], vec![longest; 3]].concat() {
                        commit(producer.claim(len).unwrap(), MAX_TAG);
                        assert_eq!(take(&mut consumer), Some((MAX_TAG, len)));
                        consumer.release();
                    }
                    for len in [longest + 1, usize::MAX] {
                        assert_eq!(producer.claim(len).err(), Some(NoRoom::TooLarge));
                    }
                }
            }

            #[test]
            fn a_full_ring_refuses_until_space_is_released() {
                let (mut producer, mut consumer) = ring::$ring(1024);
                for tag in 0..9 {
                    commit(producer.claim(100).unwrap(), tag);
                }
                assert_eq!(take(&mut consumer), Some((0, 100)));
                assert_eq!(take(&mut consumer), Some((1, 100)));
                assert_eq!(producer.claim(100).err(), Some(NoRoom::Full));
                consumer.release();
                assert!(producer.claim(100).is_ok());
            }

            #[test]
            fn a_refused_spill_is_given_back() {
                let (mut producer, _consumer) = ring::$ring(MIN_CAPACITY);
                while producer.claim(0).is_ok() {}
                let spill = Budget::new(1).try_spill(500).unwrap();
                let (refusal, spill) = producer.claim_spilled(spill).unwrap_err();
                assert_eq!((refusal, spill.len()), (NoRoom::Full, 500));
            }

            #[test]
            fn a_record_stays_until_it_is_consumed() {
                let (mut producer, mut consumer) = ring::$ring(MIN_CAPACITY);
                commit(producer.claim(3).unwrap(), 7);
                assert_eq!(consumer.peek().unwrap().tag(), 7);
                consumer.release();
                assert_eq!(take(&mut consumer), Some((7, 3)));
            }

            #[test]
            fn every_spill_is_freed_once() {
                let budget = Budget::new(1001);
                let _held = budget.try_spill(1);
                let (mut producer, mut consumer) = ring::$ring(1024);
                drop(producer.claim_spilled(budget.try_spill(1000).unwrap()));
                for tag in 0..10 {
                    commit(producer.claim_spilled(budget.try_spill(100).unwrap()).unwrap(), tag);
                }
                assert!(budget.try_spill(1).is_none());
                assert_eq!(take(&mut consumer), Some((0, 100)));
                drop((consumer, producer));
                assert!(budget.try_spill(1000).is_some());
            }

            #[test]
            fn carries_records_between_threads() {
                let (mut producer, consumer) = ring::$ring(4096);
                thread::scope(|scope| {
                    scope.spawn(move || send_all!(producer, 0u32, 1));
                    take_all(consumer, 1);
                });
            }
        }
    )*};
}

ring_tests!(one_to_one, many_to_one);

#[test]
fn many_threads_each_keep_their_order() {
    const THREADS: u32 = 4;
    let (producer, consumer) = ring::many_to_one(8192);
    thread::scope(|scope| {
        for index in 0..THREADS {
            let mut producer = producer.clone();
            scope.spawn(move || send_all!(producer, index, THREADS));
        }
        take_all(consumer, THREADS);
    });
}

#[test]
fn an_open_claim_holds_up_those_behind_it() {
    let (mut first, mut consumer) = ring::many_to_one(1024);
    let mut second = first.clone();
    let open = first.claim(1).unwrap();
    commit(second.claim(2).unwrap(), 2);
    assert_eq!(take(&mut consumer), None);
    commit(open, 1);
    assert_eq!(take(&mut consumer), Some((1, 1)));
    assert_eq!(take(&mut consumer), Some((2, 2)));
}

#[test]
fn a_ring_full_to_the_last_byte_is_read_once() {
    let (mut producer, mut consumer) = ring::many_to_one(MIN_CAPACITY);
    for tag in 0..4 {
        commit(producer.claim(8).unwrap(), tag);
    }
    let tags = std::iter::from_fn(|| take(&mut consumer)).map(|(tag, _)| tag);
    assert_eq!(Vec::from_iter(tags.take(5)), [0, 1, 2, 3]);
}

#[test]
fn closing_refuses_new_claims_and_lets_open_ones_finish() {
    let (mut early, mut consumer) = ring::many_to_one(1024);
    let mut late = early.clone();
    let open = early.claim(5).unwrap();
    consumer.set_closed(true);
    let end = consumer.claimed();
    assert_eq!(late.claim(1).err(), Some(NoRoom::Closed));
    assert!(consumer.position() < end);
    commit(open, 1);
    assert_eq!(take(&mut consumer), Some((1, 5)));
    assert_eq!(consumer.position(), end);

    consumer.set_closed(false);
    assert!(late.claim(1).is_ok());
    drop(consumer);
    assert_eq!(late.claim(1).err(), Some(NoRoom::Closed));
}

#[test]
fn capacity_is_rounded_up_to_a_power_of_two() {
    let max_len = |capacity| ring::one_to_one(capacity).0.max_len();
    assert_eq!(max_len(0), max_len(MIN_CAPACITY));
    assert_eq!(max_len(513), max_len(1024));
    assert!(max_len(512) < max_len(513));
}
