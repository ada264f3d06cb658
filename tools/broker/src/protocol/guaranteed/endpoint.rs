//! Queues and topic endpoints: their state, and how they come and go.

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};
use std::ops::{Index, IndexMut};
use std::{fmt, mem};

use log::info;
use spinwire_codec::assured::Permission;

use super::backlog::Backlog;
use super::flow::Flow;
use super::linger::Linger;
use super::losses::Losses;
use crate::protocol::BrokerCore;
use crate::protocol::refusal::{self, Refusal};
use crate::spool::Space;
use crate::spool::record::{Author, Change, Definition, Kind};

/// How many durable endpoints there may be, and how many temporary ones.
const MAX_ENDPOINTS: usize = 10_000;

/// How many subscriptions they may have together. A checkpoint holds them all in one record.
const MAX_SUBSCRIPTIONS: usize = 100_000;

#[derive(Debug)]
pub(crate) struct Endpoint {
    pub(super) definition: Definition,
    /// An index into the table of VPNs.
    pub(super) vpn: usize,
    /// A topic endpoint has at most one, which is its topic.
    pub(super) subscriptions: BTreeMap<Box<str>, Author>,
    pub(super) backlog: Backlog,
    pub(super) next_sequence: u64,
    pub(super) planned: Planned,
    /// Every delivery takes a new id, except one that is repeated to the client that holds it.
    pub(super) next_id: u64,
    /// The highest sequence that may have been delivered.
    pub(super) offered: u64,
    /// What the log says of that, which is never less. It has no limit while a consumer is bound.
    pub(super) recorded_offer: u64,
    /// In the order of binding, so the first is the active one of an exclusive endpoint.
    pub(super) consumers: Vec<Flow>,
    pub(super) browsers: Vec<Flow>,
    /// The index of the consumer whose turn is next.
    pub(super) turn: usize,
    /// Flows that ended unasked, for their clients to carry on from, with the second of the end.
    pub(super) departed: VecDeque<(u64, Flow)>,
    pub(super) losses: Losses,
    awake: bool,
    awaits_disk: bool,
}

/// What the record that is being drafted adds to an endpoint.
#[derive(Debug, Default)]
pub(super) struct Planned {
    pub(super) entries: u64,
    pub(super) bytes: u64,
}

impl Endpoint {
    pub(super) fn permits(&self, username: &[u8], needed: Permission) -> Result<(), Refusal> {
        let definition = &self.definition;
        let permitted = definition.owner.as_deref() == Some(username)
            || definition.others_permission & needed as u32 == needed as u32;
        permitted.then_some(()).ok_or(refusal::NO_PERMISSION)
    }

    pub(super) fn flows(&self) -> impl Iterator<Item = &Flow> {
        self.consumers.iter().chain(&self.browsers)
    }

    pub(super) fn flow(&mut self, id: u32) -> &mut Flow {
        let mut flows = self.consumers.iter_mut().chain(&mut self.browsers);
        (flows.find(|flow| flow.id == id)).expect("a client lists only flows that are bound")
    }
}

/// Names the endpoint in the log.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Definition { name, vpn, .. } = &self.definition;
        let kind = match self.definition.kind {
            Kind::Queue => "queue",
            Kind::Topic => "topic endpoint",
        };
        write!(f, "{kind} {name:?} in VPN {vpn:?}")
    }
}

#[derive(Debug, Default)]
pub(crate) struct Endpoints {
    pub(super) table: BTreeMap<u64, Endpoint>,
    temporary: usize,
    subscriptions: usize,
    /// Temporary endpoints whose connection was lost.
    pub(super) lingering: Linger,
    /// Those that may have something to deliver. Some may have been deleted since.
    pub(super) awake: VecDeque<u64>,
    /// Those that may have once the disk has made progress.
    awaiting_disk: Vec<u64>,
}

impl Endpoints {
    /// Has the endpoint look for something to deliver at the end of the turn.
    pub(super) fn wake(&mut self, number: u64) {
        if let Some(endpoint) = self.table.get_mut(&number)
            && endpoint.flows().next().is_some()
            && !mem::replace(&mut endpoint.awake, true)
        {
            self.awake.push_back(number);
        }
    }

    pub(super) fn pop_awake(&mut self) -> Option<u64> {
        loop {
            let number = self.awake.pop_front()?;
            if let Some(endpoint) = self.table.get_mut(&number) {
                endpoint.awake = false;
                return Some(number);
            }
        }
    }

    pub(super) fn await_disk(&mut self, number: u64) {
        if !mem::replace(&mut self[number].awaits_disk, true) {
            self.awaiting_disk.push(number);
        }
    }

    #[inline]
    pub(super) fn any_awaits_disk(&self) -> bool {
        !self.awaiting_disk.is_empty()
    }

    pub(super) fn wake_those_awaiting_disk(&mut self) {
        for index in 0..self.awaiting_disk.len() {
            let number = self.awaiting_disk[index];
            if let Some(endpoint) = self.table.get_mut(&number) {
                endpoint.awaits_disk = false;
                self.wake(number);
            }
        }
        self.awaiting_disk.clear();
    }
}

impl Index<u64> for Endpoints {
    type Output = Endpoint;

    fn index(&self, number: u64) -> &Endpoint {
        &self.table[&number]
    }
}

impl IndexMut<u64> for Endpoints {
    fn index_mut(&mut self, number: u64) -> &mut Endpoint {
        self.table.get_mut(&number).expect("the endpoint exists")
    }
}

