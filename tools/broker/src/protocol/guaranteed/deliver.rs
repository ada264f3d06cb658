//! Sending an endpoint's messages to its flows.

use spinwire_codec::{DeliveryMode, Frame, GuaranteedHeader, MessageView, Reframer};

use super::SLACK;
use super::backlog::{Backlog, Entry};
use super::endpoint::Endpoint;
use super::flow::{Delivery, Flow};
use crate::counters::LiveCounters;
use crate::protocol::BrokerCore;
use crate::protocol::connection::Connections;
use crate::spool::{BodyKey, Spool};

/// What sending takes, apart from the endpoint.
struct Courier<'a> {
    spool: &'a Spool,
    connections: &'a mut Connections,
    counters: &'a LiveCounters,
    header: &'a mut Vec<u8>,
    /// Whether something could not be sent for want of a sync or a read.
    awaits_disk: bool,
}

impl BrokerCore {
    /// Sends until the messages, the windows or the room in the outboxes run out.
    pub(super) fn deliver(&mut self, number: u64) {
        loop {
            let mut courier = Courier {
                spool: &self.spool,
                connections: &mut self.connections,
                counters: &self.counters,
                header: &mut self.scratch,
                awaits_disk: false,
            };
            let endpoint = &mut self.endpoints[number];
            courier.serve_browsers(endpoint);
            courier.repeat_inherited(endpoint);
            let unwanted = courier.serve_consumers(endpoint);
            if courier.awaits_disk {
                self.endpoints.await_disk(number);
            }
            match unwanted {
                Some(sequence) => self.remove_message(number, sequence),
                None => return,
            }
        }
    }
}

impl Courier<'_> {
    /// Returns the sequence of a message that every consumer declines as its own, if it meets one.
    fn serve_consumers(&mut self, endpoint: &mut Endpoint) -> Option<u64> {
        let limit = endpoint.definition.max_unacknowledged as usize;
        let active = match endpoint.definition.exclusive {
            true => endpoint.consumers.len().min(1),
            false => endpoint.consumers.len(),
        };
        let flows = &mut endpoint.consumers[..active];
        while active > 0
            && let Some(entry) = endpoint.backlog.next_ready()
        {
            if flows.iter().all(|flow| self.declines(flow, entry.body)) {
                return Some(entry.sequence);
            }
            let turn = endpoint.turn.min(active);
            let index = (turn..active).chain(0..turn).find(|&index| {
                let flow = &flows[index];
                flow.window_is_open()
                    && flow.unsettled.len() < limit
                    && flow.next_repeat().is_none()
                    && !self.declines(flow, entry.body)
                    && self.can_send(flow, &entry)
            })?;
            endpoint.turn = index + 1;
            endpoint.backlog.take(entry.sequence);
            endpoint.offered = endpoint.offered.max(entry.sequence);
            self.send_anew(&mut flows[index], &entry, &mut endpoint.next_id);
            count_delivery(&mut endpoint.backlog, entry.sequence);
        }
        None
    }

    /// The client has these already, so they need no room in its window. It acknowledges again
    /// those whose acknowledgement was lost.
    fn repeat_inherited(&mut self, endpoint: &mut Endpoint) {
        for flow in &mut endpoint.consumers {
            while let Some(Delivery { id, sequence }) = flow.next_repeat() {
                match endpoint.backlog.get(sequence).copied() {
                    Some(entry) if self.can_send(flow, &entry) => self.send(flow, &entry, id),
                    Some(_) => break,
                    None => drop(flow.unsettled.remove(flow.index_after(flow.previous_id))),
                }
            }
        }
    }

    fn serve_browsers(&mut self, endpoint: &mut Endpoint) {
        let backlog = &mut endpoint.backlog;
        for flow in &mut endpoint.browsers {
            for entry in backlog.iter_from(flow.browse_from.unwrap_or(0)) {
                if !self.declines(flow, entry.body) {
                    if !(flow.window_is_open() && self.can_send(flow, entry)) {
                        break;
                    }
                    self.send_anew(flow, entry, &mut endpoint.next_id);
                }
                flow.browse_from = Some(entry.sequence + 1);
            }
            // A browser need never settle, so it forgets the messages that others have removed.
            if flow.unsettled.len() > 2 * backlog.len() + SLACK {
                let received = flow.received;
                (flow.unsettled)
                    .retain(|old| old.id > received || backlog.get(old.sequence).is_some());
            }
        }
    }

    fn declines(&mut self, flow: &Flow, body: BodyKey) -> bool {
        flow.no_local && {
            let client = &self.connections.session(flow.connection).client;
            self.spool.bodies[body].label.origin.as_ref() == Some(&client.name)
        }
    }

    fn can_send(&mut self, flow: &Flow, entry: &Entry) -> bool {
        if !self.connections[flow.connection].outbox.admits_delivery() {
            return false;
        }
        let ready = self.spool.is_synced(flow.starts_at)
            && self.spool.is_synced(entry.stored_at)
            && self.spool.warm_up(entry.body);
        self.awaits_disk |= !ready;
        ready
    }

    fn send_anew(&mut self, flow: &mut Flow, entry: &Entry, next_id: &mut u64) {
        let (id, sequence) = (*next_id, entry.sequence);
        *next_id += 1;
        flow.unsettled.push_back(Delivery { id, sequence });
        self.send(flow, entry, id);
    }

    fn send(&mut self, flow: &mut Flow, entry: &Entry, id: u64) {
        let label = &self.spool.bodies[entry.body].label;
        let message = stored_message(self.spool, entry.body);
        let published = message.guaranteed_header().ok().flatten();
        let earlier = (entry.attempts.deliveries).saturating_add(label.redelivered.into());
        let header = GuaranteedHeader {
            delivery_mode: match published.map(|published| published.delivery_mode) {
                None | Some(DeliveryMode::Direct) => DeliveryMode::NonPersistent,
                Some(mode) => mode,
            },
            flow_id: Some(flow.id),
            message_id: id,
            previous_id: std::mem::replace(&mut flow.previous_id, id),
            redelivered: earlier > 0,
            redelivery_count: (earlier > 0).then_some(earlier),
            ack_message_id: Some(label.number),
            ..GuaranteedHeader::default()
        };
        let reframer = Reframer::new(&message, Some(&header)).expect("a stored message fits");
        self.header.resize(reframer.header_len(), 0);
        reframer.write_header(self.header);
        let outbox = &mut self.connections[flow.connection].outbox;
        outbox.push_delivery(self.header, message.frame().body());
        self.connections.mark_changed(flow.connection);
        self.counters.deliveries.add(1);
        self.counters.redeliveries.add(u64::from(earlier > 0));
    }
}

fn count_delivery(backlog: &mut Backlog, sequence: u64) {
    let attempts = &mut backlog.get(sequence).expect("it is out").attempts;
    attempts.deliveries = attempts.deliveries.saturating_add(1);
}

fn stored_message(spool: &Spool, body: BodyKey) -> MessageView<'_> {
    let message = Frame::parse(spool.frame(body)).and_then(MessageView::parse);
    message.expect("it was parsed before it was stored")
}
