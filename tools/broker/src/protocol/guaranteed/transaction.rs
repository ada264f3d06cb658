//! Gathering a transaction, and committing it or rolling it back.
//!
//! Its messages are stored as they arrive, with no entries. One record then adds the entries,
//! removes what was consumed and notes the commit's tag, so a crash leaves all of that or none.

use std::mem;
use std::ops::Range;

use spinwire_codec::assured::{Consumed, List};
use spinwire_codec::{Destination, Frame, MessageView, Text};

use super::accept::verdict_of;
use super::flow::indices;
use super::store::Parcel;
use crate::protocol::refusal::{self, Busy, Refusal};
use crate::protocol::{BrokerCore, ConnectionId};
use crate::spool::record::Change;
use crate::spool::{BodyKey, Space};

/// The most that one transaction may publish.
const MAX_MESSAGES: usize = 10_000;
const MAX_BYTES: usize = 256 << 20;

/// The most entries that it may add to endpoints, which one record must hold.
const MAX_ENTRIES: usize = 1_000_000;

/// What a transaction has published so far.
#[derive(Debug, Default)]
pub(super) struct Staged {
    messages: Vec<StagedMessage>,
    /// The names of their destinations, so that a commit need not read the messages back.
    names: Vec<u8>,
    bytes: usize,
    /// Why the commit must fail. Later messages are then not kept.
    failure: Option<Refusal>,
}

#[derive(Debug)]
struct StagedMessage {
    body: BodyKey,
    to_queue: bool,
    name: Range<usize>,
    frame_len: usize,
    body_len: usize,
}

impl Staged {
    pub(super) fn len(&self) -> usize {
        self.messages.len()
    }

    fn parcel(&self, message: &StagedMessage) -> Parcel<'_> {
        let name = Text::from_bytes(&self.names[message.name.clone()]);
        Parcel {
            destination: match message.to_queue {
                true => Destination::Queue(name),
                false => Destination::Topic(name),
            },
            frame_len: message.frame_len,
            body_len: message.body_len,
        }
    }

    fn push(&mut self, body: BodyKey, parcel: Parcel<'_>) {
        let start = self.names.len();
        self.names.extend(parcel.destination.name().as_bytes());
        self.bytes += parcel.frame_len;
        self.messages.push(StagedMessage {
            body,
            to_queue: matches!(parcel.destination, Destination::Queue(_)),
            name: start..self.names.len(),
            frame_len: parcel.frame_len,
            body_len: parcel.body_len,
        });
    }
}

impl BrokerCore {
    /// A message that cannot be kept is acknowledged like any other, and fails the commit.
    pub(super) fn stage(
        &mut self,
        id: ConnectionId,
        session: u64,
        message: &MessageView<'_>,
        redelivered: bool,
    ) -> Result<(), Busy> {
        let (staged, frame) = (&self.sessions[session].staged, message.frame().as_bytes());
        let fits = staged.messages.len() < MAX_MESSAGES && staged.bytes + frame.len() <= MAX_BYTES;
        let failure = match (staged.failure, Parcel::of(message)) {
            (Some(earlier), _) => earlier,
            (None, Err(reason)) => refusal::of(reason),
            (None, Ok(_)) if !fits => refusal::TRANSACTION_TOO_LARGE,
            (None, Ok(parcel)) => {
                let number = self.spool.take_number();
                let label = self.label(id, number, redelivered);
                match verdict_of(self.spool.store(label, frame))? {
                    Ok(body) => {
                        self.sessions[session].staged.push(body, parcel);
                        return Ok(());
                    }
                    Err(reason) => refusal::of(reason),
                }
            }
        };
        self.unstage(session);
        self.sessions[session].staged.failure = Some(failure);
        Ok(())
    }

    pub(super) fn unstage(&mut self, session: u64) {
        let staged = &mut self.sessions[session].staged;
        (staged.messages.drain(..)).for_each(|message| self.spool.bodies.unpin(message.body));
        staged.names.clear();
        (staged.bytes, staged.failure) = (0, None);
    }

    /// `published` is how many messages the client has sent, unless it has lost its flow.
    pub(super) fn commit(
        &mut self,
        id: ConnectionId,
        tag: Option<u32>,
        number: u64,
        published: Option<usize>,
        consumed: List<'_, Consumed>,
    ) -> Result<(), Refusal> {
        let staged = &self.sessions[number].staged;
        staged.failure.map_or(Ok(()), Err)?;
        if published != Some(staged.messages.len()) {
            return Err(refusal::PUBLISH_MISMATCH);
        }
        let staged = mem::take(&mut self.sessions[number].staged);
        let outcome = self.write_commit(id, tag, number, &staged, consumed);
        match outcome {
            Ok(()) => self.apply_commit(id, &staged, consumed),
            Err(_) => self.drop_plan(),
        }
        self.sessions[number].staged = staged;
        outcome.inspect(|()| self.unstage(number))
    }

