//! The session's own publisher flow: opening it, and reporting each message's outcome.

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use spinwire_codec::assured::{Ack, ClosePublisher, Message, OpenPublisherResponse};
use spinwire_codec::{Capabilities, Response};
use spinwire_runtime::Nanos;

use super::publisher::{Opened, Publisher, Style};
use crate::dispatch::DispatchQueue;
use crate::outcomes::{Entry, Report, Reporting};
use crate::protocol::Protocol;
use crate::protocol::requests::Requests;
use crate::shared::Shared;
use crate::{BrokerError, Cause, CloseReport, Event, PublishError, RequestId};

/// The parts of a session that an outcome may have to reach.
struct Reporter<'a> {
    shared: &'a Shared,
    last_rejection: &'a mut Option<Arc<PublishError>>,
    requests: &'a mut Requests,
    queue: &'a mut DispatchQueue,
    close_report: &'a mut CloseReport,
}

impl Reporter<'_> {
    #[inline(always)]
    fn conclude(&mut self, entry: Entry, refusal: Option<Response<'_>>) {
        match refusal {
            None => {
                self.shared.counters.acknowledged.add(1);
                self.report(entry, None);
            }
            Some(refusal) => self.reject(entry, refusal),
        }
    }

    #[cold]
    fn reject(&mut self, entry: Entry, response: Response<'_>) {
        self.shared.counters.rejected.add(1);
        self.close_report.rejected += 1;
        let is_same = |last: &Arc<PublishError>| matches!(&**last, PublishError::Rejected(last) if last.is(response));
        let rejection = (self.last_rejection.take().filter(is_same))
            .unwrap_or_else(|| Arc::new(PublishError::Rejected(BrokerError::new(response))));
        *self.last_rejection = Some(Arc::clone(&rejection));
        if !self.report(entry, Some(rejection)) {
            let refusal = BrokerError::new(response);
            self.queue.emit(Event::Rejected {
                topic: None,
                refusal,
            });
        }
    }

    /// Returns whether the application has been told of this very message.
    #[inline(always)]
    fn report(&mut self, entry: Entry, failure: Option<Arc<PublishError>>) -> bool {
        let Entry {
            token,
            journal_position,
            reporting,
            ..
        } = entry;
        let shared = self.shared;
        let is_unconfirmed = failure.as_deref() == Some(&PublishError::Unconfirmed);
        if let Some(journal) = shared.journal.as_ref().filter(|_| !is_unconfirmed) {
            journal.note_outcome(journal_position, reporting == Reporting::Handler);
        }
        match (reporting, failure) {
            (Reporting::Handler, failure) => (self.queue).push_outcome(Report {
                token,
                journal_position,
                failure,
            }),
            (Reporting::Waiter, failure) => {
                let outcome = failure.map_or(Ok(None), |error| Err((*error).clone().into()));
                let is_awaited = shared.requests.post(RequestId(token), outcome);
                shared.reply_bell.ring();
                is_awaited
            }
            (Reporting::Request, Some(why)) if !is_unconfirmed => {
                self.requests
                    .reject(RequestId(token), &why, shared, self.queue)
            }
            (Reporting::Request | Reporting::Event, _) => false,
        }
    }
}

impl Protocol {
    #[inline(always)]
    fn publisher_and_reporter(&mut self) -> (&mut Publisher, Reporter<'_>) {
        let reporter = Reporter {
            shared: &self.shared,
            last_rejection: &mut self.guaranteed.last_rejection,
            requests: &mut self.requests,
            queue: &mut self.queue,
            close_report: &mut self.report,
        };
        (&mut self.guaranteed.publisher, reporter)
    }

    pub(in crate::protocol) fn set_accepting_guaranteed(&mut self, accepting: bool) {
        self.guaranteed.publisher.set_accepting(accepting);
    }

    pub(super) fn open_publisher(&mut self, now: Nanos) {
        let config = &self.shared.config;
        let is_offered = config.publish_window > 0
            && self.capabilities.contains(Capabilities::GUARANTEED_PUBLISH);
        // After a refusal, it takes a success to lift it.
        if !is_offered || self.guaranteed.publisher.refusals.count() == 0 {
            self.shared.set_publishes_guaranteed(is_offered);
        }
        if !is_offered && self.guaranteed.publisher.has_messages() {
            let refusal = Response::new(403, "this broker offers no guaranteed publishing");
            self.queue
                .emit(Event::PublishingInterrupted(BrokerError::new(refusal)));
        }
        if is_offered {
            let request = (self.guaranteed.publisher).open(None, now + config.read_timeout);
            self.outbound
                .push_assured(None, Message::OpenPublisher(request));
        }
    }

