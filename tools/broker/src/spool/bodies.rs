//! The stored messages, each kept once however many endpoints hold it.

use std::collections::VecDeque;
use std::mem;
use std::ops::Index;
use std::sync::Arc;

use slab::Slab;
use smallvec::SmallVec;
use spinwire_runtime::log::Position;

/// How many bytes of buffers are kept for the next messages, when there is no log.
const MAX_SPARE_BYTES: usize = 16 << 20;

/// The list of ages is cleared of bodies that have gone once they outnumber the rest by this many.
const STALE_SLACK: usize = 1_024;

#[derive(Clone, Copy, Debug)]
pub(crate) struct BodyKey(u32);

/// An endpoint's number, and the sequence of its entry.
pub(crate) type Holder = (u64, u64);

/// What is known of a message besides its frame.
#[derive(Clone, Debug)]
pub(crate) struct Label {
    /// Its lasting id.
    pub(crate) number: u64,
    /// Its publisher had sent it before.
    pub(crate) redelivered: bool,
    /// The name of the client that published it, unless that was before a restart.
    pub(crate) origin: Option<Arc<str>>,
}

#[derive(Debug)]
pub(super) enum Place {
    /// The frame is the end of the record.
    Log {
        position: Position,
        record_len: u32,
    },
    Memory(Vec<u8>),
}

#[derive(Debug)]
pub(crate) struct Body {
    pub(crate) label: Label,
    pub(crate) frame_len: u32,
    pub(crate) holders: SmallVec<[Holder; 1]>,
    pub(super) place: Place,
    /// Keeps it while it has no holder yet.
    pinned: bool,
}

impl Body {
    /// The space that it takes where it is.
    fn cost(&self) -> u64 {
        const RECORD_HEADER_LEN: u64 = 8;
        match &self.place {
            Place::Log { record_len, .. } => RECORD_HEADER_LEN + u64::from(*record_len),
            Place::Memory(frame) => (size_of::<Self>() + frame.capacity()) as u64,
        }
    }

    fn is_at(&self, wanted: Position) -> bool {
        matches!(self.place, Place::Log { position, .. } if position == wanted)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Bodies {
    table: Slab<Body>,
    /// In the order of the log. Some have gone or moved since.
    by_age: VecDeque<(Position, BodyKey)>,
    cost: u64,
    holders: usize,
    spare: Vec<Vec<u8>>,
    spare_bytes: usize,
}

impl Bodies {
    pub(crate) fn len(&self) -> usize {
        self.table.len()
    }

    pub(crate) fn cost(&self) -> u64 {
        self.cost
    }

    /// The memory that they take with their entries, when there is no log.
    pub(super) fn memory(&self) -> u64 {
        const ENTRY_COST: u64 = 64;
        self.cost + ENTRY_COST * self.holders as u64
    }

    /// Adds the newest body, which stays at least until it is [unpinned](Self::unpin).
    pub(super) fn insert(&mut self, label: Label, frame_len: usize, place: Place) -> BodyKey {
        let key = BodyKey(self.table.insert(Body {
            label,
            frame_len: frame_len as u32,
            holders: SmallVec::new(),
            place,
            pinned: true,
        }) as u32);
        self.note_arrival(key);
        key
    }

    pub(super) fn relocate(&mut self, key: BodyKey, place: Place) {
        self.cost -= self[key].cost();
        self.table[key.0 as usize].place = place;
        self.note_arrival(key);
    }

    fn note_arrival(&mut self, key: BodyKey) {
        self.cost += self[key].cost();
        if let Place::Log { position, .. } = self[key].place {
            self.by_age.push_back((position, key));
        }
        // One old body would otherwise keep a trace of every later one.
        if self.by_age.len() > 2 * self.table.len() + STALE_SLACK {
            let mut by_age = mem::take(&mut self.by_age);
            by_age.retain(|&old| self.at(old).is_some());
            self.by_age = by_age;
        }
    }

    pub(super) fn copy(&mut self, frame: &[u8]) -> Vec<u8> {
        let mut buffer = self.spare.pop().unwrap_or_default();
        self.spare_bytes -= buffer.capacity();
        buffer.clear();
        buffer.shrink_to(4 * frame.len() + 1024);
        buffer.extend_from_slice(frame);
        buffer
    }

    pub(crate) fn hold(&mut self, key: BodyKey, holder: Holder) {
        self.table[key.0 as usize].holders.push(holder);
        self.holders += 1;
    }

    pub(crate) fn release(&mut self, key: BodyKey, holder: Holder) {
        let holders = &mut self.table[key.0 as usize].holders;
        holders.retain(|other| *other != holder);
        self.holders -= 1;
        self.remove_if_unused(key);
    }

    pub(crate) fn unpin(&mut self, key: BodyKey) {
        self.table[key.0 as usize].pinned = false;
        self.remove_if_unused(key);
    }

    fn remove_if_unused(&mut self, key: BodyKey) {
        if self[key].pinned || !self[key].holders.is_empty() {
            return;
        }
        let body = self.table.remove(key.0 as usize);
        self.cost -= body.cost();
        if let Place::Memory(buffer) = body.place
            && self.spare_bytes + buffer.capacity() <= MAX_SPARE_BYTES
        {
            self.spare_bytes += buffer.capacity();
            self.spare.push(buffer);
        }
    }

    fn at(&self, (position, key): (Position, BodyKey)) -> Option<&Body> {
        (self.table.get(key.0 as usize)).filter(|body| body.is_at(position))
    }

    pub(super) fn oldest(&mut self) -> Option<(Position, BodyKey)> {
        while self.at(*self.by_age.front()?).is_none() {
            self.by_age.pop_front();
        }
        self.by_age.front().copied()
    }

    pub(super) fn cost_before(&self, limit: Position) -> u64 {
        let old = self.by_age.iter().take_while(|(at, _)| *at < limit);
        old.filter_map(|&old| self.at(old)).map(Body::cost).sum()
    }
}

impl Index<BodyKey> for Bodies {
    type Output = Body;

    fn index(&self, key: BodyKey) -> &Body {
        &self.table[key.0 as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_body_keeps_no_trace_of_those_that_came_and_went() {
        let mut bodies = Bodies::default();
        for number in 0..10 * STALE_SLACK as u64 {
            let label = Label {
                number,
                redelivered: false,
                origin: None,
            };
            let place = Place::Log {
                position: Position(number),
                record_len: 1,
            };
            let key = bodies.insert(label, 1, place);
            if number > 0 {
                bodies.unpin(key);
            }
        }
        assert!(bodies.by_age.len() < 2 * STALE_SLACK);
        assert_eq!(bodies.oldest().unwrap().0, Position(0));
    }
}
