//! A transacted session that takes from some queues and publishes to later ones, so that no message
//! goes round for ever.

use std::ops::Range;

use spinwire::{CommitError, Flow, Session, TransactedSession};

use super::consumer::config_of;
use super::publisher::is_accepted;
use crate::model::{Binding, Moment, Origin, Route, check};
use crate::scenario::{FlowPlan, one_in};
use crate::tally::Happening;
use crate::world::Stage;

pub(super) struct Mover {
    transacted: TransactedSession,
    sources: Vec<Source>,
    /// Flows that are being unbound may still hand over messages.
    former_sources: Vec<Source>,
    targets: Range<usize>,
    stream: usize,
    transaction: usize,
    inputs: usize,
    outputs: usize,
    is_ending: bool,
    has_just_failed: bool,
    /// The session's count of outages when the transaction first did something.
    outages_before: Option<u32>,
    /// All that the broker had sent by then has reached the transacted session.
    caught_up: Moment,
}

struct Source {
    plan: FlowPlan,
    flow: Flow,
    binding: Binding,
}

impl Mover {
    pub(super) fn open(plans: &[FlowPlan], session: &mut Session, stage: &mut Stage) -> Self {
        trace!("opens a transacted session");
        let last_source = plans.iter().filter_map(|plan| plan.queue).max();
        let mut mover = Self {
            transacted: session
                .start_open_transacted()
                .expect("the session is open"),
            sources: Vec::new(),
            former_sources: Vec::new(),
            targets: last_source.map_or(0, |last| last + 1)..stage.scenario.queues.len(),
            stream: stage.model.new_stream(),
            transaction: stage.model.begin_transaction(),
            inputs: 0,
            outputs: 0,
            is_ending: false,
            has_just_failed: false,
            outages_before: None,
            caught_up: 0,
        };
        plans.iter().for_each(|&plan| mover.bind(plan, stage));
        mover
    }

    pub(super) fn flows(&self) -> impl Iterator<Item = (&Flow, &Binding)> {
        self.sources.iter().map(|it| (&it.flow, &it.binding))
    }

    pub(super) fn bindings(&mut self) -> impl Iterator<Item = &mut Binding> {
        let sources = self.sources.iter_mut().chain(&mut self.former_sources);
        sources.map(|source| &mut source.binding)
    }

    pub(super) fn is_ending(&self) -> bool {
        self.is_ending
    }

    pub(super) fn note_caught_up(&mut self, moment: Moment) {
        self.caught_up = moment;
    }

    /// Does something at random. Says whether that came to anything.
    pub(super) fn act(&mut self, session: &mut Session, outages: u32, stage: &mut Stage) -> bool {
        let restless = self.sources.iter().position(|it| it.plan.is_restless);
        if let Some(index) = restless.filter(|_| one_in(&mut stage.rng, 100)) {
            let plan = self.unbind(index, session);
            self.bind(plan, stage);
            return true;
        }
        if self.is_ending && !self.take_verdict(outages, stage) {
            return false;
        }
        let mut has_acted = false;
        while !one_in(&mut stage.rng, 3) && self.receive(stage) {
            has_acted = true;
        }
        while (self.outputs < self.inputs || stage.may_publish() && one_in(&mut stage.rng, 8))
            && !one_in(&mut stage.rng, 4)
            && self.publish(session, self.targets.clone(), stage)
        {
            has_acted = true;
        }
        if has_acted {
            self.outages_before.get_or_insert(outages);
        }
        let patience = if self.is_empty() { 40 } else { 2 };
        if one_in(&mut stage.rng, patience) {
            self.end_transaction(!one_in(&mut stage.rng, 5), stage);
        }
        has_acted || self.is_ending
    }

    /// Publishes to no durable queue, and nothing after a failure, so that it needs no room.
    pub(super) fn catch_up(
        &mut self,
        session: &mut Session,
        outages: u32,
        stage: &mut Stage,
    ) -> bool {
        if self.is_ending {
            return self.take_verdict(outages, stage);
        }
        while self.receive(stage) {}
        if !self.is_empty() {
            if !self.has_just_failed {
                self.publish(session, 0..0, stage);
            }
            self.end_transaction(true, stage);
        }
        self.is_ending
    }

