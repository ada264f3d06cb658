//! Which thread runs where, and how it waits.

use std::collections::HashSet;
use std::{fmt, thread};

use anyhow::{Result, ensure};
use spinwire::WaitStrategy;
use spinwire_runtime::available_cores;

use crate::exit::Usage;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Mode {
    /// The application's own
    Inline,
    /// A reactor's, with rings between it and the application
    Detached,
}

/// A thread's core and wait strategy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Seat {
    pub(super) core: usize,
    pub(super) wait: WaitStrategy,
}

impl fmt::Display for Seat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on core {}", self.wait, self.core)
    }
}

pub(super) struct Plan {
    pub(super) reactor: Seat,
    /// Absent inline, where the application's thread is the reactor.
    pub(super) application: Option<Seat>,
    /// Absent unless it is embedded.
    pub(super) broker: Option<Seat>,
}

impl Plan {
    /// With no `cores`, it chooses among those that the process may use.
    pub(super) fn new(
        mode: Mode,
        embedded: bool,
        wait: WaitStrategy,
        cores: &[usize],
    ) -> Result<Self> {
        let is_detached = mode == Mode::Detached;
        let threads = 1 + usize::from(is_detached) + usize::from(embedded);
        let distinct = cores.iter().collect::<HashSet<_>>().len();
        ensure!(
            distinct == cores.len(),
            Usage::new("--cores names a core twice")
        );
        ensure!(
            cores.len() <= threads,
            Usage::new(format!(
                "--cores names more cores than there are threads ({threads})"
            ))
        );
        let cores = match cores {
            [] => usable_cores(threads)?,
            given => given.to_vec(),
        };
        let seats = seats(threads, &cores, wait);
        if let Some(shared) = seats.iter().find(|seat| seat.wait != wait) {
            log::warn!(
                "there are more threads ({threads}) than cores ({}), so those that share core {} \
                 block instead of spinning",
                cores.len(),
                shared.core
            );
        }
        Ok(Self {
            reactor: seats[0],
            application: is_detached.then(|| seats[1]),
            broker: embedded.then(|| seats[threads - 1]),
        })
    }

    /// The thread that syncs the broker's files is not pinned. With no core to spare, it needs the
    /// broker to give way.
    pub(super) fn make_room_for_syncs(&mut self) {
        let threads = 2 + usize::from(self.application.is_some());
        let is_crowded = thread::available_parallelism().map_or(1, usize::from) <= threads;
        let spins = |seat: &&mut Seat| is_crowded && never_sleeps(seat.wait);
        if let Some(broker) = self.broker.as_mut().filter(spins) {
            broker.wait = WaitStrategy::Block;
        }
    }
}

/// The last cores, since the first tend to serve interrupts, and no more than a container's quota
/// can keep busy.
fn usable_cores(wanted: usize) -> Result<Vec<usize>> {
    let mut cores = available_cores();
    ensure!(
        !cores.is_empty(),
        "cannot find the usable cores; name them with --cores"
    );
    let quota = thread::available_parallelism().map_or(1, usize::from);
    Ok(cores.split_off(cores.len().saturating_sub(wanted.min(quota))))
}

/// Each thread gets a core of its own while they last. The rest share the last core, where a thread
/// that never sleeps would starve the others.
fn seats(threads: usize, cores: &[usize], wait: WaitStrategy) -> Vec<Seat> {
    let last = cores.len() - 1;
    let seat = |thread: usize| Seat {
        core: cores[thread.min(last)],
        wait: match never_sleeps(wait) && threads > cores.len() && thread >= last {
            true => WaitStrategy::Block,
            false => wait,
        },
    };
    (0..threads).map(seat).collect()
}

fn never_sleeps(wait: WaitStrategy) -> bool {
    matches!(wait, WaitStrategy::BusySpin | WaitStrategy::Yield)
}

#[cfg(test)]
mod tests {
    use super::WaitStrategy::{Block, BusySpin, Sleep};

    #[test]
    fn a_thread_spins_only_on_a_core_of_its_own() {
        let seats = |threads, cores, wait| {
            let seats = super::seats(threads, cores, wait).into_iter();
            seats.map(|seat| (seat.core, seat.wait)).collect::<Vec<_>>()
        };
        assert_eq!(seats(2, &[4, 7], BusySpin), [(4, BusySpin), (7, BusySpin)]);
        assert_eq!(
            seats(3, &[4, 7], BusySpin),
            [(4, BusySpin), (7, Block), (7, Block)]
        );
        assert_eq!(seats(2, &[4], BusySpin), [(4, Block), (4, Block)]);
        assert_eq!(seats(2, &[4], Sleep), [(4, Sleep), (4, Sleep)]);
    }
}
