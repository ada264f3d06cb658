//! Messages that do not fit in the pre-allocated buffers.

use std::time::Duration;

use spinwire::{AckMode, Error, Event, FlowConfig, FlowState, SendError};
use spinwire_broker::QueueConfig;
use spinwire_tests::{Client, Mode, PATIENCE, Seen, assert_matches, together};

use crate::rig::Rig;
use crate::{QUEUE, RECEIVER_MODES, Steps, number, without_timers};

/// The most that a queue takes by default.
const LARGEST: usize = 10_000_000;

#[test]
fn ten_megabytes_go_each_way_with_default_settings_and_keep_their_place() {
    Rig::each(|rig, mode| {
        let connect = || Client::with_handler(mode, &rig.broker().url(), Default::default());
        let (mut publisher, mut consumer): (Client, Client) =
            (connect().unwrap(), connect().unwrap());
        consumer.bind(QUEUE).unwrap();
        let lens = [8, LARGEST, 8, 300_000];
        for (number, len) in (0..).zip(lens) {
            publisher.enqueue(QUEUE, [number], len);
        }
        publisher.expect_acknowledged(0..4);
        for (expected, len) in (0..).zip(lens) {
            let message = consumer.message();
            assert_eq!(
                (number(&message), message.attachment().len()),
                (expected, len)
            );
        }
        assert_eq!(publisher.counters().overflows, 2);
        consumer.run_until(|_| rig.depth() == 0);
    });
}

#[test]
fn ten_megabytes_share_a_slow_link_with_direct_messages() {
    const SETTINGS: &str = "socket_send_buffer_size=64k&publish_ack_timeout=100ms";
    Rig::each_of(&Mode::MAIN, |rig, mode| {
        rig.relay.slow_down(Duration::from_millis(1));
        let (mut publisher, mut consumer) = (rig.connect(mode, SETTINGS), rig.connect(mode, ""));
        consumer.bind(QUEUE).unwrap();
        consumer.subscribe("data").unwrap();
        let publish = || {
            for (number, len) in (0..).zip([8, LARGEST, 8]) {
                publisher.send("data", 100 * number..100 * number + 99, 1000);
                publisher.enqueue(QUEUE, [number], len);
                // Inline, this one goes by reference.
                publisher.send("data", [100 * number + 99], 200_000);
            }
            publisher.expect_acknowledged(0..3);
            publisher.flush().unwrap();
        };
        let consume = || {
            let mut next = [0, 0];
            while next != [300, 3] {
                let message = consumer.message();
                let next = &mut next[usize::from(message.message().flow().is_some())];
                assert_eq!(number(&message), *next);
                *next += 1;
            }
        };
        together(publish, consume);
        assert!(publisher.close().is_clean() && consumer.close().is_clean());
        assert_eq!(rig.depth(), 0);
    });
}

#[test]
fn a_large_message_that_is_cut_off_is_sent_again_whole() {
    Rig::each_of(&Mode::MAIN, |rig, mode| {
        let mut client = rig.connect(mode, "socket_send_buffer_size=64k");
        client.round_trip();
        rig.relay.stall();
        client.enqueue(QUEUE, [0], LARGEST);
        client.run_until(|client| client.counters().bytes_sent > 10_000);
        rig.break_link();
        client.await_outcomes(PATIENCE).unwrap();
        rig.expect(QUEUE, [0]);
    });
}

#[test]
fn windows_stay_shut_just_while_the_overflow_budget_is_exceeded() {
    // In the second, no settlement wakes the reactor when the memory is freed.
    for ack_mode in [AckMode::AfterHandler, AckMode::Manual] {
        Rig::each_of(RECEIVER_MODES, |rig, mode| {
            rig.fill(0..300, 10_000);
            let mut client = rig.connect(mode, "dispatch_ring_size=4k&overflow_budget=5000");
            let roomy = FlowConfig::new(QUEUE)
                .ack_mode(ack_mode)
                .window(2)
                .max_unsettled(1000);
            client.bind(roomy).unwrap();
            client.stall_until(|client| client.counters().messages_received > 0);
            (0..5).for_each(|_| client.round_trip());
            // The window may be reopened once, ahead of the first message's allocation.
            assert_matches!(client.counters().messages_received, 1..=4);
            without_timers(|number| client.expect([number]));
        });
    }
}

#[test]
fn a_small_overflow_budget_admits_one_send_at_a_time() {
    Rig::each(|rig, mode| {
        let mut client = rig.connect(mode, "guaranteed_ring_size=4k&overflow_budget=1");
        without_timers(|number| client.enqueue(QUEUE, [number], 5000));
        client.expect_acknowledged(0..300);
        rig.expect(QUEUE, 0..300);
    });
}

#[test]
fn with_no_overflow_budget_a_large_send_is_refused() {
    Rig::each(|rig, mode| {
        let mut client = rig.connect(mode, "overflow_budget=0&max_outcomes=1");
        assert_matches!(
            client.enqueue_until_refused(300_000),
            (0, SendError::TooLarge { .. })
        );
        client.enqueue(QUEUE, [1], 200_000);
        client.expect_acknowledged([1]);
        assert_eq!(client.counters().overflows, 0);
    });
}

#[test]
fn with_no_overflow_budget_a_small_ring_still_passes_a_stream() {
    Rig::each_of(RECEIVER_MODES, |rig, mode| {
        rig.fill(0..3000, 200);
        let mut client = rig.connect(mode, "overflow_budget=0&dispatch_ring_size=4k");
        client.bind(QUEUE).unwrap();
        client.expect(0..3000);
        assert_eq!(client.counters().overflows, 0);
    });
}

#[test]
fn with_no_overflow_budget_a_large_delivery_stays_on_the_broker() {
    // Too large for the dispatch ring, and then for the receive buffer, which hides its flow.
    for (len, flows_ended) in [(10_000, 1), (300_000, 2)] {
        let rig = Rig::with([QUEUE, "other"].map(QueueConfig::new));
        let mut client = rig.connect(Mode::Detached, "overflow_budget=0&dispatch_ring_size=4k");
        let flows = [QUEUE, "other"].map(|queue| client.bind(queue).unwrap());
        rig.fill([0], len);
        for _ in 0..flows_ended {
            assert_matches!(
                client.seen(),
                Seen::Event(Event::FlowDown {
                    error: Error::DeliveryTooLarge,
                    ..
                })
            );
        }
        client.expect_nothing();
        assert_eq!(flows[0].state(), FlowState::Down(Error::DeliveryTooLarge));
        assert_eq!(flows[1].state() == FlowState::Active, flows_ended == 1);
        rig.expect(QUEUE, [0]);
    }
}