    pub(super) fn retire_served_flows(&mut self, session: &mut Session) -> usize {
        let before = self.sources.len();
        for index in (0..before).rev() {
            if self.sources[index].binding.take_is_served() {
                self.unbind(index, session);
            }
        }
        before - self.sources.len()
    }

    /// The session has closed, which may leave any commit in doubt.
    pub(super) fn take_last_verdict(&mut self, stage: &mut Stage) {
        let verdict = self.transacted.poll_verdict();
        let id = self.transaction;
        let is_answered = verdict.is_some() == self.is_ending;
        check!(is_answered, WholeOrAbsent, "{id} closed with {verdict:?}");
        verdict.inspect(|verdict| stage.model.note_verdict(id, verdict));
    }

    fn is_empty(&self) -> bool {
        self.inputs + self.outputs == 0
    }

    fn bind(&mut self, plan: FlowPlan, stage: &mut Stage) {
        let binding = stage.model.bind(plan.queue);
        trace!("binds its transacted session to q{}", binding.queue());
        let flow = self.transacted.start_bind(config_of(&plan));
        self.sources.push(Source {
            plan,
            flow: flow.expect("the session is open"),
            binding,
        });
    }

    fn unbind(&mut self, index: usize, session: &mut Session) -> FlowPlan {
        let source = self.sources.remove(index);
        trace!("unbinds its transacted session from {}", source.flow);
        (session.start_unbind(&source.flow)).expect("the session is open");
        self.former_sources.push_mut(source).plan
    }

    fn receive(&mut self, stage: &mut Stage) -> bool {
        let Ok(Some(owned)) = self.transacted.try_receive() else {
            let moment = self.caught_up;
            (self.bindings()).for_each(|binding| binding.note_caught_up(moment));
            return false;
        };
        let message = owned.message();
        let mut sources = self.sources.iter_mut().chain(&mut self.former_sources);
        let source = sources.find(|source| message.flow() == Some(&source.flow));
        let binding = &mut source.expect("it came on one of them").binding;
        stage.model.take(self.transaction, binding, &message);
        self.inputs += 1;
        true
    }

    fn publish(&mut self, session: &mut Session, targets: Range<usize>, stage: &mut Stage) -> bool {
        let route = Route::draw(targets, &mut stage.rng);
        let len = stage.draw_payload_len();
        let draft = stage.model.draft(route, len, &mut stage.rng);
        let sent = (self.transacted).try_publish(session, route.destination(), &draft.payload[..]);
        if !is_accepted(sent) {
            return false;
        }
        let origin = Origin::Transaction(self.transaction);
        stage.model.accept(draft, origin, self.stream);
        self.outputs += 1;
        true
    }

    fn end_transaction(&mut self, commits: bool, stage: &mut Stage) {
        self.is_ending = true;
        if commits {
            stage.model.start_commit(self.transaction);
            self.transacted.start_commit();
        } else {
            trace!("rolls transaction {} back", self.transaction);
            self.transacted.start_rollback();
        }
    }

    fn take_verdict(&mut self, outages: u32, stage: &mut Stage) -> bool {
        let Some(verdict) = self.transacted.poll_verdict() else {
            return false;
        };
        let (id, outages_before) = (self.transaction, self.outages_before.take());
        let has_cause = stage.model.may_refuse_commit() || !self.former_sources.is_empty();
        // No outage here is as long as the broker remembers a session, so only a commit that was
        // repeated after one of its flows was lost may be left in doubt.
        let is_in_doubt = matches!(verdict, Err(CommitError::InDoubt(_)));
        let may_be_in_doubt = stage.model.has_had_trouble();
        check!(
            !is_in_doubt || may_be_in_doubt,
            WholeOrAbsent,
            "{id} was left in doubt"
        );
        let is_refused = matches!(verdict, Err(CommitError::RolledBack(_)));
        check!(
            has_cause || !is_refused,
            Progress,
            "{id} failed for nothing"
        );
        stage.model.note_verdict(id, &verdict);
        self.has_just_failed = verdict.is_err();
        match verdict {
            Ok(()) => {
                let has_seen_outage = outages_before.is_some_and(|before| before < outages);
                Happening::CommittedAcrossOutage.count_if(has_seen_outage);
            }
            Err(_) => self.bindings().for_each(Binding::note_rolled_back),
        }
        self.transaction = stage.model.begin_transaction();
        (self.inputs, self.outputs, self.is_ending) = (0, 0, false);
        true
    }
}
