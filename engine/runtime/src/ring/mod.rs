//! Byte rings with variable-length, contiguous records, for one or many producers and one consumer.
//!
//! A producer claims space, writes in place and commits; dropping the claim aborts it. Nothing
//! blocks or allocates, and a full ring refuses the claim. Records are read in the order claimed,
//! so an open claim holds up those behind it. A record too large for the ring keeps its place in
//! line as a [`Spill`].
//!
//! ```
//! let (mut producer, mut consumer) = spinwire_runtime::ring::many_to_one(1024);
//! let mut claim = producer.claim(5)?;
//! claim.copy_from_slice(b"hello");
//! claim.commit(7);
//!
//! let record = consumer.peek().unwrap();
//! assert_eq!((record.tag(), &*record), (7, &b"hello"[..]));
//! record.consume();
//! consumer.release();
//! # Ok::<(), spinwire_runtime::ring::NoRoom>(())
//! ```
//!
//! # Layout
//!
//! ```text
//!            released        read                       claimed
//!               v             v                            v
//! | free        | consumed    | H bytes | H bytes | 0 open | free | H padding to the end |
//!
//! H, one atomic word:  | kind: 2 bits | tag: 30 | length: 32 |     0 until it is committed
//! ```
//!
//! Positions only grow, and are masked into offsets. Records are aligned to eight bytes. Storing
//! the header commits a record, so the consumer reads no cursor; producers read `released` only
//! when their cached copy says that the ring is full. The word after the last record must be zero:
//! with one producer it clears that word as it claims, and with many, who cannot know which of them
//! is last, the consumer clears all that it releases.

#![allow(unsafe_code)]

mod claim;
mod consumer;
mod header;
mod memory;
mod producer;

pub use claim::Claim;
pub use consumer::{Consumer, Record, Upcoming};
pub use producer::{Producer, SharedProducer};

use std::fmt;
use std::sync::Arc;

use crossbeam_utils::CachePadded;
use thiserror::Error;

use self::header::{HEADER_LEN, Header, Kind};
use self::memory::{AtomicU64, Memory, Ordering};
use crate::Spill;

/// The smallest capacity.
pub const MIN_CAPACITY: usize = 64;

/// The largest capacity.
pub const MAX_CAPACITY: usize = 1 << 30;

/// The largest tag that a record can carry.
pub const MAX_TAG: u32 = (1 << 30) - 1;

/// Set in `Shared::claimed` once no more claims are admitted.
const CLOSED: u64 = 1 << 63;

/// Why a claim was refused.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
pub enum NoRoom {
    /// The consumer is behind. Worth a retry.
    #[error("the ring is full")]
    Full,
    /// The record is longer than the producer's `max_len`. Spill it.
    #[error("the record is too large for the ring")]
    TooLarge,
    /// The consumer has closed the ring.
    #[error("the ring is closed")]
    Closed,
}

/// A ring with a single producer. `capacity` is rounded up to a power of two within the limits.
pub fn one_to_one(capacity: usize) -> (Producer, Consumer) {
    let shared = Shared::new(capacity);
    (
        Producer::new(Arc::clone(&shared)),
        Consumer::new(shared, false),
    )
}

/// A ring whose producer can be cloned. `capacity` is rounded as for [`one_to_one`].
pub fn many_to_one(capacity: usize) -> (SharedProducer, Consumer) {
    let shared = Shared::new(capacity);
    (
        SharedProducer::new(Arc::clone(&shared)),
        Consumer::new(shared, true),
    )
}

struct Shared {
    memory: Memory,
    /// How far many producers have claimed. A single one keeps that to itself.
    claimed: CachePadded<AtomicU64>,
    /// How far the consumer has handed space back.
    released: CachePadded<AtomicU64>,
}

impl Shared {
    fn new(capacity: usize) -> Arc<Self> {
        let capacity = capacity.clamp(MIN_CAPACITY, MAX_CAPACITY);
        Arc::new(Self {
            memory: Memory::new(capacity.next_power_of_two()),
            claimed: CachePadded::new(AtomicU64::new(0)),
            released: CachePadded::new(AtomicU64::new(0)),
        })
    }

    fn claimed(&self) -> u64 {
        self.claimed.load(Ordering::Relaxed) & !CLOSED
    }

    /// Takes the spill that the record at `position` points to.
    ///
    /// # Safety
    /// As for [`spill`](Self::spill), and it must not be used again.
    unsafe fn take_spill(&self, position: u64) -> Box<Spill> {
        // SAFETY: the pointer came from `Box::into_raw`, and the caller takes it only once.
        unsafe { Box::from_raw(self.spill(position)) }
    }

    /// The spill that the record at `position` points to.
    ///
    /// # Safety
    /// The record must be of [`Kind::Spilled`] and the caller's to read.
    unsafe fn spill(&self, position: u64) -> *mut Spill {
        let slot = self
            .memory
            .readable(position + HEADER_LEN, size_of::<*mut Spill>());
        // SAFETY: `Claim::spilled` wrote a pointer there, and records are aligned for one.
        unsafe { slot.cast::<*mut Spill>().read() }
    }
}

/// Frees the spills that were never read.
impl Drop for Shared {
    fn drop(&mut self) {
        let mut position = self.released.load(Ordering::Acquire);
        let end = position + self.memory.capacity();
        while position < end
            && let Some(header) = Header::load(&self.memory, position)
        {
            if header.kind() == Kind::Spilled {
                // SAFETY: no handle is left, and the consumer released all that it had taken.
                drop(unsafe { self.take_spill(position) });
            }
            position += header.footprint();
        }
    }
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Ring({} bytes)", self.memory.capacity())
    }
}
