//! Transacted sessions: opening and resuming them, and seeing each commit through to a verdict.
//!
//! A commit that has been sent is only ever repeated, under the same tag, until the broker answers
//! it or says that it does not know the session. A transaction that has lost a part is still sent
//! as a commit, with a marker that makes the broker fail it.

use std::sync::Arc;

use spinwire_codec::assured::{
    Ack, AssuredCtrl, Consumed, Message, OpenPublisherResponse, Operation, Published, Transaction,
    TransactionIds, TransactionResponse, TransactionState, Version,
};
use spinwire_codec::{Capabilities, ControlFrame};
use spinwire_runtime::Nanos;
use spinwire_runtime::ring::Consumer as Ring;

use super::consumers::{Consumer, Stage as FlowStage};
use super::publisher::{Opened, Publisher, Style};
use super::retry_delay;
use crate::protocol::{Phase, Protocol};
use crate::shared::Confirmation;
use crate::transaction::{Ending, TransactionLink};
use crate::{BrokerError, Cause, CommitError, Error};

const FIRST_IDS: TransactionIds = TransactionIds {
    current: 0,
    next: 1,
};

/// The ending's frame: so much for the fixed part, and for each flow.
const ENDING_LEN: (usize, usize) = (160, 40);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// For a connection or the deadline.
    Waiting,
    Opening {
        tag: u32,
    },
    Open {
        session_id: u32,
    },
}

/// A commit or a rollback that has been sent at least once.
#[derive(Clone, Copy)]
struct Sent {
    tag: u32,
    /// That of the attempt before the broker asked for missing messages.
    earlier_tag: u32,
    /// Whether it has been sent on this connection, and is not to be repeated there.
    is_on_its_way: bool,
    needs_new_tag: bool,
    /// Whether any attempt was a commit with no marker.
    could_commit: bool,
}

pub(super) struct Transacted {
    link: Arc<TransactionLink>,
    stage: Stage,
    deadline: Nanos,
    /// Empty until a broker has named the session.
    name: String,
    /// In the older dialect: the open transaction's number.
    number: u32,
    publisher: Publisher,
    publisher_tag: u32,
    /// The publisher's count of transmissions when the transaction began.
    transmitted_before: u64,
    sent: Option<Sent>,
    lost_published: bool,
    lost_consumed: bool,
    /// Kept to save allocating it for each commit.
    consumed: Vec<Consumed>,
    refusals: u32,
    /// Whoever waits for the first open.
    answer: Option<Confirmation>,
    is_closing: bool,
}

impl Transacted {
    #[inline]
    pub(super) fn deadline(&self) -> Nanos {
        self.deadline.min(self.publisher.deadline())
    }

    pub(super) fn is_awaiting(&self) -> bool {
        self.session_id().is_none() || self.publisher.has_messages() || self.link.ending().is_some()
    }

    pub(super) fn holds_up_leaving(&self, is_up: bool) -> bool {
        self.link.ending().is_some() || self.is_closing && is_up
    }

    pub(super) fn wind_down(&mut self) {
        self.is_closing = true;
    }

    pub(super) fn suspend(&mut self) {
        (self.stage, self.deadline) = (Stage::Waiting, Nanos::NEVER);
        self.publisher.suspend();
        if let Some(sent) = &mut self.sent {
            sent.is_on_its_way = false;
        }
    }

    fn session_id(&self) -> Option<u32> {
        match self.stage {
            Stage::Open { session_id } => Some(session_id),
            _ => None,
        }
    }

    fn published(&self) -> u64 {
        self.publisher.transmitted - self.transmitted_before
    }

    fn ids(&self) -> TransactionIds {
        TransactionIds {
            current: self.number,
            next: self.number.wrapping_add(1),
        }
    }
}

impl Protocol {
    fn is_old_dialect(&self) -> bool {
        self.outbound.version < Version::V4
    }

    fn transacted_style(&self) -> Style {
        match self.is_old_dialect() {
            true => Style::Unacknowledged,
            false => Style::Transacted,
        }
    }

    fn find_transacted(&self, wanted: impl Fn(&Transacted) -> bool) -> Option<usize> {
        self.guaranteed.transacted.iter().position(wanted)
    }

