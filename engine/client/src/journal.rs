//! The publisher's journal: guaranteed messages on disk, from acceptance until their outcome is known
//! to the application.
//!
//! ```text
//! format version 1, little-endian
//! message   | 1 | token: u64 | has a token: u8 | persistent: u8 | sequence number's offset: u32 | frame |
//! done      | 2 | position: u64 |       no message at or before it need be sent again
//! ```

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use spinwire_codec::{DeliveryMode, Frame, MessageView};
use spinwire_runtime::log::{
    AppendError, Log, Options, Position, Storage, Synced, Worker, WorkerThread,
};

use crate::outcomes::{Entry, Reporting};
use crate::shared::Shared;
use crate::{Config, Error, JournalSync, SendError};

const MESSAGE: u8 = 1;
const DONE: u8 = 2;

/// A message that an earlier process accepted and saw no outcome for.
pub(crate) struct Recovered {
    pub(crate) entry: Entry,
    pub(crate) sequence_number_at: u32,
    pub(crate) frame: Vec<u8>,
}

pub(crate) struct Journal {
    writer: Mutex<Writer>,
    sync: JournalSync,
    synced: Synced,
    has_ended: AtomicBool,
    /// The position of the last message that the broker has answered for.
    concluded: AtomicU64,
    /// How many of those await the handler, and the position of the last that it was given.
    unreported: AtomicUsize,
    reported: AtomicU64,
}

/// Held from a message's claim to its commit, so that the journal has the ring's order.
pub(crate) struct Writer {
    /// Gone once the session has closed, which unlocks the folder.
    log: Option<Log>,
    thread: Option<WorkerThread>,
    /// The worker, while it has no thread. In a simulation it never gets one.
    worker: Option<Worker>,
    /// As last recorded.
    done: u64,
}

impl Journal {
    pub(crate) fn open(
        storage: Box<dyn Storage>,
        config: &Config,
    ) -> Result<(Self, VecDeque<Recovered>), Error> {
        let options = Options {
            kind: *b"journal ",
            version: 1,
            segment_size: config.journal_segment_size,
            reserve: (config.journal_segment_size / 8).min(64 << 10),
        };
        let mut recovered = VecDeque::new();
        let replay = |position, record: &[u8]| {
            replay(&mut recovered, position, record)
                .ok_or_else(|| "the record is not a journal's".into())
        };
        let (log, worker) = Log::open(storage, options, replay).map_err(Error::from_journal)?;
        let journal = Self {
            sync: config.journal_sync,
            synced: log.synced_handle(),
            writer: Mutex::new(Writer {
                log: Some(log),
                thread: None,
                worker: Some(worker),
                done: 0,
            }),
            has_ended: AtomicBool::new(false),
            concluded: AtomicU64::new(0),
            unreported: AtomicUsize::new(0),
            reported: AtomicU64::new(0),
        };
        Ok((journal, recovered))
    }

    /// Gives the disk's work to a thread of its own.
    pub(crate) fn start(&self, shared: Weak<Shared>) -> Result<(), Error> {
        let notify = move || {
            shared
                .upgrade()
                .iter()
                .for_each(|shared| shared.note_relief())
        };
        let mut writer = self.lock();
        let thread = writer.worker.take().map(|worker| worker.spawn(notify));
        writer.thread = thread.transpose().map_err(Error::from_start)?;
        Ok(())
    }

