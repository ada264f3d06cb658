//! The interleavings and memory orderings of short runs on the smallest rings:
//!
//! ```sh
//! RUSTFLAGS="--cfg spinwire_loom" cargo test -p spinwire-runtime --test loom --target-dir target/loom
//! ```
//!
//! No thread waits for another, which keeps the models small. Each does what it can while they
//! race, and what is left is read once they are joined.

#![cfg(spinwire_loom)]

use loom::thread;
use spinwire_runtime::Budget;
use spinwire_runtime::ring::{self, Claim, Consumer, MIN_CAPACITY, NoRoom};

/// The longest record: with its header, 24 of the ring's 64 bytes.
const LONG: usize = 16;
const SHORT: usize = 8;
const SPILLED: usize = 100;

/// A record's tag, which is also the value of each of its bytes, and its length.
type Sent = (u8, usize);

fn commit(claim: Result<Claim<'_>, NoRoom>, tag: u8) -> Option<Sent> {
    let mut claim = claim.ok()?;
    let len = claim.len();
    claim.fill(tag);
    claim.commit(tag.into());
    Some((tag, len))
}

fn drain(consumer: &mut Consumer) -> Vec<Sent> {
    let mut received = Vec::new();
    while let Some(record) = consumer.peek() {
        let tag = record.tag() as u8;
        assert!(record.iter().all(|&byte| byte == tag));
        received.push((tag, record.len()));
        record.consume();
    }
    consumer.release();
    received
}

/// Reads while `produce` runs, and expects exactly what it says that it committed.
fn race(mut consumer: Consumer, produce: impl FnOnce() -> Vec<Option<Sent>> + 'static) {
    let producer = thread::spawn(produce);
    let mut received = drain(&mut consumer);
    let sent = producer.join().unwrap();
    received.extend(drain(&mut consumer));
    assert_eq!(received, Vec::from_iter(sent.into_iter().flatten()));
}

macro_rules! models {
    ($($ring:ident),*) => {$(
        mod $ring {
            use super::*;

            #[test]
            fn a_commit_publishes_its_bytes() {
                loom::model(|| {
                    let (mut producer, consumer) = ring::$ring(MIN_CAPACITY);
                    race(consumer, move || {
                        vec![commit(producer.claim(SHORT), 1), commit(producer.claim(0), 2)]
                    });
                });
            }

            /// The third record is padded round the end, and the later ones put their headers
            /// where bytes were.
            #[test]
            fn space_is_reused_only_once_released() {
                loom::model(|| {
                    let (mut producer, consumer) = ring::$ring(MIN_CAPACITY);
                    let early = [1, 2].map(|tag| commit(producer.claim(LONG), tag));
                    race(consumer, move || {
                        let late = [(3, LONG), (4, 0), (5, SHORT)];
                        let late = late.map(|(tag, len)| commit(producer.claim(len), tag));
                        [&early[..], &late].concat()
                    });
                });
            }

            #[test]
            fn a_header_of_the_last_lap_is_not_read_again() {
                loom::model(|| {
                    let (mut producer, mut consumer) = ring::$ring(MIN_CAPACITY);
                    let first_lap = [1, 2].map(|tag| commit(producer.claim(LONG), tag).unwrap());
                    assert_eq!(drain(&mut consumer), first_lap);
                    race(consumer, move || vec![commit(producer.claim(LONG), 3)]);
                });
            }

            #[test]
            fn an_aborted_claim_is_passed_over() {
                loom::model(|| {
                    let (mut producer, consumer) = ring::$ring(MIN_CAPACITY);
                    race(consumer, move || {
                        producer.claim(LONG).unwrap().fill(9);
                        [1, 2].map(|tag| commit(producer.claim(LONG), tag)).to_vec()
                    });
                });
            }

            #[test]
            fn spills_keep_their_place_and_are_freed() {
                loom::model(|| {
                    let (mut producer, consumer) = ring::$ring(MIN_CAPACITY);
                    let budget = Budget::new(2 * SPILLED + 1);
                    let _held = budget.try_spill(1);
                    let [aborted, kept] = [(); 2].map(|()| budget.try_spill(SPILLED).unwrap());
                    race(consumer, move || {
                        drop(producer.claim_spilled(aborted).unwrap());
                        let spilled = commit(Ok(producer.claim_spilled(kept).unwrap()), 1);
                        vec![spilled, commit(producer.claim(SHORT), 2)]
                    });
                    assert!(budget.try_spill(2 * SPILLED).is_some());
                });
            }
        }
    )*};
}

models!(one_to_one, many_to_one);

/// Two producers each try one record of `len` bytes, behind `early` unread ones.
fn two_producers(early: &[u8], len: usize) {
    let (mut producer, mut consumer) = ring::many_to_one(MIN_CAPACITY);
    let early = early.iter().map(|&tag| commit(producer.claim(LONG), tag));
    let mut sent = Vec::from_iter(early.flatten());
    let racers = [8, 9].map(|tag| {
        let mut producer = producer.clone();
        thread::spawn(move || commit(producer.claim(len), tag))
    });
    let mut received = drain(&mut consumer);
    sent.extend(racers.into_iter().flat_map(|racer| racer.join().unwrap()));
    received.extend(drain(&mut consumer));
    received.sort_unstable();
    assert_eq!(received, sent);
}

#[test]
fn two_producers_get_separate_space() {
    loom::model(|| two_producers(&[], SHORT));
}

/// Three threads with this much to do need a bound to finish in seconds.
#[test]
fn two_producers_race_round_the_end() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| two_producers(&[1, 2], LONG));
}

#[test]
fn a_claim_that_races_a_close_is_counted_or_refused() {
    loom::model(|| {
        let (mut producer, mut consumer) = ring::many_to_one(MIN_CAPACITY);
        let racer = thread::spawn(move || producer.claim(SHORT).map(|claim| commit(Ok(claim), 1)));
        consumer.set_closed(true);
        let end = consumer.claimed();
        let outcome = racer.join().unwrap();
        match drain(&mut consumer)[..] {
            [] => assert_eq!(outcome, Err(NoRoom::Closed)),
            [record] => assert_eq!(outcome, Ok(Some(record))),
            _ => panic!("one claim made several records"),
        }
        assert_eq!(consumer.position(), end);
    });
}