    pub(super) fn has_transacted(&self, id: u32) -> bool {
        self.find_transacted(|it| it.link.id == id).is_some()
    }

    pub(super) fn transacted_session_id(&self, owner: u32) -> Option<u32> {
        self.guaranteed.transacted[self.find_transacted(|it| it.link.id == owner)?].session_id()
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
        self.guaranteed.transacted.push(Transacted {
            link,
            stage: Stage::Waiting,
            deadline: Nanos::NEVER,
            name: String::new(),
            number: 0,
            publisher: Publisher::new(ring, u8::MAX, 0),
            publisher_tag: 0,
            transmitted_before: 0,
            sent: None,
            lost_published: false,
            lost_consumed: false,
            consumed: Vec::with_capacity(8),
            refusals: 0,
            answer,
            is_closing: false,
        });
        let index = self.guaranteed.transacted.len() - 1;
        if self.phase == Phase::Down || self.leaving.is_some() {
            self.end_transacted(index, Error::NotConnected);
        } else if self.is_up() {
            self.send_open(now, index);
        }
    }

    pub(in crate::protocol) fn close_transacted(&mut self, id: u32) {
        if let Some(index) = self.find_transacted(|it| it.link.id == id) {
            self.guaranteed.transacted[index].is_closing = true;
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
                    it.session_id() == Some(answer.session_id)
                        && answer.ids.map(|ids| ids.current) == Some(it.number)
                }
                false => tag == Some(sent.tag) || tag == Some(sent.earlier_tag),
            })
        };
        if let Some(index) = self.find_transacted(answers) {
            self.handle_verdict(index, answer);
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
                session.lost_published |= session.published() > 0;
                self.open_transacted_publisher(now, index);
            }
            Opened::Refused(refusal) => self.handle_transacted_refusal(now, index, refusal),
            opened => {
                let was_released = session.published() > session.publisher.in_flight();
                session.lost_published |= matches!(opened, Opened::Renumbered)
                    || was_released && session.publisher.has_lost_messages();
                // Once the ending has been sent, the broker may be in the next transaction.
                if session.sent.is_none() {
                    session.publisher.resend_all();
                }
                session.refusals = 0;
                if let Some(answer) = session.answer.take() {
                    self.shared.answer(&answer, Ok(()));
                }
            }
        }
        Ok(())
    }

    pub(super) fn handle_transacted_publisher_closed(
        &mut self,
        now: Nanos,
        flow_id: u32,
        refusal: BrokerError,
    ) {
        if let Some(index) = self.find_transacted(|it| it.publisher.is_flow(flow_id)) {
            self.handle_transacted_refusal(now, index, refusal);
        }
    }

    /// The session or its publisher has been refused, and is asked for again if that may pass.
    fn handle_transacted_refusal(&mut self, now: Nanos, index: usize, refusal: BrokerError) {
        let session = &mut self.guaranteed.transacted[index];
        if session.answer.is_some() || !refusal.is_unavailability() {
            let what = "a transacted session".into();
            return self.end_transacted(index, Error::Refused { what, refusal });
        }
        session.refusals = session.refusals.saturating_add(1);
        let retry_at = now + retry_delay(&self.shared.config, session.refusals);
        session.publisher.suspend();
        if session.session_id().is_some() {
            session.lost_published |= session.published() > 0;
            session.publisher.set_deadline(retry_at);
        } else {
            (session.stage, session.deadline) = (Stage::Waiting, retry_at);
        }
    }

    pub(super) fn handle_transacted_ack(&mut self, now: Nanos, ack: &Ack<'_>) {
        let Some(index) = self.find_transacted(|it| it.publisher.is_flow(ack.flow_id)) else {
            return;
        };
        let session = &mut self.guaranteed.transacted[index];
        // A rejection shows in the commit's verdict.
        (session.publisher).handle_ack(now, ack, self.shared.config.publish_ack_timeout, |_, _| {});
        if ack.retransmit_request {
            session.lost_published |=
                session.publisher.has_lost_messages() && session.published() > 0;
            if let Some(sent) = &mut session.sent {
                (sent.is_on_its_way, sent.needs_new_tag) = (false, true);
            }
        }
        self.shared.note_send_progress();
    }

    pub(super) fn tend_transactions(&mut self, now: Nanos) -> usize {
        let mut work = 0;
        for index in (0..self.guaranteed.transacted.len()).rev() {
            let style = self.transacted_style();
            let session = &mut self.guaranteed.transacted[index];
            // Before the ring is looked at, so that all of the transaction's messages are seen.
            let ending = session.link.ending();
            if session.is_closing && ending.is_none() {
                work += self.finish_closing(index);
                continue;
            }
            if session.publisher.has_work() {
                work += session.publisher.transmit(
                    now,
                    style,
                    &mut self.outbound.guaranteed,
                    &self.shared,
                );
                self.shared.note_send_progress();
            }
            if let Some(ending) =
                ending.filter(|_| !session.sent.is_some_and(|sent| sent.is_on_its_way))
            {
                work += self.send_ending(now, index, ending).map_or(0, |()| 1);
            }
        }
        work
    }

    /// Returns `None` if the time has not come.
    fn send_ending(&mut self, now: Nanos, index: usize, ending: Ending) -> Option<()> {
        let is_old_dialect = self.is_old_dialect();
        let session = &mut self.guaranteed.transacted[index];
        let (session_id, publisher) = (session.session_id()?, &session.publisher);
        // A publisher that has been refused has nothing that could still be committed.
        let is_ready = match publisher.is_open() {
            true => publisher.is_caught_up(),
            false => session.refusals > 0 && !publisher.has_unsent(),
        };
        let mut flows = 0;
        for consumer in self.guaranteed.consumers.owned_by(session.link.id) {
            flows += 1;
            // A binding that is under way would start under one transaction and end in the next.
            if matches!(consumer.stage(), FlowStage::Binding { .. }) {
                return None;
            }
        }
        let lane = &mut self.outbound.guaranteed;
        let room = ENDING_LEN.0 + flows * ENDING_LEN.1;
        if !is_ready || !(lane.has_room(room) || lane.is_empty()) {
            return None;
        }

        session.consumed.clear();
        for consumer in self.guaranteed.consumers.owned_by(session.link.id) {
            consumer.reception.collect(now);
            session.lost_consumed |= consumer.reception.take_took_forgotten();
            match consumer.stage() {
                _ if ending == Ending::Rollback || !consumer.reception.has_taken() => {}
                FlowStage::Bound { flow_id } => {
                    session.consumed.push(consumer.reception.consumed(flow_id))
                }
                _ => session.lost_consumed = true,
            }
        }
        if session.lost_consumed && ending == Ending::Commit {
            session.consumed.push(Consumed {
                flow_id: Transaction::NO_ID,
                first_id: 0,
                last_id: 0,
                count: 1,
                last_id_received: 0,
                window: u8::MAX.into(),
            });
        }
        let published = match session.published() {
            _ if session.lost_published && ending == Ending::Commit => Some(Published {
                flow_id: Transaction::NO_ID,
                count: 1,
                last_id: 0,
            }),
            count if count == 0 || !session.publisher.is_open() => None,
            count => Some(Published {
                flow_id: session.publisher.flow_id().unwrap_or(Transaction::NO_ID),
                count: count.try_into().unwrap_or(u32::MAX),
                last_id: session.publisher.last_sent(),
            }),
        };
        let (tag, earlier_tag) = match session.sent {
            Some(sent) if !sent.needs_new_tag => (sent.tag, sent.earlier_tag),
            sent => {
                let tag = self.subscriptions.next_tag();
                (tag, sent.map_or(tag, |sent| sent.tag))
            }
        };
        let request = Transaction {
            session_id: Some(session_id),
            ids: is_old_dialect.then(|| session.ids()),
            published: published.as_slice().into(),
            consumed: session.consumed[..].into(),
            ..Transaction::new(match ending {
                Ending::Commit => Operation::Commit,
                Ending::Rollback => Operation::Rollback,
            })
        };
        let (version, message) = (self.outbound.version, Message::Transaction(request));
        // In the messages' own lane, which it must not overtake.
        let lane = &mut self.outbound.guaranteed;
        if !lane.has_room(room) {
            lane.use_spill(Some(self.shared.send_budget.force_spill(room)));
        }
        let len = AssuredCtrl {
            version,
            tag: Some(tag),
            message,
        }
        .write_to(lane.slot(room));
        lane.commit(len.expect("there is room for every flow"), 0);
        let could_commit = session.sent.is_some_and(|sent| sent.could_commit)
            || !(session.lost_published || session.lost_consumed);
        session.sent = Some(Sent {
            tag,
            earlier_tag,
            is_on_its_way: true,
            needs_new_tag: false,
            could_commit,
        });
        session.deadline = now + self.shared.config.read_timeout;
        Some(())
    }

    fn handle_verdict(&mut self, index: usize, answer: &TransactionResponse<'_>) {
        let session = &self.guaranteed.transacted[index];
        let result = match answer.response.is_ok() {
            true if answer.operation != Operation::Rollback
                && answer.operation != Operation::RollbackResponse =>
            {
                Ok(())
            }
            _ if session.lost_published || session.lost_consumed => {
                Err(Error::TransactionInterrupted)
            }
            true => Err(Error::TransactionInterrupted),
            false => {
                let (what, refusal) = ("the commit".into(), BrokerError::new(answer.response));
                Err(Error::Refused { what, refusal })
            }
        };
        self.end_transaction(index, result, answer);
    }

    /// Starts the next transaction, and tells the application what became of the last.
    fn end_transaction(
        &mut self,
        index: usize,
        result: Result<(), Error>,
        answer: &TransactionResponse<'_>,
    ) {
        let session = &mut self.guaranteed.transacted[index];
        let verdict = match session.link.ending() {
            Some(Ending::Commit) => result.map_err(CommitError::RolledBack),
            _ => Err(CommitError::Abandoned),
        };
        let state = answer.publishers.iter().next().filter(|_| verdict.is_err());
        session
            .publisher
            .end_transaction(state.map(|state| state.last_id));
        session.number = answer
            .ids
            .map_or(session.number.wrapping_add(1), |ids| ids.next);
        session.deadline = Nanos::NEVER;
        self.begin_transaction(index, verdict);
    }

    fn begin_transaction(&mut self, index: usize, last_verdict: Result<(), CommitError>) {
        let session = &mut self.guaranteed.transacted[index];
        for consumer in self.guaranteed.consumers.owned_by(session.link.id) {
            if last_verdict.is_err() {
                consumer.reception.restart();
                consumer.deadline = consumer
                    .flow_id()
                    .map_or(consumer.deadline, |_| Nanos::NEVER);
                self.shared.attention.add(consumer.flow.index());
            }
            consumer.reception.begin_transaction();
        }
        session.transmitted_before = session.publisher.transmitted;
        (session.sent, session.lost_published, session.lost_consumed) = (None, false, false);
        session.link.post(last_verdict);
        self.shared.reply_bell.ring();
        self.shared.note_send_progress();
    }

    /// The broker no longer knows the session, so it starts afresh.
    fn forget_transacted(&mut self, index: usize) {
        let session = &mut self.guaranteed.transacted[index];
        session.name.clear();
        session.publisher.forget_name();
        session.lost_published |= session.published() > 0;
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

    /// A flow has ended, and with it whatever its transaction had taken.
    pub(super) fn note_lost_takings(&mut self, consumer: &mut Consumer) {
        if let Some(index) = self.find_transacted(|it| Some(it.link.id) == consumer.owner) {
            consumer.reception.collect(Nanos::NEVER);
            self.guaranteed.transacted[index].lost_consumed |=
                consumer.reception.take_took_forgotten();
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
    fn finish_closing(&mut self, index: usize) -> usize {
        let session = &self.guaranteed.transacted[index];
        let (owner, mut work) = (Some(session.link.id), 0);
        let is_opening = matches!(session.stage, Stage::Opening { .. });
        self.for_each_flow(|this, flow| {
            let consumer = &this.guaranteed.consumers[flow];
            if consumer.owner == owner && !consumer.is_closing {
                this.close_flow(flow);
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

impl Transacted {
    /// The verdict on an ending that the broker will never answer.
    fn unanswered_verdict(&self, error: Error) -> CommitError {
        match self.link.ending() {
            Some(Ending::Rollback) => CommitError::Abandoned,
            _ if self.sent.is_some_and(|sent| sent.could_commit) => CommitError::InDoubt(error),
            _ => CommitError::RolledBack(error),
        }
    }
}
