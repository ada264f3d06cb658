//! Publisher flows, and where their messages go.

use spinwire_broker::protocol::{BrokerCore, Status};
use spinwire_broker::{BrokerConfig, DEFAULT_VPN, QueueConfig, RejectOnDiscard};
use spinwire_codec::SubscriptionAction::{Add, Remove};
use spinwire_codec::assured::{Message, OpenPublisher};
use spinwire_codec::{DeliveryMode, Text};

use crate::rig::{NOTHING, OK, Q, Rig, SEGMENT, queue, texts, to};
use crate::support::{guaranteed, message, subscribe};

const UNKNOWN_FLOW: &str = "400 Unknown Flow Name";

#[test]
fn nothing_is_acknowledged_or_delivered_before_the_sync() {
    let mut rig = Rig::with([queue("q", &["t"])]);
    let (flow, subscriber) = (rig.bind(to("q")), rig.client());
    rig.send(subscriber, &subscribe("t"));
    assert_eq!(rig.hear(subscriber), [OK]);
    let mut publisher = rig.publisher();
    let syncs = rig.disk.syncs();
    rig.publish(&mut publisher, "t", &["a", "b", "c"]);
    rig.turn();
    for client in [publisher.flow.client, flow.client, subscriber] {
        assert_eq!(rig.heard(client), NOTHING);
    }
    assert_eq!(rig.hear(publisher.flow.client), ["ack 3"]);
    assert_eq!(rig.disk.syncs(), syncs + 1);
    assert_eq!(rig.heard(flow.client), ["a", "b", "c"]);
    assert_eq!(rig.heard(subscriber), ["t: a", "t: b", "t: c"]);
}

#[test]
fn a_new_flow_opens_at_once_and_writes_nothing() {
    let mut rig = Rig::new();
    let mut busy = rig.publisher();
    rig.publish(&mut busy, Q, &["unsynced"]);
    let client = rig.client();
    rig.tell(
        client,
        None,
        Message::OpenPublisher(OpenPublisher::default()),
    );
    rig.turn();
    assert_eq!(rig.heard(client), [OK]);
    rig.run();
    let syncs = rig.disk.syncs();
    let idle = rig.publisher();
    rig.cut(idle.flow.client);
    rig.wait(62);
    assert_eq!(rig.disk.syncs(), syncs);
    assert_eq!(rig.resume(&idle, 0).unwrap_err(), UNKNOWN_FLOW);
}

#[test]
fn a_duplicate_is_answered_and_a_gap_is_asked_for() {
    let mut rig = Rig::new();
    let flow = rig.publisher().flow;
    let mut send = |id, payload, again| {
        rig.send(flow.client, &guaranteed(flow.id, id, Q, payload, again));
        rig.hear(flow.client).concat()
    };
    assert_eq!(send(1, "a", false), "ack 1");
    assert_eq!(send(1, "a", true), "ack 1");
    assert_eq!(send(3, "c", false), "resend after 1");
    assert_eq!(send(2, "b", true), "ack 2");
    assert_eq!(rig.drain("q"), ["a", "b'"]);
}

#[test]
fn each_rejection_comes_before_any_ack_that_covers_it() {
    let small = QueueConfig {
        quota: 200,
        max_message_size: 100,
        ..queue("small", &["t"])
    };
    let mut rig = Rig::with([queue("q", &["t"]), small]);
    let mut publisher = rig.publisher();
    let (half, large) = ("x".repeat(90), "x".repeat(101));
    rig.publish(&mut publisher, "t", &[&half, &half, &large]);
    rig.publish(&mut publisher, "#P2P/QUE/none", &["a"]);
    rig.publish(&mut publisher, "unmatched", &["b"]);
    let expected = [
        "nack 2 503 Spool Over Quota",
        "nack 3 400 Document Is Too Large",
        "nack 4 400 Queue Not Found",
        "ack 5",
    ];
    assert_eq!(rig.hear(publisher.flow.client), expected);
    assert_eq!((rig.depth("q").0, rig.depth("small").0), (1, 1));
}

#[test]
fn a_queue_may_go_without_instead_of_refusing() {
    let lossy = QueueConfig {
        max_message_size: 1,
        reject_on_discard: RejectOnDiscard::Never,
        ..queue("lossy", &["t"])
    };
    let mut rig = Rig::with([queue("q", &["t"]), lossy]);
    assert_eq!(rig.fill("t", &["long"]), "ack 1");
    assert_eq!((rig.depth("q").0, rig.depth("lossy").0), (1, 0));
    assert_eq!(rig.core.counters().messages_not_queued, 1);
}

