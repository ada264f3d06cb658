//! A client's host: the real session and its application, through the lives of their process.

use std::cell::RefCell;
use std::rc::Rc;

use fastrand::Rng;
use spinwire::simulation::Simulated;
use spinwire::{CloseReport, Error, State};
use spinwire_runtime::Nanos;

use crate::application::Application;
use crate::machine::{Crash, Machine};
use crate::model::Trouble;
use crate::network::{AT_ONCE, Dialler, Port, Socket, at_once_if};
use crate::scenario::ClientPlan;
use crate::tally::Happening;
use crate::world::{Stage, Thread};

pub(crate) struct Client {
    pub(crate) plan: ClientPlan,
    pub(crate) machine: Machine,
    pub(crate) process: Option<Process>,
    pub(crate) last_close: Option<CloseReport>,
    index: usize,
    port: Rc<RefCell<Port>>,
    lives: u32,
}

pub(crate) struct Process {
    pub(crate) application: Application,
    simulated: Simulated<Dialler>,
    has_connected: bool,
    closing: Option<Closing>,
    /// A thread runs only when a real one would, so a missed deadline shows as a stall.
    reactor_due_at: Nanos,
    is_receiver_woken: bool,
    is_journal_woken: bool,
}

#[derive(Clone, Copy)]
struct Closing {
    since: Nanos,
    next_process_at: Nanos,
}

impl Client {
    pub(crate) fn new(
        index: usize,
        plan: ClientPlan,
        port: Rc<RefCell<Port>>,
        rng: &mut Rng,
    ) -> Self {
        Self {
            plan,
            machine: Machine::new(rng),
            process: None,
            last_close: None,
            index,
            port,
            lives: 0,
        }
    }

    pub(crate) fn due_at(&mut self, thread: Thread) -> Nanos {
        match (&mut self.process, thread) {
            (None, Thread::Reactor) => self.machine.starts_at,
            (None, _) => Nanos::NEVER,
            (Some(it), Thread::Reactor) => it.reactor_due_at.min(it.simulated.network().due_at()),
            (Some(it), Thread::Receiver) => at_once_if(it.is_receiver_woken),
            (Some(it), Thread::Disk) => at_once_if(it.is_journal_woken),
        }
    }

    pub(crate) fn run(&mut self, thread: Thread, stage: &mut Stage) {
        let Some(process) = &mut self.process else {
            return self.start(stage);
        };
        match thread {
            Thread::Reactor => process.poll_reactor(self.plan.is_inline, stage),
            Thread::Receiver => process.poll_receiver(stage),
            Thread::Disk => {
                process.is_journal_woken = process.simulated.poll_journal();
                (stage.model).note_journal_step(self.index, !process.is_journal_woken);
            }
        }
        if let Some(report) = process.simulated.close_report() {
            self.finish_closing(report, stage);
        }
    }

    /// Lets the application use the session, if it may yet. Says whether it did anything.
    pub(crate) fn act(
        &mut self,
        action: impl FnOnce(&mut Application, &mut spinwire::Session) -> bool,
    ) -> bool {
        let is_usable = |it: &&mut Process| it.has_connected && it.closing.is_none();
        self.process.as_mut().filter(is_usable).is_some_and(|it| {
            let has_acted = action(&mut it.application, it.simulated.session());
            if has_acted {
                it.wake();
            }
            has_acted
        })
    }

    pub(crate) fn socket(&mut self) -> Option<&mut Socket> {
        self.process.as_mut()?.simulated.network().socket.as_mut()
    }

    pub(crate) fn make_room(&mut self) {
        self.machine.make_room();
        self.process.iter_mut().for_each(Process::wake);
    }

    pub(crate) fn cut_downtime_short(&mut self, now: Nanos) {
        self.machine.starts_at = now;
        if let Some(closing) = self.process.as_mut().and_then(|it| it.closing.as_mut()) {
            closing.next_process_at = now;
        }
    }

    /// What it still waits for.
    pub(crate) fn obstacle(&mut self) -> Option<String> {
        let Some(process) = self.process.as_mut().filter(|it| it.closing.is_none()) else {
            return Some("a restart".into());
        };
        let socket = process.simulated.network().socket.as_ref();
        match socket.is_some_and(Socket::is_whole)
            && process.simulated.session().state() == State::Connected
        {
            true => process.application.obstacle(),
            false => Some("a connection".into()),
        }
    }

