//! What waits to be written to one connection.

use std::collections::VecDeque;
use std::io::IoSlice;

use spinwire_codec::Frame;

use super::peak::{MIN_CAPACITY, Peak};

/// Past this many bytes of unsent responses, a client's requests are left unread.
const MAX_RESPONSE_BACKLOG: usize = 1 << 20;

/// Guaranteed deliveries are queued until they reach this many bytes, and the rest stay in the spool
/// until those have left. Between two such batches, direct messages get as many bytes.
const BATCH_LEN: usize = 256 << 10;

/// The queue of lengths is sized for messages of this many bytes, and grows for smaller ones.
const SMALL_MESSAGE_LEN: usize = 128;

/// Two queues of frames, of which the urgent one always leaves first.
///
/// Both are rings that grow on demand, so they stop allocating once they fit the traffic.
#[derive(Debug, Default)]
pub(super) struct Outbox {
    /// Responses and guaranteed deliveries, behind `carried` bytes that finish a half-written message.
    urgent: VecDeque<u8>,
    carried: usize,
    urgent_peak: Peak,
    /// The bytes of deliveries queued since `urgent` was last empty.
    batch: usize,
    /// The bytes of direct messages that go before the next batch.
    direct_share: usize,
    /// Whether a delivery has been turned away.
    room_wanted: bool,
    /// Whole messages, behind `begun` bytes that finish a half-written one. While there are such
    /// bytes, `urgent` is empty.
    messages: VecDeque<u8>,
    begun: usize,
    /// The length of each whole message.
    lens: VecDeque<u32>,
    peak: Peak,
}

impl Outbox {
    pub(super) fn is_empty(&self) -> bool {
        self.urgent.is_empty() && self.messages.is_empty()
    }

    /// `held` more bytes of responses are on their way here.
    #[inline]
    pub(super) fn is_congested(&self, held: usize) -> bool {
        self.urgent.len() - self.carried + held > MAX_RESPONSE_BACKLOG + self.batch
    }

    pub(super) fn reserved_bytes(&self) -> usize {
        self.urgent.capacity() + self.messages.capacity() + self.lens.capacity() * size_of::<u32>()
    }

    /// Queues bytes that are never dropped.
    pub(super) fn push_urgent(&mut self, bytes: &[u8]) {
        if self.begun > 0 {
            self.carry_begun_message();
        }
        self.urgent.extend(bytes);
        self.urgent_peak.note(self.urgent.len());
    }

    fn has_room_for_deliveries(&self) -> bool {
        self.batch < BATCH_LEN && (self.direct_share == 0 || self.messages.is_empty())
    }

    pub(super) fn admits_delivery(&mut self) -> bool {
        let admits = self.has_room_for_deliveries();
        self.room_wanted |= !admits;
        admits
    }

    /// Whether a delivery that was turned away would now be admitted.
    #[inline]
    pub(super) fn take_room_for_deliveries(&mut self) -> bool {
        self.room_wanted && self.has_room_for_deliveries() && std::mem::take(&mut self.room_wanted)
    }

    pub(super) fn push_delivery(&mut self, header: &[u8], body: &[u8]) {
        self.push_urgent(header);
        self.push_urgent(body);
        self.batch += header.len() + body.len();
    }

    /// Queues a message, and returns how many older ones were dropped to stay within `limit` bytes.
    ///
    /// Neither the oldest nor the newest counts towards the limit. So a message of any size fits,
    /// and is not pushed out by the next small one.
    #[inline]
    pub(super) fn push_message(&mut self, frame: &[u8], limit: usize) -> u64 {
        let dropped = match self.messages.len() > limit {
            true => self.drop_oldest(limit),
            false => 0,
        };
        let needed = self.messages.len() + frame.len();
        if needed > self.messages.capacity() {
            self.grow(needed, limit);
        }
        self.messages.extend(frame);
        self.lens.push_back(frame.len() as u32);
        self.peak.note(needed);
        dropped
    }

    #[cold]
    fn drop_oldest(&mut self, limit: usize) -> u64 {
        let mut dropped = 0;
        while let Some(oldest) = self.lens.front().map(|&len| len as usize)
            && self.messages.len() - self.begun - oldest > limit
        {
            self.carry_begun_message();
            self.lens.pop_front();
            self.messages.drain(..oldest);
            Frame::set_discard_indication(std::slice::from_mut(&mut self.messages[0]));
            dropped += 1;
        }
        dropped
    }

    /// Grows in few steps, but not far past the limit: a full ring touches all of its memory.
    #[cold]
    fn grow(&mut self, needed: usize, limit: usize) {
        let step = (self.messages.capacity() * 4).min(limit);
        let capacity = step.max(needed + needed / 8).max(MIN_CAPACITY);
        self.messages.reserve_exact(capacity - self.messages.len());
        self.lens.reserve(capacity / SMALL_MESSAGE_LEN);
    }

    /// Moves the rest of a half-written message to where nothing can overtake or drop it.
    fn carry_begun_message(&mut self) {
        let (front, back) = self.messages.as_slices();
        let in_front = self.begun.min(front.len());
        self.urgent.extend(&front[..in_front]);
        self.urgent.extend(&back[..self.begun - in_front]);
        self.messages.drain(..self.begun);
        self.carried += std::mem::take(&mut self.begun);
    }

    /// Drops the messages that have not been begun, and returns how many.
    pub(super) fn abandon_messages(&mut self) -> u64 {
        self.room_wanted = false;
        self.messages.truncate(self.begun);
        std::mem::take(&mut self.lens).len() as u64
    }

    /// The waiting bytes, in order.
    #[inline]
    pub(super) fn slices(&self) -> [IoSlice<'_>; 4] {
        let ((a, b), (c, d)) = (self.urgent.as_slices(), self.messages.as_slices());
        [a, b, c, d].map(IoSlice::new)
    }

    /// Removes the first `len` waiting bytes, and returns how many messages began in them.
    #[inline]
    pub(super) fn advance(&mut self, len: usize) -> u64 {
        let of_urgent = len.min(self.urgent.len());
        self.urgent.drain(..of_urgent);
        self.carried = self.carried.saturating_sub(of_urgent);

        let of_messages = len - of_urgent;
        if self.batch > 0 && self.urgent.is_empty() && std::mem::take(&mut self.batch) >= BATCH_LEN
        {
            self.direct_share = self.messages.len().min(BATCH_LEN);
        }
        self.direct_share = self.direct_share.saturating_sub(of_messages);
        let waiting = self.lens.len();
        if of_messages == self.messages.len() {
            // Starting again at the front keeps a subscriber that keeps up in the cache.
            self.messages.clear();
            self.lens.clear();
            self.begun = 0;
        } else {
            self.messages.drain(..of_messages);
            while self.begun < of_messages {
                self.begun += self.lens.pop_front().expect("the lengths cover the ring") as usize;
            }
            self.begun -= of_messages;
        }
        (waiting - self.lens.len()) as u64
    }

    /// Gives back the memory that traffic since the last call came nowhere near needing.
    pub(super) fn trim(&mut self) {
        let (len, capacity) = (self.messages.len(), self.messages.capacity());
        let keep = self.peak.capacity_to_keep(len, capacity);
        if keep < capacity {
            self.messages.shrink_to(keep);
            self.lens.shrink_to(keep / SMALL_MESSAGE_LEN);
        }
        let (len, capacity) = (self.urgent.len(), self.urgent.capacity());
        (self.urgent).shrink_to(self.urgent_peak.capacity_to_keep(len, capacity));
    }
}