#[test]
fn a_lost_rejection_stays_one_across_a_reconnect_and_a_restart() {
    for crash in [false, true] {
        let mut rig = Rig::new();
        let mut old = rig.publisher();
        let late = "#P2P/QUE/late";
        let sends = [(Q, "a"), (late, "b"), (Q, "c")];
        sends
            .iter()
            .for_each(|(topic, it)| rig.publish(&mut old, topic, &[it]));
        rig.run();
        rig.core.create_queue(&queue("late", &[])).unwrap();
        rig.run();
        if crash {
            rig.crash();
        }
        let mut new = rig.resume(&old, 0).unwrap();
        assert_eq!(new.last, 1);
        sends[1..]
            .iter()
            .for_each(|(topic, it)| rig.publish(&mut new, topic, &[it]));
        let expected = ["nack 2 400 Queue Not Found", "ack 3"];
        assert_eq!(rig.hear(new.flow.client), expected);
        assert_eq!((rig.depth("q").0, rig.depth("late").0), (2, 0));
        assert_eq!(rig.resume(&old, 2).unwrap().last, 3);
    }
}

#[test]
fn resuming_takes_the_flow_over_and_trusts_what_the_client_saw_acknowledged() {
    let mut rig = Rig::new();
    let mut old = rig.publisher();
    let mut new = rig.resume(&old, 7).unwrap();
    assert_eq!((new.last, &new.name), (7, &old.name));
    rig.publish(&mut old, Q, &["stale"]);
    let expected = ["close 400", "rejected 400 Unknown Flow Id"];
    assert_eq!(rig.hear(old.flow.client), expected);
    rig.publish(&mut new, Q, &["fresh"]);
    assert_eq!(rig.hear(new.flow.client), ["ack 8"]);

    let stranger = rig.user("bob");
    let request = OpenPublisher {
        flow_name: Some(Text::from(&old.name)),
        ..OpenPublisher::default()
    };
    assert_eq!(rig.open(stranger, request).unwrap_err(), UNKNOWN_FLOW);
}

#[test]
fn remembered_flows_are_bounded_and_the_unused_go_first() {
    let mut rig = Rig::new();
    let mut used = rig.publisher();
    rig.publish(&mut used, Q, &["a"]);
    rig.cut(used.flow.client);
    let mut visit = || {
        let publisher = rig.publisher();
        rig.cut(publisher.flow.client);
        publisher
    };
    let unused: Vec<_> = (0..10_000).map(|_| visit()).collect();
    assert_eq!(rig.resume(&unused[0], 0).unwrap_err(), UNKNOWN_FLOW);
    assert!(rig.resume(&unused[1], 0).is_ok());
    let resumed = rig.resume(&used, 0).unwrap();
    assert_eq!(resumed.last, 1);
    rig.cut(resumed.flow.client);
    rig.wait(24 * 60 * 60 + 2);
    assert_eq!(rig.resume(&used, 0).unwrap_err(), UNKNOWN_FLOW);
}

#[test]
fn subscriptions_give_one_copy_and_exceptions_win() {
    let mut rig = Rig::with([queue("q", &["a/>", "a/*", "!a/x*"]), queue("r", &["a/xy"])]);
    for topic in ["a/b", "a/xy", "b"] {
        assert_eq!(rig.fill(topic, &[topic]), "ack 1");
    }
    assert_eq!(rig.drain("q"), ["a/b"]);
    assert_eq!(rig.drain("r"), ["a/xy"]);
}

#[test]
fn a_direct_message_is_promoted() {
    let mut rig = Rig::with([queue("q", &["t"])]);
    let client = rig.client();
    rig.send(
        client,
        &[subscribe("t"), message("t", "a"), message(Q, "b")].concat(),
    );
    assert_eq!(rig.hear(client), [OK, "t: a"]);
    let flow = rig.bind(to("q"));
    let deliveries = rig.take(flow);
    assert_eq!(texts(&deliveries), ["a", "b"]);
    assert_eq!(
        deliveries[0].header.delivery_mode,
        DeliveryMode::NonPersistent
    );
}

#[test]
fn a_disabled_queue_refuses_what_is_addressed_to_it() {
    let strict = QueueConfig {
        reject_on_discard: RejectOnDiscard::Always,
        ..queue("strict", &["s"])
    };
    let mut rig = Rig::with([queue("q", &["t"]), strict]);
    for name in ["q", "strict"] {
        rig.core
            .set_queue_enabled(DEFAULT_VPN, name, false)
            .unwrap();
    }
    assert_eq!(rig.fill(Q, &["a"]), "nack 1 503 Queue Shutdown");
    assert_eq!(rig.fill("s", &["a"]), "nack 1 503 Queue Shutdown");
    assert_eq!(rig.fill("t", &["a"]), "ack 1");
    assert_eq!(rig.depth("q"), (0, 0));
}

