//! The reactor's table of requests in flight. Each ends exactly once.

use std::time::Duration;

use spinwire_runtime::Nanos;

use super::copies::Copies;
use super::{RequestId, Started};
use crate::dispatch::{DispatchQueue, Outcome};
use crate::shared::Shared;
use crate::{Message, OwnedMessage, PublishError, RequestError};

/// Time-outs are found by scanning the table, and this bounds how often.
const SCAN_INTERVAL: Duration = Duration::from_millis(1);

pub(super) struct Requests {
    by_slot: Box<[Option<Started>]>,
    in_flight: usize,
    /// No later than the first deadline in the table.
    earliest: Nanos,
    reply_buffers: Copies,
}

impl Requests {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            by_slot: vec![None; capacity].into(),
            in_flight: 0,
            earliest: Nanos::NEVER,
            reply_buffers: Copies::default(),
        }
    }

    #[inline]
    pub(super) fn is_awaiting(&self) -> bool {
        self.in_flight > 0
    }

    #[inline]
    pub(super) fn deadline(&self) -> Nanos {
        self.earliest
    }

    #[inline]
    pub(super) fn adopt_started(&mut self, shared: &Shared) -> usize {
        let before = self.in_flight;
        while let Some(request) = shared.requests.next_started() {
            self.insert(request);
        }
        self.in_flight - before
    }

    #[inline]
    fn insert(&mut self, request: Started) {
        self.by_slot[request.id.slot()] = Some(request);
        self.earliest = self.earliest.min(request.deadline);
        self.in_flight += 1;
    }

    /// Whether a thread waits for this request, or `None` if it is not in flight.
    pub(super) fn is_blocking(&self, id: RequestId) -> Option<bool> {
        let request = (*self.by_slot.get(id.slot())?)?;
        (request.id == id).then_some(request.blocking)
    }

    pub(super) fn hand_to_waiter(&mut self, id: RequestId, reply: &Message<'_>, shared: &Shared) {
        self.remove(id.slot());
        let reply = OwnedMessage {
            frame: self.reply_buffers.copy(reply.frame().as_bytes(), shared),
            received_at: reply.received_at,
            delivered: reply.delivered.cloned(),
        };
        shared.requests.post(id, Ok(Some(reply)));
        shared.reply_bell.ring();
    }

    /// Records what became of the reply to a removed request that no thread waits for.
    pub(super) fn settle(&mut self, request: Started, outcome: Outcome, queue: &mut DispatchQueue) {
        match outcome {
            Outcome::Taken => {}
            Outcome::Paused => self.insert(request),
            Outcome::Dropped(_) => queue.push_failure(request.id, RequestError::Dropped),
        }
    }

    pub(super) fn expire(&mut self, now: Nanos, shared: &Shared, queue: &mut DispatchQueue) {
        let mut earliest = Nanos::NEVER;
        for slot in 0..self.by_slot.len() {
            match self.by_slot[slot] {
                Some(request) if request.deadline <= now => {
                    shared.counters.request_timeouts.add(1);
                    self.fail(slot, RequestError::Timeout, shared, queue);
                }
                Some(request) => earliest = earliest.min(request.deadline),
                None => {}
            }
        }
        self.earliest = earliest.max(now + SCAN_INTERVAL);
    }

    /// The broker has rejected the request's message. Returns whether its caller has been told why.
    pub(super) fn reject(
        &mut self,
        id: RequestId,
        why: &PublishError,
        shared: &Shared,
        queue: &mut DispatchQueue,
    ) -> bool {
        self.adopt_started(shared);
        let is_blocking = self.is_blocking(id);
        match is_blocking {
            Some(true) => {
                self.remove(id.slot());
                shared.requests.post(id, Err(why.clone().into()));
                shared.reply_bell.ring();
            }
            Some(false) => self.fail(id.slot(), RequestError::Rejected, shared, queue),
            None => {}
        }
        is_blocking == Some(true)
    }

    pub(super) fn fail_all(
        &mut self,
        error: RequestError,
        shared: &Shared,
        queue: &mut DispatchQueue,
    ) {
        self.adopt_started(shared);
        for slot in 0..self.by_slot.len() {
            self.fail(slot, error, shared, queue);
        }
    }

    fn fail(
        &mut self,
        slot: usize,
        error: RequestError,
        shared: &Shared,
        queue: &mut DispatchQueue,
    ) {
        match self.remove(slot) {
            Some(request) if request.blocking => {
                shared.requests.post(request.id, Err(error.into()));
                shared.reply_bell.ring();
            }
            Some(request) => queue.push_failure(request.id, error),
            None => {}
        }
    }

    pub(super) fn remove(&mut self, slot: usize) -> Option<Started> {
        let request = self.by_slot[slot].take()?;
        self.in_flight -= 1;
        if self.in_flight == 0 {
            self.earliest = Nanos::NEVER;
        }
        Some(request)
    }
}
