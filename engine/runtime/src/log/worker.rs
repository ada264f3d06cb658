//! The end of a log that waits for the disk.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, mem};

use crossbeam_utils::sync::Parker;

use super::LogError;
use super::disk::{Disk, Segment};
use super::format::{Entry, HEADER, RECORD_HEADER};
use super::recovery::Recovered;
use super::shared::{Shared, lock};
use super::storage::{FileId, Paging, View};
use super::warmth::Window;
use crate::affinity::unpinned;

/// How much is paged in or discarded in one step, for which a sync may have to wait.
const STEP: usize = 1 << 20;
/// How long an idle thread waits before it syncs the last mark, or asks a full disk again.
const LINGER: Duration = Duration::from_millis(100);

/// Whether there was anything to do.
type Step = Result<bool, LogError>;

/// Syncs a log, prepares and deletes its segments, and reads ahead. Dropping it syncs nothing, and
/// fails the log.
#[derive(Debug)]
pub struct Worker {
    shared: Arc<Shared>,
    parker: Parker,
    jobs: Jobs,
}

impl Worker {
    /// Prepares the spare, so that a log that has just opened takes records.
    pub(super) fn start(
        shared: Arc<Shared>,
        parker: Parker,
        found: &Recovered,
    ) -> Result<Self, LogError> {
        let newest = shared.state().newest();
        let mut jobs = Jobs {
            control: found.control,
            first: found.segments[0].base,
            limit: found.spare.unwrap_or(newest).limit(),
            preparing: found.spare.map(|spare| (spare, 0)),
            discarded: 0,
            unsynced_mark: None,
            just_synced: false,
            next_chore: 0,
        };
        let mut disk = lock(&shared.disk);
        let blank = newest.offset(found.end)..newest.size();
        disk.page(newest, blank, Paging::ForWriting)?;
        while jobs.prepare(&shared, &mut disk)? {}
        drop(disk);
        Ok(Self {
            shared,
            parker,
            jobs,
        })
    }

    /// Does one bounded step. Returns whether there was one, and so whether the log may have news:
    /// a sync, room to append, warm records or its failure.
    pub fn work(&mut self) -> bool {
        self.attempt(Jobs::step)
    }

    /// Works on a thread of its own, which calls `notify` after each step and blocks when idle.
    pub fn spawn(self, notify: impl FnMut() + Send + 'static) -> io::Result<WorkerThread> {
        let shared = Arc::clone(&self.shared);
        let thread = thread::Builder::new()
            .name("spinwire-log".into())
            .spawn(unpinned(move || self.run(notify)))?;
        let thread = Some(thread);
        Ok(WorkerThread { shared, thread })
    }

    /// Syncs all that has been appended and stops, as dropping a [`WorkerThread`] does.
    pub fn finish(mut self) {
        self.attempt(Jobs::finish);
    }

    fn run(mut self, mut notify: impl FnMut()) {
        while !self.shared.stopping.load(Acquire) {
            if self.work() {
                notify();
            } else if self.has_loose_ends() {
                let deadline = Instant::now() + LINGER;
                self.parker.park_deadline(deadline);
                if Instant::now() >= deadline && self.attempt(Jobs::sync_mark) {
                    notify();
                }
            } else {
                self.parker.park();
            }
        }
        self.finish();
        notify();
    }

    fn has_loose_ends(&self) -> bool {
        self.shared.failure.get().is_none()
            && (self.jobs.unsynced_mark.is_some() || self.shared.state().size_refused.is_some())
    }

    /// A failure is final: after a failed sync, another could succeed without writing anything.
    fn attempt(&mut self, job: fn(&mut Jobs, &Shared, &mut Disk) -> Step) -> bool {
        let shared = &*self.shared;
        if shared.failure.get().is_some() {
            return false;
        }
        job(&mut self.jobs, shared, &mut lock(&shared.disk)).unwrap_or_else(|error| {
            log::error!("the log has failed: {error}");
            shared.failure.set(error).is_ok()
        })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.shared.failure.get_or_init(|| LogError::Stopped);
    }
}

/// A [`Worker`] on its thread. Dropping it syncs all that has been appended and joins the thread,
/// after which the log takes no more records.
#[derive(Debug)]
pub struct WorkerThread {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for WorkerThread {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Release);
        self.shared.worker.unpark();
        // A panic has been reported on its own thread, and has failed the log.
        drop(self.thread.take().map(JoinHandle::join));
    }
}

