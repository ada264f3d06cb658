//! What flows, transactions and journals leave behind: memory, descriptors, threads and log lines.

use std::fs;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use log::{LevelFilter, Log, Metadata, Record};
use spinwire::{Endpoint, Event, Flow, FlowConfig, FlowState, Outgoing, Permission};
use spinwire_broker::QueueConfig;
use spinwire_tests::{Client, Mode, PATIENCE, alone, descriptors_and_threads, eventually};

use crate::rig::Rig;
use crate::{MISSING, QUEUE, Steps, refusal, refusal_of};

/// The process's resident memory, in pages.
fn resident_pages() -> u64 {
    let sizes = fs::read_to_string("/proc/self/statm").unwrap();
    sizes.split(' ').nth(1).unwrap().parse().unwrap()
}

#[test]
fn binding_and_subscribing_2000_times_without_permission_leaves_nothing() {
    const ROUNDS: u64 = 2000;
    alone(|| {
        let rig = Rig::with([QueueConfig {
            owner: Some("somebody else".into()),
            others_permission: Permission::None,
            ..QueueConfig::new(QUEUE)
        }]);
        Mode::each_of(&Mode::MAIN, |mode| {
            let mut client = rig.bystander(mode);
            // Returns the bytes that the broker read.
            let mut attempt = |rounds| {
                let before = rig.broker().counters().bytes_in;
                for _ in 0..rounds {
                    let denied = refusal(403, "Permission Not Allowed");
                    assert_eq!(refusal_of(client.bind(QUEUE)), denied);
                    assert_eq!(refusal_of(client.subscribe_queue(QUEUE, "a")), denied);
                }
                rig.broker().counters().bytes_in - before
            };
            attempt(100);
            let (one_round, pages) = (attempt(1), resident_pages());
            assert_eq!(attempt(ROUNDS), ROUNDS * one_round, "something was retried");
            // A flow has several pages.
            assert!(resident_pages() < pages + ROUNDS / 4, "memory has grown");
            let status = rig.status(QUEUE).unwrap();
            assert_eq!((status.flows, status.subscriptions), (0, 0));
            client.expect_nothing();
        });
    });
}

#[test]
fn flows_come_back_from_200_connects_with_descriptors_and_threads_flat() {
    alone(|| {
        let (rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
        let settings = format!(
            "journal={}&journal_segment_size=64k",
            folder.path().display()
        );
        let at_rest = descriptors_and_threads();
        Mode::each(|mode| {
            let mut client = Client::connect(mode, &rig.broker().url(), &settings);
            let temporary = FlowConfig::new(Endpoint::temporary_queue()).subscription("a");
            let flows = [QUEUE.into(), temporary].map(|it: FlowConfig| client.bind(it).unwrap());
            let mut transacted = client.open_transacted().unwrap();
            let connected = descriptors_and_threads();
            for _ in 0..200 {
                client.disconnect().unwrap();
                client.reconnect().unwrap();
            }
            client.run_until(|_| flows.iter().all(|it| it.state() != FlowState::Binding));
            assert_eq!(
                flows.each_ref().map(Flow::state),
                [FlowState::Active, FlowState::Active]
            );
            eventually(|| descriptors_and_threads() == connected);
            client.start_unsubscribe("nothing").unwrap();
            client.events_until(|event| matches!(event, Event::Unsubscribed { .. }));
            assert_eq!(rig.status(QUEUE).unwrap().flows, 1);
            rig.fill([1], 8);
            client.expect([1]);
            client
                .publish_in(&mut transacted, "a", Outgoing::bytes(&2_u64.to_le_bytes()))
                .unwrap();
            client.commit(&mut transacted).unwrap();
            client.expect([2]);
            drop((client, flows, transacted));
            eventually(|| descriptors_and_threads() == at_rest);
        });
    });
}

#[test]
fn rejections_reach_the_log_with_growing_gaps_even_with_no_receiver() {
    struct Rejections(AtomicU64);

    impl Log for Rejections {
        fn enabled(&self, _: &Metadata<'_>) -> bool {
            true
        }

        fn log(&self, record: &Record<'_>) {
            let line = record.args().to_string();
            let is_rejection = line.contains("rejected a message: 400 Queue Not Found");
            self.0.fetch_add(is_rejection.into(), Relaxed);
        }

        fn flush(&self) {}
    }

    static LINES: Rejections = Rejections(AtomicU64::new(0));
    alone(|| {
        log::set_logger(&LINES).unwrap();
        log::set_max_level(LevelFilter::Warn);
        let rig = Rig::new();
        for keeps_receiver in [true, false] {
            let mut client = rig.bystander(Mode::Detached);
            let _receiver = Some(client.take_receiver()).filter(|_| keeps_receiver);
            client.enqueue(MISSING, 0..1000, 8);
            client.await_outcomes(PATIENCE).unwrap();
            assert_eq!(LINES.0.swap(0, Relaxed), 10);
        }
    });
}
