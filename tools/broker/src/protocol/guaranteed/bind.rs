//! Starting and ending flows.

use std::collections::VecDeque;
use std::mem;

use log::debug;
use spinwire_codec::assured::{
    self, AccessType, Behaviour, Bind, BindResponse, Durability, FlowType, FlowUpdate, Message,
    Permission, Unbind, UnbindResponse,
};
use spinwire_codec::{Response, Text};

use super::definition::kind_and_name;
use super::flow::Flow;
use crate::counters::decrement;
use crate::protocol::refusal::{self, Busy, Refusal};
use crate::protocol::{BrokerCore, ConnectionId};
use crate::spool::Space;
use crate::spool::record::{Change, Definition, Kind};

/// How long a temporary endpoint waits for its client to come back.
pub(super) const TEMPORARY_SECONDS: u64 = 60;

/// How long a flow that ended unasked is remembered, and how many of them an endpoint remembers.
const DEPARTED_SECONDS: u64 = 600;
const MAX_DEPARTED: usize = 64;

/// A client whose negative outcome was lost with the connection drops the repeated message in
/// silence. So after this long, what it has not settled is delivered under new ids.
const INHERITANCE_SECONDS: u64 = 30;

/// A bind cannot move an endpoint's ids further than this, so it cannot use them up.
const MAX_ID: u64 = u64::MAX / 4;

/// How a flow ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    /// Its client wants it no more.
    Closed,
    /// Its client may bind again to carry on.
    Interrupted,
}

impl BrokerCore {
    pub(super) fn bind(
        &mut self,
        id: ConnectionId,
        tag: Option<u32>,
        request: &Bind<'_>,
    ) -> Result<(), Busy> {
        let response = refusal::verdict(self.try_bind(id, tag, request))?;
        if !response.is_ok() {
            let refused = BindResponse {
                response,
                ..BindResponse::default()
            };
            self.send(id, tag, Message::BindResponse(refused));
        }
        Ok(())
    }

    fn try_bind(
        &mut self,
        id: ConnectionId,
        tag: Option<u32>,
        request: &Bind<'_>,
    ) -> Result<(), Refusal> {
        if request.selector.is_some_and(|text| !text.is_empty()) {
            return Err(refusal::NO_SELECTORS);
        }
        if request.replay_start.is_some() {
            return Err(refusal::NO_REPLAY);
        }
        self.client(id).check_room()?;
        let session = request.transacted_session_id;
        let session = (session.map(|session| self.find_session(id, session))).transpose()?;
        let (kind, _) = kind_and_name(request.endpoint);
        let topic = self.checked_topic(id, kind, request.topic)?;
        let number = self.endpoint_to_bind(id, request, topic)?;
        let received = request.last_id_received.unwrap_or(0);
        if received > MAX_ID.max(self.endpoints[number].next_id - 1) {
            return Err(refusal::BAD_LAST_ID);
        }
        // A client repeats a bind that is slow to be answered.
        let is_unanswered = |flow: &Flow| {
            (flow.connection, flow.tag) == (id, tag)
                && flow.previous_id == 0
                && !self.spool.is_synced(flow.starts_at)
        };
        if tag.is_some() && self.endpoints[number].flows().any(is_unanswered) {
            return Ok(());
        }
        let browses = request.flow_type == Some(FlowType::Browser);
        self.admit(id, number, browses)?;
        if kind == Kind::Topic {
            self.adopt_topic(id, number, topic)?;
        }
        self.spool.raise_ceiling_over(received)?;
        if !browses {
            self.record_offer(number, u64::MAX, Space::Vital)?;
        }

        let negative_outcomes = request.flow_type == Some(FlowType::NegativeOutcomes);
        let flow = Flow {
            id: self.agenda.take_wire_id(),
            connection: id,
            tag,
            session,
            browse_from: browses.then_some(0),
            no_local: request.no_local,
            wants_updates: request.want_flow_updates == Some(true),
            starts_at: self.spool.end(),
            window: request.window.into(),
            received,
            previous_id: 0,
            unsettled: VecDeque::new(),
            // A transaction needs no repeats: it names its messages by id.
            inherited: session.map_or(received, |_| 0),
            inheritance_ends: (negative_outcomes && session.is_none())
                .then_some(self.agenda.second + INHERITANCE_SECONDS),
        };
        self.start_flow(number, flow);
        Ok(())
    }

