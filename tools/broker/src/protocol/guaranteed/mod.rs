//! Guaranteed messaging: publisher flows, endpoints, consumer flows and transactions.
//!
//! A request changes the spool and the state in memory at once, and its answer is held until the
//! spool is synced. Acks, deliveries and the sync itself are left to the end of the turn, so that
//! all of the turn's input shares them.

mod accept;
mod backlog;
mod bind;
mod definition;
mod deliver;
mod directory;
mod ending;
mod endpoint;
mod flow;
mod held;
mod linger;
mod losses;
mod manage;
mod provision;
mod publisher;
mod session;
mod settle;
mod store;
mod transaction;
mod upkeep;

use std::sync::Arc;

use spinwire_codec::Text;
use spinwire_codec::assured::{AssuredCtrl, Message, Transaction, Version};

use self::bind::End;
pub(super) use self::directory::Directory;
pub(super) use self::endpoint::Endpoints;
use self::held::Held;
pub(super) use self::linger::Resumable;
pub(super) use self::publisher::Publisher;
pub(super) use self::session::TransactedSession;
use self::store::{Plan, Source};
use super::input::Fault;
use super::refusal::{self, Refusal};
use super::{BrokerCore, ConnectionId};
use crate::Error;
use crate::spool::record::Account;
use crate::spool::{Mark, Space};

/// The largest body of a guaranteed message, whatever an endpoint allows.
pub(super) const MAX_GUARANTEED_SIZE: u32 = 30_000_000;

/// How many consumer and publisher flows a client may have together.
const MAX_FLOWS_PER_CLIENT: usize = 1_000;

/// A list is cleared of dead items once they outnumber the live ones by this many.
const SLACK: usize = 1_024;

/// A logged-in client's part in guaranteed messaging. Each list pairs an id on the wire with the
/// number of an endpoint, a publisher or a session.
#[derive(Debug)]
pub(super) struct Client {
    /// The name with which it logged in, which marks its messages for no-local.
    name: Arc<str>,
    /// That of its last request.
    version: Version,
    flows: Vec<(u32, u64)>,
    publishers: Vec<(u32, u64)>,
    sessions: Vec<(u32, u64)>,
    pub(super) held: Held<()>,
}

impl Client {
    pub(super) fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            version: Version::V4,
            flows: Vec::new(),
            publishers: Vec::new(),
            sessions: Vec::new(),
            held: Held::default(),
        }
    }

    fn endpoint_of(&self, flow_id: u32) -> Option<u64> {
        look_up(&self.flows, flow_id)
    }

    fn publisher_of(&self, flow_id: Option<u32>) -> Option<u64> {
        look_up(&self.publishers, flow_id?)
    }

    fn check_room(&self) -> Result<(), Refusal> {
        let has_room = self.flows.len() + self.publishers.len() < MAX_FLOWS_PER_CLIENT;
        has_room.then_some(()).ok_or(refusal::TOO_MANY_FLOWS)
    }
}

fn look_up(list: &[(u32, u64)], wire_id: u32) -> Option<u64> {
    (list.iter()).find_map(|&(other, number)| (other == wire_id).then_some(number))
}

/// What is under way across clients.
#[derive(Debug, Default)]
pub(super) struct Agenda {
    /// How many sweeps there have been, which is the clock of all that lingers.
    second: u64,
    last_wire_id: u32,
    /// The publishers that may owe an ack at the end of the turn.
    owing: Vec<u64>,
    /// The connections with responses that wait for a sync.
    holding: Vec<ConnectionId>,
    /// Guaranteed messages for direct subscribers, which wait for it too.
    demoted: Held<Source>,
    plan: Plan,
    frame: Vec<u8>,
}

impl Agenda {
    fn take_wire_id(&mut self) -> u32 {
        self.last_wire_id = self.last_wire_id % (Transaction::NO_ID - 1) + 1;
        self.last_wire_id
    }
}

impl BrokerCore {
    /// Whether all that the broker has done so far survives a power failure.
    pub fn is_synced(&self) -> bool {
        self.spool.is_synced(self.spool.end()) && !self.spool.has_unwritten_notes()
    }

    pub(crate) fn mark(&self) -> Mark {
        self.spool.end()
    }

    pub(crate) fn has_synced(&self, mark: Mark) -> bool {
        self.spool.is_synced(mark)
    }

    /// Fails if the spool can no longer be written. The broker then acknowledges nothing more, and
    /// should be stopped.
    #[inline]
    pub fn check_spool(&self) -> Result<(), Error> {
        let failure = self.spool.failure();
        failure.map_or(Ok(()), |cause| Err(Error::SpoolFailed(cause.to_string())))
    }

    /// Logs every client out before the broker is dropped. Once the log's worker has synced, the
    /// next start flags only those messages as redelivered that have been delivered.
    pub fn close(&mut self) {
        // A panic may have left half a record.
        self.spool.draft.clear();
        let connections: Vec<_> = self.connections.iter_mut().map(|(id, _)| id).collect();
        connections.into_iter().for_each(|id| self.log_out(id));
        self.report_losses();
        self.record_offers(Space::Reserve);
        self.spool.end_turn();
    }

    fn client(&mut self, id: ConnectionId) -> &mut Client {
        &mut self.connections.session(id).client
    }

