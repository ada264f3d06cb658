//! A flow's settings, and what becomes of it when its queue changes.

use std::time::Duration;

use spinwire::{
    AccessType, ConfigError, Context, Endpoint, Error, Event, FlowConfig, FlowState, Message,
    ReplayStart, SendError, Settlement,
};
use spinwire_broker::QueueConfig;
use spinwire_tests::{Mode, PATIENCE, assert_matches, number_of};

use crate::rig::Rig;
use crate::{MISSING, QUEUE, RECEIVER_MODES, Steps, manual, number, refusal, refusal_of, to_queue};

#[test]
fn a_flow_stops_and_starts() {
    Rig::each(|rig, mode| {
        rig.fill(0..10, 8);
        let mut client = rig.connect(mode, "");
        let flow = client.bind(FlowConfig::new(QUEUE).stopped()).unwrap();
        for first in [0, 10, 20] {
            assert_eq!(flow.state(), FlowState::Stopped);
            client.expect_nothing();
            flow.start();
            assert_eq!(flow.state(), FlowState::Active);
            client.expect(first..first + 10);
            flow.stop();
            client.round_trip();
            rig.fill(first + 10..first + 20, 8);
        }
        rig.relay.cut();
        client.await_flow();
        assert_eq!(flow.state(), FlowState::Stopped);
        client.expect_nothing();
    });
}

#[test]
fn no_more_than_the_window_is_on_its_way() {
    for window in [1, 2, 7, 255] {
        Rig::each_of(&Mode::MAIN, |rig, mode| {
            let mut client = rig.connect(mode, "");
            client.bind(FlowConfig::new(QUEUE).window(window)).unwrap();
            client.round_trip();
            rig.relay.stall_answers();
            rig.fill(0..600, 8);
            assert_eq!(rig.status(QUEUE).unwrap().unacknowledged, window.into());
            rig.relay.heal();
            client.expect(0..600);
        });
    }
}

#[test]
fn at_max_unsettled_each_settlement_lets_one_more_come() {
    for limit in [1, 5, 300] {
        Rig::each_of(&Mode::MAIN, |rig, mode| {
            rig.fill(0..400, 8);
            let mut client = rig.connect(mode, "");
            let flow = client.bind(manual().max_unsettled(limit)).unwrap();
            let limit = u64::from(limit);
            let mut receipts = client.receipts(0..limit);
            for next in limit..limit + 3 {
                client.expect_nothing();
                flow.settle(receipts.pop().unwrap(), Settlement::Accepted)
                    .unwrap();
                receipts.extend(client.receipts([next]));
            }
        });
    }
}

#[test]
fn the_limit_on_unsettled_messages_moves_up_to_what_was_configured() {
    Rig::each(|rig, mode| {
        let mut client = rig.connect(mode, "");
        let flow = client.bind(manual().max_unsettled(5)).unwrap();
        flow.set_max_unsettled(0);
        client.round_trip();
        rig.fill(0..10, 8);
        for (limit, numbers) in [(0, 0..0), (2, 0..2), (1, 2..2), (100, 2..5)] {
            flow.set_max_unsettled(limit);
            client.expect(numbers);
            client.expect_nothing();
        }
    });
}

#[test]
fn a_stalled_consumer_gets_two_windows_and_does_not_pause_the_connection() {
    Rig::each_of(RECEIVER_MODES, |rig, mode| {
        rig.fill(0..1000, 500);
        let mut client = rig.connect(mode, "dispatch_ring_size=4k");
        client.bind(FlowConfig::new(QUEUE).window(100)).unwrap();
        client.stall_until(|client| client.counters().messages_received >= 200);
        client
            .publish_confirmed("elsewhere", "".into(), PATIENCE)
            .unwrap();
        client.round_trip();
        let counters = client.counters();
        assert_eq!((counters.messages_received, counters.dropped), (200, 0));
        assert!(counters.overflows > 100);
        client.expect(0..1000);
    });
}

#[test]
fn many_flows_share_a_session_and_outlive_their_handles() {
    let names = Vec::from_iter((0..150).map(|number| number.to_string()));
    Mode::each(|mode| {
        let rig = Rig::with(Vec::from_iter(names.iter().map(QueueConfig::new)));
        let (mut client, mut publisher) = (rig.connect(mode, ""), rig.bystander(Mode::Detached));
        names
            .iter()
            .for_each(|name| drop(client.bind(&name[..]).unwrap()));
        for name in &names {
            publisher.enqueue(name, [0], 8);
            assert_eq!(client.message().message().flow().unwrap().name(), *name);
        }
        client.run_until(|_| {
            names
                .iter()
                .all(|name| rig.status(name).unwrap().depth == 0)
        });
    });
}

