//! One seed's run: the parties, the clock, and the scheduler that picks which thread goes next.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use spinwire::Session;
use spinwire_runtime::Nanos;

use crate::application::Application;
use crate::broker::Broker;
use crate::client::Client;
use crate::faults::Repair;
use crate::model::Model;
use crate::network::{AT_ONCE, Port};
use crate::scenario::{Scenario, one_in, one_of};
use crate::tally::Happening;
use crate::trace;

/// What every party has to hand.
pub(crate) struct Stage {
    pub(crate) scenario: Scenario,
    pub(crate) rng: Rng,
    pub(crate) now: Nanos,
    pub(crate) model: Model,
    /// Stops at the scenario's number, and the faults with it.
    steps: u32,
}

impl Stage {
    pub(crate) fn is_calm(&self) -> bool {
        self.steps == self.scenario.steps
    }

    /// Spreads the messages over the time in which there are faults.
    pub(crate) fn may_publish(&self) -> bool {
        let Scenario {
            messages, steps, ..
        } = self.scenario;
        let so_far = messages / 4 + messages * self.steps as usize / steps as usize;
        !self.is_calm() && self.model.message_count() < so_far
    }

    pub(crate) fn draw_payload_len(&mut self) -> usize {
        let largest = self.scenario.largest_payload;
        let most = one_of(&mut self.rng, &[largest / 8, largest / 8, largest]);
        self.rng.usize(..=most)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Party {
    Broker,
    Client(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Thread {
    Reactor,
    Receiver,
    Disk,
}

pub(crate) struct Task {
    pub(crate) party: Party,
    pub(crate) thread: Thread,
    pub(crate) paused_until: Nanos,
    /// How likely it is to run when others could too. In some worlds a disk is slow.
    speed: u32,
}

pub(crate) struct World {
    pub(crate) stage: Stage,
    pub(crate) broker: Broker,
    pub(crate) clients: Vec<Client>,
    pub(crate) port: Rc<RefCell<Port>>,
    pub(crate) tasks: Vec<Task>,
    pub(crate) repairs: Vec<(Nanos, Repair)>,
    /// How many more faults are to come soon, while the parties are recovering from the last.
    aftershocks: u32,
}

impl World {
    pub(crate) fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let scenario = Scenario::draw(&mut rng);
        trace::enter(AT_ONCE, "");
        trace!("seed {seed}: {scenario:?}");
        let port = Port::new(scenario.network, rng.fork());
        let mut threads = vec![
            (Party::Broker, Thread::Reactor),
            (Party::Broker, Thread::Disk),
        ];
        let mut clients = Vec::new();
        for (index, plan) in scenario.clients.iter().enumerate() {
            trace!("{:?}", plan.config(0));
            let party = Party::Client(index);
            threads.push((party, Thread::Reactor));
            threads.extend((!plan.is_inline).then_some((party, Thread::Receiver)));
            threads.extend(plan.journal.map(|_| (party, Thread::Disk)));
            clients.push(Client::new(index, plan.clone(), Rc::clone(&port), &mut rng));
        }
        let tasks = threads.into_iter().map(|(party, thread)| Task {
            party,
            thread,
            paused_until: AT_ONCE,
            speed: one_of(&mut rng, &[1, 8, 8, 30]),
        });
        Self {
            tasks: tasks.collect(),
            broker: Broker::new(&scenario, Rc::clone(&port), &mut rng),
            port,
            clients,
            repairs: Vec::new(),
            aftershocks: 0,
            stage: Stage {
                model: Model::new(&scenario),
                scenario,
                rng,
                now: AT_ONCE,
                steps: 0,
            },
        }
    }

    pub(crate) fn run(mut self) {
        while !self.stage.is_calm() {
            self.step();
            self.stage.steps += 1;
        }
        self.end();
    }

    fn step(&mut self) {
        let Stage { scenario, rng, .. } = &mut self.stage;
        let is_faulty = match self.aftershocks {
            0 => rng.u32(..scenario.steps) < scenario.fault_count,
            _ => one_in(rng, 30),
        };
        let interleaves = one_in(rng, scenario.interleaving);
        self.make_repairs(self.stage.now);
        if is_faulty {
            if self.stage.rng.bool() {
                self.stir();
            }
            self.inject_fault();
            self.aftershocks = match self.aftershocks {
                0 => one_of(&mut self.stage.rng, &[0, 0, 0, 1, 3]),
                left => left - 1,
            };
        } else if interleaves {
            self.let_an_application_act();
        } else if let Err(next) = self.run_a_task() {
            match one_in(&mut self.stage.rng, 4) {
                true => self.wait_until(next),
                false => self.let_an_application_act(),
            }
        }
    }

    /// Gets something under way for a fault to strike, since most moments are idle.
    fn stir(&mut self) {
        for _ in 0..self.stage.rng.u8(..60) {
            if self.run_a_task().is_err() {
                self.let_an_application_act();
            }
            if self.broker.has_unsynced_writes() && self.stage.rng.bool() {
                break;
            }
        }
    }

    /// Fails if no task is due, with the time at which one will be.
    pub(crate) fn run_a_task(&mut self) -> Result<(), Nanos> {
        let (mut chosen, mut speeds, mut next) = (None, 0, Nanos::NEVER);
        for task in &self.tasks {
            let due_at = task.paused_until.max(match (task.party, task.thread) {
                (Party::Broker, Thread::Disk) => self.broker.disk_due_at(),
                (Party::Broker, _) => self.broker.turn_due_at(),
                (Party::Client(index), thread) => self.clients[index].due_at(thread),
            });
            next = next.min(due_at);
            if due_at <= self.stage.now {
                speeds += task.speed;
                if self.stage.rng.u32(..speeds) < task.speed {
                    chosen = Some((task.party, task.thread));
                }
            }
        }
        let (party, thread) = chosen.ok_or(next)?;
        Happening::Step.count();
        self.stage.now = self.stage.now + Duration::from_micros(self.stage.rng.u64(1..200));
        self.enter(party);
        match (party, thread) {
            (Party::Broker, Thread::Disk) => self.broker.step_disk(&self.stage.model),
            (Party::Broker, _) => self.broker.take_turn(&mut self.stage),
            (Party::Client(index), _) => self.clients[index].run(thread, &mut self.stage),
        }
        Ok(())
    }

    fn wait_until(&mut self, next: Nanos) {
        let next = (self.repairs.iter()).fold(next, |next, &(at, _)| next.min(at));
        if next != Nanos::NEVER {
            self.stage.now = self.stage.now.max(next);
        }
    }

    fn let_an_application_act(&mut self) {
        let index = self.stage.rng.usize(..self.clients.len());
        self.with_application(index, Application::act);
    }

    /// Says whether the application could use its session, and did.
    pub(crate) fn with_application(
        &mut self,
        index: usize,
        action: impl FnOnce(&mut Application, &mut Session, &mut Stage) -> bool,
    ) -> bool {
        self.enter(Party::Client(index));
        let stage = &mut self.stage;
        self.clients[index].act(|application, session| action(application, session, stage))
    }

    pub(crate) fn enter(&self, party: Party) {
        let name = match party {
            Party::Broker => "broker",
            Party::Client(index) => self.clients[index].plan.name,
        };
        trace::enter(self.stage.now, name);
    }
}