    /// Does a step of that work here, if it has no thread. Returns whether there was one.
    pub(crate) fn work(&self) -> bool {
        self.lock().worker.as_mut().is_some_and(Worker::work)
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, Writer> {
        self.writer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the message's position.
    pub(crate) fn append(
        &self,
        writer: &mut Writer,
        entry: Entry,
        sequence_number_at: u32,
        frame: &[u8],
    ) -> Result<u64, SendError> {
        let _ = self.record_done(writer, self.done());
        let log = writer.log.as_mut().ok_or(SendError::NotConnected)?;
        let has_token = entry.reporting == Reporting::Handler;
        let flags = [has_token, entry.mode == DeliveryMode::Persistent].map(u8::from);
        let (token, offset) = (entry.token.to_le_bytes(), sequence_number_at.to_le_bytes());
        let position = match log.append(&[&[MESSAGE], &token, &flags, &offset, frame]) {
            Ok(position) => position,
            Err(AppendError::NotReady) => return Err(SendError::BackPressured),
            Err(AppendError::Full) => return Err(SendError::JournalFull),
            Err(AppendError::TooLarge | AppendError::Failed) => return Err(self.note_failure(log)),
        };
        if self.sync != JournalSync::Never {
            log.request_sync();
        }
        Ok(position.0)
    }

    #[cold]
    fn note_failure(&self, log: &Log) -> SendError {
        if let (Some(failure), false) = (log.failure(), self.has_ended.swap(true, Relaxed)) {
            log::error!("the journal has failed: {failure}");
        }
        SendError::JournalFailed
    }

    /// Whether a send must wait until its message is on the disk.
    #[inline]
    pub(crate) fn holds_up_sends(&self) -> bool {
        self.sync == JournalSync::Always
    }

    /// `None` while the message at `position` is on its way to the disk.
    pub(crate) fn poll_synced(&self, position: u64) -> Option<Result<(), SendError>> {
        let is_synced = || position < self.synced.get().0;
        while !is_synced() && self.work() {}
        if is_synced() {
            return Some(Ok(()));
        }
        match &self.lock().log {
            Some(log) => log.failure().map(|_| Err(self.note_failure(log))),
            None => Some(if is_synced() {
                Ok(())
            } else {
                Err(SendError::JournalFailed)
            }),
        }
    }

    /// The broker has answered for the message at `position`. Only the reactor calls this.
    #[inline]
    pub(crate) fn note_outcome(&self, position: u64, awaits_handler: bool) {
        if awaits_handler {
            self.unreported.fetch_add(1, Relaxed);
        }
        self.concluded.store(position, Release);
    }

    /// The handler has had that answer.
    #[inline]
    pub(crate) fn note_reported(&self, position: u64) {
        self.reported.store(position, Relaxed);
        self.unreported.fetch_sub(1, Release);
    }

    /// Up to here the application knows every outcome. A rejection that it has not seen must not be
    /// forgotten in a crash.
    fn done(&self) -> u64 {
        let concluded = self.concluded.load(Acquire);
        match self.unreported.load(Acquire) {
            0 => concluded,
            _ => self.reported.load(Relaxed),
        }
    }

    /// Records what is done with. It does not wait for a sender, whose next message will do that.
    pub(crate) fn checkpoint(&self) {
        if let Ok(mut writer) = self.writer.try_lock() {
            let _ = self.record_done(&mut writer, self.done());
        }
    }

    /// Without the record, messages are at worst sent again.
    #[inline]
    fn record_done(&self, writer: &mut Writer, done: u64) -> Result<(), AppendError> {
        let Some(log) = writer.log.as_mut().filter(|_| done > writer.done) else {
            return Ok(());
        };
        let appended = log.append_reserved(&[&[DONE], &done.to_le_bytes()]);
        log.release_before(Position(done + 1));
        appended.map(|_| writer.done = done)
    }

    /// Syncs and unlocks. If the application gets a close report, that speaks for the outcomes which
    /// no handler has had.
    pub(crate) fn close(&self, is_reported: bool) {
        let done = if is_reported {
            self.concluded.load(Acquire)
        } else {
            self.done()
        };
        let mut writer = self.lock();
        // The worker soon makes room or finds that it cannot.
        while self.record_done(&mut writer, done) == Err(AppendError::NotReady) {
            match writer.worker.as_mut().map(Worker::work) {
                Some(true) => {}
                Some(false) => break,
                None => thread::sleep(Duration::from_millis(1)),
            }
        }
        writer.worker.take().into_iter().for_each(Worker::finish);
        writer.thread = None;
        writer.log = None;
    }
}

/// Returns `None` for a record that makes no sense.
fn replay(recovered: &mut VecDeque<Recovered>, position: Position, record: &[u8]) -> Option<()> {
    let (&kind, rest) = record.split_first()?;
    let (&number, rest) = rest.split_first_chunk()?;
    let number = u64::from_le_bytes(number);
    match (kind, rest) {
        (DONE, []) => {
            while recovered
                .pop_front_if(|it| it.entry.journal_position <= number)
                .is_some()
            {}
        }
        (MESSAGE, [has_token, is_persistent, rest @ ..]) => {
            let (&offset, frame) = rest.split_first_chunk()?;
            let sequence_number_at = u32::from_le_bytes(offset);
            MessageView::parse(Frame::parse(frame).ok()?).ok()?;
            frame
                .get(sequence_number_at as usize..)?
                .get(..size_of::<u64>())?;
            let entry = Entry {
                token: number,
                journal_position: position.0,
                reporting: if *has_token == 0 {
                    Reporting::Event
                } else {
                    Reporting::Handler
                },
                mode: if *is_persistent == 0 {
                    DeliveryMode::NonPersistent
                } else {
                    DeliveryMode::Persistent
                },
            };
            recovered.push_back(Recovered {
                entry,
                sequence_number_at,
                frame: frame.to_vec(),
            });
        }
        _ => return None,
    }
    Some(())
}
