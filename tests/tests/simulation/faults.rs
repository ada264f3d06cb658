//! What goes wrong, and for how long.

use std::time::Duration;

use fastrand::Rng;
use spinwire_runtime::Nanos;

use crate::machine::Crash;
use crate::model::Trouble;
use crate::scenario::{one_in, one_of};
use crate::tally::Happening;
use crate::world::{Party, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    CutLink,
    HalfOpenLink,
    StalledLink,
    PausedThread,
    PausedProcess,
    ClientCrash,
    BrokerCrash,
    ClientClose,
    BrokerStop,
    FullJournal,
    FullSpool,
    FailedSync,
    DisabledQueue,
}

impl Fault {
    pub(crate) const ALL: [Self; 13] = [
        Self::CutLink,
        Self::HalfOpenLink,
        Self::StalledLink,
        Self::PausedThread,
        Self::PausedProcess,
        Self::ClientCrash,
        Self::BrokerCrash,
        Self::ClientClose,
        Self::BrokerStop,
        Self::FullJournal,
        Self::FullSpool,
        Self::FailedSync,
        Self::DisabledQueue,
    ];
}

/// The end of a fault that does not end by itself.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Repair {
    MakeRoom(Party),
    EnableQueue(usize),
}

/// From less than a round trip to more than the keepalive limits, and a temporary queue's life.
fn draw_duration(rng: &mut Rng) -> Duration {
    let most_ms = match rng.u8(..100) {
        0..30 => 5,
        30..55 => 100,
        55..85 => 2000,
        85..99 => 20_000,
        _ => 100_000,
    };
    Duration::from_micros(rng.u64(..most_ms * 1000))
}

impl World {
    pub(crate) fn inject_fault(&mut self) {
        let stage = &mut self.stage;
        let Some(&fault) = stage.rng.choice(&stage.scenario.faults) else {
            return;
        };
        let (index, span) = (
            stage.rng.usize(..self.clients.len()),
            draw_duration(&mut stage.rng),
        );
        let task = stage.rng.usize(..self.tasks.len());
        let party = match fault {
            Fault::PausedThread | Fault::PausedProcess => self.tasks[task].party,
            Fault::BrokerCrash | Fault::BrokerStop | Fault::FailedSync => Party::Broker,
            Fault::FullSpool | Fault::DisabledQueue => Party::Broker,
            _ => Party::Client(index),
        };
        self.enter(party);
        trace!("FAULT {fault:?}, for {span:?}");
        self.stage.model.note_trouble(match fault {
            // Only one that runs out of time can lose an acknowledgement.
            Fault::ClientClose => Trouble::None,
            Fault::BrokerCrash | Fault::BrokerStop | Fault::FailedSync => Trouble::BrokerForgot,
            _ => Trouble::Outage,
        });
        let (until, rng) = (self.stage.now + span, &mut self.stage.rng);
        match fault {
            Fault::CutLink | Fault::HalfOpenLink | Fault::StalledLink => {
                self.harm_link(index, fault, until);
            }
            Fault::PausedThread => self.pause(task, until),
            Fault::PausedProcess => {
                for task in 0..self.tasks.len() {
                    if self.tasks[task].party == party {
                        self.pause(task, until);
                    }
                }
            }
            Fault::ClientCrash | Fault::BrokerCrash => self.crash(party, until),
            Fault::ClientClose => self.clients[index].start_closing(self.stage.now, until),
            Fault::BrokerStop => self.broker.stop(until),
            Fault::FullJournal => {
                self.clients[index].machine.fill();
                self.stage.model.note_journal_full(index);
                self.repairs.push((until, Repair::MakeRoom(party)));
            }
            Fault::FullSpool => {
                self.broker.machine.fill();
                // A spool that has been made has the room to free itself.
                if !(self.stage.scenario.spool_stays_full && self.broker.machine.used() > 0) {
                    self.repairs.push((until, Repair::MakeRoom(party)));
                }
            }
            Fault::FailedSync => self.broker.machine.fail_syncs(true),
            Fault::DisabledQueue => {
                let queue = rng.usize(..self.stage.scenario.queues.len());
                self.broker.set_enabled(queue, false);
                self.repairs.push((until, Repair::EnableQueue(queue)));
            }
        }
    }

    fn harm_link(&mut self, client: usize, fault: Fault, until: Nanos) {
        let (Some(socket), rng) = (self.clients[client].socket(), &mut self.stage.rng) else {
            return;
        };
        let (client_notices, broker_notices) = match fault {
            Fault::StalledLink => return socket.stall(rng.bool(), until),
            Fault::CutLink => (true, true),
            _ => one_of(rng, &[(true, false), (false, true), (false, false)]),
        };
        let link = socket.link;
        trace!("link {link} is cut; it notices: {client_notices}, the broker: {broker_notices}");
        Happening::LinkCut.count();
        Happening::HalfOpenLink.count_if(fault == Fault::HalfOpenLink);
        socket.cut(client_notices, broker_notices);
    }

    fn pause(&mut self, task: usize, until: Nanos) {
        trace!("its {:?} is paused", self.tasks[task].thread);
        Happening::Pause.count();
        self.tasks[task].paused_until = until;
    }

    /// A crash of a process that is down strikes during its recovery.
    fn crash(&mut self, party: Party, until: Nanos) {
        loop {
            let crash = Crash::draw(&mut self.stage.rng);
            match party {
                Party::Broker => self.broker.crash(crash, until, &mut self.stage.rng),
                Party::Client(index) => self.clients[index].crash(crash, until, &mut self.stage),
            }
            if !one_in(&mut self.stage.rng, 4) {
                break;
            }
        }
    }

    pub(crate) fn make_repairs(&mut self, due_by: Nanos) {
        while let Some(index) = self.repairs.iter().position(|&(at, _)| at <= due_by) {
            let (_, repair) = self.repairs.remove(index);
            crate::trace::enter(self.stage.now, "");
            trace!("REPAIR {repair:?}");
            match repair {
                Repair::MakeRoom(Party::Broker) => self.broker.make_room(),
                Repair::MakeRoom(Party::Client(index)) => self.clients[index].make_room(),
                Repair::EnableQueue(queue) => self.broker.set_enabled(queue, true),
            }
        }
    }

    /// Ends every fault. A link that has been cut stays cut, noticed or not.
    pub(crate) fn stop_faults(&mut self) {
        let now = self.stage.now;
        self.make_repairs(Nanos::NEVER);
        trace!("THE FAULTS STOP");
        for task in &mut self.tasks {
            task.paused_until = now;
        }
        self.broker.machine.starts_at = now;
        self.broker.stop_failing_syncs(now);
        for client in &mut self.clients {
            client.cut_downtime_short(now);
        }
        self.port.borrow_mut().end_stalls();
    }
}