    /// Finds the endpoint, or makes a temporary one.
    fn endpoint_to_bind(
        &mut self,
        id: ConnectionId,
        request: &Bind<'_>,
        topic: Option<&str>,
    ) -> Result<u64, Refusal> {
        let temporary = request.durability != Durability::Durable;
        let browses = request.flow_type == Some(FlowType::Browser);
        match self.find_for(id, request.endpoint) {
            Ok(number) if browses || self.endpoints[number].definition.temporary == temporary => {
                return Ok(number);
            }
            Ok(_) => return Err(refusal::BAD_DURABILITY),
            Err(unknown) if browses || !temporary => return Err(unknown),
            Err(_) => {}
        }
        let (kind, name) = kind_and_name(request.endpoint);
        let mut definition = Definition::for_client(self.account(id), kind, name);
        definition = definition.with(&request.properties)?;
        (definition.temporary, definition.exclusive) = (true, true);
        if kind == Kind::Topic {
            topic.ok_or(refusal::BAD_ENDPOINT_TOPIC)?;
            if name.is_empty() {
                let number = self.spool.take_number();
                definition.name = format!("#P2P/TE/{}", self.name_of(number));
            }
        }
        let number = self.create_endpoint(definition.checked()?)?;
        // In case the rest of the bind fails.
        let deadline = self.agenda.second + TEMPORARY_SECONDS;
        self.endpoints.lingering.start(number, deadline);
        Ok(number)
    }

    fn admit(&mut self, id: ConnectionId, number: u64, browses: bool) -> Result<(), Refusal> {
        let endpoint = &self.endpoints[number];
        let definition = &endpoint.definition;
        let needed = match browses {
            true => Permission::Read,
            false => Permission::Consume,
        };
        endpoint.permits(&self.connections.session(id).username, needed)?;
        if !definition.enabled {
            return Err(refusal::QUEUE_SHUTDOWN);
        }
        let holder = endpoint.consumers.first();
        match holder.filter(|_| definition.temporary && !browses) {
            Some(holder) if holder.connection == id => Err(refusal::ALREADY_BOUND),
            None if endpoint.flows().count() < definition.max_flows as usize => Ok(()),
            _ => Err(refusal::too_many_flows(definition.kind)),
        }
    }

    /// Has the log say up to which sequence the endpoint's messages may have been delivered.
    pub(super) fn record_offer(
        &mut self,
        endpoint: u64,
        sequence: u64,
        space: Space,
    ) -> Result<(), Refusal> {
        if self.endpoints[endpoint].recorded_offer != sequence {
            (self.spool).record(&Change::Offered { endpoint, sequence }, space)?;
            self.endpoints[endpoint].recorded_offer = sequence;
        }
        Ok(())
    }

    fn start_flow(&mut self, number: u64, mut flow: Flow) {
        let endpoint = &mut self.endpoints[number];
        let exclusive = endpoint.definition.exclusive;
        let active = flow.browse_from.is_some() || !exclusive || endpoint.consumers.is_empty();
        // The client drops, and acknowledges, any new message whose id is not above its last.
        endpoint.next_id = endpoint.next_id.max(flow.received + 1);

        let mut departed = endpoint.departed.iter();
        let former = departed.position(|(_, former)| {
            flow.received > 0
                && former.could_end_at(flow.received)
                && former.browse_from.is_some() == flow.browse_from.is_some()
        });
        if let Some((_, mut former)) = former.and_then(|index| endpoint.departed.remove(index)) {
            let missed = (former.unsettled).split_off(former.index_after(flow.received));
            if former.browse_from.is_some() {
                let first_missed = missed.front().map(|delivery| delivery.sequence);
                flow.browse_from = first_missed.or(former.browse_from);
            } else {
                // What another consumer has taken meanwhile is not this one's any more.
                let backlog = &mut endpoint.backlog;
                (former.unsettled).retain(|delivery| active && backlog.take(delivery.sequence));
            }
            flow.unsettled = former.unsettled;
        }

        let (id, tag, flow_id) = (flow.connection, flow.tag, flow.id);
        let definition = &endpoint.definition;
        let name = definition.name.clone();
        let response = BindResponse {
            flow_id: Some(flow_id),
            last_id_acked: Some(0),
            endpoint: Some(match definition.kind {
                Kind::Queue => assured::Endpoint::Queue(Text::from(&name)),
                Kind::Topic => assured::Endpoint::Topic(Text::from(&name)),
            }),
            active: flow.wants_updates.then_some(active),
            behaviour: Some(Behaviour::DELIVERY_COUNT),
            spooler_id: Some(self.spool.id()),
            access_type: Some(match exclusive {
                true => AccessType::Exclusive,
                false => AccessType::NonExclusive,
            }),
            max_unacked: Some(definition.max_unacknowledged),
            ..BindResponse::default()
        };
        debug!("{} bound to {endpoint}", self.connections[id]);
        if flow.browse_from.is_some() {
            endpoint.browsers.push(flow);
        } else {
            endpoint.consumers.push(flow);
            self.endpoints.lingering.cancel(number);
        }
        self.client(id).flows.push((flow_id, number));
        self.counters.flows.add(1);
        self.send(id, tag, Message::BindResponse(response));
        self.endpoints.wake(number);
    }

