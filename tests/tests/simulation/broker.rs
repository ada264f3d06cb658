//! The broker's host: the real state machine and log worker, with the turn that a server gives them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use spinwire::AccessType;
use spinwire_broker::RejectOnDiscard;
use spinwire_broker::protocol::{BrokerCore, ConnectionId, Status};
use spinwire_broker::{BrokerConfig, DEFAULT_VPN, Error, QueueConfig, QueueStatus};
use spinwire_runtime::Nanos;
use spinwire_runtime::log::Worker;

use crate::machine::{Crash, Machine};
use crate::model::{Model, Route, Trouble, check};
use crate::network::{Answer, Port, Socket, at_once_if};
use crate::scenario::{QueuePlan, Scenario};
use crate::tally::Happening;
use crate::world::Stage;

const READ_LEN: usize = 8 << 10;
/// After this long, what a resumed flow has not settled is delivered afresh.
const INHERITANCE: Duration = Duration::from_secs(30);

pub(crate) struct Broker {
    pub(crate) machine: Machine,
    config: BrokerConfig,
    port: Rc<RefCell<Port>>,
    process: Option<Process>,
    /// What the operator wants of each queue. It is asked for until the broker has done it.
    is_enabled: Vec<bool>,
}

struct Process {
    core: BrokerCore,
    worker: Worker,
    links: BTreeMap<usize, Link>,
    read_buffer: Vec<u8>,
    is_woken: bool,
    is_worker_woken: bool,
    has_orders: bool,
}

struct Link {
    socket: Socket,
    /// Only what the broker reports as changed is written to, so a missed report shows.
    is_active: bool,
    has_input_ended: bool,
}

fn queue_config((index, plan): (usize, &QueuePlan)) -> QueueConfig {
    let usual = QueueConfig::new(Route::queue_name(index));
    QueueConfig {
        access_type: match plan.is_exclusive {
            true => AccessType::Exclusive,
            false => AccessType::NonExclusive,
        },
        subscriptions: vec![Route::queue_filter(index).into()],
        quota: plan.quota.unwrap_or(usual.quota),
        // So that an acknowledgement speaks for every queue.
        reject_on_discard: RejectOnDiscard::Always,
        max_unacknowledged: plan.max_unacknowledged,
        ..usual
    }
}

impl Broker {
    pub(crate) fn new(scenario: &Scenario, port: Rc<RefCell<Port>>, rng: &mut Rng) -> Self {
        let queues = scenario.queues.iter().enumerate();
        Self {
            machine: Machine::new(rng),
            config: BrokerConfig {
                queues: queues.map(queue_config).collect(),
                segment_size: scenario.segment_size,
                keepalive_timeout: Duration::from_secs(5),
                ..BrokerConfig::default()
            },
            port,
            process: None,
            is_enabled: vec![true; scenario.queues.len()],
        }
    }

    pub(crate) fn queue(&self, name: &str) -> Option<QueueStatus> {
        self.process.as_ref()?.core.queue_status(DEFAULT_VPN, name)
    }

    pub(crate) fn has_unsynced_writes(&self) -> bool {
        self.process.as_ref().is_some_and(|it| !it.core.is_synced())
    }

    pub(crate) fn turn_due_at(&self) -> Nanos {
        let Some(process) = &self.process else {
            return self.machine.starts_at;
        };
        let is_woken = process.is_woken || !self.port.borrow().backlog.is_empty();
        let own = at_once_if(is_woken).min(process.core.deadline());
        let sockets = process.links.values().map(|link| link.socket.due_at());
        sockets.fold(own, Nanos::min)
    }

    pub(crate) fn disk_due_at(&self) -> Nanos {
        at_once_if(self.process.as_ref().is_some_and(|it| it.is_worker_woken))
    }

    pub(crate) fn take_turn(&mut self, stage: &mut Stage) {
        let Some(process) = &mut self.process else {
            return self.start(stage);
        };
        process.is_woken = false;
        process.is_worker_woken = true;
        process.follow_orders(&self.is_enabled);
        while let Some(socket) = self.port.borrow_mut().backlog.pop_front() {
            process.accept(socket, stage.now);
        }
        process.read(stage.now);
        process.core.handle_timeout(stage.now);
        process.write();
        if stage.now >= Nanos(0) + INHERITANCE {
            stage.model.note_trouble(Trouble::BrokerForgot);
        }
        if let Err(error) = process.core.check_spool() {
            check!(self.machine.syncs_fail(), Progress, "{error}");
            Happening::SpoolSyncFailed.count();
            self.stop(stage.now);
            self.machine.crash(Crash::draw(&mut stage.rng));
        }
    }

    pub(crate) fn step_disk(&mut self, model: &Model) {
        let process = self.process.as_mut().expect("its disk is due");
        let used = self.machine.used();
        process.is_worker_woken = process.worker.work();
        if process.is_worker_woken {
            trace!(
                "takes a disk step; {} bytes are in use",
                self.machine.used()
            );
            process.is_woken = true;
        }
        if self.machine.used() < used {
            Happening::SegmentReclaimed.count();
            Happening::SpoolCompacted.count_if(model.shows_compaction(self.machine.used()));
        }
    }

    pub(crate) fn set_enabled(&mut self, queue: usize, is_enabled: bool) {
        self.is_enabled[queue] = is_enabled;
        if let Some(process) = &mut self.process {
            (process.has_orders, process.is_woken) = (true, true);
        }
    }

