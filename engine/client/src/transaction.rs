//! What a transacted session's handle and the reactor share: a request to end the transaction one
//! way, and its verdict the other.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use crate::{CommitError, Error};

const OPEN: u8 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Commit = 1,
    Rollback = 2,
}

type Verdict = Result<(), CommitError>;

pub(crate) struct TransactionLink {
    pub(crate) id: u32,
    ending: AtomicU8,
    /// The lock is taken once by each side; waiting is done on `ending`.
    verdict: Mutex<Option<Verdict>>,
    /// Why the session has ended for good.
    failure: OnceLock<Error>,
}

impl TransactionLink {
    pub(crate) fn new() -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            ending: AtomicU8::new(OPEN),
            verdict: Mutex::new(None),
            failure: OnceLock::new(),
        }
    }

    /// Release: whoever sees this also sees all that the transaction published and took.
    pub(crate) fn ask_for(&self, ending: Ending) {
        self.ending.store(ending as u8, Release);
    }

    #[inline]
    pub(crate) fn ending(&self) -> Option<Ending> {
        match self.ending.load(Acquire) {
            OPEN => None,
            1 => Some(Ending::Commit),
            _ => Some(Ending::Rollback),
        }
    }

    pub(crate) fn post(&self, verdict: Verdict) {
        *self.verdict() = Some(verdict);
        self.ending.store(OPEN, Release);
    }

    /// `verdict` is for a transaction that has none yet.
    pub(crate) fn end(&self, verdict: CommitError, failure: Error) {
        self.verdict().get_or_insert(Err(verdict));
        self.failure.get_or_init(|| failure);
    }

    pub(crate) fn failure(&self) -> Option<Error> {
        self.failure.get().cloned()
    }

    /// Only for a transaction whose end has been asked for.
    pub(crate) fn take_verdict(&self) -> Option<Verdict> {
        match self.failure() {
            Some(failure) => {
                Some((self.verdict().take()).unwrap_or(Err(CommitError::RolledBack(failure))))
            }
            None => self
                .ending()
                .map_or_else(|| self.verdict().take(), |_| None),
        }
    }

    fn verdict(&self) -> MutexGuard<'_, Option<Verdict>> {
        self.verdict.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
