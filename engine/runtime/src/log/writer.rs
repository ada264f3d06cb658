//! The end of a log that a reactor holds.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use crossbeam_utils::CachePadded;
use crossbeam_utils::sync::Parker;

use super::disk::{Disk, Segment};
use super::format::{self, Entry, HEADER, RECORD_HEADER, SEAL};
use super::recovery::recover;
use super::shared::{EXPECTED_SEGMENTS, Shared, State, Used};
use super::warmth::{WARM_SEGMENTS, Warmth};
use super::{AppendError, LogError, MAX_RECORD, Options, Position, Storage, Synced, Worker};

/// Appends and reads records. No method allocates, and the only system call is the one that wakes
/// the worker.
#[derive(Debug)]
pub struct Log {
    shared: Arc<Shared>,
    segment: Segment,
    offset: usize,
    /// How far appends may fill the segment without a look at the spare.
    free_until: usize,
    reserve: usize,
    start: u64,
}

impl Log {
    /// Opens or creates a log, and passes each record to `replay`, oldest first. Released records
    /// may be among them. On success a torn tail has been repaired, and all that was replayed is
    /// synced.
    ///
    /// Damage, another kind, a newer version or a reason from `replay` is an error that alters
    /// nothing. It may come after some records have been replayed.
    pub fn open(
        storage: Box<dyn Storage>,
        options: Options,
        mut replay: impl FnMut(Position, &[u8]) -> Result<(), String>,
    ) -> Result<(Self, Worker), LogError> {
        let mut disk = Disk { storage, options };
        let found = recover(&mut disk, &mut replay)?;
        let mut segments = VecDeque::with_capacity(EXPECTED_SEGMENTS.max(2 * found.segments.len()));
        segments.extend(found.segments.iter().copied().map(Used::from));
        let all = found.segments.iter().chain(&found.spare);
        let start = found.segments[0].base;
        let state = State {
            segments,
            spare: None,
            size_wanted: 0,
            size_refused: None,
            writer_waits: false,
            released: start,
            release_after: 0,
            disk_usage: all.map(|segment| segment.size() as u64).sum(),
            warmth: Warmth::new(),
        };
        let segment = state.newest();
        let parker = Parker::new();
        let at_end = || CachePadded::new(AtomicU64::new(found.end));
        let shared = Arc::new(Shared {
            disk: Mutex::new(disk),
            state: Mutex::new(state),
            end: at_end(),
            sync_wanted: at_end(),
            synced: Synced(Arc::new(at_end())),
            failure: OnceLock::new(),
            stopping: AtomicBool::new(false),
            worker: parker.unparker().clone(),
        });
        let worker = Worker::start(Arc::clone(&shared), parker, &found)?;
        let log = Self {
            shared,
            segment,
            offset: segment.offset(found.end),
            free_until: 0,
            reserve: options.reserve,
            start,
        };
        Ok((log, worker))
    }

    /// Appends one record, made of `parts` end to end. From here on it survives the death of the
    /// process, and once its position is less than [`synced`](Self::synced) a power failure too.
    #[inline]
    pub fn append(&mut self, parts: &[&[u8]]) -> Result<Position, AppendError> {
        self.append_leaving(self.reserve, parts)
    }

    /// Like [`append`](Self::append), but may use the reserve: for records that lead to space being
    /// released, which must be written even when the disk is full.
    #[inline]
    pub fn append_reserved(&mut self, parts: &[&[u8]]) -> Result<Position, AppendError> {
        self.append_leaving(0, parts)
    }

    /// Greater than the position of every record so far, and at most that of the next.
    #[inline]
    pub fn end(&self) -> Position {
        Position(self.segment.position(self.offset))
    }

    /// Has the worker sync all that has been appended. Requests made during a sync share the next.
    #[inline]
    pub fn request_sync(&self) {
        let end = self.end().0;
        if self.shared.sync_wanted.load(Relaxed) < end {
            // Release: the worker that sees the request sees the records.
            self.shared.sync_wanted.store(end, Release);
            self.shared.worker.unpark();
        }
    }

    /// Every record whose position is less than this survives a power failure.
    #[inline]
    pub fn synced(&self) -> Position {
        self.shared.synced.get()
    }

    /// [`synced`](Self::synced) for other threads. It does not keep the log open.
    pub fn synced_handle(&self) -> Synced {
        self.shared.synced.clone()
    }

    /// Why the log has failed for good, if it has. It can still be read, but nothing more is
    /// appended or synced.
    #[inline]
    pub fn failure(&self) -> Option<&LogError> {
        self.shared.failure.get()
    }

    /// Gives up the records before `position`, which must not be read again. The segments that hold
    /// no others, the writer's excepted, are deleted once all that has been appended so far is
    /// synced; if there are any, this requests that sync.
    pub fn release_before(&mut self, position: Position) {
        let mut state = self.shared.state();
        let base = state.segment_at(position.0).base;
        if base > self.start {
            self.start = base;
            (state.released, state.release_after) = (base, self.end().0);
            drop(state);
            self.request_sync();
            self.shared.worker.unpark();
        }
    }

    /// Where the oldest segment that has not been released begins.
    pub fn start(&self) -> Position {
        Position(self.start)
    }

