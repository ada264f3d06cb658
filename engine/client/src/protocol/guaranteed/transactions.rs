//! Opening, resuming and closing transacted sessions.

use std::sync::Arc;

use spinwire_codec::Capabilities;
use spinwire_codec::assured::{
    Message, OpenPublisherResponse, Operation, Transaction, TransactionIds, TransactionResponse,
    TransactionState, Version,
};
use spinwire_runtime::Nanos;
use spinwire_runtime::ring::Consumer as Ring;

use super::publisher::{Opened, Style};
use super::transacted::{Stage, Transacted};
use crate::protocol::{Phase, Protocol};
use crate::shared::Confirmation;
use crate::transaction::TransactionLink;
use crate::{BrokerError, Cause, Error};

const FIRST_IDS: TransactionIds = TransactionIds {
    current: 0,
    next: 1,
};

impl Protocol {
    pub(super) fn is_old_dialect(&self) -> bool {
        self.outbound.version < Version::V4
    }

    pub(super) fn transacted_style(&self) -> Style {
        match self.is_old_dialect() {
            true => Style::Unacknowledged,
            false => Style::Transacted,
        }
    }

    pub(super) fn find_transacted(&self, wanted: impl Fn(&Transacted) -> bool) -> Option<usize> {
        self.guaranteed.transacted.iter().position(wanted)
    }

    pub(super) fn has_transacted(&self, id: u32) -> bool {
        self.find_transacted(|it| it.link.id == id).is_some()
    }

    pub(super) fn transacted_session_id(&self, owner: u32) -> Option<u32> {
        self.guaranteed.transacted[self.find_transacted(|it| it.link.id == owner)?].session_id()
    }

    /// The session whose publisher has this flow.
    pub(super) fn transacted_publishing(&self, flow_id: u32) -> Option<usize> {
        self.find_transacted(|it| it.publisher.is_open() && it.publisher.flow_id() == Some(flow_id))
    }

    /// The session whose publisher awaits the answer with this tag.
    pub(super) fn transacted_awaiting(&self, tag: Option<u32>) -> Option<usize> {
        self.find_transacted(|it| it.publisher.is_opening() && Some(it.publisher_tag) == tag)
    }

    pub(in crate::protocol) fn open_transacted(
        &mut self,
        now: Nanos,
        link: Arc<TransactionLink>,
        ring: Ring,
        answer: Option<Confirmation>,
    ) {
        self.guaranteed.copies.prepare(&self.shared);
        self.guaranteed
            .transacted
            .push(Transacted::new(link, ring, answer));
        let index = self.guaranteed.transacted.len() - 1;
        if self.phase == Phase::Down || self.leaving.is_some() {
            self.end_transacted(index, Error::NotConnected);
        } else if self.is_up() {
            self.send_open(now, index);
        }
    }

    pub(in crate::protocol) fn close_transacted(&mut self, now: Nanos, id: u32) {
        if let Some(index) = self.find_transacted(|it| it.link.id == id) {
            let session = &mut self.guaranteed.transacted[index];
            session.wind_down();
            if session.link.ending().is_none() {
                self.finish_closing(now, index);
            }
        }
    }

    pub(super) fn resume_transactions(&mut self, now: Nanos) {
        for index in (0..self.guaranteed.transacted.len()).rev() {
            self.send_open(now, index);
        }
    }

    fn send_open(&mut self, now: Nanos, index: usize) {
        let needs = Capabilities::TRANSACTED_SESSIONS | Capabilities::GUARANTEED_PUBLISH;
        if let Err(error) = self.require(&[(true, needs, "transactions")]) {
            return self.end_transacted(index, error);
        }
        let (tag, is_old_dialect) = (self.subscriptions.next_tag(), self.is_old_dialect());
        let session = &mut self.guaranteed.transacted[index];
        let resumes = !session.name.is_empty();
        let request = Transaction {
            ids: is_old_dialect.then(|| if resumes { session.ids() } else { FIRST_IDS }),
            session_name: (resumes || is_old_dialect).then(|| (&session.name).into()),
            ..Transaction::new(match resumes && !is_old_dialect {
                true => Operation::Resume,
                false => Operation::Open,
            })
        };
        self.outbound
            .push_assured(Some(tag), Message::Transaction(request));
        (session.stage, session.deadline) = (
            Stage::Opening { tag },
            now + self.shared.config.read_timeout,
        );
    }