    /// A real worker finds the room by asking again now and then.
    pub(crate) fn make_room(&mut self) {
        self.machine.make_room();
        if let Some(process) = &mut self.process {
            process.is_worker_woken = true;
        }
    }

    /// One that has failed already must restart.
    pub(crate) fn stop_failing_syncs(&mut self, now: Nanos) {
        if self.machine.syncs_fail() {
            self.stop(now);
        }
    }

    fn open(&self, seed: u64) -> Result<(BrokerCore, Worker), Error> {
        BrokerCore::open(self.config.clone(), seed, self.machine.storage())
    }

    fn start(&mut self, stage: &mut Stage) {
        trace!("starts");
        self.machine.fail_syncs(false);
        let attempt = self.open(stage.rng.u64(..));
        let Some((core, worker)) = self.machine.started(attempt) else {
            return;
        };
        self.port.borrow_mut().answer = Answer::Accept;
        self.process = Some(Process {
            core,
            worker,
            links: BTreeMap::new(),
            read_buffer: vec![0; READ_LEN],
            is_woken: true,
            is_worker_woken: true,
            has_orders: true,
        });
        for (queue, config) in self.config.queues.iter().enumerate() {
            let status = self.queue(&config.name).expect("it is configured");
            stage.model.check_depth(queue, status.depth);
        }
    }

    pub(crate) fn crash(&mut self, crash: Crash, until: Nanos, rng: &mut Rng) {
        let Some(mut process) = self.process.take() else {
            let seed = rng.u64(..);
            return (self.machine).crash_recovering(crash, rng, || self.open(seed));
        };
        Happening::BrokerCrashedUnsynced.count_if(!process.core.is_synced());
        if rng.bool() {
            self.machine.halt_within(6, rng);
            while process.worker.work() {}
            Happening::CrashInDiskStep.count_if(process.core.check_spool().is_err());
        }
        self.machine.crash(crash);
        let port = &mut *self.port.borrow_mut();
        let accepted = process.links.values_mut().map(|link| &mut link.socket);
        for socket in accepted.chain(&mut port.backlog) {
            crash.strike(socket, rng);
        }
        port.shut(match crash {
            Crash::ProcessDeath => Answer::Refuse,
            Crash::PowerLoss => Answer::Silence,
        });
        self.machine.starts_at = until;
    }

    pub(crate) fn stop(&mut self, until: Nanos) {
        if let Some(mut process) = self.process.take() {
            trace!("stops");
            Happening::OrderlyStop.count();
            process.core.close();
            process.worker.finish();
            self.port.borrow_mut().shut(Answer::Refuse);
            self.machine.starts_at = until;
        }
    }
}

impl Process {
    fn follow_orders(&mut self, is_enabled: &[bool]) {
        if !std::mem::take(&mut self.has_orders) {
            return;
        }
        for (queue, &is_enabled) in is_enabled.iter().enumerate() {
            let name = Route::queue_name(queue);
            match self.core.set_queue_enabled(DEFAULT_VPN, name, is_enabled) {
                Ok(()) => Happening::QueueDisabled.count_if(!is_enabled),
                Err(Error::SpoolBusy | Error::DiskFull) => self.has_orders = true,
                Err(error) => panic!("{error}"),
            }
        }
    }

    fn accept(&mut self, socket: Socket, now: Nanos) {
        let id = self.core.connect(now, format_args!("link {}", socket.link));
        let link = Link {
            socket,
            is_active: true,
            has_input_ended: false,
        };
        self.links.insert(id.0, link);
    }

    fn read(&mut self, now: Nanos) {
        for (&id, link) in &mut self.links {
            let id = ConnectionId(id);
            link.socket.begin_turn(now);
            if !link.wants_input(self.core.status(id)) {
                continue;
            }
            match link.socket.read(&mut self.read_buffer) {
                Ok(len @ 1..) => self.core.handle_input(id, now, &self.read_buffer[..len]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                _ => {
                    link.has_input_ended = true;
                    self.core.handle_end_of_input(id, now);
                }
            }
            link.is_active = true;
        }
    }

    fn write(&mut self) {
        let core = &mut self.core;
        while let Some(id) = core.poll_changed() {
            (self.links.entry(id.0)).and_modify(|link| link.is_active = true);
        }
        self.links.retain(|&id, link| {
            let id = ConnectionId(id);
            if !link.is_active {
                return true;
            }
            self.is_woken |= link.write(core, id);
            let (status, has_output) = (core.status(id), core.has_output(id));
            if status == Status::Expired || link.has_input_ended && !has_output {
                trace!("drops link {}", link.socket.link);
                core.disconnect(id);
                self.is_woken = true;
                return false;
            }
            if status == Status::Closing && !has_output {
                link.socket.finish_sending();
            }
            if link.wants_input(status) {
                link.socket.ask_for_more();
            }
            link.socket.set_backlog(has_output);
            link.is_active = has_output;
            true
        });
    }
}

impl Link {
    fn wants_input(&self, status: Status) -> bool {
        !self.has_input_ended && matches!(status, Status::Open | Status::Closing)
    }

    /// Returns whether anything left. What a broken connection cannot take is given up.
    fn write(&mut self, core: &mut BrokerCore, id: ConnectionId) -> bool {
        let mut sent = 0;
        for part in core.output(id).iter().filter(|part| !part.is_empty()) {
            let len = match self.socket.is_broken() {
                true => part.len(),
                false => self.socket.write(part),
            };
            sent += len;
            if len < part.len() {
                break;
            }
        }
        if sent > 0 {
            core.handle_sent(id, sent);
        }
        sent > 0
    }
}