#[test]
fn a_publisher_that_outruns_the_disk_waits_and_loses_nothing() {
    let mut rig = Rig::new();
    let flow = rig.publisher().flow;
    let payloads: Vec<_> = (1..=12).map(|n| "x".repeat(n * SEGMENT / 5)).collect();
    let frames = (1..)
        .zip(&payloads)
        .map(|(id, it)| guaranteed(flow.id, id, Q, it, false));
    for part in frames.collect::<Vec<_>>().concat().chunks(5_000) {
        rig.send(flow.client, part);
    }
    rig.turn();
    assert_eq!(rig.core.status(flow.client), Status::Congested);
    rig.core.handle_end_of_input(flow.client, rig.now);
    rig.run();
    assert_eq!(rig.core.status(flow.client), Status::Closing);
    assert_eq!(rig.core.counters().protocol_errors, 0);
    assert!(rig.drain("q") == payloads);
}

#[test]
fn a_broker_in_memory_has_new_names_and_a_limit() {
    let start = |seed| {
        let config = BrokerConfig {
            queues: vec![queue("q", &[])],
            memory_limit: 1_000,
            ..BrokerConfig::default()
        };
        Rig::around(BrokerCore::new(config, seed).unwrap(), None)
    };
    let (mut first, mut second) = (start(1), start(2));
    let (old, _) = (first.publisher(), second.publisher());
    assert_eq!(second.resume(&old, 0).unwrap_err(), UNKNOWN_FLOW);
    assert_ne!(first.router, second.router);

    let large = "x".repeat(600);
    assert!(
        first
            .fill(Q, &[&large, &large])
            .starts_with("nack 2 503 Spool Over Quota")
    );
    assert_eq!(first.drain("q"), [large.as_str()]);
    assert_eq!(first.fill(Q, &[&large]), "ack 1");
}

#[test]
fn a_publisher_waits_while_too_much_for_direct_subscribers_waits_for_a_sync() {
    let mut rig = Rig::new();
    let (mut publisher, subscriber) = (rig.publisher(), rig.client());
    rig.send(subscriber, &subscribe("t"));
    rig.publish(&mut publisher, Q, &["unsynced"]);
    rig.publish(&mut publisher, "t", &["x".repeat(1 << 20).as_str(); 66]);
    rig.turn();
    assert_eq!(rig.core.status(publisher.flow.client), Status::Congested);
    assert_eq!(rig.hear(publisher.flow.client).last().unwrap(), "ack 67");
}

#[test]
fn the_memory_limit_counts_the_entries_in_each_queue() {
    let config = BrokerConfig {
        queues: (0..100).map(|n| queue(&format!("r{n}"), &["t"])).collect(),
        memory_limit: 50_000,
        ..BrokerConfig::default()
    };
    let mut rig = Rig::around(BrokerCore::new(config, 1).unwrap(), None);
    assert!(rig.fill("t", &["x"; 20]).starts_with("nack 20 503"));
    (0..100).for_each(|n| assert!(!rig.drain(&format!("r{n}")).is_empty()));
    assert_eq!(rig.fill("t", &["x"; 5]), "ack 5");
}

#[test]
fn an_exception_holds_in_whatever_order_queues_take_it_up() {
    let names = ["a", "b", "c", "d"];
    let mut rig = Rig::with(names.map(|name| queue(name, &["t/>"])));
    let client = rig.client();
    for (action, name) in [
        (Add, "d"),
        (Add, "a"),
        (Add, "c"),
        (Add, "b"),
        (Remove, "c"),
    ] {
        assert_eq!(rig.change(client, action, name, "!t/x"), OK);
    }
    rig.fill("t/x", &["x"]);
    assert_eq!(names.map(|name| rig.depth(name).0), [0, 0, 1, 0]);
}

#[test]
fn a_message_that_only_direct_subscribers_had_is_not_taken_again_after_a_crash() {
    let mut rig = Rig::new();
    let (mut old, subscriber) = (rig.publisher(), rig.client());
    rig.send(subscriber, &subscribe("t"));
    rig.publish(&mut old, "t", &["a"]);
    rig.turn();
    assert_eq!(rig.heard(subscriber), [OK]);
    assert_eq!(rig.hear(subscriber), ["t: a"]);
    rig.crash();
    assert_eq!(rig.resume(&old, 0).unwrap().last, 1);
}
