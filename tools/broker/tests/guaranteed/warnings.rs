//! What the operator is told of messages that are refused or destroyed.

use std::cell::RefCell;

use log::{LevelFilter, Log, Metadata, Record};
use spinwire_broker::protocol::BrokerCore;
use spinwire_broker::{BrokerConfig, QueueConfig};
use spinwire_codec::assured::Outcome;

use crate::rig::{NOTHING, Q, Rig, queue, to};
use crate::support::message;

thread_local! {
    static WARNINGS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

struct Recorder;

impl Log for Recorder {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        WARNINGS.with_borrow_mut(|warnings| warnings.push(record.args().to_string()));
    }

    fn flush(&self) {}
}

fn start(queue: QueueConfig, memory_limit: usize) -> Rig {
    log::set_logger(&Recorder).ok();
    log::set_max_level(LevelFilter::Warn);
    WARNINGS.take();
    let config = BrokerConfig {
        queues: vec![queue],
        memory_limit,
        ..BrokerConfig::default()
    };
    Rig::around(BrokerCore::new(config, 1).unwrap(), None)
}

#[test]
fn a_queue_reports_its_losses_once_a_second() {
    let small = QueueConfig {
        quota: 200,
        max_message_size: 150,
        dead_message_queue: "typo".into(),
        ..queue("q", &[])
    };
    let mut rig = start(small, 1 << 20);
    let missing = r#"the dead message queue "typo" of queue "q" does not exist"#;
    assert_eq!(WARNINGS.take(), [missing]);
    let (fits, too_large) = ("x".repeat(100), "x".repeat(151));
    rig.fill(Q, &[&fits, &fits, &too_large]);
    let flow = rig.bind(to("q"));
    rig.send(flow.client, &message(Q, &fits));
    let id = rig.take(flow)[0].id;
    rig.settle(flow, id, id, Outcome::Rejected);
    rig.run();
    assert_eq!(WARNINGS.take(), NOTHING);
    rig.wait(3);
    let expected = [
        "is over its quota; messages turned away: 2",
        "takes no message over 150 bytes; messages turned away: 1",
        r#"has no dead message queue "typo"; dead messages deleted: 1"#,
    ];
    let expected = expected.map(|loss| format!(r#"queue "q" in VPN "default" {loss}"#));
    assert_eq!(WARNINGS.take(), expected);
}

#[test]
fn a_full_spool_is_reported_even_if_the_broker_stops_at_once() {
    let mut rig = start(queue("q", &[]), 10);
    rig.fill(Q, &["a", "b"]);
    rig.core.close();
    let expected = "the spool is full; messages turned away: 2";
    assert_eq!(WARNINGS.take(), [expected]);
}

#[test]
fn a_queue_cannot_promise_larger_messages_than_the_broker_takes() {
    let large = QueueConfig {
        max_message_size: 30_000_001,
        ..queue("large", &[])
    };
    let error = Rig::new().core.create_queue(&large).unwrap_err();
    assert!(error.to_string().contains("over 30000000 bytes"), "{error}");
}
