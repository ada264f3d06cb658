//! A consumer flow's life: binding, coming back, and ending.
//!
//! ```text
//!            .--> Creating --.
//! Waiting --> Binding <------'     Draining --> Unbinding --> gone
//!    ^          |   '----> Bound ---'
//!    '----------+-----------'   a lost connection, or a passing refusal
//! ```

use spinwire_codec::assured::{
    Behaviour, Bind, BindResponse, Durability, EndpointProperties, FlowType, FlowUpdate,
    FlowUpdateResponse, Message, Unbind, UnbindResponse,
};
use spinwire_codec::{Capabilities as Can, Response, SubscriptionAction};
use spinwire_runtime::Nanos;

use super::consumers::{Consumer, Stage};
use super::errands::{Asker, Request};
use super::retry_delay;
use crate::dispatch::{FlowHandler, Notice};
use crate::endpoint::check_name;
use crate::flow::MAX_FLOWS;
use crate::protocol::{Phase, Protocol};
use crate::shared::{Command, Confirmation, Shared};
use crate::{BrokerError, Cause, Error, Event, Flow, FlowConfig, FlowState};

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

impl Consumer {
    /// Whether a call is waiting for the first bind, and so hears of any failure at once.
    fn fails_fast(&self) -> bool {
        !self.is_established && !self.answers.is_empty()
    }

