//! One flow whose messages go to the handler.

use std::time::Duration;

use spinwire::{AckMode, Endpoint, Event, Flow, FlowConfig, FlowState, Message, Receipt};
use spinwire::{Session, Settlement};
use spinwire_runtime::Nanos;

use crate::model::{Binding, Route, Serial, check};
use crate::scenario::{FlowPlan, one_in, one_of};
use crate::tally::Happening;
use crate::world::Stage;

/// How long the broker keeps a temporary queue for a client that is away.
const TEMPORARY_GRACE: Duration = Duration::from_secs(60);

pub(super) struct Consumer {
    pub(super) plan: FlowPlan,
    pub(super) binding: Binding,
    flow: Flow,
    bound_at: Nanos,
    held: Vec<Held>,
    last_used: Option<Receipt>,
    is_standby: bool,
    is_stopped: bool,
    is_unbound: bool,
}

struct Held {
    receipt: Receipt,
    serial: Serial,
    has_seen_outage: bool,
}

pub(super) fn config_of(plan: &FlowPlan) -> FlowConfig {
    let config = match plan.queue {
        Some(queue) => FlowConfig::new(Route::queue_name(queue)),
        None => FlowConfig::new(Endpoint::temporary_queue()).subscription(Route::EVERY_TOPIC),
    };
    let config = config
        .ack_mode(plan.ack_mode)
        .window(plan.window)
        .max_unsettled(plan.max_unsettled)
        .ack_threshold(plan.ack_threshold)
        .ack_timer(plan.ack_timer);
    match plan.active_indication {
        true => config.active_indication(),
        false => config,
    }
}

impl Consumer {
    pub(super) fn bind(plan: FlowPlan, session: &mut Session, stage: &mut Stage) -> Self {
        let binding = stage.model.bind(plan.queue);
        trace!("binds to q{}", binding.queue());
        let is_stopped = plan.is_restless && one_in(&mut stage.rng, 4);
        let flow = session.start_bind(match is_stopped {
            true => config_of(&plan).stopped(),
            false => config_of(&plan),
        });
        Self {
            plan,
            binding,
            flow: flow.expect("the session is open"),
            bound_at: stage.now,
            held: Vec::new(),
            last_used: None,
            is_standby: false,
            is_stopped,
            is_unbound: false,
        }
    }

    pub(super) fn owns(&self, flow: &Flow) -> bool {
        self.flow == *flow
    }

    pub(super) fn flow(&self) -> Option<(&Flow, &Binding)> {
        (!self.is_unbound).then_some((&self.flow, &self.binding))
    }

    /// Once it has, none of its receipts may work.
    pub(super) fn has_ended(&self) -> bool {
        let has_ended = self.is_unbound && self.flow.state() == FlowState::Closed;
        for held in self.held.iter().filter(|_| has_ended) {
            let is_refused = self
                .flow
                .settle(held.receipt, Settlement::Accepted)
                .is_err();
            check!(is_refused, ReceiptsWorkOnce, "one outlived its flow");
        }
        has_ended
    }

    /// Returns its plan, unless it was being unbound already.
    pub(super) fn unbind(&mut self, session: &mut Session, stage: &mut Stage) -> Option<FlowPlan> {
        (!std::mem::replace(&mut self.is_unbound, true)).then(|| {
            trace!("unbinds from q{}", self.binding.queue());
            Happening::FlowUnbound.count();
            (session.start_unbind(&self.flow)).expect("the session is open");
            stage.model.note_flow_gone(&self.binding);
            self.plan
        })
    }

    pub(super) fn handle(&mut self, message: &Message<'_>, stage: &mut Stage) {
        let serial = stage.model.receive(&mut self.binding, message);
        let receipt = message.receipt().expect("it came on a flow");
        let settlement = match self.plan.ack_mode {
            AckMode::OnReceipt => Settlement::Accepted,
            AckMode::Manual if !one_in(&mut stage.rng, 4) => {
                return self.held.push(Held {
                    receipt,
                    serial,
                    has_seen_outage: false,
                });
            }
            mode => {
                let settlement = self.draw_settlement(stage);
                if mode == AckMode::Manual || settlement != Settlement::Accepted {
                    let settled = message.settle(settlement);
                    check!(settled.is_ok(), ReceiptsWorkOnce, "m{serial}'s came stale");
                }
                settlement
            }
        };
        self.last_used = Some(receipt);
        stage.model.settle(&mut self.binding, serial, settlement);
    }

