//! The reactor's end of the way to the receiver.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use log::Level;
use spinwire_runtime::ring::{self, NoRoom, Producer};
use spinwire_runtime::{Budget, Spill};

use super::record::{GUARANTEED, GuaranteedRecord, Record};
use super::side_queue::{Placed, Quota};
use super::{Delivery, Inbox, Notice, Outcome};
use crate::message::Ticket;
use crate::outcomes::Report;
use crate::shared::Shared;
use crate::{DropReason, Error, Event, Message, PublishError, RequestError, RequestId};

pub(crate) struct DispatchQueue {
    shared: Arc<Shared>,
    ring: Producer,
    budget: Budget,
    /// The records committed to the ring so far.
    committed: u64,
    /// Whether a full ring must not pause reading.
    urgent: bool,
    receiver_dropped: bool,
    unannounced: bool,
    /// Events of the kinds that can come with every message.
    frequent_events: u64,
}

impl DispatchQueue {
    pub(crate) fn new(shared: &Arc<Shared>) -> (Self, Inbox) {
        let (ring, consumer) = ring::one_to_one(shared.config.dispatch_ring_size);
        let queue = Self {
            shared: Arc::clone(shared),
            ring,
            budget: shared.send_budget.sibling(),
            committed: 0,
            urgent: false,
            receiver_dropped: false,
            unannounced: false,
            frequent_events: 0,
        };
        (queue, Inbox::new(consumer))
    }

    /// Prepares for a run of messages. If `urgent`, they overflow instead of pausing.
    #[inline]
    pub(crate) fn begin(&mut self, urgent: bool) {
        self.urgent = urgent;
        self.receiver_dropped = self.shared.side_queue.receiver_dropped.load(Acquire);
    }

    /// Wakes the receiver once for all that this poll has queued.
    #[inline]
    pub(crate) fn end(&mut self, paused: bool) {
        let flag = &self.shared.side_queue.paused;
        if flag.load(Relaxed) != paused {
            flag.store(paused, Relaxed);
        }
        if mem::take(&mut self.unannounced) {
            self.shared.dispatch_bell.ring();
        }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, delivery: Delivery<'_>) -> Outcome {
        let record = Record::new(delivery);
        match self.commit(record) {
            Ok(()) => Outcome::Taken,
            Err(NoRoom::Full) if !self.urgent => Outcome::Paused,
            Err(refusal) => self.overflow(record, refusal),
        }
    }

    /// A guaranteed message does not pause reading, since its flow's window bounds its memory. Only a
    /// session that may not allocate has no other way.
    #[inline]
    pub(super) fn push_guaranteed(&mut self, message: Message<'_>, ticket: Ticket) -> Outcome {
        let record = GuaranteedRecord(message, ticket);
        match self.ring.claim(record.len()) {
            Ok(mut claim) => {
                record.write(&mut claim);
                claim.commit(GUARANTEED);
                self.committed += 1;
                self.unannounced = true;
                return Outcome::Taken;
            }
            Err(_) if !self.budget.is_zero() => {}
            Err(NoRoom::TooLarge) => return Outcome::Dropped(DropReason::TooLarge),
            Err(_) if self.urgent => return Outcome::Dropped(DropReason::Overflow),
            Err(_) => return Outcome::Paused,
        }
        let mut spill = self.budget.force_spill(record.len());
        record.write(&mut spill);
        self.shared.counters.overflows.add_shared(1);
        self.notify(Notice::Overflow(GUARANTEED, spill));
        Outcome::Taken
    }

    /// Whether nothing that is queued will be handled, as of [`begin`](Self::begin).
    #[inline]
    pub(crate) fn is_abandoned(&self) -> bool {
        self.receiver_dropped
    }

    /// Whether guaranteed messages have taken more than the overflow budget.
    #[inline]
    pub(crate) fn is_overdrawn(&self) -> bool {
        self.budget.is_overdrawn()
    }

    /// Returns whether a handler will get it.
    #[inline]
    pub(crate) fn push_outcome(&mut self, report: Report) -> bool {
        let error = report.failure.clone();
        self.shared.outcomes.push(report);
        self.unannounced = true;
        // SeqCst, as in the push: either this sees the flag, or the receiver's last look sees that.
        if self.shared.side_queue.receiver_dropped.load(SeqCst) {
            while let Some(report) = self.shared.outcomes.pop() {
                report.note_delivered(&self.shared);
            }
            return false;
        }
        if let Some(PublishError::Rejected(refusal)) = error.as_deref()
            && self.is_worth_logging()
        {
            let name = &self.shared.config.client_name;
            log::warn!(target: "spinwire", "{name}: the broker rejected a message: {refusal}");
        }
        true
    }