    pub(super) fn handle_transaction_response(
        &mut self,
        now: Nanos,
        tag: Option<u32>,
        answer: &TransactionResponse<'_>,
    ) {
        if let Some(index) =
            self.find_transacted(|it| tag.is_some_and(|tag| it.stage == Stage::Opening { tag }))
        {
            return self.handle_open_response(now, index, answer);
        }
        let is_old_dialect = self.is_old_dialect();
        let answers = |it: &Transacted| {
            it.sent.is_some_and(|sent| match is_old_dialect {
                true => {
                    // There a failure is told as a rollback, and any other error is about something else.
                    (answer.response.is_ok() || answer.operation == Operation::Rollback)
                        && it.session_id() == Some(answer.session_id)
                        && answer.ids.map(|ids| ids.current) == Some(it.number)
                }
                false => tag == Some(sent.tag) || tag == Some(sent.earlier_tag),
            })
        };
        if let Some(index) = self.find_transacted(answers) {
            self.handle_verdict(now, index, answer);
        }
    }

    fn handle_open_response(&mut self, now: Nanos, index: usize, answer: &TransactionResponse<'_>) {
        let session = &mut self.guaranteed.transacted[index];
        if !answer.response.is_ok() {
            let refusal = BrokerError::new(answer.response);
            if !session.name.is_empty() && !refusal.is_unavailability() {
                self.forget_transacted(index);
                return self.send_open(now, index);
            }
            return self.handle_transacted_refusal(now, index, refusal);
        }
        let is_renamed =
            (answer.session_name).is_some_and(|name| name.as_bytes() != session.name.as_bytes());
        if session.name.is_empty() || is_renamed {
            self.forget_transacted(index);
        }
        let session = &mut self.guaranteed.transacted[index];
        (session.stage, session.deadline) = (
            Stage::Open {
                session_id: answer.session_id,
            },
            Nanos::NEVER,
        );
        let is_new = session.name.is_empty();
        let name = answer.session_name.map(|name| name.to_string());
        if let Some(name) = name.filter(|name| !name.contains('\0')) {
            session.name = name;
        }
        let is_about_ours = answer.ids.is_some_and(|ids| ids.current == session.number);
        if is_new {
            session.number = answer.ids.unwrap_or(FIRST_IDS).next;
        } else if session.sent.is_some()
            && is_about_ours
            && answer.state.is_some_and(|it| it != TransactionState::New)
        {
            let was_committed = answer.state == Some(TransactionState::Committed);
            let result = if was_committed {
                Ok(())
            } else {
                Err(Error::TransactionInterrupted)
            };
            self.end_transaction(index, result, answer);
        }
        self.resume_flows(now, Some(self.guaranteed.transacted[index].link.id));
        self.open_transacted_publisher(now, index);
    }

    fn open_transacted_publisher(&mut self, now: Nanos, index: usize) {
        let session = &mut self.guaranteed.transacted[index];
        session.publisher_tag = self.subscriptions.next_tag();
        let (id, deadline) = (session.session_id(), now + self.shared.config.read_timeout);
        let request = Message::OpenPublisher(session.publisher.open(id, deadline));
        self.outbound
            .push_assured(Some(session.publisher_tag), request);
    }

    pub(super) fn handle_transacted_publisher_response(
        &mut self,
        now: Nanos,
        index: usize,
        answer: &OpenPublisherResponse<'_>,
    ) -> Result<(), Cause> {
        let style = self.transacted_style();
        let session = &mut self.guaranteed.transacted[index];
        match session
            .publisher
            .handle_open_response(answer, style, |_, _| {})?
        {
            Opened::Unknown => {
                session.lose_published();
                self.open_transacted_publisher(now, index);
            }
            Opened::Refused(refusal) => self.handle_transacted_refusal(now, index, refusal),
            opened => {
                let was_released = session.published() > session.publisher.in_flight();
                if matches!(opened, Opened::New)
                    || was_released && session.publisher.has_lost_messages()
                {
                    session.lose_published();
                }
                // Once the ending has been sent, the broker may be in the next transaction.
                if session.sent.is_none() {
                    session.publisher.resend_all();
                }
                session.refusals.clear();
                if let Some(answer) = session.answer.take() {
                    self.shared.answer(&answer, Ok(()));
                }
            }
        }
        Ok(())
    }

    /// The session or its publisher has been refused, and is asked for again if that may pass.
    pub(super) fn handle_transacted_refusal(
        &mut self,
        now: Nanos,
        index: usize,
        refusal: BrokerError,
    ) {
        let session = &mut self.guaranteed.transacted[index];
        if session.answer.is_some() || !refusal.is_unavailability() {
            let what = "a transacted session".into();
            return self.end_transacted(index, Error::Refused { what, refusal });
        }
        let config = &self.shared.config;
        let retry_at = now
            + session
                .refusals
                .add(now, config)
                .max(config.reconnect_delay);
        session.publisher.suspend();
        if session.session_id().is_some() {
            session.lose_published();
            session.publisher.set_deadline(retry_at);
        } else {
            (session.stage, session.deadline) = (Stage::Waiting, retry_at);
        }
    }