    pub(super) fn handle_event(&mut self, event: &Event<'_>, stage: &mut Stage) {
        let is_active = matches!(event, Event::FlowActive(_));
        Happening::StandbyTookOver.count_if(self.is_standby && is_active);
        self.is_standby = matches!(event, Event::FlowStandby(_));
        if let Event::FlowInterrupted { .. } = event {
            self.note_interrupted();
        } else if self.plan.queue.is_none() && !self.is_unbound {
            let may_be_new = self.may_have_new_queue(stage.now);
            stage.model.note_temporary_ready(&self.binding, may_be_new);
        }
    }

    pub(super) fn note_interrupted(&mut self) {
        self.binding.note_interrupted();
        (self.held.iter_mut()).for_each(|held| held.has_seen_outage = true);
    }

    /// Does something at random. Says whether that came to anything.
    pub(super) fn act(&mut self, stage: &mut Stage) -> bool {
        let toggles = self.plan.is_restless && one_in(&mut stage.rng, 12);
        if toggles {
            self.toggle();
        }
        if let Some(receipt) = self.last_used.filter(|_| one_in(&mut stage.rng, 4)) {
            let is_refused = self.flow.settle(receipt, Settlement::Accepted).is_err();
            check!(is_refused, ReceiptsWorkOnce, "one worked twice");
        }
        let hoard = usize::from(self.plan.hoards).min(self.held.len());
        let count = one_of(&mut stage.rng, &[0, 0, 1, 1, 3, 100]).min(self.held.len() - hoard);
        (0..count).for_each(|_| self.settle_any(hoard, stage));
        toggles || count > 0
    }

    pub(super) fn catch_up(&mut self, stage: &mut Stage) -> bool {
        let has_work = self.is_stopped || !self.held.is_empty();
        if self.is_stopped {
            self.toggle();
        }
        (0..self.held.len()).for_each(|_| self.settle_any(0, stage));
        has_work
    }

    fn toggle(&mut self) {
        self.is_stopped = !self.is_stopped;
        let verb = if self.is_stopped { "stops" } else { "starts" };
        trace!("{verb} its flow from q{}", self.binding.queue());
        Happening::FlowStopped.count_if(self.is_stopped);
        match self.is_stopped {
            true => self.flow.stop(),
            false => self.flow.start(),
        }
    }

    fn settle_any(&mut self, first_index: usize, stage: &mut Stage) {
        let index = stage.rng.usize(first_index..self.held.len());
        let (held, settlement) = (self.held.remove(index), self.draw_settlement(stage));
        if self.flow.settle(held.receipt, settlement).is_err() {
            let may_be_stale = self.is_unbound || self.may_have_new_queue(stage.now);
            let serial = held.serial;
            return check!(may_be_stale, ReceiptsWorkOnce, "m{serial}'s went stale");
        }
        Happening::SettledOutOfOrder.count_if(index > 0);
        Happening::SettledAfterOutage.count_if(held.has_seen_outage);
        self.last_used = Some(held.receipt);
        (stage.model).settle(&mut self.binding, held.serial, settlement);
    }

    fn draw_settlement(&self, stage: &mut Stage) -> Settlement {
        use Settlement::{Accepted, Failed, Rejected};
        match self.plan.refuses && !stage.is_calm() {
            true => one_of(&mut stage.rng, &[Accepted, Accepted, Failed, Rejected]),
            false => Accepted,
        }
    }

    fn may_have_new_queue(&self, now: Nanos) -> bool {
        self.plan.queue.is_none() && now - self.bound_at >= TEMPORARY_GRACE
    }
}
