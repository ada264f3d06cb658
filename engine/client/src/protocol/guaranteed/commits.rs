//! Seeing each commit or rollback through to a verdict.
//!
//! A commit that has been sent is only ever repeated, under the same tag, until the broker answers
//! it or says that it does not know the session. A transaction that has lost a part is still sent
//! as a commit, with a marker that makes the broker fail it.

use spinwire_codec::ControlFrame;
use spinwire_codec::assured::{
    Ack, AssuredCtrl, Consumed, Message, Operation, Transaction, TransactionResponse,
};
use spinwire_runtime::Nanos;

use super::consumers::{Consumer, Stage as FlowStage};
use super::transacted::Sent;
use crate::protocol::Protocol;
use crate::transaction::Ending;
use crate::{BrokerError, CommitError, Error};

/// The most bytes that a commit takes, and what each flow adds.
const ENDING_LEN: usize = 160;
const FLOW_LEN: usize = 40;

/// Stands for a flow that the transaction has lost.
const LOST_FLOW: Consumed = Consumed {
    flow_id: Transaction::NO_ID,
    first_id: 0,
    last_id: 0,
    count: 1,
    last_id_received: 0,
    window: 255,
};

impl Protocol {
    pub(super) fn handle_transacted_ack(&mut self, now: Nanos, index: usize, ack: &Ack<'_>) {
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
                work += self.finish_closing(now, index);
                continue;
            }
            if session.publisher.has_work() {
                let before = session.publisher.position();
                work += session.publisher.transmit(
                    now,
                    style,
                    &mut self.outbound.guaranteed,
                    &self.shared,
                );
                if session.publisher.position() != before {
                    self.shared.note_send_progress();
                }
            }
            if let Some(ending) = ending
                && self.is_ready_to_end(index)
            {
                work += usize::from(self.send_ending(now, index, ending));
            }
        }
        work
    }

    /// Whether all that the ending covers has gone ahead of it.
    fn is_ready_to_end(&mut self, index: usize) -> bool {
        let session = &self.guaranteed.transacted[index];
        let has_published = match session.publisher.is_open() {
            true => session.publisher.is_caught_up(),
            // One that has been refused has nothing that could still be committed.
            false => {
                session.refusals.count() > 0
                    && !session.publisher.is_opening()
                    && !session.publisher.has_unsent()
            }
        };
        let mut flows = self.guaranteed.consumers.owned_by(session.link.id);
        has_published
            && session.session_id().is_some()
            && !session.sent.is_some_and(|sent| sent.is_on_its_way)
            // A binding that is under way would start under one transaction and end in the next.
            && !flows.any(|flow| matches!(flow.stage(), FlowStage::Binding { .. }))
    }

    /// Gathers what the transaction has taken from its flows, which a rollback does not name.
    fn list_consumed(&mut self, now: Nanos, index: usize, ending: Ending) {
        let session = &mut self.guaranteed.transacted[index];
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
            session.consumed.push(LOST_FLOW);
        }
    }

    /// Returns whether there was room for it.
    fn send_ending(&mut self, now: Nanos, index: usize, ending: Ending) -> bool {
        let flows = self
            .guaranteed
            .consumers
            .owned_by(self.guaranteed.transacted[index].link.id);
        let room = ENDING_LEN + flows.count() * FLOW_LEN;
        // In the messages' own lane, which it must not overtake.
        if !self
            .outbound
            .guaranteed
            .make_room(room, &self.shared.send_budget)
        {
            return false;
        }
        self.list_consumed(now, index, ending);
        let is_old_dialect = self.is_old_dialect();
        let session = &mut self.guaranteed.transacted[index];
        let published = session.published_entry(ending);
        let (tag, earlier_tag) = match session.sent {
            Some(sent) if !sent.needs_new_tag => (sent.tag, sent.earlier_tag),
            sent => {
                let tag = self.subscriptions.next_tag();
                (tag, sent.map_or(tag, |sent| sent.tag))
            }
        };
        let request = Transaction {
            session_id: session.session_id(),
            ids: is_old_dialect.then(|| session.ids()),
            published: published.as_slice().into(),
            consumed: session.consumed[..].into(),
            ..Transaction::new(match ending {
                Ending::Commit => Operation::Commit,
                Ending::Rollback => Operation::Rollback,
            })
        };
        let (version, message) = (self.outbound.version, Message::Transaction(request));
        let lane = &mut self.outbound.guaranteed;
        let len = AssuredCtrl {
            version,
            tag: Some(tag),
            message,
        }
        .write_to(lane.slot(room));
        lane.commit(len.expect("there is room for every flow"), 0);
        let is_marked = session.is_doomed();
        let could_commit = session.sent.is_some_and(|sent| sent.could_commit) || !is_marked;
        session.sent = Some(Sent {
            tag,
            earlier_tag,
            is_on_its_way: true,
            needs_new_tag: false,
            could_commit,
            is_marked,
            is_repeat: session.sent.is_some(),
        });
        session.deadline = now + self.shared.config.read_timeout;
        true
    }

    pub(super) fn handle_verdict(
        &mut self,
        now: Nanos,
        index: usize,
        answer: &TransactionResponse<'_>,
    ) {
        let session = &self.guaranteed.transacted[index];
        let is_rollback = matches!(
            answer.operation,
            Operation::Rollback | Operation::RollbackResponse
        );
        let result = match answer.response.is_ok() {
            true if !is_rollback => Ok(()),
            false if !session.is_doomed() => {
                let (what, refusal) = ("the commit".into(), BrokerError::new(answer.response));
                Err(Error::Refused { what, refusal })
            }
            _ => Err(Error::TransactionInterrupted),
        };
        // A broker that answers a repeat from memory may not start its deliveries again.
        let may_stall = session.sent.is_some_and(|sent| sent.is_repeat)
            && (result.is_err() || session.link.ending() == Some(Ending::Rollback));
        let stalled: Vec<_> = (self.guaranteed.consumers.owned_by(session.link.id))
            .filter(|it| may_stall && it.flow_id().is_some() && it.reception.last_id().is_some())
            .map(|it| (it.flow.index(), it.stage()))
            .collect();
        self.end_transaction(index, result, answer);
        for (flow, stage) in stalled {
            let deadline = now + self.shared.config.read_timeout;
            self.guaranteed.consumers.enter(flow, stage, deadline);
        }
    }

    /// Starts the next transaction, and tells the application what became of the last.
    pub(super) fn end_transaction(
        &mut self,
        index: usize,
        result: Result<(), Error>,
        answer: &TransactionResponse<'_>,
    ) {
        let session = &mut self.guaranteed.transacted[index];
        let verdict = match session.link.ending() {
            // It may be the marker that failed, after an earlier attempt had succeeded.
            Some(Ending::Commit)
                if session
                    .sent
                    .is_some_and(|it| it.could_commit && it.is_marked) =>
            {
                result.map_err(CommitError::InDoubt)
            }
            Some(Ending::Commit) => result.map_err(CommitError::RolledBack),
            _ => Err(CommitError::RolledBackAsAsked),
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

    pub(super) fn begin_transaction(
        &mut self,
        index: usize,
        last_verdict: Result<(), CommitError>,
    ) {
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

    /// A flow has ended, and with it whatever its transaction had taken.
    pub(super) fn note_lost_takings(&mut self, consumer: &mut Consumer) {
        if let Some(index) = self.find_transacted(|it| Some(it.link.id) == consumer.owner) {
            consumer.reception.collect(Nanos::NEVER);
            self.guaranteed.transacted[index].lost_consumed |=
                consumer.reception.take_took_forgotten();
        }
    }
}