    /// A flow that is not bound has ended as asked, since the broker may have ended it first.
    pub(super) fn unbind(&mut self, id: ConnectionId, tag: Option<u32>, request: Unbind) {
        if let Some(number) = self.client(id).endpoint_of(request.flow_id) {
            self.end_flow(number, request.flow_id, End::Closed);
        }
        if request.endpoint_error_id.is_none() {
            self.spool.write_notes().ok();
            self.send_unbind(id, tag, request.flow_id, Response::OK);
        }
    }

    fn send_unbind(&mut self, id: ConnectionId, tag: Option<u32>, flow_id: u32, why: Refusal) {
        let notice = UnbindResponse {
            response: why,
            flow_id,
            endpoint_error_id: None,
        };
        self.send(id, tag, Message::UnbindResponse(notice));
    }

    /// Ends a flow that its client has not asked to end, and says why.
    pub(super) fn interrupt_flow(&mut self, number: u64, flow_id: u32, why: Refusal) {
        let id = self.endpoints[number].flow(flow_id).connection;
        self.end_flow(number, flow_id, End::Interrupted);
        self.send_unbind(id, None, flow_id, why);
    }

    pub(super) fn end_flows(&mut self, number: u64, why: Refusal) {
        // The newest go first, so that none becomes active on its way out.
        while let Some(flow_id) = self.endpoints[number].flows().last().map(|flow| flow.id) {
            self.interrupt_flow(number, flow_id, why);
        }
    }

    pub(super) fn end_flow(&mut self, number: u64, flow_id: u32, end: End) {
        let endpoint = &mut self.endpoints[number];
        let was_first = endpoint.consumers.first().map(|flow| flow.id) == Some(flow_id);
        let lists = [&mut endpoint.consumers, &mut endpoint.browsers];
        let flow = lists.into_iter().find_map(|flows| {
            let index = flows.iter().position(|flow| flow.id == flow_id)?;
            Some(flows.remove(index))
        });
        let flow = flow.expect("the flow is bound");
        let client = self.client(flow.connection);
        client.flows.retain(|&(other, _)| other != flow_id);
        decrement(&self.counters.flows);

        if flow.browse_from.is_none() {
            let temporary = self.endpoints[number].definition.temporary;
            if temporary && end == End::Closed {
                return self.discard_temporary_endpoint(number);
            }
            if temporary {
                let deadline = self.agenda.second + TEMPORARY_SECONDS;
                self.endpoints.lingering.start(number, deadline);
            }
            self.take_back(number, &flow.unsettled, flow.received);
            self.hand_over(number, was_first);
        }
        if end == End::Interrupted && (flow.browse_from.is_some() || !flow.unsettled.is_empty()) {
            let departed = &mut self.endpoints[number].departed;
            if departed.len() == MAX_DEPARTED {
                departed.pop_front();
            }
            departed.push_back((self.agenda.second, flow));
        }
    }

    fn hand_over(&mut self, number: u64, first_has_left: bool) {
        let endpoint = &mut self.endpoints[number];
        let takes_over = first_has_left && endpoint.definition.exclusive;
        match endpoint.consumers.first_mut() {
            Some(next) if takes_over && next.wants_updates => {
                next.starts_at = self.spool.end();
                let update = FlowUpdate {
                    flow_id: next.id,
                    active: Some(true),
                };
                let id = next.connection;
                self.send(id, None, Message::FlowUpdate(update));
            }
            Some(_) => {}
            // Until this is written, a crash only flags more messages than it need.
            None => {
                let offered = endpoint.offered;
                self.record_offer(number, offered, Space::Ordinary).ok();
            }
        }
    }

    /// Gives up on the clients that have not come back, or have not settled what they inherited.
    pub(super) fn expire_flows(&mut self) {
        let second = self.agenda.second;
        let mut returns = Vec::new();
        for (&number, endpoint) in &mut self.endpoints.table {
            (endpoint.departed).retain(|(since, _)| second - since <= DEPARTED_SECONDS);
            for flow in &mut endpoint.consumers {
                if (flow.inheritance_ends.take_if(|end| *end < second)).is_some() {
                    let own = flow.unsettled.split_off(flow.index_after(flow.inherited));
                    returns.push((number, mem::replace(&mut flow.unsettled, own)));
                }
            }
        }
        for (number, deliveries) in returns {
            for delivery in deliveries.iter().rev() {
                self.endpoints[number].backlog.give_back(delivery.sequence);
            }
            self.endpoints.wake(number);
        }
        while let Some(number) = self.endpoints.lingering.pop_due(second) {
            self.discard_temporary_endpoint(number);
        }
    }
}
