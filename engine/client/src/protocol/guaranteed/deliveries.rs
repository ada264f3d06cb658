//! Taking in guaranteed messages, and sending the acks that they lead to.

use std::sync::atomic::Ordering::Relaxed;

use spinwire_codec::assured::{Ack, Message as Control};
use spinwire_codec::{DecodeError, Frame, GuaranteedHeader, MessageView};
use spinwire_runtime::Nanos;

use super::consumers::Stage;
use super::reception::Arrival;
use crate::dispatch::{Dispatch, Outcome};
use crate::flow::Waiting;
use crate::message::{Delivered, Ticket, Timestamp};
use crate::protocol::{Protocol, RequestId, Stop, Wire};
use crate::{Cause, DropReason, Error, Event, Message, Settlement};

/// What became of a guaranteed message's frame.
pub(in crate::protocol) enum Handled {
    Delivered,
    /// It is done with, and an event may have been raised.
    Skipped,
    /// It stays in the receive buffer for now.
    Left(Stop),
}

/// A message that its flow holds, and the flow's highest id before it.
#[derive(Clone, Copy)]
struct Admitted {
    ticket: Ticket,
    last_id: u64,
}

impl Protocol {
    /// Reopens a flow's window for a long run of deliveries before they are handled, so that the
    /// broker sends the next meanwhile. That says only that they have arrived, and settles none.
    #[inline(never)]
    pub(in crate::protocol) fn acknowledge_ahead(
        &mut self,
        now: Nanos,
        mut bytes: &[u8],
        wire: &mut dyn Wire,
    ) {
        let (mut count, mut last) = (0, None);
        while Frame::starts_guaranteed(bytes)
            && let Ok(frame) = Frame::parse(bytes)
        {
            bytes = &bytes[frame.as_bytes().len()..];
            (count, last) = (count + 1, Some(frame));
        }
        let consumers = &mut self.guaranteed.consumers;
        if let Some(Ok(header)) = last.filter(|_| count > 1).map(GuaranteedHeader::parse)
            && let Some(index) = header.flow_id.and_then(|id| consumers.receiving(id))
            && consumers[index].is_active
            && consumers[index].reception.expect(header.message_id, count)
        {
            self.tend_flow(now, index);
            self.outbound.write(wire, &self.shared.counters);
        }
    }

    #[inline(always)]
    pub(in crate::protocol) fn handle_delivery(
        &mut self,
        (now, received_at): (Nanos, Timestamp),
        frame: Frame<'_>,
        wire: &mut dyn Wire,
        dispatch: &mut impl Dispatch,
    ) -> Result<Handled, Cause> {
        match MessageView::parse_guaranteed(frame) {
            Ok((view, header)) => {
                let message = Message::new(view, received_at);
                Ok(match self.admit(now, &header) {
                    Ok(admitted) => self.deliver(now, message, admitted, wire, dispatch),
                    Err(handled) => handled,
                })
            }
            Err(error) => self.handle_undecodable(now, frame, error),
        }
    }

    /// Takes a message into its flow, or says what becomes of it instead.
    #[inline(always)]
    fn admit(&mut self, now: Nanos, header: &GuaranteedHeader) -> Result<Admitted, Handled> {
        let consumers = &mut self.guaranteed.consumers;
        let Some(index) = header.flow_id.and_then(|id| consumers.receiving(id)) else {
            return Err(Handled::Skipped);
        };
        let consumer = &mut consumers[index];
        if consumer.is_closing || self.leaving.is_some() {
            return Err(Handled::Skipped);
        }
        if !std::mem::replace(&mut consumer.has_deliveries_to_tend, true) {
            self.shared.attention.add(index);
        }
        let is_repeat = match consumer.reception.classify(now, header) {
            Arrival::Wanted { is_repeat } => is_repeat,
            Arrival::Duplicate => {
                self.shared.counters.duplicates.add(1);
                return Err(Handled::Skipped);
            }
            Arrival::Gap => {
                let is_repeat = consumer.reception.last_id() >= Some(header.message_id);
                self.note_gap(now, index, is_repeat);
                return Err(Handled::Skipped);
            }
        };
        if !consumer.is_active && !consumer.is_demoted {
            // First, so that the event comes before the message.
            self.set_flow_active(index, true);
            return Err(Handled::Left(Stop::Interrupted));
        }
        let (receipt, last_id) = consumer.reception.admit(header.message_id);
        let terms = &mut consumer.terms;
        terms.spooler_id = terms.spooler_id.map(|old| header.spooler_id.unwrap_or(old));
        let ticket = Ticket {
            receipt,
            flow_index: index as u32,
            spooler_id: terms.spooler_id,
            request: None,
            counts_deliveries: terms.counts_deliveries,
            is_repeat,
        };
        consumer.refusals.clear();
        if !is_repeat && !consumer.missed_repeat {
            consumer.deadline = Nanos::NEVER;
        }
        Ok(Admitted { ticket, last_id })
    }

