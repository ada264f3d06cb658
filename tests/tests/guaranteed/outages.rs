//! Publishers and consumers through lost connections and restarts of the broker.

use std::ops::Range;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use spinwire::{Error, Event, FlowState, Outgoing, SendError, Settlement, StaleReceipt, State};
use spinwire_broker::{BrokerConfig, QueueConfig};
use spinwire_tests::{Client, Mode, PATIENCE, Seen, assert_matches, together};

use crate::rig::Rig;
use crate::{Count, QUEUE, Steps, manual, number};

/// The next calls, but for events, must acknowledge `tokens`. Returns the events.
#[track_caller]
fn acknowledged_among_events(client: &mut Client, tokens: Range<u64>) -> Vec<Event<'static>> {
    let mut events = Vec::new();
    for token in tokens {
        loop {
            match client.seen() {
                Seen::Event(event) => events.push(event),
                other => break assert_matches!(other, Seen::Outcome(it, Ok(())) if it == token),
            }
        }
    }
    // Outcomes may overtake events.
    client.start_unsubscribe("nothing").unwrap();
    events.extend(client.events_until(|event| matches!(event, Event::Unsubscribed { .. })));
    events
}

fn republished(events: &[Event<'_>]) -> Vec<u64> {
    let count = |event: &Event<'_>| match event {
        Event::Republishing { count } => Some(*count),
        _ => None,
    };
    events.iter().filter_map(count).collect()
}

#[test]
fn a_consumer_resumes_unaided_after_a_second_without_its_link() {
    let rig = Rig::with(Mode::ALL.map(|mode| QueueConfig::new(format!("{mode:?}"))));
    let mut publisher = rig.bystander(Mode::Detached);
    let mut consumers = Mode::ALL.map(|mode| {
        let mut client = rig.connect(mode, "");
        let flow = client.bind(format!("{mode:?}").as_str()).unwrap();
        publisher.enqueue(&flow.name(), 0..10, 8);
        client.expect(0..10);
        (client, flow)
    });
    rig.relay.go_down();
    let start = Instant::now();
    for (client, flow) in &mut consumers {
        publisher.enqueue(&flow.name(), 10..20, 8);
        client.run_until(|_| {
            flow.state() == FlowState::Binding && start.elapsed() > Duration::from_secs(1)
        });
    }
    rig.relay.heal();
    for (client, flow) in &mut consumers {
        let mut events = client.await_flow();
        events.retain(|event| !matches!(event, Event::ReconnectFailed { .. }));
        assert_matches!(
            &events[..],
            [
                Event::ConnectionLost { .. },
                Event::FlowInterrupted {
                    cause: Error::NotConnected,
                    ..
                },
                Event::Reconnected { .. },
                Event::FlowActive(_)
            ]
        );
        client.expect(10..20);
        client.run_until(|_| rig.status(&flow.name()).unwrap().depth == 0);
    }
}

#[test]
fn receipts_stay_good_and_lost_acks_are_repeated() {
    Rig::each(|rig, mode| {
        rig.fill(0..9, 8);
        let mut client = rig.connect(mode, "");
        let flow = client.bind(manual()).unwrap();
        let receipts = client.receipts(0..9);
        let accept = |range: Range<usize>| {
            receipts[range]
                .iter()
                .try_for_each(|&it| flow.settle(it, Settlement::Accepted))
        };
        client.round_trip();
        rig.relay.stall();
        let written = client.counters().bytes_sent;
        accept(0..3).unwrap();
        client.run_until(|client| client.counters().bytes_sent > written);
        rig.relay.go_down();
        client.run_until(|_| flow.state() == FlowState::Binding);
        accept(3..6).unwrap();
        rig.relay.heal();
        client.await_flow();
        client.run_until(|_| rig.depth() == 3);
        accept(6..9).unwrap();
        client.run_until(|_| rig.depth() == 0);
        client.expect_nothing();
    });
}

#[test]
fn a_message_comes_again_even_if_its_failure_was_lost() {
    Rig::each_of(&Mode::MAIN, |rig, mode| {
        rig.fill(0..3, 8);
        let mut client = rig.connect(mode, "");
        let flow = client.bind(manual()).unwrap();
        let receipts = client.receipts(0..3);
        client.round_trip();
        rig.relay.stall();
        let (written, start) = (client.counters().bytes_sent, Instant::now());
        flow.settle(receipts[1], Settlement::Failed).unwrap();
        client.run_until(|client| client.counters().bytes_sent > written);
        rig.break_link();
        client.await_flow();
        let again = client.message();
        assert_eq!(
            (number(&again), again.message().is_redelivered()),
            (1, true)
        );
        assert!(
            start.elapsed() < PATIENCE / 3,
            "it waited for the broker to give up"
        );
        client.expect_nothing();
    });
}

