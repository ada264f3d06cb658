//! What the broker's host and a client's have in common: a disk, and a process that can end.

use std::fmt::Display;

use fastrand::Rng;
use spinwire_runtime::Nanos;
use spinwire_runtime::log::{SimulatedDisk, Storage};

use crate::model::check;
use crate::network::{AT_ONCE, Socket};
use crate::tally::Happening;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Crash {
    ProcessDeath,
    PowerLoss,
}

impl Crash {
    pub(crate) fn draw(rng: &mut Rng) -> Self {
        [Self::ProcessDeath, Self::PowerLoss][rng.usize(..2)]
    }

    /// The kernel closes a dead process's sockets. After a power loss, a peer hears nothing, or
    /// gets a reset from the rebooted machine.
    pub(crate) fn strike(self, socket: &mut Socket, rng: &mut Rng) {
        if self == Self::PowerLoss {
            socket.cut(false, rng.bool());
        }
    }
}

pub(crate) struct Machine {
    disk: SimulatedDisk,
    is_full: bool,
    syncs_fail: bool,
    /// When the process starts, if it is not running.
    pub(crate) starts_at: Nanos,
}

impl Machine {
    pub(crate) fn new(rng: &mut Rng) -> Self {
        Self {
            disk: SimulatedDisk::new(rng.u64(..)),
            is_full: false,
            syncs_fail: false,
            starts_at: AT_ONCE,
        }
    }

    pub(crate) fn storage(&self) -> Box<dyn Storage> {
        Box::new(self.disk.clone())
    }

    /// Only a full disk excuses a failure to start.
    pub(crate) fn started<T>(&mut self, attempt: Result<T, impl Display>) -> Option<T> {
        if let Err(error) = &attempt {
            check!(self.is_full, NothingLost, "it cannot start: {error}");
            trace!("cannot start: {error}");
            self.starts_at = Nanos::NEVER;
        }
        attempt.ok()
    }

    /// Has the disk stop within the next `operations`. A crash must follow.
    pub(crate) fn halt_within(&self, operations: u64, rng: &mut Rng) {
        self.disk.halt_after(rng.u64(..operations));
    }

    pub(crate) fn crash(&self, crash: Crash) {
        trace!("crashes: {crash:?}");
        match crash {
            Crash::ProcessDeath => {
                Happening::ProcessDeath.count();
                self.disk.crash_process();
            }
            Crash::PowerLoss => {
                Happening::PowerLoss.count();
                self.disk.lose_power();
            }
        }
    }

    /// Crashes in the middle of `open`, or just after it.
    pub(crate) fn crash_recovering<T, E>(
        &self,
        crash: Crash,
        rng: &mut Rng,
        open: impl FnOnce() -> Result<T, E>,
    ) {
        self.halt_within(30, rng);
        let attempt = open();
        Happening::CrashInRecovery.count_if(attempt.is_err());
        self.crash(crash);
    }

    pub(crate) fn fail_syncs(&mut self, fail: bool) {
        self.syncs_fail = fail;
        self.disk.fail_syncs(fail);
    }

    pub(crate) fn syncs_fail(&self) -> bool {
        self.syncs_fail
    }

    pub(crate) fn is_full(&self) -> bool {
        self.is_full
    }

    pub(crate) fn used(&self) -> u64 {
        self.disk.used()
    }

    /// Space that the log gives back stays its own to use again.
    pub(crate) fn fill(&mut self) {
        self.is_full = true;
        self.disk.set_capacity(self.disk.used());
    }

    pub(crate) fn make_room(&mut self) {
        self.is_full = false;
        self.disk.set_capacity(u64::MAX);
        if self.starts_at == Nanos::NEVER {
            self.starts_at = AT_ONCE;
        }
    }
}
