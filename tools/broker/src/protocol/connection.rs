//! The state kept for each connection, and the table of them.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use log::warn;
use slab::Slab;
use spinwire_codec::ControlFrame;
use spinwire_runtime::Nanos;

use super::Status;
use super::guaranteed::Client;
use super::inbox::Inbox;
use super::outbox::Outbox;
use super::peak::Peak;

/// Names a connection until it is [disconnected](super::BrokerCore::disconnect). Ids are small
/// numbers, and are reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub usize);

pub(super) struct Connection {
    peer: String,
    /// Greater for one that was accepted later.
    pub(super) serial: u64,
    pub(super) phase: Phase,
    /// When the phase runs out of time.
    pub(super) deadline: Nanos,
    /// The start of a frame whose end has not arrived.
    pub(super) partial_frame: Vec<u8>,
    pub(super) partial_peak: Peak,
    pub(super) stall: Option<Stall>,
    pub(super) outbox: Outbox,
    /// The serial number of the last message queued here, so that none is queued twice.
    pub(super) last_message: u64,
    /// Messages dropped since that was last logged.
    pub(super) unreported_discards: u64,
    changed: bool,
}

/// Input that waits for the spool. It follows any `partial_frame`, which is then a whole one.
#[derive(Default)]
pub(super) struct Stall {
    pub(super) unread: Vec<u8>,
    pub(super) input_ended: bool,
}

#[derive(Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "nearly all connections are logged in"
)]
pub(super) enum Phase {
    LoggingIn,
    LoggedIn(Session),
    Closing,
    Expired,
}

/// A client that is logged in.
#[derive(Debug)]
pub(super) struct Session {
    /// An index into the table of VPNs.
    pub(super) vpn: usize,
    pub(super) username: Vec<u8>,
    pub(super) inbox: Inbox,
    pub(super) no_local: bool,
    /// How long it may be silent: for ever, unless it promised keepalives.
    pub(super) silence_limit: Duration,
    /// The lowest rank gets a deliver-to-one message: the priority that the client asked for, then
    /// the serial number of the last such message that it got.
    pub(super) deliver_to_one_rank: (u8, u64),
    /// Each filter, and whether it is deliver-always.
    pub(super) subscriptions: BTreeMap<Box<str>, bool>,
    pub(super) client: Client,
}

impl Connection {
    #[inline]
    pub(super) fn status(&self) -> Status {
        let held = match &self.phase {
            Phase::Closing => return Status::Closing,
            Phase::Expired => return Status::Expired,
            Phase::LoggingIn => 0,
            Phase::LoggedIn(session) => session.client.held.len(),
        };
        match self.stall.is_some() || self.outbox.is_congested(held) {
            true => Status::Congested,
            false => Status::Open,
        }
    }

    /// Only a client that is logged in earns more time.
    #[inline]
    pub(super) fn note_sign_of_life(&mut self, now: Nanos) {
        if let Phase::LoggedIn(session) = &self.phase {
            self.deadline = now + session.silence_limit;
        }
    }

    pub(super) fn reserved_bytes(&self) -> usize {
        self.partial_frame.capacity() + self.outbox.reserved_bytes()
    }

    pub(super) fn trim(&mut self) {
        let partial = &mut self.partial_frame;
        let keep = self
            .partial_peak
            .capacity_to_keep(partial.len(), partial.capacity());
        partial.shrink_to(keep);
        self.outbox.trim();
    }

    pub(super) fn report_discards(&mut self) {
        if let count @ 1.. = std::mem::take(&mut self.unreported_discards) {
            warn!("{self} is too slow: dropped {count} messages");
        }
    }
}

/// Names the connection in the log.
impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.phase {
            Phase::LoggedIn(session) => {
                write!(
                    f,
                    "client {:?} at {}",
                    session.inbox.client_name(),
                    self.peer
                )
            }
            _ => write!(f, "connection from {}", self.peer),
        }
    }
}

#[derive(Default)]
pub(super) struct Connections {
    table: Slab<Connection>,
    /// Those with news for the transport, oldest first.
    changed: VecDeque<ConnectionId>,
    accepted: u64,
    scratch: Vec<u8>,
}

impl Connections {
    pub(super) fn next_id(&self) -> ConnectionId {
        ConnectionId(self.table.vacant_key())
    }

    pub(super) fn insert(&mut self, peer: String, login_deadline: Nanos) -> ConnectionId {
        self.accepted += 1;
        ConnectionId(self.table.insert(Connection {
            peer,
            serial: self.accepted,
            phase: Phase::LoggingIn,
            deadline: login_deadline,
            partial_frame: Vec::new(),
            partial_peak: Peak::default(),
            stall: None,
            outbox: Outbox::default(),
            last_message: 0,
            unreported_discards: 0,
            changed: false,
        }))
    }

    pub(super) fn remove(&mut self, id: ConnectionId) {
        if self.table.remove(id.0).changed {
            self.changed.retain(|&other| other != id);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (ConnectionId, &mut Connection)> {
        let entries = self.table.iter_mut();
        entries.map(|(index, connection)| (ConnectionId(index), connection))
    }

    /// The session of a connection that is known to be logged in.
    #[inline]
    pub(super) fn session(&mut self, id: ConnectionId) -> &mut Session {
        match &mut self[id].phase {
            Phase::LoggedIn(session) => session,
            _ => unreachable!("only a client that is logged in has requests and routes"),
        }
    }

    #[inline]
    pub(super) fn mark_changed(&mut self, id: ConnectionId) {
        if !std::mem::replace(&mut self[id].changed, true) {
            self.changed.push_back(id);
        }
    }

    #[inline]
    pub(super) fn pop_changed(&mut self) -> Option<ConnectionId> {
        let id = self.changed.pop_front()?;
        self[id].changed = false;
        Some(id)
    }

    /// Queues a response whose fields all have a valid length.
    pub(super) fn respond(&mut self, id: ConnectionId, response: &impl ControlFrame) {
        self.scratch.clear();
        let encoded = response.append_to(&mut self.scratch);
        encoded.expect("the response's fields are within their limits");
        self.table[id.0].outbox.push_urgent(&self.scratch);
        self.mark_changed(id);
    }
}

impl Index<ConnectionId> for Connections {
    type Output = Connection;

    #[inline]
    fn index(&self, id: ConnectionId) -> &Connection {
        &self.table[id.0]
    }
}

impl IndexMut<ConnectionId> for Connections {
    #[inline]
    fn index_mut(&mut self, id: ConnectionId) -> &mut Connection {
        &mut self.table[id.0]
    }
}
