//! How a consumer flow loses its binding: for a while, by a final failure, or on purpose.

use std::time::Duration;

use spinwire_codec::assured::{Message, Unbind, UnbindResponse};
use spinwire_runtime::Nanos;

use super::consumers::{Consumer, Stage};
use crate::dispatch::Notice;
use crate::protocol::{Phase, Protocol};
use crate::shared::Confirmation;
use crate::{BrokerError, Cause, Error, Event, Flow, FlowState};

/// Deadlines are found by looking at every flow. So long for each must pass between two looks.
const SCAN_TIME: Duration = Duration::from_micros(2);

impl Protocol {
    pub(super) fn handle_unbind_response(&mut self, now: Nanos, notice: &UnbindResponse<'_>) {
        let Some(index) = self.guaranteed.consumers.by_flow_id(notice.flow_id) else {
            return;
        };
        let consumer = &mut self.guaranteed.consumers[index];
        let refusal = BrokerError::new(notice.response);
        consumer.note_refusal(&refusal, notice.endpoint_error_id);
        let error = Error::Unbound {
            endpoint: consumer.flow.to_string(),
            reason: refusal,
        };
        if notice.endpoint_error_id.is_some() {
            self.send_unbind(notice.flow_id, notice.endpoint_error_id);
        }
        self.guaranteed
            .consumers
            .enter(index, Stage::Waiting, Nanos::NEVER);
        self.handle_flow_failure(now, index, error);
    }

    /// Tries again later if the failure may pass, and otherwise ends the flow.
    pub(super) fn handle_flow_failure(&mut self, now: Nanos, index: usize, error: Error) {
        let consumer = &mut self.guaranteed.consumers[index];
        if consumer.is_closing {
            return self.end_flow(index, Ok(()));
        }
        if consumer.binder.is_some() || !error.may_pass() {
            return self.fail_flow(index, error);
        }
        if consumer.owner.is_some() {
            // The broker has given up what the transaction took from this flow.
            consumer.reception.forget();
        }
        let delay = consumer.refusals.add(now, &self.shared.config);
        self.let_go_of_flow(index);
        self.interrupt_flow(index, error, now + delay);
    }

    /// Ends the broker's side of a flow without waiting for its answer.
    fn let_go_of_flow(&mut self, index: usize) {
        let consumer = &self.guaranteed.consumers[index];
        self.guaranteed.errands.forget_those_of(&consumer.flow);
        if let Some(flow_id) = consumer.flow_id() {
            self.send_unbind(flow_id, None);
        }
    }

    /// A run of like failures raises one event.
    fn interrupt_flow(&mut self, index: usize, cause: Error, retry_at: Nanos) {
        self.guaranteed
            .consumers
            .enter(index, Stage::Waiting, retry_at);
        let consumer = &mut self.guaranteed.consumers[index];
        let flow = consumer.flow.clone();
        let was_bound = flow.state() != FlowState::Binding;
        let is_new_refusal =
            cause != Error::NotConnected && consumer.last_failure.as_ref() != Some(&cause);
        flow.set_state(FlowState::Binding);
        consumer.has_just_created = false;
        consumer.last_failure = Some(cause.clone());
        if was_bound || is_new_refusal {
            self.queue.emit(Event::FlowInterrupted { flow, cause });
        }
    }

    pub(super) fn suspend_flows(&mut self) {
        self.guaranteed.consumers.has_acknowledged = false;
        self.for_each_flow(
            |this, index| match this.guaranteed.consumers[index].is_closing {
                true => this.end_flow(index, Ok(())),
                false if this.phase == Phase::Down => {
                    this.guaranteed.consumers[index]
                        .flow
                        .set_state(FlowState::Binding);
                    this.guaranteed
                        .consumers
                        .enter(index, Stage::Waiting, Nanos::NEVER);
                }
                false => this.interrupt_flow(index, Error::NotConnected, Nanos::NEVER),
            },
        );
    }

    pub(super) fn forget_all_deliveries(&mut self) {
        for consumer in self.guaranteed.consumers.iter_mut() {
            consumer.reception.forget();
            consumer.terms = Default::default();
        }
    }