    /// The positions that belong to the same segment as `position`, or to the nearest one that has
    /// not been released. Their number is the file's size. The segment is finished, and can be
    /// released, if they end before [`end`](Self::end).
    pub fn segment_of(&self, position: Position) -> Range<Position> {
        let segment = self.shared.state().segment_at(position.0.max(self.start));
        Position(segment.base)..Position(segment.limit())
    }

    /// The size of all segment files, with the spare and those that are yet to be deleted.
    pub fn bytes_on_disk(&self) -> u64 {
        self.shared.state().disk_usage
    }

    /// Whether the record at `position` is in memory. If not, the worker reads ahead from there and
    /// notifies; then ask again.
    ///
    /// The worker checks what it reads. Damage, or a position that no record has, fails the log, and
    /// a log that has failed warms nothing more.
    ///
    /// # Panics
    ///
    /// If the record's segment has been released.
    #[inline]
    pub fn warm_up(&self, position: Position) -> bool {
        position.0 >= self.segment.base || self.approach(position.0, false).1
    }

    /// The record at `position`. This waits for the disk unless [`warm_up`](Self::warm_up) has just
    /// said yes.
    ///
    /// # Panics
    ///
    /// If its segment has been released. A position that no record has gives a panic or other bytes.
    #[inline]
    #[allow(unsafe_code)]
    pub fn read(&self, position: Position) -> &[u8] {
        let (segment, written) = if position.0 >= self.segment.base {
            (self.segment, self.offset)
        } else {
            let (segment, _) = self.approach(position.0, true);
            (segment, segment.size())
        };
        let offset = segment.offset(position.0);
        let entry = (HEADER..written).contains(&offset).then(|| {
            // SAFETY: past the header, what has been written never changes. The segment stays
            // mapped until it is released, which takes `&mut self`.
            Entry::extent(unsafe { segment.view.bytes(offset..written) })
        });
        match entry.flatten() {
            Some(entry) => &entry[RECORD_HEADER..],
            None => panic!("the log has no record at {position:?}"),
        }
    }

    /// Finds an earlier segment, says whether `position` is warm, and has the worker read ahead.
    fn approach(&self, position: u64, reading: bool) -> (Segment, bool) {
        assert!(position >= self.start, "position {position} is released");
        let mut state = self.shared.state();
        let index = state.index_of(position);
        let segment = state.segments[index].segment;
        let (warm, requested) = state.approach(position);
        if reading && !warm {
            state.mark_untidy(index);
        }
        drop(state);
        if requested {
            self.shared.worker.unpark();
        }
        (segment, warm)
    }

    #[inline]
    fn append_leaving(&mut self, reserve: usize, parts: &[&[u8]]) -> Result<Position, AppendError> {
        let length = (parts.iter()).fold(0, |sum: usize, part| sum.saturating_add(part.len()));
        if length > MAX_RECORD {
            return Err(AppendError::TooLarge);
        }
        if self.failure().is_some() {
            return Err(AppendError::Failed);
        }
        let size = RECORD_HEADER + length;
        if self.offset + size > self.free_until {
            self.make_room(size, reserve)?;
        }
        let position = self.end();
        format::write_record(self.unwritten(size), position.0, parts);
        self.offset += size;
        self.shared.end.store(self.end().0, Release);
        Ok(position)
    }

    /// Finds `size` bytes with `reserve` more behind them, in this segment or in the spare.
    #[cold]
    fn make_room(&mut self, size: usize, reserve: usize) -> Result<(), AppendError> {
        let mut state = self.shared.state();
        let capacity = self.segment.size() - SEAL;
        let left_for = |reserve| match state.spare {
            Some(_) => capacity,
            None => capacity.saturating_sub(reserve),
        };
        self.free_until = left_for(self.reserve);
        if self.offset + size <= left_for(reserve) {
            return Ok(());
        }
        let needed = HEADER + size + reserve + SEAL;
        let Some(next) = state.spare.take_if(|spare| spare.size() >= needed) else {
            let (error, news) = state.turn_away(needed);
            drop(state);
            if news {
                self.shared.worker.unpark();
            }
            return Err(error);
        };
        (state.size_wanted, state.size_refused) = (0, None);
        drop(state);
        self.roll_over(next);
        Ok(())
    }

    fn roll_over(&mut self, next: Segment) {
        let position = self.end().0;
        format::write_seal(self.unwritten(SEAL), position, next.base);
        (self.segment, self.offset) = (next, HEADER);
        self.free_until = (next.size() - SEAL).saturating_sub(self.reserve);
        let mut state = self.shared.state();
        state.segments.push_back(next.into());
        if let Some(cooling) = state.segments.len().checked_sub(WARM_SEGMENTS + 1) {
            state.mark_untidy(cooling);
        }
        drop(state);
        self.shared.worker.unpark();
    }

    #[inline]
    #[allow(unsafe_code)]
    fn unwritten(&mut self, size: usize) -> &mut [u8] {
        // SAFETY: the writer's segment is never unmapped, and what lies past its offset is its own.
        unsafe { self.segment.view.bytes_mut(self.offset..self.offset + size) }
    }
}