impl BrokerCore {
    pub(super) fn find_endpoint(&self, vpn: &str, kind: Kind, name: &str) -> Option<u64> {
        self.vpns[self.vpns.find(vpn)?].directory.find(kind, name)
    }

    /// Records and adds an endpoint whose name is free.
    pub(super) fn create_endpoint(&mut self, definition: Definition) -> Result<u64, Refusal> {
        let Endpoints {
            table, temporary, ..
        } = &self.endpoints;
        match definition.temporary {
            true if *temporary >= MAX_ENDPOINTS => return Err(refusal::TOO_MANY_TEMPORARY),
            false if table.len() - temporary >= MAX_ENDPOINTS => {
                return Err(refusal::TOO_MANY_DURABLE);
            }
            _ => {}
        }
        let number = self.spool.take_number();
        self.record_definition(number, &definition, Space::Ordinary)?;
        self.insert_endpoint(number, definition);
        if !self.endpoints[number].definition.temporary {
            info!("created {}", self.endpoints[number]);
        }
        Ok(number)
    }

    pub(super) fn record_definition(
        &mut self,
        number: u64,
        definition: &Definition,
        space: Space,
    ) -> Result<(), Refusal> {
        let definition = Cow::Borrowed(definition);
        let change = Change::Endpoint { number, definition };
        Ok(self.spool.record(&change, space)?)
    }

    pub(super) fn insert_endpoint(&mut self, number: u64, definition: Definition) {
        let vpn = self.vpns.find_or_add(&definition.vpn);
        (self.vpns[vpn].directory).insert(definition.kind, &definition.name, number);
        self.endpoints.temporary += usize::from(definition.temporary);
        let endpoint = Endpoint {
            definition,
            vpn,
            subscriptions: BTreeMap::new(),
            backlog: Backlog::default(),
            next_sequence: 1,
            planned: Planned::default(),
            // Above every id that an earlier endpoint of this name can have used.
            next_id: self.spool.take_number(),
            offered: 0,
            recorded_offer: 0,
            consumers: Vec::new(),
            browsers: Vec::new(),
            turn: 0,
            departed: VecDeque::new(),
            losses: Losses::default(),
            awake: false,
            awaits_disk: false,
        };
        self.endpoints.table.insert(number, endpoint);
        self.counters.endpoints.add(1);
    }

    pub(super) fn delete_endpoint(&mut self, number: u64) -> Result<(), Refusal> {
        (self.spool).record(&Change::Forgotten { number }, Space::Reserve)?;
        info!("deleted {}", self.endpoints[number]);
        self.drop_endpoint(number);
        Ok(())
    }

    /// Unlike a deletion this cannot fail, since nobody is promised that it is stored.
    pub(super) fn discard_temporary_endpoint(&mut self, number: u64) {
        self.spool.note(&Change::Forgotten { number });
        self.drop_endpoint(number);
    }

    fn drop_endpoint(&mut self, number: u64) {
        self.drop_messages(number);
        let kind = self.endpoints[number].definition.kind;
        self.end_flows(number, refusal::unknown_endpoint(kind));
        let mut endpoint = self.endpoints.table.remove(&number).expect("it exists");
        endpoint.report_losses();
        self.endpoints.lingering.cancel(number);
        self.endpoints.temporary -= usize::from(endpoint.definition.temporary);
        self.endpoints.subscriptions -= endpoint.subscriptions.len();
        self.spool.skip_numbers_below(endpoint.next_id);
        let directory = &mut self.vpns[endpoint.vpn].directory;
        directory.remove(kind, &endpoint.definition.name);
        for filter in endpoint.subscriptions.keys() {
            directory.set_subscription(number, filter, false);
        }
        self.vpns.remove_if_unused(endpoint.vpn);
        (self.counters.endpoints).set(self.endpoints.table.len() as u64);
    }

    /// Empties an endpoint in memory. The caller has recorded why.
    pub(super) fn drop_messages(&mut self, number: u64) {
        let backlog = mem::take(&mut self.endpoints[number].backlog);
        for entry in backlog.iter_from(0) {
            (self.spool.bodies).release(entry.body, (number, entry.sequence));
        }
    }

    /// Records and makes a change to a checked subscription. No author removes it.
    pub(super) fn record_subscription(
        &mut self,
        endpoint: u64,
        filter: &str,
        author: Option<Author>,
    ) -> Result<(), Refusal> {
        if author.is_some() && self.endpoints.subscriptions >= MAX_SUBSCRIPTIONS {
            return Err(refusal::TOO_MANY_SUBSCRIPTIONS);
        }
        let change = Change::Subscription {
            endpoint,
            filter,
            author,
        };
        let space = author.map_or(Space::Reserve, |_| Space::Ordinary);
        self.spool.record(&change, space)?;
        self.set_subscription(endpoint, filter, author);
        Ok(())
    }

    pub(super) fn set_subscription(&mut self, number: u64, filter: &str, author: Option<Author>) {
        let endpoint = &mut self.endpoints[number];
        (self.vpns[endpoint.vpn].directory).set_subscription(number, filter, author.is_some());
        let old = match author {
            Some(author) => endpoint.subscriptions.insert(filter.into(), author),
            None => endpoint.subscriptions.remove(filter),
        };
        self.endpoints.subscriptions += usize::from(author.is_some());
        self.endpoints.subscriptions -= usize::from(old.is_some());
    }
}
