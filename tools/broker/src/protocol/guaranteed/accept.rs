//! Taking guaranteed messages from publishers, and answering them.

use std::mem;

use spinwire_codec::assured::{Ack, Message};
use spinwire_codec::{Frame, GuaranteedHeader, MessageView};

use super::store::Parcel;
use crate::protocol::input::Fault;
use crate::protocol::refusal::{self, Busy};
use crate::protocol::{BrokerCore, ConnectionId};
use crate::spool::record::Reason;
use crate::spool::{Space, Unwritten};

/// While more than this waits for a sync on its way to direct subscribers, its publishers wait too.
const MAX_DEMOTED_BYTES: usize = 64 << 20;

/// The verdict on a message, unless it has to wait for the spool.
type Verdict = Result<Result<(), Reason>, Busy>;

pub(super) fn verdict_of<T>(stored: Result<T, Unwritten>) -> Result<Result<T, Reason>, Busy> {
    match stored {
        Ok(value) => Ok(Ok(value)),
        Err(Unwritten::Full) => Ok(Err(Reason::SpoolFull)),
        Err(Unwritten::Busy) => Err(Busy),
    }
}

impl BrokerCore {
    #[inline(never)]
    pub(crate) fn accept(&mut self, id: ConnectionId, frame: Frame<'_>) -> Result<(), Fault> {
        let (message, header) = &MessageView::parse_guaranteed(frame)?;
        let Some(number) = self.client(id).publisher_of(header.flow_id) else {
            self.reject(id, refusal::UNKNOWN_FLOW, Some(message.topic()));
            return Ok(());
        };
        let publisher = &mut self.publishers[number];
        if header.message_id <= publisher.last {
            self.counters.messages_repeated.add(1);
        } else if header.previous_id > publisher.last {
            self.request_retransmission(number);
            return Ok(());
        } else if let Some(session) = publisher.session {
            self.stage(id, session, message, header.redelivered)?;
            self.publishers[number].last = header.message_id;
        } else {
            let verdict = self.store_from(id, number, message, header)?;
            self.publishers[number].advance_to(header.message_id);
            match verdict {
                Ok(()) => self.counters.messages_in.add(1),
                Err(reason) => self.remember_rejection(number, reason),
            }
        }
        self.answer_up_to(number, header.message_id);
        // If this has to wait for the spool, the message comes again as a duplicate.
        Ok(self.run_waiting_commit(number)?)
    }

    fn store_from(
        &mut self,
        id: ConnectionId,
        number: u64,
        message: &MessageView<'_>,
        header: &GuaranteedHeader,
    ) -> Verdict {
        let vpn = self.connections.session(id).vpn;
        let is_demoted = self.has_subscribers(vpn, message.destination());
        if is_demoted && self.agenda.demoted.len() > MAX_DEMOTED_BYTES {
            return Err(Busy);
        }
        let body = self.spool.take_number();
        let planned =
            Parcel::of(message).and_then(|parcel| self.plan(vpn, parcel, (0, body), true));
        if planned.is_err() {
            self.drop_plan();
            return Ok(planned);
        }
        let is_queued = self.plan_len() > 0;
        // Without a record, a message that subscribers have had could be taken again after a crash.
        if is_queued || is_demoted {
            self.draft_progress(number, header.message_id);
            let written = if is_queued {
                let label = self.label(id, body, header.redelivered);
                self.store_planned(label, message)
            } else {
                self.spool.write(Space::Ordinary)
            };
            if let Err(reason) = verdict_of(written)? {
                return Ok(Err(reason));
            }
            self.publishers[number].recorded = Some(header.message_id);
        }
        if is_demoted {
            self.demote(id, message);
        } else if !is_queued {
            self.counters.messages_unmatched.add(1);
        }
        Ok(Ok(()))
    }

    pub(super) fn draft_progress(&mut self, number: u64, last: u64) {
        let publisher = &self.publishers[number];
        for change in publisher.changes(number, publisher.recorded, last) {
            self.spool.draft.push(&change);
        }
    }

    /// Rejects the publisher's last message.
    ///
    /// A rejection that cannot be written now goes with the next record of this flow. If a crash
    /// comes first, the message is as good as never received: a client that saw the rejection does
    /// not send it again, and one that did not gets its one outcome then.
    #[cold]
    fn remember_rejection(&mut self, number: u64, reason: Reason) {
        self.counters.messages_rejected.add(1);
        let publisher = &mut self.publishers[number];
        let last = publisher.last;
        publisher.rejections.push_back((last, reason));
        self.draft_progress(number, last);
        if self.spool.write(Space::Ordinary).is_ok() {
            self.publishers[number].recorded = Some(last);
        }
    }

    /// Sends a NACK for each rejection up to `id` that has had none on this connection. An ack for
    /// the rest follows at the end of the turn.
    fn answer_up_to(&mut self, number: u64, id: u64) {
        loop {
            let publisher = &mut self.publishers[number];
            let next = publisher.rejections_after(publisher.answered).next();
            let Some((rejected, reason)) = next.filter(|&(rejected, _)| rejected <= id) else {
                publisher.answered = publisher.answered.max(id);
                return self.owe_ack(number);
            };
            (publisher.answered, publisher.owes_ack) = (rejected, false);
            self.send_ack(number, Some(reason));
            if rejected == id {
                return;
            }
        }
    }

    pub(super) fn request_retransmission(&mut self, number: u64) {
        self.publishers[number].wants_retransmission = true;
        self.owe_ack(number);
    }

    fn owe_ack(&mut self, number: u64) {
        if !mem::replace(&mut self.publishers[number].owes_ack, true) {
            self.agenda.owing.push(number);
        }
    }

    pub(super) fn send_owed_acks(&mut self) {
        while let Some(number) = self.agenda.owing.pop() {
            self.send_owed_ack(number);
        }
    }

    pub(super) fn send_owed_ack(&mut self, number: u64) {
        let publisher = self.publishers.table.get_mut(&number);
        if publisher.is_some_and(|publisher| mem::take(&mut publisher.owes_ack)) {
            self.send_ack(number, None);
        }
    }

    fn send_ack(&mut self, number: u64, rejection: Option<Reason>) {
        let publisher = &mut self.publishers[number];
        let (id, flow_id) = publisher.link.expect("only a connected flow is answered");
        let ack = Ack {
            response: Some(rejection.map(refusal::of).unwrap_or_default()),
            flow_id,
            last_id_acked: publisher.answered,
            retransmit_request: rejection.is_none()
                && mem::take(&mut publisher.wants_retransmission),
            ..Ack::default()
        };
        self.send(id, None, Message::Ack(ack));
    }
}
