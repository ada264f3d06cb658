//! Forwarding messages.

use spinwire_codec::{
    DecodeError, Destination, Frame, MAX_TOPIC_LEN, MessageView, Rejection, Text, validate_topic,
};

use super::connection::Connections;
use super::refusal::{self, Refusal};
use super::{BrokerCore, ConnectionId};

impl BrokerCore {
    #[inline]
    pub(super) fn publish(
        &mut self,
        id: ConnectionId,
        frame: Frame<'_>,
    ) -> Result<(), DecodeError> {
        match MessageView::parse(frame) {
            Ok(message) => match check(&message) {
                Ok(()) => self.forward(id, &message),
                Err(refusal) => self.reject(id, refusal, Some(message.topic())),
            },
            Err(DecodeError::SectionsOverrun) => self.reject(id, refusal::SECTIONS_OVERRUN, None),
            Err(DecodeError::UnknownParameter(_)) => {
                self.reject(id, refusal::UNKNOWN_PARAMETER, None);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    #[cold]
    pub(super) fn reject(&mut self, id: ConnectionId, response: Refusal, topic: Option<Text<'_>>) {
        self.counters.messages_rejected.add(1);
        let topic = topic.filter(|topic| topic.len() <= MAX_TOPIC_LEN);
        self.connections.respond(id, &Rejection { response, topic });
    }

    /// Queues one copy of the frame, unchanged, for each client that should get it.
    #[inline]
    fn forward(&mut self, publisher: ConnectionId, message: &MessageView<'_>) {
        let serial = self.counters.messages_in.get() + 1;
        let mut matched = false;
        let mut deliver = |connections: &mut Connections, id| {
            matched = true;
            let connection = &mut connections[id];
            if std::mem::replace(&mut connection.last_message, serial) != serial {
                let (frame, limit) = (message.frame().as_bytes(), self.config.subscriber_buffer);
                let dropped = connection.outbox.push_message(frame, limit);
                connection.unreported_discards += dropped;
                self.counters.messages_discarded.add(dropped);
                connections.mark_changed(id);
            }
        };

        let connections = &mut self.connections;
        let session = connections.session(publisher);
        let excluded = session.no_local.then_some(publisher);
        let routes = &mut self.vpns[session.vpn].routes;
        let mut best = None;
        routes.for_each_recipient(message.topic().as_bytes(), excluded, |subscriber| {
            let id = subscriber.connection;
            if subscriber.deliver_always || !message.deliver_to_one() {
                deliver(connections, id);
            } else {
                let candidate = (connections.session(id).deliver_to_one_rank, id);
                best = Some(best.map_or(candidate, |best| candidate.min(best)));
            }
        });
        if let Some(((priority, _), id)) = best {
            connections.session(id).deliver_to_one_rank = (priority, serial);
            deliver(connections, id);
        }
        self.counters.messages_unmatched.add(u64::from(!matched));
        // Last, so that whoever waits on this count sees the others settled.
        self.counters.messages_in.set(serial);
    }
}

#[inline]
fn check(message: &MessageView<'_>) -> Result<(), Refusal> {
    if message.is_guaranteed() {
        return Err(refusal::NO_GUARANTEED_MESSAGING);
    }
    match message.destination() {
        Destination::Topic(topic) => {
            validate_topic(topic.as_bytes()).map_err(|_| refusal::BAD_TOPIC)
        }
        Destination::Queue(_) => Err(refusal::NO_QUEUE_TO_PUBLISH),
    }
}