    #[inline(always)]
    fn deliver(
        &mut self,
        now: Nanos,
        message: Message<'_>,
        admitted: Admitted,
        wire: &mut dyn Wire,
        dispatch: &mut impl Dispatch,
    ) -> Handled {
        let ticket = admitted.ticket;
        let flow = &self.guaranteed.consumers[ticket.flow_index as usize].flow;
        let (frame, received_at) = (message.frame().as_bytes(), message.received_at);
        let outcome = if let Some(waiting) = flow.waiting() {
            let frame = self.guaranteed.copies.copy(frame, &self.shared);
            waiting.force_push(Waiting {
                frame,
                received_at,
                ticket,
            });
            self.shared.reply_bell.ring();
            Outcome::Taken
        } else if message.is_reply() {
            self.deliver_guaranteed_reply(
                Message::reparse(frame, received_at),
                ticket,
                wire,
                dispatch,
            )
        } else {
            self.dispatch_delivery(message, ticket, wire, dispatch)
        };
        match outcome {
            Outcome::Taken => Handled::Delivered,
            outcome => self.take_back(now, admitted, outcome),
        }
    }

    #[inline(always)]
    fn dispatch_delivery(
        &mut self,
        message: Message<'_>,
        ticket: Ticket,
        wire: &mut dyn Wire,
        dispatch: &mut impl Dispatch,
    ) -> Outcome {
        let index = ticket.flow_index as usize;
        if self.queue.is_abandoned() {
            ticket.refuse(&self.guaranteed.consumers[index].flow, &self.shared);
            return Outcome::Taken;
        }
        let (outcome, verdict) = dispatch.dispatch_guaranteed(message, ticket, self.ports(wire));
        if let Some(verdict) = verdict {
            self.guaranteed.consumers[index]
                .reception
                .settle(ticket.receipt, verdict);
        }
        outcome
    }

    #[cold]
    fn take_back(
        &mut self,
        now: Nanos,
        Admitted { ticket, last_id }: Admitted,
        outcome: Outcome,
    ) -> Handled {
        let index = ticket.flow_index as usize;
        self.guaranteed.consumers[index]
            .reception
            .retract(ticket.receipt, last_id);
        match outcome {
            Outcome::Dropped(DropReason::TooLarge) => {
                self.fail_flow(index, Error::DeliveryTooLarge)
            }
            Outcome::Dropped(_) => self.note_gap(now, index, ticket.is_repeat),
            Outcome::Taken | Outcome::Paused => return Handled::Left(Stop::Paused),
        }
        Handled::Skipped
    }

    /// If the broker does not fill the gap in time, the session reconnects.
    #[cold]
    fn note_gap(&mut self, now: Nanos, index: usize, is_repeat: bool) {
        let consumers = &mut self.guaranteed.consumers;
        consumers[index].missed_repeat |= is_repeat;
        let consumer = &consumers[index];
        // After a rollback, what was on its way is meant to be dropped.
        let is_expected = consumer.owner.is_some() && consumer.reception.last_id().is_none();
        if consumer.deadline == Nanos::NEVER && !is_expected {
            consumers.enter(
                index,
                consumer.stage(),
                now + self.shared.config.read_timeout,
            );
        }
    }

    /// The message stays on the broker, unacknowledged. A transaction cannot leave one out.
    #[cold]
    fn handle_undecodable(
        &mut self,
        now: Nanos,
        frame: Frame<'_>,
        error: DecodeError,
    ) -> Result<Handled, Cause> {
        if error == DecodeError::Rejection {
            return self.handle_rejection(frame).map(|_| Handled::Skipped);
        } else if !error.spoils_only_the_message() {
            return Err(error.into());
        }
        let ticket = match self.admit(now, &GuaranteedHeader::parse(frame)?) {
            Ok(admitted) => admitted.ticket,
            Err(handled) => return Ok(handled),
        };
        let index = ticket.flow_index as usize;
        let consumer = &self.guaranteed.consumers[index];
        if consumer.owner.is_some() {
            self.fail_flow(index, Error::Undecodable(error));
        } else {
            let _ = consumer.flow.conclude(ticket.receipt, None);
            self.shared.counters.dropped.add(1);
            self.queue
                .emit(Event::Dropping(DropReason::Undecodable(error)));
        }
        Ok(Handled::Skipped)
    }

    /// A guaranteed message was too large for the receive buffer, so its flow is not known.
    #[cold]
    pub(crate) fn note_oversized_delivery(&mut self) {
        self.for_each_flow(|this, index| {
            if matches!(
                this.guaranteed.consumers[index].stage(),
                Stage::Bound { .. }
            ) {
                this.fail_flow(index, Error::DeliveryTooLarge);
            }
        });
    }