    fn account(&mut self, id: ConnectionId) -> Account {
        let session = self.connections.session(id);
        Account {
            vpn: self.vpns[session.vpn].name.to_string(),
            username: session.username.clone(),
        }
    }

    /// The name by which a client resumes something. No other spool issues it.
    fn name_of(&self, number: u64) -> String {
        format!("{:016x}-{number:x}", self.spool.id())
    }

    fn number_of(&self, name: Text<'_>) -> Option<u64> {
        let (_, number) = name.to_str().ok()?.split_once('-')?;
        let number = u64::from_str_radix(number, 16).ok()?;
        (name == self.name_of(number).as_str()).then_some(number)
    }

    pub(super) fn handle_assured(
        &mut self,
        id: ConnectionId,
        frame: &AssuredCtrl<'_>,
    ) -> Result<(), Fault> {
        self.client(id).version = frame.version;
        let tag = frame.tag;
        let (outcome, answer): (_, fn(Refusal) -> Message<'static>) = match &frame.message {
            Message::CreateEndpoint(request) => {
                (self.provision(id, request), Message::CreateEndpointResponse)
            }
            Message::DeleteEndpoint(request) => (
                self.deprovision(id, request.endpoint),
                Message::DeleteEndpointResponse,
            ),
            Message::UnsubscribeEndpoint(request) => (
                self.unsubscribe_endpoint(id, request.name),
                Message::UnsubscribeEndpointResponse,
            ),
            other => return self.handle_flow_control(id, tag, other),
        };
        self.send(id, tag, answer(refusal::verdict(outcome)?));
        Ok(())
    }

    fn handle_flow_control(
        &mut self,
        id: ConnectionId,
        tag: Option<u32>,
        message: &Message<'_>,
    ) -> Result<(), Fault> {
        match message {
            Message::Ack(ack) => self.handle_ack(id, ack),
            Message::OpenPublisher(request) => self.open_publisher(id, tag, request)?,
            Message::Bind(request) => self.bind(id, tag, request)?,
            Message::Unbind(request) => self.unbind(id, tag, *request),
            Message::Transaction(request) => self.handle_transaction(id, tag, request)?,
            Message::FlowUpdateResponse(_) => {}
            _ => return Err(Fault::NotARequest),
        }
        Ok(())
    }

    /// Keeps what a client that leaves may come back for.
    pub(super) fn detach_client(&mut self, id: ConnectionId) {
        while let Some(&(flow_id, number)) = self.client(id).flows.last() {
            self.end_flow(number, flow_id, End::Interrupted);
        }
        while let Some(&(_, number)) = self.client(id).publishers.last() {
            self.detach_publisher(number);
        }
        while let Some(&(_, number)) = self.client(id).sessions.last() {
            self.detach_session(number);
        }
        self.agenda.holding.retain(|&other| other != id);
        self.expire_publishers();
        self.expire_sessions();
    }

    /// Has the client's flows go on, each in its turn first, now that its outbox has room.
    #[inline(never)]
    pub(super) fn resume_deliveries(&mut self, id: ConnectionId) {
        let flows = &mut self.connections.session(id).client.flows;
        let shift = flows.len().min(1);
        flows.rotate_left(shift);
        (flows.iter()).for_each(|&(_, number)| self.endpoints.wake(number));
    }

    /// Whether a turn would get something done.
    #[inline]
    pub(super) fn wants_turn(&self) -> bool {
        !self.endpoints.awake.is_empty() || !self.agenda.owing.is_empty() || self.spool.wants_turn()
    }

    /// Whether a turn might, if the log's worker has moved on.
    #[inline]
    pub(super) fn awaits_worker(&self) -> bool {
        self.endpoints.any_awaits_disk() || self.spool.awaits_worker()
    }

    /// Takes in what has been synced, and frees the memory that was waiting for it.
    pub(super) fn catch_up_with_disk(&mut self) {
        self.spool.begin_turn();
        self.release_demoted();
    }

    #[inline(never)]
    pub(super) fn take_turn(&mut self) {
        self.catch_up_with_disk();
        self.send_owed_acks();
        // The disk gets to work while the deliveries are made.
        self.spool.end_turn();
        self.release_responses();
        self.endpoints.wake_those_awaiting_disk();
        while let Some(number) = self.endpoints.pop_awake() {
            self.deliver(number);
        }
        self.reclaim_space();
        self.spool.end_turn();
        (self.counters.spooled_messages).set(self.spool.bodies.len() as u64);
    }

    /// Whether something has a time limit that must run even while there are no connections.
    pub(super) fn has_lingerers(&self) -> bool {
        !(self.endpoints.lingering.is_empty()
            && self.publishers.lingering.is_empty()
            && self.sessions.lingering.is_empty())
    }

    /// Lets a second pass.
    pub(super) fn sweep_guaranteed(&mut self) {
        self.agenda.second += 1;
        self.report_losses();
        self.expire_flows();
        self.expire_publishers();
        self.expire_sessions();
        let ids = self.endpoints.table.values().map(|it| it.next_id);
        self.spool.raise_ceiling_over(ids.max().unwrap_or(0)).ok();
        self.record_offers(Space::Ordinary);
        self.spool.consider_rescue();
        self.counters.disk_bytes.set(self.spool.bytes_on_disk());
    }
}
