//! Forwarding messages.

use spinwire_codec::{
    DecodeError, Destination, Frame, MAX_TOPIC_LEN, MessageView, Rejection, Text, validate_topic,
};

use super::connection::Connections;
use super::input::Fault;
use super::refusal::{self, Refusal};
use super::{BrokerCore, ConnectionId};
use crate::counters::LiveCounters;

impl BrokerCore {
    #[inline]
    pub(super) fn publish(&mut self, id: ConnectionId, frame: Frame<'_>) -> Result<(), Fault> {
        let outcome = match Frame::starts_guaranteed(frame.as_bytes()) {
            true => self.accept(id, frame),
            false => self.publish_direct(id, frame),
        };
        let refusal = match outcome {
            Err(Fault::Decode(DecodeError::SectionsOverrun)) => refusal::SECTIONS_OVERRUN,
            Err(Fault::Decode(DecodeError::UnknownParameter(_))) => refusal::UNKNOWN_PARAMETER,
            other => return other,
        };
        self.reject(id, refusal, None);
        Ok(())
    }

    #[inline]
    fn publish_direct(&mut self, id: ConnectionId, frame: Frame<'_>) -> Result<(), Fault> {
        let message = &MessageView::parse(frame)?;
        let session = self.connections.session(id);
        let (vpn, excluded) = (session.vpn, session.no_local.then_some(id));
        let matched = match message.destination() {
            Destination::Topic(topic) if validate_topic(topic.as_bytes()).is_err() => {
                Err(refusal::BAD_TOPIC)
            }
            Destination::Topic(_) => {
                let attracts = self.vpns[vpn].directory.has_subscriptions();
                let queued = attracts && self.promote(id, frame)? == Ok(true);
                Ok(self.forward(vpn, excluded, message) || queued)
            }
            Destination::Queue(_) => self.promote(id, frame)?.map_err(refusal::of),
        };
        match matched {
            Ok(matched) => {
                self.counters.messages_unmatched.add(u64::from(!matched));
                // Last, so that whoever waits on this count sees the others settled.
                self.counters.messages_in.add(1);
            }
            Err(refusal) => self.reject(id, refusal, Some(message.topic())),
        }
        Ok(())
    }

    #[cold]
    pub(super) fn reject(&mut self, id: ConnectionId, response: Refusal, topic: Option<Text<'_>>) {
        self.counters.messages_rejected.add(1);
        let topic = topic.filter(|topic| topic.len() <= MAX_TOPIC_LEN);
        self.connections.respond(id, &Rejection { response, topic });
    }

    /// Queues one copy of the frame, unchanged, for each client that should get it, and says
    /// whether there was any.
    #[inline(always)]
    pub(super) fn forward(
        &mut self,
        vpn: usize,
        excluded: Option<ConnectionId>,
        message: &MessageView<'_>,
    ) -> bool {
        self.forwarded += 1;
        let serial = self.forwarded;
        let mut matched = false;
        let (frame, limit) = (message.frame().as_bytes(), self.config.subscriber_buffer);
        let (to_one, counters) = (message.deliver_to_one(), &*self.counters);
        let connections = &mut self.connections;
        let routes = &mut self.vpns[vpn].routes;
        let mut best = None;
        routes.for_each_recipient(
            message.topic().as_bytes(),
            excluded,
            #[inline(always)]
            |subscriber| {
                let id = subscriber.connection;
                if subscriber.deliver_always || !to_one {
                    matched = true;
                    queue_copy(connections, id, (serial, frame), limit, counters);
                } else {
                    let candidate = (connections.session(id).deliver_to_one_rank, id);
                    best = Some(best.map_or(candidate, |best| candidate.min(best)));
                }
            },
        );
        if let Some(((priority, _), id)) = best {
            connections.session(id).deliver_to_one_rank = (priority, serial);
            matched = true;
            queue_copy(connections, id, (serial, frame), limit, counters);
        }
        matched
    }
}

/// Queues the message with this serial number, unless the client has it already.
#[inline(always)]
fn queue_copy(
    connections: &mut Connections,
    id: ConnectionId,
    (serial, frame): (u64, &[u8]),
    limit: usize,
    counters: &LiveCounters,
) {
    let connection = &mut connections[id];
    if std::mem::replace(&mut connection.last_message, serial) != serial {
        if let dropped @ 1.. = connection.outbox.push_message(frame, limit) {
            connection.unreported_discards += dropped;
            counters.messages_discarded.add(dropped);
        }
        connections.mark_changed(id);
    }
}