    fn refused(&self, refusal: BrokerError) -> Error {
        let what = format!("the bind to {}", self.flow);
        Error::Refused { what, refusal }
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
        let mut consumer = Consumer::new(flow.clone(), name, owner, Nanos::NEVER);
        consumer.answers.extend(answer);
        let is_open = self.phase != Phase::Down
            && self.leaving.is_none()
            && owner.is_none_or(|id| self.has_transacted(id));
        match self.guaranteed.consumers.vacancy() {
            Some(index) if is_open => {
                self.guaranteed.consumers.insert(index, consumer);
                self.queue.notify(Notice::AddFlow(index, flow, handler));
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

    fn send_bind(&mut self, now: Nanos, index: usize) {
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
        let deadline = now + self.shared.config.read_timeout;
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
                self.handle_bind_refusal(now, index, BrokerError::new(answer.response));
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
        if let Some(spinwire_codec::assured::Endpoint::Topic(name)) = answer.endpoint
            && !flow.config().endpoint.is_queue()
            && check_name(&name.to_string()).is_ok()
        {
            consumer.name = name.to_string();
            flow.set_name(&consumer.name);
        }
        (consumer.has_been_bound, consumer.has_just_created) = (true, false);
        consumer.is_active = answer.active.unwrap_or(!flow.config().active_indication);
        let takes_negatives = self.capabilities.contains(Can::NEGATIVE_OUTCOMES);
        consumer
            .reception
            .start(answer.max_unacked, takes_negatives, consumer.is_active);
        if consumer.is_closing {
            return self.close_flow(index);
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
        let is_news = !consumer.fails_fast() || consumer.flow.config().active_indication;
        (consumer.needs_subscriptions, consumer.is_established) = (false, true);
        self.announce_activity(index, is_news);
        for answer in std::mem::take(&mut self.guaranteed.consumers[index].answers) {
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
            active: index.map(|index| self.guaranteed.consumers[index].is_active),
        };
        self.outbound
            .push_assured(None, Message::FlowUpdateResponse(answer));
        if let Some((index, active)) = index.zip(active) {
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
        let error = consumer.refused(refusal);
        self.handle_flow_failure(now, index, error);
    }

    pub(super) fn handle_unbind_response(&mut self, now: Nanos, notice: &UnbindResponse<'_>) {
        let Some(index) = self.guaranteed.consumers.by_flow_id(notice.flow_id) else {
            return;
        };
        let consumer = &mut self.guaranteed.consumers[index];
        let refusal = BrokerError::new(notice.response);
        if refusal.says("replay started") {
            consumer.reception.forget();
        }
        consumer.terms.endpoint_error_id = notice
            .endpoint_error_id
            .or(consumer.terms.endpoint_error_id);
        let error = Error::Unbound {
            endpoint: consumer.flow.to_string(),
            reason: refusal,
        };
        if notice.endpoint_error_id.is_some() {
            self.send_unbind(notice.flow_id, notice.endpoint_error_id);
        }
        self.guaranteed
            .consumers
            .enter(index, Stage::Waiting, Nanos::NEVER);
        self.handle_flow_failure(now, index, error);
    }

    /// Tries again later if the failure may pass, and otherwise ends the flow.
    fn handle_flow_failure(&mut self, now: Nanos, index: usize, error: Error) {
        let consumer = &mut self.guaranteed.consumers[index];
        if consumer.is_closing {
            return self.end_flow(index, Ok(()));
        }
        if consumer.fails_fast() || !error.may_pass() {
            return self.fail_flow(index, error);
        }
        if consumer.owner.is_some() {
            // The broker has given up what the transaction took from this flow.
            consumer.reception.forget();
        }
        let delay = retry_delay(&self.shared.config, consumer.refusals);
        consumer.refusals = consumer.refusals.saturating_add(1);
        self.let_go_of_flow(index);
        self.interrupt_flow(index, error, now + delay);
    }

    /// Ends the broker's side of a flow without waiting for its answer.
    fn let_go_of_flow(&mut self, index: usize) {
        let consumer = &self.guaranteed.consumers[index];
        self.guaranteed.errands.forget_those_of(&consumer.flow);
        if let Some(flow_id) = consumer.flow_id() {
            self.send_unbind(flow_id, None);
        }
    }

    /// A run of like failures raises one event.
    fn interrupt_flow(&mut self, index: usize, cause: Error, retry_at: Nanos) {
        self.guaranteed
            .consumers
            .enter(index, Stage::Waiting, retry_at);
        let consumer = &mut self.guaranteed.consumers[index];
        let flow = consumer.flow.clone();
        let was_bound = flow.state() != FlowState::Binding;
        let is_new_refusal =
            cause != Error::NotConnected && consumer.last_failure.as_ref() != Some(&cause);
        flow.set_state(FlowState::Binding);
        consumer.has_just_created = false;
        consumer.last_failure = Some(cause.clone());
        if was_bound || is_new_refusal {
            self.queue.emit(Event::FlowInterrupted { flow, cause });
        }
    }

    pub(super) fn suspend_flows(&mut self) {
        self.guaranteed.consumers.has_acknowledged = false;
        self.for_each_flow(
            |this, index| match this.guaranteed.consumers[index].is_closing {
                true => this.end_flow(index, Ok(())),
                false if this.phase == Phase::Down => {
                    this.guaranteed.consumers[index]
                        .flow
                        .set_state(FlowState::Binding);
                    this.guaranteed
                        .consumers
                        .enter(index, Stage::Waiting, Nanos::NEVER);
                }
                false => this.interrupt_flow(index, Error::NotConnected, Nanos::NEVER),
            },
        );
    }

    pub(super) fn forget_all_deliveries(&mut self) {
        for consumer in self.guaranteed.consumers.iter_mut() {
            consumer.reception.forget();
            consumer.terms = Default::default();
        }
    }

    pub(super) fn handle_flow_timeouts(&mut self, now: Nanos) -> Result<(), Cause> {
        if now < self.guaranteed.consumers.deadline {
            return Ok(());
        }
        self.guaranteed.consumers.deadline = Nanos::NEVER;
        let mut result = Ok(());
        self.for_each_flow(|this, index| {
            let consumer = &mut this.guaranteed.consumers[index];
            if now >= consumer.reception.timer {
                consumer.reception.timer = Nanos::NEVER;
                consumer.reception.hurry();
                this.shared.attention.add(index);
            }
            let (deadline, timer) = (consumer.deadline, consumer.reception.timer);
            let (stage, fails_fast) = (consumer.stage(), consumer.fails_fast());
            let earliest = &mut this.guaranteed.consumers.deadline;
            *earliest = timer.min(*earliest);
            match stage {
                _ if now < deadline => *earliest = deadline.min(*earliest),
                Stage::Waiting => this.send_bind(now, index),
                Stage::Binding { .. } if fails_fast => this.fail_flow(index, Error::BIND_TIMEOUT),
                // A new connection is the one sure way to get the broker and the flow in step.
                Stage::Bound { .. } => {
                    result = Err(Cause::Timeout("waiting for a missing delivery"))
                }
                _ => {
                    result = Err(Cause::Timeout(
                        "waiting for a bind or an unbind (see read_timeout)",
                    ))
                }
            }
        });
        result
    }

    pub(in crate::protocol) fn unbind_flow(&mut self, flow: &Flow, answer: Option<Confirmation>) {
        match (self.guaranteed.consumers.find(flow), answer) {
            (Some(index), answer) => {
                self.guaranteed.consumers[index].answers.extend(answer);
                self.close_flow(index);
            }
            (None, Some(answer)) => self.shared.answer(&answer, Ok(())),
            (None, None) => {}
        }
    }

    /// Sends what has been settled, and then unbinds. The rest goes back to the broker.
    pub(super) fn close_flow(&mut self, index: usize) {
        let consumer = &mut self.guaranteed.consumers[index];
        consumer.is_closing = true;
        consumer.flow.set_state(FlowState::Closed);
        consumer.reception.revoke_receipts();
        match consumer.stage() {
            Stage::Waiting | Stage::Creating => self.end_flow(index, Ok(())),
            Stage::Bound { flow_id } => {
                self.guaranteed
                    .consumers
                    .enter(index, Stage::Draining { flow_id }, Nanos::NEVER);
                self.shared.attention.add(index);
            }
            Stage::Binding { .. } | Stage::Draining { .. } | Stage::Unbinding { .. } => {}
        }
    }

    pub(super) fn send_unbind(&mut self, flow_id: u32, endpoint_error_id: Option<u64>) {
        let unbind = Unbind {
            flow_id,
            endpoint_error_id,
        };
        self.outbound.push_assured(None, Message::Unbind(unbind));
    }

    pub(super) fn wind_down_flows(&mut self, for_good: bool) {
        self.for_each_flow(|this, index| {
            let consumer = &mut this.guaranteed.consumers[index];
            // A transacted session closes its own, once its commit is decided.
            if for_good && consumer.owner.is_none() {
                return this.close_flow(index);
            }
            consumer.reception.hurry();
            this.shared.attention.add(index);
        });
    }

    pub(super) fn fail_first_binds(&mut self) {
        self.for_each_flow(|this, index| {
            if this.guaranteed.consumers[index].fails_fast() {
                this.fail_flow(index, Error::NotConnected);
            }
        });
    }

    pub(super) fn end_flows(&mut self) {
        self.for_each_flow(|this, index| this.end_flow(index, Ok(())));
    }

    pub(super) fn fail_flow(&mut self, index: usize, error: Error) {
        self.let_go_of_flow(index);
        self.end_flow(index, Err(error));
    }

    fn end_flow(&mut self, index: usize, result: Result<(), Error>) {
        let mut consumer = *self.guaranteed.consumers.remove(index);
        consumer.reception.forget();
        self.note_lost_takings(&mut consumer);
        self.queue.notify(Notice::RemoveFlow(index));
        self.report_end(consumer, result);
    }

    fn report_end(&mut self, consumer: Consumer, result: Result<(), Error>) {
        let flow = consumer.flow.clone();
        flow.set_state(
            result
                .clone()
                .map_or_else(FlowState::Down, |()| FlowState::Closed),
        );
        if let (Err(error), false) = (result.clone(), consumer.fails_fast()) {
            self.queue.emit_always(Event::FlowDown { flow, error });
        }
        self.shared.reply_bell.ring();
        for answer in &consumer.answers {
            self.shared.answer(answer, result.clone());
        }
    }

    pub(super) fn for_each_flow(&mut self, mut visit: impl FnMut(&mut Self, usize)) {
        for index in 0..self.guaranteed.consumers.end() {
            if self.guaranteed.consumers.get_mut(index).is_some() {
                visit(self, index);
            }
        }
    }
}
