//! The real client and broker on a simulated network, disk and clock, checked against a model.
//! `docs/simulation.md` says what is simulated and what is checked.

#[macro_use]
mod trace;

mod application;
mod broker;
mod client;
mod ending;
mod faults;
mod machine;
mod model;
mod network;
mod runner;
mod scenario;
mod tally;
mod tap;
mod world;

use std::env;

const QUICK_SEEDS: u64 = 4000;

fn number_from(variable: &str) -> Option<u64> {
    let text = env::var(variable).ok()?;
    let number = text.parse();
    Some(number.unwrap_or_else(|error| panic!("{variable}={text:?}: {error}")))
}

#[test]
fn every_promise_holds() {
    if let Some(seed) = number_from("SPINWIRE_SEED") {
        let (trace, result) = trace::record(|| runner::run(seed));
        print!("{trace}");
        return result.unwrap_or_else(|failure| panic!("{failure}"));
    }
    let seeds = number_from("SPINWIRE_SEEDS").unwrap_or(QUICK_SEEDS);
    let (tally, failures) = runner::run_all(0..seeds);
    println!("{tally}");
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
    if seeds >= QUICK_SEEDS {
        assert_eq!(tally.missing(), [], "these never happened");
    }
}

#[test]
fn a_seed_always_gives_the_same_trace() {
    let trace_of = |seed| trace::record(|| runner::run(seed)).0;
    let mut previous = String::new();
    for seed in 0..30 {
        let trace = trace_of(seed);
        assert!(trace == trace_of(seed), "seed {seed} gave two traces");
        assert!(trace != previous, "seed {seed} repeated the one before");
        previous = trace;
    }
}

/// Otherwise a failure would not come back in the replay, which is the only run that is traced.
#[test]
fn tracing_changes_nothing() {
    for seed in 0..30 {
        runner::run(seed).ok();
        let untraced = tally::take();
        trace::record(|| runner::run(seed).ok());
        assert_eq!(tally::take(), untraced, "seed {seed}");
    }
}