    fn open(&self, seed: u64) -> Result<Simulated<Dialler>, Error> {
        let journal = self.plan.journal.map(|_| self.machine.storage());
        let network = Dialler::new(Rc::clone(&self.port));
        Simulated::new(self.plan.config(self.lives), network, journal, seed)
    }

    fn start(&mut self, stage: &mut Stage) {
        trace!("starts");
        self.lives += 1;
        let attempt = self.open(stage.rng.u64(..));
        self.process = self.machine.started(attempt).map(|simulated| Process {
            application: Application::new(self.index, &self.plan, &mut stage.model),
            simulated,
            has_connected: false,
            closing: None,
            reactor_due_at: stage.now,
            is_receiver_woken: false,
            is_journal_woken: false,
        });
    }

    pub(crate) fn crash(&mut self, crash: Crash, until: Nanos, stage: &mut Stage) {
        let rng = &mut stage.rng;
        stage.model.note_crash(self.index, crash);
        let Some(mut process) = self.process.take() else {
            let seed = rng.u64(..);
            return (self.machine).crash_recovering(crash, rng, || self.open(seed));
        };
        if rng.bool() {
            self.machine.halt_within(6, rng);
            while process.simulated.poll_journal() {}
        }
        self.machine.crash(crash);
        if let Some(socket) = &mut process.simulated.network().socket {
            crash.strike(socket, rng);
        }
        process.end(&mut self.machine, until, stage);
    }

    pub(crate) fn start_closing(&mut self, since: Nanos, next_process_at: Nanos) {
        if let Some(process) = self.process.as_mut().filter(|it| it.closing.is_none()) {
            trace!("starts to close");
            process.application.note_closing();
            process.simulated.start_close();
            process.closing = Some(Closing {
                since,
                next_process_at,
            });
            process.wake();
        }
    }

    fn finish_closing(&mut self, report: CloseReport, stage: &mut Stage) {
        let mut process = self.process.take().expect("it was closing");
        process.poll_receiver(stage);
        while process.is_receiver_woken {
            process.poll_receiver(stage);
        }
        process.application.take_last_verdict(stage);
        trace!("has closed: {report}");
        Happening::OrderlyClose.count();
        stage.model.note_close(self.index);
        self.last_close = Some(report);
        let closing = process.closing.expect("only asking closes a session");
        if stage.now - closing.since >= self.plan.close_timeout {
            stage.model.note_trouble(Trouble::Outage);
        }
        process.end(&mut self.machine, closing.next_process_at, stage);
    }
}

impl Process {
    fn wake(&mut self) {
        self.reactor_due_at = AT_ONCE;
        self.is_journal_woken = true;
    }

    fn poll_reactor(&mut self, is_inline: bool, stage: &mut Stage) {
        let now = stage.now;
        if let Some(socket) = &mut self.simulated.network().socket {
            socket.begin_turn(now);
        }
        let work = match is_inline {
            true => (self.simulated).poll(now, &mut self.application.handler(stage)),
            false => self.simulated.poll_reactor(now),
        };
        self.has_connected |= self.simulated.session().state() == State::Connected;
        self.reactor_due_at = self.simulated.deadline();
        if work > 0 {
            self.wake();
            self.is_receiver_woken = !is_inline;
        }
        self.note_if_caught_up(stage);
    }

    fn poll_receiver(&mut self, stage: &mut Stage) {
        let work = (self.simulated).poll_receiver(&mut self.application.handler(stage));
        self.is_receiver_woken = work > 0;
        if self.is_receiver_woken {
            self.wake();
        }
        self.note_if_caught_up(stage);
    }

    fn note_if_caught_up(&mut self, stage: &Stage) {
        let is_idle = self.reactor_due_at > stage.now && !self.is_receiver_woken;
        let socket = &self.simulated.network().socket;
        if is_idle && socket.as_ref().is_none_or(Socket::is_drained) {
            self.application.note_caught_up(&stage.model);
        }
    }

    fn end(mut self, machine: &mut Machine, until: Nanos, stage: &mut Stage) {
        let counters = self.simulated.session().counters();
        Happening::Overflow.add(counters.overflows);
        Happening::Retransmission.add(counters.retransmissions);
        Happening::DuplicateDroppedByClient.add(counters.duplicates);
        self.application.end(&mut stage.model);
        machine.starts_at = until;
    }
}
