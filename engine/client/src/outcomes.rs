//! A guaranteed message's way from being accepted to being reported.
//!
//! ```text
//! a record in the guaranteed ring:  | token: u64 | journal position: u64 | reporting | mode | frame |
//! ```

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_queue::ArrayQueue;
use spinwire_codec::DeliveryMode;

use crate::PublishError;
use crate::shared::Shared;

/// The most that a transmission adds to a frame's header.
pub(crate) const MAX_ADDED_HEADER_LEN: usize = 64;

/// Who hears of a message's outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reporting {
    /// The handler, under the application's token.
    Handler,
    /// A thread that waits on the mailbox which the token names.
    Waiter,
    /// The request that the token names, and only of a rejection.
    Request,
    /// An event, and only of a rejection.
    Event,
}

/// What is kept with a message until its outcome.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub(crate) token: u64,
    pub(crate) journal_position: u64,
    pub(crate) reporting: Reporting,
    pub(crate) mode: DeliveryMode,
}

impl Entry {
    pub(crate) const LEN: usize = 18;

    #[inline(always)]
    pub(crate) fn write(self, record: &mut [u8]) {
        record[..8].copy_from_slice(&self.token.to_ne_bytes());
        record[8..16].copy_from_slice(&self.journal_position.to_ne_bytes());
        record[16..Self::LEN].copy_from_slice(&[self.reporting as u8, self.mode as u8]);
    }

    /// Splits a record into its entry and its frame.
    #[inline(always)]
    pub(crate) fn read(record: &[u8]) -> (Self, &[u8]) {
        let (prefix, frame) = record.split_at(Self::LEN);
        let (words, bytes) = prefix.as_chunks();
        let entry = Self {
            token: u64::from_ne_bytes(words[0]),
            journal_position: u64::from_ne_bytes(words[1]),
            reporting: match bytes[0] {
                0 => Reporting::Handler,
                1 => Reporting::Waiter,
                2 => Reporting::Request,
                _ => Reporting::Event,
            },
            mode: match bytes[1] {
                0 => DeliveryMode::NonPersistent,
                _ => DeliveryMode::Persistent,
            },
        };
        (entry, frame)
    }
}

/// An outcome on its way to the handler.
pub(crate) struct Report {
    pub(crate) token: u64,
    pub(crate) journal_position: u64,
    /// Shared by a run of like failures, which therefore allocates once.
    pub(crate) failure: Option<Arc<PublishError>>,
}

impl Report {
    /// The handler has had it, or never will. An unconfirmed message stays in the journal.
    #[inline]
    pub(crate) fn note_delivered(&self, shared: &Shared) {
        if let Some(journal) = &shared.journal
            && self.failure.as_deref() != Some(&PublishError::Unconfirmed)
        {
            journal.note_reported(self.journal_position);
        }
    }
}

/// Accepting a message reserves its place here, so an outcome never waits and is never dropped.
pub(crate) struct Outcomes {
    reports: ArrayQueue<Report>,
    reserved: AtomicUsize,
}

impl Outcomes {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            reports: ArrayQueue::new(capacity),
            reserved: AtomicUsize::new(0),
        }
    }

    #[inline(always)]
    pub(crate) fn reserve(&self) -> bool {
        let one_more = |count| (count < self.reports.capacity()).then_some(count + 1);
        (self.reserved.fetch_update(Acquire, Relaxed, one_more)).is_ok()
    }

    #[inline(always)]
    pub(crate) fn cancel_reservation(&self) {
        self.reserved.fetch_sub(1, Release);
    }

    #[inline]
    pub(crate) fn push(&self, report: Report) {
        self.reports.force_push(report);
    }

    pub(crate) fn len(&self) -> usize {
        self.reports.len()
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.reports.is_empty()
    }

    #[inline]
    pub(crate) fn pop(&self) -> Option<Report> {
        // Popping an empty queue costs a fence.
        let report = (!self.is_empty()).then(|| self.reports.pop())??;
        self.cancel_reservation();
        Some(report)
    }
}