    pub(super) fn handle_flow_timeouts(&mut self, now: Nanos) -> Result<(), Cause> {
        if now < self.guaranteed.consumers.deadline {
            return Ok(());
        }
        self.guaranteed.consumers.deadline = Nanos::NEVER;
        let mut result = Ok(());
        self.for_each_flow(|this, index| {
            let consumer = &mut this.guaranteed.consumers[index];
            if now >= consumer.reception.timer {
                consumer.reception.timer = Nanos::NEVER;
                consumer.reception.hurry();
                this.shared.attention.add(index);
            }
            let (deadline, timer) = (consumer.deadline, consumer.reception.timer);
            let (stage, fails_fast) = (consumer.stage(), consumer.binder.is_some());
            let earliest = &mut this.guaranteed.consumers.deadline;
            *earliest = timer.min(*earliest);
            match stage {
                _ if now < deadline => *earliest = deadline.min(*earliest),
                Stage::Waiting => this.send_bind(now, index),
                Stage::Binding { .. } if fails_fast => this.fail_flow(index, Error::BIND_TIMEOUT),
                // A new connection is the one sure way to get the broker and the flow in step.
                Stage::Bound { .. } => {
                    result = Err(Cause::Timeout("waiting for a missing delivery"))
                }
                _ => {
                    result = Err(Cause::Timeout(
                        "waiting for a bind or an unbind (see read_timeout)",
                    ))
                }
            }
        });
        let consumers = &mut self.guaranteed.consumers;
        consumers.deadline = consumers
            .deadline
            .max(now + SCAN_TIME * consumers.end() as u32);
        result
    }

    pub(in crate::protocol) fn unbind_flow(
        &mut self,
        now: Nanos,
        flow: &Flow,
        answer: Option<Confirmation>,
    ) {
        match (self.guaranteed.consumers.find(flow), answer) {
            (Some(index), answer) => {
                self.guaranteed.consumers[index].unbinders.extend(answer);
                self.close_flow(now, index);
            }
            (None, Some(answer)) => self.shared.answer(&answer, Ok(())),
            (None, None) => {}
        }
    }

    /// Sends what has been settled, and then unbinds. The rest goes back to the broker.
    pub(super) fn close_flow(&mut self, now: Nanos, index: usize) {
        let consumer = &mut self.guaranteed.consumers[index];
        consumer.is_closing = true;
        consumer.flow.set_state(FlowState::Closed);
        consumer.reception.revoke_receipts();
        match consumer.stage() {
            Stage::Waiting | Stage::Creating => self.end_flow(index, Ok(())),
            Stage::Bound { flow_id } => {
                self.guaranteed
                    .consumers
                    .enter(index, Stage::Draining { flow_id }, Nanos::NEVER);
                // At once, so that the unbind goes before whatever the application asks for next.
                self.tend_flow(now, index);
            }
            Stage::Binding { .. } | Stage::Draining { .. } | Stage::Unbinding { .. } => {}
        }
    }

    pub(super) fn send_unbind(&mut self, flow_id: u32, endpoint_error_id: Option<u64>) {
        let unbind = Unbind {
            flow_id,
            endpoint_error_id,
        };
        self.outbound.push_assured(None, Message::Unbind(unbind));
    }

    pub(super) fn wind_down_flows(&mut self, now: Nanos, for_good: bool) {
        self.for_each_flow(|this, index| {
            let consumer = &mut this.guaranteed.consumers[index];
            // A transacted session closes its own, once its commit is decided.
            if for_good && consumer.owner.is_none() {
                return this.close_flow(now, index);
            }
            consumer.reception.hurry();
            this.shared.attention.add(index);
        });
    }

    pub(super) fn fail_first_binds(&mut self) {
        self.for_each_flow(|this, index| {
            if this.guaranteed.consumers[index].binder.is_some() {
                this.fail_flow(index, Error::NotConnected);
            }
        });
    }

    pub(super) fn end_flows(&mut self) {
        self.for_each_flow(|this, index| this.end_flow(index, Ok(())));
    }

    pub(super) fn fail_flow(&mut self, index: usize, error: Error) {
        self.let_go_of_flow(index);
        self.end_flow(index, Err(error));
    }

    fn end_flow(&mut self, index: usize, result: Result<(), Error>) {
        let mut consumer = *self.guaranteed.consumers.remove(index);
        consumer.reception.forget();
        self.note_lost_takings(&mut consumer);
        if consumer.has_been_bound {
            self.queue.notify(Notice::RemoveFlow(index));
        }
        self.report_end(consumer, result);
    }

    pub(super) fn report_end(&mut self, consumer: Consumer, result: Result<(), Error>) {
        let flow = consumer.flow.clone();
        flow.set_state(
            result
                .clone()
                .map_or_else(FlowState::Down, |()| FlowState::Closed),
        );
        if let (Err(error), false) = (result.clone(), consumer.binder.is_some()) {
            self.queue.emit_always(Event::FlowDown { flow, error });
        }
        self.shared.reply_bell.ring();
        if let Some(answer) = &consumer.binder {
            self.shared
                .answer(answer, result.and(Err(Error::NotConnected)));
        }
        for answer in &consumer.unbinders {
            self.shared.answer(answer, Ok(()));
        }
    }

    pub(super) fn for_each_flow(&mut self, mut visit: impl FnMut(&mut Self, usize)) {
        for index in 0..self.guaranteed.consumers.end() {
            if self.guaranteed.consumers.get_mut(index).is_some() {
                visit(self, index);
            }
        }
    }
}
