//! A program that uses a session at random, within the rules, and tells the model all it learns.

mod consumer;
mod mover;
mod publisher;

use std::collections::BTreeSet;

use spinwire::{Cause, Context, Event, Flow, FlowState, Handler, Message, PublishError, Session};

use self::consumer::Consumer;
use self::mover::Mover;
use self::publisher::Publisher;
use crate::model::{Binding, Model, Route, Serial, broken};
use crate::scenario::{ClientPlan, FlowPlan, one_in};
use crate::tally::Happening;
use crate::world::Stage;

pub(crate) struct Application {
    plan: ClientPlan,
    pub(crate) publisher: Publisher,
    /// With those that are being unbound, which may still get messages.
    consumers: Vec<Consumer>,
    /// The flows that are to be bound.
    unbound: Vec<FlowPlan>,
    mover: Option<Mover>,
    /// What its own subscription has brought, once it has one.
    direct: Option<BTreeSet<Serial>>,
    outages: u32,
    is_closing: bool,
}

impl Application {
    pub(crate) fn new(client: usize, plan: &ClientPlan, model: &mut Model) -> Self {
        Self {
            plan: plan.clone(),
            publisher: Publisher::new(client, model),
            consumers: Vec::new(),
            unbound: plan.flows.clone(),
            mover: None,
            direct: None,
            outages: 0,
            is_closing: false,
        }
    }

    pub(crate) fn handler<'a>(&'a mut self, stage: &'a mut Stage) -> impl Handler {
        Handling(self, stage)
    }

    /// Does something at random. Says whether that came to anything.
    pub(crate) fn act(&mut self, session: &mut Session, stage: &mut Stage) -> bool {
        let mut has_acted = stage.rng.bool() && self.set_up(session, stage);
        if self.plan.publishes && one_in(&mut stage.rng, 3) {
            has_acted |= (self.publisher).publish_burst(session, self.plan.sends_direct, stage);
        }
        for consumer in &mut self.consumers {
            has_acted |= consumer.act(stage);
            if consumer.plan.is_restless && one_in(&mut stage.rng, 100) {
                self.unbound.extend(consumer.unbind(session, stage));
                has_acted = true;
            }
        }
        if let Some(mover) = &mut self.mover {
            has_acted |= mover.act(session, self.outages, stage);
        }
        let dropped = self.mover.take_if(|_| one_in(&mut stage.rng, 200));
        has_acted
            | dropped
                .inspect(|_| trace!("drops its transacted session"))
                .is_some()
    }

    /// Does what it takes to drain the queues. Says whether there was anything.
    pub(crate) fn catch_up(&mut self, session: &mut Session, stage: &mut Stage) -> bool {
        let mut has_acted = self.set_up(session, stage);
        for consumer in &mut self.consumers {
            has_acted |= consumer.catch_up(stage);
        }
        let mover = self.mover.as_mut();
        has_acted | mover.is_some_and(|mover| mover.catch_up(session, self.outages, stage))
    }

    fn set_up(&mut self, session: &mut Session, stage: &mut Stage) -> bool {
        self.consumers.retain(|consumer| !consumer.has_ended());
        let mut has_acted = !self.unbound.is_empty();
        for plan in self.unbound.drain(..) {
            self.consumers.push(Consumer::bind(plan, session, stage));
        }
        if let (Some(flows), None) = (&self.plan.transacted_flows, &self.mover) {
            self.mover = Some(Mover::open(flows, session, stage));
            has_acted = true;
        }
        if self.plan.subscribes && self.direct.is_none() {
            let subscribed = session.start_subscribe(Route::EVERY_TOPIC);
            subscribed.expect("the session is open");
            self.direct = Some(BTreeSet::new());
            has_acted = true;
        }
        has_acted
    }

    /// The flows that it means to have.
    pub(crate) fn flows(&self) -> impl Iterator<Item = (&Flow, &Binding)> {
        let consumers = self.consumers.iter().filter_map(Consumer::flow);
        consumers.chain(self.mover.iter().flat_map(Mover::flows))
    }

    /// What it still waits for.
    pub(crate) fn obstacle(&self) -> Option<String> {
        let is_bound = |flow: &Flow| matches!(flow.state(), FlowState::Active | FlowState::Standby);
        let missing = self.flows().find(|(flow, _)| !is_bound(flow));
        let missing = missing.map(|(flow, _)| format!("{flow:?}"));
        let is_ending = self.mover.as_ref().is_some_and(Mover::is_ending);
        missing.or(is_ending.then(|| "a verdict".into()))
    }

    /// Unbinds for good the flows that have had a message since the last call, and says how many.
    pub(crate) fn retire_served_flows(
        &mut self,
        session: &mut Session,
        stage: &mut Stage,
    ) -> usize {
        let mut count = (self.mover.as_mut()).map_or(0, |mover| mover.retire_served_flows(session));
        for consumer in &mut self.consumers {
            if consumer.binding.take_is_served() {
                count += consumer.unbind(session, stage).iter().count();
            }
        }
        count
    }

    pub(crate) fn forget_deliveries(&mut self) {
        let consumers = self.consumers.iter_mut().map(|it| &mut it.binding);
        for binding in consumers.chain(self.mover.iter_mut().flat_map(Mover::bindings)) {
            binding.take_is_served();
        }
    }

    /// Every message that the broker has sent so far has reached its handler, or its transaction.
    pub(crate) fn note_caught_up(&mut self, model: &Model) {
        for consumer in &mut self.consumers {
            consumer.binding.note_caught_up(model.moment());
        }
        if let Some(mover) = &mut self.mover {
            mover.note_caught_up(model.moment());
        }
    }

    pub(crate) fn note_closing(&mut self) {
        self.is_closing = true;
    }

    pub(crate) fn take_last_verdict(&mut self, stage: &mut Stage) {
        if let Some(mover) = &mut self.mover {
            mover.take_last_verdict(stage);
        }
    }

    pub(crate) fn end(&self, model: &mut Model) {
        for consumer in &self.consumers {
            model.note_flow_gone(&consumer.binding);
        }
    }

    fn consumer_of(&mut self, flow: &Flow) -> Option<&mut Consumer> {
        self.consumers.iter_mut().find(|it| it.owns(flow))
    }
}

