//! The reading end.

use std::ops::Deref;
use std::slice;
use std::sync::Arc;

use super::header::{HEADER_LEN, Header, Kind};
use super::memory::Ordering::{Relaxed, Release};
use super::{CLOSED, Shared};
use crate::Spill;

/// The only consumer of a ring.
///
/// Take a batch with [`peek`](Self::peek) and [`Record::consume`], then hand its space back with
/// one [`release`](Self::release). To read records that must be kept for a while, such as messages
/// that await an acknowledgement, [`look_ahead`](Self::look_ahead).
#[derive(Debug)]
pub struct Consumer {
    shared: Arc<Shared>,
    read: u64,
    released: u64,
    /// The start of a record. Looking ahead goes on from here or from `read`, whichever is later.
    ahead: u64,
    many_producers: bool,
}

impl Consumer {
    pub(super) fn new(shared: Arc<Shared>, many_producers: bool) -> Self {
        Self {
            shared,
            read: 0,
            released: 0,
            ahead: 0,
            many_producers,
        }
    }

    /// Whether nothing is committed at the front. This is one load, for a loop that mostly finds so.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        Header::load(&self.shared.memory, self.read).is_none()
    }

    /// The next record, which stays in the ring until it is consumed.
    #[inline]
    pub fn peek(&mut self) -> Option<Record<'_>> {
        loop {
            let header = Header::load(&self.shared.memory, self.read)?;
            if header.kind() != Kind::Padding {
                return Some(Record {
                    consumer: self,
                    header,
                });
            }
            self.advance(header);
        }
    }

    /// The first record that has been neither consumed nor [passed](Upcoming::pass).
    #[inline]
    pub fn look_ahead(&mut self) -> Option<Upcoming<'_>> {
        let (position, header) = self.first_record_from(self.ahead.max(self.read)).ok()?;
        Some(Upcoming {
            consumer: self,
            position,
            header,
        })
    }

    /// Whether [`look_ahead`](Self::look_ahead) would find a record.
    #[inline(always)]
    pub fn has_upcoming(&self) -> bool {
        self.first_record_from(self.ahead.max(self.read)).is_ok()
    }

    /// Whether [`look_ahead`](Self::look_ahead) has passed all that has been claimed in a
    /// [`many_to_one`](super::many_to_one) ring. If not, it may be held up by an open claim.
    pub fn has_seen_all(&self) -> bool {
        (self.first_record_from(self.ahead.max(self.read))).is_err_and(|end| end == self.claimed())
    }

    /// Has [`look_ahead`](Self::look_ahead) start again from the first record not consumed.
    pub fn rewind(&mut self) {
        self.ahead = self.read;
    }

    /// Fails with the position at which the committed records end.
    #[inline(always)]
    fn first_record_from(&self, mut position: u64) -> Result<(u64, Header), u64> {
        // In a full ring, the word after the last record is the header of the first.
        while position < self.released + self.shared.memory.capacity() {
            let header = Header::load(&self.shared.memory, position).ok_or(position)?;
            if header.kind() != Kind::Padding {
                return Ok((position, header));
            }
            position += header.footprint();
        }
        Err(position)
    }

    /// # Safety
    /// `header` must be that of a committed record at `position` which has not been consumed.
    #[inline]
    unsafe fn bytes(&self, position: u64, header: Header) -> &[u8] {
        if header.kind() == Kind::Spilled {
            // SAFETY: a spill lives until its record is consumed, which borrows `self` mutably.
            return unsafe { &*self.shared.spill(position) };
        }
        let start = (self.shared.memory).readable(position + HEADER_LEN, header.len());
        // SAFETY: no producer reuses a record before it is consumed and released.
        unsafe { slice::from_raw_parts(start, header.len()) }
    }

    /// Gives the space of all consumed records back to the producers.
    #[inline]
    pub fn release(&mut self) {
        if self.released == self.read {
            return;
        }
        while self.many_producers && self.released < self.read {
            let memory = &self.shared.memory;
            let len = memory
                .contiguous(self.released)
                .min(self.read - self.released);
            // SAFETY: consumed space belongs to the consumer until the store below.
            unsafe { memory.clear(self.released, len as usize) };
            self.released += len;
        }
        self.released = self.read;
        // Release: pairs with the Acquire in `Space::place`, before the bytes are written again.
        self.shared.released.store(self.read, Release);
    }

    /// How far the ring has been read. It only grows.
    #[inline]
    pub fn position(&self) -> u64 {
        self.read
    }

    /// The [`position`](Self::position) at which all that has been claimed so far in a
    /// [`many_to_one`](super::many_to_one) ring will have been read.
    pub fn claimed(&self) -> u64 {
        self.shared.claimed()
    }

    /// Has a [`many_to_one`](super::many_to_one) ring refuse claims, or admit them again. While it
    /// is closed, [`claimed`](Self::claimed) is final.
    pub fn set_closed(&mut self, closed: bool) {
        if closed {
            self.shared.claimed.fetch_or(CLOSED, Relaxed);
        } else {
            self.shared.claimed.fetch_and(!CLOSED, Relaxed);
        }
    }

    #[inline]
    fn advance(&mut self, header: Header) {
        self.read += header.footprint();
        // Keeps producers going during a long batch, and keeps the reader from coming round to
        // headers that it has not cleared yet.
        if self.read - self.released >= self.shared.memory.capacity() / 4 {
            self.release();
        }
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.release();
        self.set_closed(true);
    }
}

/// A committed record, which derefs to its bytes. Dropping it leaves it in the ring.
#[derive(Debug)]
pub struct Record<'a> {
    consumer: &'a mut Consumer,
    header: Header,
}

impl Record<'_> {
    /// The tag that it was committed with.
    #[inline]
    pub fn tag(&self) -> u32 {
        self.header.tag()
    }

    /// Whether its bytes are in a [`Spill`].
    #[inline]
    pub fn is_spilled(&self) -> bool {
        self.header.kind() == Kind::Spilled
    }

    /// Moves on to the next record. If this one was spilled, its bytes are the caller's to keep.
    #[inline]
    pub fn consume(self) -> Option<Spill> {
        let spilled = self.is_spilled();
        let consumer = self.consumer;
        // SAFETY: the record is committed, and is passed for good on the next line.
        let spill = spilled.then(|| unsafe { *consumer.shared.take_spill(consumer.read) });
        consumer.advance(self.header);
        spill
    }
}

impl Deref for Record<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: `peek` found it there, and only `consume` moves on.
        unsafe { self.consumer.bytes(self.consumer.read, self.header) }
    }
}

/// A committed record beyond those being kept, which derefs to its bytes.
#[derive(Debug)]
pub struct Upcoming<'a> {
    consumer: &'a mut Consumer,
    position: u64,
    header: Header,
}

impl Upcoming<'_> {
    /// The tag that it was committed with.
    #[inline]
    pub fn tag(&self) -> u32 {
        self.header.tag()
    }

    /// Whether no committed record follows it, so far.
    #[inline]
    pub fn is_last(&self) -> bool {
        let end = self.position + self.header.footprint();
        self.consumer.first_record_from(end).is_err()
    }

    /// Looks further ahead. The record stays in the ring until it is consumed.
    #[inline]
    pub fn pass(self) {
        self.consumer.ahead = self.position + self.header.footprint();
    }
}

impl Deref for Upcoming<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: `look_ahead` found it there, and nothing is consumed while this is borrowed.
        unsafe { self.consumer.bytes(self.position, self.header) }
    }
}
