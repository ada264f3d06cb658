//! Flows: windows, settlement, failover, rebinding and browsing.

use spinwire_broker::protocol::Status;
use spinwire_broker::{AccessType, DEFAULT_VPN, Permission, QueueConfig};
use spinwire_codec::assured::{Bind, FlowType, Message, OpenPublisher, Outcome, ReplayStart};

use crate::rig::{NOTHING, OK, Q, Rig, ids, queue, texts, to};
use crate::support::{message, subscribe};

pub(crate) fn after(id: u64) -> Bind<'static> {
    Bind {
        last_id_received: Some(id),
        ..to("q")
    }
}

fn of_type(flow_type: FlowType, bind: Bind<'_>) -> Bind<'_> {
    let flow_type = Some(flow_type);
    Bind { flow_type, ..bind }
}

fn shared() -> Rig {
    Rig::with([QueueConfig {
        access_type: AccessType::NonExclusive,
        ..queue("q", &[])
    }])
}

#[test]
fn the_window_and_the_limit_on_unsettled_messages_hold_deliveries_back() {
    let mut rig = Rig::with([QueueConfig {
        max_unacknowledged: 3,
        ..queue("q", &[])
    }]);
    rig.fill(Q, &["a", "b", "c", "d", "e"]);
    let flow = rig.bind(Bind {
        window: 0,
        ..to("q")
    });
    assert_eq!(rig.hear(flow.client), NOTHING);
    rig.ack(flow, 0, 2, &[]);
    let first = rig.take(flow);
    let id = first[0].id;
    assert_eq!(
        (texts(&first), ids(&first)),
        (vec!["a", "b"], vec![id, id + 1])
    );
    assert_eq!(
        (first[0].header.previous_id, first[1].header.previous_id),
        (0, id)
    );
    rig.ack(flow, id + 1, 2, &[]);
    assert_eq!(rig.hear(flow.client), ["c"]);
    assert_eq!(rig.depth("q"), (5, 3));
    rig.accept(flow, id + 1, id + 1);
    assert_eq!(rig.hear(flow.client), ["d"]);
}

#[test]
fn a_range_settles_only_what_its_own_flow_was_sent() {
    let mut rig = shared();
    let (left, right) = (rig.bind(to("q")), rig.bind(to("q")));
    rig.fill(Q, &["a", "b", "c", "d"]);
    assert_eq!(rig.hear(left.client), ["a", "c"]);
    assert_eq!(rig.hear(right.client), ["b", "d"]);
    rig.accept(left, u64::MAX, 0);
    assert_eq!(rig.depth("q"), (4, 4));
    rig.accept(left, 0, u64::MAX);
    assert_eq!(rig.depth("q"), (2, 2));
    rig.cut(right.client);
    assert_eq!(rig.hear(left.client), ["b'", "d'"]);
}

#[test]
fn a_standby_takes_over_in_order() {
    let mut rig = Rig::new();
    let first = rig.bind(Bind {
        window: 3,
        ..to("q")
    });
    let standby = rig.bind(Bind {
        want_flow_updates: Some(true),
        ..to("q")
    });
    rig.fill(Q, &["a", "b", "c", "d"]);
    let taken = rig.take(first);
    assert_eq!(rig.hear(standby.client), NOTHING);
    rig.accept(first, taken[1].id, taken[1].id);
    rig.cut(first.client);
    assert_eq!(rig.hear(standby.client), ["active true", "a'", "c'", "d"]);
}

#[test]
fn a_rebind_keeps_the_ids_that_the_client_holds() {
    let mut rig = Rig::new();
    rig.fill(Q, &["a", "b", "c", "d"]);
    let old = rig.bind(to("q"));
    let held = rig.take(old);
    rig.accept(old, held[1].id, held[1].id);
    rig.cut(old.client);

    // The last never arrived, and the client has no room for it.
    let new = rig.bind(Bind {
        window: 0,
        ..after(held[2].id)
    });
    let repeated = rig.take(new);
    assert_eq!(texts(&repeated), ["a'", "c'"]);
    assert_eq!(ids(&repeated), [held[0].id, held[2].id]);
    assert_eq!(repeated[0].header.previous_id, 0);
    rig.accept(new, 0, held[2].id);
    let rest = rig.take(new);
    assert_eq!(texts(&rest), ["d'"]);
    assert!(rest[0].id > held[3].id);
    assert_eq!(rest[0].header.ack_message_id, held[3].header.ack_message_id);
    assert_eq!(rig.depth("q"), (1, 1));
}

#[test]
fn a_rebind_gets_another_flows_messages_only_under_new_ids() {
    let mut rig = shared();
    let client = rig.client();
    (0..2).for_each(|_| _ = rig.bind_on(client, to("q")).unwrap());
    let probe = rig.bind(to("q"));
    rig.fill(Q, &["a", "b", "c"]);
    let last = rig.take(probe)[0].id;
    rig.cut(client);
    rig.cut(probe.client);
    let flow = rig.bind(after(last - 1));
    let deliveries = rig.take(flow);
    assert_eq!(texts(&deliveries), ["b'", "a'", "c'"]);
    assert_eq!(ids(&deliveries), [last - 1, last + 1, last + 2]);
}

#[test]
fn a_message_whose_failure_was_lost_with_the_link_comes_back() {
    let mut rig = Rig::new();
    rig.fill(Q, &["a"]);
    let old = rig.bind(of_type(FlowType::NegativeOutcomes, to("q")));
    let id = rig.take(old)[0].id;
    rig.cut(old.client);
    let new = rig.bind(of_type(FlowType::NegativeOutcomes, after(id)));
    assert_eq!(ids(&rig.take(new)), [id]);
    rig.wait(32);
    assert_eq!(ids(&rig.take(new)), [id + 1]);
}

#[test]
fn failed_and_rejected_messages_end_in_the_dead_message_queue() {
    let limited = QueueConfig {
        max_redelivery: 3,
        ..queue("q", &[])
    };
    let mut rig = Rig::with([limited, queue("#DEAD_MSG_QUEUE", &[])]);
    rig.fill(Q, &["failed", "rejected"]);
    let flow = rig.bind(of_type(FlowType::NegativeOutcomes, to("q")));
    let mut seen = Vec::new();
    while let deliveries @ [_, ..] = &rig.take(flow)[..] {
        for delivery in deliveries {
            let outcome = match delivery.text.starts_with("failed") {
                true => Outcome::Failed,
                false => Outcome::Rejected,
            };
            rig.settle(flow, delivery.id, delivery.id, outcome);
            seen.push(delivery.clone());
        }
    }
    let expected = ["failed", "rejected", "failed'", "failed''", "failed'''"];
    assert_eq!(texts(&seen), expected);
    assert!(ids(&seen).is_sorted_by(|a, b| a < b));
    rig.crash();
    assert_eq!(rig.depth("q"), (0, 0));
    assert_eq!(rig.drain("#DEAD_MSG_QUEUE"), ["rejected", "failed"]);
}

#[test]
fn a_lost_flow_does_not_count_against_what_it_never_confirmed() {
    let mut rig = Rig::with([QueueConfig {
        max_redelivery: 1,
        ..queue("q", &[])
    }]);
    rig.fill(Q, &["poison", "innocent"]);
    for _ in 0..2 {
        let flow = rig.bind(to("q"));
        rig.cut(flow.client);
    }
    assert_eq!(rig.drain("q"), ["innocent''"]);
    assert_eq!(rig.core.counters().messages_dead, 1);
}

#[test]
fn a_browser_removes_only_what_it_acknowledges_and_may() {
    let mut rig = Rig::with([QueueConfig {
        owner: Some("ann".into()),
        others_permission: Permission::Read,
        ..queue("q", &[])
    }]);
    rig.fill(Q, &["a", "b", "c"]);
    let browser = rig.bind(of_type(
        FlowType::Browser,
        Bind {
            window: 2,
            ..to("q")
        },
    ));
    let seen = rig.take(browser);
    assert_eq!((texts(&seen), rig.depth("q")), (vec!["a", "b"], (3, 0)));
    rig.cut(browser.client);
    let browser = rig.bind(of_type(FlowType::Browser, after(seen[1].id)));
    assert_eq!(rig.hear(browser.client), ["c"]);
    rig.accept(browser, seen[1].id, seen[1].id);

    let reader = rig.user("bob");
    let reader = rig
        .bind_on(reader, of_type(FlowType::Browser, to("q")))
        .unwrap();
    assert_eq!(rig.hear(reader.client), ["a", "c"]);
    rig.accept(reader, 0, u64::MAX);
    assert_eq!(rig.drain("q"), ["a", "c"]);
}

#[test]
fn a_no_local_flow_leaves_its_own_messages_to_others_or_else_drops_them() {
    let mut rig = shared();
    let flow = rig.bind(Bind {
        no_local: true,
        ..to("q")
    });
    let mut own = rig.open(flow.client, OpenPublisher::default()).unwrap();
    rig.publish(&mut own, Q, &["dropped"]);
    rig.fill(Q, &["foreign"]);
    assert_eq!(rig.hear(flow.client), ["ack 1", "foreign"]);
    let other = rig.bind(to("q"));
    rig.publish(&mut own, Q, &["a", "b"]);
    assert_eq!(rig.hear(other.client), ["a", "b"]);
}

#[test]
fn disabling_or_deleting_a_queue_unbinds_its_flows_and_no_others() {
    let mut rig = Rig::with([queue("q", &[]), queue("r", &[])]);
    rig.fill(Q, &["a"]);
    let client = rig.bind(to("r")).client;
    let flow = rig.bind_on(client, to("q")).unwrap();
    let id = rig.take(flow)[0].id;
    rig.core.set_queue_enabled(DEFAULT_VPN, "q", false).unwrap();
    assert_eq!(rig.hear(client), ["unbind 503 Queue Shutdown"]);
    assert_eq!(
        rig.bind_on(client, after(id)).unwrap_err(),
        "503 Queue Shutdown"
    );
    rig.core.set_queue_enabled(DEFAULT_VPN, "q", true).unwrap();
    let flow = rig.bind_on(client, after(id)).unwrap();
    assert_eq!(ids(&rig.take(flow)), [id]);

    rig.core.delete_queue(DEFAULT_VPN, "q").unwrap();
    assert_eq!(rig.hear(client), ["unbind 503 Unknown Queue"]);
    assert_eq!(
        rig.bind_on(client, to("q")).unwrap_err(),
        "503 Unknown Queue"
    );
    rig.unbind(flow);
    rig.fill("#P2P/QUE/r", &["b"]);
    assert_eq!(rig.hear(client), ["b"]);
    assert_eq!(rig.core.counters().spooled_messages, 1);
}

#[test]
fn a_bind_that_cannot_be_served_is_refused_with_the_reason() {
    let mut rig = Rig::with([QueueConfig {
        max_flows: 1,
        ..queue("q", &[])
    }]);
    let client = rig.bind(to("q")).client;
    let selector = Some("a = 1".into());
    let replay_start = Some(ReplayStart::Beginning);
    for (bind, refusal) in [
        (
            Bind {
                selector,
                ..to("q")
            },
            "400 Invalid Selector: this broker has no selectors",
        ),
        (
            Bind {
                replay_start,
                ..to("q")
            },
            "503 Replay Disabled",
        ),
        (after(u64::MAX), "400 Invalid Message Id"),
        (to("q"), "503 Max clients exceeded for queue"),
    ] {
        let answer = rig.bind_on(client, bind).unwrap_err();
        assert!(answer.starts_with(refusal), "{answer}");
    }
}

#[test]
fn a_bind_repeated_while_the_disk_is_slow_makes_one_flow() {
    let mut rig = Rig::new();
    let client = rig.client();
    (0..2).for_each(|_| rig.tell(client, Some(7), Message::Bind(to("q"))));
    assert_eq!(rig.hear(client), [OK]);
    assert_eq!(rig.status("q").flows, 1);
}

#[test]
fn a_slow_client_gets_large_messages_a_few_at_a_time_beside_its_direct_ones() {
    let mut rig = Rig::new();
    let large = "x".repeat(300_000);
    rig.fill(Q, &[large.as_str(); 20]);
    let flow = rig.bind(Bind {
        window: 0,
        ..to("q")
    });
    rig.ack(flow, 0, 255, &[]);
    rig.send(
        flow.client,
        &[subscribe("t"), message("t", "direct")].concat(),
    );
    for _ in 0..100 {
        rig.step_disk();
        rig.core.handle_timeout(rig.now);
    }
    assert_eq!(rig.depth("q"), (20, 1));
    assert_eq!(rig.core.status(flow.client), Status::Open);
    let heard = rig.hear(flow.client);
    assert_eq!((heard.len(), heard[2].as_str()), (22, "t: direct"));
}

#[test]
fn a_bind_that_claims_a_huge_id_does_not_lock_out_later_rebinds() {
    let mut rig = Rig::new();
    rig.fill(Q, &["a"]);
    let mut last = u64::MAX / 4;
    for _ in 0..3 {
        let flow = rig.bind(after(last));
        last = rig.take(flow)[0].id;
        rig.crash();
    }
    assert!(last > u64::MAX / 4);
}