    fn write_commit(
        &mut self,
        id: ConnectionId,
        tag: Option<u32>,
        number: u64,
        staged: &Staged,
        consumed: List<'_, Consumed>,
    ) -> Result<(), Refusal> {
        if consumed.iter().count() > self.client(id).flows.len() {
            return Err(refusal::CONSUME_MISMATCH);
        }
        for consumed in consumed.iter() {
            (self.draft_consumed(id, number, consumed)).ok_or(refusal::CONSUME_MISMATCH)?;
        }
        let vpn = self.connections.session(id).vpn;
        for (index, message) in staged.messages.iter().enumerate() {
            let body = self.spool.bodies[message.body].label.number;
            (self.plan(vpn, staged.parcel(message), (index, body), true)).map_err(refusal::of)?;
            if self.plan_len() > MAX_ENTRIES {
                return Err(refusal::TRANSACTION_TOO_WIDE);
            }
        }
        let publisher = self.sessions[number].publisher;
        let progress = publisher.map(|publisher| (publisher, self.publishers[publisher].last));
        let progress = progress.filter(|_| staged.len() > 0);
        if let Some((publisher, last)) = progress {
            self.draft_progress(publisher, last);
        }
        if let Some(tag) = tag {
            let session = number;
            self.spool.draft.push(&Change::Committed { session, tag });
        }
        // Consumers must be able to drain a full disk.
        self.spool.write(match consumed.is_empty() {
            true => Space::Ordinary,
            false => Space::Reserve,
        })?;
        if let Some((publisher, last)) = progress {
            self.publishers[publisher].recorded = Some(last);
        }
        Ok(())
    }

    /// Drafts the removals, if the flow holds exactly the messages that the client has counted.
    fn draft_consumed(&mut self, id: ConnectionId, session: u64, consumed: Consumed) -> Option<()> {
        let number = self.client(id).endpoint_of(consumed.flow_id)?;
        let endpoint = &mut self.endpoints[number];
        let mut flows = endpoint.consumers.iter();
        let flow =
            flows.find(|flow| (flow.id, flow.session) == (consumed.flow_id, Some(session)))?;
        let taken = indices(&flow.unsettled, consumed.first_id, consumed.last_id);
        if taken.len() != consumed.count as usize {
            return None;
        }
        for delivery in flow.unsettled.range(taken) {
            self.spool.draft.push_removal(number, delivery.sequence);
        }
        Some(())
    }

    fn apply_commit(&mut self, id: ConnectionId, staged: &Staged, consumed: List<'_, Consumed>) {
        for consumed in consumed.iter() {
            let number = self.client(id).endpoint_of(consumed.flow_id);
            let number = number.expect("it has been checked");
            let flow = self.endpoints[number].flow(consumed.flow_id);
            let mut unsettled = mem::take(&mut flow.unsettled);
            for delivery in
                unsettled.drain(indices(&unsettled, consumed.first_id, consumed.last_id))
            {
                self.drop_entry(number, delivery.sequence);
            }
            self.endpoints[number].flow(consumed.flow_id).unsettled = unsettled;
            // The flow may have been at its limit of unacknowledged messages.
            self.endpoints.wake(number);
        }
        self.carry_out_plan(|index| staged.messages[index].body);
        let vpn = self.connections.session(id).vpn;
        let mut frame = mem::take(&mut self.agenda.frame);
        for message in &staged.messages {
            if self.has_subscribers(vpn, staged.parcel(message).destination) {
                self.spool.frame(message.body).clone_into(&mut frame);
                let message = Frame::parse(&frame).and_then(MessageView::parse);
                self.demote(id, &message.expect("it was parsed before it was stored"));
            }
        }
        self.agenda.frame = frame;
        self.counters.messages_in.add(staged.messages.len() as u64);
        self.counters.commits.add(1);
    }

    pub(super) fn roll_back(&mut self, number: u64) {
        self.unstage(number);
        for (flow_id, endpoint) in self.flows_of(number) {
            let flow = self.endpoints[endpoint].flow(flow_id);
            let mut unsettled = mem::take(&mut flow.unsettled);
            if flow.browse_from.is_none() {
                self.take_back(endpoint, &unsettled, 0);
            }
            unsettled.clear();
            self.endpoints[endpoint].flow(flow_id).unsettled = unsettled;
        }
        // Not in the loop above, in which a dead message may still move the end of the log.
        self.restart_flows(number);
        self.counters.rollbacks.add(1);
    }

    /// A client that hears of a rollback drops all that it holds, and waits for a message with no
    /// previous id. What has been sent since the rollback goes again under the same ids, so that a
    /// client that heeded an earlier answer drops it as a duplicate.
    pub(super) fn restart_flows(&mut self, number: u64) {
        for (flow_id, endpoint) in self.flows_of(number) {
            let flow = self.endpoints[endpoint].flow(flow_id);
            flow.inherited = flow.unsettled.back().map_or(0, |delivery| delivery.id);
            (flow.previous_id, flow.starts_at) = (0, self.spool.end());
            self.endpoints.wake(endpoint);
        }
    }
}
