//! What the writer and the worker share.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crossbeam_utils::CachePadded;
use crossbeam_utils::sync::Unparker;

use super::disk::{Disk, Segment};
use super::warmth::Warmth;
use super::{AppendError, LogError, Position};

/// Tables of segments start with room for this many, and double when a backlog outgrows them.
pub(super) const EXPECTED_SEGMENTS: usize = 1024;

/// How far a log is synced, for any thread to read.
#[derive(Clone, Debug)]
pub struct Synced(pub(super) Arc<CachePadded<AtomicU64>>);

impl Synced {
    /// Every record whose position is less than this survives a power failure.
    #[inline]
    pub fn get(&self) -> Position {
        Position(self.0.load(Acquire))
    }
}

#[derive(Debug)]
pub(super) struct Shared {
    /// Only the worker locks it. It is here so that the mappings last as long as the writer.
    pub(super) disk: Mutex<Disk>,
    /// Never held across I/O or an allocation.
    pub(super) state: Mutex<State>,
    pub(super) end: CachePadded<AtomicU64>,
    pub(super) sync_wanted: CachePadded<AtomicU64>,
    pub(super) synced: Synced,
    pub(super) failure: OnceLock<LogError>,
    pub(super) stopping: AtomicBool,
    pub(super) worker: Unparker,
}

impl Shared {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

/// A panic under these locks is a refused argument, and leaves nothing half done.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Debug)]
pub(super) struct State {
    /// Oldest first, and without gaps. The writer is in the last, and has room to add the spare.
    pub(super) segments: VecDeque<Used>,
    /// The next segment, blank and ready.
    pub(super) spare: Option<Segment>,
    /// The size that the spare must have for a record that was turned away.
    pub(super) size_wanted: usize,
    /// The disk had no room for a spare of this size, or with 0 for any, when last asked.
    pub(super) size_refused: Option<usize>,
    /// The writer has been told to wait for a notification.
    pub(super) writer_waits: bool,
    /// The segments before this base may go, once the log is synced up to `release_after`.
    pub(super) released: u64,
    pub(super) release_after: u64,
    /// The bytes in all segment files.
    pub(super) disk_usage: u64,
    pub(super) warmth: Warmth,
}

/// A segment that the writer has reached.
#[derive(Clone, Copy, Debug)]
pub(super) struct Used {
    pub(super) segment: Segment,
    /// It may have pages in memory that nobody needs.
    pub(super) untidy: bool,
}

impl From<Segment> for Used {
    fn from(segment: Segment) -> Self {
        let untidy = false;
        Self { segment, untidy }
    }
}

impl State {
    /// The index of the segment that holds `position`, or else of the nearest.
    pub(super) fn index_of(&self, position: u64) -> usize {
        let later = (self.segments).partition_point(|used| used.segment.base <= position);
        later.saturating_sub(1)
    }

    pub(super) fn segment_at(&self, position: u64) -> Segment {
        self.segments[self.index_of(position)].segment
    }

    /// Notes that a record needs a spare of `size` bytes. Says why it cannot have one now, and
    /// whether that is news to the worker.
    pub(super) fn turn_away(&mut self, size: usize) -> (AppendError, bool) {
        // The smallest wish comes first, so that one too large for the disk blocks no other.
        let granted = self.size_wanted <= self.spare.map_or(0, Segment::size);
        let news = granted || size < self.size_wanted;
        if news {
            self.size_wanted = size;
        }
        if self.size_refused.is_some_and(|refused| size >= refused) {
            return (AppendError::Full, news);
        }
        self.writer_waits = true;
        (AppendError::NotReady, news)
    }

    pub(super) fn newest(&self) -> Segment {
        self.segments[self.segments.len() - 1].segment
    }
}