    /// For what can happen with every message: the gaps between lines double.
    fn is_worth_logging(&mut self) -> bool {
        self.frequent_events += 1;
        self.frequent_events.is_power_of_two()
    }

    /// A request's failure is never dropped. The limit on requests bounds their memory.
    pub(crate) fn push_failure(&mut self, id: RequestId, error: RequestError) {
        self.begin(self.urgent);
        let record = Record::new(Delivery::Reply(id, Err(error)));
        if self.commit(record).is_err() {
            self.push_spilled(record, self.budget.force_spill(record.len()));
        }
    }

    #[inline(always)]
    fn commit(&mut self, record: Record<'_>) -> Result<(), NoRoom> {
        if self.receiver_dropped {
            self.discard(record);
            return Ok(());
        }
        let mut claim = self.ring.claim(record.len())?;
        record.write(&mut claim);
        claim.commit(record.tag);
        self.committed += 1;
        self.unannounced = true;
        Ok(())
    }

    #[cold]
    fn discard(&self, record: Record<'_>) {
        let unhandled = &self.shared.counters.unhandled;
        unhandled.add_shared(record.holds_message().into());
        if let Some(id) = record.request() {
            self.shared.requests.release(id);
        }
    }

    #[cold]
    fn overflow(&mut self, record: Record<'_>, refusal: NoRoom) -> Outcome {
        match self.budget.try_spill(record.len()) {
            Some(spill) => {
                self.push_spilled(record, spill);
                Outcome::Taken
            }
            None if refusal == NoRoom::TooLarge && self.budget.is_zero() => {
                Outcome::Dropped(DropReason::TooLarge)
            }
            None if self.urgent => Outcome::Dropped(DropReason::Overflow),
            None => Outcome::Paused,
        }
    }

    fn push_spilled(&mut self, record: Record<'_>, mut spill: Spill) {
        record.write(&mut spill);
        self.shared.counters.overflows.add_shared(1);
        self.notify(Notice::Overflow(record.tag, spill));
    }

    /// Logs `event` and queues it for the handler, unless too many like it are waiting.
    pub(crate) fn emit(&mut self, event: Event<'static>) {
        let quota = match event {
            Event::Down { .. } => return self.emit_always(event),
            Event::Rejected { .. } | Event::Dropping(_) | Event::SubscriptionFailed { .. } => {
                Quota::Traffic
            }
            Event::FlowActive(_) | Event::FlowStandby(_) | Event::FlowInterrupted { .. } => {
                Quota::Flows
            }
            _ => Quota::Connection,
        };
        self.log(&event);
        let waiting = &self.shared.side_queue.events[quota as usize];
        if waiting.load(Relaxed) >= quota.limit() {
            return self.shared.counters.events_dropped.add(1);
        }
        waiting.fetch_add(1, Relaxed);
        self.notify(Notice::Event(event, Some(quota)));
    }

    /// As [`emit`](Self::emit), for an event that comes at most once for a call.
    pub(crate) fn emit_always(&mut self, event: Event<'static>) {
        self.log(&event);
        self.notify(Notice::Event(event, None));
    }

    fn log(&mut self, event: &Event<'_>) {
        let level = match event {
            Event::Subscribed { .. } | Event::Unsubscribed { .. } => Level::Debug,
            Event::FlowActive(_) | Event::FlowStandby(_) => Level::Info,
            // The loss of the connection has been logged.
            Event::FlowInterrupted {
                cause: Error::NotConnected,
                ..
            } => Level::Debug,
            Event::Down { .. } | Event::FlowDown { .. } | Event::FlowStopped { .. } => Level::Error,
            Event::Rejected { .. } | Event::Dropping(_) if !self.is_worth_logging() => return,
            // A reconnect too: whoever is shown the loss must be shown the recovery.
            _ => Level::Warn,
        };
        log::log!(target: "spinwire", level, "{}: {event}", self.shared.config.client_name);
    }

    pub(crate) fn notify(&mut self, notice: Notice) {
        let side_queue = &self.shared.side_queue;
        if !side_queue.receiver_dropped.load(Acquire) {
            let after = self.committed;
            side_queue.notices.push(Placed { after, notice });
            self.unannounced = true;
        }
    }
}
