//! Binding a consumer flow, until it counts as bound, and which consumer is the active one.

use spinwire_codec::assured::{
    Behaviour, Bind, BindResponse, Durability, Endpoint, EndpointProperties, FlowType, FlowUpdate,
    FlowUpdateResponse, Message,
};
use spinwire_codec::{Capabilities as Can, Response, SubscriptionAction};
use spinwire_runtime::Nanos;

use super::consumers::{Consumer, Stage};
use super::errands::{Asker, Request};
use crate::dispatch::{FlowHandler, Notice};
use crate::endpoint::check_name;
use crate::flow::MAX_FLOWS;
use crate::protocol::{Phase, Protocol, confirmation_time};
use crate::shared::{Command, Confirmation, Shared};
use crate::{BrokerError, Error, Event, Flow, FlowConfig, FlowState};

/// Longer selectors need a capability of their own.
const SHORT_SELECTOR_LEN: usize = 1023;

pub(crate) struct NewFlow {
    pub(crate) flow: Flow,
    pub(crate) handler: Option<FlowHandler>,
    /// The transacted session that it is for.
    pub(crate) owner: Option<u32>,
}

impl NewFlow {
    pub(crate) fn new(
        config: FlowConfig,
        handler: Option<FlowHandler>,
        owner: Option<u32>,
        shared: &Shared,
    ) -> Result<Self, Error> {
        let flow = Flow::new(config, owner.is_some(), shared)?;
        Ok(Self {
            flow,
            handler,
            owner,
        })
    }

    /// Hands it to the reactor without waiting.
    pub(crate) fn start(self, shared: &Shared) -> Result<Flow, Error> {
        let flow = self.flow.clone();
        shared.start(Command::Bind(self, None)).map(|()| flow)
    }
}

impl Protocol {
    pub(in crate::protocol) fn bind_flow(
        &mut self,
        now: Nanos,
        NewFlow {
            flow,
            handler,
            owner,
        }: NewFlow,
        answer: Option<Confirmation>,
    ) {
        let endpoint = &flow.config().endpoint;
        let name = match endpoint.name.is_empty() && endpoint.is_queue() {
            true => format!("{:032x}", self.guaranteed.random.u128(..)),
            false => endpoint.name.clone(),
        };
        let mut consumer = Consumer::new(flow.clone(), name, owner);
        consumer.handler = handler;
        consumer.binder = answer;
        let is_open = self.phase != Phase::Down
            && self.leaving.is_none()
            && owner.is_none_or(|id| self.has_transacted(id));
        match self.guaranteed.consumers.vacancy() {
            Some(index) if is_open => {
                self.guaranteed.consumers.insert(index, consumer);
                self.send_bind(now, index);
            }
            Some(_) => self.report_end(consumer, Err(Error::NotConnected)),
            None => self.report_end(consumer, Err(Error::TooManyFlows(MAX_FLOWS))),
        }
    }

    /// Binds the waiting flows of `owner`, or the session's own.
    pub(super) fn resume_flows(&mut self, now: Nanos, owner: Option<u32>) {
        for index in 0..self.guaranteed.consumers.end() {
            if let Some(consumer) = self.guaranteed.consumers.get_mut(index)
                && (consumer.owner, consumer.stage()) == (owner, Stage::Waiting)
            {
                self.send_bind(now, index);
            }
        }
    }

    pub(super) fn send_bind(&mut self, now: Nanos, index: usize) {
        self.guaranteed
            .consumers
            .enter(index, Stage::Waiting, Nanos::NEVER);
        let owner = self.guaranteed.consumers[index].owner;
        let session_id = owner.and_then(|owner| self.transacted_session_id(owner));
        if !self.is_up() || owner.is_some() != session_id.is_some() {
            return;
        }
        let name = match self.name_for_bind(index) {
            Ok(name) => name,
            Err(error) => return self.fail_flow(index, error),
        };
        let tag = self.subscriptions.next_tag();
        let consumer = &mut self.guaranteed.consumers[index];
        let (flow, window) = (&consumer.flow, consumer.reception.room());
        let (config, endpoint) = (flow.config(), &flow.config().endpoint);
        flow.set_name(&name);
        let takes_negatives = owner.is_none() && self.capabilities.contains(Can::NEGATIVE_OUTCOMES);
        let mut bind = Bind {
            topic: endpoint.filter.as_ref().map(Into::into),
            selector: (!config.selector.is_empty()).then(|| (&config.selector).into()),
            no_local: config.no_local,
            want_flow_updates: config.active_indication.then_some(true),
            flow_type: match config.browses {
                true => Some(FlowType::Browser),
                false => takes_negatives.then_some(FlowType::NegativeOutcomes),
            },
            replay_start: config.replay_start.filter(|_| !consumer.has_been_bound),
            last_id_received: consumer.reception.last_id(),
            transacted_session_id: session_id,
            endpoint_error_id: consumer.terms.endpoint_error_id,
            partition_group: consumer.terms.partition_group,
            ..Bind::new(endpoint.on_wire(&name), window)
        };
        if endpoint.is_temporary {
            bind.durability = Durability::Temporary;
            bind.properties = EndpointProperties {
                access_type: None,
                ..endpoint.properties
            };
        }
        self.outbound.push_assured(Some(tag), Message::Bind(bind));
        consumer.reception.note_granted(window);
        let deadline =
            now + confirmation_time(&self.shared.config, self.guaranteed.consumers.binds());
        self.guaranteed
            .consumers
            .enter(index, Stage::Binding { tag }, deadline);
    }