#[derive(Debug)]
struct Jobs {
    control: View,
    /// The span that the control file records.
    first: u64,
    limit: u64,
    /// The next spare, and how much of it is in memory.
    preparing: Option<(Segment, usize)>,
    /// How much of the oldest segment has been given back.
    discarded: usize,
    /// The segment whose header has a mark that no sync has covered.
    unsynced_mark: Option<FileId>,
    just_synced: bool,
    next_chore: usize,
}

impl Jobs {
    const CHORES: [fn(&mut Self, &Shared, &mut Disk) -> Step; 4] =
        [Self::delete, Self::prepare, Self::read_ahead, Self::tidy];

    /// Syncs and chores take turns, so that neither starves.
    fn step(&mut self, shared: &Shared, disk: &mut Disk) -> Step {
        if mem::take(&mut self.just_synced) && self.chore(shared, disk)? {
            return Ok(true);
        }
        Ok(self.sync(shared, disk)? || self.chore(shared, disk)?)
    }

    fn chore(&mut self, shared: &Shared, disk: &mut Disk) -> Step {
        for _ in Self::CHORES {
            let chore = Self::CHORES[self.next_chore];
            self.next_chore = (self.next_chore + 1) % Self::CHORES.len();
            if chore(self, shared, disk)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn finish(&mut self, shared: &Shared, disk: &mut Disk) -> Step {
        self.sync_to(shared.end.load(Acquire), shared, disk)?;
        while self.delete(shared, disk)? {}
        self.sync_mark(shared, disk)
    }

    fn sync(&mut self, shared: &Shared, disk: &mut Disk) -> Step {
        self.just_synced = self.sync_to(shared.sync_wanted.load(Acquire), shared, disk)?;
        Ok(self.just_synced)
    }

    fn sync_to(&mut self, target: u64, shared: &Shared, disk: &mut Disk) -> Step {
        let mut position = shared.synced.get().0;
        if position >= target {
            return Ok(false);
        }
        loop {
            let segment = shared.state().segment_at(position);
            // From the header, for the previous mark. The clean pages in between cost nothing.
            disk.sync(segment.file(), 0..segment.offset(target))?;
            position = segment.limit();
            if position > target {
                disk.mark_synced(segment, target);
                self.unsynced_mark = Some(segment.file());
                shared.synced.0.store(target, Release);
                return Ok(true);
            }
        }
    }

    fn sync_mark(&mut self, _: &Shared, disk: &mut Disk) -> Step {
        match self.unsynced_mark.take() {
            Some(file) => disk.sync(file, 0..HEADER).map(|()| true),
            None => Ok(false),
        }
    }

    /// Counts all released segments out in one step, then removes them piece by piece.
    fn delete(&mut self, shared: &Shared, disk: &mut Disk) -> Step {
        let mut state = shared.state();
        let oldest = state.segments[0].segment;
        if oldest.base < self.first && self.discarded + STEP < oldest.size() {
            drop(state);
            disk.page(
                oldest,
                self.discarded..self.discarded + STEP,
                Paging::Discard,
            )?;
            self.discarded += STEP;
        } else if oldest.base < self.first {
            self.discarded = 0;
            state.segments.pop_front();
            drop(state);
            disk.remove(oldest.file())?;
            let mut state = shared.state();
            state.disk_usage -= oldest.size() as u64;
            state.size_refused = None;
        } else if self.first < state.released && state.release_after <= shared.synced.get().0 {
            self.first = state.released;
            drop(state);
            disk.set_span(self.control, self.first..self.limit)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn prepare(&mut self, shared: &Shared, disk: &mut Disk) -> Step {
        if let Some((segment, touched)) = self.preparing {
            let until = segment.size().min(touched + STEP);
            disk.page(segment, touched..until, Paging::ForWriting)?;
            self.preparing = (until < segment.size()).then_some((segment, until));
            if self.preparing.is_none() {
                make_room_in_table(shared);
                shared.state().spare = Some(segment);
            }
            return Ok(true);
        }
        let mut state = shared.state();
        let wanted = state.size_wanted;
        let (small, size) = match state.spare.take_if(|spare| spare.size() < wanted) {
            Some(small) => (Some(small), wanted),
            // The writer may have taken the spare without having listed it yet.
            None if state.newest().limit() < self.limit => return Ok(false),
            None => (None, disk.options.usual_segment_size()),
        };
        drop(state);
        self.extend(small, size, shared, disk)
    }

    /// Adds a segment of `size` bytes, or grows the `small` spare to that.
    fn extend(
        &mut self,
        small: Option<Segment>,
        size: usize,
        shared: &Shared,
        disk: &mut Disk,
    ) -> Step {
        let base = small.map_or(self.limit, |small| small.base);
        let file = FileId::Segment(base);
        let view = match disk.storage.allocate(file, size) {
            Ok(view) => view.prefix(size),
            Err(cause) if is_shortage(&cause) => {
                let mut state = shared.state();
                state.spare = small;
                let refused = Some(if small.is_some() { size } else { 0 });
                let news = mem::replace(&mut state.size_refused, refused) != refused;
                // It may have come for the spare while that was away.
                let writer_waits = mem::take(&mut state.writer_waits);
                drop(state);
                if news {
                    let folder = disk.storage.folder();
                    log::warn!("no room for a segment of {size} bytes in {folder:?}: {cause}");
                }
                return Ok(news || writer_waits);
            }
            Err(cause) => return Err(disk.io_error("allocate", file, cause)),
        };
        let segment = Segment { base, view };
        let mut state = shared.state();
        state.size_refused = None;
        state.disk_usage += segment.limit() - self.limit;
        drop(state);
        match small {
            Some(_) => disk.sync(file, 0..HEADER)?,
            None => disk.establish(file, view)?,
        }
        self.limit = segment.limit();
        disk.set_span(self.control, self.first..self.limit)?;
        self.preparing = Some((segment, 0));
        Ok(true)
    }

    #[allow(unsafe_code)]
    fn read_ahead(&mut self, shared: &Shared, disk: &mut Disk) -> Step {
        let request = shared.state().next_request();
        let Some((position, Some(segment))) = request else {
            return Ok(request.is_some());
        };
        let mut offset = segment.offset(position).max(HEADER);
        let goal = segment.size().min(offset + STEP);
        disk.page(segment, offset..goal, Paging::ForReading)?;
        let sequel = loop {
            // SAFETY: the segment is sealed, and only this worker unmaps it.
            let bytes = unsafe { segment.view.bytes(offset..segment.size()) };
            // Checking a record also brings in what of it lies beyond the goal.
            match Entry::decode(bytes, segment.position(offset)) {
                Ok(Entry::Record(record)) => offset += RECORD_HEADER + record.len(),
                Ok(Entry::Seal(next)) => break next + HEADER as u64,
                Err(cause) => return Err(disk.damaged(segment.file(), offset, cause)),
            }
            if offset >= goal {
                break segment.position(offset);
            }
        };
        shared.state().add_window(Window {
            span: position..sequel.min(segment.limit()),
            sequel: Some(sequel),
        });
        Ok(true)
    }

    /// Takes what lies between the windows of one old segment out of memory.
    fn tidy(&mut self, shared: &Shared, disk: &mut Disk) -> Step {
        let Some(segment) = shared.state().next_untidy() else {
            return Ok(false);
        };
        let mut position = segment.base;
        while position < segment.limit() {
            let window = shared.state().window_after(position);
            let window = window.unwrap_or(u64::MAX..u64::MAX);
            let gap = segment.offset(position)..segment.offset(window.start);
            disk.page(segment, gap, Paging::Out)?;
            position = window.end;
        }
        Ok(true)
    }
}

/// Sees to it that the writer can list one more segment without allocating.
fn make_room_in_table(shared: &Shared) {
    let state = shared.state();
    let (len, capacity) = (state.segments.len(), state.segments.capacity());
    drop(state);
    if len == capacity {
        let mut larger = VecDeque::with_capacity(2 * capacity);
        let mut state = shared.state();
        larger.append(&mut state.segments);
        mem::swap(&mut state.segments, &mut larger);
    }
}

/// Whether the system is out of something that it may have again: space, descriptors or mappings.
fn is_shortage(error: &io::Error) -> bool {
    use libc::{EDQUOT, EFBIG, EMFILE, ENFILE, ENOMEM, ENOSPC};
    let code = error.raw_os_error();
    matches!(
        code,
        Some(ENOSPC | EDQUOT | EFBIG | EMFILE | ENFILE | ENOMEM)
    )
}