    #[inline(never)]
    fn deliver_guaranteed_reply(
        &mut self,
        message: Message<'_>,
        ticket: Ticket,
        wire: &mut dyn Wire,
        dispatch: &mut impl Dispatch,
    ) -> Outcome {
        self.requests.adopt_started(&self.shared);
        let flow = &self.guaranteed.consumers[ticket.flow_index as usize].flow;
        let id = RequestId::answered_by(&message).filter(|_| !flow.config().browses);
        match id.map(|id| (id, self.requests.is_blocking(id))) {
            Some((id, Some(true))) => {
                let delivered = Delivered {
                    flow: flow.clone(),
                    ticket,
                };
                let reply = Message {
                    delivered: Some(&delivered),
                    ..message
                };
                self.requests.hand_to_waiter(id, &reply, &self.shared);
            }
            Some((id, Some(false))) => {
                // First, so that the request has ended even if its handler panics.
                let request = self.requests.remove(id.slot());
                let ticket = Ticket {
                    request: Some(id),
                    ..ticket
                };
                let outcome = self.dispatch_delivery(message, ticket, wire, dispatch);
                if let Some(request) = request.filter(|_| outcome != Outcome::Taken) {
                    self.requests
                        .settle(request, Outcome::Paused, &mut self.queue);
                }
                return outcome;
            }
            // Nobody else can want it, and a requester need not poll.
            Some((_, None)) if flow.config().endpoint.is_temporary && flow.takes_replies() => {
                self.shared.counters.unhandled.add_shared(1);
            }
            _ => return self.dispatch_delivery(message, ticket, wire, dispatch),
        }
        let _ = flow.settle(ticket.receipt, Settlement::Accepted);
        Outcome::Taken
    }

    #[inline]
    pub(super) fn tend_flows(&mut self, now: Nanos) -> usize {
        let swamped = &self.shared.side_queue.swamped;
        if swamped.load(Relaxed) && !self.queue.is_overdrawn() {
            swamped.store(false, Relaxed);
            self.for_each_flow(|this, index| _ = this.shared.attention.add(index));
        }
        if self.shared.attention.is_empty() {
            return 0;
        }
        let mut work = 0;
        for word in self.shared.attention.take_words() {
            for index in self.shared.attention.take_flows(word) {
                work += self.tend_flow(now, index);
            }
        }
        work
    }

    /// Gathers a flow's settlements and sends the acks that are due. Returns how many.
    pub(super) fn tend_flow(&mut self, now: Nanos, index: usize) -> usize {
        let consumers = &mut self.guaranteed.consumers;
        let Some((flow_id, consumer)) = consumers
            .get_mut(index)
            .and_then(|it| Some((it.flow_id()?, it)))
        else {
            return 0;
        };
        consumer.has_deliveries_to_tend = false;
        let reception = &mut consumer.reception;
        if consumer.flow.take_wants_ack() {
            reception.hurry();
        }
        // Messages that did not fit in the dispatch ring are taking up memory.
        let is_swamped = self.queue.is_overdrawn();
        let mut acks = 0;
        let is_finished = loop {
            if !self.outbound.has_room_for_ack() {
                self.shared.attention.add(index);
                break false;
            }
            let is_collected = reception.collect(now);
            let window = if is_swamped || consumer.is_closing {
                0
            } else {
                reception.room()
            };
            let is_due = match consumer.is_closing {
                true => reception.has_unsent(),
                false => reception.is_ack_due(now, window),
            };
            if !is_due {
                break true;
            }
            acks += 1;
            let send = |ack: Ack<'_>| self.outbound.push_assured(None, Control::Ack(ack));
            if reception.acknowledge(flow_id, window, send) && is_collected {
                break true;
            }
        };
        if is_swamped {
            self.shared.side_queue.swamped.store(true, Relaxed);
        }
        let lacked_negatives = reception.take_lacked_negatives();
        let (timer, is_closing) = (reception.timer, consumer.is_closing);
        if consumer.flow.take_no_handler() && !is_closing {
            let (flow, reason) = (consumer.flow.clone(), Error::NoHandler);
            self.queue.emit_always(Event::FlowStopped { flow, reason });
        }
        if lacked_negatives && consumer.flow.is_running() && !is_closing {
            consumer.flow.stop();
            let reason = Error::Unsupported("settling a message as failed or rejected");
            self.queue.emit_always(Event::FlowStopped {
                flow: consumer.flow.clone(),
                reason,
            });
        }
        consumers.deadline = consumers.deadline.min(timer);
        consumers.has_acknowledged |= acks > 0 || is_closing;
        if is_closing && is_finished {
            let deadline = now + self.shared.config.read_timeout;
            consumers.enter(index, Stage::Unbinding { flow_id }, deadline);
            self.send_unbind(flow_id, None);
            acks += 1;
        }
        acks + usize::from(lacked_negatives)
    }
}
