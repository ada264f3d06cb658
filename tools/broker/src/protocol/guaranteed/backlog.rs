//! The messages of one endpoint, in order.

use std::collections::VecDeque;

use crate::spool::record::Attempts;
use crate::spool::{BodyKey, Mark};

/// A message's place in one endpoint.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    /// Gives the order. It is not an id on the wire.
    pub(super) sequence: u64,
    pub(super) body: BodyKey,
    /// The length of its frame, which counts towards the quota.
    pub(super) size: u32,
    /// It may be delivered once this is synced.
    pub(super) stored_at: Mark,
    pub(super) attempts: Attempts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Ready,
    /// With a consumer.
    Out,
    /// Kept in place, so that removing one from the middle moves no others.
    Gone,
}

#[derive(Debug, Default)]
pub(super) struct Backlog {
    slots: VecDeque<(Entry, State)>,
    /// The entries before this sequence are ready only if they are in `returned`.
    unsent: u64,
    /// Sequences that were out and came back, in order. Some may have gone out again since.
    returned: VecDeque<u64>,
    len: usize,
    out: usize,
    bytes: u64,
}

impl Backlog {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn out(&self) -> usize {
        self.out
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Adds an entry whose sequence is the highest so far.
    pub(super) fn push(&mut self, entry: Entry) {
        self.len += 1;
        self.bytes += u64::from(entry.size);
        self.slots.push_back((entry, State::Ready));
    }

    /// The index of the first slot at or after `sequence`.
    fn seek(&self, sequence: u64) -> usize {
        let first = self.slots.front().map_or(0, |(entry, _)| entry.sequence);
        let guess = sequence.saturating_sub(first) as usize;
        match self.slots.get(guess) {
            Some((entry, _)) if entry.sequence == sequence => guess,
            _ => (self.slots).partition_point(|(entry, _)| entry.sequence < sequence),
        }
    }

    fn slot(&mut self, sequence: u64) -> Option<&mut (Entry, State)> {
        let slot = self.slots.get_mut(self.seek(sequence));
        slot.filter(|(entry, state)| entry.sequence == sequence && *state != State::Gone)
    }

    pub(super) fn get(&mut self, sequence: u64) -> Option<&mut Entry> {
        self.slot(sequence).map(|(entry, _)| entry)
    }

    /// The entries from `sequence` on, whether or not they are out.
    pub(super) fn iter_from(&self, sequence: u64) -> impl Iterator<Item = &Entry> {
        let slots = self.slots.range(self.seek(sequence)..);
        slots.filter_map(|(entry, state)| (*state != State::Gone).then_some(entry))
    }

    /// The oldest entry that is not out.
    pub(super) fn next_ready(&mut self) -> Option<Entry> {
        while let Some(&sequence) = self.returned.front() {
            if let Some(&mut (entry, State::Ready)) = self.slot(sequence) {
                return Some(entry);
            }
            self.returned.pop_front();
        }
        for &(entry, state) in self.slots.range(self.seek(self.unsent)..) {
            self.unsent = entry.sequence;
            if state == State::Ready {
                return Some(entry);
            }
        }
        None
    }

    /// Marks an entry as out, and says whether it was ready.
    pub(super) fn take(&mut self, sequence: u64) -> bool {
        let Some((_, state @ State::Ready)) = self.slot(sequence) else {
            return false;
        };
        *state = State::Out;
        self.out += 1;
        true
    }

    /// Makes an entry that is out ready again, in its old place.
    pub(super) fn give_back(&mut self, sequence: u64) {
        if let Some((_, state @ State::Out)) = self.slot(sequence) {
            *state = State::Ready;
            self.out -= 1;
            if let Err(index) = self.returned.binary_search(&sequence) {
                self.returned.insert(index, sequence);
            }
        }
    }

    pub(super) fn remove(&mut self, sequence: u64) -> Option<Entry> {
        let slot = self.slot(sequence)?;
        let (entry, state) = (slot.0, std::mem::replace(&mut slot.1, State::Gone));
        self.out -= usize::from(state == State::Out);
        self.len -= 1;
        self.bytes -= u64::from(entry.size);
        while let Some((_, State::Gone)) = self.slots.front() {
            self.slots.pop_front();
        }
        if self.slots.len() > 2 * self.len + super::SLACK {
            self.slots.retain(|(_, state)| *state != State::Gone);
        }
        Some(entry)
    }
}