struct Handling<'a>(&'a mut Application, &'a mut Stage);

impl Handler for Handling<'_> {
    fn on_message(&mut self, message: &Message<'_>, _: &mut Context<'_>) {
        let Self(application, stage) = self;
        match (message.flow(), &mut application.direct) {
            (Some(flow), _) => match application.consumer_of(flow) {
                Some(consumer) => consumer.handle(message, stage),
                None => broken!(Intact, "a message came on {flow:?}, which has ended"),
            },
            (None, Some(had)) => stage.model.receive_direct(had, message),
            (None, None) => broken!(Intact, "a message came with no subscription"),
        }
    }

    fn on_outcome(
        &mut self,
        token: u64,
        outcome: Result<(), &PublishError>,
        context: &mut Context<'_>,
    ) {
        let Self(application, stage) = self;
        let publisher = &mut application.publisher;
        publisher.note_outcome(token, outcome, application.is_closing, stage);
        if stage.may_publish() && !application.is_closing && one_in(&mut stage.rng, 5) {
            Happening::PublishedFromHandler.count_if(publisher.publish_any(context, stage));
        }
    }

    fn on_event(&mut self, event: &Event<'_>, _: &mut Context<'_>) {
        let Self(application, stage) = self;
        trace!("is told: {event}");
        match event {
            Event::ConnectionLost { cause, .. } => {
                application.outages += 1;
                // A flow that has messages but is not yet reported as bound raises no event.
                (application.consumers.iter_mut()).for_each(Consumer::note_interrupted);
                Happening::ClientGaveUpOnSilence.count_if(matches!(cause, Cause::Silent(_)));
                let is_timed_out = matches!(cause, Cause::Refused(it) if it.text.contains("Timed"));
                Happening::BrokerGaveUpOnSilence.count_if(is_timed_out);
                if let Cause::Malformed(error) = cause {
                    broken!(Intact, "the broker sent bad bytes: {error}");
                }
            }
            Event::FlowActive(flow)
            | Event::FlowStandby(flow)
            | Event::FlowInterrupted { flow, .. } => {
                if let Some(consumer) = application.consumer_of(flow) {
                    consumer.handle_event(event, stage);
                }
            }
            Event::Down { .. } | Event::FlowDown { .. } if application.is_closing => {}
            Event::Down { .. } | Event::FlowDown { .. } | Event::FlowStopped { .. } => {
                broken!(Progress, "{event}")
            }
            _ => {}
        }
    }
}