#[test]
fn a_standby_takes_over_what_the_active_consumer_left() {
    Rig::each(|rig, mode| {
        let told = || manual().active_indication();
        let (mut first, mut second) = (rig.connect(mode, ""), rig.connect(mode, ""));
        let active = first.bind(told()).unwrap();
        assert_matches!(first.event(), Event::FlowActive(flow) if flow == active);
        let standby = second.bind(told()).unwrap();
        assert_matches!(second.event(), Event::FlowStandby(flow) if flow == standby);
        assert_eq!(
            [active.state(), standby.state()],
            [FlowState::Active, FlowState::Standby]
        );
        rig.fill(0..3, 8);
        active
            .settle(first.receipts(0..3)[1], Settlement::Accepted)
            .unwrap();
        second.expect_nothing();

        first.close();
        assert_matches!(second.event(), Event::FlowActive(flow) if flow == standby);
        second.expect([0, 2]);
        assert_eq!(
            [active.state(), standby.state()],
            [FlowState::Closed, FlowState::Active]
        );
    });
}

#[test]
fn consumers_share_a_queue_that_is_not_exclusive() {
    let rig = Rig::with([]);
    let mut clients = Mode::MAIN.map(|mode| rig.connect(mode, ""));
    let shared = Endpoint::queue(QUEUE).access_type(AccessType::NonExclusive);
    clients[0].provision(shared).unwrap();
    rig.fill(0..10, 8);
    for (client, numbers) in clients.iter_mut().zip([0..5, 5..10]) {
        client.bind(manual().max_unsettled(5)).unwrap();
        client.expect(numbers);
    }
}

#[test]
fn no_local_declines_the_sessions_own_messages() {
    let rig = Rig::new();
    let mut client = rig.connect(Mode::Detached, "");
    client.bind(FlowConfig::new(QUEUE).no_local()).unwrap();
    client
        .publish_confirmed(to_queue(), "own".into(), PATIENCE)
        .unwrap();
    rig.fill([1], 8);
    client.expect([1]);
}

#[test]
fn browsing_removes_only_what_is_settled_as_accepted() {
    Rig::each(|rig, mode| {
        rig.fill(0..2000, 8);
        let mut client = rig.connect(mode, "");
        let judge =
            |message: &Message<'_>, _: &mut Context<'_>| match number_of(message.attachment()) {
                1 | 1999 => Ok(message.settle(Settlement::Accepted)?),
                2 => Ok(message.settle(Settlement::Rejected)?),
                3 => Err("failed".into()),
                _ => Ok(()),
            };
        client
            .bind_with(FlowConfig::new(QUEUE).browse(), judge)
            .unwrap();
        client.run_until(|_| rig.depth() == 1998);
        client.close();
        let mut consumer = rig.connect(mode, "");
        consumer.bind(QUEUE).unwrap();
        for expected in (0..1999).filter(|&number| number != 1) {
            let message = consumer.message();
            assert_eq!(
                (number(&message), message.message().is_redelivered()),
                (expected, false)
            );
        }
    });
}

#[test]
fn a_browser_carries_on_after_an_outage() {
    Rig::each_of(&Mode::MAIN, |rig, mode| {
        rig.fill(0..10, 8);
        let mut client = rig.connect(mode, "");
        client.bind(FlowConfig::new(QUEUE).browse()).unwrap();
        client.expect(0..10);
        rig.relay.cut();
        client.await_flow();
        rig.fill(10..20, 8);
        client.expect(10..20);
        assert_eq!(rig.depth(), 20);
    });
}

#[test]
fn a_message_counts_its_deliveries_and_keeps_its_replication_id() {
    let rig = Rig::new();
    rig.fill(0..2, 8);
    let mut client = rig.connect(Mode::Detached, "");
    let flow = client.bind(manual()).unwrap();
    let [first, second] = [client.message(), client.message()];
    flow.settle(first.message().receipt().unwrap(), Settlement::Failed)
        .unwrap();
    let deliveries = [first, second, client.message()];
    let counts = deliveries
        .each_ref()
        .map(|it| it.message().delivery_count());
    assert_eq!(counts, [1, 1, 2].map(Some));
    let [first, second, again] =
        deliveries.map(|it| it.message().replication_group_message_id().unwrap());
    assert!(first == again && first != second);
}

#[test]
fn bad_settings_and_missing_features_are_named() {
    let rig = Rig::new();
    let (mut client, queue) = (rig.connect(Mode::Inline, ""), || FlowConfig::new(QUEUE));
    let topic_endpoint = FlowConfig::new(Endpoint::temporary_topic_endpoint("a"));
    for (config, name) in [
        (queue().window(0), "window"),
        (queue().ack_threshold(76), "ack_threshold"),
        (queue().ack_timer(Duration::from_millis(19)), "ack_timer"),
        (queue().ack_timer(Duration::MAX), "ack_timer"),
        (queue().max_unsettled(0), "max_unsettled"),
        (queue().max_unsettled(65_537), "max_unsettled"),
        (queue().selector(&"a".repeat(2001)), "selector"),
        (topic_endpoint.subscription("b"), "subscription"),
    ] {
        assert_matches!(client.bind(config), Err(Error::Config(ConfigError::Value { key, .. })) if key == name);
    }
    for name in ["", "a\0b", &"a".repeat(251)] {
        assert_matches!(client.bind(name), Err(Error::EndpointName { .. }));
    }
    assert_matches!(
        client.bind(queue().subscription("")),
        Err(Error::Filter { .. })
    );
    let replay = queue().replay_from(ReplayStart::Beginning);
    assert_eq!(client.bind(replay), Err(Error::Unsupported("replay")));
    assert_eq!(
        client.bind(queue().selector("a = 1")),
        Err(Error::Unsupported("selectors"))
    );
    client.expect_nothing();
}

