//! The part of request/reply that the application's threads share with the reactor.
//!
//! A requester takes an id, announces it, and then commits its message. Whoever sees the outcome
//! gives the id back, so outcomes that await dispatch count against the limit too.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{array, mem};

use crossbeam_queue::ArrayQueue;
use spinwire_codec::MessageView;
use spinwire_runtime::Nanos;

use crate::{Error, OwnedMessage};

const SLOT_BITS: u32 = 16;
pub(crate) const MAX_REQUESTS: usize = 1 << SLOT_BITS;

/// Not the vendor's `#SOL`: its client swallows replies with that prefix that it did not ask for.
const PREFIX: &[u8; 4] = b"#SPW";
const DIGITS: usize = 16;

/// Names one request among those in flight. No two requests of a session have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId(pub(crate) u64);

impl RequestId {
    /// The low bits are a slot, and the rest counts that slot's uses.
    pub(super) fn slot(self) -> usize {
        self.0 as usize % MAX_REQUESTS
    }

    pub(crate) fn correlation_id(self) -> [u8; PREFIX.len() + DIGITS] {
        array::from_fn(|index| match index.checked_sub(PREFIX.len()) {
            None => PREFIX[index],
            Some(digit) => {
                b"0123456789abcdef"[(self.0 >> (4 * (DIGITS - 1 - digit))) as usize & 0xf]
            }
        })
    }

    /// The request that `message` is a reply to, if one of ours.
    pub(super) fn answered_by(message: &MessageView<'_>) -> Option<Self> {
        if !message.is_reply() {
            return None;
        }
        let correlation_id = message.headers().ok()?.correlation_id?;
        let digits = correlation_id.as_bytes().strip_prefix(PREFIX)?;
        u64::from_str_radix(str::from_utf8(digits).ok()?, 16)
            .ok()
            .map(Self)
    }
}

/// A request whose message is about to be committed.
#[derive(Clone, Copy)]
pub(crate) struct Started {
    pub(crate) id: RequestId,
    pub(crate) deadline: Nanos,
    /// Whether a thread waits for the outcome, which otherwise goes to the handler.
    pub(crate) blocking: bool,
}

/// A request's reply, or nothing for a guaranteed message that has been acknowledged.
pub(crate) type Outcome = Result<Option<OwnedMessage>, Error>;

#[derive(Default)]
enum Letter {
    #[default]
    None,
    Outcome(Outcome),
    /// The requester has stopped waiting.
    Abandoned,
}

/// The lock is taken once by each side; waiting is done on the flag.
#[derive(Default)]
struct Mailbox {
    filled: AtomicBool,
    letter: Mutex<Letter>,
}

pub(crate) struct RequestSlots {
    free: ArrayQueue<RequestId>,
    started: ArrayQueue<Started>,
    mailboxes: Box<[Mailbox]>,
}

impl RequestSlots {
    pub(crate) fn new(count: usize) -> Self {
        // A random start keeps a reply to an earlier process of the same name from matching.
        let first = fastrand::u64(..) << SLOT_BITS;
        let free = ArrayQueue::new(count);
        for slot in 0..count as u64 {
            free.force_push(RequestId(first | slot));
        }
        Self {
            free,
            started: ArrayQueue::new(count),
            mailboxes: (0..count).map(|_| Mailbox::default()).collect(),
        }
    }

    pub(crate) fn take_id(&self) -> Option<RequestId> {
        self.free.pop()
    }

    /// Neither queue can be full, as each has a place for every id.
    pub(crate) fn release(&self, id: RequestId) {
        self.free
            .force_push(RequestId(id.0.wrapping_add(1 << SLOT_BITS)));
    }

    pub(crate) fn announce(&self, request: Started) {
        self.started.force_push(request);
    }

    #[inline(always)]
    pub(super) fn has_started(&self) -> bool {
        !self.started.is_empty()
    }

    #[inline]
    pub(super) fn next_started(&self) -> Option<Started> {
        // Popping an empty queue costs a fence.
        self.has_started().then(|| self.started.pop())?
    }

    /// Returns whether anyone still waits for it.
    pub(super) fn post(&self, id: RequestId, outcome: Outcome) -> bool {
        let mut letter = self.letter(id);
        if let Letter::Abandoned = mem::take(&mut *letter) {
            self.release(id);
            return false;
        }
        *letter = Letter::Outcome(outcome);
        self.mailboxes[id.slot()].filled.store(true, Release);
        true
    }

    pub(crate) fn has_outcome(&self, id: RequestId) -> bool {
        self.mailboxes[id.slot()].filled.load(Acquire)
    }

    /// Ends the wait for a blocking request, whether or not its outcome is in.
    pub(crate) fn collect(&self, id: RequestId) -> Option<Outcome> {
        let mut letter = self.letter(id);
        let Letter::Outcome(outcome) = mem::take(&mut *letter) else {
            *letter = Letter::Abandoned;
            return None;
        };
        self.mailboxes[id.slot()].filled.store(false, Relaxed);
        self.release(id);
        Some(outcome)
    }

    fn letter(&self, id: RequestId) -> MutexGuard<'_, Letter> {
        let letter = &self.mailboxes[id.slot()].letter;
        letter.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
