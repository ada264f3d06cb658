//! `perf`

use rustix::process::Signal;

use crate::Bus;
use crate::process::{Outcome, Process, command, run};

/// The rest of the report's line with this label.
fn row<'a>(outcome: &'a Outcome, label: &str) -> &'a str {
    let mut rows = outcome.text().lines();
    rows.find_map(|row| row.strip_prefix(label)).unwrap().trim()
}

#[test]
fn both_modes_report_on_an_embedded_broker() {
    for mode in ["inline", "detached"] {
        let outcome = run(&format!("perf --mode {mode} --wait block --count 100"), "");
        outcome.ended(0, "measuring");
        assert!(row(&outcome, "client").starts_with(mode));
        assert!(row(&outcome, "broker").starts_with("embedded, block"));
        assert!(row(&outcome, "rate").contains("msg/s"));
        assert!(row(&outcome, "latency").contains("p99.9"));
        assert!(row(&outcome, "allocations").ends_with("per message"));
        assert!(outcome.text().contains('█') && !outcome.text().contains('\x1b'));
    }
}

#[test]
fn a_schedule_sends_the_count_through_the_given_broker() {
    let bus = Bus::new();
    let outcome = bus.run("perf --wait block --rate 1000 --count 100 --size 3", "");
    assert!(row(outcome.ended(0, "measuring"), "delivery").contains("all 100 messages"));
    // As many again warm up.
    assert_eq!(bus.0.counters().messages_out, 200);
    assert_eq!(row(&outcome, "allocations"), "0 per message");
}

#[test]
fn allocations_are_really_counted() {
    let outcome = Bus::new().run(
        "perf --wait block --mode detached --count 3 --size 8MiB",
        "",
    );
    let row = row(
        outcome.ended(0, "messages this large allocate"),
        "allocations",
    );
    assert!(row.split(' ').next().unwrap().parse::<f64>().unwrap() >= 1.0);
}

#[test]
fn messages_that_do_not_come_back_are_a_failure() {
    let bus = Bus::new();
    let words = format!(
        "perf --wait block --count 10 --url {}?no_local=true",
        bus.0.url()
    );
    run(&words, "").ended(1, "only 0 of 10 messages came back");
}

#[test]
fn a_rate_that_cannot_be_held_is_a_failure() {
    run("perf --wait block --rate 1000000000000 --duration 10ms", "").ended(1, "could not be held");
}

#[test]
fn a_persistent_run_says_where_messages_are_kept_and_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let on_disk = format!("synced to disk in {}", folder.path().display());
    for (options, place) in [
        ("", &*on_disk),
        ("--in-memory --mode detached", "in memory"),
    ] {
        let mut perf = command(&format!(
            "perf --persistent --wait block --count 100 {options}"
        ));
        let outcome = Process::spawn(perf.env("TMPDIR", folder.path())).finish();
        assert!(row(outcome.ended(0, "measuring"), "messages").contains(place));
        assert!(row(&outcome, "rate").contains("msg/s"));
        assert!(row(&outcome, "latency").contains("p99.9"));
        assert!(row(&outcome, "allocations").ends_with("per message"));
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn a_persistent_run_deletes_its_queue_even_when_interrupted() {
    let bus = Bus::new();
    let perf = bus.start("perf --persistent --wait block --rate 1000 --duration 60");
    bus.wait_until(|counters| counters.deliveries > 0);
    perf.signal(Signal::INT);
    perf.finish().ended(130, "interrupted");
    assert_eq!(bus.0.counters().endpoints, 0);
}
