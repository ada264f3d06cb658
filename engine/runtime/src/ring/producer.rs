//! The writing ends.

use std::sync::Arc;

use super::claim::{Claim, SPILL_POINTER_LEN};
use super::header::{HEADER_LEN, Header, Kind, footprint};
use super::memory::Ordering::{Acquire, Relaxed};
use super::{CLOSED, NoRoom, Shared};
use crate::Spill;

/// Where a record would go: after `padding` bytes that take it round the end of the ring.
struct Placement {
    padding: u64,
    record: u64,
    end: u64,
}

/// What both kinds of producer know about the ring.
#[derive(Clone, Debug)]
struct Space {
    shared: Arc<Shared>,
    /// The end of the free space when it was last looked at.
    limit: u64,
}

impl Space {
    fn new(shared: Arc<Shared>) -> Self {
        Self { shared, limit: 0 }
    }

    /// Up to half the ring, a record fits in an empty one wherever the wrap falls.
    #[inline]
    fn max_len(&self) -> usize {
        (self.shared.memory.capacity() / 2 - 2 * HEADER_LEN) as usize
    }

    /// Places a record of `len` bytes at `claimed`, with `spare` more bytes free behind it.
    #[inline]
    fn place(&mut self, claimed: u64, len: usize, spare: u64) -> Result<Placement, NoRoom> {
        if len > self.max_len() {
            return Err(NoRoom::TooLarge);
        }
        let memory = &self.shared.memory;
        let (needed, contiguous) = (footprint(len), memory.contiguous(claimed));
        let padding = if needed > contiguous { contiguous } else { 0 };
        let record = claimed + padding;
        let end = record + needed;
        if end + spare > self.limit {
            // Acquire: pairs with `Consumer::release`, which has finished with these bytes.
            self.limit = self.shared.released.load(Acquire) + memory.capacity();
            if end + spare > self.limit {
                return Err(NoRoom::Full);
            }
        }
        Ok(Placement {
            padding,
            record,
            end,
        })
    }

    #[inline]
    fn pad(
        &self,
        Placement {
            padding, record, ..
        }: &Placement,
    ) {
        if *padding > 0 {
            let header = Header::new(Kind::Padding, 0, (padding - HEADER_LEN) as usize);
            header.store(&self.shared.memory, record - padding);
        }
    }
}

/// The only producer of a [`one_to_one`](super::one_to_one) ring.
#[derive(Debug)]
pub struct Producer {
    space: Space,
    claimed: u64,
}

impl Producer {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            space: Space::new(shared),
            claimed: 0,
        }
    }

    #[inline]
    fn reserve(&mut self, len: usize) -> Result<u64, NoRoom> {
        let placement = self.space.place(self.claimed, len, HEADER_LEN)?;
        // Relaxed: the consumer reaches each word only through a header that is stored later.
        let memory = &self.space.shared.memory;
        memory.word(placement.end).store(0, Relaxed);
        if placement.padding > 0 {
            memory.word(placement.record).store(0, Relaxed);
        }
        self.space.pad(&placement);
        self.claimed = placement.end;
        Ok(placement.record)
    }
}

/// One of the producers of a [`many_to_one`](super::many_to_one) ring. Give each thread a clone.
#[derive(Clone, Debug)]
pub struct SharedProducer {
    space: Space,
}

impl SharedProducer {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            space: Space::new(shared),
        }
    }

    /// The consumer's [`position`](super::Consumer::position) once it has read all that has been
    /// claimed so far.
    pub fn claimed(&self) -> u64 {
        self.space.shared.claimed()
    }

    #[inline]
    fn reserve(&mut self, len: usize) -> Result<u64, NoRoom> {
        // Relaxed: the cursor only divides the space; `released` and the headers order its use.
        let mut claimed = self.space.shared.claimed.load(Relaxed);
        loop {
            if claimed & CLOSED != 0 {
                return Err(NoRoom::Closed);
            }
            let placement = self.space.place(claimed, len, 0)?;
            let cursor = &self.space.shared.claimed;
            match cursor.compare_exchange_weak(claimed, placement.end, Relaxed, Relaxed) {
                Ok(_) => {
                    self.space.pad(&placement);
                    return Ok(placement.record);
                }
                Err(current) => claimed = current,
            }
        }
    }
}

macro_rules! claims {
    ($($producer:ty),*) => {$(
        impl $producer {
            /// The longest record that fits in the ring itself.
            #[inline]
            pub fn max_len(&self) -> usize {
                self.space.max_len()
            }

            /// Claims a record of `len` bytes.
            #[inline(always)]
            pub fn claim(&mut self, len: usize) -> Result<Claim<'_>, NoRoom> {
                let position = self.reserve(len)?;
                // SAFETY: just reserved.
                Ok(unsafe { Claim::in_place(&self.space.shared, position, len) })
            }

            /// Claims a place in line for `spill`, whose bytes become the record's. A refusal
            /// gives it back.
            pub fn claim_spilled(&mut self, spill: Spill) -> Result<Claim<'_>, (NoRoom, Spill)> {
                match self.reserve(SPILL_POINTER_LEN) {
                    // SAFETY: just reserved.
                    Ok(at) => Ok(unsafe { Claim::spilled(&self.space.shared, at, spill) }),
                    Err(refusal) => Err((refusal, spill)),
                }
            }
        }
    )*};
}

claims!(Producer, SharedProducer);
