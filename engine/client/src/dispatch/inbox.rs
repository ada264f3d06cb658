//! The handlers' end of the way from the reactor.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use spinwire_runtime::ring::{self, Consumer};

use super::record::{GUARANTEED, GuaranteedRecord, Record};
use super::side_queue::Placed;
use super::{Notice, Router, SideQueue};
use crate::journal::Journal;
use crate::outcomes::Report;
use crate::shared::Shared;
use crate::{Context, Handler};

/// The most that one poll hands to the handlers.
const BATCH: usize = 256;

pub(crate) struct Inbox {
    pub(super) router: Router,
    ring: Consumer,
    /// The records taken from the ring so far.
    taken: u64,
    /// The first notice, if the records before it have not all been taken.
    next_notice: Option<Placed>,
}

/// Consumes a record even if its handler panics, so that it is not delivered again and again.
struct Consume<'a>(Option<ring::Record<'a>>);

impl Drop for Consume<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.take().map(ring::Record::consume);
    }
}

/// Gives a batch's room back even if a handler panics, or reading could stay paused for good.
struct Batch<'a, 'c> {
    inbox: &'a mut Inbox,
    context: &'a mut Context<'c>,
    len: usize,
}

impl Drop for Batch<'_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.len > 0 {
            self.inbox.ring.release();
            Inbox::resume_reading(self.context.shared());
        }
    }
}

impl Inbox {
    pub(super) fn new(ring: Consumer) -> Self {
        Self {
            router: Router::default(),
            ring,
            taken: 0,
            next_notice: None,
        }
    }

    #[inline(always)]
    pub(crate) fn has_pending(&self, shared: &Shared) -> bool {
        !self.ring.is_empty()
            || self.next_notice.is_some()
            || !shared.side_queue.notices.is_empty()
            || !shared.outcomes.is_empty()
    }

    /// Applies the route changes at the front, which call no handler, and says whether anything is
    /// left for one.
    #[inline]
    pub(crate) fn has_delivery(&mut self, shared: &Shared) -> bool {
        loop {
            let has_record = self.ring.peek().is_some();
            Self::look_ahead(&mut self.next_notice, shared);
            let is_due_route = |next: &mut Placed| {
                next.after <= self.taken
                    && !matches!(next.notice, Notice::Event(..) | Notice::Overflow(..))
            };
            match self.next_notice.take_if(is_due_route) {
                Some(next) => self.change_route(next.notice),
                None => {
                    return has_record || self.next_notice.is_some() || !shared.outcomes.is_empty();
                }
            }
        }
    }

    #[inline(always)]
    fn look_ahead(next_notice: &mut Option<Placed>, shared: &Shared) {
        let notices = &shared.side_queue.notices;
        if next_notice.is_none() && !notices.is_empty() {
            *next_notice = notices.pop();
        }
    }

    /// Hands a batch to the handlers, and returns its size.
    #[inline]
    pub(crate) fn drain(
        &mut self,
        handler: &mut (impl Handler + ?Sized),
        context: &mut Context<'_>,
    ) -> usize {
        let outcomes = match context.shared().outcomes.is_empty() {
            true => 0,
            false => Self::drain_outcomes(handler, context),
        };
        let mut batch = Batch {
            inbox: self,
            context,
            len: 0,
        };
        while batch.len < BATCH {
            let (inbox, context) = (&mut *batch.inbox, &mut *batch.context);
            // In this order: seeing a record means seeing every notice that came before it.
            let record = inbox.ring.peek();
            Self::look_ahead(&mut inbox.next_notice, context.shared());
            if let Some(next) = inbox.next_notice.take_if(|next| next.after <= inbox.taken) {
                batch.len += 1;
                inbox.handle_notice(next.notice, handler, context);
            } else if let Consume(Some(record)) = &Consume(record) {
                batch.len += 1;
                inbox.taken += 1;
                Self::deliver(&mut inbox.router, record.tag(), record, handler, context);
            } else {
                break;
            }
        }
        outcomes + batch.len
    }

