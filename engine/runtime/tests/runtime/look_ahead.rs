//! Reading a ring's records while they stay in it.

use std::collections::VecDeque;

use fastrand::Rng;
use spinwire_runtime::Budget;
use spinwire_runtime::ring::{self, Claim, Consumer, MIN_CAPACITY, NoRoom};

/// A consumer, beside what it should hold.
struct Checked {
    consumer: Consumer,
    records: VecDeque<(u32, Vec<u8>)>,
    /// How many of `records` have been passed.
    passed: usize,
}

impl Checked {
    fn new(consumer: Consumer) -> Self {
        Self {
            consumer,
            records: VecDeque::new(),
            passed: 0,
        }
    }

    fn commit(&mut self, mut claim: Claim<'_>, tag: u32) {
        // Never zero, so that stale bytes would pass for a header.
        claim.fill(tag as u8 | 0x41);
        self.records.push_back((tag, claim.to_vec()));
        claim.commit(tag);
    }

    /// Returns whether there was a record.
    fn look_ahead(&mut self, passes: bool) -> bool {
        let expected = self.records.get(self.passed);
        assert_eq!(self.consumer.has_upcoming(), expected.is_some());
        let upcoming = self.consumer.look_ahead();
        let found = upcoming.as_ref().map(|it| (it.tag(), it.to_vec()));
        assert_eq!(found.as_ref(), expected);
        if let Some(upcoming) = upcoming {
            assert_eq!(upcoming.is_last(), self.passed + 1 == self.records.len());
            if passes {
                upcoming.pass();
                self.passed += 1;
            }
        }
        found.is_some()
    }

    fn consume(&mut self) {
        let found = self.consumer.peek().map(|record| {
            let found = (record.tag(), record.to_vec());
            record.consume();
            found
        });
        assert_eq!(found, self.records.pop_front());
        self.passed = self.passed.saturating_sub(1);
    }

    fn rewind(&mut self) {
        self.consumer.rewind();
        self.passed = 0;
    }
}

macro_rules! agrees_with_the_model {
    ($($ring:ident),*) => {$(
        #[test]
        fn $ring() {
            let (budget, mut refusals) = (Budget::new(0), 0);
            for seed in 0..200 {
                println!("seed {seed}");
                let mut rng = Rng::with_seed(seed);
                let (mut producer, consumer) = ring::$ring(MIN_CAPACITY << (seed % 4));
                let mut ring = Checked::new(consumer);
                for tag in 0..1000 {
                    let len = rng.usize(..=producer.max_len() >> (seed % 3));
                    let claim = match rng.u8(..4) {
                        0 => producer.claim_spilled(budget.force_spill(3 * len)).map_err(|it| it.0),
                        _ => producer.claim(len),
                    };
                    match claim {
                        Ok(mut aborted) if rng.u8(..4) == 0 => aborted.fill(0xff),
                        Ok(claim) => ring.commit(claim, tag),
                        Err(refusal) => refusals += u32::from(refusal == NoRoom::Full),
                    }
                    for _ in 0..rng.u8(..6) {
                        match rng.u8(..10) {
                            0..5 => _ = ring.look_ahead(rng.u8(..4) > 0),
                            5..8 => ring.consume(),
                            8 => ring.consumer.release(),
                            _ => ring.rewind(),
                        }
                    }
                }
            }
            assert!(refusals > 1000, "the rings were seldom full");
        }
    )*};
}

mod agrees_with_a_model {
    use super::*;

    agrees_with_the_model!(one_to_one, many_to_one);
}

#[test]
fn it_stops_at_the_end_of_a_ring_that_is_full_to_the_last_byte() {
    const RECORDS: u32 = 16;
    for (offset, aborted) in
        (0..RECORDS).flat_map(|offset| [0, 5, RECORDS - 1, RECORDS].map(|it| (offset, it)))
    {
        let (mut producer, consumer) = ring::many_to_one(RECORDS as usize * 16);
        let mut ring = Checked::new(consumer);
        for tag in 0..offset {
            ring.commit(producer.claim(8).unwrap(), tag);
            ring.consume();
        }
        ring.consumer.release();
        for tag in 0..RECORDS {
            let claim = producer.claim(8).unwrap();
            if tag != aborted {
                ring.commit(claim, tag);
            }
        }
        assert_eq!(producer.claim(0).err(), Some(NoRoom::Full));
        // A record that is consumed and not released still has its header there.
        while !ring.records.is_empty() {
            while ring.look_ahead(true) {}
            ring.consume();
            assert!(!ring.look_ahead(true));
            ring.rewind();
        }
    }
}

#[test]
fn an_open_claim_hides_those_behind_it() {
    let (mut first, consumer) = ring::many_to_one(1024);
    let (mut second, mut ring) = (first.clone(), Checked::new(consumer));
    ring.commit(first.claim(1).unwrap(), 1);
    let open = first.claim(2).unwrap();
    second.claim(0).unwrap().commit(3);
    assert!(ring.look_ahead(true) && !ring.look_ahead(true));
    drop(open);
    ring.records.push_back((3, Vec::new()));
    assert!(ring.look_ahead(true));
}
