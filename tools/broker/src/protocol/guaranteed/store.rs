//! Finding the endpoints that a message is for, and putting it there.

use std::mem;
use std::sync::Arc;

use spinwire_codec::{Destination, Frame, MessageView, Reframer, Text, validate_topic};

use super::MAX_GUARANTEED_SIZE;
use super::accept::verdict_of;
use super::backlog::Entry;
use crate::RejectOnDiscard;
use crate::protocol::refusal::Busy;
use crate::protocol::{BrokerCore, ConnectionId};
use crate::spool::record::{Attempts, Change, Kind, Reason};
use crate::spool::{BodyKey, Label, Unwritten};

/// What decides where a message goes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Parcel<'a> {
    pub(super) destination: Destination<'a>,
    pub(super) frame_len: usize,
    pub(super) body_len: usize,
}

impl<'a> Parcel<'a> {
    pub(super) fn of(message: &MessageView<'a>) -> Result<Self, Reason> {
        validate_topic(message.topic().as_bytes()).map_err(|_| Reason::BadTopic)?;
        let frame = message.frame();
        let (frame_len, body_len) = (frame.as_bytes().len(), frame.body().len());
        const MAX_HEADER_LEN: usize = 64 << 10;
        if body_len > MAX_GUARANTEED_SIZE as usize || frame_len - body_len > MAX_HEADER_LEN {
            return Err(Reason::TooLarge);
        }
        Ok(Self {
            destination: message.destination(),
            frame_len,
            body_len,
        })
    }
}

/// The entries that the next record adds.
#[derive(Debug, Default)]
pub(super) struct Plan {
    /// Each one's endpoint, and the index of its message within a transaction.
    entries: Vec<(u64, usize)>,
    found: Vec<u64>,
}

/// Where a guaranteed message that goes to direct subscribers came from.
#[derive(Debug)]
pub(super) struct Source {
    vpn: Arc<str>,
    excluded: Option<ConnectionId>,
}

impl BrokerCore {
    /// Plans and drafts an entry in each endpoint that takes the message. Unless it `may_refuse`,
    /// an endpoint that cannot take it goes without.
    pub(super) fn plan(
        &mut self,
        vpn: usize,
        parcel: Parcel<'_>,
        (index, body): (usize, u64),
        may_refuse: bool,
    ) -> Result<(), Reason> {
        let Plan { entries, found } = &mut self.agenda.plan;
        let directory = &mut self.vpns[vpn].directory;
        found.clear();
        match parcel.destination {
            Destination::Topic(topic) => directory.find_attracted(topic.as_bytes(), found),
            Destination::Queue(name) => {
                let queue = directory.find(Kind::Queue, name.to_str().unwrap_or_default());
                found.push(queue.ok_or(Reason::NoSuchQueue)?);
            }
        }
        let addressed = matches!(parcel.destination, Destination::Queue(_));
        for &number in &*found {
            let endpoint = &mut self.endpoints[number];
            let definition = &endpoint.definition;
            let bytes = endpoint.backlog.bytes() + endpoint.planned.bytes + parcel.frame_len as u64;
            let (obstacle, refused_from) = if !definition.enabled && !addressed {
                (Reason::Shutdown, RejectOnDiscard::Always)
            } else if !definition.enabled {
                (Reason::Shutdown, RejectOnDiscard::WhenEnabled)
            } else if parcel.body_len > definition.max_message_size as usize {
                endpoint.losses.too_large += 1;
                (Reason::TooLarge, RejectOnDiscard::WhenEnabled)
            } else if definition.quota > 0 && bytes > definition.quota {
                endpoint.losses.over_quota += 1;
                (Reason::OverQuota, RejectOnDiscard::WhenEnabled)
            } else {
                self.spool.draft.push(&Change::Entry {
                    endpoint: number,
                    sequence: endpoint.next_sequence + endpoint.planned.entries,
                    body,
                    attempts: Attempts::default(),
                });
                endpoint.planned.entries += 1;
                endpoint.planned.bytes += parcel.frame_len as u64;
                entries.push((number, index));
                continue;
            };
            if may_refuse && definition.reject_on_discard >= refused_from as u8 {
                return Err(obstacle);
            }
            self.counters.messages_not_queued.add(1);
        }
        Ok(())
    }

    pub(super) fn plan_len(&self) -> usize {
        self.agenda.plan.entries.len()
    }

    pub(super) fn drop_plan(&mut self) {
        self.spool.draft.clear();
        for (number, _) in self.agenda.plan.entries.drain(..) {
            self.endpoints[number].planned = Default::default();
        }
    }