    /// The broker no longer knows the session, so it starts afresh.
    fn forget_transacted(&mut self, index: usize) {
        let session = &mut self.guaranteed.transacted[index];
        session.name.clear();
        session.publisher.forget_name();
        session.lose_published();
        for consumer in self.guaranteed.consumers.owned_by(session.link.id) {
            consumer.reception.forget();
        }
        if session.sent.is_some() {
            let verdict = session.unanswered_verdict(Error::TransactionInterrupted);
            session.publisher.end_transaction(None);
            self.begin_transaction(index, Err(verdict));
        }
    }

    pub(super) fn forget_transactions(&mut self) {
        for index in 0..self.guaranteed.transacted.len() {
            self.forget_transacted(index);
        }
    }

    pub(super) fn handle_transaction_timeouts(&mut self, now: Nanos) -> Result<(), Cause> {
        const SILENT: Cause =
            Cause::Timeout("waiting for an answer about a transaction (see read_timeout)");
        for index in (0..self.guaranteed.transacted.len()).rev() {
            let session = &mut self.guaranteed.transacted[index];
            if now >= session.deadline {
                match session.stage {
                    Stage::Waiting => self.send_open(now, index),
                    _ => return Err(SILENT),
                }
            } else if now >= session.publisher.deadline() {
                if session.publisher.is_opening() {
                    return Err(SILENT);
                } else if !session.publisher.is_open() {
                    self.open_transacted_publisher(now, index);
                    continue;
                }
                session
                    .publisher
                    .set_deadline(now + self.shared.config.publish_ack_timeout);
                let is_decided_first = session.sent.is_some_and(|sent| !sent.needs_new_tag);
                if self.outbound.guaranteed.is_empty() && !is_decided_first {
                    session.publisher.retransmit();
                }
            }
        }
        Ok(())
    }

    /// Closes the session once its flows have gone, and its messages cannot be overtaken.
    pub(super) fn finish_closing(&mut self, now: Nanos, index: usize) -> usize {
        let session = &self.guaranteed.transacted[index];
        let (owner, mut work) = (Some(session.link.id), 0);
        let is_opening = matches!(session.stage, Stage::Opening { .. });
        self.for_each_flow(|this, flow| {
            let consumer = &this.guaranteed.consumers[flow];
            if consumer.owner == owner && !consumer.is_closing {
                this.close_flow(now, flow);
                work += 1;
            }
        });
        let has_flows = self
            .guaranteed
            .consumers
            .iter_mut()
            .any(|it| it.owner == owner);
        if has_flows || is_opening || !self.outbound.guaranteed.is_empty() {
            return work;
        }
        self.end_transacted(index, Error::NotConnected);
        1
    }

    pub(super) fn fail_first_opens(&mut self) {
        while let Some(index) = self.find_transacted(|it| it.answer.is_some()) {
            self.end_transacted(index, Error::NotConnected);
        }
    }

    pub(super) fn end_transactions(&mut self) {
        for index in (0..self.guaranteed.transacted.len()).rev() {
            self.end_transacted(index, Error::NotConnected);
        }
    }

    /// Ends a session for good. The broker rolls back what is open.
    fn end_transacted(&mut self, index: usize, error: Error) {
        let session = self.guaranteed.transacted.remove(index);
        self.for_each_flow(|this, flow| {
            if this.guaranteed.consumers[flow].owner == Some(session.link.id) {
                this.fail_flow(flow, error.clone());
            }
        });
        if session.session_id().is_some() {
            let is_new_dialect = !self.is_old_dialect();
            let request = Transaction {
                session_id: session.session_id(),
                session_name: is_new_dialect.then(|| (&session.name).into()),
                ..Transaction::new(Operation::Close)
            };
            let tag = is_new_dialect.then(|| self.subscriptions.next_tag());
            self.outbound
                .push_assured(tag, Message::Transaction(request));
            self.guaranteed.consumers.has_acknowledged = true;
        }
        session
            .link
            .end(session.unanswered_verdict(error.clone()), error.clone());
        self.shared.reply_bell.ring();
        self.shared.note_send_progress();
        if let Some(answer) = &session.answer {
            self.shared.answer(answer, Err(error));
        }
    }
}