#[test]
fn a_flow_is_refused_by_another_session() {
    let rig = Rig::new();
    let [mut owner, mut other] = Mode::MAIN.map(|mode| rig.connect(mode, ""));
    let flow = owner.bind(QUEUE).unwrap();
    assert_eq!(other.unbind(&flow), Err(SendError::OtherSession.into()));
    let sent = other.start_request_guaranteed(&flow, to_queue(), "".into(), PATIENCE);
    assert_eq!(
        (sent, flow.state()),
        (Err(SendError::OtherSession), FlowState::Active)
    );
}

#[test]
fn a_queue_that_is_disabled_is_retried_and_one_that_is_deleted_is_final() {
    Mode::each(|mode| {
        let rig = Rig::with([QUEUE, "other"].map(QueueConfig::new));
        let (mut client, mut publisher) = (rig.connect(mode, ""), rig.bystander(Mode::Detached));
        let (flow, other) = (
            client.bind(manual()).unwrap(),
            client.bind("other").unwrap(),
        );
        rig.fill([0], 8);
        let receipt = client.receipts([0])[0];

        rig.set_enabled(false);
        let shutdown = refusal(503, "Queue Shutdown");
        assert_matches!(
            client.event(),
            Event::FlowInterrupted { flow: it, cause: Error::Unbound { reason, .. } }
                if it == flow && reason == shutdown
        );
        assert_matches!(
            client.event(),
            Event::FlowInterrupted { cause: Error::Refused { refusal, .. }, .. } if refusal == shutdown
        );
        assert_eq!(flow.state(), FlowState::Binding);
        publisher.enqueue("other", [100], 8);
        client.expect([100]);

        rig.set_enabled(true);
        assert_matches!(client.event(), Event::FlowActive(it) if it == flow);
        flow.settle(receipt, Settlement::Accepted).unwrap();
        rig.fill([1], 8);
        client.expect([1]);
        client.run_until(|_| rig.depth() == 1);

        rig.delete_queue();
        let Event::FlowDown { flow: it, error } = client.event() else {
            panic!("the flow is {:?}", flow.state());
        };
        assert_matches!(&error, Error::Unbound { reason, .. } if *reason == refusal(503, "Unknown Queue"));
        assert_eq!((it, flow.state()), (flow.clone(), FlowState::Down(error)));
        publisher.enqueue("other", [101], 8);
        client.expect([101]);
        assert_eq!(other.state(), FlowState::Active);
        client.expect_nothing();
    });
}

#[test]
fn bind_fails_at_once_where_start_bind_retries() {
    Mode::each(|mode| {
        let rig = Rig::with([QueueConfig {
            max_flows: 1,
            ..QueueConfig::new(QUEUE)
        }]);
        let (mut client, mut rival) = (rig.connect(mode, ""), rig.bystander(Mode::Detached));
        let taken = rival.bind(QUEUE).unwrap();
        let full = refusal(503, "Max clients exceeded for queue");
        assert_eq!(refusal_of(client.bind(QUEUE)), full);
        client.expect_nothing();

        let flow = client.start_bind(QUEUE).unwrap();
        assert_matches!(client.event(), Event::FlowInterrupted { .. });
        // Further refusals of the same kind raise no event.
        let writes = client.counters().writes;
        client.run_until(|client| client.counters().writes > writes + 3);
        rival.unbind(&taken).unwrap();
        assert_matches!(client.event(), Event::FlowActive(it) if it == flow);

        let hopeless = client.start_bind(MISSING).unwrap();
        assert_matches!(client.event(), Event::FlowDown { flow, .. } if flow == hopeless);
    });
}

#[test]
fn a_bind_that_is_given_up_leaves_no_flow() {
    Rig::each(|rig, mode| {
        rig.fill([0], 8);
        let mut client = rig.connect(mode, "");
        let flow = client.start_bind(QUEUE).unwrap();
        client.unbind(&flow).unwrap();
        assert_eq!(
            (flow.state(), rig.status(QUEUE).unwrap().flows),
            (FlowState::Closed, 0)
        );
    });
}

#[test]
fn a_bind_that_times_out_consumes_nothing() {
    Rig::each_of(&Mode::MAIN, |rig, mode| {
        rig.fill([0], 8);
        let mut client = rig.connect(mode, "read_timeout=500ms");
        rig.relay.stall_answers();
        assert_matches!(client.bind(QUEUE), Err(Error::Timeout(_)));
        rig.relay.heal();
        client.run_until(|_| rig.status(QUEUE).unwrap().flows == 0);
        client.close_and_dispatch();
        assert_eq!(rig.depth(), 1);
    });
}
