//! The broker's protocol logic, which owns no socket, thread or clock.

mod access;
mod connection;
mod guaranteed;
mod inbox;
mod input;
mod login;
mod outbox;
mod peak;
mod publish;
mod refusal;
mod routes;
mod subscribe;
mod timers;
mod vpn;

use std::fmt::{self, Display};
use std::io::IoSlice;
use std::sync::Arc;

use spinwire_runtime::Nanos;
use spinwire_runtime::log::{Storage, Worker};

pub use self::connection::ConnectionId;
use self::connection::{Connections, Phase};
use self::guaranteed::{Agenda, Endpoints, Publisher, Resumable, TransactedSession};
use self::timers::Timers;
use self::vpn::Vpns;
use crate::counters::LiveCounters;
use crate::spool::Spool;
use crate::{BrokerConfig, Counters, Error};

/// A broker as a state machine: the same calls always give the same bytes.
///
/// A transport [`connect`](Self::connect)s each peer and then repeats these steps:
///
/// 1. Pass what arrived to [`handle_input`](Self::handle_input), or
///    [`handle_end_of_input`](Self::handle_end_of_input).
/// 2. Call [`handle_timeout`](Self::handle_timeout), by the [`deadline`](Self::deadline) at the
///    latest, and after each step of the log's worker. This ends a turn: acknowledgements and
///    guaranteed deliveries are made here.
/// 3. For each connection from [`poll_changed`](Self::poll_changed), and each with output left
///    over, write its [`output`](Self::output), report how much to
///    [`handle_sent`](Self::handle_sent), and act on its [`status`](Self::status).
///
/// Every method that takes an id panics if it has been [`disconnect`](Self::disconnect)ed.
pub struct BrokerCore {
    config: BrokerConfig,
    connections: Connections,
    vpns: Vpns,
    timers: Timers,
    counters: Arc<LiveCounters>,
    spool: Spool,
    endpoints: Endpoints,
    publishers: Resumable<Publisher>,
    sessions: Resumable<TransactedSession>,
    agenda: Agenda,
    /// The connections whose next frame waits for the spool, longest first.
    stalled: Vec<ConnectionId>,
    /// The serial number of the last message forwarded.
    forwarded: u64,
    scratch: Vec<u8>,
}

/// What the transport should do with a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Read and write.
    Open,
    /// Only write: the client is not reading its responses, or its next request waits for the disk.
    Congested,
    /// Write what is left, then close. Input is ignored.
    Closing,
    /// Close now: closing has taken too long.
    Expired,
}

impl BrokerCore {
    /// A broker that keeps everything in memory. It leaves the socket, thread and folder settings
    /// to the transport.
    ///
    /// Clients tell by its names that a broker has lost their messages. Those are made from `seed`,
    /// so each start needs another.
    pub fn new(config: BrokerConfig, seed: u64) -> Result<Self, Error> {
        config.check()?;
        let spool = Spool::in_memory(seed, config.memory_limit);
        let mut core = Self::with_spool(config, spool);
        core.create_configured_queues()?;
        Ok(core)
    }

    /// A broker that carries on from the spool in `storage`, or starts one there that is named
    /// after `seed`. Nothing more is synced unless the worker is stepped or spawned.
    pub fn open(
        config: BrokerConfig,
        seed: u64,
        storage: Box<dyn Storage>,
    ) -> Result<(Self, Worker), Error> {
        config.check()?;
        let opened = Spool::open(storage, config.segment_size, seed);
        let (spool, facts, mut worker) = opened.map_err(Error::Spool)?;
        let mut core = Self::with_spool(config, spool);
        core.restore(facts);
        core.establish(&mut worker)?;
        Ok((core, worker))
    }

    fn with_spool(config: BrokerConfig, spool: Spool) -> Self {
        Self {
            config,
            connections: Connections::default(),
            vpns: Vpns::default(),
            timers: Timers::default(),
            counters: Arc::default(),
            spool,
            endpoints: Endpoints::default(),
            publishers: Resumable::default(),
            sessions: Resumable::default(),
            agenda: Agenda::default(),
            stalled: Vec::new(),
            forwarded: 0,
            scratch: Vec::new(),
        }
    }

    /// The counters as they are now.
    pub fn counters(&self) -> Counters {
        self.counters.snapshot()
    }

    pub(crate) fn live_counters(&self) -> Arc<LiveCounters> {
        Arc::clone(&self.counters)
    }

    /// The id that the next [`connect`](Self::connect) will return.
    pub fn next_connection_id(&self) -> ConnectionId {
        self.connections.next_id()
    }

    /// Takes a new connection. `peer` names it in the log.
    pub fn connect(&mut self, now: Nanos, peer: impl Display) -> ConnectionId {
        self.timers.start(now);
        self.counters.connections.add(1);
        let login_deadline = now + self.config.login_timeout;
        self.connections.insert(peer.to_string(), login_deadline)
    }

    /// Forgets a connection that the transport has closed or lost.
    pub fn disconnect(&mut self, id: ConnectionId) {
        self.log_out(id);
        self.connections.remove(id);
        self.counters.connections.set(self.connections.len() as u64);
    }

    /// Takes the next connection that has new output or a new status.
    #[inline]
    pub fn poll_changed(&mut self) -> Option<ConnectionId> {
        self.connections.pop_changed()
    }

    /// What to do with the connection.
    #[inline]
    pub fn status(&self, id: ConnectionId) -> Status {
        self.connections[id].status()
    }

    /// Whether anything waits to be written.
    #[inline]
    pub fn has_output(&self, id: ConnectionId) -> bool {
        !self.connections[id].outbox.is_empty()
    }

    /// What waits to be written, in parts of which any may be empty. Report what was taken before
    /// making any other call that changes the broker.
    #[inline]
    pub fn output(&self, id: ConnectionId) -> [IoSlice<'_>; 4] {
        self.connections[id].outbox.slices()
    }

    /// Takes note that the first `len` bytes of the [`output`](Self::output) were written.
    #[inline]
    pub fn handle_sent(&mut self, id: ConnectionId, len: usize) {
        let outbox = &mut self.connections[id].outbox;
        let messages = outbox.advance(len);
        if outbox.take_room_for_deliveries() {
            self.resume_deliveries(id);
        }
        self.counters.bytes_out.add(len as u64);
        self.counters.messages_out.add(messages);
    }

    fn is_open(&self, id: ConnectionId) -> bool {
        matches!(
            self.connections[id].phase,
            Phase::LoggingIn | Phase::LoggedIn(_)
        )
    }
}

/// Leaves the buffers out, since half a login holds a password.
impl fmt::Debug for BrokerCore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BrokerCore")
            .field("counters", &self.counters())
            .finish_non_exhaustive()
    }
}