#[test]
fn a_flow_and_its_receipts_are_kept_through_a_disconnect() {
    Rig::each(|rig, mode| {
        rig.fill(0..2, 8);
        let mut client = rig.connect(mode, "");
        let flow = client.bind(manual()).unwrap();
        let receipts = client.receipts(0..2);
        flow.settle(receipts[0], Settlement::Accepted).unwrap();
        assert!(client.disconnect().unwrap().is_clean());
        assert_eq!((rig.depth(), flow.state()), (1, FlowState::Binding));
        assert_eq!(client.bind(QUEUE), Err(Error::NotConnected));
        flow.settle(receipts[1], Settlement::Accepted).unwrap();
        client.reconnect().unwrap();
        client.await_flow();
        client.run_until(|_| rig.depth() == 0);
        client.expect_nothing();
    });
}

/// The new queue may well use the old one's ids.
#[test]
fn receipts_go_stale_when_the_session_comes_back_to_a_new_queue() {
    Rig::each(|mut rig, mode| {
        rig.fill(0..10, 8);
        let mut client = rig.connect(mode, "");
        let flow = client.bind(manual()).unwrap();
        let receipts = client.receipts(0..10);
        flow.settle(receipts[0], Settlement::Accepted).unwrap();
        client.disconnect().unwrap();
        flow.settle(receipts[1], Settlement::Accepted).unwrap();
        rig.restart();
        rig.fill(10..20, 8);
        client.reconnect().unwrap();
        client.await_flow();
        client.expect(10..20);
        assert_eq!(
            flow.settle(receipts[2], Settlement::Accepted),
            Err(StaleReceipt)
        );
        client.close();
        assert_eq!(rig.depth(), 10);
    });
}

#[test]
fn a_broker_with_a_spool_restarts_under_a_publisher_and_a_consumer() {
    Mode::each_of(&Mode::MAIN, |mode| {
        let folder = tempfile::tempdir().unwrap();
        let mut rig = Rig::start(BrokerConfig {
            data_dir: Some(folder.path().into()),
            segment_size: 1 << 20,
            queues: vec![QueueConfig::new(QUEUE)],
            ..BrokerConfig::default()
        });
        let (mut publisher, mut consumer) = (rig.connect(mode, ""), rig.connect(mode, ""));
        let flow = consumer.bind(manual()).unwrap();
        publisher.enqueue(QUEUE, 0..10, 8);
        publisher.expect_acknowledged(0..10);
        let old = consumer.receipts(0..10);
        old[..5]
            .iter()
            .for_each(|&it| flow.settle(it, Settlement::Accepted).unwrap());
        consumer.run_until(|_| rig.depth() == 5);
        rig.relay.stall_answers();
        publisher.enqueue(QUEUE, 10..20, 8);
        publisher.run_until(|_| rig.depth() == 15);
        rig.restart();
        assert_eq!(
            republished(&acknowledged_among_events(&mut publisher, 10..20)),
            []
        );
        consumer.await_flow();
        // They come under new ids, so the session cannot tell that it holds some of them.
        for expected in 5..20 {
            let again = consumer.message();
            assert_eq!(number(&again), expected);
            assert!(expected >= 10 || again.message().is_redelivered());
            again.message().settle(Settlement::Accepted).unwrap();
        }
        consumer.run_until(|_| rig.depth() == 0);
        consumer.expect_nothing();
    });
}

#[test]
fn the_broker_recognises_what_is_sent_again() {
    Rig::each(|rig, mode| {
        let mut client = rig.connect(mode, "publish_ack_timeout=10ms");
        client.round_trip();
        rig.relay.stall_answers();
        client.enqueue(QUEUE, 0..300, 8);
        client.run_until(|client| client.counters().retransmissions > 1);
        rig.relay.go_down();
        client.run_until(|client| client.state() == State::Connecting);
        client.enqueue(QUEUE, 300..400, 8);
        rig.relay.heal();
        assert_eq!(
            republished(&acknowledged_among_events(&mut client, 0..400)),
            []
        );
        rig.expect(QUEUE, 0..400);
    });
}

#[test]
fn messages_are_kept_through_a_disconnect_and_through_spent_retries() {
    Rig::each(|rig, mode| {
        let mut client = rig.connect(mode, "close_timeout=20ms&reconnect_retry_count=2");
        rig.relay.stall();
        client.enqueue(QUEUE, 0..10, 8);
        assert_eq!(client.disconnect().unwrap().unacknowledged, 10);
        assert_eq!(
            client.enqueue_until_refused(8),
            (0, SendError::NotConnected)
        );
        assert_eq!(client.await_outcomes(PATIENCE), Err(Error::NotConnected));
        rig.break_link();
        client.reconnect().unwrap();
        acknowledged_among_events(&mut client, 0..10);

        rig.relay.stall();
        client.enqueue(QUEUE, 10..20, 8);
        rig.relay.go_down();
        client.events_until(|event| matches!(event, Event::Down { .. }));
        rig.relay.heal();
        client.reconnect().unwrap();
        acknowledged_among_events(&mut client, 10..20);
        rig.expect(QUEUE, 0..20);
    });
}

