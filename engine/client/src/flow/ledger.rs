//! Which of a flow's messages the application holds, and what it has decided about them.
//!
//! ```text
//! a slot, one atomic word:  | the delivery's serial number: 61 bits | held, or its verdict: 3 |
//! ```
//!
//! The reactor fills a slot, any thread settles it with one compare-and-swap, and the reactor
//! collects it. Serial numbers never repeat, so a receipt works once, and never for another message.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_queue::ArrayQueue;

const VERDICT_BITS: u32 = 3;
const FREE: u64 = 0;
/// The verdicts, each stored as its place here plus one.
const VERDICTS: [Verdict; 4] = [
    Some(Settlement::Accepted),
    Some(Settlement::Failed),
    Some(Settlement::Rejected),
    None,
];

/// What the application makes of a guaranteed message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    /// Done with: the broker removes it.
    Accepted,
    /// Not done: the broker delivers it again, up to the endpoint's limit.
    Failed,
    /// Never to be done: the broker moves it to the dead message queue, or else drops it.
    Rejected,
}

/// A [`Settlement`], or `None` for a message that is done with here and left alone at the broker.
pub(crate) type Verdict = Option<Settlement>;

/// Stands for one delivery until it is [settled](crate::Flow::settle). It holds no buffer, and stays
/// good when its flow is resumed after an outage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Receipt {
    pub(crate) flow: u32,
    pub(crate) slot: u32,
    pub(crate) serial: u64,
}

impl Receipt {
    #[inline]
    fn held(self) -> u64 {
        self.serial << VERDICT_BITS
    }
}

pub(crate) struct Ledger {
    slots: Box<[AtomicU64]>,
    /// The slots that have a verdict. It has a place for each.
    settled: ArrayQueue<u32>,
}

impl Ledger {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            slots: (0..capacity).map(|_| AtomicU64::new(FREE)).collect(),
            settled: ArrayQueue::new(capacity),
        }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub(crate) fn hold(&self, receipt: Receipt) {
        self.slots[receipt.slot as usize].store(receipt.held(), Release);
    }

    #[inline]
    pub(crate) fn is_held(&self, receipt: Receipt) -> bool {
        self.slots[receipt.slot as usize].load(Acquire) == receipt.held()
    }

    /// Returns false if the receipt is stale.
    #[inline]
    pub(super) fn settle(&self, receipt: Receipt, verdict: Verdict) -> bool {
        let settled = receipt.held()
            | (verdict.map_or(VERDICTS.len() - 1, |settlement| settlement as usize) as u64 + 1);
        let slot = &self.slots[receipt.slot as usize];
        // Relaxed: the queue orders this before the reactor's look.
        let won = (slot.compare_exchange(receipt.held(), settled, Relaxed, Relaxed)).is_ok();
        if won {
            self.settled.force_push(receipt.slot);
        }
        won
    }

    /// As [`settle`](Self::settle) and [`collect`](Self::collect) together, for the reactor's own thread.
    #[inline(always)]
    pub(crate) fn release(&self, receipt: Receipt) -> bool {
        let slot = &self.slots[receipt.slot as usize];
        (slot.compare_exchange(receipt.held(), FREE, Relaxed, Relaxed)).is_ok()
    }

    /// Takes the next slot that has been settled, which is then free.
    #[inline]
    pub(crate) fn collect(&self) -> Option<(u32, Verdict)> {
        // Popping an empty queue costs a fence.
        let slot = (!self.settled.is_empty()).then(|| self.settled.pop())??;
        let word = &self.slots[slot as usize];
        let verdict = VERDICTS[(word.load(Relaxed) % (1 << VERDICT_BITS)) as usize - 1];
        word.store(FREE, Relaxed);
        Some((slot, verdict))
    }

    /// Makes a slot's receipt stale. Returns false if it is free, or is on its way to
    /// [`collect`](Self::collect).
    pub(crate) fn revoke(&self, slot: u32) -> bool {
        let free_if_held = |word| (word != FREE && word % (1 << VERDICT_BITS) == 0).then_some(FREE);
        (self.slots[slot as usize].fetch_update(Relaxed, Relaxed, free_if_held)).is_ok()
    }
}
