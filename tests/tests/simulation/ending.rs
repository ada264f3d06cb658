//! What must happen once the faults stop: everything drains, every publisher and every flow proves
//! that it works, and all close cleanly.

use std::time::Duration;

use spinwire::Flow;
use spinwire_runtime::Nanos;

use crate::application::Application;
use crate::model::{Binding, Route, broken, check};
use crate::tally::Happening;
use crate::world::{Party, World};

/// Longer than any chain of time-outs here, such as that which ends an abandoned temporary queue.
const PATIENCE: Duration = Duration::from_secs(90);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(2);
/// What an empty spool may take, and the size to which a small segment grows for a large message.
const IDLE_SEGMENTS: u64 = 5;
const LARGEST_SEGMENT: usize = 5 << 10;
/// In all, and with nothing new for any application.
const MAX_STEPS: u32 = 300_000;
const MAX_IDLE_STEPS: u32 = 20_000;

impl World {
    pub(crate) fn end(&mut self) {
        self.stop_faults();
        if self.broker.machine.is_full() {
            self.drain_full_spool();
        }
        self.run_until(Self::obstacle_to_rest);
        self.let_retries_happen();
        while self.flows().next().is_some() {
            self.probe_and_retire();
        }
        self.stage.model.conclude();
        self.close_clients();
        self.check_space_is_reclaimed();
        self.restart_broker();
    }

    /// Runs until nothing is due and nothing stands in the way.
    fn run_until(&mut self, mut find_obstacle: impl FnMut(&mut Self) -> Option<String>) {
        let (mut moment, mut since, mut steps_since) = (0, self.stage.now, 0);
        for _ in 0..MAX_STEPS {
            steps_since += 1;
            if self.stage.model.moment() > moment {
                (moment, since, steps_since) = (self.stage.model.moment(), self.stage.now, 0);
            } else if steps_since > MAX_IDLE_STEPS {
                break;
            }
            let Err(next) = self.run_a_task() else {
                continue;
            };
            let clients = 0..self.clients.len();
            let busy = clients.filter(|&it| self.with_application(it, Application::catch_up));
            if busy.count() > 0 {
                continue;
            }
            let Some(obstacle) = find_obstacle(self) else {
                return;
            };
            let is_in_time = next <= since + PATIENCE;
            check!(is_in_time, Progress, "still waiting for {obstacle}");
            self.stage.now = next;
        }
        broken!(Progress, "it never rests: {:?}", find_obstacle(self));
    }

    fn drain_full_spool(&mut self) {
        self.run_until(|world| {
            let mut names = (0..world.stage.scenario.queues.len()).map(Route::queue_name);
            let full = names.find(|name| world.broker.queue(name).is_none_or(|it| it.depth > 0));
            full.map(|name| format!("{name} to drain on a full disk"))
        });
        Happening::FullSpoolDrained.count();
        self.broker.make_room();
    }

    /// A transacted session that was dropped still sees its commit through, and nobody can ask it.
    fn let_retries_happen(&mut self) {
        let until = self.stage.now + LONGEST_BACK_OFF;
        self.run_until(|world| match world.stage.now < until {
            true => Some("retries".into()),
            false => world.obstacle_to_rest(),
        });
    }

    fn flows(&self) -> impl Iterator<Item = (&Flow, &Binding)> {
        let processes = self.clients.iter().flat_map(|client| &client.process);
        processes.flat_map(|process| process.application.flows())
    }