    /// The endpoint's name on this broker, if the broker can serve the flow.
    fn name_for_bind(&self, index: usize) -> Result<String, Error> {
        let consumer = &self.guaranteed.consumers[index];
        let (config, endpoint) = (consumer.flow.config(), &consumer.flow.config().endpoint);
        let replays = config.replay_start.is_some() && !consumer.has_been_bound;
        let has_long_selector = config.selector.len() > SHORT_SELECTOR_LEN;
        self.require(&[
            (true, Can::GUARANTEED_CONSUME, "guaranteed messaging"),
            (
                endpoint.is_temporary,
                Can::TEMPORARY_ENDPOINTS,
                "temporary endpoints",
            ),
            (config.browses, Can::BROWSER, "browsing"),
            (config.no_local, Can::NO_LOCAL, "no-local"),
            (
                config.active_indication,
                Can::ACTIVE_FLOW_INDICATION,
                "active flow indication",
            ),
            (replays, Can::REPLAY, "replay"),
            (!config.selector.is_empty(), Can::SELECTORS, "selectors"),
            (
                has_long_selector,
                Can::LONG_SELECTORS,
                "selectors of over 1,023 bytes",
            ),
        ])?;
        if !(endpoint.is_temporary && endpoint.is_queue()) {
            return Ok(consumer.name.clone());
        }
        let name = format!(
            "#P2P/QTMP/{}/{}",
            self.guaranteed.virtual_router, consumer.name
        );
        check_name(&name).map(|()| name)
    }

    pub(super) fn handle_bind_response(
        &mut self,
        now: Nanos,
        tag: Option<u32>,
        answer: &BindResponse<'_>,
    ) {
        let index = tag.and_then(|tag| self.guaranteed.consumers.by_tag(tag));
        match (index, answer.response.is_ok(), answer.flow_id) {
            (Some(index), true, Some(flow_id)) => self.handle_bound(now, index, flow_id, answer),
            (Some(index), false, _) => {
                let refusal = BrokerError::new(answer.response);
                self.guaranteed.consumers[index].note_refusal(&refusal, answer.endpoint_error_id);
                self.handle_bind_refusal(now, index, refusal);
            }
            // Its caller has given up.
            (None, true, Some(flow_id))
                if self.guaranteed.consumers.by_flow_id(flow_id).is_none() =>
            {
                self.send_unbind(flow_id, None);
            }
            _ => {}
        }
    }

    fn handle_bound(&mut self, now: Nanos, index: usize, flow_id: u32, answer: &BindResponse<'_>) {
        self.guaranteed
            .consumers
            .enter(index, Stage::Bound { flow_id }, Nanos::NEVER);
        let consumer = &mut self.guaranteed.consumers[index];
        let (flow, terms) = (consumer.flow.clone(), &mut consumer.terms);
        let differs =
            |old: Option<u64>, new: Option<u64>| old.zip(new).is_some_and(|(a, b)| a != b);
        if differs(
            terms.endpoint_id.map(u64::from),
            answer.endpoint_id.map(u64::from),
        ) || differs(terms.first_spooler_id, answer.spooler_id)
            && terms.spooler_id != answer.spooler_id
        {
            consumer.reception.forget();
        }
        terms.endpoint_id = answer.endpoint_id;
        terms.endpoint_error_id = answer.endpoint_error_id.or(terms.endpoint_error_id);
        terms.partition_group = answer.partition_group.or(terms.partition_group);
        (terms.first_spooler_id, terms.spooler_id) = (answer.spooler_id, answer.spooler_id);
        terms.counts_deliveries =
            (answer.behaviour).is_some_and(|has| has.contains(Behaviour::DELIVERY_COUNT));
        if let Some(Endpoint::Topic(name)) = answer.endpoint
            && !flow.config().endpoint.is_queue()
            && check_name(&name.to_string()).is_ok()
        {
            consumer.name = name.to_string();
            flow.set_name(&consumer.name);
        }
        if !consumer.has_been_bound {
            self.queue.notify(Notice::AddFlow(
                index,
                flow.clone(),
                consumer.handler.take(),
            ));
        }
        (consumer.has_been_bound, consumer.has_just_created) = (true, false);
        consumer.refusals.note_success(now);
        (consumer.missed_repeat, consumer.is_demoted) = (false, false);
        consumer.is_active = answer.active.unwrap_or(!flow.config().active_indication);
        let takes_negatives = self.capabilities.contains(Can::NEGATIVE_OUTCOMES);
        consumer
            .reception
            .start(answer.max_unacked, takes_negatives, consumer.is_active);
        if consumer.is_closing {
            return self.close_flow(now, index);
        }
        // At once, so that the first ack comes before anything else that this flow sends.
        self.tend_flow(now, index);
        self.restore_subscriptions(now, index);
    }