    pub(super) fn handle_publisher_response(
        &mut self,
        now: Nanos,
        answer: &OpenPublisherResponse<'_>,
    ) -> Result<(), Cause> {
        let (publisher, mut reporter) = self.publisher_and_reporter();
        if !publisher.is_opening() {
            return Ok(());
        }
        let conclude = |entry, refusal: Option<Response<'_>>| reporter.conclude(entry, refusal);
        let opened = publisher.handle_open_response(answer, Style::Ordinary, conclude)?;
        let count = publisher.in_doubt();
        publisher.resend_all();
        if publisher.is_open() {
            publisher.refusals.note_success(now);
        }
        match opened {
            Opened::Unknown => self.open_publisher(now),
            Opened::Refused(refusal) => self.interrupt_publishing(now, refusal),
            Opened::New if count > 0 => {
                self.shared.set_publishes_guaranteed(true);
                self.queue.emit(Event::Republishing { count });
            }
            Opened::Resumed | Opened::New => self.shared.set_publishes_guaranteed(true),
        }
        self.note_outcomes();
        Ok(())
    }

    pub(super) fn handle_publisher_closed(&mut self, now: Nanos, notice: &ClosePublisher<'_>) {
        let refusal = BrokerError::new(
            notice
                .response
                .unwrap_or(Response::new(503, "no reason given")),
        );
        if let Some(index) = self.transacted_publishing(notice.flow_id) {
            self.handle_transacted_refusal(now, index, refusal);
        } else if self.guaranteed.publisher.is_flow(notice.flow_id) {
            self.interrupt_publishing(now, refusal);
        }
    }

    /// The flow is asked for again and again, since what has been accepted must still go. More is
    /// accepted meanwhile only if the broker says that its trouble will pass.
    fn interrupt_publishing(&mut self, now: Nanos, refusal: BrokerError) {
        let publisher = &mut self.guaranteed.publisher;
        publisher.suspend();
        let delay = publisher
            .refusals
            .add(now, &self.shared.config)
            .max(self.shared.config.reconnect_delay);
        publisher.set_deadline(now + delay);
        self.shared
            .set_publishes_guaranteed(refusal.is_unavailability());
        if publisher.refusals.count() == 1 {
            self.queue.emit(Event::PublishingInterrupted(refusal));
        }
    }

    #[inline]
    pub(super) fn transmit_published(&mut self, now: Nanos) -> usize {
        let publisher = &mut self.guaranteed.publisher;
        if !publisher.has_work() {
            return 0;
        }
        let before = publisher.position();
        let count = publisher.transmit(
            now,
            Style::Ordinary,
            &mut self.outbound.guaranteed,
            &self.shared,
        );
        if publisher.position() != before {
            self.note_outcomes();
        }
        count
    }

    pub(super) fn handle_publisher_ack(&mut self, now: Nanos, ack: &Ack<'_>) {
        if !self.guaranteed.publisher.is_flow(ack.flow_id) {
            return;
        }
        let timeout = self.shared.config.publish_ack_timeout;
        let (publisher, mut reporter) = self.publisher_and_reporter();
        publisher.handle_ack(now, ack, timeout, |entry, refusal| {
            reporter.conclude(entry, refusal)
        });
        self.note_outcomes();
    }

    /// Lets those go on who wait for room or for outcomes.
    fn note_outcomes(&mut self) {
        let position = self.guaranteed.publisher.position();
        self.shared.send_progress.concluded.store(position, Release);
        self.shared.note_send_progress();
        if let Some(journal) = &self.shared.journal {
            journal.checkpoint();
        }
    }

    pub(super) fn handle_publisher_timeout(
        &mut self,
        now: Nanos,
        listening: bool,
    ) -> Result<(), Cause> {
        let (publisher, config) = (&mut self.guaranteed.publisher, &self.shared.config);
        if now < publisher.deadline() {
            return Ok(());
        }
        if publisher.is_open() {
            publisher.set_deadline(now + config.publish_ack_timeout);
            // What has not left yet, or may have been answered already, is not late.
            if listening && self.outbound.guaranteed.is_empty() {
                publisher.retransmit();
            }
        } else if !publisher.is_opening() {
            self.open_publisher(now);
        } else if publisher.has_messages() {
            return Err(Cause::Timeout(
                "waiting for the publisher flow (see read_timeout)",
            ));
        } else {
            publisher.set_deadline(now + config.read_timeout);
        }
        Ok(())
    }

    /// Notes what a disconnect leaves for the next connection.
    pub(in crate::protocol) fn report_kept_messages(&mut self) {
        self.report.unacknowledged = self.guaranteed.publisher.count_kept();
    }

    pub(super) fn end_publishing(&mut self, is_reported: bool) {
        let unconfirmed = Arc::new(PublishError::Unconfirmed);
        let (publisher, mut reporter) = self.publisher_and_reporter();
        publisher.abandon(|entry| {
            reporter.report(entry, Some(Arc::clone(&unconfirmed)));
        });
        if let Some(journal) = &self.shared.journal {
            journal.close(is_reported);
        }
    }
}