#[test]
fn what_may_arrive_twice_is_counted_and_marked() {
    Rig::each(|mut rig, mode| {
        let mut client = rig.connect(mode, "publish_window=5");
        client.round_trip();
        rig.relay.stall_answers();
        client.enqueue(QUEUE, 0..8, 8);
        client.run_until(|_| rig.depth() == 5);
        rig.restart();
        assert_eq!(
            republished(&acknowledged_among_events(&mut client, 0..8)),
            [5]
        );
        let queued = rig.contents(QUEUE);
        let marks = queued
            .iter()
            .map(|it| (number(it), it.message().is_redelivered()));
        assert_eq!(
            Vec::from_iter(marks),
            Vec::from_iter((0..8).map(|it| (it, it < 5)))
        );
    });
}

#[test]
fn a_generated_sequence_number_stays_with_its_message() {
    Rig::each_of(&Mode::MAIN, |mut rig, mode| {
        let mut client = rig.connect(mode, "generate_sequence_number=on");
        let expect = |rig: &Rig, numbers: Range<u64>| {
            rig.expect(QUEUE, numbers);
            for message in rig.contents(QUEUE) {
                let generated = message.message().headers().unwrap().sequence_number;
                assert_eq!(generated, Some(number(&message) as i64));
            }
        };
        for first in [1, 11] {
            client.publish("apart", Outgoing::default()).unwrap();
            client.round_trip();
            rig.relay.stall();
            client.enqueue(QUEUE, first..first + 10, 8);
            client.run_until(|client| client.counters().guaranteed_sent == first + 9);
            match first {
                1 => rig.break_link(),
                _ => rig.restart(),
            }
            client.await_outcomes(PATIENCE).unwrap();
            expect(&rig, first..first + 10);
        }
    });
}

#[test]
fn a_stream_loses_and_repeats_nothing_through_many_cuts() {
    const COUNT: u64 = 10_000;
    Rig::each(|rig, mode| {
        rig.relay.split(1000);
        let settings = "guaranteed_ring_size=32k";
        let (mut publisher, mut consumer) = (rig.connect(mode, settings), rig.connect(mode, ""));
        consumer.bind(QUEUE).unwrap();
        let publish = || {
            publisher.enqueue(QUEUE, 0..COUNT, 50);
            acknowledged_among_events(&mut publisher, 0..COUNT)
        };
        let consume = || {
            for expected in 0..COUNT {
                let message = loop {
                    match consumer.seen() {
                        Seen::Message(message) => break message,
                        other => assert_matches!(other, Seen::Event(_)),
                    }
                };
                assert_eq!(number(&message), expected);
                if expected % 400 == 0 && expected < COUNT - 1000 {
                    rig.relay.cut();
                }
            }
            consumer.run_until(|_| rig.depth() == 0);
        };
        assert_eq!(republished(&together(consume, publish).1), []);
        assert_eq!(consumer.counters().messages_received, COUNT);
    });
}

#[test]
fn a_worker_settles_everything_while_the_link_and_the_flow_come_and_go() {
    const COUNT: usize = 5000;
    Rig::each(|rig, mode| {
        rig.fill(0..COUNT as u64, 8);
        let mut client = rig.connect(mode, "");
        let (to_worker, work) = mpsc::channel();
        let bind = move |client: &mut Client| {
            let to_worker = to_worker.clone();
            let config = manual().window(20).max_unsettled(50);
            client.bind_with(config, move |it, _| {
                Ok(to_worker.send(it.to_owned_message())?)
            })
        };
        let handled = Count::default();
        let progress = handled.clone();
        let settle = move || {
            let (mut deliveries, mut accepted) = ([0; COUNT], [false; COUNT]);
            for message in work {
                let (number, message) = (number(&message) as usize, message.message());
                deliveries[number] += 1;
                assert!(deliveries[number] == 1 || message.is_redelivered());
                match deliveries[number] == 1 && number % 7 == 0 {
                    true => _ = message.settle(Settlement::Failed),
                    false => accepted[number] |= message.settle(Settlement::Accepted).is_ok(),
                }
                progress.add();
            }
            accepted
        };
        let rig = &rig;
        let disturb = move || {
            let mut flow = bind(&mut client).unwrap();
            for step in 0..COUNT as u64 / 200 {
                client.run_until(|_| handled.get() > 200 * step);
                match step % 3 {
                    0 => rig.relay.cut(),
                    1 => {
                        client.disconnect().unwrap();
                        client.reconnect().unwrap();
                    }
                    _ => {
                        client.unbind(&flow).unwrap();
                        flow = bind(&mut client).unwrap();
                    }
                }
            }
            client.run_until(|_| rig.depth() == 0);
            client.close_and_dispatch();
        };
        let accepted = together(disturb, settle).1;
        assert_eq!(
            accepted.iter().position(|it| !it),
            None,
            "it left the queue unsettled"
        );
    });
}