    /// The flow counts as bound only once the queue attracts what it should.
    fn restore_subscriptions(&mut self, now: Nanos, index: usize) {
        let consumer = &mut self.guaranteed.consumers[index];
        let flow = consumer.flow.clone();
        consumer.needs_subscriptions |= flow.config().endpoint.is_temporary;
        let filters = consumer
            .subscriptions
            .iter()
            .filter(|_| consumer.needs_subscriptions);
        let filters: Vec<_> = filters.cloned().collect();
        consumer.unconfirmed_subscriptions = filters.len();
        if filters.is_empty() {
            return self.establish(index);
        }
        for filter in filters {
            let (action, queue) = (SubscriptionAction::Add, flow.name());
            let request = Request::Subscription {
                action,
                queue,
                filter,
            };
            self.start_errand(now, request, Asker::Flow(flow.clone()));
        }
    }

    /// Takes the result of what a flow asked for on its own behalf.
    pub(super) fn continue_binding(&mut self, now: Nanos, flow: &Flow, result: Result<(), Error>) {
        let Some(index) = self.guaranteed.consumers.find(flow) else {
            return;
        };
        let consumer = &mut self.guaranteed.consumers[index];
        match (consumer.stage(), result) {
            (Stage::Creating | Stage::Bound { .. }, Err(error)) => {
                self.handle_flow_failure(now, index, error)
            }
            (Stage::Creating, Ok(())) => {
                consumer.has_just_created = true;
                self.send_bind(now, index);
            }
            (Stage::Bound { .. }, Ok(())) if consumer.unconfirmed_subscriptions > 0 => {
                consumer.unconfirmed_subscriptions -= 1;
                if consumer.unconfirmed_subscriptions == 0 {
                    self.establish(index);
                }
            }
            _ => {}
        }
    }

    fn establish(&mut self, index: usize) {
        let consumer = &mut self.guaranteed.consumers[index];
        let is_news = consumer.binder.is_none() || consumer.flow.config().active_indication;
        consumer.needs_subscriptions = false;
        self.announce_activity(index, is_news);
        if let Some(answer) = self.guaranteed.consumers[index].binder.take() {
            self.shared.answer(&answer, Ok(()));
        }
    }

    fn announce_activity(&mut self, index: usize, is_news: bool) {
        let consumer = &self.guaranteed.consumers[index];
        let flow = consumer.flow.clone();
        let (state, event) = match consumer.is_active {
            true => (FlowState::Active, Event::FlowActive(flow)),
            false => (FlowState::Standby, Event::FlowStandby(flow)),
        };
        consumer.flow.set_state(state);
        if is_news {
            self.queue.emit(event);
        }
    }

    pub(super) fn handle_flow_update(&mut self, FlowUpdate { flow_id, active }: FlowUpdate) {
        let index = self.guaranteed.consumers.by_flow_id(flow_id);
        let answer = FlowUpdateResponse {
            response: index.map_or(Response::new(400, "Unknown Flow Id"), |_| Response::OK),
            flow_id,
            active: Some(index.is_some_and(|index| self.guaranteed.consumers[index].is_active)),
        };
        self.outbound
            .push_assured(None, Message::FlowUpdateResponse(answer));
        if let Some((index, active)) = index.zip(active) {
            self.guaranteed.consumers[index].is_demoted = !active;
            self.set_flow_active(index, active);
        }
    }

    #[cold]
    pub(super) fn set_flow_active(&mut self, index: usize, active: bool) {
        let consumer = &mut self.guaranteed.consumers[index];
        if std::mem::replace(&mut consumer.is_active, active) == active || consumer.is_closing {
            return;
        }
        if active {
            consumer.reception.hurry();
            self.shared.attention.add(index);
        }
        if consumer.unconfirmed_subscriptions == 0 {
            self.announce_activity(index, true);
        }
    }

    fn handle_bind_refusal(&mut self, now: Nanos, index: usize, refusal: BrokerError) {
        let consumer = &mut self.guaranteed.consumers[index];
        let flow = consumer.flow.clone();
        let (config, endpoint) = (flow.config(), &flow.config().endpoint);
        let may_create = config.create_if_missing && !endpoint.is_temporary && !consumer.is_closing;
        if may_create
            && refusal.is_unknown_endpoint()
            && !std::mem::take(&mut consumer.has_just_created)
        {
            consumer.needs_subscriptions = true;
            consumer.reception.forget();
            self.guaranteed
                .consumers
                .enter(index, Stage::Creating, Nanos::NEVER);
            let request = Request::Create(endpoint.clone());
            return self.start_errand(now, request, Asker::Flow(flow.clone()));
        }
        let what = format!("the bind to {flow}");
        self.handle_flow_failure(now, index, Error::Refused { what, refusal });
    }
}