    /// Adds the planned entries, whose record has been written.
    pub(super) fn carry_out_plan(&mut self, body_at: impl Fn(usize) -> BodyKey) {
        let mut entries = mem::take(&mut self.agenda.plan.entries);
        for (number, index) in entries.drain(..) {
            self.endpoints[number].planned = Default::default();
            self.enqueue(number, body_at(index));
        }
        self.agenda.plan.entries = entries;
    }

    /// Writes the draft and `message` as one record, and carries out the plan.
    pub(super) fn store_planned(
        &mut self,
        label: Label,
        message: &MessageView<'_>,
    ) -> Result<(), Unwritten> {
        let stored = self.spool.store(label, message.frame().as_bytes());
        let body = stored.inspect_err(|_| self.drop_plan())?;
        self.carry_out_plan(|_| body);
        self.spool.bodies.unpin(body);
        Ok(())
    }

    /// Adds an entry that has been recorded.
    pub(super) fn enqueue(&mut self, number: u64, body: BodyKey) {
        let endpoint = &mut self.endpoints[number];
        let sequence = endpoint.next_sequence;
        endpoint.next_sequence += 1;
        endpoint.backlog.push(Entry {
            sequence,
            body,
            size: self.spool.bodies[body].frame_len,
            stored_at: self.spool.end(),
            attempts: Attempts::default(),
        });
        self.spool.bodies.hold(body, (number, sequence));
        self.counters.messages_queued.add(1);
        self.keep_last_value(number);
        self.endpoints.wake(number);
    }

    /// An endpoint with no quota keeps just its newest message.
    pub(super) fn keep_last_value(&mut self, number: u64) {
        while let endpoint = &self.endpoints[number]
            && endpoint.definition.quota == 0
            && endpoint.backlog.len() > 1
        {
            let oldest = endpoint.backlog.iter_from(0).next().expect("there are two");
            self.remove_message(number, oldest.sequence);
        }
    }

    pub(super) fn label(&mut self, id: ConnectionId, number: u64, redelivered: bool) -> Label {
        Label {
            number,
            redelivered,
            origin: Some(Arc::clone(&self.client(id).name)),
        }
    }

    /// Puts a direct message in the endpoints that have room, and says whether there were any.
    #[inline(never)]
    pub(crate) fn promote(
        &mut self,
        id: ConnectionId,
        frame: Frame<'_>,
    ) -> Result<Result<bool, Reason>, Busy> {
        let message = &MessageView::parse(frame).expect("it has been parsed");
        let vpn = self.connections.session(id).vpn;
        let number = self.spool.take_number();
        let planned = Parcel::of(message).and_then(|it| self.plan(vpn, it, (0, number), false));
        if self.plan_len() == 0 {
            return Ok(planned.map(|()| false));
        }
        let label = self.label(id, number, false);
        let stored = verdict_of(self.store_planned(label, message))?;
        self.counters
            .messages_not_queued
            .add(stored.is_err().into());
        Ok(Ok(stored.is_ok()))
    }

    pub(super) fn has_subscribers(&mut self, vpn: usize, destination: Destination<'_>) -> bool {
        let routes = &mut self.vpns[vpn].routes;
        let is_wanted = |topic: Text<'_>| routes.matches(topic.as_bytes());
        let topic = matches!(destination, Destination::Topic(_)).then(|| destination.name());
        topic.is_some_and(is_wanted)
    }

    /// Sends a guaranteed message to direct subscribers, once what has been written is synced.
    pub(super) fn demote(&mut self, id: ConnectionId, message: &MessageView<'_>) {
        let reframer = Reframer::new(message, None).expect("the message has been checked");
        self.scratch.resize(reframer.frame_len(), 0);
        reframer.write(&mut self.scratch);
        let session = self.connections.session(id);
        let source = Source {
            vpn: Arc::clone(&self.vpns[session.vpn].name),
            excluded: session.no_local.then_some(id),
        };
        (self.agenda.demoted).push(self.spool.end(), &self.scratch, source);
        self.release_demoted();
    }

    pub(super) fn release_demoted(&mut self) {
        let mut frame = mem::take(&mut self.scratch);
        while let Some(source) = self.agenda.demoted.pop(&self.spool, &mut frame) {
            if let Some(vpn) = self.vpns.find(&source.vpn) {
                let message = Frame::parse(&frame).and_then(MessageView::parse);
                self.forward(vpn, source.excluded, &message.expect("it was reframed"));
            }
        }
        self.scratch = frame;
    }
}
