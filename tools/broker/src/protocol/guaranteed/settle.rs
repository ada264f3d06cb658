//! What becomes of delivered messages.

use std::collections::VecDeque;
use std::mem;

use spinwire_codec::assured::{Ack, AckRange, Outcome, Permission};

use super::backlog::Entry;
use super::flow::{Delivery, indices};
use crate::protocol::{BrokerCore, ConnectionId};
use crate::spool::record::{Attempts, Change, Kind};

impl BrokerCore {
    /// An ack for a flow that is not bound may have crossed the broker's unbind, and is ignored.
    pub(super) fn handle_ack(&mut self, id: ConnectionId, ack: &Ack<'_>) {
        let Some(number) = self.client(id).endpoint_of(ack.flow_id) else {
            return;
        };
        let endpoint = &mut self.endpoints[number];
        let username = &self.connections.session(id).username;
        let may_consume = endpoint.permits(username, Permission::Consume).is_ok();
        let flow = endpoint.flow(ack.flow_id);
        let window = ack.window.map_or(flow.window, usize::from);
        flow.note_transport_ack(ack.last_id_acked, window);
        let browses = flow.browse_from.is_some();
        if flow.session.is_none() && (may_consume || !browses) {
            let mut unsettled = mem::take(&mut flow.unsettled);
            for range in ack.ranges.iter() {
                if !browses || range.outcome == Outcome::Accepted {
                    self.settle(number, &mut unsettled, range);
                }
            }
            self.endpoints[number].flow(ack.flow_id).unsettled = unsettled;
        }
        self.endpoints.wake(number);
    }

    fn settle(&mut self, number: u64, unsettled: &mut VecDeque<Delivery>, range: AckRange) {
        let settled = indices(unsettled, range.first, range.last);
        for Delivery { sequence, .. } in unsettled.drain(settled) {
            match range.outcome {
                Outcome::Accepted => self.remove_message(number, sequence),
                Outcome::Failed => self.put_back(number, sequence, true),
                Outcome::Released => self.put_back(number, sequence, false),
                Outcome::Rejected => self.bury(number, sequence),
            }
        }
    }

    /// Takes back what a flow leaves unsettled. That counts against the oldest, and against those
    /// up to the id `received`; the others may never have reached the application.
    pub(super) fn take_back(&mut self, number: u64, unsettled: &VecDeque<Delivery>, received: u64) {
        for (index, delivery) in unsettled.iter().enumerate() {
            let failed = index == 0 || delivery.id <= received;
            self.put_back(number, delivery.sequence, failed);
        }
        self.endpoints.wake(number);
    }

    fn put_back(&mut self, number: u64, sequence: u64, failed: bool) {
        let endpoint = &mut self.endpoints[number];
        let Some(entry) = endpoint.backlog.get(sequence) else {
            return;
        };
        entry.attempts.failures = entry.attempts.failures.saturating_add(failed.into());
        let (entry, limit) = (*entry, endpoint.definition.max_redelivery);
        if limit > 0 && entry.attempts.failures > limit.into() {
            return self.bury(number, sequence);
        }
        endpoint.backlog.give_back(sequence);
        // A full disk has better uses for its reserve than exact counts.
        if !self.spool.is_full() {
            self.spool.note(&self.entry_change(number, &entry));
        }
    }

    pub(super) fn entry_change(&self, endpoint: u64, entry: &Entry) -> Change<'static> {
        Change::Entry {
            endpoint,
            sequence: entry.sequence,
            body: self.spool.bodies[entry.body].label.number,
            attempts: entry.attempts,
        }
    }

    /// Moves a message to the dead message queue, whatever its quota, or else drops it.
    fn bury(&mut self, number: u64, sequence: u64) {
        let endpoint = &mut self.endpoints[number];
        let Some(&mut Entry { body, .. }) = endpoint.backlog.get(sequence) else {
            return;
        };
        let name = &endpoint.definition.dead_message_queue;
        let queue = self.vpns[endpoint.vpn].directory.find(Kind::Queue, name);
        if let Some(queue) = queue.filter(|&queue| queue != number) {
            self.spool.note(&Change::Entry {
                endpoint: queue,
                sequence: self.endpoints[queue].next_sequence,
                body: self.spool.bodies[body].label.number,
                attempts: Attempts::default(),
            });
            self.spool.note_removal(number, sequence);
            self.spool.write_notes().ok();
            self.enqueue(queue, body);
            self.drop_entry(number, sequence);
        } else {
            self.endpoints[number].losses.dead += 1;
            self.remove_message(number, sequence);
        }
        self.counters.messages_dead.add(1);
    }

    pub(super) fn remove_message(&mut self, number: u64, sequence: u64) {
        if self.drop_entry(number, sequence) {
            self.spool.note_removal(number, sequence);
        }
    }

    /// Removes an entry in memory, and says whether it was there.
    pub(super) fn drop_entry(&mut self, number: u64, sequence: u64) -> bool {
        let entry = self.endpoints[number].backlog.remove(sequence);
        (entry.inspect(|entry| self.spool.bodies.release(entry.body, (number, sequence)))).is_some()
    }
}
