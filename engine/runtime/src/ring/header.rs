//! The word in front of each record.

use super::MAX_TAG;
use super::memory::{Memory, Ordering};

pub(super) const HEADER_LEN: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// The record's bytes follow.
    Bytes = 1,
    /// A pointer to a boxed spill follows.
    Spilled = 2,
    /// Nothing to read: the end of the ring, or an aborted claim.
    Padding = 3,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Header(u64);

impl Header {
    #[inline]
    pub(super) fn new(kind: Kind, tag: u32, len: usize) -> Self {
        Self((kind as u64) << 62 | u64::from(tag & MAX_TAG) << 32 | len as u64)
    }

    /// The header at `position`, once its record is committed.
    #[inline]
    pub(super) fn load(memory: &Memory, position: u64) -> Option<Self> {
        // Acquire: pairs with the Release in `store`, so the record's bytes are visible.
        let word = memory.word(position).load(Ordering::Acquire);
        (word != 0).then_some(Self(word))
    }

    /// Commits the record at `position`.
    #[inline]
    pub(super) fn store(self, memory: &Memory, position: u64) {
        memory.word(position).store(self.0, Ordering::Release);
    }

    #[inline]
    pub(super) fn kind(self) -> Kind {
        match self.0 >> 62 {
            1 => Kind::Bytes,
            2 => Kind::Spilled,
            _ => Kind::Padding,
        }
    }

    #[inline]
    pub(super) fn tag(self) -> u32 {
        (self.0 >> 32) as u32 & MAX_TAG
    }

    #[inline]
    pub(super) fn len(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline]
    pub(super) fn footprint(self) -> u64 {
        footprint(self.len())
    }
}

/// The ring space that a record of `len` bytes takes.
#[inline]
pub(super) fn footprint(len: usize) -> u64 {
    (HEADER_LEN + len as u64).next_multiple_of(HEADER_LEN)
}