    fn obstacle_to_rest(&mut self) -> Option<String> {
        for (index, client) in self.clients.iter_mut().enumerate() {
            let outcome = || self.stage.model.awaited_outcome(index);
            let outcome = || outcome().map(|serial| format!("the outcome of m{serial}"));
            if let Some(obstacle) = client.obstacle().or_else(outcome) {
                return Some(format!("{}: {obstacle}", client.plan.name));
            }
        }
        let durable = (0..self.stage.scenario.queues.len()).map(|it| Route::queue_name(it).into());
        let mut names = durable.chain(self.flows().map(|(flow, _)| flow.name()));
        names.find_map(|name| {
            let flows = self.flows().filter(|(flow, _)| flow.name() == name).count();
            match self.broker.queue(&name) {
                Some(status) if status.depth == 0 && status.flows == flows => None,
                status => Some(format!("{name} to be empty with {flows} flows: {status:?}")),
            }
        })
    }

    /// Sends a message to each queue that has flows, and unbinds the flows that get one. Repeating
    /// that gives each standby its turn.
    fn probe_and_retire(&mut self) {
        for client in 0..self.clients.len() {
            self.with_application(client, |application, _, _| {
                application.forget_deliveries();
                false
            });
        }
        let routes = (0..self.stage.scenario.queues.len())
            .filter(|&queue| self.flows().any(|(_, binding)| binding.queue() == queue))
            .map(Route::Queue);
        let mut routes: Vec<_> = routes.chain([Route::NO_DURABLE_QUEUE]).collect();
        routes.resize(
            routes.len().max(self.clients.len()),
            Route::NO_DURABLE_QUEUE,
        );
        for (turn, route) in routes.into_iter().enumerate() {
            self.probe(turn % self.clients.len(), route);
        }
        let mut retired = 0;
        for client in 0..self.clients.len() {
            self.with_application(client, |application, session, stage| {
                retired += application.retire_served_flows(session, stage);
                true
            });
        }
        let idle: Vec<_> = self.flows().map(|(flow, _)| flow).collect();
        check!(retired > 0, Progress, "no message reached {idle:?}");
        self.run_until(Self::obstacle_to_rest);
    }

    fn probe(&mut self, client: usize, route: Route) {
        let mut probe = None;
        // A journal may have to make a new segment first.
        for _ in 0..2 {
            self.with_application(client, |application, session, stage| {
                probe = probe.or_else(|| application.publisher.publish(session, route, 0, stage));
                true
            });
            self.run_until(Self::obstacle_to_rest);
        }
        let is_acknowledged = probe.is_some_and(|it| self.stage.model.is_acknowledged(it));
        check!(is_acknowledged, Progress, "a probe was refused: {probe:?}");
    }

    fn close_clients(&mut self) {
        for index in 0..self.clients.len() {
            self.enter(Party::Client(index));
            self.clients[index].start_closing(self.stage.now, Nanos::NEVER);
        }
        self.run_until(|world| {
            let open = world.clients.iter().find(|it| it.process.is_some());
            open.map(|client| format!("{} to close", client.plan.name))
        });
        for report in self.clients.iter().filter_map(|client| client.last_close) {
            let is_all_sent = report.unsent + report.unacknowledged == 0;
            check!(is_all_sent, Progress, "the last close left {report}");
        }
    }

    fn check_space_is_reclaimed(&mut self) {
        let segment = self.stage.scenario.segment_size.max(LARGEST_SEGMENT) as u64;
        // An abandoned transaction is kept for an hour, in three times its size plus two segments.
        let abandoned = match self.stage.model.abandoned_bytes() {
            0 => 0,
            bytes => 3 * bytes + 2 * segment,
        };
        self.run_until(|world| {
            let used = world.broker.machine.used();
            (used > IDLE_SEGMENTS * segment + abandoned)
                .then(|| format!("{used} bytes to be given back"))
        });
    }

    /// What has been consumed stays gone.
    fn restart_broker(&mut self) {
        self.enter(Party::Broker);
        self.broker.stop(self.stage.now);
        self.broker.take_turn(&mut self.stage);
        for name in (0..self.stage.scenario.queues.len()).map(Route::queue_name) {
            let depth = self.broker.queue(name).map(|status| status.depth);
            check!(depth == Some(0), NoNeedlessDuplicate, "{name} refilled");
        }
    }
}
