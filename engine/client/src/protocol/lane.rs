//! A transmit buffer: whole frames, back to back, ready for one write.
//!
//! ```text
//! 0            boundary     written                end          limit
//! | sent frames | a partly sent frame | waiting frames | free     |
//! ```
//!
//! It starts again from the front once all of it is written. The kernel's buffer keeps the link
//! busy meanwhile, so nothing is ever moved or wrapped.

use std::ops::Range;

use spinwire_codec::Frame;
use spinwire_runtime::ring::Consumer;
use spinwire_runtime::{Budget, Spill, resident_buffer};

pub(crate) struct Lane {
    buffer: Box<[u8]>,
    /// Stands in for `buffer` while it holds a message too large for that.
    spill: Option<Spill>,
    /// The start of a frame at or before `written`. It is moved up only when someone needs it.
    boundary: usize,
    written: usize,
    end: usize,
    limit: usize,
    /// The frames from `boundary` to `end`.
    queued: u64,
    sent: u64,
    last_sequence_number: i64,
    accepting: bool,
}

impl Lane {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            buffer: resident_buffer(capacity),
            spill: None,
            boundary: 0,
            written: 0,
            end: 0,
            limit: capacity,
            queued: 0,
            sent: 0,
            last_sequence_number: 0,
            accepting: false,
        }
    }

    /// The largest frame that needs no spill.
    pub(crate) fn capacity(&self) -> usize {
        self.buffer.len()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.end == 0
    }

    /// Whether the application may add frames. Those in the send ring were accepted earlier.
    #[inline]
    pub(crate) fn is_accepting(&self) -> bool {
        self.accepting
    }

    pub(super) fn set_accepting(&mut self, accepting: bool) {
        self.accepting = accepting;
    }

    /// Whether the wire has taken some of it and not the rest.
    pub(super) fn is_begun(&self) -> bool {
        self.written > 0
    }

    #[inline]
    pub(crate) fn has_room(&self, len: usize) -> bool {
        self.end + len <= self.limit
    }

    /// Says whether there is room for `len` bytes, which an empty lane always finds.
    #[inline]
    pub(super) fn make_room(&mut self, len: usize, budget: &Budget) -> bool {
        if !self.has_room(len) && self.is_empty() {
            self.use_spill(Some(budget.force_spill(len)));
        }
        self.has_room(len)
    }

    /// The messages that have left, as of `boundary`.
    pub(super) fn sent(&self) -> u64 {
        self.sent
    }

    /// Sets what an empty lane writes into: a spill, or the usual buffer.
    pub(crate) fn use_spill(&mut self, spill: Option<Spill>) {
        debug_assert!(self.is_empty());
        self.spill = spill;
        self.limit = self.bytes().len();
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        self.spill.as_deref().unwrap_or(&self.buffer)
    }

    #[inline]
    fn bytes_mut(&mut self) -> &mut [u8] {
        self.spill.as_deref_mut().unwrap_or(&mut self.buffer)
    }

    /// The place for the next frame, for which there must be room.
    #[inline]
    pub(crate) fn slot(&mut self, len: usize) -> &mut [u8] {
        let start = self.end;
        &mut self.bytes_mut()[start..start + len]
    }

    /// Queues the frame in [`slot`](Self::slot). Unless `sequence_number_at` is zero, the next
    /// sequence number is written at that offset.
    #[inline]
    pub(crate) fn commit(&mut self, len: usize, sequence_number_at: u32) {
        if sequence_number_at != 0 {
            self.last_sequence_number += 1;
            let number = self.last_sequence_number.to_be_bytes();
            self.slot(len)[sequence_number_at as usize..][..number.len()].copy_from_slice(&number);
        }
        self.end += len;
        self.queued += 1;
    }

    /// Moves frames over from the send ring while they fit, and returns how many.
    #[inline]
    pub(super) fn take_from(&mut self, ring: &mut Consumer) -> usize {
        let mut moved = 0;
        while let Some(record) = ring.peek() {
            let (len, sequence_number_at) = (record.len(), record.tag());
            if !record.is_spilled() && self.has_room(len) {
                self.slot(len).copy_from_slice(&record);
                record.consume();
            } else if record.is_spilled() && self.is_empty() {
                self.use_spill(record.consume());
            } else {
                break;
            }
            self.commit(len, sequence_number_at);
            moved += 1;
        }
        moved
    }

    #[inline]
    pub(super) fn unwritten(&self) -> &[u8] {
        &self.bytes()[self.written..self.end]
    }

    /// A part of the unwritten bytes.
    pub(super) fn unwritten_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        let written = self.written;
        &mut self.bytes_mut()[written..][range]
    }

    /// What must still be written before a frame from another lane may follow.
    pub(super) fn rest_of_frame(&mut self) -> &[u8] {
        while self.boundary < self.written {
            let frame = Frame::parse(&self.bytes()[self.boundary..self.end]);
            let frame_end =
                self.boundary + frame.expect("the lane holds whole frames").as_bytes().len();
            if frame_end > self.written {
                return &self.bytes()[self.written..frame_end];
            }
            self.boundary = frame_end;
            self.queued -= 1;
            self.sent += 1;
        }
        &[]
    }

    #[inline]
    pub(super) fn advance(&mut self, len: usize) {
        self.written += len;
        if self.written == self.end {
            self.sent += self.discard();
        }
    }

    /// Gives up the rest of a partly written frame, which then counts as sent. Sending it again
    /// could loop for ever, if it is what made the broker hang up.
    pub(super) fn abandon_partial_frame(&mut self) {
        let rest = self.rest_of_frame().len();
        if rest > 0 {
            self.advance(rest);
            self.rest_of_frame();
        }
    }

    /// Empties the lane, and returns the number of frames from `boundary` on.
    #[inline]
    pub(super) fn discard(&mut self) -> u64 {
        (self.boundary, self.written, self.end) = (0, 0, 0);
        if self.spill.is_some() {
            self.use_spill(None);
        }
        std::mem::take(&mut self.queued)
    }
}