    #[inline(always)]
    fn deliver(
        router: &mut Router,
        tag: u32,
        record: &[u8],
        handler: &mut (impl Handler + ?Sized),
        context: &mut Context<'_>,
    ) {
        match tag {
            GUARANTEED => Self::deliver_guaranteed(router, record, handler, context),
            _ => router.deliver(Record::read(tag, record).delivery(), handler, context),
        }
    }

    #[inline(never)]
    fn deliver_guaranteed(
        router: &mut Router,
        record: &[u8],
        handler: &mut (impl Handler + ?Sized),
        context: &mut Context<'_>,
    ) {
        let GuaranteedRecord(message, ticket) = GuaranteedRecord::read(record);
        match router.disabled {
            true => router.flows.refuse(ticket, context),
            false => router
                .flows
                .deliver_and_settle(message, ticket, handler, context),
        }
    }

    /// All that were waiting, so that a handler which publishes is never short of places for them.
    #[inline(never)]
    fn drain_outcomes(handler: &mut (impl Handler + ?Sized), context: &mut Context<'_>) -> usize {
        /// Tells the journal and the senders of what has been handled, even after a panic.
        struct Progress<'a, 'c>(&'a mut Context<'c>, Option<Report>);

        impl Drop for Progress<'_, '_> {
            fn drop(&mut self) {
                let shared = self.0.shared();
                self.1
                    .iter()
                    .for_each(|report| report.note_delivered(shared));
                shared.journal.iter().for_each(Journal::checkpoint);
                shared.note_relief();
            }
        }

        let count = context.shared().outcomes.len();
        let mut progress = Progress(context, None);
        for _ in 0..count {
            let Progress(context, current) = &mut progress;
            let Some(report) = context.shared().outcomes.pop() else {
                break;
            };
            let report = current.insert(report);
            handler.on_outcome(
                report.token,
                report.failure.as_deref().map_or(Ok(()), Err),
                context,
            );
            report.note_delivered(context.shared());
            *current = None;
        }
        count
    }

    /// The fence pairs with the one that a reactor passes on its way to sleep: either it sees the
    /// room that was made, or this sees that it has paused.
    #[inline]
    pub(super) fn resume_reading(shared: &Shared) {
        fence(SeqCst);
        let SideQueue {
            paused, swamped, ..
        } = &shared.side_queue;
        if paused.load(Relaxed) || swamped.load(Relaxed) {
            shared.waker.wake();
        }
    }

    #[cold]
    fn handle_notice(
        &mut self,
        notice: Notice,
        handler: &mut (impl Handler + ?Sized),
        context: &mut Context<'_>,
    ) {
        match notice {
            Notice::Event(event, quota) => {
                if let Some(quota) = quota {
                    context.shared().side_queue.events[quota as usize].fetch_sub(1, Relaxed);
                }
                handler.on_event(&event, context);
            }
            Notice::Overflow(tag, bytes) => {
                Self::deliver(&mut self.router, tag, &bytes, handler, context);
            }
            route => self.change_route(route),
        }
    }

    fn change_route(&mut self, notice: Notice) {
        match notice {
            Notice::AddRoute(filter, route) => self.router.add(&filter, route),
            Notice::RemoveRoute(filter) => self.router.remove(&filter),
            Notice::AddFlow(index, flow, handler) => self.router.flows.add(index, flow, handler),
            Notice::RemoveFlow(index) => self.router.flows.remove(index),
            Notice::Event(..) | Notice::Overflow(..) => {}
        }
    }

    /// Forgets what is queued and has the reactor queue nothing more.
    pub(super) fn abandon(&mut self, context: &mut Context<'_>) {
        struct Nobody;
        impl Handler for Nobody {}

        context
            .shared()
            .side_queue
            .receiver_dropped
            .store(true, SeqCst);
        self.router.disable();
        while self.drain(&mut Nobody, context) > 0 {}
        Self::resume_reading(context.shared());
    }
}
