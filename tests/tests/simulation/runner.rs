//! Running many seeds on all cores, and reporting those that fail.

use std::ops::Range;
use std::sync::Mutex;
use std::{panic, thread};

use crate::tally::{self, Happening, Tally};
use crate::world::World;

/// Enough to show whether there is more than one cause.
const MAX_FAILURES: usize = 20;

/// A failed check and a panic in the product both come back as a line that names the seed.
pub(crate) fn run(seed: u64) -> Result<(), String> {
    let outcome = panic::catch_unwind(|| World::new(seed).run());
    Happening::SeedPassed.count_if(outcome.is_ok());
    outcome.map_err(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let reason = formatted.or(panic.downcast_ref::<&str>().copied());
        format!("SPINWIRE_SEED={seed} {}", reason.unwrap_or("panicked"))
    })
}

pub(crate) fn run_all(seeds: Range<u64>) -> (Tally, Vec<String>) {
    let (seeds, failures) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let next_seed = || {
        let goes_on = failures.lock().unwrap().len() < MAX_FAILURES;
        seeds.lock().unwrap().next().filter(|_| goes_on)
    };
    let work = || {
        while let Some(seed) = next_seed() {
            let failure = run(seed).err();
            failures.lock().unwrap().extend(failure);
        }
        tally::take()
    };
    let mut total = Tally::default();
    thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        for worker in workers {
            total.merge(&worker.join().unwrap());
        }
    });
    (total, failures.into_inner().unwrap())
}
